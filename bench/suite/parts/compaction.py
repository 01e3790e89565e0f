"""Compacting one large partition on corelog: its time, and the broker's peak memory."""

import json
import subprocess
import time
from collections.abc import Iterator

from .. import SuiteError
from ..brokers import Broker
from ..machine import PATIENCE_SECONDS
from ..model import Part, Run, Target, Turn
from ..rig import Rig
from ..rounds import lineup, take_turns

KEYS = 5_000_000
VALUE_BYTES = 190
TOPIC = "compacted"
KEY_BYTES = 10
BLOCK_RECORDS = 5000
POLL_SECONDS = 0.25


def run_once(rig: Rig, turn: Turn) -> Run:
    """Every key is written twice, so the first half of the log goes and the second stays."""
    keys = rig.options.scaled(KEYS)
    corelog = rig.corelog()
    corelog.overrides = ("log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100")
    with corelog.running():
        rig.client(corelog, "topic", "create", TOPIC, "--partitions=1")
        fill(rig, corelog, [lines(keys, letter * VALUE_BYTES) for letter in (b"a", b"b")])
        figures = {"keys": float(keys), "before_gigabytes": size_bytes(rig, corelog) / 1e9}
        figures["compact_seconds"] = compact_seconds(rig, corelog, keys)
        check(rig, corelog, lines(keys, b"b" * VALUE_BYTES))
        figures["after_gigabytes"] = size_bytes(rig, corelog) / 1e9
        return Run(turn, figures | corelog.memory_figures())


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


PART = Part(
    "compaction",
    "One run, in which every key of one partition is written twice and the first half of the log goes.",
    lambda rig: take_turns(rig, lineup(rig), run_once),
    {
        "keys": "Keys",
        "before_gigabytes": "Size before, GB",
        "after_gigabytes": "Size after, GB",
        "compact_seconds": "Compacting, s",
        "peak_resident_megabytes": "Peak resident memory, with writing and reading back, MB",
    },
    [Target("peak resident memory, to `memory`", "share_of_memory", floor=1, over=None)],
    brokers=["corelog"],
)
