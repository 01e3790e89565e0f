"""Builds, measures the parts in order, and writes each as it ends, whatever becomes of the others."""

import datetime
import json
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from . import FAILURES, ROOT, SuiteError, brokers, machine, results
from .model import Part, Run
from .options import Options, command_line, parse
from .parts import PARTS
from .readme import readme, verdict_table
from .results import Record
from .rig import Kept, Rig
from .verdicts import median_round, verdicts

# The most that a part stores at full scale, whatever --max-gb is.
STORED_BYTES = 15e9


def main() -> None:
    options = parse([part.name for part in PARTS])
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        regenerate(options)
    except FAILURES as error:
        sys.exit(f"regenerate: {error}")
    except KeyboardInterrupt:
        sys.exit("regenerate: interrupted. The parts that ended are kept: add --resume to go on")


def regenerate(options: Options) -> None:
    out, data_dir = options.out.resolve(), options.data_dir.resolve()
    results.check_replaceable(out, data_dir)
    replaces_all = not options.only and not options.resume
    records = {} if replaces_all else results.load(out)
    wanted = choose(options, records)
    cores = machine.Cores.choose()
    binaries = options.binaries.resolve() if options.binaries else build()
    for directory in (out, data_dir):
        directory.mkdir(parents=True, exist_ok=True)
    machine.check_disk(data_dir, max(options.max_gb * 1e9, options.scaled(STORED_BYTES)))
    cores = cores.with_disk_on_broker(data_dir)
    settings = {part.name: describe_setting(options, part, binaries) for part in wanted}

    if replaces_all:
        results.clear(out)
    write(out, records)
    start = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="regenerate-", dir=data_dir) as scratch,
        closing(Kept()) as kept,
        machine.pinned(cores.generator),
    ):
        for part in wanted:
            rig = Rig(options, binaries, cores, Path(scratch), brokers_of(options, part), kept)
            records[part.name] = measure(rig, part, settings[part.name], out)
            write(out, records)
    conclude(out, {part.name: records[part.name] for part in wanted}, time.monotonic() - start)


def brokers_of(options: Options, part: Part) -> list[str]:
    able = [*part.brokers, *part.further_brokers]
    return [name for name in options.brokers or part.brokers if name in able]


def choose(options: Options, records: dict[str, Record]) -> list[Part]:
    named = [part for part in PARTS if not options.only or part.name in options.only]
    for part in named if options.only else []:
        if not brokers_of(options, part):
            raise SuiteError(f"{part.name} measures none of --brokers: add {' or '.join(part.brokers)}")
    done = {name for name, record in records.items() if options.resume and not record.failures()}
    return [part for part in named if brokers_of(options, part) and part.name not in done]


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    described = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    return Path(json.loads(described)["target_directory"]) / "release"


def describe_setting(options: Options, part: Part, binaries: Path) -> str:
    corelog = subprocess.check_output([binaries / "corelog", "--version"], text=True).strip()
    runs_kafka = any(name.startswith("kafka") for name in brokers_of(options, part))
    return "; ".join(
        [corelog, *([brokers.install_kafka()] if runs_kafka else []), machine.describe(options.data_dir)]
    )


def measure(rig: Rig, part: Part, setting: str, out: Path) -> Record:
    print(f"\n{part.name}", flush=True)
    start, staged = time.monotonic(), rig.scratch / "staged"
    staged.mkdir()
    runs, failure = [], None
    try:
        runs = part.measure(rig)
        stage_files(rig, part, runs, staged)
    except FAILURES as error:
        print(f"{part.name} FAILED: {error}", flush=True)
        failure = str(error).splitlines()[0]
    if rig.options.scale < 1:
        runs = [replace(run, marks=[*run.marks, "scaled_down"]) for run in runs]
    files = sorted(path.name for path in staged.iterdir())
    results.replace_files(out, part.name, staged)
    shutil.rmtree(staged)
    shutil.rmtree(rig.runs_directory(), ignore_errors=True)
    seconds = round(time.monotonic() - start, 1)
    print(f"{part.name} took {seconds:.0f} s", flush=True)
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    return Record(today, command_line(), setting, seconds, runs, files, failure)


def stage_files(rig: Rig, part: Part, runs: list[Run], staged: Path) -> None:
    """A page of all the rounds. Their histograms together would be too large to keep."""
    turns = [run.turn for run in runs if not run.failure and rig.directory_of(run.turn).exists()]
    if not turns:
        return
    if part.keeps_round:
        kept = median_round(part.targets[0], runs)
        for turn in turns:
            if turn.round == kept:
                shutil.copytree(rig.directory_of(turn), staged / part.name / turn.broker)
    chart = ["--svg", staged / "latency.svg"] if part.name == "latency" else []
    page = ["--title", part.name, "--html", staged / f"{part.name}.html"]
    rig.bench("compare", *map(rig.directory_of, turns), *page, *chart)


def write(out: Path, records: dict[str, Record]) -> None:
    ordered = {part.name: records[part.name] for part in PARTS if part.name in records}
    found = verdicts(PARTS, ordered)
    results.write(out, ordered, [asdict(verdict) for verdict in found], readme(PARTS, ordered, found))


def conclude(out: Path, measured: dict[str, Record], seconds: float) -> None:
    megabytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
    print(f"\n{verdict_table(verdicts(PARTS, measured))}\n" if measured else "No part is left to measure.")
    print(f"Wrote {out} ({megabytes:.1f} MB) after {seconds / 60:.1f} minutes.")
    if failures := [f"{name}: {text}" for name, record in measured.items() for text in record.failures()]:
        raise SuiteError("\n".join(["these failed, and --resume measures their parts again:", *failures]))
