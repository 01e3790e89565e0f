//! Quotas on a real broker. The rates are so low that each debt lasts for minutes, which no load on the machine
//! blurs. The simulation checks their accuracy.

use std::io::ErrorKind;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::rig::*;
use crate::common::PATIENCE;
use crate::common::broker::Broker;
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, FETCH, OK, PRODUCE, Partition, Topic, creatable, name};

const PRODUCER: &str = "producer_byte_rate";
const CONSUMER: &str = "consumer_byte_rate";
const MUTATIONS: &str = "controller_mutation_rate";
/// That of every `Connection`.
const OUR_ID: (&str, Option<&str>) = ("client-id", Some("test"));
const EXCEEDED: i16 = 89;

/// An entity's part without a name is the default. No rate removes the quota.
fn set_quota(connection: &mut Connection, entity: &[(&str, Option<&str>)], key: &str, rate: Option<f64>) {
    let part = |&(kind, own): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(name(kind).0).with_entity_name(own.map(|own| name(own).0))
    };
    let change =
        OpData::default().with_key(name(key).0).with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    let entry = EntryData::default().with_entity(entity.iter().map(part).collect()).with_ops(vec![change]);
    let reply = connection.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]));
    assert_eq!(reply.entries[0].error_code, OK, "{reply:?}");
}

/// Produces 100 kB, which must be accepted, and gives the pause in units of 1,000 s.
fn produce(partition: &mut Partition) -> f64 {
    let reply = partition.connection.call(PRODUCE, &partition.produce_request(&Batch::of(noise(0, 100_000))));
    assert_eq!(reply.responses[0].partition_responses[0].error_code, OK);
    kiloseconds(reply.throttle_time_ms)
}

fn kiloseconds(throttle_time_ms: i32) -> f64 {
    (f64::from(throttle_time_ms) / 1e6).round()
}

