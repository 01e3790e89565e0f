//! A classic group, whose members all stop and rejoin for each rebalance, and whose leader assigns.
//!
//! It goes from `Joining` to `Syncing` when every member has sent JoinGroup, and on to `Stable` with the
//! leader's SyncGroup. Only stable and empty generations are stored, and the one that a consumer group turns
//! into. The requests are in `requests`.

mod requests;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::membership::identity_bytes;
use super::record::{Change, Generation, Identity, Seat};
use super::{CONSUMER_PROTOCOL, Context, Protocol, Step, Ticket};
use super::{embedded, protocols_bytes, refused_join, refused_sync, require};

/// All of a group is stored in one record, and goes to its leader in one reply.
const MAX_GROUP_BYTES: usize = 16 << 20;
const INVITATION_BYTES: usize = 128;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Empty,
    Joining {
        /// Members that have not rejoined by then are left behind.
        deadline_ms: i64,
        /// A group that was empty waits for more members until then.
        quiet_ms: Option<i64>,
    },
    Syncing,
    Stable,
}

#[derive(Default)]
pub(super) struct Classic {
    pub(super) state: State,
    pub(super) generation: i32,
    pub(super) protocol_type: StrBytes,
    pub(super) protocol: Option<StrBytes>,
    leader: Option<StrBytes>,
    /// When the last generation was stored.
    pub(super) stored_wall_ms: i64,
    pub(super) members: BTreeMap<StrBytes, Member>,
    /// Ids that were handed out and have not been used yet, and when each lapses.
    invited: BTreeMap<StrBytes, i64>,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) identity: Identity,
    /// In order of preference, and never empty.
    pub(super) protocols: Vec<Protocol>,
    pub(super) assignment: Bytes,
    heard_ms: i64,
    /// Set from the start of a generation until the member's SyncGroup.
    sync_by_ms: Option<i64>,
    joining: Option<Ticket>,
    syncing: Option<Ticket>,
}

impl Member {
    pub(super) fn metadata(&self, protocol: &Option<StrBytes>) -> &Bytes {
        let chosen = self.protocols.iter().find(|offered| Some(&offered.name) == protocol.as_ref());
        &chosen.unwrap_or(&self.protocols[0]).metadata
    }

    /// A member that waits for an answer cannot send heartbeats, and is not expected to.
    fn deadline_ms(&self) -> Option<i64> {
        let session_ends_ms = self.heard_ms + i64::from(self.identity.session_timeout_ms);
        let waits = self.joining.is_some() || self.syncing.is_some();
        (!waits).then(|| session_ends_ms.min(self.sync_by_ms.unwrap_or(i64::MAX)))
    }

    fn size_bytes(&self) -> usize {
        identity_bytes(&self.identity) + protocols_bytes(&self.protocols) + self.assignment.len()
    }

    /// Fails the requests that it waits in.
    pub(super) fn turn_away(&mut self, step: &mut Step<'_>, id: &StrBytes, error: ResponseError) {
        if let Some(ticket) = self.joining.take() {
            step.answer_join(ticket, refused_join(id.clone(), error));
        }
        if let Some(ticket) = self.syncing.take() {
            step.answer_sync(ticket, refused_sync(error));
        }
    }
}

impl Classic {
    /// A member that is here already keeps what is not stored, unless that is of an older generation.
    /// Members without a leader have yet to be assigned their partitions, so they must rejoin.
    pub(super) fn replay(&mut self, stored: Generation) {
        let mut before = std::mem::take(&mut self.members);
        for Seat { id, identity, metadata, assignment } in stored.members {
            let mut known = before.remove(&id).unwrap_or_default();
            let chosen = Protocol { name: stored.protocol.clone().unwrap_or_default(), metadata };
            if !known.protocols.contains(&chosen) {
                known.protocols = vec![chosen];
            }
            self.members.insert(id, Member { identity, assignment, ..known });
        }
        self.state = match stored.leader {
            _ if self.members.is_empty() => State::Empty,
            Some(_) => State::Stable,
            // `renew_deadlines` starts the clock.
            None => State::Joining { deadline_ms: 0, quiet_ms: None },
        };
        (self.generation, self.stored_wall_ms) = (stored.number, stored.wall_ms);
        (self.protocol_type, self.protocol, self.leader) =
            (stored.protocol_type, stored.protocol, stored.leader);
    }

