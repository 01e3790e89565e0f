//! The state machine in virtual time, with a log of encoded records beside it.

mod assignors;
mod classic;
mod consumer;
mod expiry;
mod pending;
mod simulation;

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Assigned;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as Owned;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::*;
use crate::config::BrokerConfig;
use crate::metadata::{self, Partition, Topic};
use crate::types::{BrokerId, PartitionId, ShardIndex, TopicId};

const GROUP: StrBytes = StrBytes::from_static_str("g");
const SESSION_MS: i64 = 10_000;
const REBALANCE_MS: i64 = 60_000;

struct World {
    config: GroupConfig,
    image: Image,
    now_ms: i64,
    room_bytes: usize,
    groups: Groups,
    /// Keys and values. An empty value is a deletion.
    log: Vec<(BytesMut, BytesMut)>,
    answers: BTreeMap<Ticket, Answer>,
    tickets: u64,
}

impl World {
    /// With the topic "t" of six partitions.
    fn new(settings: &[&str]) -> Self {
        let settings = Vec::from_iter(settings.iter().map(|setting| setting.to_string()));
        let mut world = Self {
            config: BrokerConfig::load(None, &settings).unwrap().0.groups,
            image: Image::default(),
            now_ms: 0,
            room_bytes: usize::MAX,
            groups: Groups::new(0),
            log: Vec::new(),
            answers: BTreeMap::new(),
            tickets: 0,
        };
        world.create_topic("t", 6);
        world.run(Groups::resume);
        world
    }

    fn create_topic(&mut self, name: &str, partitions: usize) {
        let id = TopicId(u128::from(self.image.version() + 2).to_be_bytes());
        let partitions = vec![Partition::new([(BrokerId(1), ShardIndex(0))].into()); partitions];
        let topic = Topic { id, name: name.to_owned(), overrides: BTreeMap::new(), partitions };
        self.image.replay(metadata::Record::TopicSet(topic)).unwrap();
    }

    fn delete_topic(&mut self, name: &str) {
        self.image
            .replay(metadata::Record::TopicDeleted(self.image.topic_by_name(name).unwrap().id))
            .unwrap();
        self.groups.note_topic_deletion();
    }

