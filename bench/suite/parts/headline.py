"""The five workloads that all four brokers run, and bulk on two shards."""

from collections.abc import Sequence

from ..figures import TITLES, run_of
from ..model import BROKERS, MACHINE, Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import Measure, alternating, lineup, serving, take_turns
from . import limits

BARE = "The machine's column is a bare round trip with one synchronous write"


def headline(workload: str, method: str, targets: Sequence[Target], limit: Measure | None = None) -> Part:
    def run_once(rig: Rig, turn: Turn) -> Run:
        with serving(rig, turn.broker) as broker:
            result = rig.load(broker, workload, turn, duration=milliseconds(rig.options.duration))
            return run_of(turn, result, broker)

    def measure(rig: Rig) -> list[Run]:
        turns = lineup(rig)
        if limit:
            turns.insert(2, Turn(MACHINE))
        return take_turns(rig, alternating(rig, turns), run_once, limit)

    return Part(workload, method, measure, TITLES, targets, list(BROKERS), keeps_round=True)


def on_two_shards(rig: Rig, turn: Turn) -> Run:
    with serving(rig, turn.broker) as corelog:
        return run_of(turn, rig.load(corelog, "bulk"), corelog)


BULK = headline(
    "bulk",
    "Large batches at full speed. Either of the two goals for throughput will do.",
    [
        Target("throughput", "megabytes_per_second", floor=1.2, goal=3, higher_is_better=True),
        Target(
            "throughput, to the disk's limit",
            "megabytes_per_second",
            goal=0.85,
            higher_is_better=True,
            over=Source(MACHINE, figure="write_megabytes_per_second"),
        ),
        Target("CPU per GB", "core_seconds_per_gb", floor=0.5, goal=0.25),
    ],
    limits.disk_writes,
)
SMALL = headline(
    "small",
    "One small record a request, at full speed.",
    [Target("requests a second", "requests_per_second", floor=2, goal=8, higher_is_better=True)],
)
KEYED = headline(
    "keyed",
    "Requests that spread single records over many partitions, at full speed.",
    [Target("throughput", "megabytes_per_second", floor=2, goal=6, higher_is_better=True)],
)
LATENCY = headline(
    "latency",
    f"A moderate load on a fixed schedule. {BARE}, on the same schedule.",
    [
        Target("ack p99", "ack_p99_ms", floor=1, goal=0.2),
        Target("end-to-end p99", "e2e_p99_ms", floor=1, goal=0.2),
        Target("ack p99.9", "ack_p99_9_ms", goal=0.2),
        Target("end-to-end p99.9", "e2e_p99_9_ms", goal=0.2),
    ],
    limits.scheduled_round_trips,
)
QUIET = headline(
    "quiet",
    f"A light load on a fixed schedule, so that few requests share a write. {BARE}, one at a time.",
    [
        Target("ack p50, to synced Kafka's", "ack_p50_ms", floor=0.5, over=Source("kafka-synced")),
        Target("ack p50, to the limit", "ack_p50_ms", goal=1.3, over=Source(MACHINE)),
        Target("ack p50 with durability=write", "ack_p50_ms", goal=0.5, of=Source("corelog-write")),
    ],
    limits.round_trips,
)
TWO_SHARDS = Part(
    "two-shards",
    "One run of bulk, with two shards and the generator on both cores. Only its CPU per GB compares.",
    lambda rig: take_turns(rig.on_both_cores(), lineup(rig), on_two_shards),
    TITLES,
    [],
    brokers=["corelog"],
    further_brokers=["corelog-write"],
)