    fn store(&mut self, step: &mut Step<'_>, assignment: impl Fn(&StrBytes, &Member) -> Bytes) {
        let seat = |(id, member): (&StrBytes, &Member)| Seat {
            id: id.clone(),
            identity: member.identity.clone(),
            metadata: member.metadata(&self.protocol).clone(),
            assignment: assignment(id, member),
        };
        let generation = Generation {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            wall_ms: step.cx.wall_ms,
            members: self.members.iter().map(seat).collect(),
        };
        if let Change::Classic(Some(generation)) = step.record(Change::Classic(Some(generation))) {
            self.replay(generation);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub(super) fn expects_members(&self) -> bool {
        !self.invited.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let members = self.members.values().map(Member::size_bytes);
        let invited = self.invited.keys().map(|id| INVITATION_BYTES + id.len());
        size_of::<Self>() + self.protocol_type.len() + members.chain(invited).sum::<usize>()
    }

    pub(super) fn check_room(
        cx: &Context<'_>,
        held_bytes: usize,
        more_bytes: usize,
    ) -> Result<(), ResponseError> {
        let room_bytes = cx.room_bytes.min(MAX_GROUP_BYTES.saturating_sub(held_bytes));
        require(more_bytes <= room_bytes, GroupMaxSizeReached)
    }

    /// `None` if the members are not consumers, or their metadata cannot be read.
    pub(super) fn subscribed_topics(&self) -> Option<BTreeSet<StrBytes>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let readable = self.protocol_type == *CONSUMER_PROTOCOL;
            topics.extend(
                readable.then(|| embedded::subscribed_topics(member.metadata(&self.protocol)))?.ok()?,
            );
        }
        Some(topics)
    }

    pub(super) fn renew_deadlines(&mut self, now_ms: i64) {
        let act_by_ms = now_ms + self.rebalance_timeout_ms();
        if let State::Joining { deadline_ms, .. } = &mut self.state {
            *deadline_ms = act_by_ms;
        }
        for member in self.members.values_mut() {
            member.heard_ms = now_ms;
            member.sync_by_ms = member.sync_by_ms.and(Some(act_by_ms));
        }
    }

    pub(super) fn deadline_ms(&self) -> Option<i64> {
        let own = match self.state {
            State::Joining { deadline_ms, quiet_ms } => Some(deadline_ms.min(quiet_ms.unwrap_or(i64::MAX))),
            _ => None,
        };
        self.members
            .values()
            .filter_map(Member::deadline_ms)
            .chain(self.invited.values().copied())
            .chain(own)
            .min()
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let now_ms = step.cx.now_ms;
        self.invited.retain(|_, lapses_ms| *lapses_ms > now_ms);
        let is_late = |member: &Member| member.deadline_ms().is_some_and(|at_ms| at_ms <= now_ms);
        if self.evict(step, is_late, "its session or its time to sync ran out") {
            self.rebalance(step);
        }
        self.finish_joining_if_due(step);
    }

    /// Returns whether there was anyone to evict.
    fn evict(&mut self, step: &mut Step<'_>, is_late: impl Fn(&Member) -> bool, why: &str) -> bool {
        let late = self.members.extract_if(.., |_, member| is_late(member));
        late.map(|(id, _)| step.note(format_args!("drops member {id:?}: {why}"))).count() > 0
    }

    fn rebalance_timeout_ms(&self) -> i64 {
        self.members.values().map(|member| member.identity.rebalance_timeout_ms).max().unwrap_or(0).into()
    }

