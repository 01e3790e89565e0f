use std::collections::BTreeSet;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;

use super::*;
use crate::shard::api::admin::MAX_TOPICS_PER_CHANGE;

fn creation_codes(broker: &Broker, topics: Vec<CreatableTopic>, version: i16) -> Vec<i16> {
    let response = broker.create_topics(CreateTopicsRequest::default().with_topics(topics), version);
    response.topics.iter().map(|topic| topic.error_code).collect()
}

fn deletion(name: &str, version: i16) -> DeleteTopicsRequest {
    match version {
        6.. => DeleteTopicsRequest::default().with_topics(vec![deletable(Some(name), Uuid::nil())]),
        _ => DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]),
    }
}

fn deletable(name: Option<&str>, id: Uuid) -> DeleteTopicState {
    DeleteTopicState::default().with_name(name.map(topic_name)).with_topic_id(id)
}

#[test]
fn each_topic_of_a_creation_gets_its_own_answer_at_every_version() {
    let broker = Broker::start(&["num.partitions=4"]);
    let on_broker_1 = vec![CreatableReplicaAssignment::default().with_broker_ids(vec![1.into()])];
    for version in 2..=7 {
        let (plain, manual) = (format!("plain{version}"), format!("manual{version}"));
        let topics = vec![
            topic("twice", 1),
            topic(&plain, -1),
            topic("twice", 2),
            topic("counted-and-manual", 1).with_assignments(on_broker_1.clone()),
            topic(&"?".repeat(32_000), 1),
            topic(&manual, -1).with_assignments(on_broker_1.clone()),
            topic("bad-setting", 1).with_configs(setting(&"\0".repeat(30_000), "1")),
        ];
        assert_eq!(creation_codes(&broker, topics, version), [42, 0, 42, 17, 0, 40]);
        assert_eq!(creation_codes(&broker, vec![topic(&plain, 1)], version), [36]);
        assert_eq!(
            [&plain, &manual, "twice"].map(|name| broker.partition_count(name)),
            [Some(4), Some(1), None]
        );
    }
}

#[test]
fn validation_describes_the_topic_without_creating_it() {
    let broker = Broker::start(&[]);
    let topics = vec![topic("t", 3).with_configs(setting("max.message.bytes", "5000"))];
    let request = CreateTopicsRequest::default().with_topics(topics).with_validate_only(true);
    let result = broker.create_topics(request, 7).topics.remove(0);
    assert_eq!((result.error_code, result.num_partitions, result.replication_factor), (0, 3, 1));
    let own = result.configs.unwrap().into_iter().filter(|setting| setting.config_source == 1);
    let own: Vec<_> = own.map(|setting| (setting.name, setting.value)).collect();
    assert_eq!(own, [(text("max.message.bytes"), Some(text("5000")))]);
    assert_eq!(broker.partition_count("t"), None);
}

#[test]
fn a_request_with_too_many_topics_creates_none() {
    let broker = Broker::start(&[]);
    let mut topics: Vec<_> =
        (0..=MAX_TOPICS_PER_CHANGE).map(|number| topic(&format!("t{number}"), 1)).collect();
    assert_eq!(creation_codes(&broker, topics.clone(), 4), [44; MAX_TOPICS_PER_CHANGE + 1]);
    topics.pop();
    assert_eq!(creation_codes(&broker, topics, 4), [0; MAX_TOPICS_PER_CHANGE]);
}

#[test]
fn a_topic_grows_at_every_version_unless_only_validated() {
    let broker = Broker::start(&[]);
    broker.create(topic("t", 1));
    for version in 0..=3 {
        let count = i32::from(version) + 2;
        let grow = |names: &[&str], validate_only| -> Vec<i16> {
            let growth = CreatePartitionsTopic::default().with_count(count).with_assignments(None);
            let topics = names.iter().map(|name| growth.clone().with_name(topic_name(name))).collect();
            let request =
                CreatePartitionsRequest::default().with_topics(topics).with_validate_only(validate_only);
            broker
                .create_partitions(request, version)
                .results
                .iter()
                .map(|result| result.error_code)
                .collect()
        };
        assert_eq!(grow(&["t"], true), [0]);
        assert_eq!(grow(&["t", "t"], false), [42]);
        assert_eq!(grow(&["missing", "t"], false), [3, 0]);
        assert_eq!(grow(&["t"], false), [37]);
        assert_eq!(broker.partition_count("t"), Some(count as usize));
    }
}

#[test]
fn a_topic_is_deleted_by_name_at_every_version() {
    let broker = Broker::start(&[]);
    for version in 1..=6 {
        broker.create(topic("t", 1));
        for expected in [0, 3] {
            let result = broker.delete_topics(deletion("t", version), version).responses.remove(0);
            assert_eq!((result.error_code, result.name), (expected, Some(topic_name("t"))));
        }
    }
}

#[test]
fn a_topic_is_deleted_by_id_but_not_by_both_or_neither() {
    let broker = Broker::start(&[]);
    let (a, b) = (broker.create(topic("a", 1)), broker.create(topic("b", 1)));
    let topics = vec![
        deletable(Some("b"), b),
        deletable(None, a),
        deletable(None, Uuid::nil()),
        deletable(None, Uuid::max()),
    ];
    let results = broker.delete_topics(DeleteTopicsRequest::default().with_topics(topics), 6).responses;
    assert_eq!(results.iter().map(|result| result.error_code).collect::<Vec<_>>(), [42, 0, 42, 100]);
    assert_eq!((&results[1].name, results[1].topic_id), (&Some(topic_name("a")), a));
    assert_eq!((broker.partition_count("a"), broker.partition_count("b")), (None, Some(1)));
}

#[test]
fn deletion_can_be_disabled() {
    let broker = Broker::start(&["delete.topic.enable=false"]);
    broker.create(topic("t", 1));
    for (version, expected) in [(2, 42), (3, 73), (6, 73)] {
        assert_eq!(broker.delete_topics(deletion("t", version), version).responses[0].error_code, expected);
    }
    assert_eq!(broker.partition_count("t"), Some(1));
}

#[test]
fn producer_ids_never_repeat_over_blocks_and_restarts() {
    let mut broker = Broker::start(&[]);
    let mut seen = BTreeSet::new();
    for _ in 0..3 {
        for version in (0..=5).cycle().take(1500) {
            let response = broker
                .init_producer_id(InitProducerIdRequest::default().with_transactional_id(None), version);
            assert_eq!((response.error_code, response.producer_epoch), (0, 0));
            assert!(response.producer_id.0 >= 0 && seen.insert(response.producer_id.0));
        }
        broker = broker.restart();
    }
}

#[test]
fn a_half_identified_producer_gets_no_id() {
    let broker = Broker::start(&[]);
    let request = || InitProducerIdRequest::default().with_transactional_id(None);
    for request in [request().with_producer_epoch(3), request().with_producer_id(3.into())] {
        let response = broker.init_producer_id(request, 5);
        assert_eq!((response.error_code, response.producer_id.0, response.producer_epoch), (42, -1, -1));
    }
}
