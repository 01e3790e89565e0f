//! What the members of a classic group ask of it. A request that fails has changed nothing.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::SyncGroupRequest;
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Member, State};
use crate::group::membership::{Claim, Join};
use crate::group::{Context, Step, Ticket, refused_join, refused_sync, require};

/// From this version of JoinGroup on, a leader can be told to keep the assignment that there is.
const FIRST_WITH_SKIP_ASSIGNMENT: i16 = 9;

type Result<T = ()> = std::result::Result<T, ResponseError>;

impl Classic {
    fn id_of_instance(&self, instance: &StrBytes) -> Option<&StrBytes> {
        let mut members = self.members.iter();
        members.find(|(_, member)| member.identity.instance.as_ref() == Some(instance)).map(|(id, _)| id)
    }

    fn check_member(&self, id: &StrBytes, instance: Option<&StrBytes>) -> Result {
        match (self.members.get(id), instance) {
            (Some(member), _) if instance.is_none() || member.identity.instance.as_ref() == instance => {
                Ok(())
            }
            (_, Some(instance)) if self.id_of_instance(instance).is_some() => Err(FencedInstanceId),
            _ => Err(UnknownMemberId),
        }
    }

    pub(in crate::group) fn check_claim(&self, claim: Claim<'_>) -> Result {
        self.check_member(claim.member, claim.instance)?;
        require(claim.generation == self.generation, IllegalGeneration)
    }

    /// Checks a claim, and takes it as a sign of life.
    fn hear(&mut self, cx: &Context<'_>, claim: Claim<'_>) -> Result<&mut Member> {
        self.check_claim(claim)?;
        let member = self.members.get_mut(claim.member).ok_or(UnknownMemberId)?;
        member.heard_ms = cx.now_ms;
        Ok(member)
    }

    pub(in crate::group) fn join(&mut self, step: &mut Step<'_>, join: Join) -> Result {
        let fits = join.fits(self.members.values().map(|member| &member.protocols[..]));
        let same_type = self.members.is_empty() || join.protocol_type == self.protocol_type;
        require(fits && same_type, InconsistentGroupProtocol)?;
        let instance = join.identity.instance.as_ref();
        let is_invited = instance.is_none() && self.invited.contains_key(&join.member);
        let known = if join.member.is_empty() {
            instance.and_then(|instance| self.id_of_instance(instance)).cloned()
        } else if is_invited {
            None
        } else {
            self.check_member(&join.member, instance)?;
            Some(join.member.clone())
        };
        self.check_admission(step.cx, &join, known.as_ref(), is_invited)?;
        match known {
            None if join.must_return_with_id() => {
                let id = join.new_member_id(step);
                self.invited.insert(id.clone(), step.cx.now_ms + i64::from(join.identity.session_timeout_ms));
                step.answer_join(join.ticket, refused_join(id, MemberIdRequired));
            }
            None => self.admit(step, join),
            Some(old) if join.member.is_empty() => self.replace(step, &old, join),
            Some(_) => self.rejoin(step, join),
        }
        self.finish_joining_if_due(step);
        Ok(())
    }

    fn check_admission(
        &self,
        cx: &Context<'_>,
        join: &Join,
        known: Option<&StrBytes>,
        is_invited: bool,
    ) -> Result {
        let max_size = cx.config.max_size;
        require(known.is_some() || self.members.len() < max_size, GroupMaxSizeReached)?;
        require(
            known.is_some() || is_invited || self.invited.len() < max_size.max(1000),
            GroupMaxSizeReached,
        )?;
        let before_bytes = known.map_or(0, |id| self.members[id].size_bytes() + self.protocol_type.len());
        Self::check_room(cx, self.size_bytes(), join.size_bytes().saturating_sub(before_bytes))
    }

    fn admit(&mut self, step: &mut Step<'_>, join: Join) {
        let id = if join.member.is_empty() { join.new_member_id(step) } else { join.member.clone() };
        self.invited.remove(&id);
        self.protocol_type = join.protocol_type.clone();
        self.leader.get_or_insert_with(|| id.clone());
        if let State::Joining { quiet_ms: Some(quiet_ms), .. } = &mut self.state {
            *quiet_ms = step.cx.now_ms + step.cx.config.initial_rebalance_delay_ms;
        }
        self.update(step, &id, join);
        self.rebalance(step);
    }

    /// Takes what the member says of itself, and has it wait for the next generation.
    fn update(&mut self, step: &mut Step<'_>, id: &StrBytes, join: Join) {
        let member = self.members.entry(id.clone()).or_default();
        member.turn_away(step, id, RebalanceInProgress);
        let instance = member.identity.instance.take().or(join.identity.instance.clone());
        (member.identity, member.protocols) = (join.identity, join.protocols);
        (member.identity.instance, member.joining, member.heard_ms) =
            (instance, Some(join.ticket), step.cx.now_ms);
    }

