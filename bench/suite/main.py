"""Builds, measures, and replaces the results. Until all has run, the old results stay as they are."""

import datetime
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from . import (
    ROOT,
    SuiteError,
    brokers,
    compaction,
    footprint,
    groups,
    limits,
    machine,
    rounds,
    targets,
)
from .options import PROGRAM, STUDIES, Options, parse
from .rig import Rig
from .summary import Study, Summary, readme, verdict_table

FORMAT = 1
RECORDED_SETTINGS = ("rounds", "duration", "warmup", "kafka_warmup", "max_gb", "restart_gb")


def main() -> None:
    options = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        regenerate(options)
    except (SuiteError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"regenerate: {error}")
    except KeyboardInterrupt:
        sys.exit("regenerate: interrupted")


def regenerate(options: Options) -> None:
    out = options.out.resolve()
    check_replaceable(out, options.data_dir.resolve())
    earlier = load_earlier(out) if options.update else None
    cores = machine.Cores.choose()
    binaries = options.binaries.resolve() if options.binaries else build()
    options.data_dir.mkdir(parents=True, exist_ok=True)
    extras = options.update or options.extras
    restart_gb = options.restart_gb if "footprint" in extras else 0
    compact_gb = 2 * options.compact_gb if "compaction" in extras else 0
    machine.check_disk(options.data_dir, max(0 if earlier else options.max_gb, restart_gb, compact_gb))

    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="regenerate-", dir=options.data_dir.resolve()) as scratch:
        rig = Rig(options, binaries, cores, Path(scratch))
        with machine.pinned(cores.generator):
            summary = with_studies(rig, earlier or measure(rig), [name for name in extras if name in STUDIES])
        if earlier:
            write_summary(out, summary)
        else:
            staged = stage(rig, summary)
            if out.exists():
                shutil.rmtree(out)
            shutil.copytree(staged, out)
    minutes = (time.monotonic() - start) / 60
    print(f"\n{verdict_table(summary.verdicts)}\n\nWrote {out} after {minutes:.1f} minutes.")


def check_replaceable(out: Path, data_dir: Path) -> None:
    if data_dir.is_relative_to(out):
        raise SuiteError(f"{out} would be replaced, and --data-dir is inside it: change one of them")
    summary = out / "summary.json"
    is_ours = summary.exists() and f'"command": "{PROGRAM}'.encode() in summary.read_bytes()
    if out.exists() and any(out.iterdir()) and not is_ours:
        raise SuiteError(f"{out} would be replaced, but holds no earlier results: empty it, or change --out")
    out.mkdir(parents=True, exist_ok=True)


def load_earlier(out: Path) -> Summary:
    if not (out / "summary.json").exists():
        raise SuiteError(f"{out} holds no results for --update to keep: use --workloads none with --extras")
    stored = json.loads((out / "summary.json").read_text())
    if stored["format"] != FORMAT:
        raise SuiteError(f"{out} has format {stored['format']}, not {FORMAT}: run without --update")
    return Summary.of(stored)


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    described = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    return Path(json.loads(described)["target_directory"]) / "release"


def measure(rig: Rig) -> Summary:
    options = rig.options
    corelog = subprocess.check_output([rig.binaries / "corelog", "--version"], text=True).strip()
    kafka = brokers.install_kafka() if any(name.startswith("kafka") for name in options.brokers) else None

    machine_limits = None
    if "limits" in options.extras:
        print("the machine's limits", flush=True)
        seconds = options.warmup + options.duration
        machine_limits = limits.measure(rig.scratch, rig.cores, seconds, round(options.max_gb * 1e9))
    footprints = footprint.measure(rig) if "footprint" in options.extras else {}
    runs = rounds.measure(rig)
    two_shards = rounds.two_shards(rig) if "two-shards" in options.extras else None
    return Summary(
        format=FORMAT,
        date=today(),
        command=command_line(),
        corelog=corelog,
        kafka=kafka,
        machine=describe_machine(rig.scratch),
        settings={name: getattr(options, name) for name in RECORDED_SETTINGS},
        verdicts=targets.verdicts(runs, machine_limits, footprints),
        limits=machine_limits,
        footprint=footprints,
        two_shards=two_shards,
        median_rounds={name: targets.median_round(name, runs) for name in options.workloads if runs},
        runs=runs,
        studies={},
    )


def with_studies(rig: Rig, summary: Summary, names: list[str]) -> Summary:
    """Measures these, and puts them in place of their earlier results."""
    studies, verdicts = dict(summary.studies), [row for row in summary.verdicts if row.workload not in names]
    for name in names:
        setting = describe_machine(rig.scratch)
        if name == groups.WORKLOAD and "kafka" in rig.options.brokers:
            setting += f"; {brokers.install_kafka()}"
        runs = groups.measure(rig) if name == groups.WORKLOAD else compaction.measure(rig)
        studies[name] = Study(today(), command_line(), setting, runs)
        verdicts += targets.study_verdicts(runs)
    return replace(summary, studies=studies, verdicts=verdicts)


def today() -> str:
    return datetime.datetime.now(datetime.UTC).date().isoformat()


def command_line() -> str:
    return shlex.join([PROGRAM, *sys.argv[1:]])


def describe_machine(directory: Path) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, {machine.file_system(directory)}"
    )


def write_summary(directory: Path, summary: Summary) -> None:
    page = readme(summary)
    (directory / "summary.json").write_text(json.dumps(asdict(summary), indent=1) + "\n")
    (directory / "README.md").write_text(page)


def stage(rig: Rig, summary: Summary) -> Path:
    """Lays out the new results beside the brokers' data."""
    staged = rig.scratch / "results"
    staged.mkdir()
    write_summary(staged, summary)
    for workload, kept in summary.median_rounds.items():
        runs = [
            shutil.copytree(rounds.directory_of(rig, workload, name, kept), staged / workload / name)
            for name in rig.options.brokers
        ]
        if len(runs) > 1:
            chart = ["--svg", staged / "latency.svg"] if workload == "latency" else []
            rig.bench("compare", *runs, "--html", staged / f"{workload}.html", *chart)
    if run := summary.two_shards:
        source = rounds.directory_of(rig, run.workload, run.broker, run.round)
        shutil.copytree(source, staged / run.workload / run.broker)
    return staged
