//! The limits of topics and their settings.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::{FOR_SNAPSHOTS, accepted, create, refused};
use crate::common::broker::Broker;
use crate::wire::{Connection, OK, creatable, name};

/// A setting that takes any text.
const FREE: &str = "message.format.version";

#[test]
fn one_change_has_limits() {
    let broker = Broker::start(&[]);
    let many = (0..10_001).map(|n| creatable(&n.to_string(), 1, &[]));
    refused("10,001 topics at once", PolicyViolation, "at most 10000 topics", || create(&broker, many));
    let wide = creatable("t", i32::MAX, &[]);
    refused("2^31 partitions", PolicyViolation, "at most 200000 partitions", || create(&broker, [wide]));
    let long = creatable(&"t".repeat(250), 1, &[]);
    refused("a name of 250 bytes", InvalidTopicException, "249", || create(&broker, [long]));
    let laden = creatable("t", 1, &[(FREE, &"x".repeat(32_000))]);
    refused("a topic's settings", InvalidConfig, "the limit is 32000", || create(&broker, [laden]));

    let edit = AlterableConfig::default().with_name("log.cleanup.policy".into());
    let edit = edit.with_value(Some(["delete"; 4600].join(",").into()));
    let all_brokers = AlterConfigsResource::default().with_resource_type(4).with_configs(vec![edit]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![all_brokers]);
    let alter = || Connection::open(&broker.address()).call(1, &request);
    refused("a broker's settings", InvalidRequest, "the limit is 32000", alter);
}

#[test]
#[ignore = "for tests/limits/run"]
fn changes_beyond_those_under_way_wait() {
    let broker = Broker::start(&[]);
    let waiting = Vec::from_iter((0..1100).map(|n| {
        let mut connection = Connection::open(&broker.address());
        connection
            .send(7, &CreateTopicsRequest::default().with_topics(vec![creatable(&n.to_string(), 1, &[])]));
        connection
    }));
    waiting.into_iter().for_each(|mut connection| accepted(connection.receive::<CreateTopicsRequest>(7)));
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_topics_with_the_longest_names_can_be_asked_for_all() {
    let broker = Broker::start(&["memory=1G"]);
    let names = Vec::from_iter((0..100_000).map(|n| format!("{n:0249}")));
    for some in names.chunks(10_000) {
        accepted(create(&broker, some.iter().map(|name| creatable(name, 2, &[]))));
    }
    let one_more = || create(&broker, [creatable("t", 1, &[])]);
    refused("topic 100,001", PolicyViolation, "at most 100000 topics", one_more);

    let mut connection = Connection::open(&broker.address());
    let asked = names.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic))));
    let reply = connection.call(12, &MetadataRequest::default().with_topics(Some(asked.collect())));
    assert_eq!(reply.topics.iter().filter(|topic| topic.error_code == OK).count(), names.len());
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_partitions_grows_no_topic() {
    let broker = Broker::start(&[]);
    accepted(create(&broker, [creatable("t", 200_000, &[])]));
    let grown = CreatePartitionsTopic::default().with_name(name("t")).with_count(200_001);
    let request = CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]);
    let mut connection = Connection::open(&broker.address());
    refused("partition 200,001", PolicyViolation, "at most 200000", || connection.call(3, &request));

    let pages = DescribeTopicPartitionsRequest::default().with_response_partition_limit(i32::MAX);
    let page = connection.call(0, &pages);
    assert_eq!((page.topics[0].partitions.len(), page.next_cursor.unwrap().partition_index), (2000, 2000));
    let all = connection.call(12, &MetadataRequest::default().with_topics(None));
    assert_eq!(all.topics[0].partitions.len(), 200_000);
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_settings_takes_no_more() {
    let broker = Broker::start(&[FOR_SNAPSHOTS]);
    let value = "x".repeat(32_000 - FREE.len());
    let add = |n: usize| create(&broker, [creatable(&n.to_string(), 1, &[(FREE, &value)])]);
    let fitting = (32 << 20) / 32_000;
    (0..fitting).for_each(|n| accepted(add(n)));
    refused("32 MiB of settings", PolicyViolation, "bytes of topic settings", || add(fitting));
}

#[test]
#[ignore = "for tests/limits/run"]
fn the_settings_of_very_many_topics_are_described_in_part() {
    let broker = Broker::start(&[]);
    let names = Vec::from_iter((0..20_000).map(|n| n.to_string()));
    let mut connection = Connection::open(&broker.address());
    for some in names.chunks(10_000) {
        let topics = some.iter().map(|name| creatable(name, 1, &[])).collect();
        let reply = connection.call(7, &CreateTopicsRequest::default().with_topics(topics));
        assert!(reply.topics.iter().all(|topic| topic.error_code == OK));
    }
    let topic = DescribeConfigsResource::default().with_resource_type(2).with_configuration_keys(None);
    let topics = names.iter().map(|each| topic.clone().with_resource_name(name(each).0)).collect();
    let request = DescribeConfigsRequest::default().with_resources(topics);
    let request = request.with_include_synonyms(true).with_include_documentation(true);
    refused("the settings of 20,000 topics", PolicyViolation, "ask for fewer topics", || {
        let mut results = connection.call(4, &request).results;
        accepted(&results[0]);
        results.pop()
    });
}
