//! What passes between a partition's leader and a coordinator, as clients and other brokers meet it.

use std::io::Write;

use borsh::BorshSerialize;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest, ProduceRequest};

use super::SETTINGS;
use crate::common::broker::Broker;
use crate::common::{wait_for, wait_until};
use crate::wire::batch::{BASE_SEQUENCE, Batch};
use crate::wire::{Connection, OK, Partition, Producer, Server, Topic, Versions, frame};

fn send(connection: &mut Connection, producer: &Producer, topic: &Topic, batches: &[(i32, &Batch)]) {
    let request =
        topic.produce_request(batches).with_transactional_id(Some(producer.transactional_id.clone()));
    connection.send(producer.versions.produce, &request);
}

/// By partition index.
fn codes(connection: &mut Connection, producer: &Producer) -> Vec<i16> {
    let mut reply = connection.receive::<ProduceRequest>(producer.versions.produce).responses.remove(0);
    reply.partition_responses.sort_by_key(|it| it.index);
    reply.partition_responses.iter().map(|it| it.error_code).collect()
}

#[test]
fn each_partition_of_a_request_is_verified_by_itself_and_all_must_be_of_one_producer() {
    let server = Server::with(SETTINGS);
    let topic = server.topic(4, &[]);
    let [a, b] = topic.neighbours()[..2] else { unreachable!() };
    let (mut added, mut other) = (topic.partition(a), topic.partition(b));
    let mut producer = Producer::new(&server.address, Versions::V1);
    let batch = producer.stamp(&added, Batch::of("x"));
    let strangers = Producer::new(&server.address, Versions::V1).stamp(&other, Batch::of("y"));
    assert_eq!(producer.add_partitions(&topic, &[a]), [OK]);

    send(&mut added.connection, &producer, &topic, &[(a, &batch), (b, &strangers)]);
    assert_eq!(codes(&mut added.connection, &producer), [InvalidProducerIdMapping.code(); 2]);
    send(&mut added.connection, &producer, &topic, &[(a, &batch), (b, &batch)]);
    assert_eq!(codes(&mut added.connection, &producer), [OK, TransactionAbortable.code()]);
    producer.commit();
    assert_eq!((added.settled(), other.end_offset()), (vec!["x".to_owned()], 0));
}

#[test]
fn pipelined_batches_keep_their_order_in_transactions_that_follow_without_a_pause() {
    let server = Server::with(SETTINGS);
    let (topic, mut producer) = (server.topic(2, &[]), Producer::new(&server.address, Versions::V2));
    let mut partitions = [0, 1].map(|index| topic.partition(index));
    let batch = |producer: &Producer, partition: &Partition, value: &str, sequence| {
        producer.stamp(partition, Batch::of(value)).with(BASE_SEQUENCE, sequence)
    };
    let second = batch(&producer, &partitions[0], "second", 1);
    send(&mut partitions[0].connection, &producer, &topic, &[(0, &second)]);
    assert_eq!(codes(&mut partitions[0].connection, &producer), [OutOfOrderSequenceNumber.code()]);

    let mut expected = Vec::new();
    for round in 0..20 {
        let values = [0, 1, 2].map(|sequence| format!("{round}.{sequence}"));
        for partition in &mut partitions {
            // All are sent again if the last transaction takes too long, and then none may have got in.
            wait_for("the batches to be taken", || {
                for (sequence, value) in (0..).zip(&values) {
                    let batch = batch(&producer, partition, value, sequence);
                    send(&mut partition.connection, &producer, &topic, &[(partition.index, &batch)]);
                }
                let codes = [(); 3].map(|()| codes(&mut partition.connection, &producer)[0]);
                assert!(codes == [OK; 3] || codes.contains(&ConcurrentTransactions.code()), "{codes:?}");
                (codes == [OK; 3]).then_some(())
            });
        }
        assert_eq!(producer.end(round % 3 != 0), OK);
        expected.extend(values.into_iter().filter(|_| round % 3 != 0));
    }
    producer.wait_for_state("CompleteCommit");
    partitions.iter_mut().for_each(|partition| assert_eq!(partition.settled(), expected));
}

#[test]
fn a_single_broker_needs_no_way_to_the_address_that_it_advertises() {
    // Clients that go by the second listener are told addresses that work. Brokers would go by the first.
    let mut broker = Broker::prepare(None);
    let (inside, unbound, outside) = (broker.port(2), broker.port(4), broker.address());
    let listeners = format!("listeners=INSIDE://127.0.0.1:{inside},PLAINTEXT://{outside}");
    let advertised = format!("advertised.listeners=INSIDE://127.0.0.1:{unbound},PLAINTEXT://{outside}");
    let protocols = "listener.security.protocol.map=INSIDE:PLAINTEXT,PLAINTEXT:PLAINTEXT";
    broker.restart(
        &[SETTINGS, &[&listeners, &advertised, protocols, "inter.broker.listener.name=INSIDE"]].concat(),
    );

    let topic = Topic::create(&outside, "t", 2, &[]);
    let (mut partitions, mut producer) =
        ([0, 1].map(|index| topic.partition(index)), Producer::new(&outside, Versions::V2));
    partitions.iter_mut().for_each(|partition| _ = producer.write(partition, "x"));
    producer.commit();
    partitions.iter_mut().for_each(|partition| assert_eq!(partition.settled(), ["x"]));
}

