//! Settings that change at run time, and the policies.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use crate::common::broker::Broker;
use crate::common::wait_for;
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, OK, Server, Topic, creatable, name};

/// A type and a name.
type Resource<'a> = (i8, &'a str);
/// A name, an operation and a value.
type Edit<'a> = (&'a str, i8, Option<&'a str>);
/// An error code and its message.
type Status = (i16, String);

const TOPIC: i8 = 2;
const BROKER: Resource = (4, "1");
const CLUSTER: Resource = (4, "");
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn request(resources: &[(Resource, &[Edit])]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let edit = |&(key, operation, value): &Edit| {
        let edit = AlterableConfig::default().with_name(name(key).0).with_config_operation(operation);
        edit.with_value(value.map(|value| name(value).0))
    };
    let resources = resources.iter().map(|&((kind, text), edits)| {
        let resource = AlterConfigsResource::default().with_resource_type(kind);
        resource.with_resource_name(name(text).0).with_configs(edits.iter().map(edit).collect())
    });
    IncrementalAlterConfigsRequest::default().with_resources(resources.collect())
}

fn status(code: i16, message: &Option<impl ToString>) -> Status {
    (code, message.as_ref().map(ToString::to_string).unwrap_or_default())
}

fn alter(server: &str, resource: Resource, edits: &[Edit]) -> Status {
    let reply = Connection::open(server).call(1, &request(&[(resource, edits)])).responses.remove(0);
    status(reply.error_code, &reply.error_message)
}

#[track_caller]
fn set(server: &str, resource: Resource, key: &str, value: &str) {
    assert_eq!(alter(server, resource, &[(key, SET, Some(value))]), (OK, String::new()));
}

/// `VALUE from SOURCE`, and then each synonym as `KEY=VALUE@SOURCE`. Empty if there is no such setting.
fn describe(server: &str, (kind, text): Resource, key: &str) -> Vec<String> {
    let resource =
        DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name(text).0);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_configuration_keys(Some(vec![name(key).0]))])
        .with_include_synonyms(true);
    let result = Connection::open(server).call(4, &request).results.remove(0);
    assert_eq!(result.error_code, OK);
    let Some(entry) = result.configs.first() else { return Vec::new() };
    let fixed = if entry.read_only { ", fixed" } else { "" };
    let head = format!("{} from {}{fixed}", entry.value.as_deref().unwrap(), entry.config_source);
    let synonyms = entry.synonyms.iter();
    let synonyms =
        synonyms.map(|one| format!("{}={}@{}", one.name, one.value.as_deref().unwrap(), one.source));
    [head].into_iter().chain(synonyms).collect()
}

/// Waits, since Kafka applies a change some time after its reply.
#[track_caller]
fn await_value(server: &str, resource: Resource, key: &str, expected: &str) {
    wait_for(expected, || (describe(server, resource, key)[0] == expected).then_some(()));
}

#[track_caller]
fn assert_refused((code, message): Status, error: kafka_protocol::ResponseError, cause: &str) {
    assert!(code == error.code() && message.contains(cause), "{code}: {message}");
}

