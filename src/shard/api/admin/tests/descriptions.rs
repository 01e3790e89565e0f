use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::*;

fn by_name(name: &str) -> MetadataRequestTopic {
    MetadataRequestTopic::default().with_name(Some(topic_name(name)))
}

fn by_id(id: Uuid) -> MetadataRequestTopic {
    MetadataRequestTopic::default().with_name(None).with_topic_id(id)
}

fn asking(topics: Vec<MetadataRequestTopic>) -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(topics))
}

/// Each topic's error code and number of partitions.
fn summary(response: MetadataResponse) -> Vec<(i16, usize)> {
    response.topics.iter().map(|topic| (topic.error_code, topic.partitions.len())).collect()
}

#[test]
fn metadata_gives_shards_as_nodes_and_leaders_and_brokers_as_replicas_at_every_version() {
    let broker = Broker::start(&[]);
    broker.create(topic("t", 2));
    for version in 0..=13 {
        let response = broker.metadata(asking(vec![by_name("t")]), version);
        let nodes: Vec<_> =
            response.brokers.iter().map(|node| (node.node_id.0, &*node.host, node.port)).collect();
        assert_eq!(nodes, [(1, "inside", 9092), (10_001, "inside", 9192)]);
        assert!(version < 1 || response.controller_id.0 == 1);
        let partitions = &response.topics[0].partitions;
        assert_eq!(partitions.iter().map(|partition| partition.leader_id.0).collect::<Vec<_>>(), [1, 10_001]);
        assert!(partitions.iter().all(|p| p.replica_nodes == [BrokerId(1)] && p.isr_nodes == [BrokerId(1)]));
    }
}

#[test]
fn addresses_are_those_of_the_listener_that_was_asked() {
    let broker = Broker { listener: "OUTSIDE", ..Broker::start(&[]) };
    let node = broker.metadata(asking(vec![]), 12).brokers.remove(1);
    assert_eq!((&*node.host, node.port, node.rack), ("outside", 19192, Some(text("r"))));
    for version in 0..=2 {
        let cluster = broker.describe_cluster(DescribeClusterRequest::default(), version);
        let brokers: Vec<_> = cluster.brokers.iter().map(|b| (b.broker_id.0, &*b.host, b.port)).collect();
        assert_eq!(brokers, [(1, "outside", 19092)]);
        assert_eq!((&*cluster.cluster_id, cluster.controller_id.0), ("cluster", 1));
    }
}

#[test]
fn describe_cluster_refuses_other_endpoint_types() {
    let broker = Broker::start(&[]);
    for (kind, expected) in [(2, 114), (0, 115)] {
        let request = DescribeClusterRequest::default().with_endpoint_type(kind);
        assert_eq!(broker.describe_cluster(request, 1).error_code, expected);
    }
}

#[test]
fn an_empty_topic_list_means_all_in_version_0_and_none_later() {
    let broker = Broker::start(&[]);
    broker.create(topic("t", 2));
    assert_eq!(summary(broker.metadata(asking(vec![]), 0)), [(0, 2)]);
    for version in 1..=13 {
        assert_eq!(summary(broker.metadata(asking(vec![]), version)), []);
        assert_eq!(summary(broker.metadata(MetadataRequest::default().with_topics(None), version)), [(0, 2)]);
    }
}

#[test]
fn a_topic_is_found_by_id_from_version_12_and_described_once() {
    let broker = Broker::start(&[]);
    let id = broker.create(topic("t", 2));
    let topics = vec![by_name("t"), by_id(id), by_name("t"), by_id(id), by_id(Uuid::max())];
    assert_eq!(summary(broker.metadata(asking(topics), 12)), [(0, 2), (100, 0)]);
    assert_eq!(summary(broker.metadata(asking(vec![by_name("t"); 3]), 1)), [(0, 2)]);
    assert_eq!(summary(broker.metadata(asking(vec![by_id(id)]), 11)), [(42, 0)]);
}

