//! Who is in a group, under either protocol. Checks the members' requests and passes them to the right one.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::classic::Classic;
use super::consumer::{self, Consumer};
use super::groups::{Group, Groups};
use super::record::{Change, Identity};
use super::{Client, Context, Effects, MAX_ID_BYTES, Protocol, Step, Ticket};
use super::{check_group_id, protocols_bytes, refused_join, refused_sync, require, text_bytes};

const MAX_PROTOCOLS: usize = 32;
/// Before this version of JoinGroup, a member cannot be sent away to return with its id.
const FIRST_WITH_MEMBER_ID_REQUIRED: i16 = 4;

#[derive(Default)]
pub(super) enum Membership {
    /// The group only stores offsets.
    #[default]
    None,
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

/// A JoinGroup request.
pub(super) struct Join {
    pub(super) ticket: Ticket,
    pub(super) version: i16,
    /// Empty if the member has none yet.
    pub(super) member: StrBytes,
    pub(super) identity: Identity,
    pub(super) protocol_type: StrBytes,
    pub(super) protocols: Vec<Protocol>,
}

impl Join {
    /// A member that gives up on its first request then leaves no ghost for the group to wait for.
    pub(super) fn must_return_with_id(&self) -> bool {
        self.member.is_empty()
            && self.identity.instance.is_none()
            && self.version >= FIRST_WITH_MEMBER_ID_REQUIRED
    }

    pub(super) fn new_member_id(&self, step: &mut Step<'_>) -> StrBytes {
        step.new_member_id(self.identity.instance.as_ref().unwrap_or(&self.identity.client.id))
    }

    pub(super) fn size_bytes(&self) -> usize {
        identity_bytes(&self.identity) + protocols_bytes(&self.protocols) + self.protocol_type.len()
    }

    fn check(&self, cx: &Context<'_>) -> Result<(), ResponseError> {
        let sessions = cx.config.min_session_timeout_ms..=cx.config.max_session_timeout_ms;
        require(sessions.contains(&self.identity.session_timeout_ms), InvalidSessionTimeout)?;
        require(self.member.len().max(text_bytes(&self.identity.instance)) <= MAX_ID_BYTES, InvalidRequest)
    }

    /// Whether it offers a protocol that is in each of the members' lists, its own former one included.
    pub(super) fn fits<'a>(&self, members: impl Iterator<Item = &'a [Protocol]>) -> bool {
        if self.protocols.len() > MAX_PROTOCOLS || self.protocol_type.is_empty() {
            return false;
        }
        let mut common: Vec<_> = self.protocols.iter().map(|protocol| &protocol.name).collect();
        for offered in members {
            common.retain(|&name| offered.iter().any(|protocol| protocol.name == *name));
        }
        !common.is_empty()
    }
}

/// A member's memory, but for its protocols and its assignment.
pub(super) fn identity_bytes(identity: &Identity) -> usize {
    1024 + 2 * (identity.client.id.len() + text_bytes(&identity.instance))
}

/// Who a classic request says it is from.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) member: &'a StrBytes,
    pub(super) instance: Option<&'a StrBytes>,
    pub(super) generation: i32,
}

impl Membership {
    /// After compaction a deletion may meet a membership of the other kind, which is newer and stays.
    pub(super) fn replay(&mut self, change: Change) {
        match (&mut *self, change) {
            (Self::Classic(_), Change::Classic(None)) | (Self::Consumer(_), Change::Epoch(None)) => {
                *self = Self::None;
            }
            (Self::Classic(classic), Change::Classic(Some(generation))) => classic.replay(generation),
            (_, change @ Change::Classic(Some(_))) => {
                *self = Self::Classic(Box::default());
                self.replay(change);
            }
            (Self::Consumer(consumer), change) => consumer.replay(change),
            (_, change @ (Change::Epoch(Some(_)) | Change::TargetEpoch(Some(_))))
            | (_, change @ (Change::Profile(_, Some(_)) | Change::Target(_, Some(_))))
            | (_, change @ Change::Progress(_, Some(_))) => {
                *self = Self::Consumer(Box::default());
                self.replay(change);
            }
            _ => {}
        }
    }

    /// The records that delete a membership without members.
    pub(super) fn deletion(&self) -> Vec<Change> {
        match self {
            Self::None => Vec::new(),
            Self::Classic(_) => vec![Change::Classic(None)],
            Self::Consumer(_) => vec![Change::TargetEpoch(None), Change::Epoch(None)],
        }
    }

