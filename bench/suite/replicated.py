"""Workloads on three brokers, with three replicas of which two must be in sync."""

from dataclasses import replace
from typing import Any

from .clusters import NODES, REPLICATED, Cluster, Turn, take_turns, turns
from .rig import Rig, milliseconds
from .rounds import Run, announce

# Kafka may miss the rate of latency when three of it share two cores, and then only quiet compares latencies.
WORKLOADS = {f"replicated {name}": name for name in ("bulk", "latency", "quiet")}


def measure(rig: Rig) -> list[Run]:
    return take_turns(rig, turns(rig, list(WORKLOADS)), warm, run_once)


def warm(rig: Rig, kafka: Cluster) -> None:
    print(f"warming Kafka's cluster for {rig.options.kafka_warmup:g} s", flush=True)
    duration = milliseconds(rig.options.kafka_warmup / len(WORKLOADS))
    for workload in WORKLOADS.values():
        load(rig, kafka, workload, warmup="0s", duration=duration, catch_up="0s")
        kafka.await_deletion()


def run_once(rig: Rig, cluster: Cluster, turn: Turn) -> Run:
    workload, name, round_number = turn
    run = replace(Run.of(load(rig, cluster, WORKLOADS[workload]), name, round_number), workload=workload)
    announce(run)
    if name == "kafka":
        cluster.await_deletion()
    return run


def load(rig: Rig, cluster: Cluster, workload: str, **flags: object) -> dict[str, Any]:
    """--max-gb bounds what the three replicas hold together."""
    flags |= {**REPLICATED, "max_bytes": round(rig.options.max_gb * 1e9 / NODES)}
    return rig.load_nodes(cluster.nodes, workload, rig.scratch / "runs/replicated", flags)
