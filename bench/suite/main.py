"""Builds, measures, and writes the results. Each study is written as it ends, whatever becomes of the others."""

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
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from . import (
    ROOT,
    SuiteError,
    brokers,
    compaction,
    failover,
    footprint,
    groups,
    limits,
    machine,
    replicated,
    rounds,
    targets,
)
from .options import BROKERS, PROGRAM, STUDIES, WORKLOADS, Options, parse
from .rig import Rig
from .summary import Study, Summary, readme, verdict_table

FORMAT = 1
RECORDED_SETTINGS = ("rounds", "duration", "warmup", "kafka_warmup", "max_gb", "restart_gb")
MEASURES = {
    "groups": groups.measure,
    "compaction": compaction.measure,
    "replicated": replicated.measure,
    "failover": failover.measure,
    "failover-many": failover.measure_many,
}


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
    is_bulky = not earlier or {"limits", "replicated", *WORKLOADS} & set(extras)
    machine.check_disk(options.data_dir, max(options.max_gb if is_bulky else 0, restart_gb, compact_gb))

    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="regenerate-", dir=options.data_dir.resolve()) as scratch:
        rig = Rig(options, binaries, cores, Path(scratch))
        failures = []
        with machine.pinned(cores.generator):
            summary = earlier or replace_results(rig, out)
            for name, update in parts(rig, out).items():
                try:
                    summary = with_verdicts(update(summary))
                except (SuiteError, OSError, subprocess.CalledProcessError) as error:
                    print(f"{name} FAILED: {error}", flush=True)
                    failures.append(f"{name} failed, and any earlier results of it are kept")
                    continue
                write_summary(out, summary)
                runs = summary.studies[name].runs if name in STUDIES else []
                failures += [
                    f"{run.workload} failed on {run.broker}: {run.failure}" for run in runs if run.failure
                ]
    minutes = (time.monotonic() - start) / 60
    print(f"\n{verdict_table(summary.verdicts)}\n\nWrote {out} after {minutes:.1f} minutes.")
    if failures:
        raise SuiteError("\n".join(failures))


def replace_results(rig: Rig, out: Path) -> Summary:
    """All but the studies. Until that has run, the old results stay as they are."""
    summary, staged = measure(rig), rig.scratch / "results"
    staged.mkdir()
    write_summary(staged, summary)
    keep_rounds(rig, summary.median_rounds, staged)
    if run := summary.two_shards:
        source = rounds.directory_of(rig, run.workload, run.broker, run.round)
        shutil.copytree(source, staged / run.workload / run.broker)
    shutil.rmtree(out)
    shutil.copytree(staged, out)
    return summary


def parts(rig: Rig, out: Path) -> dict[str, Callable[[Summary], Summary]]:
    """Each measures something, and puts it in place of its earlier results."""
    options = rig.options
    found: dict[str, Callable[[Summary], Summary]] = {}
    if "limits" in options.update:
        found["limits"] = lambda summary: replace(summary, limits=measure_limits(rig))
    if workloads := [name for name in options.update if name in WORKLOADS]:
        chosen = replace(rig, options=replace(options, workloads=workloads))
        found[",".join(workloads)] = partial(with_workloads, chosen, out)
    if "footprint" in options.update:
        found["footprint"] = partial(with_footprint, rig)
    for name in options.update or options.extras:
        if name in STUDIES:
            found[name] = partial(with_study, rig, name)
    return found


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

    machine_limits = measure_limits(rig) if "limits" in options.extras else None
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


def with_workloads(rig: Rig, out: Path, summary: Summary) -> Summary:
    names, note = rig.options.workloads, update_note(rig)
    runs = rounds.measure(rig)
    if not runs:
        raise SuiteError("--brokers names none to measure")
    median_rounds = {name: targets.median_round(name, runs) for name in names}
    for name in names:
        (out / f"{name}.html").unlink(missing_ok=True)
        for broker in BROKERS:
            shutil.rmtree(out / name / broker, ignore_errors=True)
    keep_rounds(rig, median_rounds, out)
    return replace(
        summary,
        runs=[run for run in summary.runs if run.workload not in names] + runs,
        median_rounds=summary.median_rounds | median_rounds,
        updates=summary.updates | dict.fromkeys(names, note),
    )


def measure_limits(rig: Rig) -> limits.Limits:
    options = rig.options
    print("the machine's limits", flush=True)
    seconds = options.warmup + options.duration
    return limits.measure(rig.scratch, rig.cores, seconds, round(options.max_gb * 1e9))


def with_footprint(rig: Rig, summary: Summary) -> Summary:
    """A broker that --brokers leaves out keeps its earlier figures."""
    if summary.footprint and rig.options.restart_gb != summary.settings["restart_gb"]:
        raise SuiteError(f"the earlier footprint needs --restart-gb {summary.settings['restart_gb']:g}")
    return replace(
        summary,
        footprint=summary.footprint | footprint.measure(rig),
        settings=summary.settings | {"restart_gb": rig.options.restart_gb},
        updates=summary.updates | {"footprint": update_note(rig)},
    )


def with_study(rig: Rig, name: str, summary: Summary) -> Summary:
    """A broker that --brokers leaves out keeps its earlier runs, which are marked."""
    setting = describe_setting(rig, name != "compaction")
    runs = MEASURES[name](rig)
    measured = {*rig.options.brokers, *(run.broker for run in runs)}
    for run in summary.studies[name].runs if name in summary.studies else []:
        if run.broker not in measured:
            runs.append(replace(run, marks=sorted({*run.marks, "measured_earlier"})))
    study = Study(today(), command_line(), setting, runs)
    studies = summary.studies | {name: study}
    return replace(summary, studies={name: studies[name] for name in STUDIES if name in studies})


def with_verdicts(summary: Summary) -> Summary:
    verdicts = targets.verdicts(summary.runs, summary.limits, summary.footprint)
    for study in summary.studies.values():
        verdicts += targets.study_verdicts(study.runs)
    return replace(summary, verdicts=verdicts)


def update_note(rig: Rig) -> str:
    return f"`{command_line()}` measured this again on {today()}: {describe_setting(rig, True)}."


def describe_setting(rig: Rig, may_run_kafka: bool) -> str:
    runs_kafka = may_run_kafka and any(name.startswith("kafka") for name in rig.options.brokers)
    return describe_machine(rig.scratch) + (f"; {brokers.install_kafka()}" if runs_kafka else "")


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


def keep_rounds(rig: Rig, median_rounds: dict[str, int], directory: Path) -> None:
    """Copies each workload's median round, and draws its charts."""
    for workload, kept in median_rounds.items():
        runs = [
            shutil.copytree(rounds.directory_of(rig, workload, name, kept), directory / workload / name)
            for name in rig.options.brokers
        ]
        if len(runs) > 1:
            chart = ["--svg", directory / "latency.svg"] if workload == "latency" else []
            rig.bench("compare", *runs, "--html", directory / f"{workload}.html", *chart)
