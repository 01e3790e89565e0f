"""Compacting one large partition on corelog: its time, and the broker's peak memory."""

import json
import subprocess
import time
from collections.abc import Iterator

from . import SuiteError
from .brokers import Broker
from .machine import PATIENCE_SECONDS, settle
from .rig import Rig
from .rounds import Run

WORKLOAD = "compaction"
TOPIC = "compacted"
KEY_BYTES = 10
BLOCK_RECORDS = 5000
POLL_SECONDS = 0.25


def measure(rig: Rig) -> list[Run]:
    """Every key is written twice, so the first half of the log goes and the second stays."""
    print("compaction on corelog", flush=True)
    keys = rig.options.compact_keys
    value_bytes = max(1, round(rig.options.compact_gb * 1e9 / (2 * keys)) - KEY_BYTES)
    corelog = rig.corelog()
    corelog.overrides = ("log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100")
    settle(rig.scratch)
    with corelog.running():
        rig.client(corelog, "topic", "create", TOPIC, "--partitions=1")
        fill(rig, corelog, [lines(keys, letter * value_bytes) for letter in (b"a", b"b")])
        figures = {"keys": float(keys), "before_gigabytes": size_bytes(rig, corelog) / 1e9}
        figures["compact_seconds"] = compact_seconds(rig, corelog, keys)
        check(rig, corelog, lines(keys, b"b" * value_bytes))
        figures["after_gigabytes"] = size_bytes(rig, corelog) / 1e9
        figures["peak_resident_megabytes"] = corelog.peak_resident_bytes() / 1e6
    return [Run(WORKLOAD, "corelog", 1, figures, [])]


def lines(keys: int, value: bytes) -> Iterator[bytes]:
    template = b"%%0%dd\t%s\n" % (KEY_BYTES, value)
    for first in range(0, keys, BLOCK_RECORDS):
        yield b"".join([template % key for key in range(first, min(keys, first + BLOCK_RECORDS))])


def fill(rig: Rig, broker: Broker, passes: list[Iterator[bytes]]) -> None:
    command = rig.client_command(broker, "produce", TOPIC, "--key-separator=\t")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as producer:
        assert producer.stdin
        for blocks in passes:
            producer.stdin.writelines(blocks)
    if producer.returncode != 0:
        raise SuiteError("the records to compact were not all acknowledged")


def size_bytes(rig: Rig, broker: Broker) -> int:
    return int(
        json.loads(rig.client(broker, "topic", "explain", TOPIC, "--json"))["partitions"][0]["size_bytes"]
    )


def compact_seconds(rig: Rig, broker: Broker, keys: int) -> float:
    """From switching compaction on until the oldest record is one of the second half."""
    # The cleaner gives way to readers, so nothing is read until the size says that it is nearly done.
    nearly_done_bytes = 0.51 * size_bytes(rig, broker) + 1000
    start = time.monotonic()
    rig.client(broker, "config", "set", "--topic", TOPIC, "cleanup.policy=compact", "max.compaction.lag.ms=1")
    oldest = ("consume", TOPIC, "--from-beginning", "--max-messages=1", "--json")
    while (
        size_bytes(rig, broker) > nearly_done_bytes
        or json.loads(rig.client(broker, *oldest))["offset"] < keys
    ):
        if time.monotonic() - start > PATIENCE_SECONDS:
            raise SuiteError("gave up waiting for compaction")
        time.sleep(POLL_SECONDS)
    return time.monotonic() - start


def check(rig: Rig, broker: Broker, expected: Iterator[bytes]) -> None:
    command = rig.client_command(broker, "consume", TOPIC, "--from-beginning", "--exit-at-end", "--print-key")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as consumer:
        assert consumer.stdout
        if any(consumer.stdout.read(len(block)) != block for block in expected) or consumer.stdout.read(1):
            raise SuiteError("compaction did not leave exactly the last value of each key")
