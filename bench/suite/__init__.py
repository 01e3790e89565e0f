"""The benchmark suite behind bench/regenerate. docs/benchmark-suite.md describes its method."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class SuiteError(Exception):
    """Ends a run, or the suite, with a message and no traceback."""


# What a broker, a tool or the machine can cause, as opposed to a mistake in the suite.
FAILURES = (SuiteError, OSError, subprocess.CalledProcessError)