    /// Has every member rejoin, unless they are at it already.
    fn rebalance(&mut self, step: &mut Step<'_>) {
        let now_ms = step.cx.now_ms;
        let quiet_ms = match self.state {
            State::Joining { .. } => return,
            State::Empty => Some(now_ms + step.cx.config.initial_rebalance_delay_ms),
            State::Syncing | State::Stable => None,
        };
        self.state = State::Joining { deadline_ms: now_ms + self.rebalance_timeout_ms(), quiet_ms };
        for member in self.members.values_mut() {
            member.sync_by_ms = None;
            if let Some(ticket) = member.syncing.take() {
                member.heard_ms = now_ms;
                step.answer_sync(ticket, refused_sync(RebalanceInProgress));
            }
        }
    }

    fn finish_joining_if_due(&mut self, step: &mut Step<'_>) {
        let State::Joining { deadline_ms, quiet_ms } = &mut self.state else { return };
        let now_ms = step.cx.now_ms;
        quiet_ms.take_if(|quiet_ms| *quiet_ms <= now_ms || self.members.is_empty());
        let all_here =
            self.invited.is_empty() && self.members.values().all(|member| member.joining.is_some());
        if now_ms < *deadline_ms && (quiet_ms.is_some() || !all_here) {
            return;
        }
        // A static member keeps its place for as long as its session lasts.
        let is_late = |member: &Member| member.joining.is_none() && member.identity.instance.is_none();
        self.evict(step, is_late, "it did not rejoin in time");
        let has_joined =
            |id: &&StrBytes| self.members.get(*id).is_some_and(|member| member.joining.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            let deadline_ms = now_ms + self.rebalance_timeout_ms().max(1000);
            self.state = State::Joining { deadline_ms, quiet_ms: None };
        } else {
            self.begin_generation(step);
        }
    }

    fn begin_generation(&mut self, step: &mut Step<'_>) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.favourite_protocol();
        step.note(format_args!(
            "enters generation {} with {} member(s)",
            self.generation,
            self.members.len()
        ));
        if self.members.is_empty() {
            return self.store(step, |_, _| Bytes::new());
        }
        self.state = State::Syncing;
        let (now_ms, mut waiting) = (step.cx.now_ms, Vec::new());
        let sync_by_ms = now_ms + self.rebalance_timeout_ms();
        for (id, member) in &mut self.members {
            member.sync_by_ms = Some(sync_by_ms);
            if let Some(ticket) = member.joining.take() {
                member.heard_ms = now_ms;
                waiting.push((id.clone(), ticket));
            }
        }
        waiting.into_iter().for_each(|(id, ticket)| step.answer_join(ticket, self.joined(id)));
    }

    /// Of the protocols that all members have, the one that most of them put first.
    fn favourite_protocol(&self) -> Option<StrBytes> {
        let first = self.members.values().next()?;
        let mut votes: Vec<_> = first.protocols.iter().map(|protocol| (&protocol.name, 0)).collect();
        for member in self.members.values() {
            votes.retain(|(name, _)| member.protocols.iter().any(|protocol| protocol.name == **name));
        }
        for member in self.members.values() {
            let place = |protocol: &Protocol| votes.iter().position(|(name, _)| **name == protocol.name);
            let choice = member.protocols.iter().find_map(place)?;
            votes[choice].1 += 1;
        }
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone())
    }

    /// The answer to JoinGroup in this generation.
    fn joined(&self, id: StrBytes) -> JoinGroupResponse {
        let describe = |(id, member): (&StrBytes, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.identity.instance.clone())
                .with_metadata(member.metadata(&self.protocol).clone())
        };
        let is_leader = self.leader.as_ref() == Some(&id);
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone().unwrap_or_default()))
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(id)
            .with_members(if is_leader { self.members.iter().map(describe).collect() } else { Vec::new() })
    }

    /// The answer to SyncGroup in this generation, but for the assignment.
    fn synced(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
    }
}
