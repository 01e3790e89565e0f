"""What being watched costs: latency with no HTTP server, and with a scraper and an open console."""

import os
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from http.client import HTTPConnection, HTTPException
from itertools import count

from .. import SuiteError, protocol
from ..figures import TITLES, run_of
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import alternating, lineup, take_turns

BARE, WATCHED = "no HTTP", "watched"
METRICS = "/metrics"
# Seconds between two requests: the scraper's, and those of the console's overview.
PERIODS = {METRICS: 1, "/api/v1/activity": 1, "/health/ready": 5, "/api/v1/cluster": 5}
LAGGING = "lagging"

# How long each request took, in seconds, by its path.
Timings = defaultdict[str, list[float]]


def poll(port: int, timings: Timings, stop: threading.Event) -> None:
    # This thread shares the generator's core, and a real scraper does not.
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
    start = time.monotonic()
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for second in count():
            for path in (path for path, period in PERIODS.items() if second % period == 0):
                asked = time.monotonic()
                try:
                    connection.request("GET", path)
                    reply = connection.getresponse()
                    body = reply.read()
                except HTTPException as error:
                    raise SuiteError(f"GET {path} failed: {error!r}") from None
                if reply.status != 200:
                    raise SuiteError(f"GET {path} gave status {reply.status}: {body[:200]!r}")
                timings[path].append(time.monotonic() - asked)
            if stop.wait(start + second + 1 - time.monotonic()):
                return


@contextmanager
def watching(port: int, timings: Timings) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll, port, timings, stop)
        try:
            yield
        finally:
            stop.set()
        polling.result()


def run_once(rig: Rig, turn: Turn) -> Run:
    corelog, is_watched = rig.corelog(turn.broker), turn.case == WATCHED
    port = corelog.port + 1
    corelog.overrides = (f"http.listener=127.0.0.1:{port}" if is_watched else "http.listener=off",)
    timings: Timings = defaultdict(list)
    with corelog.running():
        # So that the scrapes have a lag to measure.
        protocol.create_topic(corelog.port, LAGGING, 16)
        rig.client(corelog, "group", "reset", LAGGING, "--topic", LAGGING, "--to-earliest", "--execute")
        with watching(port, timings) if is_watched else nullcontext():
            result = rig.load(corelog, "latency", turn, duration=milliseconds(rig.options.duration))
        run = run_of(turn, result, corelog)
    if scrapes := timings[METRICS]:
        run.figures.update(scrapes=len(scrapes), scrape_ms=statistics.median(scrapes) * 1e3)
    return run


def measure(rig: Rig) -> list[Run]:
    turns = [turn for case in (BARE, WATCHED) for turn in lineup(rig, case)]
    return take_turns(rig, alternating(rig, turns), run_once)


PART = Part(
    "monitoring",
    "latency with no HTTP server, and with a scrape every second and the requests of the console's overview. "
    "The HTTP thread shares the shard's core.",
    measure,
    TITLES | {"scrapes": "Scrapes", "scrape_ms": "Median scrape, ms"},
    [
        Target(f"{title}, to {BARE}", figure, floor=1.1, of=Source(case=WATCHED), over=Source(case=BARE))
        for title, figure in (("ack p99", "ack_p99_ms"), ("end-to-end p99", "e2e_p99_ms"))
    ],
    brokers=["corelog"],
)