#[test]
fn a_topic_lies_over_the_broker_the_cluster_and_the_file_on_every_shard_and_after_a_crash() {
    let mut broker = Broker::start(&["message.max.bytes=1000"]);
    let server = &broker.address();
    let topic = Topic::create(server, "t", 2, &[]);
    let assert_limit = |limit_bytes: usize| {
        for mut partition in [topic.partition(0), topic.partition(1)] {
            partition.append(&Batch::of(noise(1, limit_bytes - 100)));
            assert_eq!(partition.refusal(&Batch::of(noise(1, limit_bytes))), MessageTooLarge.code());
        }
    };
    let layers =
        [(CLUSTER, "message.max.bytes"), (BROKER, "message.max.bytes"), ((TOPIC, "t"), "max.message.bytes")];
    assert_limit(1000);
    for (limit, (resource, key)) in [2000, 3000, 4000].into_iter().zip(layers) {
        set(&topic.leaders[1].address, resource, key, &limit.to_string());
        assert_limit(limit);
    }
    // The first start replays the changes, and the second reads them from a snapshot.
    for _ in 0..2 {
        broker.kill();
        broker.restart(&[]);
        assert_limit(4000);
    }
    let sources = [
        "4000 from 1",
        "max.message.bytes=4000@1",
        "message.max.bytes=3000@2",
        "message.max.bytes=2000@3",
        "message.max.bytes=1000@4",
        "message.max.bytes=1048588@5",
    ];
    assert_eq!(describe(server, (TOPIC, "t"), "max.message.bytes"), sources);
    assert_eq!(describe(server, BROKER, "message.max.bytes")[..2], ["3000 from 2", sources[2]]);
    assert_eq!(describe(server, CLUSTER, "message.max.bytes"), ["2000 from 3", sources[3]]);
    for (limit, (resource, key)) in [1000, 2000, 3000].into_iter().zip(layers).rev() {
        assert_eq!(alter(server, resource, &[(key, DELETE, None)]).0, OK);
        assert_limit(limit);
    }
    assert_eq!(describe(server, CLUSTER, "message.max.bytes"), [""; 0]);
}

#[test]
fn a_value_from_the_file_is_described_under_the_key_that_gave_it() {
    let broker = Broker::start(&["log.retention.hours=2"]);
    let describe = |key| describe(&broker.address(), BROKER, key);
    assert_eq!(describe("log.retention.ms")[..2], ["7200000 from 4", "log.retention.hours=2@4"]);
    assert_eq!(describe("log.retention.hours")[0], "2 from 4, fixed");
    assert_eq!(describe("num.partitions")[0], "1 from 5, fixed");
}

#[test]
fn append_and_subtract_edit_a_list_starting_from_its_default() {
    let server = Server::start();
    let topic = server.topic(1, &[]);
    for (operation, items, expected) in [
        (APPEND, "compact", "delete,compact from 1"),
        (SUBTRACT, "delete", "compact from 1"),
        (APPEND, "delete,compact", "compact,delete from 1"),
        (SUBTRACT, "compact,delete", " from 1"),
        (DELETE, "", "delete from 5"),
    ] {
        let edit = ("cleanup.policy", operation, Some(items));
        assert_eq!(alter(&server.address, (TOPIC, &topic.name), &[edit]).0, OK);
        await_value(&server.address, (TOPIC, &topic.name), "cleanup.policy", expected);
    }
}

#[test]
fn alter_configs_replaces_all_of_a_topics_settings_at_every_version() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let server = Server::start();
    for version in 0..=2 {
        let topic = server.topic(1, &[("segment.ms", "5000")]);
        let setting =
            AlterableConfig::default().with_name("retention.ms".into()).with_value(Some("7".into()));
        let resource = AlterConfigsResource::default().with_resource_type(TOPIC).with_configs(vec![setting]);
        let request = AlterConfigsRequest::default()
            .with_resources(vec![resource.with_resource_name(name(&topic.name).0)]);
        for (validate_only, retention, segment) in
            [(true, "604800000 from 5", "5000 from 1"), (false, "7 from 1", "604800000 from 5")]
        {
            let reply = server.connect().call(version, &request.clone().with_validate_only(validate_only));
            assert_eq!(reply.responses[0].error_code, OK);
            await_value(&server.address, (TOPIC, &topic.name), "retention.ms", retention);
            await_value(&server.address, (TOPIC, &topic.name), "segment.ms", segment);
        }
    }
}

