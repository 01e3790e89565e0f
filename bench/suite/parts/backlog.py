"""Draining ten times corelog's memory from the disk, while producers go on."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

from .. import SuiteError
from ..brokers import TOPIC_PREFIX, Broker, Kafka
from ..figures import TITLES, run_of
from ..model import FURTHER, MACHINE, Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import alternating, lineup, serving, take_turns
from . import limits

MEMORY_BYTES = 256 << 20
BACKLOG_BYTES = 10 * MEMORY_BYTES
UNDISTURBED = "latency"
# The least of the backlog that must have come from the disk. corelog may hold a tenth of it in memory.
FROM_DISK_SHARE = 0.85
EVICTION_PAUSE_SECONDS = 0.2


def measure(rig: Rig) -> list[Run]:
    def read_limit(rig: Rig, turn: Turn) -> Run:
        return limits.disk_reads(rig, turn, rig.options.scaled(BACKLOG_BYTES))

    turns = [*lineup(rig), Turn(MACHINE), *lineup(rig, UNDISTURBED, "corelog")]
    return take_turns(rig, alternating(rig, turns), run_once, read_limit)


def run_once(rig: Rig, turn: Turn) -> Run:
    with serving(rig, turn.broker, MEMORY_BYTES) as broker:
        if turn.case == UNDISTURBED:
            return run_of(turn, rig.load(broker, UNDISTURBED, turn), broker)
        return drain(rig, turn, broker)


def drain(rig: Rig, turn: Turn, broker: Broker) -> Run:
    size, evicted_unix_ms, read_before = rig.options.scaled(BACKLOG_BYTES), 0.0, broker.disk_read_bytes()

    def end_fill() -> None:
        nonlocal evicted_unix_ms
        is_written.set()
        evict(broker)
        evicted_unix_ms = time.time() * 1e3

    with evicting(broker) as is_written:
        result = rig.load(
            broker,
            "backlog",
            turn,
            {"The backlog is written.": end_fill},
            backlog=size,
            max_bytes=None,
            # The last eviction has to fit in it.
            warmup=milliseconds(2 * rig.options.warmup),
            duration=milliseconds(rig.options.time_limit / 4),
        )
    if not result["drain"] or not result["drain"]["caught_up"]:
        raise SuiteError(f"the consumer did not catch up in {result['measured_seconds']:.0f} s")
    from_disk = broker.disk_read_bytes() - read_before
    run = run_of(
        turn,
        result,
        broker,
        drain_megabytes_per_second=result["drain"]["megabytes_per_second"],
        drained_gigabytes=result["drain"]["bytes"] / 1e9,
        disk_gigabytes=from_disk / 1e9,
    )
    marks = {
        "read_from_memory": from_disk < FROM_DISK_SHARE * size,
        "evicted_late": evicted_unix_ms > result["started_unix_ms"],
    }
    return replace(run, marks=run.marks + [mark for mark, holds in marks.items() if holds])


@contextmanager
def evicting(broker: Broker) -> Iterator[threading.Event]:
    """Evicts until the event is set, so that little is left to write when the fill ends."""
    is_done = threading.Event()

    def keep_evicting() -> None:
        while not is_done.wait(EVICTION_PAUSE_SECONDS):
            evict(broker)

    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(keep_evicting)
        try:
            yield is_done
        finally:
            is_done.set()
        task.result()


def evict(broker: Broker) -> None:
    """Kafka's memory is the page cache, which could hold the whole backlog. corelog's segments bypass it."""
    for path in broker.data_files() if isinstance(broker, Kafka) else ():
        if path.suffix == ".log" and path.parent.name.startswith(TOPIC_PREFIX):
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


PART = Part(
    "backlog",
    f"A consumer drains a backlog while latency's load runs. corelog has `memory` of {MEMORY_BYTES >> 20} MiB "
    "here, so that ten times it is quick to write. Kafka's segments are synced and evicted from the page cache "
    "before the drain. corelog also runs latency alone in each round.",
    measure,
    {
        "drain_megabytes_per_second": "Drained, MB/s",
        "drained_gigabytes": "Drained, GB",
        "disk_gigabytes": "Read from the disk by the broker, GB",
        **{name: title for name, title in TITLES.items() if name.startswith(("ack", "peak", "measured"))},
    },
    [
        Target("drain rate", "drain_megabytes_per_second", floor=1, higher_is_better=True),
        Target(
            "drain rate, to the disk's limit",
            "drain_megabytes_per_second",
            goal=0.7,
            higher_is_better=True,
            over=Source(MACHINE, figure="read_megabytes_per_second"),
        ),
        Target("ack p99", "ack_p99_ms", floor=1),
        Target(
            "ack p99, to corelog's without a backlog", "ack_p99_ms", goal=2, over=Source(case=UNDISTURBED)
        ),
    ],
    further_brokers=FURTHER,
)