/// Sends a request, and checks that it gets no answer for now.
#[track_caller]
fn assert_muted(connection: &mut Connection) {
    connection.send(3, &ApiVersionsRequest::default());
    connection.stream.set_read_timeout(Some(Duration::from_millis(600))).unwrap();
    assert_eq!(connection.stream.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    connection.stream.set_read_timeout(Some(PATIENCE)).unwrap();
}

#[test]
fn a_producer_over_its_quota_is_told_and_muted_until_the_quota_goes() {
    let broker = Broker::start(&[]);
    let mut admin = Connection::open(&broker.address());
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    set_quota(&mut admin, &[("client-id", Some("another"))], PRODUCER, Some(100.0));
    assert_eq!(produce(&mut partition), 0.0);
    set_quota(&mut admin, &[OUR_ID], PRODUCER, Some(100.0));
    assert_eq!(produce(&mut partition), 1.0);
    // A change to other quotas frees nobody.
    set_quota(&mut admin, &[OUR_ID], CONSUMER, Some(1e9));
    assert_muted(&mut partition.connection);
    set_quota(&mut admin, &[OUR_ID], PRODUCER, None);
    partition.connection.receive::<ApiVersionsRequest>(3);
    assert_eq!(produce(&mut partition), 0.0);
}

#[test]
fn a_producer_that_asks_for_no_reply_is_muted_too_and_does_not_hold_up_a_stop() {
    let mut broker = Broker::start(&[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    set_quota(&mut partition.connection, &[("client-id", None)], PRODUCER, Some(100.0));
    let request = partition.produce_request(&Batch::of(noise(0, 100_000))).with_acks(0);
    partition.connection.send_one_way(PRODUCE, &request);
    assert_muted(&mut partition.connection);
    broker.stop();
}

#[test]
fn shards_share_a_budget_and_the_most_specific_quota_counts() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    let _acting = broker.admin().act();
    let (mut admin, topic) =
        (Connection::open(&broker.address()), Topic::create(&broker.address(), "t", 2, &[]));
    assert_ne!(topic.leaders[0].node, topic.leaders[1].node);
    let pause_of = |user: &str, index: i32| {
        let _acting = broker.user(user).act();
        produce(&mut topic.partition(index))
    };
    set_quota(&mut admin, &[OUR_ID], PRODUCER, Some(100.0));
    assert_eq!([pause_of("alice", 0), pause_of("bob", 1), pause_of("alice", 1)], [1.0, 2.0, 3.0]);
    set_quota(&mut admin, &[("user", None)], PRODUCER, Some(10.0));
    assert_eq!([pause_of("alice", 0), pause_of("bob", 1), pause_of("alice", 1)], [10.0, 10.0, 20.0]);
    set_quota(&mut admin, &[("user", Some("alice"))], PRODUCER, Some(50.0));
    assert_eq!([pause_of("alice", 0), pause_of("bob", 0)], [2.0, 20.0]);
    set_quota(&mut admin, &[("user", Some("alice")), OUR_ID], PRODUCER, Some(1e9));
    assert_eq!(pause_of("alice", 0), 0.0);
}

#[test]
fn a_consumer_gets_one_batch_beyond_its_quota_and_no_more_by_reconnecting() {
    let broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let mut first = topic.partition(0);
    (0..3).for_each(|_| assert_eq!(produce(&mut first), 0.0));
    set_quota(&mut first.connection, &[OUR_ID], CONSUMER, Some(100.0));
    let fetch = |partition: &mut Partition| {
        let reply = partition.connection.call(FETCH, &partition.fetch_request(0));
        let data = &reply.responses[0].partitions[0];
        assert_eq!((data.error_code, data.high_watermark), (OK, 3));
        (Batch::split(data.records.as_deref().unwrap_or_default()).len(), kiloseconds(reply.throttle_time_ms))
    };
    assert_eq!(fetch(&mut first), (1, 1.0));
    assert_muted(&mut first.connection);
    assert_eq!(fetch(&mut topic.partition(0)), (0, 1.0));
    assert_eq!(produce(&mut topic.partition(0)), 0.0);
}

#[test]
fn mutations_beyond_the_quota_are_refused() {
    let broker = Broker::start(&[]);
    let connect = || Connection::open(&broker.address());
    Topic::create(&broker.address(), "old", 1, &[]);
    set_quota(&mut connect(), &[OUR_ID], MUTATIONS, Some(0.001));
    let create = |topics: &[(&str, i32)], validate_only| {
        let topics = topics.iter().map(|&(topic, partitions)| creatable(topic, partitions, &[])).collect();
        let request = CreateTopicsRequest::default().with_topics(topics).with_validate_only(validate_only);
        let reply = connect().call(7, &request);
        (
            Vec::from_iter(reply.topics.iter().map(|topic| topic.error_code)),
            kiloseconds(reply.throttle_time_ms),
        )
    };
    // Neither a trial nor a failure costs anything.
    assert_eq!(create(&[("a", 3)], true), (vec![OK], 0.0));
    assert_eq!(create(&[("not a name", 3)], false), (vec![ResponseError::InvalidTopicException.code()], 0.0));
    assert_eq!(create(&[("a", 3), ("b", 1)], false), (vec![OK, EXCEEDED], 3.0));
    assert_eq!(create(&[("old", 1)], false), (vec![ResponseError::TopicAlreadyExists.code()], 0.0));

    let growth = CreatePartitionsTopic::default().with_name(name("old")).with_count(2).with_assignments(None);
    let reply = connect().call(3, &CreatePartitionsRequest::default().with_topics(vec![growth]));
    assert_eq!((reply.results[0].error_code, kiloseconds(reply.throttle_time_ms)), (EXCEEDED, 3.0));
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![name("a")]);
    let reply = connect().call(5, &deletion);
    assert_eq!((reply.responses[0].error_code, kiloseconds(reply.throttle_time_ms)), (EXCEEDED, 3.0));
    let missing = MetadataRequestTopic::default().with_name(Some(name("auto")));
    let reply = connect().call(12, &MetadataRequest::default().with_topics(Some(vec![missing])));
    assert_eq!(reply.topics[0].error_code, ResponseError::LeaderNotAvailable.code());

    // A version that has no such error is served, and pauses.
    let mut connection = connect();
    let reply = connection.call(4, &deletion);
    assert_eq!((reply.responses[0].error_code, kiloseconds(reply.throttle_time_ms)), (OK, 6.0));
    assert_muted(&mut connection);
}
