"""Kafka and corelog as processes. Leaving `running` ends the process and deletes its data."""

import functools
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from . import ROOT, SuiteError, protocol
from .machine import pinned, wait_until

KAFKA = ROOT / "tests/kafka/kafka"
KAFKA_HEAP = "-Xms2G -Xmx2G -XX:+AlwaysPreTouch"
SHARD_MEMORY_BYTES = 1 << 30
# Of the generator's topics, and of the suite's own.
TOPIC_PREFIX = "corelog-bench-"
# A run's files must go before the next run, not during it.
PROMPT_DELETION = ("log.segment.delete.delay.ms=250", "log.initial.task.delay.ms=1000")


class Broker(ABC):
    process: subprocess.Popen[bytes]
    started_at: float
    # Further settings, as KEY=VALUE.
    overrides: tuple[str, ...] = ()

    def __init__(self, directory: Path, port: int, cpus: frozenset[int]) -> None:
        self.directory, self.port, self.cpus = directory, port, cpus

    @abstractmethod
    def command(self) -> list[str]: ...

    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def launch(self) -> None:
        self.started_at = time.monotonic()
        with pinned(self.cpus), (self.directory / "output").open("ab") as output:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self.command()], stdout=output, stderr=output
            )

    def start(self) -> None:
        """Returns at the first reply."""
        self.launch()
        wait_until("the broker's first reply", lambda: self.is_alive() and protocol.answers(self.port))

    def is_alive(self) -> bool:
        if self.process.poll() is not None:
            raise SuiteError(f"the broker ended with status {self.process.returncode}")
        return True

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()
            self.process.wait()

    def log(self) -> list[str]:
        output = self.directory / "output"
        return output.read_text(errors="replace").splitlines() if output.exists() else []

    def log_end(self) -> str:
        return "\n".join([f"The log of {self.directory.name} ends:", *self.log()[-10:]])

    @contextmanager
    def running(self) -> Iterator[Self]:
        check_port_is_free(self.port)
        self.directory.mkdir()
        try:
            self.start()
            yield self
        except SuiteError as error:
            raise SuiteError(f"{error}\n{self.log_end()}") from None
        finally:
            self.kill()
            shutil.rmtree(self.directory)

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def descriptors(self) -> int:
        self.is_alive()
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def proc_field(self, file: str, name: str) -> int:
        self.is_alive()
        return int(Path(f"/proc/{self.process.pid}/{file}").read_text().split(f"\n{name}:")[1].split()[0])

    def memory_figures(self) -> dict[str, float]:
        return {"peak_resident_megabytes": self.proc_field("status", "VmHWM") * 1024 / 1e6}

    def disk_read_bytes(self) -> int:
        return self.proc_field("io", "read_bytes")

    def cpu_seconds(self) -> float:
        """From the clock that clock_getcpuclockid(3) names, since /proc has only hundredths of a second."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def data_files(self) -> Iterator[Path]:
        """Any of them may be gone by the time that it is opened."""
        for parent, _, names in os.walk(self.directory / "data"):
            yield from (Path(parent, name) for name in names)


class Corelog(Broker):
    """One shard for each of its CPUs."""

    # For each shard.
    memory_bytes = SHARD_MEMORY_BYTES

    def __init__(self, data: Path, port: int, cpus: frozenset[int], program: Path, durability: str) -> None:
        super().__init__(data / "corelog", port, cpus)
        self.program, self.durability = program, durability

    def command(self) -> list[str]:
        settings = [
            f"listeners=PLAINTEXT://127.0.0.1:{self.port}",
            f"log.dirs={self.directory}/data",
            f"shards={len(self.cpus)}",
            "shard.port.stride=1",
            f"memory={self.memory_bytes * len(self.cpus)}",
            f"durability={self.durability}",
            "http.listener=off",
            *self.overrides,
        ]
        return [str(self.program), "serve", *(word for pair in settings for word in ("--override", pair))]

    def memory_figures(self) -> dict[str, float]:
        figures = super().memory_figures()
        share = figures["peak_resident_megabytes"] * 1e6 / (self.memory_bytes * len(self.cpus))
        return figures | {"share_of_memory": share}

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait() != 0:
            raise SuiteError(f"the broker stopped with status {self.process.returncode}")


class Kafka(Broker):
    def __init__(self, data: Path, port: int, cpus: frozenset[int]) -> None:
        super().__init__(data / "kafka", port, cpus)

    def command(self) -> list[str]:
        controller = f"127.0.0.1:{self.port + 1}"
        return [
            *("env", f"JAVA_HOME={newest_jdk()}", f"KAFKA_HEAP_OPTS={KAFKA_HEAP}", "KAFKA_JIT_LEVEL=4"),
            *(str(KAFKA), "serve", str(self.directory)),
            f"listeners=PLAINTEXT://127.0.0.1:{self.port},CONTROLLER://{controller}",
            f"controller.quorum.voters=1@{controller}",
            "socket.send.buffer.bytes=-1",
            "socket.receive.buffer.bytes=-1",
            *self.overrides,
        ]

    def launch(self) -> None:
        """The launcher formats the directory before it becomes the JVM, and that time is not Kafka's."""
        check_port_is_free(self.port + 1)
        super().launch()
        name = Path(f"/proc/{self.process.pid}/comm")
        wait_until("the JVM", lambda: self.is_alive() and name.read_text() == "java\n")
        self.started_at = time.monotonic()

    def await_deletion(self) -> None:
        wait_until(
            "Kafka to delete the run's files",
            lambda: self.is_alive() and not any(self.directory.glob(f"data/{TOPIC_PREFIX}*")),
        )


