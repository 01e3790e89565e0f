//! Runs in transactions: on corelog in both protocols, and on a fake broker that has only the original.

use serde_json::json;

use super::common::broker::Broker;
use super::fake_broker::{FakeBroker, Fault};
use super::workdir::{PATIENT, Workdir};
use super::{Run, TWENTY_REQUESTS, with_fault};

impl Run {
    /// Commits, aborts and aborted records.
    fn endings(&self) -> [u64; 3] {
        ["commits", "aborts", "aborted_records"].map(|name| self.number(&format!("/transactions/{name}")))
    }
}

#[test]
fn each_protocol_commits_and_aborts_across_shards_and_only_the_commits_are_read() {
    let broker = Broker::start(&[]);
    // Each producer has 50 requests of 4 records: 16 whole transactions, and one that the end cuts short.
    let load = "transactions --rate 500 --duration 200ms --producers 2 --topics 3 --partitions 3 \
        --batches-per-request 2 --records-per-batch 2 --commit-every 12 --abort-share 0.25";
    for (flags, protocol) in [("", 2), ("--transaction-protocol 1 --compression lz4", 1)] {
        let run = Run::against(&broker.address(), &format!("{load} {flags}")).exits_with(0);
        assert_eq!(run.number("/transactions/protocol"), protocol);
        assert_eq!(run.endings(), [26, 8, 96]);
        assert_eq!(
            [run.number("/totals/acknowledged_records"), run.number("/totals/read_records")],
            [400, 304]
        );
        assert_eq!([run.number("/latency_ns/commit/count"), run.number("/latency_ns/e2e/count")], [26, 304]);
        assert_eq!(run.number("/errors/untimed_records"), 0);
        run.says("Commits a second");
    }
}

#[test]
fn a_broker_without_the_second_protocol_gets_the_original_and_prompt_retries() {
    let run = with_fault(Fault::None, "--commit-every 6").exits_with(0);
    run.read_back(60);
    assert_eq!(
        [run.number("/transactions/protocol"), run.number("/transactions/concurrent_retries")],
        [1, 9]
    );
    assert!(!run.is_marked("retried"));
    with_fault(Fault::None, "--commit-every 6 --transaction-protocol 2")
        .exits_with(1)
        .says("has not finalized transaction.version 2");
}

#[test]
fn an_aborted_record_that_is_read_or_a_committed_one_that_is_not_fails_the_run() {
    let run = with_fault(Fault::None, "--commit-every 6 --abort-share 0.5").exits_with(3);
    assert_eq!((run.integrity(), run.number("/errors/aborted_but_read")), ([0; 4], 30));
    run.says("30 aborted but read");
    assert_eq!(with_fault(Fault::Lose, "--commit-every 6").exits_with(3).integrity(), [3, 0, 0, 0]);
}

#[test]
fn a_coordinator_that_dies_is_followed() {
    let broker = FakeBroker::start(Fault::Crash);
    let flags = format!("{TWENTY_REQUESTS} --commit-every 6 --in-flight 1");
    let run = Run::against(&broker.address(), &flags).exits_with(0);
    run.read_back(60);
    assert_eq!(run.endings(), [10, 0, 0]);
    assert!(run.is_marked("retried"));
}

#[test]
fn transactions_outlast_a_restart_of_corelog() {
    let mut broker = Broker::start(&[]);
    // On a machine so slow that the run ended before the kill, a longer one is tried.
    let met_the_restart = [1, 4, 16].into_iter().any(|seconds| {
        let flags = format!("transactions --rate 160 --duration {seconds}s --abort-share 0.5 --keep-topic");
        let mut run = Run::against(&broker.address(), &flags);
        run.await_measuring();
        broker.kill();
        broker.restart(&[]);
        let run = run.exits_with(0);
        assert_eq!(run.number("/totals/read_records"), 800 * seconds);
        run.is_marked("retried")
    });
    assert!(met_the_restart);
}

#[test]
fn commits_are_merged_and_compared() {
    let dir = Workdir::new();
    for name in ["a", "b"] {
        let address = FakeBroker::start(Fault::None).address();
        let flags = format!("--bootstrap-server {address} --out {name} --commit-every 6");
        dir.bench(&format!("run {TWENTY_REQUESTS} {flags} {PATIENT}"), 0);
    }
    let mut second = dir.json("b/result.json");
    second["started_unix_ms"] = dir.json("a/result.json")["started_unix_ms"].clone();
    std::fs::write(dir.path("b/result.json"), second.to_string()).unwrap();

    dir.bench("merge a b --out both", 0).says("20 transactions were committed");
    let both = dir.json("both/result.json");
    assert_eq!(
        json!(["commit", "transaction"].map(|name| &both["latency_ns"][name]["count"])),
        json!([20, 20])
    );
    dir.bench("compare a both --html page.html", 0).says("Commits a second").says("Commit p99, ms");
    assert!(std::fs::read_to_string(dir.path("page.html")).unwrap().contains("a commit every 6 records"));
}
