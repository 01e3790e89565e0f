"""Offset commits a second and the time for a group to settle, on each broker in turn."""

import asyncio
import json
import statistics
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

from .. import SuiteError
from ..brokers import Broker
from ..machine import PATIENCE_SECONDS
from ..model import Part, Run, Target, Turn
from ..rig import Rig
from ..rounds import alternating, lineup, serving, take_turns
from .members import MEMBERS, TOPIC, ClassicMember, ConsumerMember, Member, commit
from .members import settle as settle_group

SETTLES_PER_RUN = 3
SATURATED_SHARE = 0.9

M = TypeVar("M", bound=Member)


def measure(rig: Rig) -> list[Run]:
    return take_turns(rig, alternating(rig, lineup(rig)), run_once)


def warm(rig: Rig, kafka: Broker) -> None:
    """The workloads that warmed the JVM left its coordinator cold."""
    seconds = rig.options.kafka_warmup / 2
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        asyncio.run(figures_of(rig, kafka, warmup=seconds / 10, duration=seconds / 10))


def run_once(rig: Rig, turn: Turn) -> Run:
    with serving(rig, turn.broker) as broker:
        if turn == Turn("kafka", round=1):
            warm(rig, broker)
        figures = asyncio.run(figures_of(rig, broker, rig.options.warmup, rig.options.short_duration))
        figures |= broker.memory_figures()
    return Run(
        turn, figures, ["generator_saturated"] if figures["generator_share"] >= SATURATED_SHARE else []
    )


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


PART = Part(
    "groups",
    f"{MEMBERS} members commit as fast as the broker confirms, and new groups of {MEMBERS} settle.",
    measure,
    {
        "commits_per_second": "Offset commits a second",
        "commit_cpu_microseconds": "CPU of the broker's process, µs a commit",
        "generator_share": "CPU of the generator while committing, cores",
        "classic_settle_ms": "Settling, classic protocol, ms",
        "consumer_settle_ms": "Settling, consumer protocol, ms",
    },
    [
        Target("offset commits a second", "commits_per_second", floor=1, higher_is_better=True),
        Target("settling, classic protocol", "classic_settle_ms", floor=1),
        Target("settling, consumer protocol", "consumer_settle_ms", floor=1),
    ],
    further_brokers=["corelog-write"],
)