class WarmKafka(Kafka):
    """One JVM for all the parts. It is frozen between its runs, so it takes nothing from corelog's."""

    # corelog gets these too. Without them, either would be timed asleep.
    SHARED_OVERRIDES = ("group.initial.rebalance.delay.ms=0", "log.retention.check.interval.ms=1000")

    def command(self) -> list[str]:
        return [
            *super().command(),
            # A frozen broker must not be fenced.
            "broker.session.timeout.ms=86400000",
            # By default it waits a second between assignments, which would be most of a group's settling.
            "group.consumer.assignment.interval.ms=0",
            *self.SHARED_OVERRIDES,
            *PROMPT_DELETION,
        ]

    def start(self) -> None:
        super().start()
        self.process.send_signal(signal.SIGSTOP)

    @contextmanager
    def awake(self) -> Iterator[Self]:
        self.process.send_signal(signal.SIGCONT)
        try:
            yield self
            self.await_deletion()
        except SuiteError as error:
            raise SuiteError(f"{error}\n{self.log_end()}") from None
        self.process.send_signal(signal.SIGSTOP)


def check_port_is_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise SuiteError(f"cannot use port {port} ({error.strerror}): change --port") from None


def jdk_version(home: Path) -> str:
    release = home / "release"
    found = (
        re.search(r'^JAVA_VERSION="(.*)"', release.read_text(), re.MULTILINE) if release.exists() else None
    )
    return found[1] if found else "0"


def newest_jdk() -> Path:
    homes = [
        Path(os.environ.get("JAVA_HOME") or "/usr/lib/jvm/default-java"),
        *Path("/usr/lib/jvm").glob("*"),
    ]
    usable = [home for home in homes if (home / "bin/java").exists()]
    if not usable:
        raise SuiteError(
            "Kafka needs a JDK, and there is none under /usr/lib/jvm: install one, or set JAVA_HOME"
        )
    return max(usable, key=lambda home: [int(part) for part in re.findall(r"\d+", jdk_version(home))])


@functools.cache
def install_kafka() -> str:
    """Fetches the jars if need be, and says which Kafka they are."""
    jars = Path(subprocess.check_output([KAFKA, "classpath"], text=True).strip()).parent
    version = next(jars.glob("kafka-clients-*.jar")).stem.removeprefix("kafka-clients-")
    return f"Apache Kafka {version} on JDK {jdk_version(newest_jdk())}"
