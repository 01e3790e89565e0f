//! The cases about topics and their records.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use super::scene::{CLUSTER, Scene, TOPIC};
use super::{Case, case};
use crate::security::rig::Operation::*;
use crate::wire::batch::Batch;
use crate::wire::{EARLIEST, LATEST, creatable, name, unique};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case(&[(Describe, TOPIC)], |_, version| metadata(version, (version == 0).then(Vec::new)))
            .called("of all"),
        case(&[(Describe, TOPIC)], |scene, version| metadata(version, by_name(&scene.asked.name))),
        case(&[(Describe, TOPIC)], |scene, version| {
            let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(scene.asked.id);
            metadata(version, Some(vec![topic]))
        })
        .called("by id")
        .since(12),
        case(&[(Describe, TOPIC)], |_, _| DescribeTopicPartitionsRequest::default()).called("of all"),
        case(&[(Describe, TOPIC)], |scene, _| {
            let topic =
                describe_topic_partitions_request::TopicRequest::default().with_name(scene.topic_name());
            DescribeTopicPartitionsRequest::default().with_topics(vec![topic])
        }),
        case(&[(Write, TOPIC)], |scene, _| {
            watch_offset(scene, LATEST);
            scene.asked.produce_request(&[(0, &Batch::of("x"))])
        }),
        case(&[(Read, TOPIC)], |scene, _| scene.asked.fetch_request(&[(0, 0)])),
        case(&[(ClusterAction, CLUSTER), (Read, TOPIC)], |scene, version| {
            match scene.asked.fetch_request(&[(0, 0)]) {
                request if version < 15 => request.with_replica_id(BrokerId(7)),
                request => request.with_replica_state(ReplicaState::default().with_replica_id(BrokerId(7))),
            }
        })
        .called("as a follower"),
        case(&[(Describe, TOPIC)], |scene, _| scene.asked.partition(0).list_offsets_request(LATEST)),
        case(&[(Describe, TOPIC)], offset_for_leader_epoch),
        case(&[(ClusterAction, CLUSTER)], offset_for_leader_epoch).called("by the cluster's right"),
        case(&[(Read, TOPIC)], |scene, _| {
            let topic = describe_producers_request::TopicRequest::default().with_name(scene.topic_name());
            DescribeProducersRequest::default().with_topics(vec![topic.with_partition_indexes(vec![0])])
        }),
        case(&[(Delete, TOPIC)], |scene, _| {
            scene.own_topic();
            watch_offset(scene, EARLIEST);
            let topic = DeleteRecordsTopic::default().with_name(scene.topic_name());
            let topic = topic.with_partitions(vec![DeleteRecordsPartition::default().with_offset(1)]);
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
        }),
        case(&[(Describe, TOPIC), (Create, TOPIC)], |scene, _| {
            MetadataRequest::default().with_topics(by_name(&watch_new_topic(scene)))
        })
        .called("that creates"),
        case(&[(Create, TOPIC)], create_topics),
        case(&[(Create, CLUSTER)], create_topics).called("by the cluster's right"),
        case(&[(Create, TOPIC)], |scene, _| {
            CreateTopicsRequest::default().with_topics(vec![creatable(&scene.asked.name, 1, &[])])
        })
        .called("of a name in use"),
        case(&[(Alter, TOPIC)], |scene, _| {
            scene.own_topic();
            watch_partitions(scene, scene.topic.name.clone());
            let topic = CreatePartitionsTopic::default().with_name(scene.topic_name()).with_assignments(None);
            CreatePartitionsRequest::default().with_topics(vec![topic.with_count(2)]).with_timeout_ms(60_000)
        }),
        case(&[(Delete, TOPIC)], |scene, version| match delete_topics(scene) {
            request if version < 6 => request.with_topic_names(vec![scene.topic_name()]),
            request => {
                request.with_topics(vec![DeleteTopicState::default().with_name(Some(scene.topic_name()))])
            }
        }),
        case(&[(Delete, TOPIC)], |scene, _| {
            let request = delete_topics(scene);
            request
                .with_topics(vec![DeleteTopicState::default().with_name(None).with_topic_id(scene.asked.id)])
        })
        .called("by id")
        .since(6),
        case(&[(Delete, CLUSTER)], |scene, _| {
            delete_topics(scene).with_topic_names(vec![scene.topic_name()])
        })
        .called("by the cluster's right")
        .until(5),
    ]
}

fn by_name(topic: &str) -> Option<Vec<MetadataRequestTopic>> {
    Some(vec![MetadataRequestTopic::default().with_name(Some(name(topic)))])
}

/// Before version 4 a request cannot forbid the creation of topics.
fn metadata(version: i16, topics: Option<Vec<MetadataRequestTopic>>) -> MetadataRequest {
    MetadataRequest::default()
        .with_topics(topics)
        .with_allow_auto_topic_creation(version < 4)
        .with_include_topic_authorized_operations(version >= 8)
        .with_include_cluster_authorized_operations((8..=10).contains(&version))
}

fn offset_for_leader_epoch(scene: &mut Scene, _: i16) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(scene.topic.leaders[0].epoch);
    let topic =
        OffsetForLeaderTopic::default().with_topic(scene.topic_name()).with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

fn create_topics(scene: &mut Scene, _: i16) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(vec![creatable(&watch_new_topic(scene), 1, &[])])
}

fn delete_topics(scene: &mut Scene) -> DeleteTopicsRequest {
    scene.own_topic();
    watch_partitions(scene, scene.topic.name.clone());
    DeleteTopicsRequest::default().with_timeout_ms(60_000)
}

pub(super) fn watch_offset(scene: &mut Scene, time_ms: i64) {
    let topic = scene.topic.clone();
    scene.watch(move || topic.partition(0).look_up(time_ms).0);
}

fn watch_partitions(scene: &mut Scene, topic: String) {
    scene.watch_reply(move |admin| admin.call(12, &metadata(12, by_name(&topic))).topics[0].partitions.len());
}

/// Gives the name of a topic that is yet to be created.
fn watch_new_topic(scene: &mut Scene) -> String {
    let topic = unique("topic");
    watch_partitions(scene, topic.clone());
    topic
}