#[test]
fn a_bad_change_gets_kafkas_error_and_changes_nothing() {
    let server = Server::start();
    let topic = server.topic(1, &[("max.compaction.lag.ms", "5")]);
    let own = (TOPIC, topic.name.as_str());
    for (resource, edit, error) in [
        (own, ("retention.msec", SET, Some("1")), InvalidConfig),
        (own, ("retention.ms", SET, Some("soon")), InvalidConfig),
        (own, ("retention.ms", APPEND, Some("1")), InvalidConfig),
        (own, ("cleanup.policy", APPEND, Some("shred")), InvalidConfig),
        (own, ("min.compaction.lag.ms", SET, Some("6")), InvalidConfig),
        (own, ("compression.gzip.level", SET, Some("0")), InvalidConfig),
        (own, ("remote.storage.enable", SET, Some("true")), InvalidConfig),
        (own, ("retention.ms", SET, None), InvalidRequest),
        (own, ("segment.ms", DELETE, None), InvalidRequest),
        ((TOPIC, "missing"), ("retention.ms", SET, Some("1")), UnknownTopicOrPartition),
        ((TOPIC, "missing"), ("retention.ms", SET, Some("soon")), InvalidConfig),
        ((TOPIC, "a b"), ("retention.ms", SET, Some("1")), InvalidTopicException),
        ((TOPIC, ""), ("retention.ms", SET, Some("1")), InvalidRequest),
        (BROKER, ("num.partitions", SET, Some("3")), InvalidRequest),
        (BROKER, ("log.retention.hours", SET, Some("3")), InvalidRequest),
        (BROKER, ("log.retention.ms", APPEND, Some("3")), InvalidConfig),
        (CLUSTER, ("log.segment.bytes", SET, Some("5")), InvalidRequest),
        ((4, "2"), ("log.retention.ms", SET, Some("1")), InvalidRequest),
        ((4, "10001"), ("log.retention.ms", SET, Some("1")), InvalidRequest),
        ((9, "x"), ("log.retention.ms", SET, Some("1")), InvalidRequest),
    ] {
        let good = (if resource.0 == TOPIC { "segment.ms" } else { "log.roll.ms" }, SET, Some("77"));
        let (code, message) = alter(&server.address, resource, &[good, edit]);
        assert!(code == error.code() && !message.is_empty(), "{edit:?}: {code} {message}");
    }
    assert_eq!(describe(&server.address, own, "segment.ms")[0], "604800000 from 5");
}

#[test]
fn each_resource_of_a_request_gets_its_own_answer_and_validation_stores_nothing() {
    let server = Server::start();
    let (good, twice) = (server.topic(1, &[]), server.topic(1, &[]));
    let edits: &[Edit] = &[("retention.ms", SET, Some("9"))];
    let request =
        request(&[&twice.name, "missing", &good.name, &twice.name].map(|name| ((TOPIC, name), edits)));
    for (version, validate_only, expected) in [(1, true, "604800000 from 5"), (0, false, "9 from 1")] {
        let reply = server.connect().call(version, &request.clone().with_validate_only(validate_only));
        assert_eq!(reply.responses.iter().map(|one| one.error_code).collect::<Vec<_>>(), [42, 3, OK, 42]);
        await_value(&server.address, (TOPIC, &good.name), "retention.ms", expected);
    }
}

#[test]
fn a_broker_setting_that_cannot_work_says_why_and_one_without_effect_is_logged() {
    let broker = Broker::start(&[]);
    let server = &broker.address();
    for (key, cause) in [
        ("shards", "restart the broker"),
        ("log.retention.hours", "Use log.retention.ms"),
        ("retention.ms", "Use log.retention.ms"),
        ("listener.name.a.ssl.keystore.location", "only replace the file"),
        ("zookeeper.connect", "no effect"),
        ("log.retension.ms", "nearest is log.retention.ms"),
    ] {
        assert_refused(alter(server, BROKER, &[(key, SET, Some("1"))]), InvalidRequest, cause);
    }
    set(server, BROKER, "leader.replication.throttled.rate", "1000");
    assert_eq!(describe(server, BROKER, "leader.replication.throttled.rate")[0], "1000 from 2");
    set(server, CLUSTER, "message.max.bytes", "50000000");
    set(server, BROKER, "num.io.threads", "3");
    for warning in ["no effect: num.io.threads", "a request has at most 8388608 bytes"] {
        wait_for(warning, || broker.log().contains(warning).then_some(()));
    }
}

