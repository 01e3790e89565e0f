"""The workloads on each broker in turn, with nothing else running and nothing left over between runs."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .brokers import SHARD_MEMORY_BYTES, Broker, WarmKafka
from .machine import settle
from .options import BROKERS
from .rig import Rig, milliseconds

SYNCED = {"topic_config": "flush.messages=1"}
# Below this, a broker can still be holding much of a run's data in memory or in its journal.
STEADY_BYTES = 2 * SHARD_MEMORY_BYTES


@dataclass(frozen=True)
class Run:
    workload: str
    broker: str
    round: int
    figures: dict[str, float]
    marks: list[str]
    # Why it has no figures.
    failure: str | None = None

    @staticmethod
    def of(result: dict[str, Any], broker: str, round_number: int) -> "Run":
        usage = result["usage"]
        figures = {
            **result["rates"],
            **{
                f"{series}_{percentile}_ms": result["latency_ns"][series][percentile] / 1e6
                for series in ("ack", "e2e")
                for percentile in ("p50", "p99", "p99_9")
            },
            "core_seconds_per_gb": usage["broker_core_busy_seconds_per_gb"],
            "process_seconds_per_gb": usage["broker_cpu_seconds_per_gb"],
            "generator_seconds_per_gb": usage["generator_cpu_seconds_per_gb"],
            "peak_resident_megabytes": usage["broker_peak_resident_bytes"] / 1e6,
            "sent_gigabytes": result["totals"]["sent_bytes"] / 1e9,
            "measured_seconds": result["measured_seconds"],
        }
        is_burst = result["settings"]["rate"] is None and result["totals"]["sent_bytes"] < STEADY_BYTES
        marks = result["marks"] + (["burst"] if is_burst else [])
        known = {name: value for name, value in figures.items() if value is not None}
        return Run(result["settings"]["workload"], broker, round_number, known, marks)


def directory_of(rig: Rig, workload: str, broker: str, round_number: int) -> Path:
    return rig.scratch / "runs" / f"{workload}-{broker}-{round_number}"


def measure(rig: Rig) -> list[Run]:
    options = rig.options
    kafka = WarmKafka(rig.scratch, options.port, rig.cores.broker)
    with ExitStack() as stack:
        if options.workloads and any(name.startswith("kafka") for name in options.brokers):
            warm(rig, stack.enter_context(kafka.running()))
        return [run_once(rig, kafka, *turn) for turn in turns(rig)]


def turns(rig: Rig) -> Iterator[tuple[str, str, int]]:
    """The order of the brokers reverses each round, so that none always follows the same one."""
    for round_number in range(1, rig.options.rounds + 1):
        for workload in rig.options.workloads:
            for broker in rig.options.brokers[:: 1 if round_number % 2 else -1]:
                yield workload, broker, round_number


def warm(rig: Rig, kafka: WarmKafka) -> None:
    options, out = rig.options, rig.scratch / "runs/warm-up"
    print(f"warming Kafka for {options.kafka_warmup:g} s", flush=True)
    with kafka.awake():
        for workload in options.workloads:
            duration = milliseconds(options.kafka_warmup / len(options.workloads))
            rig.load(kafka, workload, out, warmup="0s", duration=duration)
        if "kafka-synced" in options.brokers:
            rig.load(
                kafka, "small", out, warmup="0s", duration=milliseconds(options.kafka_warmup / 12), **SYNCED
            )


def run_once(rig: Rig, kafka: WarmKafka, workload: str, name: str, round_number: int) -> Run:
    settle(rig.scratch)
    corelog = rig.corelog("write" if name == "corelog-write" else "sync")
    with kafka.awake() if name.startswith("kafka") else corelog.running() as broker:
        flags = SYNCED if name == "kafka-synced" else {}
        return record(rig, broker, workload, name, round_number, label=BROKERS[name], **flags)


def two_shards(rig: Rig) -> Run:
    """bulk with nothing pinned by us: two shards and the generator share the two cores."""
    shared = replace(rig, cores=rig.cores.shared())
    settle(rig.scratch)
    with shared.corelog().running() as corelog:
        return record(shared, corelog, "bulk", "corelog-two-shards", 1, label="corelog, two shards")


def record(rig: Rig, broker: Broker, workload: str, name: str, round_number: int, **flags: object) -> Run:
    result = rig.load(broker, workload, directory_of(rig, workload, name, round_number), **flags)
    run = Run.of(result, name, round_number)
    announce(run)
    return run


def announce(run: Run) -> None:
    print(
        f"round {run.round}  {run.workload:8} {run.broker:18} {run.figures['megabytes_per_second']:7.1f} MB/s"
        f"  ack p50 {run.figures['ack_p50_ms']:7.2f}, p99 {run.figures['ack_p99_ms']:7.2f} ms",
        *run.marks,
        flush=True,
    )
