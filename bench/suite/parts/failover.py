"""The longest gap in acknowledgements when the node that leads the quorum and many partitions goes."""

import signal
import time
from dataclasses import replace
from typing import Any

from .. import SuiteError
from ..clusters import KEPT_CLUSTER, METHOD, serving_cluster
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import alternating, lineup, take_turns

KILL, TERM = "kill -9", "SIGTERM"
SIGNALS = {KILL: signal.SIGKILL, TERM: signal.SIGTERM}
MANY_PARTITIONS = 10_000
# Any gap of some length brings these about.
EXPECTED_MARKS = {"retried", "missed_rate", "consumer_behind"}


def turns(rig: Rig) -> list[Turn]:
    return [replace(turn, case=case) for turn in lineup(rig) for case in SIGNALS]


def measure(rig: Rig) -> list[Run]:
    """No target depends on Kafka's gap after SIGTERM, so it has one such run."""

    def run_once(rig: Rig, turn: Turn) -> Run:
        return fail_over(rig, turn, "failover", warmup=milliseconds(2 * rig.options.warmup))

    wanted = [
        turn
        for turn in alternating(rig, turns(rig))
        if (turn.broker, turn.case) != ("kafka", TERM) or turn.round == 1
    ]
    runs = take_turns(rig.on_both_cores(), wanted, run_once)
    rig.kept.end(KEPT_CLUSTER)
    return runs


def measure_many(rig: Rig) -> list[Run]:
    """One round, for the time that the topic takes. Kafka takes minutes over it, so it gets only one signal."""
    options = rig.options

    def run_once(rig: Rig, turn: Turn) -> Run:
        is_kafka = turn.broker == "kafka"
        run = fail_over(
            rig,
            turn,
            "failover-many",
            partitions=options.scaled(MANY_PARTITIONS, 200),
            warmup=milliseconds(options.kafka_warmup / 2 if is_kafka else 4 * options.warmup),
            # Shorter than the limit, so that the generator can say what it was waiting for.
            timeout=milliseconds(options.time_limit / 2),
            keep_topic=True,
        )
        rig.kept.end(KEPT_CLUSTER)
        return run

    wanted = [turn for turn in turns(rig) if turn != Turn("kafka", TERM)]
    return take_turns(rig.on_both_cores(), wanted, run_once)


def fail_over(rig: Rig, turn: Turn, workload: str, **flags: Any) -> Run:
    """The run goes on after its window until all that was due is acknowledged, however long the gap."""
    signalled_unix_ms = 0.0

    def fail_a_node() -> None:
        nonlocal signalled_unix_ms
        time.sleep(rig.options.short_duration / 5)
        cluster.signal_quorum_leader(SIGNALS[turn.case])
        signalled_unix_ms = time.time() * 1e3

    with serving_cluster(rig, turn.broker) as cluster:
        catch_up = milliseconds(rig.options.time_limit)
        result = rig.load(
            cluster.nodes, workload, turn, {"measuring": fail_a_node}, catch_up=catch_up, **flags
        )
    errors, gap = result["errors"], result["longest_gap"]
    if not errors["leader_changes"]:
        raise SuiteError("no leader changed before the run ended: raise --short-duration")
    retried = errors["retried"]
    figures = {
        "gap_ms": gap["milliseconds"],
        "ack_max_ms": result["latency_ns"]["ack"]["max"] / 1e6,
        "e2e_max_ms": result["latency_ns"]["e2e"]["max"] / 1e6,
        "partitions": result["settings"]["partitions"],
        "leader_changes": errors["leader_changes"],
        "repeated_batches": sum(retried["batches"].values()) + retried["unanswered_batches"],
        "failed_connections": retried["failed_connections"],
    }
    marks = [mark for mark in result["marks"] if mark not in EXPECTED_MARKS]
    if signalled_unix_ms - gap["started_unix_ms"] > gap["milliseconds"] / 10:
        marks.append("gap_began_before_the_signal")
    return Run(turn, figures, marks)


FIGURES = {
    "gap_ms": "Longest gap in a partition's acknowledgements, ms",
    "ack_max_ms": "Longest wait for an acknowledgement, backlog included, ms",
    "e2e_max_ms": "Longest end-to-end latency, ms",
    "partitions": "Partitions",
    "leader_changes": "Leader changes",
    "repeated_batches": "Times that a batch was sent again",
    "failed_connections": "Connections closed or refused",
}
SIGNAL_METHOD = (
    f"{METHOD} Under a light load, the signal goes to the node that leads the quorum and a third of the "
    "partitions. Both systems keep their default timeouts. Every record is read back."
)
TARGETS = [
    Target(
        f"longest gap after {KILL}", "gap_ms", floor=0.5, of=Source(case=KILL), over=Source("kafka", KILL)
    ),
    *(
        Target(
            f"corelog's longest gap after {case}",
            "gap_ms",
            goal=goal,
            of=Source(case=case),
            over=None,
            unit=" ms",
        )
        for case, goal in {KILL: 2000, TERM: 100}.items()
    ),
]
FAILOVER = Part("failover", f"{SIGNAL_METHOD} Kafka has one run with {TERM}.", measure, FIGURES, TARGETS)
FAILOVER_MANY = Part(
    "failover-many",
    f"{SIGNAL_METHOD} One round, which includes Kafka only if `--brokers` names it.",
    measure_many,
    FIGURES,
    TARGETS,
    brokers=["corelog"],
    further_brokers=["kafka"],
)
