"""The floor and the goal for each figure, and how the measurements stand against them."""

import statistics
from dataclasses import asdict, dataclass

from .brokers import SHARD_MEMORY_BYTES
from .failover import KILL, MANY_KILL, MANY_TERM, TERM
from .limits import Limits
from .rounds import Run

# A run of corelog with one of these marks holds no floor, whatever its figures.
DISQUALIFYING = {"missed_rate", "consumer_behind", "failed"}


@dataclass(frozen=True)
class Target:
    title: str
    floor: float | None
    goal: float | None
    higher_is_better: bool = False
    unit: str = "x"


@dataclass(frozen=True)
class Ratio:
    """A figure of `broker` over the same figure of another broker in the same round, or over a limit."""

    workload: str
    figure: str
    target: Target
    over: str = "kafka"
    broker: str = "corelog"


# A workload's first ratio is its headline, and picks its median round.
RATIOS = (
    Ratio("bulk", "megabytes_per_second", Target("throughput", 1.2, 3, True)),
    Ratio("bulk", "core_seconds_per_gb", Target("CPU per GB", 0.5, 0.25)),
    Ratio(
        "bulk",
        "megabytes_per_second",
        Target("throughput, to the disk's limit", None, 0.85, True),
        over="disk_megabytes_per_second",
    ),
    Ratio("small", "requests_per_second", Target("requests a second", 2, 8, True)),
    Ratio("keyed", "megabytes_per_second", Target("throughput", 2, 6, True)),
    Ratio("latency", "ack_p99_ms", Target("ack p99", 1, 0.2)),
    Ratio("latency", "e2e_p99_ms", Target("end-to-end p99", 1, 0.2)),
    Ratio("latency", "ack_p99_9_ms", Target("ack p99.9", None, 0.2)),
    Ratio("latency", "e2e_p99_9_ms", Target("end-to-end p99.9", None, 0.2)),
    Ratio("quiet", "ack_p50_ms", Target("ack p50, to synced Kafka's", 0.5, None), over="kafka-synced"),
    Ratio("quiet", "ack_p50_ms", Target("ack p50, to the limit", None, 1.3), over="synced_round_trip_p50_ms"),
    Ratio("quiet", "ack_p50_ms", Target("ack p50 with durability=write", None, 0.5), broker="corelog-write"),
    Ratio("groups", "commits_per_second", Target("offset commits a second", 1, None, True)),
    Ratio("groups", "classic_settle_ms", Target("100 members settle, classic protocol", 1, None)),
    Ratio("groups", "consumer_settle_ms", Target("100 members settle, consumer protocol", 1, None)),
    Ratio("replicated bulk", "megabytes_per_second", Target("throughput", 1, 2, True)),
    Ratio("replicated latency", "ack_p99_ms", Target("ack p99", 1, 0.333)),
    Ratio("replicated latency", "e2e_p99_ms", Target("end-to-end p99", 1, 0.333)),
    Ratio("replicated quiet", "ack_p99_ms", Target("ack p99", 1, None)),
    Ratio(KILL, "gap_ms", Target("longest gap", 0.5, None)),
    Ratio(MANY_KILL, "gap_ms", Target("longest gap", 0.5, None)),
)
GAP_BOUNDS = {
    workload: Target("corelog's longest gap", None, goal_ms, unit=" ms")
    for workload, goal_ms in {KILL: 2000, TERM: 100, MANY_KILL: 2000, MANY_TERM: 100}.items()
}
FOOTPRINT_RATIOS = {
    "start_seconds": Target("start to first reply", 0.1, 0.02),
    "create_seconds": Target("creating 1,000 partitions", 0.1, 0.02),
    "restart_seconds": Target("restart after kill -9", 1, 0.1),
}
FOOTPRINT_BOUNDS = {
    "idle_megabytes": Target("resident memory when idle", None, 32, unit=" MB"),
    "idle_cpu_percent": Target("CPU with 10,000 idle partitions", 2, None, unit="%"),
}
PEAK_MEMORY = Target("highest resident memory of any run, to `memory`", 1.1, None)
COMPACTION_MEMORY = Target("peak resident memory, to `memory`", 1, None)


