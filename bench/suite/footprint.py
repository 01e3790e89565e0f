"""What a broker costs apart from its traffic: starting, creating, recovering and idling."""

import time

from . import SuiteError, protocol
from .brokers import Broker, Kafka
from .machine import settle, wait_until
from .rig import Rig

PARTITIONS = 1000
IDLE_PARTITIONS = 10_000


def measure(rig: Rig) -> dict[str, dict[str, float]]:
    """Figures by broker, each measured once."""
    figures = {}
    if "kafka" in rig.options.brokers:
        print("footprint of Kafka", flush=True)
        figures["kafka"] = lifecycle(rig, Kafka(rig.scratch, rig.options.port, rig.cores.broker))
    if "corelog" in rig.options.brokers:
        print("footprint of corelog", flush=True)
        figures["corelog"] = lifecycle(rig, rig.corelog()) | {"idle_cpu_percent": idle_cpu_percent(rig)}
    return figures


def lifecycle(rig: Rig, broker: Broker) -> dict[str, float]:
    settle(rig.scratch)
    with broker.running():
        figures = {"start_seconds": time.monotonic() - broker.started_at}
        time.sleep(rig.options.warmup)
        figures["idle_megabytes"] = broker.resident_bytes() / 1e6
        figures["restart_seconds"] = restart_seconds(rig, broker)
    settle(rig.scratch)
    with broker.running():
        time.sleep(rig.options.warmup)
        # The first topic pays for loading the code, so it is not the one that is timed.
        create_seconds(broker, "first", 1)
        figures["create_seconds"] = create_seconds(broker, "timed", PARTITIONS)
    return figures


def create_seconds(broker: Broker, topic: str, partitions: int) -> float:
    """Until every partition answers."""
    start = time.monotonic()
    protocol.create_topic(broker.port, topic, partitions)
    wait_until("the new partitions", lambda: protocol.count_records(broker.port, topic, partitions) == 0)
    return time.monotonic() - start


def restart_seconds(rig: Rig, broker: Broker) -> float:
    """From the start that follows a kill -9 until every partition answers, with no record missing."""
    size = round(rig.options.restart_gb * 1e9)
    topic, records = fill(rig, broker, partitions=PARTITIONS, records_per_batch=16, max_bytes=size)
    broker.kill()
    broker.start()
    wait_until("recovery", lambda: protocol.count_records(broker.port, topic, PARTITIONS) is not None)
    seconds = time.monotonic() - broker.started_at
    if (found := protocol.count_records(broker.port, topic, PARTITIONS)) != records:
        raise SuiteError(f"{records} records were acknowledged before kill -9, and {found} are left after it")
    return seconds


def idle_cpu_percent(rig: Rig) -> float:
    """Of one core, with partitions that have each been written to and then left alone."""
    settle(rig.scratch)
    with rig.corelog().running() as corelog:
        fill(rig, corelog, partitions=IDLE_PARTITIONS, producers=1, max_bytes=IDLE_PARTITIONS * 1200)
        # By default this outlasts the checkpoint that writes those records, and the window holds two more.
        time.sleep(4 * rig.options.duration)
        before, start = corelog.cpu_seconds(), time.monotonic()
        time.sleep(4.5 * rig.options.duration)
        return 100 * (corelog.cpu_seconds() - before) / (time.monotonic() - start)


def fill(rig: Rig, broker: Broker, **flags: object) -> tuple[str, int]:
    """Writes until --max-bytes, and gives the topic and its number of records."""
    out = rig.scratch / "runs/fill"
    result = rig.load(broker, "keyed", out, warmup="0s", duration="1h", keep_topic=True, **flags)
    return result["broker"]["topic"], result["totals"]["acknowledged_records"]
