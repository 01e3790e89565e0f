"""Whether ten times the partitions, connections or stored data costs corelog more than ten times as much."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .. import protocol
from ..brokers import Broker, Corelog
from ..machine import PATIENCE_SECONDS
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import alternating, take_turns
from .footprint import create_seconds, restart_seconds, store

FACTOR = 10
PARTITIONS, CONNECTIONS, DATA = (f"{FACTOR}x {name}" for name in ("partitions", "connections", "data"))
# Requests a second of keyed, which reach every partition and connection within a run.
RATE = 1000


@dataclass(frozen=True)
class Shape:
    partitions: int
    connections: int
    stored_bytes: int

    @staticmethod
    def of(rig: Rig, case: str) -> "Shape":
        scaled = rig.options.scaled
        base = {PARTITIONS: scaled(1000, 32), CONNECTIONS: scaled(300, 2), DATA: scaled(500e6)}
        return Shape(*(size * (FACTOR if name == case else 1) for name, size in base.items()))


def measure(rig: Rig) -> list[Run]:
    turns = [Turn("corelog", case) for case in ("", PARTITIONS, CONNECTIONS, DATA)]
    runs = take_turns(rig, alternating(rig, turns), run_once)
    bases = {run.turn.round: run.figures for run in runs if not run.turn.case}
    for run in runs:
        count = {PARTITIONS: "partitions", CONNECTIONS: "connections"}.get(run.turn.case)
        if count and run.figures and (base := bases.get(run.turn.round)):
            for state in ("idle", "busy"):
                added = run.figures[f"{state}_megabytes"] - base[f"{state}_megabytes"]
                run.figures[f"{state}_kilobytes_each"] = 1000 * added / (run.figures[count] - base[count])
    return runs


def run_once(rig: Rig, turn: Turn) -> Run:
    shape = Shape.of(rig, turn.case)
    with rig.corelog().running() as corelog:
        filled = store(rig, corelog, shape.partitions, shape.stored_bytes)
        memory = corelog.memory_figures()
        figures = {"restart_seconds": restart_seconds(corelog, filled)}
        # What recovery allocated would hide the memory of the partitions and connections.
        corelog.stop()
        corelog.start()
        served, marks = serve_and_stop(rig, corelog, shape)
    sizes = {"partitions": shape.partitions, "connections": shape.connections}
    return Run(
        turn, figures | served | memory | sizes | {"stored_gigabytes": shape.stored_bytes / 1e9}, marks
    )


def serve_and_stop(rig: Rig, corelog: Corelog, shape: Shape) -> tuple[dict[str, float], list[str]]:
    figures = {"create_seconds": create_seconds(corelog, "timed", shape.partitions)}
    start = time.monotonic()
    with connected(corelog, shape.connections):
        figures["connect_seconds"] = time.monotonic() - start
        figures["idle_megabytes"] = corelog.resident_bytes() / 1e6
    protocol.delete_topic(corelog.port, "timed")
    result = rig.load(
        corelog,
        "keyed",
        partitions=shape.partitions,
        producers=shape.connections,
        rate=RATE,
        duration=milliseconds(rig.options.short_duration / 2),
        keep_topic=True,
    )
    served = figures["requests_per_second"] = result["rates"]["requests_per_second"]
    figures["request_microseconds"] = 1e6 * result["usage"]["broker_cores"] / max(1, served)
    figures["busy_megabytes"] = corelog.memory_figures()["peak_resident_megabytes"]
    with connected(corelog, shape.connections):
        start = time.monotonic()
        corelog.stop()
        return figures | {"stop_seconds": time.monotonic() - start}, result["marks"]


@contextmanager
def connected(broker: Broker, count: int) -> Iterator[None]:
    """Connections that have each had a reply."""
    with ExitStack() as stack:
        for _ in range(count):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", broker.port), PATIENCE_SECONDS))
            protocol.exchange(link, protocol.API_VERSIONS, 0, b"")
        yield


COSTS = {
    "create_seconds": "creation",
    "restart_seconds": "start after kill -9",
    "stop_seconds": "clean stop",
    "request_microseconds": "CPU per request",
    "busy_megabytes": "resident memory",
}
PART = Part(
    "scaling",
    "corelog stores data, is killed and recovers. Started anew, it creates a topic, takes connections, serves "
    f"keyed at {RATE:,} requests a second, and is stopped. Each ratio is to the first column.",
    measure,
    {
        "partitions": "Partitions",
        "connections": "Connections",
        "stored_gigabytes": "Stored data, GB",
        "create_seconds": "Creating the partitions until all answer, s",
        "connect_seconds": "Opening the connections until all have a reply, s",
        "restart_seconds": "Start after kill -9 until all partitions answer, s",
        "stop_seconds": "Clean stop, s",
        "requests_per_second": "Requests a second",
        "request_microseconds": "CPU of the process, µs a request",
        "idle_megabytes": "Resident memory before the load, MB",
        "busy_megabytes": "Peak resident memory under the load, MB",
        "idle_kilobytes_each": "Memory for each further partition or connection, before the load, kB",
        "busy_kilobytes_each": "The same under the load, kB",
    },
    [
        Target(
            f"{cost} with {case}, to corelog's own",
            figure,
            floor=FACTOR,
            # A start should not depend on the size of the data at all. The rest is room for noise.
            goal=1.5 if (case, figure) == (DATA, "restart_seconds") else None,
            of=Source(case=case),
            over=Source(),
        )
        for case in (PARTITIONS, CONNECTIONS, DATA)
        for figure, cost in COSTS.items()
    ],
    brokers=["corelog"],
)
