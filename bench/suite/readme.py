"""The results' README: the verdicts, the machine's limits, and each part's figures."""

import html
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from .brokers import KAFKA_HEAP, SHARD_MEMORY_BYTES
from .model import MACHINE, Part, Run
from .parts.limits import FIGURES as LIMITS
from .results import SUMMARY, Record
from .verdicts import Verdict

METHOD = f"""\
- Unless a part says otherwise, the broker has one core and the generator another.
- corelog has one shard and `memory` of {SHARD_MEMORY_BYTES >> 30} GiB. It syncs every acknowledged record \
unless `durability=write` is named.
- Kafka has `{KAFKA_HEAP}` and the system's socket buffers. As shipped it syncs nothing; synced is \
`flush.messages=1`.
- The brokers alternate. A cell is the median of the rounds, with their range.
- A ratio is taken within each round.
- [The suite](../docs/benchmark-suite.md) and [the load generator](../docs/load-generator.md) define the \
workloads, figures and marks. [{SUMMARY}]({SUMMARY}) has every run."""


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    if value == 0 or abs(value) >= 99.95 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"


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


def verdict_table(verdicts: Sequence[Verdict]) -> str:
    def bound(verdict: Verdict, value: float | None, meets: bool | None, yes: str, no: str) -> str:
        side = "at least" if verdict.higher_is_better else "at most"
        outcome = "not measured" if meets is None else yes if meets else no
        return "" if value is None else f"{side} {value:g}{verdict.unit}: {outcome}"

    rows = (
        [
            f"{verdict.part}: {verdict.title}",
            spread(verdict.values, verdict.unit),
            bound(verdict, verdict.floor, verdict.holds_floor, "held", "**missed**"),
            bound(verdict, verdict.goal, verdict.reaches_goal, "reached", "not reached"),
            words(verdict.marks),
        ]
        for verdict in verdicts
    )
    return table(["Figure", "Measured", "Floor", "Goal", "Marks"], rows)


def values_of(runs: Iterable[Run], figure: str) -> list[float]:
    return [run.figures[figure] for run in runs if figure in run.figures]


def figure_table(part: Part, runs: Sequence[Run]) -> str:
    columns: dict[str, list[Run]] = {}
    for run in runs:
        columns.setdefault(run.turn.label(), []).append(run)
    titles = part.figures or {name: words([name]) for run in runs for name in run.figures}
    rows = [
        [title, *(spread(values_of(column, name)) for column in columns.values())]
        for name, title in titles.items()
        if values_of(runs, name)
    ]
    marks = [
        words(sorted({mark for run in column for mark in run.marks})) or "none" for column in columns.values()
    ]
    return table(["", *columns], [*rows, ["Marks", *marks]])


def part_section(part: Part, record: Record) -> Iterable[str]:
    yield f"## {part.name}"
    yield part.method
    if runs := [
        run for run in record.runs if run.turn.broker != MACHINE or run.figures.keys() & part.figures.keys()
    ]:
        yield figure_table(part, runs)
    for failure in record.failures():
        yield f"**Failed:** {html.escape(failure, quote=False)}"
    for name in record.files:
        if name.endswith(".svg"):
            yield f"![Latency by percentile]({name})"
        else:
            holds = "compares all the rounds" if name.endswith(".html") else "holds the median round"
            yield f"[{name}]({name}) {holds}."
    yield f"`{record.command}` measured this in {record.seconds:.0f} s on {record.date}: {record.setting}."


def limits_section(records: Mapping[str, Record]) -> Iterable[str]:
    rows = [
        [title, spread(values), name]
        for name, record in records.items()
        for figure, title in LIMITS.items()
        if (values := values_of((run for run in record.runs if run.turn.broker == MACHINE), figure))
    ]
    if rows:
        yield "## The machine's limits"
        yield "Each is measured with no broker in the way, in every round of the part that it bounds."
        yield table(["Limit", "Measured", "Part"], rows)


def readme(parts: Sequence[Part], records: Mapping[str, Record], verdicts: Sequence[Verdict]) -> str:
    missing = ", ".join(part.name for part in parts if part.name not in records)
    blocks = [
        "# Results",
        METHOD,
        *([f"Not measured yet: {missing}."] if missing else []),
        "## Floors and goals",
        "Ratios are corelog's figure over that of Kafka as shipped, unless the row says otherwise.",
        verdict_table(verdicts),
        *limits_section(records),
        *(
            block
            for part in parts
            if part.name in records
            for block in part_section(part, records[part.name])
        ),
    ]
    return "\n\n".join(blocks) + "\n"