#[test]
fn a_shard_that_clients_have_filled_still_gets_its_markers() {
    let broker = Broker::start(&[SETTINGS, &["max.connections=20"]].concat());
    let (topic, producer) =
        (Topic::create(&broker.address(), "t", 2, &[]), Producer::new(&broker.address(), Versions::V2));
    let (coordinator, address) = producer.coordinator();
    let elsewhere = topic.leaders.iter().position(|leader| leader.node != coordinator).unwrap();
    let (mut partition, mut connection) = (topic.partition(elsewhere as i32), Connection::open(&address));
    let batch = producer.stamp(&partition, Batch::of("x"));
    send(&mut partition.connection, &producer, &topic, &[(partition.index, &batch)]);
    assert_eq!(codes(&mut partition.connection, &producer), [OK]);

    let served = || {
        let mut client = Connection::open(&topic.leaders[elsewhere].address);
        client.try_send(0, &ApiVersionsRequest::default()).and_then(|()| client.read_frame()).ok()?;
        Some(client)
    };
    let crowd = Vec::from_iter(std::iter::from_fn(served).take(10));
    assert!(crowd.len() < 10);
    assert_eq!(connection.call(5, &producer.end_request(true)).error_code, OK);
    wait_until("the marker", || partition.stable_offset() == 2);
}

/// Opens a connection as shard 5 of broker `from` would. Gives the version that broker 1 picks, or its refusal.
fn greet(
    address: &str,
    versions: [i16; 2],
    cluster_id: &str,
    from: i32,
) -> (Connection, Result<i16, String>) {
    let hello = borsh::to_vec(&(versions[0], cluster_id, 1i32, from, 5u16)).unwrap();
    let mut connection = Connection::open(address);
    let greeting = frame(&[&10_004i16.to_be_bytes(), &versions[1].to_be_bytes(), &hello]);
    connection.stream.write_all(&greeting).unwrap();
    let welcome = borsh::from_slice(&connection.read_frame().unwrap()).unwrap();
    (connection, welcome)
}

fn cluster_id(broker: &Broker) -> String {
    Connection::open(&broker.address()).call(12, &MetadataRequest::default()).cluster_id.unwrap().to_string()
}

#[test]
fn a_shard_picks_a_version_that_both_speak_or_says_why_it_refuses() {
    let broker = Broker::start(&[]);
    let (address, ours) = (broker.address(), cluster_id(&broker));
    for (versions, cluster_id, from, cause) in [
        ([5, 7], ours.as_str(), 1, "speaks versions 5 to 7"),
        ([0, 0], "another", 1, "of cluster \"another\""),
        ([0, 0], ours.as_str(), 2, "does not know broker 2"),
    ] {
        let (mut connection, welcome) = greet(&address, versions, cluster_id, from);
        assert!(welcome.as_ref().is_err_and(|refusal| refusal.contains(cause)), "{welcome:?}");
        assert!(connection.closes_without_reply());
    }
    for nonsense in [frame(&[b"no call"]), i32::MAX.to_be_bytes().to_vec()] {
        let (mut connection, welcome) = greet(&address, [0, 7], &ours, 1);
        assert_eq!(welcome, Ok(0));
        connection.stream.write_all(&nonsense).unwrap();
        assert!(connection.closes_without_reply());
    }
}

/// Calls for a commit marker, and gives the partition's error code.
fn mark(connection: &mut Connection, producer: &Producer, topic: &Topic, leader_epoch: i32) -> i16 {
    let (marker, is_v2) = ((producer.id, producer.epoch, true, i32::MAX), producer.versions.is_v2());
    let mut call = Vec::new();
    (7u64, 1u8, marker, is_v2, vec![(*topic.id.as_bytes(), 0i32, leader_epoch)])
        .serialize(&mut call)
        .unwrap();
    connection.stream.write_all(&frame(&[&call])).unwrap();
    let (ticket, kind, codes): (u64, u8, Vec<i16>) =
        borsh::from_slice(&connection.read_frame().unwrap()).unwrap();
    assert_eq!((ticket, kind, codes.len()), (7, 1, 1));
    codes[0]
}

#[test]
fn a_marker_that_comes_late_ends_no_transaction() {
    let broker = Broker::start(SETTINGS);
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let (mut partition, leader) = (topic.partition(0), &topic.leaders[0]);
    let [mut old, mut new] = Versions::BOTH.map(|versions| Producer::new(&broker.address(), versions));
    old.write(&mut partition, "old");
    new.write(&mut partition, "new");

    let [mut replaced, mut current] =
        [(); 2].map(|()| greet(&leader.address, [0, 0], &cluster_id(&broker), 1).0);
    assert!(replaced.closes_without_reply());
    assert_eq!(mark(&mut current, &old, &topic, leader.epoch - 1), NotLeaderOrFollower.code());
    // It has the epoch of the open transaction, and so is that of the one before.
    assert_eq!(mark(&mut current, &new, &topic, leader.epoch), InvalidProducerEpoch.code());
    assert_eq!((partition.stable_offset(), partition.end_offset()), (0, 2));
    assert_eq!(mark(&mut current, &old, &topic, leader.epoch), OK);
    assert_eq!(partition.visible(), ["old"]);
}
