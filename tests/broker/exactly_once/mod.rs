//! Exactly once with stock clients, Kafka's tools, Kafka Streams and Kafka Connect.
//!
//! A kill is aimed: the client is stopped with SIGSTOP at a moment when the brokers say that it has a
//! transaction open with records in it.

mod clients;
mod connect;
mod copier;
mod streams;
mod tools;

use std::process::Command;

use kafka_protocol::messages::{ListTransactionsRequest, MetadataRequest};

use crate::cluster::steady;
use crate::common::background::Program;
use crate::common::cluster::Cluster;
use crate::common::programs::{command, output};
use crate::common::{wait_for, wait_until};
use crate::wire::{Connection, Partition, Topic};

const STATE_TOPIC: &str = "__transaction_state";
/// So that no test waits for what it does not test. A reference Kafka needs them too.
const SETTINGS: &[&str] = &["group.initial.rebalance.delay.ms=0", "group.consumer.heartbeat.interval.ms=200"];

/// Every topic has three replicas, and leaders change only when the test says so.
fn three_brokers() -> Cluster {
    let settings = [
        "default.replication.factor=3",
        "min.insync.replicas=2",
        "offsets.topic.num.partitions=3",
        "transaction.state.log.num.partitions=6",
        "auto.leader.rebalance.enable=false",
    ];
    steady(3, &settings)
}

/// A read_committed consumer that prints a line in kcat's format for each record, from the start.
fn reader(servers: &str, topic: &str, format: &str) -> Command {
    let mut kcat = command("kcat");
    kcat.args(["-C", "-q", "-u", "-E", "-b", servers, "-t", topic, "-f", &format!("{format}\n")]);
    for setting in ["isolation.level=read_committed", "fetch.wait.max.ms=50", "reconnect.backoff.max.ms=200"]
    {
        kcat.args(["-X", setting]);
    }
    kcat
}

/// The values that a new read_committed consumer gets from each partition.
fn read_committed(topic: &Topic) -> Vec<Vec<String>> {
    let mut values = vec![Vec::new(); topic.leaders.len()];
    for line in output(reader(&topic.leaders[0].address, &topic.name, "%p %s").arg("-e")).lines() {
        let (index, value) = line.split_once(' ').unwrap();
        values[index.parse::<usize>().unwrap()].push(value.to_owned());
    }
    values
}

/// Fails at the first value that is not its own position, without printing thousands of others.
#[track_caller]
fn assert_counts_up(values: &[impl AsRef<str>], count: usize) {
    let wrong = values.iter().map(AsRef::as_ref).enumerate().find(|(n, value)| *value != n.to_string());
    assert_eq!((wrong, values.len()), (None, count), "a number is lost, doubled or out of order");
}

/// Whether the partition has records that wait for the end of a transaction.
fn is_unstable(partition: &mut Partition) -> bool {
    let end = partition.end_offset();
    partition.stable_offset() < end
}

/// An acknowledged commit or abort reaches the partitions a moment later.
#[track_caller]
fn wait_until_stable(topic: &Topic) {
    for index in 0..topic.leaders.len() {
        let mut partition = topic.partition(index as i32);
        wait_until("every transaction to end", || !is_unstable(&mut partition));
    }
}

/// The broker that coordinates an open transaction whose id starts with `prefix`.
fn coordinator_of_open(server: &str, prefix: &str) -> Option<i32> {
    let nodes = Connection::open(server).call(12, &MetadataRequest::default().with_topics(Some(Vec::new())));
    let request = ListTransactionsRequest::default().with_state_filters(vec!["Ongoing".into()]);
    nodes.brokers.iter().find_map(|node| {
        let address = format!("{}:{}", node.host, node.port);
        let open = Connection::open(&address).call(0, &request).transaction_states;
        let is_there = open.iter().any(|transaction| transaction.transactional_id.starts_with(prefix));
        is_there.then_some(node.node_id.0 % 10_000)
    })
}

/// One attempt to leave a client paused inside a transaction that has records in the partition. It gives
/// the broker that coordinates the transaction.
fn try_to_catch(client: &mut Program, id_prefix: &str, partition: &mut Partition) -> Option<i32> {
    if !is_unstable(partition) {
        return None;
    }
    client.pause();
    let server = &partition.topic.leaders[partition.index as usize].address;
    let coordinator = coordinator_of_open(server, id_prefix).filter(|_| is_unstable(partition));
    if coordinator.is_none() {
        client.resume();
    }
    coordinator
}

/// Tries until it has caught the client, which `feed` keeps at work.
#[track_caller]
fn catch(client: &mut Program, id_prefix: &str, partition: &mut Partition, mut feed: impl FnMut()) -> i32 {
    wait_for("a client to be inside a transaction", || {
        client.assert_running();
        feed();
        try_to_catch(client, id_prefix, partition)
    })
}
