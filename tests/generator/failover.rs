//! Runs whose leaders move, die or refuse for a while.

use serde_json::json;

use super::common::broker::Broker;
use super::fake_broker::{FakeBroker, Fault, OUTAGE};
use super::{Run, TWENTY_REQUESTS, with_fault};

const REPLICATED: &str = "--replication-factor 2";
/// The first batch is known to be acknowledged before the second, which meets the fault, is sent.
const ONE_AT_A_TIME: &str = "--replication-factor 2 --in-flight 1";

impl Run {
    #[track_caller]
    pub(super) fn read_back(&self, records: u64) {
        let totals = ["acknowledged", "read"].map(|name| self.number(&format!("/totals/{name}_records")));
        assert_eq!(totals, [records; 2]);
    }

    fn gap_ms(&self) -> u128 {
        self.number("/longest_gap/milliseconds").into()
    }
}

#[test]
fn a_replicated_topic_gets_its_min_isr_and_idempotent_producers() {
    let broker = FakeBroker::start(Fault::None);
    let flags = format!("--rate 100 --duration 200ms --producers 3 {REPLICATED} --min-isr 2");
    let run = Run::against(&format!("{0},{0}", broker.address()), &flags).exits_with(0);
    assert_eq!(broker.state().replication_factor, 2);
    assert_eq!(broker.state().topic_configs, [("min.insync.replicas".into(), "2".into())]);
    assert_eq!(broker.state().producer_ids, 3);
    assert!(!run.is_marked("retried"));
}

#[test]
fn the_partitions_of_a_dead_bootstrap_node_are_followed_without_a_duplicate() {
    let broker = FakeBroker::start(Fault::Crash);
    let run = Run::against(&broker.address(), &format!("{TWENTY_REQUESTS} {ONE_AT_A_TIME}")).exits_with(0);
    run.read_back(60);
    assert_eq!(run.number("/latency_ns/ack/count"), 20, "a request is timed once, however often it is sent");
    assert_eq!(run.number("/errors/leader_changes"), 1);
    assert!(run.number("/errors/retried/unanswered_batches") > 0 && run.is_marked("retried"));
    assert!(run.gap_ms() >= OUTAGE.as_millis());
    assert_eq!(broker.state().topic, None, "the surviving node was asked to delete the topic");
}

#[test]
fn a_new_leader_that_stores_a_repeated_batch_again_fails_the_run() {
    let run = with_fault(Fault::CrashAndForgetProducers, ONE_AT_A_TIME).exits_with(3);
    assert_eq!(run.integrity(), [0, 3, 0, 0]);
}

#[test]
fn a_new_leader_without_an_acknowledged_batch_fails_the_run() {
    let run = with_fault(Fault::CrashAndForgetBatches, ONE_AT_A_TIME).exits_with(1);
    run.says("OutOfOrderSequenceNumber [45], which cannot be retried");
}

#[test]
fn a_request_is_split_when_one_of_its_partitions_moves() {
    let flags = "--rate 1000 --duration 200ms --producers 1 --partitions 6 --batches-per-request 2 \
        --records-per-batch 1 --idempotent true";
    let run = Run::against(&FakeBroker::start(Fault::HandOver).address(), flags).exits_with(0);
    run.read_back(400);
    assert_eq!(run.number("/errors/leader_changes"), 1);
    assert!(run.number("/errors/retried/batches/NotLeaderOrFollower [6]") > 0);
}

#[test]
fn healthy_partitions_do_not_hide_the_gap_of_one_that_refuses_for_a_while() {
    let flags = format!("--rate 200 --duration 1s --producers 1 --partitions 2 {ONE_AT_A_TIME}");
    let run = Run::against(&FakeBroker::start(Fault::TooFewReplicas).address(), &flags).exits_with(0);
    run.read_back(1600);
    assert!(run.gap_ms() >= OUTAGE.as_millis());
    assert!(run.number("/errors/retried/batches/NotEnoughReplicas [19]") > 0);
}

#[test]
fn batches_that_overtake_a_failed_one_are_sent_again_behind_it() {
    // All ten are due at once, so four are behind the second when it is refused.
    let flags = "--rate 10000000 --max-bytes 11KB --producers 1 --partitions 1 --records-per-batch 1 \
        --idempotent true";
    let run = Run::against(&FakeBroker::start(Fault::Refuse).address(), flags).exits_with(0);
    run.read_back(10);
    assert_eq!(run.number("/errors/retried/batches/KafkaStorageError [56]"), 1);
    assert!(run.number("/errors/retried/batches/OutOfOrderSequenceNumber [45]") >= 3);
    assert_eq!(run.result()["errors"]["refused_batches"], json!({}));
}

#[test]
fn silent_connections_are_replaced_until_the_timeout_ends_the_run() {
    let run = with_fault(Fault::Hang, &format!("{REPLICATED} --timeout 15s")).exits_with(1);
    run.says("not acknowledged within --timeout");
    assert!(run.number("/errors/retried/failed_connections") >= 2);
    assert!(run.gap_ms() >= 15_000, "a gap that never ends counts until the run does");
}

#[test]
fn ten_thousand_partitions_are_created_in_steps_and_followed() {
    let flags = format!(
        "--rate 1000 --duration 60ms --producers 1 --partitions 10000 --batches-per-request 1000 \
         --records-per-batch 1 --record-bytes 24 {REPLICATED}"
    );
    let run = Run::against(&FakeBroker::start(Fault::Crash).address(), &flags).exits_with(0);
    run.read_back(60_000);
    assert_eq!(run.number("/errors/leader_changes"), 5000);
}

#[test]
fn idempotent_producers_outlast_a_restart_of_corelog() {
    let mut broker = Broker::start(&[]);
    // On a machine so slow that the run ended before the kill, a longer one is tried.
    let met_the_restart = [2, 8, 32].into_iter().any(|seconds| {
        let flags = format!("quiet --rate 200 --duration {seconds}s --idempotent true --keep-topic");
        let mut run = Run::against(&broker.address(), &flags);
        run.await_measuring();
        broker.kill();
        broker.restart(&[]);
        let run = run.exits_with(0);
        run.read_back(200 * seconds);
        run.is_marked("retried")
    });
    assert!(met_the_restart);
}
