//! The limits of requests, of their replies, and of what a partition remembers.

use std::io::Write;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;

use super::{accepted, closed, refused, report};
use crate::common::broker::{Broker, MEMORY_BYTES};
use crate::common::secured::{SSL, Secured};
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, FETCH, OK, PRODUCE, Topic, frame, header, name, request_bytes};

const EXPLAIN_RETENTION: i16 = 10_000;
const MOVE_REPLICAS: i16 = 10_003;

#[test]
#[ignore = "for tests/limits/run"]
fn a_small_shard_takes_only_the_connections_that_fit_in_its_memory() {
    let broker = Broker::start(&[]);
    let mut open = Vec::from_iter((0..2048).map(|_| Connection::open(&broker.address())));
    let hello = ApiVersionsRequest::default();
    open.iter_mut().for_each(|connection| accepted(connection.call(0, &hello)));
    closed("connection 2,049", &broker, "raise max.connections", &request_bytes(0, 1, &hello));
}

#[test]
fn a_request_beyond_a_limit_closes_its_connection() {
    let broker = Broker::start(&["memory=600M"]);
    let metadata = |count: i32, rest: usize| frame(&[&header(3, 1), &count.to_be_bytes(), &vec![0; rest]]);
    closed("a body of 32 MiB", &broker, "only Produce may exceed 33554432", &metadata(0, 32 << 20));
    closed("250,001 elements", &broker, "more than 250000", &metadata(250_001, 500_002));
    let find = FindCoordinatorRequest::default().with_key("k".repeat(32_768).into());
    closed("a string of 32,768 bytes", &broker, "more than 32767 bytes", &request_bytes(3, 1, &find));
    let explain = frame(&[&header(EXPLAIN_RETENTION, 0), b"\0\x01t", &10_001i32.to_be_bytes(), &[0; 40_004]]);
    closed("10,001 partitions to explain", &broker, "more than 10,000 partitions", &explain);

    // Ten zeros are an order to cancel a move.
    let moves =
        |count: u32| frame(&[&header(MOVE_REPLICAS, 0), &count.to_le_bytes(), &vec![0; 10 * count as usize]]);
    closed("moves of over 1 MiB", &broker, "1 MiB", &moves(110_000));
    let (began, mut connection) = (Instant::now(), Connection::open(&broker.address()));
    connection.write_all(&moves(2001)).unwrap();
    let reply = connection.read_frame().unwrap();
    let message = String::from_utf8_lossy(&reply[11..]);
    assert_eq!(reply[5..7], PolicyViolation.code().to_le_bytes(), "{message}");
    report("2,001 moves", began, &format!("PolicyViolation {message}"));
}

#[test]
fn an_endless_tls_handshake_is_ended() {
    let broker = Secured::start(SSL, &[]);
    // A greeting that claims 65,000 bytes, in records of one.
    let greeting = [1, 0, 0xfd, 0xe8].into_iter().chain([0; 60_000]);
    let records = Vec::from_iter(greeting.flat_map(|byte| [22, 3, 1, 0, 1, byte]));
    closed("a handshake of 360 kB", &broker, "its TLS handshake failed", &records);
}

#[test]
fn a_fetch_gets_a_limited_reply_and_goes_on_without_a_session() {
    let broker = Broker::start(&["max.incremental.fetch.session.cache.slots=4"]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    (0..3).for_each(|n| assert_eq!(partition.append(&Batch::of(noise(1, 1_000_000))), n));
    let mut request = partition.fetch_request(0);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    partition.connection.send(FETCH, &request);
    let batches = Batch::split(&partition.fetched().records.unwrap());
    assert_eq!(batches.len() as u64, MEMORY_BYTES / 2 / 32 / 1_000_000);

    let opening = partition.fetch_request(3).with_session_epoch(0);
    let replies = [(); 5].map(|()| partition.connection.call(FETCH, &opening));
    accepted(&replies);
    assert!(replies[0].session_id != 0 && replies[4].session_id == 0, "{replies:?}");
}

#[test]
#[ignore = "for tests/limits/run"]
fn an_endless_wait_ends() {
    let broker = Broker::start(&[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    let (began, request) = (Instant::now(), partition.fetch_request(0).with_min_bytes(1));
    accepted(partition.connection.call(FETCH, &request.with_max_wait_ms(i32::MAX)));
    assert!(began.elapsed() >= Duration::from_secs(30));
    report("a Fetch that would wait 24 days", began, "answered");
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_shard_full_of_producers_takes_no_new_one_and_describes_them_in_part() {
    let broker = Broker::start(&["shards=1"]);
    let topic = Topic::create(&broker.address(), "t", 100, &[]);
    let (mut connection, plain) = (topic.partition(0).connection, Batch::of("x"));
    let mut write = |producer: i64, sequence| {
        let batch = plain.clone().by(producer, 0, sequence);
        let request = topic.produce_request(&Vec::from_iter((0..100).map(|index| (index, &batch))));
        connection.call(PRODUCE, &request).responses.remove(0).partition_responses
    };
    let full = (0..1000).find(|&producer| write(producer, 0).iter().any(|it| it.error_code != OK)).unwrap();
    let mut partition = topic.partition(0);
    let what = format!("producer and partition {}", full * 100);
    refused(&what, KafkaStorageError, "", || partition.produce(&plain.clone().by(full + 1, 0, 0)));
    topic.partition(0).append(&plain.clone().by(0, 0, 1));

    let asked = TopicRequest::default().with_name(name("t")).with_partition_indexes(vec![0; 5000]);
    let request = DescribeProducersRequest::default().with_topics(vec![asked]);
    let describe = || Connection::open(&broker.address()).call(0, &request).topics[0].partitions.pop();
    refused("over 250,000 producers to describe", InvalidRequest, "ask for fewer partitions", describe);
}
