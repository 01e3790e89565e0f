"""The results' directory. summary.json holds every figure, and the README is drawn from it alone."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from . import SuiteError
from .model import Run, Turn
from .options import PROGRAM

FORMAT = 2
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Record:
    """One part as it was measured."""

    date: str
    command: str
    setting: str
    seconds: float
    runs: list[Run]
    # What it added to the directory.
    files: list[str]
    # Of the part itself, as opposed to one of its runs.
    failure: str | None = None

    def failures(self) -> list[str]:
        of_runs = [
            f"{run.turn.label()}, round {run.turn.round}: {run.failure}" for run in self.runs if run.failure
        ]
        return [self.failure, *of_runs] if self.failure else of_runs


def check_replaceable(out: Path, data_dir: Path) -> None:
    if data_dir.is_relative_to(out):
        raise SuiteError(f"{out} would be replaced, and --data-dir is inside it: change one of them")
    is_ours = (out / SUMMARY).exists() and f'"command": "{PROGRAM}'.encode() in (out / SUMMARY).read_bytes()
    if out.exists() and any(out.iterdir()) and not is_ours:
        raise SuiteError(f"{out} would be replaced, but holds no earlier results: empty it, or change --out")


def load(out: Path) -> dict[str, Record]:
    path, remedy = out / SUMMARY, "change --out, or run without --only and --resume to replace it"
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise SuiteError(f"{path} has format {stored['format']}, not {FORMAT}: {remedy}")
        return {name: record_of(row) for name, row in stored["parts"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SuiteError(f"{path} is damaged ({error}): {remedy}") from None


def record_of(row: dict[str, Any]) -> Record:
    runs = [Run(Turn(**run.pop("turn")), **run) for run in row.pop("runs")]
    return Record(**row, runs=runs)


def clear(out: Path) -> None:
    for path in list(out.iterdir()):
        remove(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def replace_files(out: Path, part: str, staged: Path) -> None:
    """A part's files are its name, with or without an extension."""
    for path in list(out.iterdir()):
        if path.stem == part:
            remove(path)
    shutil.copytree(staged, out, dirs_exist_ok=True)


def write(out: Path, records: dict[str, Record], verdicts: list[dict[str, Any]], readme: str) -> None:
    parts = {name: asdict(record) for name, record in records.items()}
    summary = {"format": FORMAT, "command": PROGRAM, "verdicts": verdicts, "parts": parts}
    draft = out / f"{SUMMARY}.draft"
    draft.write_text(json.dumps(summary, indent=1) + "\n")
    draft.replace(out / SUMMARY)
    (out / "README.md").write_text(readme)
