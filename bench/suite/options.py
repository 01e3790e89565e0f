"""The command line."""

import argparse
import math
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import ROOT
from .model import BROKERS

PROGRAM = "bench/regenerate"
PORTS = 22


@dataclass(frozen=True)
class Options:
    only: list[str] | None
    resume: bool
    brokers: list[str] | None
    rounds: int
    duration: float
    short_duration: float
    warmup: float
    kafka_warmup: float
    max_gb: float
    scale: float
    time_limit: float
    out: Path
    data_dir: Path
    port: int
    binaries: Path | None

    def scaled(self, size: float, least: int = 1) -> int:
        return max(least, round(size * self.scale))


def command_line() -> str:
    """As the results show it, without the directories of one machine."""
    return re.sub(r" --(?:data-dir|out)[ =](?:'[^']*'|\S+)", "", shlex.join([PROGRAM, *sys.argv[1:]]))


def some_of(names: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = {name.strip() for name in text.split(",")}
        if unknown := sorted(chosen - set(names)):
            raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}: choose from {', '.join(names)}")
        return [name for name in names if name in chosen]

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)


def parse(parts: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Measures Apache Kafka and corelog in turn, and regenerates results/.",
        epilog=f"The parts, in order: {', '.join(parts)}.",
    )
    add = parser.add_argument

    def number(flag: str, default: float, unit: str, meaning: str) -> None:
        kind = int if unit == "N" else positive
        add(flag, type=kind, default=default, metavar=unit, help=f"{meaning} (default: {default})")

    add("--only", type=some_of(parts), metavar="A,B", help="measure these parts, and keep the other results")
    add("--resume", action="store_true", help="measure only the parts that are missing or had a failure")
    add(
        "--brokers",
        type=some_of(list(BROKERS)),
        metavar="A,B",
        help=f"some of {', '.join(BROKERS)} (default: each part's own)",
    )
    number("--rounds", 3, "N", "runs of each load on each broker")
    number("--duration", 7, "S", "seconds measured in bulk, small, keyed, latency and quiet")
    number("--short-duration", 4, "S", "seconds measured in the other parts")
    number("--warmup", 2, "S", "seconds of load before each measurement")
    number("--kafka-warmup", 60, "S", "seconds of load on a new JVM")
    number("--max-gb", 20, "GB", "the most that a run of a set length writes")
    number("--scale", 1, "F", "shrinks stored data, large counts and the soak, for a trial")
    number("--time-limit", 600, "S", "after which a run fails, not counting the soak's own length")
    number("--port", 19400, "N", f"the first of {PORTS} loopback ports")
    add("--out", type=Path, default=ROOT / "results", metavar="DIR", help="(default: results)")
    add("--data-dir", type=Path, default=ROOT / "target", metavar="DIR", help="on the disk to measure")
    add("--binaries", type=Path, metavar="DIR", help="use these, such as target/debug, and build nothing")
    options = Options(**vars(parser.parse_args()))
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.scale > 1:
        parser.error("--scale must be 1 or less")
    if not 0 < options.port <= 65536 - PORTS:
        parser.error(f"--port must be from 1 to {65536 - PORTS}")
    return options
