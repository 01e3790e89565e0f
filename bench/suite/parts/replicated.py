"""Workloads on three brokers, with three replicas of which two must be in sync."""

from collections.abc import Sequence

from ..brokers import Broker
from ..clusters import METHOD, NODES, serving_cluster
from ..figures import TITLES, run_of
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig
from ..rounds import alternating, lineup, take_turns

# Kafka may miss latency's rate when three of it share two cores, and then only this compares latencies.
QUIET = "quiet"


def replicated(workload: str, cases: Sequence[str], method: str, targets: Sequence[Target]) -> Part:
    def run_once(rig: Rig, turn: Turn) -> Run:
        with serving_cluster(rig, turn.broker) as cluster:
            result = rig.load(cluster.nodes, turn.case or workload, turn, replication_factor=NODES, min_isr=2)
            cluster.await_deletion()
            return run_of(turn, result, max(cluster.nodes, key=peak_megabytes))

    def measure(rig: Rig) -> list[Run]:
        turns = [Turn(turn.broker, case) for turn in lineup(rig) for case in cases]
        return take_turns(rig.on_both_cores(), alternating(rig, turns), run_once)

    method = f"{METHOD} CPU is that of all three nodes, and memory that of the largest. {method}"
    return Part(workload, method.strip(), measure, TITLES, targets)


def peak_megabytes(node: Broker) -> float:
    return node.memory_figures()["peak_resident_megabytes"]


BULK = replicated(
    "replicated-bulk",
    [""],
    "",
    [Target("throughput", "megabytes_per_second", floor=1, goal=2, higher_is_better=True)],
)
LATENCY = replicated(
    "replicated-latency",
    ["", QUIET],
    "They also run quiet, which both can keep up with on two cores.",
    [
        Target("ack p99", "ack_p99_ms", floor=1, goal=0.333),
        Target("end-to-end p99", "e2e_p99_ms", floor=1, goal=0.333),
        Target(
            "ack p99 in quiet",
            "ack_p99_ms",
            floor=1,
            of=Source(case=QUIET),
            over=Source("kafka", QUIET),
        ),
    ],
)
