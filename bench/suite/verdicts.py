"""How the measurements stand against their floors and goals."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .model import Part, Run, Source, Target
from .results import Record

# A run of corelog with one of these marks holds no floor, whatever its figures.
DISQUALIFYING = {
    "failed",
    "missed_rate",
    "consumer_behind",
    "read_from_memory",
    "nothing_deleted",
    "unchecked",
    "short_of_disk",
    "expired",
}
# With one of these, a run of Kafka is nothing to compare with.
VOIDING = {"failed", "gap_began_before_the_signal"}
PEAK_MEMORY = Target("highest resident memory, to `memory`", "share_of_memory", floor=1.1, over=None)


@dataclass(frozen=True)
class Verdict:
    part: str
    title: str
    unit: str
    higher_is_better: bool
    floor: float | None
    goal: float | None
    # One for each round, and none if a side was not measured.
    values: list[float]
    holds_floor: bool | None
    reaches_goal: bool | None
    marks: list[str]


def runs_of(runs: Sequence[Run], source: Source | None) -> list[Run]:
    return [
        run for run in runs if source and (run.turn.broker, run.turn.case) == (source.broker, source.case)
    ]


def by_round(target: Target, runs: Sequence[Run]) -> dict[int, float]:
    """Leaves out a round in which either side was not measured."""

    def figures(source: Source) -> dict[int, float]:
        name = source.figure or target.figure
        return {run.turn.round: run.figures[name] for run in runs_of(runs, source) if name in run.figures}

    if not target.over:
        return figures(target.of)
    divisors = figures(target.over)
    return {
        index: value / divisors[index] for index, value in figures(target.of).items() if divisors.get(index)
    }


def median_round(target: Target, runs: Sequence[Run]) -> int:
    values = by_round(target, runs) or {1: 0}
    return sorted(values, key=values.__getitem__)[(len(values) - 1) // 2]


def judge(part: str, target: Target, values: list[float], runs: Sequence[Run]) -> Verdict:
    disqualifying = DISQUALIFYING - target.despite
    counts = not any(run.turn.broker.startswith("corelog") and disqualifying & set(run.marks) for run in runs)
    is_void = any(run.turn.broker.startswith("kafka") and VOIDING & set(run.marks) for run in runs)

    def meets(bound: float | None) -> bool | None:
        if bound is None or counts and (is_void or not values):
            return None
        if not counts:
            return False
        median = statistics.median(values)
        return median >= bound if target.higher_is_better else median <= bound

    return Verdict(
        part,
        target.title,
        target.unit,
        target.higher_is_better,
        target.floor,
        target.goal,
        values,
        meets(target.floor),
        meets(target.goal),
        sorted({f"{run.turn.broker}: {mark}" for run in runs for mark in run.marks}),
    )


def verdicts(parts: Sequence[Part], records: Mapping[str, Record]) -> list[Verdict]:
    """One for every target of every part that has results."""
    found = []
    for part in parts:
        if record := records.get(part.name):
            for target in part.targets:
                sides = runs_of(record.runs, target.of) + runs_of(record.runs, target.over)
                found.append(judge(part.name, target, list(by_round(target, record.runs).values()), sides))
    shares = [
        (run.figures[PEAK_MEMORY.figure], name)
        for name, record in records.items()
        for run in record.runs
        if PEAK_MEMORY.figure in run.figures
    ]
    if shares:
        share, name = max(shares)
        found.append(
            judge("all parts", replace(PEAK_MEMORY, title=f"{PEAK_MEMORY.title} ({name})"), [share], [])
        )
    return found
