"""Everything that was measured, as summary.json holds it and as results/README.md shows it."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .brokers import KAFKA_HEAP, SHARD_MEMORY_BYTES
from .limits import Limits
from .options import BROKERS
from .rounds import STEADY_BYTES, Run
from .targets import Target, Verdict, runs_of

FIGURES = {
    "megabytes_per_second": "Written, MB/s",
    "read_megabytes_per_second": "Read, MB/s",
    "requests_per_second": "Requests a second",
    "ack_p50_ms": "Ack p50, ms",
    "ack_p99_ms": "Ack p99, ms",
    "ack_p99_9_ms": "Ack p99.9, ms",
    "e2e_p50_ms": "End-to-end p50, ms",
    "e2e_p99_ms": "End-to-end p99, ms",
    "e2e_p99_9_ms": "End-to-end p99.9, ms",
    "core_seconds_per_gb": "CPU of the broker's core, s/GB",
    "process_seconds_per_gb": "CPU of the broker's process, s/GB",
    "generator_seconds_per_gb": "CPU of the generator, s/GB",
    "peak_resident_megabytes": "Peak resident memory, MB",
    "sent_gigabytes": "Data in a run, GB",
    "measured_seconds": "Measured, s",
}
FAILOVER_FIGURES = {
    "gap_ms": "Longest gap in a partition's acknowledgements, ms",
    "ack_max_ms": "Longest wait for an acknowledgement, backlog included, ms",
    "e2e_max_ms": "Longest end-to-end latency, ms",
    "partitions": "Partitions",
    "leader_changes": "Leader changes",
    "repeated_batches": "Times that a batch was sent again",
    "failed_connections": "Connections closed or refused",
}
CLUSTER_METHOD = (
    "Three nodes, each broker and controller, share the two cores with the generator; corelog has two shards "
    "on each. The replication factor is 3 and min ISR 2, and producers are idempotent. "
)
FAILOVER_METHOD = (
    "Under a light load, the signal goes to the node that leads the quorum and a third of the partitions. "
    "Both systems keep their default timeouts. Every record is read back."
)
STUDY_METHODS = {
    "replicated": CLUSTER_METHOD + "CPU is that of all three nodes, and memory that of the largest.",
    "failover": CLUSTER_METHOD + FAILOVER_METHOD,
    "failover-many": f"{CLUSTER_METHOD}{FAILOVER_METHOD} Kafka has one run, which serves for every ratio.",
}
STUDY_FIGURES = {
    "replicated": {name: title for name, title in FIGURES.items() if name != "core_seconds_per_gb"},
    "failover": FAILOVER_FIGURES,
    "failover-many": FAILOVER_FIGURES,
    "groups": {
        "commits_per_second": "Offset commits a second, from 100 members",
        "commit_cpu_microseconds": "CPU of the broker's process, µs a commit",
        "generator_share": "CPU of the generator while committing, cores",
        "classic_settle_ms": "100 members settle, classic protocol, ms",
        "consumer_settle_ms": "100 members settle, consumer protocol, ms",
    },
    "compaction": {
        "keys": "Keys, each written twice",
        "before_gigabytes": "Size before, GB",
        "after_gigabytes": "Size after, GB",
        "compact_seconds": "Compacting, s",
        "peak_resident_megabytes": "Peak resident memory, with writing and reading back, MB",
    },
}


@dataclass(frozen=True)
class Study:
    """Runs that may have been measured apart from the rest, and so say when and how."""

    date: str
    command: str
    setting: str
    runs: list[Run]


@dataclass(frozen=True)
class Summary:
    format: int
    date: str
    command: str
    corelog: str
    kafka: str | None
    machine: str
    settings: dict[str, float]
    verdicts: list[Verdict]
    limits: Limits | None
    footprint: dict[str, dict[str, float]]
    two_shards: Run | None
    median_rounds: dict[str, int]
    runs: list[Run]
    studies: dict[str, Study]
    # For a workload or the footprint that was measured again later, a sentence that says when and how.
    updates: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(stored: dict[str, Any]) -> "Summary":
        """The inverse of `asdict`."""

        def runs(owner: dict[str, Any]) -> dict[str, Any]:
            return {"runs": [Run(**run) for run in owner["runs"]]}

        nested: dict[str, Any] = {
            "verdicts": [Verdict(**row | {"target": Target(**row["target"])}) for row in stored["verdicts"]],
            "limits": stored["limits"] and Limits(**stored["limits"]),
            "two_shards": stored["two_shards"] and Run(**stored["two_shards"]),
            "studies": {name: Study(**row | runs(row)) for name, row in stored.get("studies", {}).items()},
        }
        return Summary(**stored | nested | runs(stored))


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    if value == 0 or value >= 99.95 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(value))}f}"


def spread(values: list[float], unit: str = "") -> str:
    """The median and the range."""
    if not values:
        return "-"
    median = number(statistics.median(values)) + unit
    low, high = number(min(values)), number(max(values))
    return median if low == high else f"{median} ({low} to {high})"


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def words(marks: Iterable[str]) -> str:
    return "; ".join(marks).replace("_", " ")


def verdict_table(verdicts: list[Verdict]) -> str:
    def bound(verdict: Verdict, value: float | None, outcome: str) -> str:
        side = "at least" if verdict.target.higher_is_better else "at most"
        return "" if value is None else f"{side} {value:g}{verdict.target.unit}: {outcome}"

    rows = (
        [
            f"{verdict.workload}: {verdict.target.title}",
            spread(verdict.values, verdict.target.unit),
            bound(verdict, verdict.target.floor, "held" if verdict.holds_floor else "**missed**"),
            bound(verdict, verdict.target.goal, "reached" if verdict.reaches_goal else "not reached"),
            words(verdict.marks),
        ]
        for verdict in verdicts
    )
    return table(["Figure", "Measured", "Floor", "Goal", "Marks"], rows)


def figure_table(columns: dict[str, list[Run]], figures: dict[str, str] = FIGURES) -> str:
    rows = [
        [
            title,
            *(
                spread([run.figures[name] for run in runs if name in run.figures])
                for runs in columns.values()
            ),
        ]
        for name, title in figures.items()
    ]
    marks = [
        words(sorted({mark for run in runs for mark in run.marks})) or "none" for runs in columns.values()
    ]
    return table(["", *columns], [*rows, ["Marks", *marks]])


def workload_sections(summary: Summary) -> Iterable[str]:
    for workload, kept in summary.median_rounds.items():
        columns = {
            label: runs for name, label in BROKERS.items() if (runs := runs_of(summary.runs, workload, name))
        }
        page = f", compared in [{workload}.html]({workload}.html)" if len(columns) > 1 else ""
        yield f"## {workload}"
        if workload in summary.updates:
            yield summary.updates[workload]
        yield figure_table(columns)
        yield f"Round {kept}, the median, is in [{workload}/]({workload}/){page}."
        if workload == "latency" and page:
            yield "![Latency by percentile](latency.svg)"
    if summary.two_shards:
        yield "## bulk on two shards"
        yield "One run, with the shards and the generator on both cores. Only its CPU per GB compares."
        yield figure_table({"corelog, two shards": [summary.two_shards]})


def study_sections(summary: Summary) -> Iterable[str]:
    for name, study in summary.studies.items():
        yield f"## {name}"
        yield f"`{study.command}` measured this on {study.date}: {study.setting}."
        if name in STUDY_METHODS:
            yield STUDY_METHODS[name]
        for workload in dict.fromkeys(run.workload for run in study.runs):
            columns = {
                label: runs
                for broker, label in BROKERS.items()
                if (runs := runs_of(study.runs, workload, broker))
            }
            if workload != name:
                yield f"### {workload}"
            yield figure_table(columns, STUDY_FIGURES[name])
            for run in study.runs:
                if run.workload == workload and run.failure:
                    yield f"**{BROKERS[run.broker]} failed in round {run.round}:** {run.failure}"


def footprint_section(summary: Summary) -> Iterable[str]:
    titles = {
        "start_seconds": "Start to first reply, empty, s",
        "create_seconds": "Creating 1,000 partitions until all answer, s",
        "restart_seconds": f"Restart after kill -9 with {summary.settings['restart_gb']:g} GB "
        "in 1,000 partitions, until all answer, s",
        "idle_megabytes": "Resident memory, empty and idle, MB",
        "idle_cpu_percent": "CPU with 10,000 idle partitions, each written to before, % of a core",
    }
    rows = (
        [
            title,
            *(number(figures[name]) if name in figures else "-" for figures in summary.footprint.values()),
        ]
        for name, title in titles.items()
    )
    yield "## Footprint"
    if "footprint" in summary.updates:
        yield summary.updates["footprint"]
    yield "Each is measured once, on a new process and one core."
    yield table(["", *(BROKERS[name] for name in summary.footprint)], rows)


def limits_section(limits: Limits) -> Iterable[str]:
    disk = f"{number(limits.disk_megabytes_per_second)} MB/s over {number(limits.disk_gigabytes_written)} GB"
    trip = (
        f"p50 {number(limits.synced_round_trip_p50_ms)} ms, p99 {number(limits.synced_round_trip_p99_ms)} ms"
    )
    rows = [
        ["Synchronous direct writes of 1 MiB, four at a time", disk],
        [
            "One loopback connection between the two cores",
            f"{number(limits.loopback_megabytes_per_second)} MB/s",
        ],
        ["One round trip and one synchronous write of 4 KiB", trip],
    ]
    yield "## The machine's limits"
    yield table(["Limit", "Measured"], rows)


def method(summary: Summary) -> str:
    settings = summary.settings
    kafka = (
        f"- {summary.kafka}, with `{KAFKA_HEAP}` and the system's socket buffers, warmed for "
        f"{settings['kafka_warmup']:g} s on the same workloads. As shipped it syncs nothing; synced is "
        "`flush.messages=1`.\n"
    )
    return (
        f"- {summary.machine}. The broker has one core, and the generator another.\n"
        f"- {summary.corelog}, with one shard and `memory` of {SHARD_MEMORY_BYTES >> 30} GiB. It syncs every "
        "acknowledged record unless `durability=write` is named.\n"
        f"{kafka if summary.kafka else ''}"
        f"- Rounds: {settings['rounds']:g}, with the brokers alternating. A run warms up for "
        f"{settings['warmup']:g} s and is measured for {settings['duration']:g} s, or until it has sent "
        f"{settings['max_gb']:g} GB.\n"
        "- A cell is the median of the rounds, with their range. A ratio is taken within each round.\n"
        f"- A full-speed run that sent under {STEADY_BYTES >> 30} GiB is marked as a burst. Writing that "
        "a broker puts off until after its run is not counted.\n"
        "- [The load generator](../docs/load-generator.md) defines the workloads, figures and other marks."
    )


def readme(summary: Summary) -> str:
    blocks = [
        "# Results",
        f"`{summary.command}` wrote this directory, and [summary.json](summary.json), on {summary.date}.",
        method(summary),
        "## Floors and goals",
        "Ratios are corelog's figure over that of Kafka as shipped, unless the row says otherwise.",
        verdict_table(summary.verdicts),
        *workload_sections(summary),
        *study_sections(summary),
        *(footprint_section(summary) if summary.footprint else ()),
        *(limits_section(summary.limits) if summary.limits else ()),
    ]
    return "\n\n".join(blocks) + "\n"
