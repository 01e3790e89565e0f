//! One member's requests to its group's coordinator, in the classic protocol with eager rebalances.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::ResponseError::{
    self, GroupIdNotFound, IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, DeleteGroupsRequest, FindCoordinatorRequest,
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest, OffsetFetchRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

use super::dialer::Dialer;
use super::node::{Node, join_host_port};
use crate::wire::names::Names;
use crate::wire::{CLIENT_ID, error_name, is_retriable};

/// The Java consumer's default.
const SESSION_TIMEOUT_MS: i32 = 45_000;
const ASSIGNOR: &str = "roundrobin";
const EMBEDDED_VERSION: i16 = 0;

/// What a member has to do about a failure.
pub(crate) enum Setback {
    Rejoin(anyhow::Error),
    Retry(anyhow::Error),
    Final(anyhow::Error),
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self::Retry(error)
    }
}

pub(crate) struct Membership {
    group: GroupId,
    names: Arc<Names>,
    dialer: Arc<Dialer>,
    subscription: Bytes,
    /// The nodes that are asked for the coordinator, in turn.
    addresses: Vec<String>,
    timeout: Duration,
    coordinator: Option<Node>,
    pub(crate) coordinator_id: i32,
    /// Empty until the coordinator gives one.
    id: StrBytes,
    pub(crate) generation: i32,
}

impl Membership {
    pub(super) fn new(
        group: GroupId,
        names: Arc<Names>,
        dialer: Arc<Dialer>,
        addresses: Vec<String>,
        timeout: Duration,
    ) -> Result<Self> {
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(names.topics.iter().map(|name| name.0.clone()).collect())
            .with_user_data(Some(CLIENT_ID.into()));
        Ok(Self {
            group,
            names,
            dialer,
            subscription: embed(&subscription)?,
            addresses,
            timeout,
            coordinator: None,
            coordinator_id: -1,
            id: StrBytes::default(),
            generation: -1,
        })
    }

