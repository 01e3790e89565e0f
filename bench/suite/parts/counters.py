"""What corelog's shards count: the work in a request, and the messages between cores as traffic grows."""

import re
import time
from collections import Counter

from .. import SuiteError, protocol
from ..brokers import Corelog
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import lineup, take_turns

WORKLOADS = ("bulk", "small", "keyed", "latency", "quiet")
IDLE = "idle"
BASE_RATE = 100
MULTIPLES = {"1x": 1, "10x": 10, "100x": 100}
# For the generator to begin and end, within a life of the same length at every rate.
SPARE_SECONDS = 1


def final_counts(corelog: Corelog) -> Counter[str]:
    """Stops it, and sums what its shards log."""
    corelog.stop()
    lines = [line.partition("counters:")[2] for line in corelog.log() if "counters:" in line]
    if len(lines) != len(corelog.cpus):
        raise SuiteError(
            f"{len(lines)} of {len(corelog.cpus)} shards logged their counters: is CORELOG_LOG below info?"
        )
    counts: Counter[str] = Counter()
    for name, value in re.findall(r"(\w+)=(\d+)", " ".join(lines)):
        counts[name] += int(value)
    return counts


def per_request(rig: Rig, turn: Turn) -> Run:
    with rig.corelog(turn.broker).running() as corelog:
        result = rig.load(corelog, turn.case, warmup="0s", keep_topic=True)
        counts, produced = final_counts(corelog), result["totals"]["sent_requests"]
    return Run(turn, {name: count / produced for name, count in counts.items()}, result["marks"])


def over_a_life(rig: Rig, turn: Turn) -> Run:
    seconds, marks = rig.options.short_duration, []
    with rig.corelog(turn.broker).running() as corelog:
        end = time.monotonic() + seconds + SPARE_SECONDS
        if turn.case == IDLE:
            protocol.create_topic(corelog.port, IDLE, 16)
        else:
            rate, duration = rig.options.scaled(BASE_RATE, 10) * MULTIPLES[turn.case], milliseconds(seconds)
            marks = rig.load(corelog, "quiet", rate=rate, warmup="0s", duration=duration, keep_topic=True)[
                "marks"
            ]
        time.sleep(max(0, end - time.monotonic()))
        life = {"seconds_alive": time.monotonic() - corelog.started_at}
        return Run(turn, {**final_counts(corelog), **life}, marks)


def turns(rig: Rig, cases: tuple[str, ...]) -> list[Turn]:
    return [turn for case in cases for turn in lineup(rig, case)]


PER_REQUEST = Part(
    "counters",
    "One run of each workload. A figure is the shard's count over its life, divided by the Produce requests, "
    "so it includes the consumer's fetches, the start and the clean stop.",
    lambda rig: take_turns(rig, turns(rig, WORKLOADS), per_request),
    {},
    [],
    brokers=["corelog"],
    further_brokers=["corelog-write"],
)
CROSS_CORE = Part(
    "cross-core",
    f"Two shards hold one topic for the same length of time: idle, and under quiet at {BASE_RATE} requests a "
    "second and multiples of that. A figure is the sum of both shards' counts over that life.",
    lambda rig: take_turns(rig.on_both_cores(), turns(rig, (IDLE, *MULTIPLES)), over_a_life),
    {},
    [
        # Timers send some, so two lives differ by a few.
        Target(
            "messages between cores at 100x the traffic, to 1x",
            "cross_core_messages",
            floor=1.2,
            of=Source(case="100x"),
            over=Source(case="1x"),
        )
    ],
    brokers=["corelog"],
)
