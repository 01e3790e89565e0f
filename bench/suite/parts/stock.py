"""The broker's CPU per GB under clients that are not ours: Kafka's perf tools, and librdkafka through kcat."""

import base64
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from .. import SuiteError, protocol
from ..brokers import KAFKA, TOPIC_PREFIX, Broker, newest_jdk
from ..machine import busy_seconds
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, output_of
from ..rounds import alternating, lineup, serving, take_turns
from .footprint import create_seconds

RECORDS = 400_000
RECORD_BYTES = 1024
PARTITIONS = 16
# The Java producer picks its values from these, which is cheaper than making each anew.
JAVA_VALUES = 1000
JAVA, LIBRDKAFKA = "Java", "librdkafka"
TOPIC = f"{TOPIC_PREFIX}stock"


def measure(rig: Rig) -> list[Run]:
    if not shutil.which("kcat"):
        raise SuiteError("librdkafka is measured through kcat: install it")
    try:
        write_values(values_of(rig, JAVA), JAVA_VALUES)
        write_values(values_of(rig, LIBRDKAFKA), rig.options.scaled(RECORDS))
        return take_turns(rig, alternating(rig, lineup(rig, JAVA) + lineup(rig, LIBRDKAFKA)), run_once)
    finally:
        for client in (JAVA, LIBRDKAFKA):
            values_of(rig, client).unlink(missing_ok=True)


def values_of(rig: Rig, client: str) -> Path:
    return rig.scratch / f"values-{client}"


def write_values(path: Path, count: int) -> None:
    with path.open("wb") as file:
        file.writelines(base64.b64encode(os.urandom(RECORD_BYTES * 3 // 4)) + b"\n" for _ in range(count))


def run_once(rig: Rig, turn: Turn) -> Run:
    if (turn.broker, turn.round) == ("kafka", 1):
        # Stock clients use newer versions of the requests than those that warmed the JVM.
        write_and_read(rig, turn)
        rig.settle()
    return write_and_read(rig, turn)


def write_and_read(rig: Rig, turn: Turn) -> Run:
    records = rig.options.scaled(RECORDS)
    produce, consume = (java_produce, java_consume) if turn.case == JAVA else (kcat_produce, kcat_consume)
    with serving(rig, turn.broker) as broker:
        create_seconds(broker, TOPIC, PARTITIONS)
        # This returns only once the offsets' topic exists, which is no cost of the traffic.
        rig.client(broker, "group", "delete", TOPIC, "--if-exists")
        process_before = broker.cpu_seconds()
        producing = cpu_seconds(broker, lambda: produce(broker, records, values_of(rig, turn.case)))
        check("stored", protocol.count_records(broker.port, TOPIC, PARTITIONS), records)
        consuming = cpu_seconds(broker, lambda: check("read", consume(broker, records), records))
        gigabytes = records * RECORD_BYTES / 1e9
        figures = {
            "seconds_per_gb": (producing + consuming) / gigabytes,
            "produce_seconds_per_gb": producing / gigabytes,
            "consume_seconds_per_gb": consuming / gigabytes,
            "process_seconds_per_gb": (broker.cpu_seconds() - process_before) / gigabytes,
            "records": records,
        }
        return Run(turn, figures | broker.memory_figures())


def check(what: str, found: int | None, sent: int) -> None:
    if found != sent:
        raise SuiteError(f"{sent} records were sent, and {found} were {what}")


def cpu_seconds(broker: Broker, work: Callable[[], None]) -> float:
    """Of its core, with the kernel's workers. That count is coarse, so its process's is a lower bound."""
    core, process = busy_seconds(broker.cpus), broker.cpu_seconds()
    work()
    return max(busy_seconds(broker.cpus) - core, broker.cpu_seconds() - process)


def java_tool(tool: str, broker: Broker, records: int, *flags: str) -> str:
    target = ("--bootstrap-server", broker.address(), "--topic", TOPIC, "--num-records", records)
    return output_of(["env", f"JAVA_HOME={newest_jdk()}", KAFKA, tool, *target, *flags])


def java_produce(broker: Broker, records: int, values: Path) -> None:
    java_tool("producer-perf-test", broker, records, "--throughput=-1", f"--payload-file={values}")


def java_consume(broker: Broker, records: int) -> int:
    printed = java_tool("consumer-perf-test", broker, records, "--timeout=60000")
    # The fifth column is data.consumed.in.nMsg.
    if not (row := re.search(r"^\d(?:[^,\n]*, ){4}(\d+),", printed, re.MULTILINE)):
        raise SuiteError(f"the consumer's perf tool printed no figures:\n{printed}")
    return int(row[1])


def kcat_produce(broker: Broker, _records: int, values: Path) -> None:
    output_of(["kcat", "-P", "-b", broker.address(), "-t", TOPIC, "-l", values])


def kcat_consume(broker: Broker, _records: int) -> int:
    sizes = output_of(["kcat", "-C", "-b", broker.address(), "-t", TOPIC, "-e", "-q", "-f", "%S\n"])
    return sizes.split().count(str(RECORD_BYTES))


PART = Part(
    "stock-client",
    f"Kafka's perf tools, and kcat, with their default settings. Each writes records of 1 KiB to {PARTITIONS} "
    "partitions and then reads them. The records stored and read are counted.",
    measure,
    {
        "seconds_per_gb": "CPU of the broker's core, s/GB",
        "produce_seconds_per_gb": "Of that, while writing",
        "consume_seconds_per_gb": "Of that, while reading",
        "process_seconds_per_gb": "CPU of the broker's process, s/GB",
        "records": "Records",
    },
    [
        Target(
            f"CPU per GB, {client}",
            "seconds_per_gb",
            floor=1,
            goal=0.333,
            of=Source(case=client),
            over=Source("kafka", client),
        )
        for client in (JAVA, LIBRDKAFKA)
    ],
    further_brokers=["corelog-write"],
)