    fn run<T>(&mut self, operation: impl FnOnce(&mut Groups, &Context<'_>) -> T) -> T {
        let Self { config, image, now_ms, room_bytes, .. } = self;
        let cx = Context {
            config,
            image,
            now_ms: *now_ms,
            wall_ms: 1_700_000_000_000 + *now_ms,
            room_bytes: *room_bytes,
        };
        operation(&mut self.groups, &cx)
    }

    fn append(&mut self, record: &Record) {
        let (mut key, mut value) = Default::default();
        record.encode(&mut key, &mut value);
        assert_eq!(
            &Record::decode(&key, Some(&value[..]).filter(|value| !value.is_empty())).unwrap(),
            record
        );
        self.log.push((key, value));
    }

    fn step<T>(&mut self, step: impl FnOnce(&mut Groups, &Context<'_>) -> (T, Effects)) -> T {
        let (reply, effects) = self.run(step);
        effects.records.iter().for_each(|record| self.append(record));
        for (ticket, answer) in effects.answers {
            assert!(self.answers.insert(ticket, answer).is_none(), "answered twice");
        }
        reply
    }

    fn ask(&mut self, step: impl FnOnce(&mut Groups, &Context<'_>, Ticket) -> Effects) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.step(|groups, cx| (ticket, step(groups, cx, ticket)))
    }

    fn pass(&mut self, span_ms: i64) {
        let end_ms = self.now_ms + span_ms;
        while self.groups.deadline_ms() <= end_ms {
            self.now_ms = self.now_ms.max(self.groups.deadline_ms());
            self.step(|groups, cx| ((), groups.tick(cx)));
        }
        self.now_ms = end_ms;
    }

    /// Compacts the log up to `clean` records, and loads the groups from it.
    fn restart(&mut self, clean: usize) {
        let newest: BTreeMap<BytesMut, usize> =
            self.log[..clean].iter().map(|(key, _)| key.clone()).zip(0..).collect();
        let log = std::mem::take(&mut self.log).into_iter().enumerate();
        self.log = log
            .filter(|(place, (key, _))| *place >= clean || newest[key] == *place)
            .map(|(_, kept)| kept)
            .collect();
        // A seed that has made no member id yet.
        self.groups = Groups::new(self.tickets);
        for (key, value) in &self.log {
            self.groups
                .replay(Record::decode(key, Some(&value[..]).filter(|value| !value.is_empty())).unwrap());
        }
        self.run(Groups::resume);
    }

    /// In version 3, so that a member needs no id first, unless it is static.
    fn join(&mut self, request: JoinGroupRequest) -> Ticket {
        let version = if request.group_instance_id.is_some() { 5 } else { 3 };
        self.ask(|groups, cx, ticket| groups.join(cx, ticket, request, version, Client::default()))
    }

    fn joined(&mut self, ticket: Ticket) -> Option<JoinGroupResponse> {
        let Answer::Join(response) = self.answers.remove(&ticket)? else { panic!("not a join") };
        Some(response)
    }

    fn sync(&mut self, joined: &JoinGroupResponse, assignments: Vec<(StrBytes, Bytes)>) -> Ticket {
        let given = assignments.into_iter();
        let given = given.map(|(id, bytes)| {
            SyncGroupRequestAssignment::default().with_member_id(id).with_assignment(bytes)
        });
        let request =
            SyncGroupRequest::default().with_group_id(GROUP.into()).with_member_id(joined.member_id.clone());
        let request = request.with_generation_id(joined.generation_id).with_assignments(given.collect());
        self.ask(|groups, cx, ticket| groups.sync(cx, ticket, &request))
    }

    fn synced(&mut self, ticket: Ticket) -> Option<SyncGroupResponse> {
        let Answer::Sync(response) = self.answers.remove(&ticket)? else { panic!("not a sync") };
        Some(response)
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Result<(), ResponseError> {
        let request =
            HeartbeatRequest::default().with_group_id(GROUP.into()).with_member_id(joined.member_id.clone());
        self.run(|groups, cx| groups.heartbeat(cx, &request.with_generation_id(joined.generation_id)))
    }

    /// Lets time pass while these members stay alive.
    fn pass_with(&mut self, span_ms: i64, members: &[&JoinGroupResponse]) {
        for _ in 0..span_ms / 1000 {
            members.iter().for_each(|member| _ = self.heartbeat(member));
            self.pass(1000);
        }
    }

    fn leave(&mut self, member: &StrBytes) -> Result<(), ResponseError> {
        self.step(|groups, cx| groups.leave(cx, &GROUP, member, None))
    }

    fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        self.step(|groups, cx| groups.consumer_heartbeat(cx, request, 1, Client::default()))
    }

    /// Makes a stable group of members that join together. The first is the leader.
    fn settle<const N: usize>(&mut self, requests: [JoinGroupRequest; N]) -> [JoinGroupResponse; N] {
        let tickets = requests.map(|request| self.join(request));
        self.pass(self.config.initial_rebalance_delay_ms);
        let members = tickets.map(|ticket| self.joined(ticket).unwrap());
        for member in &members {
            let ticket = self.sync(member, Vec::new());
            assert_eq!(self.synced(ticket).unwrap().error_code, 0);
        }
        members
    }

    fn commit(&mut self, member: &StrBytes, generation: i32, topic: &'static str, index: i32) -> i16 {
        let request = committing(topic, index, 0).with_member_id(member.clone());
        self.send_commit(&request.with_generation_id_or_member_epoch(generation))
    }

    fn send_commit(&mut self, request: &OffsetCommitRequest) -> i16 {
        let (response, records) = self.run(|groups, cx| groups.commit(cx, request, Commit::Plain(9)));
        self.accept(records);
        response.topics[0].partitions[0].error_code
    }

    /// Carries out a proposal.
    fn accept(&mut self, records: Vec<Record>) {
        for record in records {
            self.append(&record);
            self.groups.replay(record);
        }
    }

    fn topics_with_offsets(&mut self) -> Vec<String> {
        let topics = self.run(|groups, cx| groups.fetch(cx, &GROUP, None, None, false)).unwrap();
        topics.iter().map(|topic| topic.name.to_string()).collect()
    }

    /// The group's type and state.
    fn state(&self) -> String {
        self.groups.list().map(|group| format!("{} {}", group.group_type, group.group_state)).collect()
    }

    fn named(&self, partitions: impl IntoIterator<Item = PartitionId>) -> Vec<(TopicName, Vec<i32>)> {
        let name = |id: PartitionId| {
            Some((TopicName(self.image.topic_by_id(id.topic)?.name.clone().into()), vec![id.index]))
        };
        partitions.into_iter().filter_map(name).collect()
    }

    /// A classic consumer's request, by the crate's encoder.
    fn subscribing(
        &self,
        topics: &[&'static str],
        owned: impl IntoIterator<Item = PartitionId>,
    ) -> JoinGroupRequest {
        let owned = self
            .named(owned)
            .into_iter()
            .map(|(name, indexes)| Owned::default().with_topic(name).with_partitions(indexes));
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|&name| name.into()).collect());
        let mut request = offering(&["range"]).with_protocol_type(CONSUMER_PROTOCOL.into());
        request.protocols[0].metadata = versioned(&subscription.with_owned_partitions(owned.collect()));
        request
    }

    fn assignment(&self, partitions: Vec<PartitionId>) -> Bytes {
        let topics = self.named(partitions).into_iter();
        let topics =
            topics.map(|(name, indexes)| Assigned::default().with_topic(name).with_partitions(indexes));
        versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
    }
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(3);
    message.encode(&mut bytes, 3).unwrap();
    bytes.freeze()
}

/// From no member.
fn committing(topic: &'static str, index: i32, offset: i64) -> OffsetCommitRequest {
    let partition =
        OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName(topic.into()));
    OffsetCommitRequest::default()
        .with_group_id(GROUP.into())
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

/// The request of a classic member that is no consumer.
fn offering(protocols: &[&'static str]) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(GROUP.into())
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type("other".into())
        .with_protocols(
            protocols
                .iter()
                .map(|&name| JoinGroupRequestProtocol::default().with_name(name.into()))
                .collect(),
        )
}

/// The first heartbeat of a member of the consumer protocol.
fn joining(member: &str, topics: &[&'static str]) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GROUP.into())
        .with_member_id(member.to_owned().into())
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_subscribed_topic_names(Some(topics.iter().map(|&name| TopicName(name.into())).collect()))
        .with_topic_partitions(Some(Vec::new()))
}
