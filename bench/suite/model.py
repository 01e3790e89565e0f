"""What a part of the suite is, what it measures, and what its figures are held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .rig import Rig

# The machine takes its turn in a round like a broker, so that a limit is measured beside what it bounds.
MACHINE = "machine"
BROKERS = {
    "kafka": "Kafka as shipped",
    "corelog": "corelog",
    "kafka-synced": "Kafka, synced",
    "corelog-write": "corelog, durability=write",
}
AS_SHIPPED = ("kafka", "corelog")
FURTHER = ("kafka-synced", "corelog-write")


@dataclass(frozen=True)
class Turn:
    broker: str
    # Which of its part's loads this is. The main one has no name.
    case: str = ""
    round: int = 1

    def label(self) -> str:
        return ", ".join(filter(None, [BROKERS.get(self.broker, "The machine"), self.case]))


@dataclass(frozen=True)
class Run:
    turn: Turn
    figures: dict[str, float]
    marks: list[str] = field(default_factory=list)
    # Why it has no figures.
    failure: str | None = None


@dataclass(frozen=True)
class Source:
    """Where in a round a figure comes from. Without a figure of its own, it has its target's."""

    broker: str = "corelog"
    case: str = ""
    figure: str | None = None


KAFKA = Source("kafka")


@dataclass(frozen=True)
class Target:
    """Bounds on a figure divided by `over` in the same round, or on the figure itself if that is None."""

    title: str
    figure: str
    floor: float | None = None
    goal: float | None = None
    higher_is_better: bool = False
    of: Source = Source()
    over: Source | None = KAFKA
    unit: str = "x"
    # Marks that would disqualify a run, but can only make this figure worse.
    despite: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Part:
    name: str
    method: str
    measure: Callable[["Rig"], list[Run]]
    # Titles by name. A figure that is not here is shown only if this is empty.
    figures: Mapping[str, str]
    targets: Sequence[Target]
    brokers: Sequence[str] = AS_SHIPPED
    # Those that it measures only if --brokers names them.
    further_brokers: Sequence[str] = ()
    # Whether the results hold the histograms of its median round, by its first target.
    keeps_round: bool = False