    pub(super) fn delete(&mut self, step: &mut Step<'_>) {
        self.deletion().into_iter().for_each(|change| self.replay(step.record(change)));
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::None => true,
            Self::Classic(classic) => classic.is_empty(),
            Self::Consumer(consumer) => consumer.members.is_empty(),
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Classic(classic) => classic.size_bytes(),
            Self::Consumer(consumer) => consumer.size_bytes(),
        }
    }

    pub(super) fn deadline_ms(&self) -> Option<i64> {
        match self {
            Self::None => None,
            Self::Classic(classic) => classic.deadline_ms(),
            Self::Consumer(consumer) => consumer.deadline_ms(),
        }
    }

    pub(super) fn renew_deadlines(&mut self, cx: &Context<'_>) {
        match self {
            Self::None => {}
            Self::Classic(classic) => classic.renew_deadlines(cx.now_ms),
            Self::Consumer(consumer) => consumer.renew_deadlines(cx),
        }
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        match self {
            Self::None => {}
            Self::Classic(classic) => classic.tick(step),
            Self::Consumer(consumer) => consumer.tick(step),
        }
        self.downgrade_if_due(step);
    }

    fn join(&mut self, step: &mut Step<'_>, join: Join) -> Result<(), ResponseError> {
        match self {
            Self::Classic(classic) => classic.join(step, join),
            Self::Consumer(consumer) if !consumer.members.is_empty() => consumer.classic_join(step, join),
            _ => {
                require(join.member.is_empty(), UnknownMemberId)?;
                require(join.fits(std::iter::empty()), InconsistentGroupProtocol)?;
                let mut classic = Box::<Classic>::default();
                Classic::check_room(step.cx, 0, Group::empty_bytes(step.group) + join.size_bytes())?;
                self.delete(step);
                let joined = classic.join(step, join);
                *self = Self::Classic(classic);
                joined
            }
        }
    }
}

impl Groups {
    /// JoinGroup. The answer comes in the effects of this step or a later one.
    pub(crate) fn join(
        &mut self,
        cx: &Context<'_>,
        ticket: Ticket,
        request: JoinGroupRequest,
        version: i16,
        client: Client,
    ) -> Effects {
        let session_timeout_ms = request.session_timeout_ms;
        let rebalance_timeout_ms =
            if request.rebalance_timeout_ms < 0 { session_timeout_ms } else { request.rebalance_timeout_ms };
        let instance = request.group_instance_id;
        let protocols =
            request.protocols.into_iter().map(|p| Protocol { name: p.name, metadata: p.metadata });
        let join = Join {
            ticket,
            version,
            member: request.member_id.clone(),
            identity: Identity { instance, client, rebalance_timeout_ms, session_timeout_ms },
            protocol_type: request.protocol_type,
            protocols: protocols.collect(),
        };
        let mut effects = Effects::default();
        self.step(cx, &request.group_id, &mut effects, |group, step| {
            step.changed = true;
            let checked = check_group_id(step.group).and_then(|()| join.check(cx));
            if let Err(error) = checked.and_then(|()| group.membership.join(step, join)) {
                step.answer_join(ticket, refused_join(request.member_id, error));
            }
            group.membership.downgrade_if_due(step);
        });
        effects
    }

    /// SyncGroup. The answer comes in the effects of this step or a later one.
    pub(crate) fn sync(&mut self, cx: &Context<'_>, ticket: Ticket, request: &SyncGroupRequest) -> Effects {
        let instance = request.group_instance_id.as_ref();
        let claim = Claim { member: &request.member_id, instance, generation: request.generation_id };
        let mut effects = Effects::default();
        self.step(cx, &request.group_id, &mut effects, |group, step| {
            let synced = check_group_id(step.group).and_then(|()| match &mut group.membership {
                Membership::None => Err(UnknownMemberId),
                Membership::Classic(classic) => classic.sync(step, ticket, claim, request),
                Membership::Consumer(consumer) => consumer.classic_sync(step, ticket, claim, request),
            });
            if let Err(error) = synced {
                step.answer_sync(ticket, refused_sync(error));
            }
        });
        effects
    }

    /// The classic Heartbeat, which never writes.
    pub(crate) fn heartbeat(
        &mut self,
        cx: &Context<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        check_group_id(&request.group_id)?;
        let instance = request.group_instance_id.as_ref();
        let claim = Claim { member: &request.member_id, instance, generation: request.generation_id };
        self.step(cx, &request.group_id, &mut Effects::default(), |group, step| match &mut group.membership {
            Membership::None => Err(UnknownMemberId),
            Membership::Classic(classic) => classic.heartbeat(cx, claim),
            Membership::Consumer(consumer) => consumer.classic_heartbeat(step, claim),
        })
    }

    /// LeaveGroup for one member, which an empty `member` names by its instance alone.
    pub(crate) fn leave(
        &mut self,
        cx: &Context<'_>,
        group: &StrBytes,
        member: &StrBytes,
        instance: Option<&StrBytes>,
    ) -> (Result<(), ResponseError>, Effects) {
        let mut effects = Effects::default();
        let left = self.step(cx, group, &mut effects, |group, step| {
            match &mut group.membership {
                Membership::None => Err(UnknownMemberId),
                Membership::Classic(classic) => classic.leave(step, member, instance),
                Membership::Consumer(consumer) => consumer.classic_leave(step, member, instance),
            }?;
            group.membership.downgrade_if_due(step);
            step.changed = true;
            Ok(())
        });
        (left, effects)
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        cx: &Context<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        version: i16,
        client: Client,
    ) -> (ConsumerGroupHeartbeatResponse, Effects) {
        let mut effects = Effects::default();
        let outcome = self.step(cx, &request.group_id, &mut effects, |group, step| {
            consumer::check_heartbeat(cx, request, version)?;
            let outcome =
                group.membership.as_consumer(step, request, &client)?.heartbeat(step, request, client);
            group.membership.downgrade_if_due(step);
            outcome
        });
        (outcome.unwrap_or_else(consumer::Refusal::into_response), effects)
    }
}
