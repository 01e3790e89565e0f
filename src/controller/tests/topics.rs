use super::*;

fn configured(name: &str, setting: &str, value: Option<&str>) -> NewTopic {
    NewTopic { settings: vec![(setting.to_owned(), value.map(str::to_owned))], ..counted(name, 1, 1) }
}

#[test]
fn bad_topics_get_kafkas_errors_and_change_nothing() {
    let mut cluster = Cluster::new(2);
    cluster.create(counted("a.b_c", 1, 1)).unwrap();
    cluster.create(counted("x_y", 1, 1)).unwrap();
    let version = cluster.image.version();
    let cases = [
        (counted("a b", 1, 1), InvalidTopicException),
        (counted("a_b.c", 1, 1), InvalidTopicException),
        (counted("a_b_c", 1, 1), InvalidTopicException),
        (counted("x.y", 1, 1), InvalidTopicException),
        (counted("a.b_c", 0, 9), TopicAlreadyExists),
        (counted("__consumer_offsets", 1, 1), InvalidRequest),
        (counted("t", 0, 1), InvalidPartitions),
        (counted("t", i32::MIN, 1), InvalidPartitions),
        (counted("t", i32::MAX, 1), PolicyViolation),
        (counted("t", 1, 0), InvalidReplicationFactor),
        (counted("t", 1, -2), InvalidReplicationFactor),
        (counted("t", 1, 2), InvalidReplicationFactor),
        (manual(&[(1, &[1])]), InvalidReplicaAssignment),
        (manual(&[(0, &[1]), (0, &[1])]), InvalidReplicaAssignment),
        (manual(&[(0, &[])]), InvalidReplicaAssignment),
        (manual(&[(0, &[1, 1])]), InvalidReplicaAssignment),
        (manual(&[(0, &[2])]), InvalidReplicaAssignment),
        (manual(&[(0, &[-1])]), InvalidReplicaAssignment),
        (configured("t", "no.such.setting", Some("1")), InvalidConfig),
        (configured("t", "segment.bytes", Some("many")), InvalidConfig),
        (configured("t", "segment.bytes", None), InvalidConfig),
        (configured("t", "cleanup.policy", Some(&"delete,".repeat(5000))), InvalidConfig),
    ];
    for (topic, expected) in cases {
        let case = format!("{topic:?}");
        assert_eq!(error(cluster.create(topic)), expected, "{case:.200}");
    }
    assert_eq!(cluster.image.version(), version);
}

#[test]
fn an_assignment_to_a_shards_id_is_refused_with_the_broker_id_to_use() {
    let mut cluster = Cluster::new(2);
    let refusal = cluster.create(manual(&[(0, &[10_001])])).unwrap_err();
    assert_eq!(refusal.error, InvalidReplicaAssignment);
    assert!(refusal.message.ends_with("use 1."), "{}", refusal.message);
    let topic = cluster.create(manual(&[(1, &[1]), (0, &[1])])).unwrap();
    assert_ne!(topic.partitions[0].leader(), topic.partitions[1].leader());
}

#[test]
fn replicas_go_to_different_brokers_and_a_restart_raises_only_its_own_epochs() {
    let mut cluster = Cluster::new(2);
    cluster.register(2, 4);
    assert_eq!(error(cluster.create(manual(&[(0, &[1, 2]), (1, &[1])]))), InvalidReplicaAssignment);
    cluster.create(counted("t", 2, 2)).unwrap();
    cluster.register(2, 4);
    let summary = |p: &Partition| (p.brokers().map(|id| id.0).collect::<Vec<_>>(), p.leader_epoch.0);
    assert_eq!(cluster.partitions().map(summary).collect::<Vec<_>>(), [(vec![1, 2], 0), (vec![2, 1], 1)]);
}

#[test]
fn a_topic_only_grows_and_by_as_many_partitions_as_are_assigned() {
    let mut cluster = Cluster::new(2);
    cluster.create(counted("t", 3, 1)).unwrap();
    for count in [3, 2, 0, -1, i32::MIN] {
        assert_eq!(error(cluster.grow("t", count, None)), InvalidPartitions);
    }
    assert_eq!(error(cluster.grow("t", i32::MAX, None)), PolicyViolation);
    assert_eq!(error(cluster.grow("other", 5, None)), UnknownTopicOrPartition);
    assert_eq!(error(cluster.grow("t", 5, Some(vec![vec![1]]))), InvalidReplicaAssignment);
    assert_eq!(error(cluster.grow("t", 4, Some(vec![vec![10_001]]))), InvalidReplicaAssignment);
    let added = &cluster.grow("t", 4, Some(vec![vec![1]])).unwrap().partitions[3];
    assert_eq!(added.leader(), Some((BrokerId(1), ShardIndex(1))));
}

#[test]
fn validation_sees_earlier_topics_of_the_command_and_stores_nothing() {
    let mut cluster = Cluster::new(2);
    let before = cluster.image.clone();
    let topics = vec![counted("a.b", 1, 1), counted("a_b", 1, 1)];
    let mut outcomes = cluster.run(Command::CreateTopics { topics, validate_only: true }).into_topics(2);
    assert_eq!(error(outcomes.remove(1)), InvalidTopicException);
    assert!(outcomes[0].is_ok());
    assert_eq!(cluster.image, before);
}

