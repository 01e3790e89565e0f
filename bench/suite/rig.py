"""The programs, cores and directories of one session of measuring, and `corelog-bench` run on them."""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import SuiteError
from .brokers import Broker, Corelog
from .machine import Cores, pinned
from .options import Options

PHASES = ("warming up", "measuring", "draining")
CAUSES = ("corelog-bench:", "Warning: failed", "Warning: bad records", "Warning: refused")


@dataclass(frozen=True)
class Rig:
    options: Options
    binaries: Path
    cores: Cores
    scratch: Path

    def corelog(self, durability: str = "sync") -> Corelog:
        port = self.options.port + 2
        return Corelog(self.scratch, port, self.cores.broker, self.binaries / "corelog", durability)

    def bench(self, *arguments: object, on_measuring: Callable[[], None] = lambda: None) -> None:
        """The first line of an error says what went wrong, and the rest is the command and its output."""
        command = [str(word) for word in (self.binaries / "corelog-bench", *arguments)]
        lines: list[str] = []
        with pinned(self.cores.generator):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        with process:
            try:
                for line in process.stdout or ():
                    lines.append(line.rstrip())
                    if lines[-1] == "measuring":
                        on_measuring()
                process.wait()
            except SuiteError as error:
                phase = next((line for line in reversed(lines) if line in PHASES), "waiting for its topic")
                raise SuiteError(f"{error}, while the generator was {phase}") from None
            finally:
                process.kill()
        if process.returncode != 0:
            causes = [line for line in lines if line.startswith(CAUSES)]
            cause = " ".join(causes) or f"corelog-bench ended with status {process.returncode}"
            raise SuiteError("\n".join([cause, " ".join(command), *lines]))

    def client_command(self, broker: Broker, *arguments: str) -> list[str]:
        address = f"--bootstrap-server=127.0.0.1:{broker.port}"
        return [str(self.binaries / "corelog"), *arguments, address, "--timeout=2m"]

    def client(self, broker: Broker, *arguments: str) -> str:
        """Runs one of corelog's client commands, against either broker, and gives its output."""
        command = self.client_command(broker, *arguments)
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode != 0:
            raise SuiteError(f"{' '.join(command)} failed:\n{finished.stderr}")
        return finished.stdout

    def load(self, broker: Broker, workload: str, out: Path, **flags: object) -> dict[str, Any]:
        return self.load_nodes([broker], workload, out, flags)

    def load_nodes(
        self,
        nodes: Sequence[Broker],
        workload: str,
        out: Path,
        flags: Mapping[str, object],
        on_measuring: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        """Runs a workload and gives its result.json. A flag that is True has no value."""
        defaults = {
            "bootstrap_server": ",".join(f"127.0.0.1:{node.port}" for node in nodes),
            "out": out,
            "duration": milliseconds(self.options.duration),
            "warmup": milliseconds(self.options.warmup),
            "max_bytes": round(self.options.max_gb * 1e9),
            "timeout": "2m",
        }
        words = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in {**defaults, **flags}.items()
        ]
        pids = [f"--broker-pid={node.process.pid}" for node in nodes]
        self.bench("run", workload, *words, *pids, on_measuring=on_measuring)
        result: dict[str, Any] = json.loads((out / "result.json").read_text())
        return result


def milliseconds(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"
