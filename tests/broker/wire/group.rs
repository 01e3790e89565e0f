//! A group's coordinator, and members of both protocols that send one request at a time.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError::{CoordinatorLoadInProgress, MemberIdRequired, NotCoordinator};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Connection, OK, Topic, name, unique};
use crate::common::{wait_for, wait_until};

/// Longer than any test.
const LONG_MS: i32 = 300_000;

pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) node: i32,
    pub(crate) address: String,
}

impl Group {
    pub(crate) fn new(server: &str) -> Group {
        Group::find(server, &unique("g"))
    }

    /// Waits until the coordinator serves, which in Kafka comes later than the reply.
    pub(crate) fn find(server: &str, id: &str) -> Group {
        let (request, mut connection) =
            (FindCoordinatorRequest::default().with_key(name(id).0), Connection::open(server));
        let found = wait_for("a coordinator", || {
            Some(connection.call(3, &request)).filter(|reply| reply.error_code == OK)
        });
        let group = Group {
            id: name(id).0.into(),
            node: found.node_id.0,
            address: format!("{}:{}", found.host, found.port),
        };
        let passing = [NotCoordinator.code(), CoordinatorLoadInProgress.code()];
        wait_until("the coordinator to load", || !passing.contains(&group.describe().error_code));
        group
    }

    pub(crate) fn connect(&self) -> Connection {
        Connection::open(&self.address)
    }

    pub(crate) fn describe(&self) -> DescribedGroup {
        self.connect()
            .call(5, &DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]))
            .groups
            .remove(0)
    }

    pub(crate) fn describe_consumers(&self) -> consumer_group_describe_response::DescribedGroup {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.connect().call(1, &request).groups.remove(0)
    }

    #[track_caller]
    pub(crate) fn wait_for_state(&self, state: &str, members: usize) {
        wait_until(&format!("the group to be {state} with {members} members"), || {
            let described = self.describe();
            described.group_state == *state && described.members.len() == members
        });
    }

    pub(crate) fn delete(&self) -> i16 {
        self.connect()
            .call(2, &DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]))
            .results[0]
            .error_code
    }

    /// From no member.
    pub(crate) fn commit_request(&self, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
        let partitions = offsets.iter().map(|&(index, offset)| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(name(&topic.name))
            .with_partitions(partitions.collect());
        OffsetCommitRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic])
    }

    /// The first partition's error code.
    pub(crate) fn send_commit(&self, request: &OffsetCommitRequest) -> i16 {
        self.connect().call(9, request).topics[0].partitions[0].error_code
    }

    pub(crate) fn commit(&self, topic: &Topic, index: i32, offset: i64) -> i16 {
        self.send_commit(&self.commit_request(topic, &[(index, offset)]))
    }

    /// For partition 0.
    pub(crate) fn commit_as(&self, member: &StrBytes, generation: i32, topic: &Topic, offset: i64) -> i16 {
        let request = self.commit_request(topic, &[(0, offset)]).with_member_id(member.clone());
        self.send_commit(&request.with_generation_id_or_member_epoch(generation))
    }

    /// For all the topic's partitions, up to version 7.
    pub(crate) fn fetch_request(&self, topic: &Topic) -> OffsetFetchRequest {
        let indexes = (0..topic.leaders.len() as i32).collect();
        let asked =
            OffsetFetchRequestTopic::default().with_name(name(&topic.name)).with_partition_indexes(indexes);
        OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(Some(vec![asked]))
    }

    /// The offset of partition 0 under `require_stable`, or its error code.
    #[track_caller]
    pub(crate) fn stable(&self, topic: &Topic) -> Result<i64, i16> {
        let reply = self.connect().call(7, &self.fetch_request(topic).with_require_stable(true));
        assert_eq!(reply.error_code, OK);
        let partition = &reply.topics[0].partitions[0];
        if partition.error_code == OK { Ok(partition.committed_offset) } else { Err(partition.error_code) }
    }

    /// For each partition, with -1 for none.
    #[track_caller]
    pub(crate) fn committed(&self, topic: &Topic) -> Vec<i64> {
        let reply = self.connect().call(7, &self.fetch_request(topic));
        assert_eq!(reply.error_code, OK);
        reply.topics[0].partitions.iter().map(|partition| partition.committed_offset).collect()
    }

    /// Its metadata is nothing that a broker could parse.
    pub(crate) fn classic_member(&self) -> ClassicMember {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name("p".into())
            .with_metadata(Bytes::from_static(b"\xff?"));
        let request = JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(LONG_MS)
            .with_rebalance_timeout_ms(LONG_MS)
            .with_protocol_type("connect".into())
            .with_protocols(vec![protocol]);
        ClassicMember { connection: self.connect(), request, generation: -1 }
    }

    pub(crate) fn consumer(&self, topics: &[&Topic]) -> Consumer {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(unique("m").into())
            .with_rebalance_timeout_ms(LONG_MS)
            .with_subscribed_topic_names(Some(topics.iter().map(|topic| name(&topic.name)).collect()))
            .with_topic_partitions(Some(Vec::new()));
        Consumer { connection: self.connect(), request }
    }
}

