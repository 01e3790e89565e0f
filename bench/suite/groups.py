"""Offset commits a second and the time for a group to settle, on each broker in turn."""

import asyncio
import json
import statistics
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import TypeVar

from . import SuiteError
from .brokers import Broker, WarmKafka
from .machine import PATIENCE_SECONDS, settle
from .members import MEMBERS, TOPIC, ClassicMember, ConsumerMember, Member, commit
from .members import settle as settle_group
from .rig import Rig
from .rounds import Run

WORKLOAD = "groups"
MEASURED_BROKERS = ("kafka", "corelog", "corelog-write")
SETTLES_PER_RUN = 3
# As in the server.properties that Kafka ships. Otherwise both brokers would be timed asleep.
NO_DELAY = "group.initial.rebalance.delay.ms=0"
# By default Kafka waits a second between assignments, which would be most of its time.
NO_ASSIGNMENT_INTERVAL = "group.consumer.assignment.interval.ms=0"
SATURATED_SHARE = 0.9

M = TypeVar("M", bound=Member)


def measure(rig: Rig) -> list[Run]:
    options = rig.options
    names = [name for name in options.brokers if name in MEASURED_BROKERS]
    kafka = WarmKafka(rig.scratch, options.port, rig.cores.broker)
    kafka.overrides = (NO_DELAY, NO_ASSIGNMENT_INTERVAL)
    with ExitStack() as stack:
        if "kafka" in names:
            warm(rig, stack.enter_context(kafka.running()))
        return [
            run_once(rig, kafka, name, round_number)
            for round_number in range(1, options.rounds + 1)
            for name in names[:: 1 if round_number % 2 else -1]
        ]


def warm(rig: Rig, kafka: WarmKafka) -> None:
    seconds = rig.options.kafka_warmup / 2
    print(f"warming Kafka's coordinator for {seconds:g} s", flush=True)
    with kafka.awake():
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            asyncio.run(figures_of(rig, kafka, warmup=seconds / 10, duration=seconds / 10))


def run_once(rig: Rig, kafka: WarmKafka, name: str, round_number: int) -> Run:
    settle(rig.scratch)
    corelog = rig.corelog("write" if name == "corelog-write" else "sync")
    corelog.overrides = (NO_DELAY,)
    with kafka.awake() if name == "kafka" else corelog.running() as broker:
        figures = asyncio.run(figures_of(rig, broker, rig.options.warmup, rig.options.duration))
    marks = ["generator_saturated"] if figures["generator_share"] >= SATURATED_SHARE else []
    print(
        f"round {round_number}  {WORKLOAD:8} {name:18} {figures['commits_per_second']:7.0f} commits/s"
        f"  settled in {figures['classic_settle_ms']:.0f} ms (classic),"
        f" {figures['consumer_settle_ms']:.0f} ms (consumer)",
        *marks,
        flush=True,
    )
    return Run(WORKLOAD, name, round_number, figures, marks)


async def figures_of(rig: Rig, broker: Broker, warmup: float, duration: float) -> dict[str, float]:
    rig.client(broker, "topic", "create", TOPIC, f"--partitions={MEMBERS}", "--if-not-exists")
    async with settled(rig, broker, ClassicMember) as (members, _):
        figures = commit_figures(rig, broker, members, warmup, duration)
    kinds: dict[str, type[Member]] = {"classic": ClassicMember, "consumer": ConsumerMember}
    for protocol, kind in kinds.items():
        times = []
        for _ in range(SETTLES_PER_RUN):
            async with settled(rig, broker, kind) as (_, seconds):
                times.append(seconds)
        figures[f"{protocol}_settle_ms"] = 1000 * statistics.median(times)
    return figures


@asynccontextmanager
async def settled(rig: Rig, broker: Broker, kind: type[M]) -> AsyncIterator[tuple[list[M], float]]:
    """A new group, and the seconds that it took to settle. Its members leave afterwards."""
    group = f"group-{uuid.uuid4().hex}"
    # This returns only once the group's coordinator has loaded.
    rig.client(broker, "group", "delete", group, "--if-exists")
    members = [kind(group, await asyncio.open_connection("127.0.0.1", broker.port)) for _ in range(MEMBERS)]
    try:
        yield members, await asyncio.wait_for(settle_group([*members]), PATIENCE_SECONDS)
        await asyncio.wait_for(asyncio.gather(*(member.leave() for member in members)), PATIENCE_SECONDS)
    except (TimeoutError, asyncio.IncompleteReadError) as error:
        raise SuiteError(f"the broker stopped answering a group's members: {error!r}") from None
    finally:
        for member in members:
            member.writer.close()


def commit_figures(
    rig: Rig, broker: Broker, members: list[ClassicMember], warmup: float, duration: float
) -> dict[str, float]:
    offsets = [0] * len(members)
    commit(broker.port, members, warmup, offsets)
    broker_before, own_before = broker.cpu_seconds(), time.process_time()
    commits = commit(broker.port, members, duration, offsets)
    figures = {
        "commits_per_second": commits / duration,
        "commit_cpu_microseconds": 1e6 * (broker.cpu_seconds() - broker_before) / max(1, commits),
        "generator_share": (time.process_time() - own_before) / duration,
    }
    described = json.loads(rig.client(broker, "group", "describe", members[0].group, "--json"))
    stored = {row["partition"]: row["committed_offset"] for row in described["partitions"]}
    if stored != {member.partitions[0]: offset for member, offset in zip(members, offsets, strict=True)}:
        raise SuiteError("the group's offsets are not the last ones that the broker confirmed")
    return figures
