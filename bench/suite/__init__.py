"""The benchmark suite behind bench/regenerate. docs/load-generator.md describes its method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class SuiteError(Exception):
    """Ends the suite with a message, and no traceback."""