pub(crate) struct ClassicMember {
    pub(crate) connection: Connection,
    /// What it joins with, its id included.
    pub(crate) request: JoinGroupRequest,
    pub(crate) generation: i32,
}

impl ClassicMember {
    pub(crate) fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    /// Gets an id first if it needs one, and does not wait for the generation.
    #[track_caller]
    pub(crate) fn send_join(&mut self) {
        if self.request.member_id.is_empty() && self.request.group_instance_id.is_none() {
            self.take_id();
        }
        self.connection.send(9, &self.request);
    }

    #[track_caller]
    pub(crate) fn take_id(&mut self) {
        let reply = self.connection.call(9, &self.request);
        assert_eq!(reply.error_code, MemberIdRequired.code());
        self.request.member_id = reply.member_id;
    }

    #[track_caller]
    pub(crate) fn joined(&mut self) -> JoinGroupResponse {
        let reply = self.connection.receive::<JoinGroupRequest>(9);
        assert_eq!(reply.error_code, OK);
        (self.request.member_id, self.generation) = (reply.member_id.clone(), reply.generation_id);
        reply
    }

    #[track_caller]
    pub(crate) fn join(&mut self) -> JoinGroupResponse {
        self.send_join();
        self.joined()
    }

    pub(crate) fn send_sync(&mut self, assignments: &[(StrBytes, &'static str)]) {
        let assignments = assignments.iter().map(|(id, text)| {
            SyncGroupRequestAssignment::default().with_member_id(id.clone()).with_assignment((*text).into())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation);
        self.connection.send(4, &request.with_assignments(assignments.collect()));
    }

    #[track_caller]
    pub(crate) fn synced(&mut self) -> Bytes {
        let reply = self.connection.receive::<SyncGroupRequest>(4);
        assert_eq!(reply.error_code, OK);
        reply.assignment
    }

    /// Makes a stable group of itself alone.
    #[track_caller]
    pub(crate) fn settle_alone(&mut self) {
        self.join();
        self.send_sync(&[(self.id(), "all")]);
        assert_eq!(self.synced(), "all");
    }

    pub(crate) fn heartbeat(&mut self) -> i16 {
        let request = HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone());
        self.connection.call(4, &request.with_generation_id(self.generation)).error_code
    }

    pub(crate) fn leave(&mut self) -> i16 {
        let request = LeaveGroupRequest::default().with_group_id(self.request.group_id.clone());
        self.connection.call(2, &request.with_member_id(self.id())).error_code
    }
}

/// A member of the KIP-848 protocol that sends every field each time, and takes each assignment at once.
pub(crate) struct Consumer {
    pub(crate) connection: Connection,
    pub(crate) request: ConsumerGroupHeartbeatRequest,
}

impl Consumer {
    pub(crate) fn heartbeat(&mut self) -> i16 {
        let reply = self.connection.call(1, &self.request);
        if reply.error_code == OK {
            self.request.member_epoch = reply.member_epoch;
        }
        if let Some(assignment) = reply.assignment {
            let owned = assignment.topic_partitions.into_iter();
            let owned = owned.map(|topic| {
                TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions)
            });
            self.request.topic_partitions = Some(owned.collect());
        }
        reply.error_code
    }

    pub(crate) fn owned(&self) -> BTreeSet<(Uuid, i32)> {
        let topics = self.request.topic_partitions.iter().flatten();
        topics.flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
    }
}
