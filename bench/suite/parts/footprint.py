"""What a broker costs apart from its traffic: starting, creating, recovering and idling."""

import math
import time
from contextlib import ExitStack
from typing import Any

from .. import SuiteError, protocol
from ..brokers import Broker, Kafka
from ..machine import wait_until
from ..model import Part, Run, Target, Turn
from ..rig import Result, Rig
from ..rounds import lineup, take_turns

PARTITIONS = 1000
STORED_BYTES = 5e9
IDLE = {"few": 10_000, "many": 100_000}
# In --short-duration. By default the checkpoint that writes the records has begun after the first, and the
# window holds two more.
LEAST_WAIT, FURTHER_WAIT, WINDOW = 5, 30, 7.5
RESTING_SHARE = 0.05


def lifecycle(rig: Rig, turn: Turn) -> Run:
    """On new processes, since the warmed Kafka is neither empty nor cold."""
    broker: Broker = rig.corelog()
    if turn.broker == "kafka":
        # In corelog's place, as the warmed one may be holding Kafka's ports and directory.
        broker = Kafka(rig.scratch, broker.port, broker.cpus)
        broker.directory = rig.scratch / "cold-kafka"
    partitions = rig.options.scaled(PARTITIONS, 32)
    with broker.running():
        figures = {"start_seconds": time.monotonic() - broker.started_at}
        time.sleep(rig.options.warmup)
        figures["idle_megabytes"] = broker.resident_bytes() / 1e6
        filled = store(rig, broker, partitions, rig.options.scaled(STORED_BYTES))
        memory = broker.memory_figures()
        figures["restart_seconds"] = restart_seconds(broker, filled)
    rig.settle()
    with broker.running():
        time.sleep(rig.options.warmup)
        # The first topic pays for loading the code, so it is not the one that is timed.
        create_seconds(broker, "first", 1)
        figures["create_seconds"] = create_seconds(broker, "timed", partitions)
    return Run(turn, figures | memory)


def create_seconds(broker: Broker, topic: str, partitions: int) -> float:
    """Until every partition answers."""
    start = time.monotonic()
    protocol.create_topic(broker.port, topic, partitions)
    wait_until("the new partitions", lambda: protocol.count_records(broker.port, topic, partitions) == 0)
    return time.monotonic() - start


def store(rig: Rig, broker: Broker, partitions: int, size_bytes: int) -> Result:
    """In larger batches than keyed's, which Kafka would take minutes over."""
    return rig.fill(broker, "keyed", size_bytes, partitions=partitions, records_per_batch=16)


def restart_seconds(broker: Broker, filled: Result) -> float:
    """From the start that follows a kill -9 until every partition answers, with no record missing."""
    topic, partitions = filled["broker"]["topic"], filled["settings"]["partitions"]
    records = filled["totals"]["acknowledged_records"]
    broker.kill()
    broker.start()
    wait_until("recovery", lambda: protocol.count_records(broker.port, topic, partitions) is not None)
    seconds = time.monotonic() - broker.started_at
    if (found := protocol.count_records(broker.port, topic, partitions)) != records:
        raise SuiteError(f"{records} records were acknowledged before kill -9, and {found} are left after it")
    return seconds


def idle(rig: Rig, turn: Turn) -> Run:
    """A broker for each count. They idle side by side, and each is charged its own process's time."""
    brokers, figures = {name: rig.corelog() for name in IDLE}, {}
    brokers["many"].port += 1
    with ExitStack() as stack:
        for name, broker in brokers.items():
            broker.directory = broker.directory.with_name(name)
            stack.enter_context(broker.running())
            write_to_each(rig, broker, rig.options.scaled(IDLE[name], 32))
        written_at = time.monotonic()
        marks = [] if comes_to_rest(rig, brokers["many"]) else ["never_came_to_rest"]
        before, start = {name: broker.cpu_seconds() for name, broker in brokers.items()}, time.monotonic()
        time.sleep(WINDOW * rig.options.short_duration)
        for name, broker in brokers.items():
            figures[f"{name}_cpu_percent"] = (
                100 * (broker.cpu_seconds() - before[name]) / (time.monotonic() - start)
            )
            figures[f"{name}_megabytes"] = broker.resident_bytes() / 1e6
        figures["waited_seconds"] = start - written_at
        return Run(turn, figures | brokers["many"].memory_figures(), marks)


def comes_to_rest(rig: Rig, broker: Broker) -> bool:
    """Waits while the records go from the journal to the segments, which is a cost of the writes."""
    step = rig.options.short_duration
    time.sleep((LEAST_WAIT - 1) * step)
    for _ in range(FURTHER_WAIT):
        before = broker.cpu_seconds()
        time.sleep(step)
        if broker.cpu_seconds() - before < RESTING_SHARE * step:
            return True
    return False


def write_to_each(rig: Rig, broker: Broker, partitions: int) -> None:
    """One producer visits the partitions in turn. Its records are small, so that they fill no cache."""
    shape: dict[str, Any] = {
        "partitions": partitions,
        "producers": 1,
        "record_bytes": 100,
        "batches_per_request": 20,
    }
    # A fixed rate sends a known number of requests, however long they take.
    rate = math.ceil(partitions / shape["batches_per_request"])
    filled = rig.load(
        broker, "keyed", rate=rate, warmup="0s", duration="1s", catch_up="1h", keep_topic=True, **shape
    )
    ends = protocol.offsets(broker.port, filled["broker"]["topic"], partitions, protocol.LATEST)
    if (written := sum(end > 0 for end in ends)) != partitions:
        raise SuiteError(f"only {written} of {partitions} partitions were written to")


FOOTPRINT = Part(
    "footprint",
    "Each is measured once, on a new process.",
    lambda rig: take_turns(rig, lineup(rig), lifecycle),
    {
        "start_seconds": "Start to first reply, empty, s",
        "create_seconds": f"Creating {PARTITIONS:,} partitions until all answer, s",
        "restart_seconds": f"Restart after kill -9 with {STORED_BYTES / 1e9:g} GB in {PARTITIONS:,} "
        "partitions, until all answer, s",
        "idle_megabytes": "Resident memory, empty and idle, MB",
    },
    [
        Target("start to first reply", "start_seconds", floor=0.1, goal=0.02),
        Target(f"creating {PARTITIONS:,} partitions", "create_seconds", floor=0.1, goal=0.02),
        Target("restart after kill -9", "restart_seconds", floor=1, goal=0.1),
        Target("resident memory when idle", "idle_megabytes", goal=32, over=None, unit=" MB"),
    ],
)
IDLE_PARTITIONS = Part(
    "idle-partitions",
    "One run. Each partition gets a record and is then left alone.",
    lambda rig: take_turns(rig, lineup(rig), idle),
    {
        f"{name}_{figure}": f"{title} with {count:,} partitions, {unit}"
        for name, count in IDLE.items()
        for figure, title, unit in (
            ("cpu_percent", "CPU", "% of a core"),
            ("megabytes", "Resident memory", "MB"),
        )
    }
    | {"waited_seconds": "From the last write until the broker came to rest, s"},
    [
        Target(f"CPU with {IDLE['few']:,}", "few_cpu_percent", floor=2, over=None, unit="%"),
        Target(f"CPU with {IDLE['many']:,}", "many_cpu_percent", goal=1, over=None, unit="%"),
        Target(f"resident memory with {IDLE['many']:,}", "many_megabytes", goal=200, over=None, unit=" MB"),
    ],
    brokers=["corelog"],
)
