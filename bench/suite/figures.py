"""The figures that are taken from a run of the generator."""

import functools
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import ROOT
from .brokers import SHARD_MEMORY_BYTES, Broker
from .model import Run, Turn
from .rig import Result, output_of

# Below this, a broker can still be holding much of a run's data in memory or in its journal.
STEADY_BYTES = 2 * SHARD_MEMORY_BYTES
TITLES = {
    "megabytes_per_second": "Written, MB/s",
    "read_megabytes_per_second": "Read, MB/s",
    "requests_per_second": "Requests a second",
    "ack_p50_ms": "Ack p50, ms",
    "ack_p99_ms": "Ack p99, ms",
    "ack_p99_9_ms": "Ack p99.9, ms",
    "ack_max_ms": "Longest ack, ms",
    "e2e_p50_ms": "End-to-end p50, ms",
    "e2e_p99_ms": "End-to-end p99, ms",
    "e2e_p99_9_ms": "End-to-end p99.9, ms",
    "core_seconds_per_gb": "CPU of the broker's core, s/GB",
    "process_seconds_per_gb": "CPU of the broker's process, s/GB",
    "generator_seconds_per_gb": "CPU of the generator, s/GB",
    "peak_resident_megabytes": "Peak resident memory, MB",
    "sent_gigabytes": "Data in a run, GB",
    "measured_seconds": "Measured, s",
}


def run_of(turn: Turn, result: Result, broker: Broker, **first: float) -> Run:
    usage, rates = result["usage"], result["rates"]
    core, process = usage["broker_core_busy_seconds_per_gb"], usage["broker_cpu_seconds_per_gb"]
    is_full_speed = result["settings"]["rate"] is None
    figures = {
        **first,
        "megabytes_per_second": rates["megabytes_per_second"],
        **{
            f"{series}_{percentile}_ms": result["latency_ns"][series][percentile] / 1e6
            for series in ("ack", "e2e")
            for percentile in ("p50", "p99", "p99_9", "max")
        },
        **rates,
        # The kernel samples a core at its tick, which a fixed rate can fall in step with.
        "core_seconds_per_gb": max(core, process) if is_full_speed and core is not None else None,
        "process_seconds_per_gb": process,
        "generator_seconds_per_gb": usage["generator_cpu_seconds_per_gb"],
        **broker.memory_figures(),
        "sent_gigabytes": result["totals"]["sent_bytes"] / 1e9,
        "measured_seconds": result["measured_seconds"],
    }
    is_burst = is_full_speed and result["totals"]["sent_bytes"] < STEADY_BYTES
    known = {name: value for name, value in figures.items() if value is not None}
    return Run(turn, known, result["marks"] + (["burst"] if is_burst else []))


@functools.cache
def python_with_hdrhistogram() -> Path:
    """The environment that the tests use, beside Kafka's jars."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "corelog/python-current"
    subprocess.run(
        [ROOT / "tests/clients/venv", ROOT / "tests/clients/python-current.txt", directory], check=True
    )
    return directory / "bin/python"


def ack_p99s_ms(run_directory: Path, stretches: Sequence[range]) -> list[float]:
    """For each stretch of the window's seconds, from their merged histograms."""
    script = Path(__file__).with_name("merged_p99.py")
    bounds = [f"{seconds.start}:{seconds.stop}:{seconds.step}" for seconds in stretches]
    printed = output_of([python_with_hdrhistogram(), "-I", script, run_directory / "ack.hlog", *bounds])
    # If nothing was acknowledged in a stretch, requests waited for at least its length.
    return [
        int(word) / 1e6 or 1e3 * len(seconds)
        for word, seconds in zip(printed.split(), stretches, strict=True)
    ]