#[test]
fn max_connections_changes_without_a_restart() {
    let broker = Broker::start(&["shards=1"]);
    let mut first = Connection::open(&broker.address());
    let mut limit = |count| first.call(1, &request(&[(BROKER, &[("max.connections", SET, Some(count))])]));
    limit("1");
    assert!(Connection::open(&broker.address()).closes_without_reply());
    limit("2");
    assert_eq!(describe(&broker.address(), BROKER, "max.connections")[0], "2 from 2");
}

#[test]
fn min_insync_replicas_above_the_replication_factor_refuses_nothing() {
    let server = Server::start();
    assert_eq!(server.topic(1, &[("min.insync.replicas", "2")]).partition(0).append(&Batch::of("x")), 0);
}

#[test]
fn batches_of_20_mib_come_back_whole_from_the_cache_and_from_the_disk() {
    let mut broker = Broker::start(&["shards=1", "memory=192M"]);
    let topic = Topic::create(&broker.address(), "t", 1, &[("max.message.bytes", "22000000")]);
    let batches = [Batch::of(noise(1, 20 << 20)), Batch::of("small"), Batch::of(noise(2, 20 << 20))];
    batches.iter().for_each(|batch| _ = topic.partition(0).append(batch));
    assert_eq!(topic.partition(0).contents(), batches);
    broker.kill();
    broker.restart(&[]);
    assert_eq!(topic.partition(0).contents(), batches);
}

fn create(server: &str, topics: &[(&str, i32)]) -> Vec<Status> {
    let topics = topics.iter().map(|&(topic, partitions)| creatable(topic, partitions, &[])).collect();
    let reply = Connection::open(server).call(7, &CreateTopicsRequest::default().with_topics(topics));
    reply.topics.iter().map(|topic| status(topic.error_code, &topic.error_message)).collect()
}

fn delete(server: &str, topic: &str) -> Status {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]);
    let reply = Connection::open(server).call(5, &request).responses.remove(0);
    status(reply.error_code, &reply.error_message)
}

#[test]
fn the_partition_quota_holds_for_creation_and_growth_and_deletion_frees_it() {
    let broker = Broker::start(&["policy.max.partition.replicas=10"]);
    let server = &broker.address();
    let [a, b, c] = create(server, &[("a", 6), ("b", 6), ("c", 4)]).try_into().unwrap();
    assert_eq!((a.0, c.0), (OK, OK));
    let cause = "6 x 1 = 6 partition replicas to the 6 in use, and policy.max.partition.replicas is 10";
    assert_refused(b, PolicyViolation, cause);
    let growth = CreatePartitionsTopic::default().with_name(name("a")).with_count(7).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![growth]);
    let grow = || Connection::open(server).call(3, &request).results[0].error_code;
    assert_eq!(grow(), PolicyViolation.code());
    assert_eq!((delete(server, "c").0, grow()), (OK, OK));
    set(server, CLUSTER, "policy.max.partition.replicas", "-1");
    assert_eq!(create(server, &[("b", 6)])[0].0, OK);
}

#[test]
fn a_topic_below_the_least_replication_factor_is_refused() {
    let broker = Broker::start(&["policy.min.replication.factor=2"]);
    let cause = "replication factor 1, and policy.min.replication.factor is 2";
    assert_refused(create(&broker.address(), &[("a", 1)]).remove(0), PolicyViolation, cause);
}

#[test]
fn a_protected_topic_is_deleted_only_once_its_protection_is_lifted() {
    let broker = Broker::start(&[]);
    let server = &broker.address();
    Topic::create(server, "own", 1, &[("delete.protection", "true")]);
    Topic::create(server, "other", 1, &[]);
    assert_refused(delete(server, "own"), PolicyViolation, "its delete.protection=true");
    set(server, CLUSTER, "policy.delete.protection", "true");
    assert_refused(delete(server, "other"), PolicyViolation, "policy.delete.protection=true");
    set(server, (TOPIC, "own"), "delete.protection", "false");
    assert_eq!(delete(server, "own").0, OK);
}