@dataclass(frozen=True)
class Verdict:
    workload: str
    target: Target
    values: list[float]
    marks: list[str]
    holds_floor: bool | None
    reaches_goal: bool | None


def judge(workload: str, target: Target, values: list[float], runs: list[Run]) -> Verdict:
    median = statistics.median(values)
    counts = not any(run.broker.startswith("corelog") and DISQUALIFYING & set(run.marks) for run in runs)

    def meets(bound: float | None) -> bool | None:
        if bound is None:
            return None
        return counts and (median >= bound if target.higher_is_better else median <= bound)

    marks = sorted({f"{run.broker}: {mark}" for run in runs for mark in run.marks})
    return Verdict(workload, target, values, marks, meets(target.floor), meets(target.goal))


def runs_of(runs: list[Run], workload: str, broker: str) -> list[Run]:
    return [run for run in runs if (run.workload, run.broker) == (workload, broker)]


def by_round(ratio: Ratio, runs: list[Run], limits: Limits | None) -> dict[int, float]:
    """Leaves out a round in which either side was not measured. The other's only round serves for all."""
    others = {run.round: run.figures.get(ratio.figure) for run in runs_of(runs, ratio.workload, ratio.over)}
    limit = asdict(limits).get(ratio.over) if limits else None
    only = others.get(1) if len(others) == 1 else None
    return {
        run.round: run.figures[ratio.figure] / divisor
        for run in runs_of(runs, ratio.workload, ratio.broker)
        if ratio.figure in run.figures and (divisor := limit or only or others.get(run.round))
    }


def median_round(workload: str, runs: list[Run]) -> int:
    """The round with the middle headline ratio or, if there is none, with the first broker's middle figure."""
    headline = next(ratio for ratio in RATIOS if ratio.workload == workload)
    first_broker = runs_of(runs, workload, runs[0].broker)
    values = by_round(headline, runs, None) or {
        run.round: run.figures[headline.figure] for run in first_broker
    }
    return sorted(values, key=values.__getitem__)[(len(values) - 1) // 2]


def ratio_verdicts(runs: list[Run], limits: Limits | None) -> list[Verdict]:
    found = []
    for ratio in RATIOS:
        if values := by_round(ratio, runs, limits):
            sides = runs_of(runs, ratio.workload, ratio.broker) + runs_of(runs, ratio.workload, ratio.over)
            found.append(judge(ratio.workload, ratio.target, list(values.values()), sides))
    return found


def study_verdicts(runs: list[Run]) -> list[Verdict]:
    peaks = [run.figures["peak_resident_megabytes"] for run in runs_of(runs, "compaction", "corelog")]
    shares = [peak * 1e6 / SHARD_MEMORY_BYTES for peak in peaks]
    found = ratio_verdicts(runs, None)
    if shares:
        found.append(judge("compaction", COMPACTION_MEMORY, shares, []))
    for workload, target in GAP_BOUNDS.items():
        ours = runs_of(runs, workload, "corelog")
        if gaps := [run.figures["gap_ms"] for run in ours if not run.failure]:
            found.append(judge(workload, target, gaps, ours))
    return found


def verdicts(runs: list[Run], limits: Limits | None, footprint: dict[str, dict[str, float]]) -> list[Verdict]:
    found = ratio_verdicts(runs, limits)
    corelog, kafka = footprint.get("corelog"), footprint.get("kafka")
    if corelog and kafka:
        for name, target in FOOTPRINT_RATIOS.items():
            found.append(judge("footprint", target, [corelog[name] / kafka[name]], []))
    if peaks := [run.figures["peak_resident_megabytes"] for run in runs if run.broker.startswith("corelog")]:
        found.append(judge("footprint", PEAK_MEMORY, [max(peaks) * 1e6 / SHARD_MEMORY_BYTES], []))
    if corelog:
        found += [
            judge("footprint", target, [corelog[name]], []) for name, target in FOOTPRINT_BOUNDS.items()
        ]
    return found
