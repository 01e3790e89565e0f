"""Taking turns: one broker at a time, with nothing else running and nothing left over from the last."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from . import FAILURES, protocol
from .brokers import SHARD_MEMORY_BYTES, Broker, WarmKafka
from .machine import pinned, time_limit
from .model import MACHINE, Run, Turn
from .rig import KAFKA_PORT, Rig, milliseconds

WARMING_WORKLOADS = ("bulk", "small", "keyed", "latency", "quiet")
ANNOUNCED_FIGURES = 4

Measure = Callable[[Rig, Turn], Run]


def lineup(rig: Rig, case: str = "", only: str | None = None) -> list[Turn]:
    """A turn for each of the part's brokers, or for one if it is among them."""
    return [Turn(name, case) for name in rig.brokers if only in (None, name)]


def alternating(rig: Rig, turns: Sequence[Turn]) -> list[Turn]:
    """The order reverses each round, so that none always follows the same one."""
    return [
        replace(turn, round=number)
        for number in range(1, rig.options.rounds + 1)
        for turn in turns[:: 1 if number % 2 else -1]
    ]


def take_turns(
    rig: Rig,
    turns: Sequence[Turn],
    measure: Measure,
    limit: Measure | None = None,
    further_seconds: float = 0,
) -> list[Run]:
    """`limit` takes the machine's turns. A run that fails is recorded as such, and is not tried again."""
    runs: list[Run] = []
    for turn in turns:
        if any(run.failure and run.turn.label() == turn.label() for run in runs):
            continue
        heading = f"  round {turn.round}  {turn.label():34}"
        try:
            with (
                pinned(rig.cores.generator),
                time_limit(rig.options.time_limit + further_seconds, rig.scratch),
            ):
                rig.settle()
                run = (limit if limit and turn.broker == MACHINE else measure)(rig, turn)
        except FAILURES as error:
            print(heading, f"FAILED: {error}", flush=True)
            runs.append(Run(turn, {}, ["failed"], str(error).splitlines()[0]))
            continue
        first = [f"{name}={value:.6g}" for name, value in run.figures.items()][:ANNOUNCED_FIGURES]
        print(heading, *first, *run.marks, flush=True)
        runs.append(run)
    return runs


@contextmanager
def serving(rig: Rig, name: str, memory_bytes: int = SHARD_MEMORY_BYTES) -> Iterator[Broker]:
    """A new corelog with this `memory`, or the warmed Kafka. Neither keeps a topic afterwards."""
    if name.startswith("corelog"):
        corelog = rig.corelog(name)
        corelog.memory_bytes, corelog.overrides = memory_bytes, WarmKafka.SHARED_OVERRIDES
        with corelog.running():
            yield corelog
        return
    kafka = rig.kept.get("kafka", lambda: warmed_kafka(rig))
    try:
        with kafka.awake():
            yield kafka
            for topic in rig.topics(kafka):
                protocol.delete_topic(kafka.port, topic)
    except BaseException:
        rig.kept.end("kafka")
        raise


@contextmanager
def warmed_kafka(rig: Rig) -> Iterator[WarmKafka]:
    seconds = rig.options.kafka_warmup
    print(f"  warming Kafka for {seconds:g} s", flush=True)
    with WarmKafka(rig.scratch, rig.options.port + KAFKA_PORT, rig.cores.broker).running() as kafka:
        with kafka.awake():
            for workload in WARMING_WORKLOADS:
                rig.load(
                    kafka, workload, warmup="0s", duration=milliseconds(seconds / len(WARMING_WORKLOADS))
                )
            duration = milliseconds(seconds / 12)
            rig.load(kafka, "small", warmup="0s", duration=duration, topic_config="flush.messages=1")
        rig.settle()
        yield kafka
