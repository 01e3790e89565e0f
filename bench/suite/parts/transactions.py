"""Commits a second, in both protocols."""

from dataclasses import replace

from ..brokers import Broker
from ..figures import TITLES, run_of
from ..model import Part, Run, Source, Target, Turn
from ..rig import Rig, milliseconds
from ..rounds import alternating, lineup, serving, take_turns

# In the second protocol, Kafka sleeps for add.partitions.to.txn.retry.backoff.ms when a Produce meets the
# last transaction still ending. In the original the client chooses the pause, which shows Kafka's own work.
ORIGINAL, SPREAD = "original protocol", "original, ten partitions"
CASES: dict[str, dict[str, int]] = {
    "": {"transaction_protocol": 2},
    ORIGINAL: {"transaction_protocol": 1},
    SPREAD: {"transaction_protocol": 1, "records_per_batch": 1, "batches_per_request": 10},
}


def measure(rig: Rig) -> list[Run]:
    turns = [turn for case in CASES for turn in lineup(rig, case)]
    return take_turns(rig, alternating(rig, turns), run_once)


def warm(rig: Rig, kafka: Broker) -> None:
    """The JVM's warm-up left its transactions cold. A Kafka that sleeps warms slowly, so the second
    protocol gets more producers."""
    duration = milliseconds(rig.options.kafka_warmup / len(CASES))
    for case, flags in CASES.items():
        producers = None if case else 128
        rig.load(
            kafka, "transactions", None, None, warmup="0s", duration=duration, producers=producers, **flags
        )


def run_once(rig: Rig, turn: Turn) -> Run:
    with serving(rig, turn.broker) as broker:
        if turn == Turn("kafka", round=1):
            warm(rig, broker)
        result = rig.load(broker, "transactions", turn, None, **CASES[turn.case])
        counts, cores = result["transactions"], result["usage"]["broker_cores"]
        figures = {
            "commits_per_second": counts["commits_per_second"],
            **{
                f"{series}_{percentile}_ms": result["latency_ns"][series][percentile] / 1e6
                for series in ("transaction", "commit")
                for percentile in ("p50", "p99")
            },
            "broker_cores": cores,
            "commit_cpu_microseconds": 1e6 * cores / max(1, counts["commits_per_second"]),
            "retries_per_commit": counts["concurrent_retries"] / max(1, counts["commits"]),
        }
        return run_of(turn, result, broker, **figures)


COMMITS = Target("commits a second", "commits_per_second", floor=1, goal=3, higher_is_better=True)
PART = Part(
    "transactions",
    "8 producers commit every 10 records, in KIP-890's protocol unless a column says otherwise. There Kafka "
    "sleeps 20 ms (`add.partitions.to.txn.retry.backoff.ms`) whenever a transaction meets the last one still "
    "ending. In the original protocol the generator asks again after 1 ms, so those columns show its work.",
    measure,
    {
        "commits_per_second": "Commits a second",
        "transaction_p50_ms": "Whole transaction p50, ms",
        "transaction_p99_ms": "Whole transaction p99, ms",
        "commit_p50_ms": "Commit p50, ms",
        "commit_p99_ms": "Commit p99, ms",
        **{name: TITLES[name] for name in ("ack_p50_ms", "e2e_p50_ms", "e2e_p99_ms")},
        "broker_cores": "CPU of the broker's process, cores",
        "commit_cpu_microseconds": "CPU of the broker's process, µs a commit",
        "retries_per_commit": "CONCURRENT_TRANSACTIONS for each commit",
    },
    [
        COMMITS,
        *(
            replace(
                COMMITS, title=f"{COMMITS.title}, {case}", of=Source(case=case), over=Source("kafka", case)
            )
            for case in (ORIGINAL, SPREAD)
        ),
    ],
)
