"""merged_p99.py LOG FIRST:END:STEP...: the p99 of an interval log in each range of seconds, or 0 if empty.

It is a program of its own because it needs PyPI's hdrhistogram, and the suite only the standard library.
"""

import sys
from pathlib import Path

from hdrh.histogram import HdrHistogram  # type: ignore[import-not-found]

DAY_NS = 86_400 * 10**9

log, *stretches = sys.argv[1:]
intervals = [line.split(",") for line in Path(log).read_text().splitlines() if line[:1].isdigit()]
for stretch in stretches:
    seconds = range(*map(int, stretch.split(":")))
    merged = HdrHistogram(1, DAY_NS, 3)
    for start, _length, _highest, encoded in intervals:
        if round(float(start)) in seconds:
            merged.decode_and_add(encoded)
    print(merged.get_value_at_percentile(99))
