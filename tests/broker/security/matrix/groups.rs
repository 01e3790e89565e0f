//! The cases about groups and their offsets.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::scene::{CLUSTER, GROUP, Scene, TOPIC};
use super::{Case, case};
use crate::common::wait_until;
use crate::security::rig::Operation::*;
use crate::wire::{ClassicMember, Group, OK};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case(&[(Describe, GROUP)], |scene, version| find_coordinator(version, scene.group().id.0)),
        case(&[(Read, GROUP), (Read, TOPIC)], |scene, _| {
            let group = scene.group();
            let request = group.commit_request(&scene.asked, &[(0, 1)]);
            watch_offsets(scene, group);
            request
        }),
        case(&[(Describe, GROUP), (Describe, TOPIC)], |scene, version| {
            let group = with_offset(scene);
            if version < 8 {
                return group.fetch_request(&scene.asked);
            }
            let topic = OffsetFetchRequestTopics::default().with_name(scene.topic_name());
            fetch_of_group(group, Some(vec![topic.with_partition_indexes(vec![0])]))
        }),
        case(&[(Describe, GROUP), (Describe, TOPIC)], |scene, version| match with_offset(scene) {
            group if version < 8 => group.fetch_request(&scene.asked).with_topics(None),
            group => fetch_of_group(group, None),
        })
        .called("of all")
        .since(2),
        case(&[(Delete, GROUP), (Read, TOPIC)], |scene, _| {
            let group = with_offset(scene);
            let topic = OffsetDeleteRequestTopic::default().with_name(scene.topic_name());
            let topic = topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
            let request = OffsetDeleteRequest::default().with_group_id(group.id.clone());
            watch_offsets(scene, group);
            request.with_topics(vec![topic])
        }),
        case(&[(Delete, GROUP)], |scene, _| {
            let group = with_offset(scene);
            let request = DeleteGroupsRequest::default().with_groups_names(vec![group.id.clone()]);
            watch_offsets(scene, group);
            request
        }),
        case(&[(Read, GROUP)], |scene, version| {
            let group = scene.group();
            let mut member = group.classic_member();
            if version >= 4 {
                member.take_id();
            }
            scene.watch(move || group.describe().members.len());
            member.request
        }),
        case(&[(Read, GROUP)], |scene, version| {
            let (group, member) = with_member(scene);
            let request = SyncGroupRequest::default()
                .with_protocol_type((version >= 5).then(|| "connect".into()))
                .with_protocol_name((version >= 5).then(|| "p".into()))
                .with_group_id(group.id.clone())
                .with_member_id(member.id());
            scene.watch(move || group.describe().group_state);
            request.with_generation_id(member.generation)
        }),
        case(&[(Read, GROUP)], |scene, _| {
            let (group, member) = with_member(scene);
            let request = HeartbeatRequest::default().with_group_id(group.id).with_member_id(member.id());
            request.with_generation_id(member.generation)
        }),
        case(&[(Read, GROUP)], |scene, version| {
            let (group, member) = with_member(scene);
            let request = LeaveGroupRequest::default().with_group_id(group.id.clone());
            scene.watch(move || group.describe().members.len());
            match version {
                ..3 => request.with_member_id(member.id()),
                _ => request.with_members(vec![MemberIdentity::default().with_member_id(member.id())]),
            }
        }),
        case(&[(Describe, GROUP)], |scene, version| {
            let request = DescribeGroupsRequest::default().with_groups(vec![with_member(scene).0.id]);
            request.with_include_authorized_operations(version >= 3)
        }),
        case(&[(Describe, GROUP)], list_groups),
        case(&[(Describe, CLUSTER)], list_groups).called("by the cluster's right"),
        case(&[(Read, GROUP), (Describe, TOPIC)], |scene, _| {
            let group = scene.group();
            let request = group.consumer(&[&scene.asked]).request;
            scene.watch(move || group.describe_consumers().members.len());
            request
        }),
        case(&[(Describe, GROUP), (Describe, TOPIC)], |scene, _| {
            let group = scene.group();
            let mut consumer = group.consumer(&[&scene.topic]);
            wait_until("an assignment", || consumer.heartbeat() == OK && !consumer.owned().is_empty());
            wait_until("it to be described", || !group.describe_consumers().members.is_empty());
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.id]);
            request.with_include_authorized_operations(true)
        }),
    ]
}

pub(super) fn find_coordinator(version: i16, key: StrBytes) -> FindCoordinatorRequest {
    match version {
        ..4 => FindCoordinatorRequest::default().with_key(key),
        _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![key]),
    }
}

fn fetch_of_group(group: Group, topics: Option<Vec<OffsetFetchRequestTopics>>) -> OffsetFetchRequest {
    let group = OffsetFetchRequestGroup::default().with_group_id(group.id).with_topics(topics);
    OffsetFetchRequest::default().with_groups(vec![group])
}

fn list_groups(scene: &mut Scene, _: i16) -> ListGroupsRequest {
    with_offset(scene);
    ListGroupsRequest::default()
}

fn with_offset(scene: &mut Scene) -> Group {
    let group = scene.group();
    assert_eq!(group.commit(&scene.topic, 0, 1), OK);
    group
}

/// The member has joined, and has yet to sync.
fn with_member(scene: &mut Scene) -> (Group, ClassicMember) {
    let group = with_offset(scene);
    let mut member = group.classic_member();
    member.join();
    (group, member)
}

pub(super) fn watch_offsets(scene: &mut Scene, group: Group) {
    let topic = scene.topic.clone();
    scene.watch(move || group.stable(&topic));
}
