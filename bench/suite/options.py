"""The command line."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import ROOT

PROGRAM = "bench/regenerate"
WORKLOADS = ("bulk", "small", "keyed", "latency", "quiet")
BROKERS = {
    "kafka": "Kafka as shipped",
    "corelog": "corelog",
    "kafka-synced": "Kafka, synced",
    "corelog-write": "corelog, durability=write",
}

STUDIES = ("groups", "compaction", "replicated", "failover", "failover-many")
# What can also be measured on its own, into existing results.
UPDATES = ("limits", *WORKLOADS, "footprint", *STUDIES)
PORTS = 20
EXTRAS = ("limits", "two-shards", "footprint", *STUDIES)


@dataclass(frozen=True)
class Options:
    workloads: list[str]
    brokers: list[str]
    extras: list[str]
    update: list[str]
    rounds: int
    duration: float
    warmup: float
    kafka_warmup: float
    max_gb: float
    restart_gb: float
    compact_gb: float
    compact_keys: int
    many_partitions: int
    time_limit: float
    out: Path
    data_dir: Path
    port: int
    binaries: Path | None


def some_of(names: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = set() if text == "none" else set(text.split(","))
        if not chosen <= set(names):
            raise argparse.ArgumentTypeError(f"expected none, or some of {','.join(names)}")
        return [name for name in names if name in chosen]

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Measures Apache Kafka and corelog in turn, and regenerates results/.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    for flag, names in (("--workloads", WORKLOADS), ("--brokers", tuple(BROKERS)), ("--extras", EXTRAS)):
        add(flag, type=some_of(names), default=",".join(names), metavar="A,B", help="some of these, or none")
    add(
        "--update",
        type=some_of(UPDATES),
        default="none",
        metavar="A,B",
        help=f"measure only these of {', '.join(UPDATES)}, and keep the rest of the results",
    )
    add("--rounds", type=int, default=3, metavar="N", help="runs of each workload on each broker")
    add("--duration", type=positive, default=7, metavar="S", help="seconds measured in each run")
    add("--warmup", type=positive, default=2, metavar="S", help="seconds of load before each measurement")
    add("--kafka-warmup", type=positive, default=60, metavar="S", help="seconds of load on the new JVM")
    add("--max-gb", type=positive, default=20, metavar="GB", help="the most data that one run writes")
    add("--restart-gb", type=positive, default=5, metavar="GB", help="data held at the kill -9")
    add("--compact-gb", type=positive, default=2, metavar="GB", help="keys and values to compact")
    add("--compact-keys", type=int, default=5_000_000, metavar="N", help="distinct keys among them")
    add("--many-partitions", type=int, default=10_000, metavar="N", help="partitions in failover-many")
    add(
        "--time-limit", type=positive, default=300, metavar="S", help="for a run on a cluster, with its start"
    )
    add("--out", type=Path, default=ROOT / "results", metavar="DIR", help="replaced, or added to by --update")
    add("--data-dir", type=Path, default=ROOT / "target", metavar="DIR", help="on the disk to measure")
    add("--port", type=int, default=19400, help=f"the first of {PORTS} loopback ports")
    add("--binaries", type=Path, metavar="DIR", help="use these, such as target/debug, and build nothing")
    options = Options(**vars(parser.parse_args()))
    if options.rounds < 1 or options.compact_keys < 1:
        parser.error("--rounds and --compact-keys must be 1 or more")
    if options.many_partitions < 200:
        parser.error("--many-partitions must be 200 or more")
    if not 0 < options.port <= 65536 - PORTS:
        parser.error(f"--port must be from 1 to {65536 - PORTS}")
    return options
