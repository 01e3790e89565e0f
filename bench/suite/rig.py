"""The programs, cores and directories of one session of measuring, and `corelog-bench` run on them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import SuiteError
from .brokers import Broker, Corelog
from .machine import Cores, pinned
from .options import Options


@dataclass(frozen=True)
class Rig:
    options: Options
    binaries: Path
    cores: Cores
    scratch: Path

    def corelog(self, durability: str = "sync") -> Corelog:
        port = self.options.port + 2
        return Corelog(self.scratch, port, self.cores.broker, self.binaries / "corelog", durability)

    def bench(self, *arguments: object) -> None:
        command = [str(word) for word in (self.binaries / "corelog-bench", *arguments)]
        with pinned(self.cores.generator):
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode != 0:
            raise SuiteError(f"{' '.join(command)} failed:\n{finished.stdout}{finished.stderr}")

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
        """Runs a workload and gives its result.json. Keywords become flags; True is a flag with no value."""
        defaults = {
            "bootstrap_server": f"127.0.0.1:{broker.port}",
            "broker_pid": broker.process.pid,
            "out": out,
            "duration": milliseconds(self.options.duration),
            "warmup": milliseconds(self.options.warmup),
            "max_bytes": round(self.options.max_gb * 1e9),
            "timeout": "2m",
        }
        words = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in (defaults | flags).items()
        ]
        self.bench("run", workload, *words)
        result: dict[str, Any] = json.loads((out / "result.json").read_text())
        return result


def milliseconds(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"