    fn rejoin(&mut self, step: &mut Step<'_>, join: Join) {
        let id = join.member.clone();
        let member = self.members.get_mut(&id).expect("the member was checked");
        // A leader rejoins to have the partitions assigned anew. Anyone else has missed the last answer.
        let is_leader = self.leader.as_ref() == Some(&id);
        let is_current = self.state == State::Syncing || self.state == State::Stable && !is_leader;
        if is_current && member.protocols == join.protocols {
            member.heard_ms = step.cx.now_ms;
            step.answer_join(join.ticket, self.joined(id));
        } else {
            self.update(step, &id, join);
            self.rebalance(step);
        }
    }

    /// A static member has restarted. It gets a new id, and in a stable group its old assignment.
    fn replace(&mut self, step: &mut Step<'_>, old: &StrBytes, join: Join) {
        let (id, ticket, version) = (join.new_member_id(step), join.ticket, join.version);
        let mut member = self.members.remove(old).expect("the instance was found");
        member.turn_away(step, old, FencedInstanceId);
        self.members.insert(id.clone(), member);
        self.update(step, &id, join);
        let was_leader = self.leader.take_if(|leader| leader == old).is_some();
        self.leader.get_or_insert_with(|| id.clone());
        if self.state != State::Stable || self.favourite_protocol() != self.protocol {
            return self.rebalance(step);
        }
        self.members.entry(id.clone()).and_modify(|member| member.joining = None);
        self.store(step, |_, member| member.assignment.clone());
        let mut response = self.joined(id);
        if was_leader && version >= FIRST_WITH_SKIP_ASSIGNMENT {
            response.skip_assignment = true;
        } else if was_leader {
            // Taking itself for a follower, it does not assign.
            (response.leader, response.members) = (old.clone(), Vec::new());
        }
        step.answer_join(ticket, response);
    }

    pub(in crate::group) fn sync(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        claim: Claim<'_>,
        request: &SyncGroupRequest,
    ) -> Result {
        self.hear(step.cx, claim)?;
        let same_type = request.protocol_type.as_ref().is_none_or(|given| *given == self.protocol_type);
        let same_name = request.protocol_name.is_none() || request.protocol_name == self.protocol;
        require(same_type && same_name, InconsistentGroupProtocol)?;
        require(matches!(self.state, State::Syncing | State::Stable), RebalanceInProgress)?;
        if self.state == State::Syncing && self.leader.as_ref() == Some(claim.member) {
            self.assign(step, request)?;
        }
        let (state, response) = (self.state, self.synced());
        let member = self.hear(step.cx, claim)?;
        member.sync_by_ms = None;
        if state == State::Stable {
            step.answer_sync(ticket, response.with_assignment(member.assignment.clone()));
        } else if let Some(earlier) = member.syncing.replace(ticket) {
            step.answer_sync(earlier, refused_sync(RebalanceInProgress));
        }
        Ok(())
    }

    /// Stores the leader's assignments, and hands them to the members that wait for them.
    fn assign(&mut self, step: &mut Step<'_>, request: &SyncGroupRequest) -> Result {
        let given = request.assignments.iter().map(|given| (&given.member_id, &given.assignment));
        let given: BTreeMap<_, _> = given.filter(|(id, _)| self.members.contains_key(*id)).collect();
        let new_bytes: usize = given.values().map(|assignment| assignment.len()).sum();
        let old_bytes: usize = self.members.values().map(|member| member.assignment.len()).sum();
        Self::check_room(step.cx, self.size_bytes(), new_bytes.saturating_sub(old_bytes))?;
        self.store(step, |id, _| given.get(id).copied().cloned().unwrap_or_default());
        let response = self.synced();
        for member in self.members.values_mut() {
            if let Some(ticket) = member.syncing.take() {
                member.heard_ms = step.cx.now_ms;
                step.answer_sync(ticket, response.clone().with_assignment(member.assignment.clone()));
            }
        }
        Ok(())
    }

    pub(in crate::group) fn heartbeat(&mut self, cx: &Context<'_>, claim: Claim<'_>) -> Result {
        self.hear(cx, claim)?;
        require(!matches!(self.state, State::Joining { .. }), RebalanceInProgress)
    }

    pub(in crate::group) fn leave(
        &mut self,
        step: &mut Step<'_>,
        id: &StrBytes,
        instance: Option<&StrBytes>,
    ) -> Result {
        if self.invited.remove(id).is_none() {
            let by_instance = instance.filter(|_| id.is_empty()).and_then(|name| self.id_of_instance(name));
            let id = by_instance.unwrap_or(id).clone();
            self.check_member(&id, instance)?;
            self.members.remove(&id).ok_or(UnknownMemberId)?.turn_away(step, &id, UnknownMemberId);
            self.rebalance(step);
        }
        self.finish_joining_if_due(step);
        Ok(())
    }

    /// Whether a member may commit offsets now.
    pub(in crate::group) fn check_commit(&mut self, cx: &Context<'_>, claim: Claim<'_>) -> Result {
        self.hear(cx, claim)?;
        require(self.state != State::Syncing, RebalanceInProgress)
    }
}
