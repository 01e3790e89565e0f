"""The programs, cores and directories that a part measures with, and `corelog-bench` run on them."""

import json
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from . import SuiteError, machine
from .brokers import Broker, Corelog
from .model import Turn
from .options import Options

PHASES = ("writing the backlog", "warming up", "measuring", "draining")
CAUSES = ("corelog-bench:", "Warning: failed", "Warning: bad records", "Warning: refused")
# Offsets from --port.
CORELOG_PORT, KAFKA_PORT, CORELOG_CLUSTER_PORT, KAFKA_CLUSTER_PORT = 0, 2, 4, 13
# A secured listener is one port above a corelog's, and two above this Kafka's.
SECURED_KAFKA_PORT = 19

# A run's result.json.
Result = dict[str, Any]
# What to do when the generator prints each line.
Hooks = Mapping[str, Callable[[], object]]
T = TypeVar("T")


class Kept:
    """Warmed JVMs, which are too slow to start for each part."""

    def __init__(self) -> None:
        self.lives: dict[str, tuple[object, ExitStack]] = {}

    def get(self, name: str, start: Callable[[], AbstractContextManager[T]]) -> T:
        if name not in self.lives:
            life = ExitStack()
            self.lives[name] = (life.enter_context(start()), life)
        return cast(T, self.lives[name][0])

    def end(self, name: str) -> None:
        if name in self.lives:
            self.lives.pop(name)[1].close()

    def close(self) -> None:
        for name in list(self.lives):
            self.end(name)


@dataclass(frozen=True)
class Rig:
    options: Options
    binaries: Path
    cores: machine.Cores
    scratch: Path
    brokers: Sequence[str]
    kept: Kept

    def on_both_cores(self) -> "Rig":
        return replace(self, cores=self.cores.shared())

    def settle(self) -> None:
        machine.settle(self.scratch, self.options.scaled(20, 0))

    def runs_directory(self) -> Path:
        return self.scratch / "runs"

    def directory_of(self, turn: Turn | None) -> Path:
        """Without a turn, a place for a run that no page shows."""
        return self.runs_directory() / (f"{turn.broker} {turn.case} {turn.round}" if turn else "aside")

    def corelog(self, name: str = "corelog") -> Corelog:
        port, durability = self.options.port + CORELOG_PORT, "write" if name == "corelog-write" else "sync"
        return Corelog(self.scratch, port, self.cores.broker, self.binaries / "corelog", durability)

    def bench(self, *arguments: object, hooks: Hooks | None = None) -> None:
        """The first line of an error says what went wrong, and the rest is the command and its output."""
        command = [str(word) for word in (self.binaries / "corelog-bench", *arguments)]
        lines: list[str] = []
        with machine.pinned(self.cores.generator):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        with process:
            try:
                for line in process.stdout or ():
                    lines.append(line.rstrip())
                    if hooks and lines[-1] in hooks:
                        hooks[lines[-1]]()
                process.wait()
            except SuiteError as error:
                phase = next((line for line in reversed(lines) if line in PHASES), "starting")
                raise SuiteError(f"{error}, while the generator was {phase}") from None
            finally:
                process.kill()
        if process.returncode != 0:
            causes = [line for line in lines if line.startswith(CAUSES)]
            cause = " ".join(causes) or f"corelog-bench ended with status {process.returncode}"
            raise SuiteError("\n".join([cause, " ".join(command), *lines]))
        if unseen := [line for line in hooks or () if line not in lines]:
            raise SuiteError(f"corelog-bench never printed {unseen[0]!r}")

    def client_command(self, broker: Broker, *arguments: str) -> list[str]:
        address = f"--bootstrap-server={broker.address()}"
        return [str(self.binaries / "corelog"), *arguments, address, "--timeout=2m"]

    def client(self, broker: Broker, *arguments: str) -> str:
        """Runs one of corelog's client commands, against either broker, and gives its output."""
        return output_of(self.client_command(broker, *arguments))

    def topics(self, broker: Broker) -> dict[str, int]:
        """Each with its number of partitions."""
        listed = json.loads(self.client(broker, "topic", "list", "--exclude-internal", "--json"))
        return {row["topic"]: row["partitions"] for row in listed}

    def load(
        self,
        target: Broker | Sequence[Broker],
        workload: str,
        turn: Turn | None = None,
        hooks: Hooks | None = None,
        **flags: object,
    ) -> Result:
        """Runs a built-in workload. A flag is bare if True, left out if None, and repeated for a list."""
        nodes, out = [target] if isinstance(target, Broker) else target, self.directory_of(turn)
        defaults = {
            "bootstrap_server": ",".join(node.address() for node in nodes),
            "broker_pid": [node.process.pid for node in nodes],
            "out": out,
            "label": turn.label() if turn else None,
            "duration": milliseconds(self.options.short_duration),
            "warmup": milliseconds(self.options.warmup),
            "max_bytes": round(self.options.max_gb * 1e9 / len(nodes)),
            "timeout": "2m",
        }
        words = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, values in (defaults | flags).items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        ]
        synced = ["--topic-config=flush.messages=1"] if turn and turn.broker == "kafka-synced" else []
        # Warm-ups and fills share a directory, and the generator refuses one that holds a run.
        shutil.rmtree(out, ignore_errors=True)
        self.bench("run", workload, *words, *synced, hooks=hooks)
        result: Result = json.loads((out / "result.json").read_text())
        return result

    def fill(self, broker: Broker, workload: str, size_bytes: int, **flags: object) -> Result:
        """Writes this much to a topic that stays."""
        flags |= {"warmup": "0s", "duration": "1h", "max_bytes": size_bytes, "keep_topic": True}
        return self.load(broker, workload, None, None, **flags)


def output_of(command: Sequence[object]) -> str:
    words = [str(word) for word in command]
    finished = subprocess.run(words, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        cause = f"{Path(words[0]).name} failed: {finished.stderr.strip()[-1000:]}"
        raise SuiteError(f"{cause}\n{' '.join(words)}")
    return finished.stdout


def milliseconds(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"
