"""What being watched costs: latency in seconds with a scraper and an open console, and in those between.

The p99 of two runs differs by much more than this cost, so both sides come from one run.
"""

import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from .. import SuiteError, protocol
from ..figures import TITLES, ack_p99s_ms, run_of
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import alternating, lineup, take_turns

METRICS = "/metrics"
# Watched seconds between two requests: the scraper's, and those of the console's overview.
PERIODS = {METRICS: 1, "/api/v1/activity": 1, "/health/ready": 5, "/api/v1/cluster": 5}
# So that the requests and what they delay fall within their second.
INTO_SECOND = 0.3
LAGGING = "lagging"


def get(connection: HTTPConnection, path: str) -> float:
    """Gives how many seconds it took."""
    asked = time.monotonic()
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        body = reply.read()
    except HTTPException as error:
        raise SuiteError(f"GET {path} failed: {error!r}") from None
    if reply.status != 200:
        raise SuiteError(f"GET {path} gave status {reply.status}: {body[:200]!r}")
    return time.monotonic() - asked


def watch(port: int, start: float, seconds: range) -> list[float]:
    """Gives how long each scrape took."""
    # This thread shares the generator's core, and a real scraper does not.
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
    scrapes = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for number, second in enumerate(seconds):
            time.sleep(max(0, start + second + INTO_SECOND - time.monotonic()))
            took = {path: get(connection, path) for path, period in PERIODS.items() if number % period == 0}
            scrapes.append(took[METRICS])
    return scrapes


def run_once(rig: Rig, turn: Turn) -> Run:
    corelog, length = rig.corelog(turn.broker), 2 * max(1, round(rig.options.duration))
    port, watched, unwatched = corelog.port + 1, range(0, length, 2), range(1, length, 2)
    corelog.overrides = (f"http.listener=127.0.0.1:{port}",)
    with corelog.running(), ThreadPoolExecutor(1) as pool:
        # So that the scrapes have a lag to measure.
        protocol.create_topic(corelog.port, LAGGING, 16)
        rig.client(corelog, "group", "reset", LAGGING, "--topic", LAGGING, "--to-earliest", "--execute")
        watching = []
        hooks = {"measuring": lambda: watching.append(pool.submit(watch, port, time.monotonic(), watched))}
        result = rig.load(corelog, "latency", turn, hooks, duration=milliseconds(length))
        scrapes = watching[0].result()
        watched_ms, unwatched_ms = ack_p99s_ms(rig.directory_of(turn), [watched, unwatched])
        figures = {"watched_p99_ms": watched_ms, "unwatched_p99_ms": unwatched_ms}
        scrape_ms = statistics.median(scrapes) * 1e3
        return run_of(turn, result, corelog, **figures, scrapes=len(scrapes), scrape_ms=scrape_ms)


def measure(rig: Rig) -> list[Run]:
    return take_turns(rig, alternating(rig, lineup(rig)), run_once)


PART = Part(
    "monitoring",
    "latency, in which every other second has a scrape and the requests of the console's overview. "
    "The HTTP thread shares the shard's core.",
    measure,
    {
        "watched_p99_ms": "Ack p99 of watched seconds, ms",
        "unwatched_p99_ms": "Ack p99 of the others, ms",
        "scrapes": "Scrapes",
        "scrape_ms": "Median scrape, ms",
    }
    | TITLES,
    [
        Target(
            "ack p99 of watched seconds, to the others",
            "watched_p99_ms",
            floor=1.1,
            over=Source(figure="unwatched_p99_ms"),
        )
    ],
    brokers=["corelog"],
)
