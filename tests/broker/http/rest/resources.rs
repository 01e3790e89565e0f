//! Brokers, partitions, moves, settings and groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{assert_has, column, root};
use crate::cluster::steady;
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::http::Http;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{Group, OK, Topic};

/// What Confluent's description requires of each kind, beside `kind`, `metadata` and `cluster_id`.
const FIELDS: [(&str, &str); 13] = [
    ("Broker", "broker_id configs partition_replicas"),
    ("BrokerConfig", "broker_id name is_default is_read_only is_sensitive source synonyms"),
    ("Cluster", "acls brokers broker_configs consumer_groups topics partition_reassignments"),
    ("ClusterConfig", "config_type name is_default is_read_only is_sensitive source synonyms"),
    ("Consumer", "consumer_group_id consumer_id client_id assignments"),
    ("ConsumerAssignment", "consumer_group_id consumer_id topic_name partition_id partition lag"),
    (
        "ConsumerGroup",
        "consumer_group_id is_simple partition_assignor state coordinator consumers lag_summary",
    ),
    (
        "ConsumerGroupLagSummary",
        "consumer_group_id max_lag_consumer_id max_lag_client_id max_lag_topic_name max_lag_partition_id max_lag \
         total_lag max_lag_consumer max_lag_partition",
    ),
    (
        "ConsumerLag",
        "consumer_group_id topic_name partition_id current_offset log_end_offset lag consumer_id client_id",
    ),
    ("Partition", "topic_name partition_id replicas reassignment"),
    ("Replica", "topic_name partition_id broker_id is_leader is_in_sync broker"),
    (
        "Topic",
        "topic_name is_internal replication_factor partitions_count partitions configs partition_reassignments",
    ),
    ("TopicConfig", "topic_name name is_default is_read_only is_sensitive source synonyms"),
];

/// Follows each link, and that of the first item of each list. Gives one thing of each kind.
fn crawl(http: &Http, start: &str) -> BTreeMap<String, Value> {
    let (mut waiting, mut seen, mut kinds) = (vec![http.url(start)], BTreeSet::new(), BTreeMap::new());
    while let Some(url) = waiting.pop() {
        let path = url.strip_prefix(&http.url("")).unwrap();
        // This broker has no authorizer, and moves nothing.
        if !seen.insert(url.clone()) || path.ends_with("/acls") || path.ends_with("/0/reassignment") {
            continue;
        }
        let mut found = http.get(path).ok();
        assert_eq!(found["metadata"]["self"], url);
        let kind = found["kind"].as_str().unwrap().strip_prefix("Kafka").unwrap().to_owned();
        if let Some(first) = found["data"].get(0) {
            assert_eq!(format!("{}List", first["kind"].as_str().unwrap()), found["kind"]);
            waiting.push(first["metadata"]["self"].as_str().unwrap().into());
        } else if !kind.ends_with("List") {
            let links = found.as_object().unwrap().values().filter_map(|value| value["related"].as_str());
            waiting.extend(links.map(String::from));
            kinds.insert(kind, found.take());
        }
    }
    kinds
}

#[test]
fn every_link_leads_to_a_thing_with_confluents_fields() {
    let broker = Broker::start(&["offsets.topic.num.partitions=2", "broker.rack=east"]);
    let (http, address) = (Http::of(&broker), broker.address());
    let root = root(&http);
    let at = |tail: &str| format!("{root}/{tail}");
    let topic = Topic::create(&address, "-t", 1, &[]);
    topic.partition(0).append(&Batch::at(&[now_ms(); 10]));
    let (busy, idle) = (Group::find(&address, "<a>/ü b"), Group::find(&address, "idle"));
    assert_eq!([busy.commit(&topic, 0, 3), idle.commit(&topic, 0, 6)], [OK; 2]);
    let mut member = busy.consumer(&[&topic]);
    wait_until("an assignment", || member.heartbeat() == OK && !member.owned().is_empty());
    http.put(&at("broker-configs/log.retention.ms"), json!({ "value": 7_200_000 })).ok();

    let kinds = crawl(&http, "/kafka/v3/clusters");
    assert_eq!(Vec::from_iter(kinds.keys()), FIELDS.map(|(kind, _)| kind));
    for (kind, fields) in FIELDS {
        let lacks = |field: &&str| kinds[kind][*field].is_null();
        assert_eq!(fields.split(' ').chain(["cluster_id"]).find(lacks), None, "{}", kinds[kind]);
    }
    let id = member.request.member_id.as_str();
    assert_has(&kinds["Broker"], json!({ "broker_id": 1, "port": broker.port(0), "rack": "east" }));
    assert_has(
        &kinds["ConsumerLag"],
        json!({ "current_offset": 3, "log_end_offset": 10, "lag": 7, "consumer_id": id }),
    );
    assert_has(&kinds["ConsumerGroupLagSummary"], json!({ "total_lag": 7, "max_lag_consumer_id": id }));
    let name = format!("crn:///kafka={}/topic=-t/partition=0/replica=1", root.rsplit('/').next().unwrap());
    assert_eq!(kinds["Replica"]["metadata"]["resource_name"], name);
    let groups = http.get(&at("consumer-groups")).ok()["data"].take();
    assert_has(&groups[0], json!({ "consumer_group_id": "<a>/ü b", "state": "STABLE", "is_simple": false }));
    assert_has(&groups[1], json!({ "consumer_group_id": "idle", "state": "EMPTY", "is_simple": true }));
    assert_has(
        &http.get(&at("consumer-groups/idle/lags")).ok()["data"][0],
        json!({ "lag": 4, "consumer_id": "" }),
    );
    assert_eq!(column(&http.get(&at("topics")).ok()["data"], "topic_name"), json!(["-t"]));
    assert_eq!(http.get(&at("topics/__consumer_offsets")).ok()["is_internal"], true);

    for (tail, code, cause) in [
        ("brokers/10001", 404, "those that are up are [1]"),
        ("brokers/one", 400, "broker_id"),
        ("topics/absent/configs", 40403, "no topic \"absent\""),
        ("topics/-t/partitions/1", 40403, "its last is 0"),
        ("topics/-t/partitions/0/replicas/2", 404, "broker 2 has no replica"),
        ("topics/-t/partitions/0/reassignment", 404, "is not being moved"),
        ("topics/-t/configs/retention.msec", 404, "did you mean retention.ms?"),
        ("topics/-t?include_authorized_operations=1", 400, "true or false"),
        ("topics?limit=1", 400, "unknown parameter \"limit\""),
        ("consumer-groups/absent/lags", 404, "no group \"absent\""),
        ("consumer-groups/idle/consumers/m", 404, "no member \"m\""),
        ("consumer-groups/idle/lags/-t/partitions/1", 404, "has no lag in partition 1"),
        ("acls", 40002, "SECURITY_DISABLED"),
    ] {
        let error = http.get(&at(tail)).json();
        assert!(
            error["error_code"] == code && error["message"].as_str().unwrap().contains(cause),
            "{tail}: {error}"
        );
    }
    http.get("/v3/clusters/other/topics").assert_refused(404, "there is no cluster \"other\"");
    settings_change_together_or_not_at_all(&http, &root);
}