#[test]
fn a_deleted_topics_name_is_free_at_once_and_its_id_is_unknown() {
    let mut cluster = Cluster::new(2);
    let first = cluster.create(counted("a.b", 1, 1)).unwrap();
    let both = Command::DeleteTopics(vec![TopicKey::Id(first.id), TopicKey::Name("a.b".to_owned())]);
    assert!(cluster.run(both).into_topics(2).into_iter().all(|outcome| error(outcome) == InvalidRequest));
    assert_eq!(cluster.delete(TopicKey::Id(first.id)).unwrap(), first);
    assert_eq!(error(cluster.delete(TopicKey::Name("a.b".to_owned()))), UnknownTopicOrPartition);
    assert_ne!(cluster.create(counted("a_b", 1, 1)).unwrap().id, first.id);
    assert_eq!(error(cluster.delete(TopicKey::Id(first.id))), UnknownTopicId);
}

#[test]
fn a_topic_id_is_never_reserved_taken_or_printed_with_a_leading_dash() {
    let mut cluster = Cluster::new(1);
    let taken = cluster.create(counted("a", 1, 1)).unwrap().id;
    let good = TopicId([7; 16]);
    let mut ids =
        [TopicId([0; 16]), TopicId(1u128.to_be_bytes()), TopicId([0xf8; 16]), taken, good].into_iter();
    let command = Command::CreateTopics { topics: vec![counted("b", 1, 1)], validate_only: false };
    let decision = decide(&cluster.image, &cluster.config, command, &mut || ids.next().unwrap());
    assert_eq!(decision.image.topic_by_name("b").unwrap().id, good);
}

#[test]
fn the_cluster_holds_exactly_its_limits_of_topics_and_partitions() {
    let mut cluster = Cluster::new(4);
    let topics = (0..=MAX_TOPICS).map(|number| counted(&format!("t.{number}"), 1, 1));
    let mut outcomes = cluster.create_all(topics.collect());
    assert_eq!(error(outcomes.pop().unwrap()), PolicyViolation);
    assert!(outcomes.iter().all(Result::is_ok));
    cluster.grow("t.0", (MAX_PARTITIONS - MAX_TOPICS + 1) as i32, None).unwrap();
    assert_eq!(error(cluster.grow("t.1", 2, None)), PolicyViolation);
    cluster.delete(TopicKey::Name("t.1".to_owned())).unwrap();
    assert_eq!(error(cluster.create(manual(&[(0, &[1]), (1, &[1])]))), PolicyViolation);
    cluster.create(counted("last", 1, 1)).unwrap();
}

#[test]
fn topic_settings_together_have_a_limit() {
    let mut cluster = Cluster::new(1);
    let value = ["1000000:1"; 3000].join(",");
    let setting = "leader.replication.throttled.replicas";
    let fitting = MAX_SETTINGS_BYTES / (setting.len() + value.len());
    let topics = (0..=fitting).map(|number| configured(&format!("t{number}"), setting, Some(&value)));
    let mut outcomes = cluster.create_all(topics.collect());
    assert_eq!(error(outcomes.pop().unwrap()), PolicyViolation);
    assert!(outcomes.iter().all(Result::is_ok));
}

#[test]
fn settings_without_effect_are_stored_and_named() {
    let mut topic = configured("t", "segment.bytes", Some("2000000"));
    topic.settings.push(("preallocate".to_owned(), Some("true".to_owned())));
    let topic = Cluster::new(1).create(topic).unwrap();
    assert_eq!(topic.overrides.len(), 2);
    assert_eq!(settings_without_effect(&topic).collect::<Vec<_>>(), ["preallocate"]);
}

#[test]
fn blocks_of_producer_ids_follow_each_other() {
    let mut cluster = Cluster::new(1);
    assert_eq!(cluster.run(Command::AllocateProducerIds), Reply::ProducerIds(0..1000));
    assert_eq!(cluster.run(Command::AllocateProducerIds), Reply::ProducerIds(1000..2000));
}

#[test]
fn a_message_that_quotes_a_huge_name_is_cut_short() {
    let refusal = Cluster::new(1).grow(&"é".repeat(40_000), 2, None).unwrap_err();
    assert!(refusal.message.len() < 1100);
}

#[test]
fn the_partition_quota_counts_replicas() {
    let mut cluster = Cluster::new(2);
    cluster.register(2, 2);
    let policies = ["policy.max.partition.replicas=11", "policy.min.replication.factor=2"].map(String::from);
    cluster.config = BrokerConfig::load(None, &policies).unwrap().0;
    let refusal = cluster.create(counted("t", 6, 2)).unwrap_err();
    assert!(refusal.error == PolicyViolation && refusal.message.contains("6 x 2 = 12"), "{refusal:?}");
    assert_eq!(error(cluster.create(manual(&[(0, &[1])]))), PolicyViolation);
    cluster.create(counted("t", 5, 2)).unwrap();
    assert_eq!(error(cluster.grow("t", 6, None)), PolicyViolation);
}

#[test]
fn a_change_of_settings_that_changes_nothing_writes_nothing() {
    let mut cluster = Cluster::new(1);
    cluster.create(counted("t", 1, 1)).unwrap();
    let version = cluster.image.version();
    for resource in [Resource::Topic("t".to_owned()), Resource::Broker(None)] {
        let edits = vec![("compression.type".to_owned(), Edit::Set("lz4".to_owned()))];
        let changes = vec![Alteration { resource, replaces_all: false, edits }; 2];
        let reply = cluster.run(Command::AlterSettings { changes, validate_only: false });
        assert_eq!(reply.into_outcomes(2), [Ok(()), Ok(())]);
    }
    assert_eq!(cluster.image.version(), version + 2);
}
