"""What deleting old data does to latency: when it begins, when a large topic goes, and over twenty minutes."""

import math
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from .. import SuiteError, protocol
from ..brokers import Broker
from ..figures import TITLES, ack_p99s_ms, python_with_hdrhistogram, run_of
from ..model import FURTHER, Part, Run, Source, Target, Turn
from ..rig import Result, Rig
from ..rounds import alternating, lineup, serving, take_turns

DELETED_TOPIC_BYTES = 5e9
# For a segment to close and the broker's next check to come.
ONSET_SECONDS = 3
POLL_SECONDS = 0.1
SOAK_SECONDS = 1200
SOAK_MINUTES = 20
# A shortened soak closes its segments far more often, so it needs fewer of them.
TRIAL: dict[str, Any] = {"partitions": 32, "rate": 100}


def measure_retention(rig: Rig) -> list[Run]:
    python_with_hdrhistogram()
    return take_turns(rig, alternating(rig, lineup(rig)), retention)


def retention(rig: Rig, turn: Turn) -> Run:
    """The window has three stretches of equal length, with time for deletion to begin after the first."""
    length = math.ceil(rig.options.short_duration)
    before, after = range(length), range(length + ONSET_SECONDS, 2 * length + ONSET_SECONDS)
    deleting = range(after.stop, after.stop + length)
    began_seconds = 0.0

    def conduct() -> None:
        nonlocal began_seconds
        opened = time.monotonic()
        topic, partitions = next(row for row in listed.items() if row[0] != large)
        # Asking sooner would disturb the first stretch alone.
        time.sleep(before.stop)
        began_early = deleted_records(broker, topic, partitions) > 0
        while not deleted_records(broker, topic, partitions):
            if time.monotonic() > opened + after.stop:
                raise SuiteError(f"retention had deleted nothing {after.stop} s into the window")
            time.sleep(POLL_SECONDS)
        began_seconds = 0 if began_early else time.monotonic() - opened
        time.sleep(max(0, opened + deleting.start - time.monotonic()))
        protocol.delete_topic(broker.port, large)

    with serving(rig, turn.broker) as broker:
        large = rig.fill(broker, "bulk", rig.options.scaled(DELETED_TOPIC_BYTES), consumers=0)["broker"][
            "topic"
        ]
        rig.settle()
        stored, listed = partition_sizes(broker), dict[str, int]()
        result = rig.load(
            broker,
            "retention",
            turn,
            {"warming up": lambda: listed.update(rig.topics(broker)), "measuring": conduct},
            duration=f"{deleting.stop}s",
            max_bytes=None,
            topic_config=by_age(rig.options.warmup + length, 1),
        )
        check_length(result, deleting.stop)
        freed = (stored - partition_sizes(broker)).total()
        p99s = ack_p99s_ms(rig.directory_of(turn), [before, after, with_tail(deleting)])
        figures = dict(zip(("before_p99_ms", "after_p99_ms", "deleting_p99_ms"), p99s, strict=True))
        run = run_of(
            turn, result, broker, **figures, began_seconds=began_seconds, freed_gigabytes=freed / 1e9
        )
    if not before.stop <= began_seconds <= after.start:
        run.marks.append("deletion_began_within_a_stretch")
    if freed < 0.9 * stored.total():
        run.marks.append("topic_partly_deleted")
    return run


def with_tail(last: range) -> range:
    """A log's final interval holds what was still unanswered when the window closed."""
    return range(last.start, last.stop + 1)


def by_age(kept_seconds: float, segment_seconds: float) -> list[str]:
    """Closes and deletes segments by age, so that deletion begins at a known time."""
    ages = {"retention.ms": kept_seconds, "segment.ms": segment_seconds}
    return [f"{key}={round(seconds * 1000)}" for key, seconds in ages.items()]


def deleted_records(broker: Broker, topic: str, partitions: int) -> int:
    return sum(protocol.offsets(broker.port, topic, partitions, protocol.EARLIEST))


def partition_sizes(broker: Broker) -> Counter[str]:
    """By directory, TOPIC-INDEX. Kafka adds a suffix to one that it is about to delete."""
    sizes: Counter[str] = Counter()
    for path in broker.data_files():
        with suppress(FileNotFoundError):
            if "-" in path.parent.name:
                sizes[path.parent.name.partition(".")[0]] += path.stat().st_blocks * 512
    return sizes


def check_length(result: Result, seconds: int) -> None:
    if result["measured_seconds"] < seconds - 0.5:
        raise SuiteError(
            f"the run ended after {result['measured_seconds']:.0f} of {seconds} s: is the disk full?"
        )


