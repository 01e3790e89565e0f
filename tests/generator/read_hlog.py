"""Merges an interval log with PyPI's hdrhistogram, and prints its values and their counts as JSON."""

import json
import sys

from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

HOUR_NS = 3_600_000_000_000

total = HdrHistogram(1, HOUR_NS, 3)
reader = HistogramLogReader(sys.argv[1], total)
while interval := reader.get_next_interval_histogram():
    total.add(interval)
steps = total.get_recorded_iterator()
json.dump([(step.value_iterated_to, step.count_at_value_iterated_to) for step in steps], sys.stdout)
