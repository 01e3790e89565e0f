"""The machine: its two cores, its disk, and leaving both quiet between runs."""

import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import SuiteError

CHECK_SECONDS = 5
LEAST_FREE_BYTES = 1 << 30
PATIENCE_SECONDS = 300
SPARE_SHARE = 0.15
PROBING_WRITES = 200


@dataclass(frozen=True)
class Cores:
    broker: frozenset[int]
    generator: frozenset[int]

    @staticmethod
    def choose() -> "Cores":
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            raise SuiteError("the broker and the generator need a CPU each, and only one is available")
        topology = Path(f"/sys/devices/system/cpu/cpu{cpus[0]}/topology")
        separate = [cpu for cpu in cpus[1:] if not same_core(topology, cpu)]
        return Cores(frozenset(cpus[:1]), frozenset((separate or cpus[1:])[:1]))

    def with_disk_on_broker(self, directory: Path) -> "Cores":
        """A disk with one interrupt finishes its writes on that CPU, and that work is the broker's."""
        before = device_interrupts()
        with pinned(self.broker), tempfile.TemporaryFile(dir=directory) as file:
            for _ in range(PROBING_WRITES):
                os.pwrite(file.fileno(), b"x", 0)
                os.fdatasync(file.fileno())
        grown = device_interrupts() - before
        on_broker, on_generator = (sum(grown[cpu] for cpu in cpus) for cpus in (self.broker, self.generator))
        return Cores(self.generator, self.broker) if on_generator > on_broker else self

    def shared(self) -> "Cores":
        """Both programs on both cores."""
        return Cores(self.broker | self.generator, self.broker | self.generator)


def device_interrupts() -> Counter[int]:
    """By CPU. Devices have the numbered lines."""
    heading, *rows = map(str.split, Path("/proc/interrupts").read_text().splitlines())
    devices = [row[1:] for row in rows if row[0][0].isdigit()]
    return Counter(
        {int(name[3:]): sum(int(row[column]) for row in devices) for column, name in enumerate(heading)}
    )


def same_core(topology: Path, cpu: int) -> bool:
    siblings = "thread_siblings_list"
    other = topology.parent.with_name(f"cpu{cpu}") / topology.name
    return (topology / siblings).read_text() == (other / siblings).read_text()


@contextmanager
def pinned(cpus: frozenset[int]) -> Iterator[None]:
    """Runs the block, and the processes that it starts, on these CPUs."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def time_limit(seconds: float, data: Path) -> Iterator[None]:
    """Raises SuiteError in the block, wherever it is, once the time is up or the disk is nearly full."""
    deadline = time.monotonic() + seconds

    def check(*_: object) -> None:
        is_late, is_full = time.monotonic() >= deadline, shutil.disk_usage(data).free < LEAST_FREE_BYTES
        if is_late or is_full:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise SuiteError(
                f"it did not finish within the limit of {seconds:g} s"
                if is_late
                else f"{data} is nearly full"
            )

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, CHECK_SECONDS), CHECK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    """Polls, at intervals that keep the error in a timed wait to about 2%."""
    start = time.monotonic()
    while not holds():
        waited = time.monotonic() - start
        if waited > PATIENCE_SECONDS:
            raise SuiteError(f"gave up waiting for {what}")
        time.sleep(max(0.0005, waited / 50))


def file_system(directory: Path) -> str:
    command = ["findmnt", "--noheadings", "--output", "FSTYPE", "--target", str(directory)]
    return subprocess.check_output(command, text=True).split()[-1]


def describe(directory: Path) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, {file_system(directory)}"
    )


def busy_seconds(cpus: frozenset[int]) -> float:
    """From an arbitrary origin. It is what is neither idle, waiting nor stolen, as the generator counts it."""
    rows = {words[0]: words for words in map(str.split, Path("/proc/stat").read_text().splitlines())}
    idle_iowait_steal = sum(int(rows[f"cpu{cpu}"][column]) for cpu in cpus for column in (4, 5, 8))
    return time.monotonic() * len(cpus) - idle_iowait_steal / os.sysconf("SC_CLK_TCK")


def check_disk(directory: Path, size_bytes: float) -> None:
    if file_system(directory) in ("tmpfs", "ramfs"):
        raise SuiteError(f"{directory} is in memory, where a sync costs nothing: change --data-dir")
    needed, free = size_bytes * (1 + SPARE_SHARE), shutil.disk_usage(directory).free
    if free < needed:
        raise SuiteError(
            f"{directory} has {free / 1e9:.0f} GB free, and the suite needs {needed / 1e9:.0f} GB: "
            "lower --max-gb or --scale, or change --data-dir"
        )


def settle(directory: Path, tries: int) -> None:
    """Finishes the writeback and discards that the last run left, so that the next does not pay for them."""
    device = directory.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    for _ in range(tries):
        os.sync()
        before = counters.read_text() if counters.exists() else None
        time.sleep(0.25)
        if before is None or counters.read_text() == before:
            return
    if tries:
        print("  warning: something else is using the disk", flush=True)
