//! Serves the classic protocol to members of a consumer group, so that a group can migrate while it runs.
//!
//! A member's epoch is its generation. It is told to rebalance whenever it has something to learn, JoinGroup
//! says what it still owns, and SyncGroup gives it its assignment. It is never the leader, and never waits.

use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Consumer, Member, Subscription};
use crate::group::membership::{Claim, Join};
use crate::group::record::{ClassicProfile, Identity, Phase, Profile};
use crate::group::{CONSUMER_PROTOCOL, Protocol, Step, Ticket};
use crate::group::{embedded, refused_join, require};

type Result<T = ()> = std::result::Result<T, ResponseError>;

impl Profile {
    pub(in crate::group) fn of_classic(
        identity: Identity,
        protocols: Vec<Protocol>,
        said: &embedded::Subscribed,
    ) -> Self {
        Self {
            instance: identity.instance,
            rack: said.rack.clone(),
            client: identity.client,
            subscription: Rc::new(Subscription::new(said.topics.clone(), None)),
            rebalance_timeout_ms: identity.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicProfile { session_timeout_ms: identity.session_timeout_ms, protocols }),
        }
    }
}

impl Consumer {
    pub(in crate::group) fn classic_join(&mut self, step: &mut Step<'_>, join: Join) -> Result {
        let old = match (&join.identity.instance, join.member.is_empty()) {
            (Some(instance), true) => self.id_of_instance(instance).cloned(),
            (Some(instance), false) => {
                self.member(&join.member, Some(instance)).map(|_| Some(join.member.clone()))?
            }
            (None, _) => self.members.contains_key(&join.member).then(|| join.member.clone()),
        };
        let classics = self.members.values().filter_map(|member| member.profile.classic.as_ref());
        let fits = join.fits(classics.map(|classic| &classic.protocols[..]));
        require(fits && join.protocol_type == *CONSUMER_PROTOCOL, InconsistentGroupProtocol)?;
        let id = if join.member.is_empty() { join.new_member_id(step) } else { join.member.clone() };
        if join.must_return_with_id() {
            step.answer_join(join.ticket, refused_join(id, MemberIdRequired));
            return Ok(());
        }
        let Protocol { name, metadata } = join.protocols[0].clone();
        let said = embedded::subscription(&metadata, step.cx.image).map_err(|_| InconsistentGroupProtocol)?;
        let mut profile = Profile::of_classic(join.identity, join.protocols, &said);
        profile.subscription = self.shared(profile.subscription);
        self.check_admission(step.cx, old.as_ref(), &profile).map_err(|_| GroupMaxSizeReached)?;
        self.enrol(step, &id, old.as_ref(), profile);
        self.reconcile(step, &id, Some(&said.owned));
        let member = self.members.get_mut(&id).expect("the member was enrolled");
        member.renew_session(step.cx);
        member.expect_action(step.cx);
        let response = JoinGroupResponse::default()
            .with_member_id(id)
            .with_generation_id(member.progress.epoch)
            .with_protocol_type(Some(join.protocol_type))
            .with_protocol_name(Some(name));
        step.answer_join(join.ticket, response);
        Ok(())
    }

    fn classic_member(&self, claim: Claim<'_>) -> Result<(&Member, &ClassicProfile)> {
        let member = self.member(claim.member, claim.instance)?;
        let classic = member.profile.classic.as_ref().ok_or(UnknownMemberId)?;
        require(claim.generation == member.progress.epoch, IllegalGeneration)?;
        Ok((member, classic))
    }

    pub(in crate::group) fn classic_sync(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        claim: Claim<'_>,
        request: &SyncGroupRequest,
    ) -> Result {
        let (Member { progress, .. }, classic) = self.classic_member(claim)?;
        let protocol = &classic.protocols[0];
        let same_type = request.protocol_type.as_ref().is_none_or(|given| given == CONSUMER_PROTOCOL);
        let same_name = request.protocol_name.as_ref().is_none_or(|given| *given == protocol.name);
        require(same_type && same_name, InconsistentGroupProtocol)?;
        let is_current = progress.epoch == self.target_epoch.number || progress.phase == Phase::Revoking;
        require(is_current, RebalanceInProgress)?;
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(CONSUMER_PROTOCOL.into()))
            .with_protocol_name(Some(protocol.name.clone()))
            .with_assignment(embedded::encode_assignment(
                progress.assigned.keys(),
                &protocol.metadata,
                step.cx.image,
            ));
        step.answer_sync(ticket, response);
        self.members.entry(claim.member.clone()).and_modify(|member| {
            member.renew_session(step.cx);
            member.act_by_ms = None;
        });
        Ok(())
    }

    pub(in crate::group) fn classic_heartbeat(&mut self, step: &mut Step<'_>, claim: Claim<'_>) -> Result {
        let (member, _) = self.classic_member(claim)?;
        let must_rejoin = member.progress.epoch != self.epoch.number
            || match member.progress.phase {
                Phase::Stable => false,
                Phase::Revoking => true,
                Phase::Waiting => member.target.iter().any(|partition| self.is_free_for(member, partition)),
            };
        let member = self.members.get_mut(claim.member).ok_or(UnknownMemberId)?;
        member.renew_session(step.cx);
        if must_rejoin && member.act_by_ms.is_none() {
            member.expect_action(step.cx);
            step.changed = true;
        }
        require(!must_rejoin, RebalanceInProgress)
    }

    /// Admin clients also remove static members of either protocol this way.
    pub(in crate::group) fn classic_leave(
        &mut self,
        step: &mut Step<'_>,
        id: &StrBytes,
        instance: Option<&StrBytes>,
    ) -> Result {
        let by_instance = instance.filter(|_| id.is_empty()).and_then(|name| self.id_of_instance(name));
        let id = by_instance.unwrap_or(id).clone();
        self.member(&id, instance)?;
        self.remove(step, &[id]);
        Ok(())
    }
}