    /// Waits out a rebalance, and gives the member's partitions in order.
    pub(crate) fn join(&mut self) -> Result<Vec<u32>, Setback> {
        let protocol = JoinGroupRequestProtocol::default().with_name(ASSIGNOR.into());
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms((self.timeout / 2).as_millis() as i32)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol.with_metadata(self.subscription.clone())]);
        let joined = self.call_within(&request, 2..=7, self.timeout * 3 / 4)?;
        if joined.error_code == 0 || joined.error_code == MemberIdRequired.code() {
            self.id = joined.member_id;
        }
        self.check("JoinGroup", joined.error_code)?;
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(self.assign(&joined.members).map_err(Setback::Final)?);
        let synced = self.call(&request, 0..=3)?;
        self.check("SyncGroup", synced.error_code)?;
        self.read_assignment(synced.assignment)
            .context("an assignment cannot be read")
            .map_err(Setback::Final)
    }

    /// Only the leader is sent the members. Any other program among them gets nothing, as its reading could not
    /// be checked.
    fn assign(&self, members: &[JoinGroupResponseMember]) -> Result<Vec<SyncGroupRequestAssignment>> {
        let ours = members.iter().filter(|member| member.metadata == self.subscription);
        let mut ids: Vec<_> = ours.map(|member| &member.member_id).collect();
        ids.sort();
        let assignment = |(first, &id): (u32, &&StrBytes)| {
            let partitions: Vec<u32> = (first..self.names.partitions()).step_by(ids.len()).collect();
            let topics = self.names.by_topic(&partitions).into_iter().map(|(name, indexes)| {
                let indexes = indexes.into_iter().map(|(index, _)| index);
                TopicPartition::default().with_topic(name).with_partitions(indexes.collect())
            });
            let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
            Ok(SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(embed(&assignment)?))
        };
        (0..).zip(&ids).map(assignment).collect()
    }

    fn read_assignment(&self, mut bytes: Bytes) -> Result<Vec<u32>> {
        // Every version begins as the first does, and no bytes at all mean no partitions.
        if bytes.try_get_i16().is_err() {
            return Ok(Vec::new());
        }
        let mut partitions = Vec::new();
        for topic in ConsumerProtocolAssignment::decode(&mut bytes, EMBEDDED_VERSION)?.assigned_partitions {
            partitions
                .extend(topic.partitions.iter().filter_map(|&index| self.names.number(&topic.topic, index)));
        }
        partitions.sort_unstable();
        partitions.dedup();
        Ok(partitions)
    }

    /// Where to go on in each partition: at its beginning, if nothing was committed.
    pub(crate) fn committed(&mut self, partitions: &[u32]) -> Result<Vec<(u32, i64)>, Setback> {
        let topics = self.names.by_topic(partitions).into_iter().map(|(name, indexes)| {
            let indexes = indexes.into_iter().map(|(index, _)| index);
            OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes.collect())
        });
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(topics.collect()));
        let reply = self.call(&request, 2..=7)?;
        self.check("OffsetFetch", reply.error_code)?;
        let mut offsets = BTreeMap::new();
        for topic in &reply.topics {
            for stored in &topic.partitions {
                self.check("OffsetFetch", stored.error_code)?;
                offsets.insert(
                    self.names.number(&topic.name, stored.partition_index),
                    stored.committed_offset.max(0),
                );
            }
        }
        Ok(partitions.iter().map(|&at| (at, offsets.get(&Some(at)).copied().unwrap_or(0))).collect())
    }

    pub(crate) fn heartbeat(&mut self) -> Result<(), Setback> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        let reply = self.call(&request, 0..=4)?;
        self.check("Heartbeat", reply.error_code)
    }

    pub(crate) fn commit(
        &mut self,
        partitions: &[u32],
        offset_of: impl Fn(u32) -> i64,
    ) -> Result<(), Setback> {
        let topics = self.names.by_topic(partitions).into_iter().map(|(name, indexes)| {
            let offsets = indexes.into_iter().map(|(index, partition)| {
                let offset = OffsetCommitRequestPartition::default().with_partition_index(index);
                offset.with_committed_offset(offset_of(partition))
            });
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(offsets.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(topics.collect());
        let reply = self.call(&request, 2..=8)?;
        let mut answers = reply.topics.iter().flat_map(|topic| &topic.partitions);
        answers.try_for_each(|answer| self.check("OffsetCommit", answer.error_code))
    }

    /// If this fails, the group cannot be deleted, which is reported then.
    pub(crate) fn leave(mut self) {
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default()
                .with_group_id(self.group.clone())
                .with_member_id(self.id.clone());
            drop(self.call(&request, 0..=2));
        }
    }

    pub(super) fn delete_group(&mut self) -> Result<(), Setback> {
        let reply =
            self.call(&DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]), 0..=2)?;
        let mut codes = reply.results.iter().map(|result| result.error_code);
        codes.try_for_each(|code| {
            if code == GroupIdNotFound.code() { Ok(()) } else { self.check("DeleteGroups", code) }
        })
    }

    fn check(&mut self, api: &str, error_code: i16) -> Result<(), Setback> {
        let Some(error) = ResponseError::try_from_code(error_code) else { return Ok(()) };
        let why = anyhow!("{api} gave {}", error_name(error_code));
        Err(match error {
            UnknownMemberId => {
                self.id = StrBytes::default();
                Setback::Rejoin(why)
            }
            RebalanceInProgress | IllegalGeneration | MemberIdRequired => Setback::Rejoin(why),
            _ if is_retriable(error_code) => {
                self.coordinator = None;
                Setback::Retry(why)
            }
            _ => Setback::Final(why),
        })
    }

    fn call<R: Request>(
        &mut self,
        request: &R,
        ours: std::ops::RangeInclusive<i16>,
    ) -> Result<R::Response, Setback> {
        self.call_within(request, ours, self.timeout / 4)
    }

    /// A connection that fails is dropped, and the next call looks for the coordinator again.
    fn call_within<R: Request>(
        &mut self,
        request: &R,
        ours: std::ops::RangeInclusive<i16>,
        timeout: Duration,
    ) -> Result<R::Response, Setback> {
        let mut node = self.coordinator.take().map_or_else(|| self.find_coordinator(), Ok)?;
        node.set_timeout(timeout)?;
        let reply = node.call(request, ours)?;
        self.coordinator = Some(node);
        Ok(reply)
    }

    fn find_coordinator(&mut self) -> Result<Node, Setback> {
        let timeout = self.timeout / 4;
        self.addresses.rotate_left(1);
        let request = FindCoordinatorRequest::default().with_key(self.group.0.clone());
        let found = Node::reach(&self.dialer, &self.addresses[0], timeout)?.call(&request, 0..=3)?;
        self.check("FindCoordinator", found.error_code)?;
        self.coordinator_id = found.node_id.0;
        Ok(Node::reach(&self.dialer, &join_host_port(&found.host, found.port), timeout)?)
    }
}

/// As members put their messages to each other inside those to the coordinator.
fn embed(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.put_i16(EMBEDDED_VERSION);
    message.encode(&mut bytes, EMBEDDED_VERSION)?;
    Ok(bytes.into())
}
