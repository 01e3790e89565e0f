"""The longest gap in acknowledgements when the node that leads the quorum, and a third of the partitions, goes."""

import signal
import time
from dataclasses import replace

from . import SuiteError
from .clusters import REPLICATED, Cluster, Turn, take_turns, turns
from .rig import Rig, milliseconds
from .rounds import Run

KILL, TERM = "failover, kill -9", "failover, SIGTERM"
MANY_KILL, MANY_TERM = "failover of many partitions, kill -9", "failover of many partitions, SIGTERM"
SIGNALS = {KILL: signal.SIGKILL, TERM: signal.SIGTERM, MANY_KILL: signal.SIGKILL, MANY_TERM: signal.SIGTERM}
# Light loads, so that a gap is the failover's and not a backlog's. A request is due every 2 or 5 ms.
SMALL_LOAD = {"rate": 500}
MANY_LOAD = {"rate": 200, "producers": 32, "batches_per_request": 16, "record_bytes": 100}
# Any gap of some length brings these about.
EXPECTED_MARKS = {"retried", "missed_rate", "consumer_behind"}


def measure(rig: Rig) -> list[Run]:
    return take_turns(rig, turns(rig, [KILL, TERM]), warm, run_once)


def measure_many(rig: Rig) -> list[Run]:
    """Kafka takes minutes over the topic, so it has one run, whose own warm-up is also that of its JVMs."""
    wanted = [
        turn
        for turn in turns(rig, [MANY_KILL, MANY_TERM])
        if turn[1] != "kafka" or turn[::2] == (MANY_KILL, 1)
    ]
    runs = take_turns(rig, wanted, lambda _rig, _kafka: None, run_once)
    return [replace(run, marks=[*run.marks, "one_round"]) if run.broker == "kafka" else run for run in runs]


def warm(rig: Rig, kafka: Cluster) -> None:
    seconds = rig.options.kafka_warmup / 2
    print(f"warming Kafka's cluster for {seconds:g} s", flush=True)
    flags = {**REPLICATED, "warmup": "0s", "duration": milliseconds(seconds), "catch_up": "0s"}
    rig.load_nodes(kafka.nodes, "quiet", rig.scratch / "runs/warm-up", flags)


def flags_of(rig: Rig, workload: str, name: str) -> dict[str, object]:
    """The run goes on after its window until all that was due is acknowledged, however long the gap."""
    options = rig.options
    flags: dict[str, object] = {**REPLICATED, "catch_up": milliseconds(options.time_limit)}
    if workload in (KILL, TERM):
        return flags | SMALL_LOAD | {"warmup": milliseconds(2 * options.warmup)}
    warmup = options.kafka_warmup / 2 if name == "kafka" else 4 * options.warmup
    return flags | {
        **MANY_LOAD,
        "partitions": options.many_partitions,
        "warmup": milliseconds(warmup),
        # Shorter than the limit, so that the generator can say what it was waiting for.
        "timeout": milliseconds(options.time_limit / 2),
        "keep_topic": True,
    }


def run_once(rig: Rig, cluster: Cluster, turn: Turn) -> Run:
    workload, name, round_number = turn
    signalled_unix_ms = 0.0

    def fail_a_node() -> None:
        nonlocal signalled_unix_ms
        time.sleep(rig.options.duration / 7)
        cluster.signal_quorum_leader(SIGNALS[workload])
        signalled_unix_ms = time.time() * 1e3

    flags = flags_of(rig, workload, name)
    result = rig.load_nodes(cluster.nodes, "quiet", rig.scratch / "runs/failover", flags, fail_a_node)
    errors, gap = result["errors"], result["longest_gap"]
    if not errors["leader_changes"]:
        raise SuiteError("no leader changed before the run ended: raise --duration")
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
    print(f"round {round_number}  {workload}  {name:8} gap {gap['milliseconds']:8.1f} ms", *marks, flush=True)
    return Run(workload, name, round_number, figures, marks)