def measure_soak(rig: Rig) -> list[Run]:
    python_with_hdrhistogram()
    # corelog goes first, so that a failure of its own shows early.
    return take_turns(rig, lineup(rig)[::-1], soak, further_seconds=rig.options.scaled(SOAK_SECONDS))


def soak(rig: Rig, turn: Turn) -> Run:
    seconds = rig.options.scaled(SOAK_SECONDS, 4)
    minute = max(1, seconds // SOAK_MINUTES)
    second, last = range(minute, 2 * minute), range(seconds - minute, seconds)
    descriptors: dict[int, int] = {}

    def count_descriptors() -> None:
        """In each second of the two minutes."""
        opened = time.monotonic()
        for index in (*second, *last):
            time.sleep(max(0, opened + index - time.monotonic()))
            descriptors[index] = broker.descriptors()

    with serving(rig, turn.broker) as broker:
        result = rig.load(
            broker,
            "soak",
            turn,
            {"measuring": count_descriptors},
            duration=f"{seconds}s",
            max_bytes=None,
            keep_topic=True,
            # Deletion is under way before the second minute.
            topic_config=by_age(minute / 2, minute / 2),
            **(TRIAL if rig.options.scale < 1 else {}),
        )
        check_length(result, seconds)
        deleted = deleted_records(broker, result["broker"]["topic"], result["settings"]["partitions"])
        second_p99_ms, last_p99_ms = ack_p99s_ms(rig.directory_of(turn), [second, with_tail(last)])
        run = run_of(
            turn,
            result,
            broker,
            second_p99_ms=second_p99_ms,
            last_p99_ms=last_p99_ms,
            second_megabytes=resident_megabytes(result, second),
            last_megabytes=resident_megabytes(result, last),
            second_descriptors=max(descriptors[index] for index in second),
            last_descriptors=max(descriptors[index] for index in last),
            deleted_percent=100 * deleted / result["totals"]["acknowledged_records"],
        )
    if not deleted:
        run.marks.append("nothing_deleted")
    return run


def resident_megabytes(result: Result, stretch: range) -> float:
    sizes = [second["broker_resident_bytes"] for second in result["seconds"][stretch.start : stretch.stop]]
    if not any(sizes):
        raise SuiteError(f"the broker's memory is unknown from second {stretch.start}")
    return float(max(filter(None, sizes)) / 1e6)


BEFORE = Source(figure="before_p99_ms")
RETENTION = Part(
    "retention",
    "latency's load in three stretches: before retention deletes anything, once it does, and while a topic of "
    f"{DELETED_TOPIC_BYTES / 1e9:g} GB is deleted as well. The start offsets show when deletion began.",
    measure_retention,
    {
        "before_p99_ms": "Ack p99 before deletion, ms",
        "after_p99_ms": "Ack p99 under retention, ms",
        "deleting_p99_ms": "Ack p99 while the topic is deleted, ms",
        "began_seconds": "Deletion began, s into the window",
        "freed_gigabytes": "Of the topic, freed when the run ended, GB",
        "measured_seconds": TITLES["measured_seconds"],
    },
    [
        Target("ack p99 under retention", "after_p99_ms", floor=1),
        Target("ack p99 under retention, to before", "after_p99_ms", goal=1.2, over=BEFORE),
        Target("ack p99 while a topic is deleted", "deleting_p99_ms", floor=1),
        Target("ack p99 while a topic is deleted, to before", "deleting_p99_ms", goal=1.2, over=BEFORE),
    ],
    further_brokers=FURTHER,
)
SOAK = Part(
    "soak",
    f"One run of keyed for {SOAK_MINUTES} minutes, with records kept for half a minute.",
    measure_soak,
    {
        "second_p99_ms": "Ack p99 in the second minute, ms",
        "last_p99_ms": "Ack p99 in the last minute, ms",
        "second_megabytes": "Highest resident memory in the second minute, MB",
        "last_megabytes": "Highest resident memory in the last minute, MB",
        "second_descriptors": "Most open descriptors in the second minute",
        "last_descriptors": "Most open descriptors in the last minute",
        "deleted_percent": "Records deleted by the end, %",
        **TITLES,
    },
    [
        Target("last minute's ack p99", "last_p99_ms", floor=1),
        Target("last minute's memory", "last_megabytes", floor=1),
        Target(
            "last minute's ack p99, to the second's",
            "last_p99_ms",
            goal=1.2,
            over=Source(figure="second_p99_ms"),
        ),
        Target(
            "last minute's memory, to the second's",
            "last_megabytes",
            goal=1.2,
            over=Source(figure="second_megabytes"),
        ),
        Target(
            "last minute's open descriptors, to the second's",
            "last_descriptors",
            goal=1.2,
            over=Source(figure="second_descriptors"),
        ),
    ],
    further_brokers=FURTHER,
)