#[test]
fn a_missing_topic_is_created_and_described_at_once_unless_it_is_illegal_or_internal() {
    let broker = Broker::start(&["num.partitions=3"]);
    let topics = ["a.b", "a_b", "a b", "__consumer_offsets"].map(by_name).to_vec();
    assert_eq!(summary(broker.metadata(asking(topics), 0)), [(0, 3), (17, 0), (17, 0), (3, 0)]);
}

#[test]
fn auto_creation_needs_the_consent_of_client_and_broker_and_a_possible_replication_factor() {
    let cases = [
        ("auto.create.topics.enable=true", false, 3),
        ("auto.create.topics.enable=false", true, 3),
        ("default.replication.factor=3", true, 38),
    ];
    for (setting, allowed, expected) in cases {
        let request = asking(vec![by_name("t")]).with_allow_auto_topic_creation(allowed);
        assert_eq!(summary(Broker::start(&[setting]).metadata(request, 12)), [(expected, 0)]);
    }
}

#[test]
fn authorized_operations_are_given_only_when_asked_for() {
    let broker = Broker::start(&[]);
    for (asked, expected) in [(true, (8096, 3576)), (false, (i32::MIN, i32::MIN))] {
        let request = asking(vec![by_name("t")]).with_include_cluster_authorized_operations(asked);
        let response = broker.metadata(request.with_include_topic_authorized_operations(asked), 10);
        assert_eq!(
            (response.cluster_authorized_operations, response.topics[0].topic_authorized_operations),
            expected
        );
        let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(asked);
        assert_eq!(broker.describe_cluster(request, 0).cluster_authorized_operations, expected.0);
    }
}

fn page_request(names: &[&str], cursor: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    let topics = names.iter().map(|name| TopicRequest::default().with_name(topic_name(name))).collect();
    let cursor = cursor
        .map(|(name, index)| Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index));
    DescribeTopicPartitionsRequest::default().with_topics(topics).with_cursor(cursor)
}

#[test]
fn pages_of_any_size_give_every_partition_once_in_order_with_its_broker_as_leader() {
    let broker = Broker::start(&["max.request.partition.size.limit=4"]);
    for (name, partitions) in [("c", 1), ("a", 3), ("b", 2)] {
        broker.create(topic(name, partitions));
    }
    for (names, limit) in (-1..7).flat_map(|limit| [(&[][..], limit), (&["c", "b", "a", "b"], limit)]) {
        let (mut seen, mut cursor) =
            (Vec::new(), Some((if names.is_empty() { "" } else { "a" }.to_owned(), 0)));
        while let Some((name, index)) = cursor {
            let request = page_request(names, Some((&name, index))).with_response_partition_limit(limit);
            let page = broker.describe_topic_partitions(request, 0);
            let before = seen.len();
            for topic in page.topics {
                assert!(topic.partitions.iter().all(|partition| partition.leader_id.0 == 1));
                let name = topic.name.unwrap();
                seen.extend(
                    topic.partitions.iter().map(|p| format!("{}{}", name.as_str(), p.partition_index)),
                );
            }
            assert_eq!(seen.len() - before, (limit.clamp(1, 4) as usize).min(6 - before));
            cursor = page.next_cursor.map(|next| (next.topic_name.to_string(), next.partition_index));
        }
        assert_eq!(seen, ["a0", "a1", "a2", "b0", "b1", "c0"]);
    }
}

#[test]
fn a_page_reports_missing_topics_and_bad_cursors() {
    let broker = Broker::start(&[]);
    broker.create(topic("t", 2));
    let page = |names, cursor| -> Vec<(i16, usize)> {
        let response = broker.describe_topic_partitions(page_request(names, cursor), 0);
        response.topics.iter().map(|topic| (topic.error_code, topic.partitions.len())).collect()
    };
    assert_eq!(page(&["t", "missing", "a b"], None), [(17, 0), (3, 0), (0, 2)]);
    assert_eq!(page(&["t"], Some(("other", 0))), [(42, 0)]);
    assert_eq!(page(&["t"], Some(("t", -1))), [(42, 0)]);
    assert_eq!(page(&["t"], Some(("t", i32::MAX))), [(0, 0)]);
    assert_eq!(page(&[], Some(("deleted", 1))), [(0, 2)]);
}

