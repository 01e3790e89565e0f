//! Several real processes: replication, failover and moving data.
//!
//! A paused broker stays in the ISR under `STEADY`, so a test can hold replication at an exact point. A
//! killed one is fenced as soon as its connection closes, whatever the timeouts.

mod acks;
mod cleanup;
mod elections;
mod epochs;
mod faults;
mod greeting;
pub(crate) mod groups;
mod isr;
mod moves;
mod repair;
mod throttles;
mod walkthroughs;

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use crate::common::cluster::Cluster;
use crate::common::{files_under, wait_until};
use crate::wire::batch::{Batch, HEADER_BYTES, noise};
use crate::wire::{OK, PRODUCE, Partition, Topic};

/// No timeout ends within a test, so a busy machine causes no election.
const STEADY: &[&str] = &[
    "broker.session.timeout.ms=600000",
    "replica.lag.time.max.ms=600000",
    "group.initial.rebalance.delay.ms=0",
];
const MIN_ISR_2: (&str, &str) = ("min.insync.replicas", "2");
const UNCLEAN: (&str, &str) = ("unclean.leader.election.enable", "true");

/// Brokers 1 to `count` and a separate controller, with `STEADY` and further settings.
pub(crate) fn steady(count: i32, settings: &[&str]) -> Cluster {
    Cluster::with_controller(&Vec::from_iter(1..=count), &[STEADY, settings].concat())
}

/// Appends one record for each value, with acks=all.
#[track_caller]
fn write(partition: &mut Partition, values: &[&str]) {
    values.iter().for_each(|value| _ = partition.append(&Batch::of(value)));
}

/// The values that a consumer gets from a partition of one-record batches.
#[track_caller]
fn read(partition: &mut Partition) -> Vec<String> {
    // After the header come six bytes of a short record's fields, and after the value its header count.
    let value =
        |batch: Batch| String::from_utf8(batch.0[HEADER_BYTES + 6..batch.0.len() - 1].to_vec()).unwrap();
    partition.read_from(0).into_iter().map(value).collect()
}

/// Appends `count` batches of 16 kB to a partition, and gives them.
#[track_caller]
fn fill(partition: &mut Partition, count: u64) -> Vec<Batch> {
    let batches = Vec::from_iter((0..count).map(|_| Batch::of(noise(fastrand::u64(..), 16_000))));
    for window in batches.chunks(16) {
        window.iter().for_each(|batch| send(partition, batch));
        window.iter().for_each(|_| assert_eq!(partition.produced().error_code, OK));
    }
    batches
}

/// Sends a Produce with acks=all, whose reply `Partition::produced` gives.
fn send(partition: &mut Partition, batch: &Batch) {
    partition.connection.send(PRODUCE, &partition.produce_request(batch));
}

/// Produces with acks=all and gives up soon.
fn produce_within(partition: &mut Partition, batch: &Batch, timeout_ms: i32) -> PartitionProduceResponse {
    partition.connection.send(PRODUCE, &partition.produce_request(batch).with_timeout_ms(timeout_ms));
    partition.produced()
}

/// Appends with acks=1.
#[track_caller]
fn append_to_leader(partition: &mut Partition, batch: &Batch) {
    partition.connection.send(PRODUCE, &partition.produce_request(batch).with_acks(1));
    assert_eq!(partition.produced().error_code, OK);
}

/// Waits until a follower holds as much of a topic as the leader.
#[track_caller]
fn wait_for_copy(cluster: &Cluster, topic: &str, leader: i32, follower: i32) {
    wait_until(&format!("broker {follower} to copy {topic} from broker {leader}"), || {
        cluster.size_bytes(follower, topic) == cluster.size_bytes(leader, topic)
    });
}

fn directory(cluster: &Cluster, broker: i32, topic: &Topic, index: i32) -> PathBuf {
    cluster[broker].data_dir().join(format!("partitions/{}-{index}", URL_SAFE_NO_PAD.encode(topic.id)))
}

fn segments(cluster: &Cluster, broker: i32, topic: &Topic, index: i32) -> Vec<PathBuf> {
    let mut files = files_under(&directory(cluster, broker, topic, index));
    files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    files
}

/// The batches in a stopped broker's segments, which may end in preallocated zeros.
fn stored(cluster: &Cluster, broker: i32, topic: &Topic, index: i32) -> Vec<Batch> {
    let files = segments(cluster, broker, topic, index).into_iter().map(|path| std::fs::read(path).unwrap());
    files
        .flat_map(|bytes| Batch::split(&bytes).into_iter().take_while(|batch| batch.0.len() >= HEADER_BYTES))
        .collect()
}

/// Stops the brokers once all replicas are in sync, and checks that each one's segments hold exactly the
/// bytes that a consumer got.
#[track_caller]
fn assert_identical_replicas(cluster: &mut Cluster, topics: &[&str]) {
    let mut partitions = Vec::new();
    for &topic in topics {
        for (index, placement) in (0..).zip(cluster.wait_until_in_sync(topic)) {
            let mut leader = cluster.leader(topic, index);
            partitions.push((leader.read_from(0), leader, placement.replicas));
        }
    }
    cluster.awake().into_iter().for_each(|broker| cluster.stop(broker));
    for (served, Partition { topic, index, .. }, replicas) in partitions {
        for broker in replicas {
            let stored = stored(cluster, broker, &topic, index);
            let differing = (0..stored.len().max(served.len())).find(|&n| stored.get(n) != served.get(n));
            let differing = differing.map(|n| (n, stored.get(n), served.get(n)));
            assert_eq!(differing, None, "broker {broker}, partition {index} of {}", topic.name);
        }
    }
}