fn settings_change_together_or_not_at_all(http: &Http, root: &str) {
    let configs = format!("{root}/topics/-t/configs");
    let alter = |body| http.post(&format!("{configs}:alter"), body);
    let retention = || http.get(&format!("{configs}/retention.ms")).ok();
    let inherited = retention();
    assert_has(&inherited, json!({ "value": "7200000", "source": "DYNAMIC_DEFAULT_BROKER_CONFIG" }));
    let set = json!({ "name": "retention.ms", "value": "60000" });
    assert_eq!(alter(json!({ "data": [set], "validate_only": true })).status, 204);
    alter(json!({ "data": [set, { "name": "segment.ms", "value": "soon" }] }))
        .assert_refused(400, "segment.ms");
    alter(json!({ "data": [set, { "name": "segment.ms" }] })).assert_refused(400, "needs a value");
    assert_eq!(retention(), inherited);

    alter(json!({ "data": [set, { "name": "segment.ms", "operation": "DELETE" }] })).ok();
    let own = retention();
    assert_has(&own, json!({ "value": "60000", "is_default": false, "is_read_only": false }));
    assert_has(&own["synonyms"][1], json!({ "name": "log.retention.ms", "value": "7200000" }));
    assert!(http.get(&format!("{root}/topics/-/configs")).ok()["data"].as_array().unwrap().contains(&own));
    assert_eq!(http.delete(&format!("{configs}/retention.ms")).status, 204);
    assert_eq!(retention(), inherited);
}

#[test]
fn any_broker_answers_for_the_others_and_for_their_moves() {
    let mut cluster = steady(2, &[]);
    let http = Http::of(&cluster[1]);
    let root = root(&http);
    let at = |tail: &str| format!("{root}/{tail}");
    wait_until("both brokers", || {
        column(&http.get(&at("brokers")).ok()["data"], "broker_id") == json!([1, 2])
    });
    let mut new =
        json!({ "topic_name": "t", "replicas_assignments": { "0": [1], "1": [2] }, "validate_only": true });
    let tried = http.post(&at("topics"), new.clone());
    assert_eq!((tried.status, &tried.json()["partitions_count"]), (200, &json!(2)));
    http.get(&at("topics/t")).refusal(404);
    new["validate_only"] = false.into();
    assert_eq!(http.post(&at("topics"), new).json(), tried.json());
    assert_eq!(
        column(&http.get(&at("brokers/2/partition-replicas")).ok()["data"], "partition_id"),
        json!([1])
    );
    assert_eq!(http.post(&at("topics/t/records"), json!({ "partition_id": 1 })).ok()["offset"], 0);

    http.put(&at("brokers/2/configs/log.retention.ms"), json!({ "value": "60000" })).ok();
    let mut all = http.get(&at("brokers/-/configs")).ok()["data"].take();
    all.as_array_mut().unwrap().retain(|config| config["source"] == "DYNAMIC_BROKER_CONFIG");
    assert_eq!(column(&all, "broker_id"), json!([2]));

    cluster.pause(2);
    cluster.reassign("t", 0, &[2]);
    let moving = http.get(&at("topics/t/partitions/0/reassignment")).ok();
    assert_has(
        &moving,
        json!({ "kind": "KafkaReassignment", "adding_replicas": [2], "removing_replicas": [1] }),
    );
    for list in ["topics/t/partitions/-/reassignment", "topics/-/partitions/-/reassignment"] {
        assert_eq!(http.get(&at(list)).ok()["data"], json!([moving]));
    }
    let replicas = http.get(&at("topics/t/partitions/0/replicas")).ok()["data"].take();
    assert_has(&replicas[0], json!({ "broker_id": 2, "is_leader": false, "is_in_sync": false }));
    assert_eq!(http.get(&at("topics/t")).ok()["replication_factor"], 1);
}
