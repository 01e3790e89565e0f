//! Membership of a consumer group, by the classic protocol with eager rebalances and the range assignor.
//!
//! There is no background thread: the owner calls `keep_alive` at least every few seconds, and `join`
//! whenever `must_join` says so. Brokers also let such a member into a group of the consumer protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;

use super::apis::REBALANCE_TIMEOUT;
use super::assignment::{self, ASSIGNOR, PROTOCOL_TYPE};
use super::error::check;
use super::{Client, Error, Offsets, Result, TopicPartition, group_id};

const SESSION_TIMEOUT_MS: i32 = 45_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Member {
    group: String,
    topics: Vec<String>,
    /// Empty until the coordinator gives one.
    id: StrBytes,
    generation: i32,
    must_join: bool,
    last_heartbeat: Instant,
    /// Only the group's leader has one.
    basis: Option<Basis>,
}

/// What an assignment was worked out from.
struct Basis {
    subscribed: BTreeSet<String>,
    partition_counts: BTreeMap<String, usize>,
}

impl Member {
    pub(crate) fn new(group: &str, topics: &[String]) -> Member {
        Member {
            group: group.into(),
            topics: topics.to_vec(),
            id: StrBytes::default(),
            generation: -1,
            must_join: true,
            last_heartbeat: Instant::now(),
            basis: None,
        }
    }

    pub(crate) fn group(&self) -> &str {
        &self.group
    }

    pub(crate) fn must_join(&self) -> bool {
        self.must_join
    }

    /// Gives up all partitions, waits out the rebalance, and returns the new ones.
    pub(crate) fn join(&mut self, client: &mut Client) -> Result<Vec<TopicPartition>> {
        loop {
            let attempt = client.retry(|client| self.join_once(client));
            if let Some(partitions) = self.unless_rebalancing(attempt)? {
                (self.must_join, self.last_heartbeat) = (false, Instant::now());
                return Ok(partitions);
            }
        }
    }

    fn join_once(&mut self, client: &mut Client) -> Result<Vec<TopicPartition>> {
        let (_, coordinator) = client.coordinator(&self.group)?;
        let action = format!("join group {:?}", self.group);
        let protocol = JoinGroupRequestProtocol::default().with_name(ASSIGNOR.into());
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol.with_metadata(assignment::write_subscription(&self.topics))]);
        let joined = client.call(&coordinator, &request)?;
        if joined.error_code == 0 || joined.error_code == ResponseError::MemberIdRequired.code() {
            self.id = joined.member_id;
        }
        check(joined.error_code, None, &action)?;
        (self.generation, self.basis) = (joined.generation_id, None);
        let assignments =
            if joined.leader == self.id { self.assign(client, &joined.members)? } else { Vec::new() };
        let request = SyncGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assignments);
        let synced = client.call(&coordinator, &request)?;
        check(synced.error_code, None, &action)?;
        let garbled =
            || Error::Protocol(format!("cannot {action}: its leader sent an unreadable assignment"));
        assignment::read_assignment(&synced.assignment).ok_or_else(garbled)
    }

    fn assign(
        &mut self,
        client: &mut Client,
        members: &[JoinGroupResponseMember],
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let subscription = |member: &JoinGroupResponseMember| {
            (
                member.member_id.to_string(),
                assignment::read_subscription(&member.metadata).unwrap_or_default(),
            )
        };
        let subscriptions: BTreeMap<String, Vec<String>> = members.iter().map(subscription).collect();
        let subscribed = subscriptions.values().flatten().cloned().collect();
        let partition_counts = count_partitions(client, &subscribed)?;
        let assigned = assignment::assign_ranges(&subscriptions, &partition_counts);
        self.basis = Some(Basis { subscribed, partition_counts });
        let assignments = assigned.into_iter().map(|(member, partitions)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.to_owned().into())
                .with_assignment(assignment::write_assignment(&partitions))
        });
        Ok(assignments.collect())
    }

    /// Sends a heartbeat if one is due.
    pub(crate) fn keep_alive(&mut self, client: &mut Client) -> Result<()> {
        if self.last_heartbeat.elapsed() < HEARTBEAT_INTERVAL {
            return Ok(());
        }
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        let beat = client.retry(|client| {
            let (_, coordinator) = client.coordinator(&self.group)?;
            check(
                client.call(&coordinator, &request)?.error_code,
                None,
                format_args!("stay in group {:?}", self.group),
            )
        });
        self.last_heartbeat = Instant::now();
        self.unless_rebalancing(beat).map(drop)
    }

    /// In this protocol it is the leader that notices new partitions, and starts a rebalance for them.
    pub(crate) fn watch_partitions(&mut self, client: &mut Client) -> Result<()> {
        if let Some(basis) = &self.basis {
            self.must_join |= count_partitions(client, &basis.subscribed)? != basis.partition_counts;
        }
        Ok(())
    }

    /// False if the group has moved on without this member, and so did not take the offsets.
    pub(crate) fn commit(&mut self, client: &mut Client, offsets: &Offsets) -> Result<bool> {
        let outcome = client.commit(&self.group, &self.id, self.generation, offsets);
        Ok(self.unless_rebalancing(outcome)?.is_some())
    }

    /// Hands the partitions over now, and not when the session times out.
    pub(crate) fn leave(self, client: &mut Client) -> Result<()> {
        if self.id.is_empty() {
            return Ok(());
        }
        let request =
            LeaveGroupRequest::default().with_group_id(group_id(&self.group)).with_member_id(self.id);
        client.retry(|client| {
            let (_, coordinator) = client.coordinator(&self.group)?;
            match client.call(&coordinator, &request)?.error_code {
                code if code == ResponseError::UnknownMemberId.code() => Ok(()),
                code => check(code, None, format_args!("leave group {:?}", self.group)),
            }
        })
    }

    /// Takes the errors that only mean "join again".
    fn unless_rebalancing<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        use ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
        match outcome.as_ref().err().and_then(Error::code) {
            Some(UnknownMemberId) => self.id = StrBytes::default(),
            Some(RebalanceInProgress | IllegalGeneration | MemberIdRequired) => {}
            _ => return outcome.map(Some),
        }
        self.must_join = true;
        Ok(None)
    }
}

fn count_partitions(client: &mut Client, topics: &BTreeSet<String>) -> Result<BTreeMap<String, usize>> {
    let topics = client.existing_topics(&Vec::from_iter(topics.iter().map(String::as_str)))?;
    Ok(topics.into_iter().map(|topic| (topic.name, topic.partitions.len())).collect())
}