fn resource(kind: i8, name: &str, key: Option<&str>) -> DescribeConfigsResource {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    resource.with_configuration_keys(key.map(|key| vec![text(key)]))
}

#[test]
fn settings_come_with_their_sources_and_with_synonyms_and_documentation_when_asked() {
    let broker = Broker::start(&["message.max.bytes=7000", "log.segment.bytes=2000000"]);
    broker.create(topic("t", 1).with_configs(setting("max.message.bytes", "5000")));
    let keys = ["max.message.bytes", "segment.bytes", "segment.ms"];
    for (version, in_full) in [(1, false), (2, false), (3, true), (4, true), (4, false)] {
        let request = DescribeConfigsRequest::default()
            .with_resources(keys.map(|key| resource(2, "t", Some(key))).into())
            .with_include_synonyms(in_full)
            .with_include_documentation(in_full);
        let results = broker.describe_configs(request, version).results;
        assert_eq!((results.len(), results[0].configs.len()), (1, 3));
        let entries = keys.map(|key| results[0].configs.iter().find(|entry| &*entry.name == key).unwrap());
        assert_eq!(entries.map(|entry| entry.config_source), [1, 4, 5]);
        assert_eq!(entries[0].value, Some(text("5000")));
        let sources: Vec<i8> = entries[0].synonyms.iter().map(|synonym| synonym.source).collect();
        assert_eq!(sources, if in_full { vec![1, 4, 5] } else { vec![] });
        assert_eq!(entries[0].documentation.as_ref().is_some_and(|help| !help.is_empty()), in_full);
    }
}

#[test]
fn settings_are_described_for_this_broker_and_its_topics_only() {
    let broker = Broker::start(&[]);
    let asked =
        [(4, "1"), (4, ""), (4, "10001"), (4, "2"), (4, "x"), (2, "missing"), (2, "a b"), (2, ""), (8, "1")];
    let resources = asked.map(|(kind, name)| resource(kind, name, None)).into();
    let results =
        broker.describe_configs(DescribeConfigsRequest::default().with_resources(resources), 4).results;
    assert_eq!(
        results.iter().map(|result| result.error_code).collect::<Vec<_>>(),
        [0, 0, 42, 42, 42, 3, 17, 17, 42]
    );
    assert!(
        results[0].configs.iter().any(|entry| &*entry.name == "shards" && entry.value == Some(text("2")))
    );
    assert!(results[1].configs.is_empty());
    assert!(results[2].error_message.as_ref().unwrap().ends_with("use 1."));
}

#[test]
fn other_spellings_of_the_brokers_id_do_not_multiply_the_reply() {
    let resources = ["01", "+1", "001"].map(|name| resource(4, name, None)).into();
    let response =
        Broker::start(&[]).describe_configs(DescribeConfigsRequest::default().with_resources(resources), 4);
    assert!(response.results.iter().all(|result| result.error_code == 42 && result.configs.is_empty()));
}

#[test]
fn a_reply_of_settings_stops_growing_at_its_limit() {
    let broker = Broker::start(&["memory=1G"]);
    let names: Vec<String> = (0..20_000).map(|number| format!("t{number}")).collect();
    for names in names.chunks(10_000) {
        let topics = names.iter().map(|name| topic(name, 1)).collect();
        broker.create_topics(CreateTopicsRequest::default().with_topics(topics), 4);
    }
    let resources = names.iter().map(|name| resource(2, name, None)).collect();
    let request = DescribeConfigsRequest::default().with_resources(resources).with_include_synonyms(true);
    let results = api::describe_configs::handle(&broker.admin(), request, 4).results;
    assert_eq!((results[9_999].error_code, results[19_999].error_code), (0, 44));
}
