"""Many producers, and many consumers."""

import statistics
from functools import partial

from ..figures import TITLES, run_of
from ..machine import time_limit
from ..model import FURTHER, MACHINE, Part, Run, Source, Target, Turn
from ..rig import Rig
from ..rounds import alternating, lineup, serving, take_turns
from . import limits

FEW = "latency"
# How much is read is the figure of fan-out, so falling behind what was offered does not void it.
SATURATED = frozenset({"missed_rate", "consumer_behind"})


def many_clients(rig: Rig, turn: Turn) -> Run:
    with serving(rig, turn.broker) as broker:
        return run_of(turn, rig.load(broker, turn.case or "many-clients", turn), broker)


def measure_fan_out(rig: Rig) -> list[Run]:
    speeds: dict[str, list[float]] = {name: [] for name in rig.brokers}
    for turn in alternating(rig, lineup(rig)):
        speeds[turn.broker].append(full_speed(rig, turn.broker))
    rates = {name: max(1, round(statistics.median(found) / 2)) for name, found in speeds.items()}
    turns = alternating(rig, [*lineup(rig), Turn(MACHINE)])
    return take_turns(rig, turns, partial(fan_out, rates), limits.loopback)


def full_speed(rig: Rig, name: str) -> float:
    """Requests a second."""
    with time_limit(rig.options.time_limit, rig.scratch), serving(rig, name) as broker:
        rig.settle()
        return float(rig.load(broker, "bulk", Turn(name, "bulk"))["rates"]["requests_per_second"])


def fan_out(rates: dict[str, int], rig: Rig, turn: Turn) -> Run:
    rate = rates[turn.broker]
    with serving(rig, turn.broker) as broker:
        result = rig.load(broker, "fan-out", turn, rate=rate)
        read = result["rates"]["read_megabytes_per_second"]
        return run_of(turn, result, broker, read_megabytes_per_second=read, offered_requests_per_second=rate)


MANY_CLIENTS = Part(
    "many-clients",
    "latency's rate over many producer connections. corelog also runs latency itself in each round.",
    lambda rig: take_turns(rig, alternating(rig, lineup(rig) + lineup(rig, FEW, "corelog")), many_clients),
    TITLES,
    [
        Target("ack p99", "ack_p99_ms", floor=1),
        Target("ack p99, to corelog's in latency", "ack_p99_ms", goal=1.5, over=Source(case=FEW)),
    ],
    further_brokers=FURTHER,
)
FAN_OUT = Part(
    "fan-out",
    "Several consumers each read everything. A broker is offered half of its median in bulk just before.",
    measure_fan_out,
    {"offered_requests_per_second": "Offered, requests a second", **TITLES},
    [
        Target(
            "read throughput",
            "read_megabytes_per_second",
            floor=1,
            goal=2,
            higher_is_better=True,
            despite=SATURATED,
        ),
        Target("CPU of the process per GB", "process_seconds_per_gb", floor=1, despite=SATURATED),
    ],
    further_brokers=FURTHER,
)
