//! Turns a classic group into a consumer group when the first member of the new protocol joins, and back when
//! the last one has gone. Members keep their ids and partitions, and the group its offsets.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;

use super::classic::Classic;
use super::consumer::{Consumer, Member, Refusal};
use super::membership::Membership;
use super::record::{Change, Epoch, Generation, Identity, Profile, Progress, Seat, TargetEpoch};
use super::{CONSUMER_PROTOCOL, Client, Context, Step, embedded};

impl Membership {
    /// The consumer group that a heartbeat is for. One that joins makes it, out of a classic group if need be.
    pub(super) fn as_consumer(
        &mut self,
        step: &mut Step<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        client: &Client,
    ) -> Result<&mut Consumer, Refusal> {
        if !matches!(self, Self::Consumer(_)) {
            self.upgrade(step, request, client)?;
        }
        let Self::Consumer(consumer) = self else { unreachable!("it was made above") };
        Ok(consumer)
    }

    fn upgrade(
        &mut self,
        step: &mut Step<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        client: &Client,
    ) -> Result<(), Refusal> {
        let changes = match self {
            Self::Classic(classic) if !classic.members.is_empty() && request.member_epoch == 0 => {
                let refuse = |why| format!("The group has classic members, and cannot migrate: {why}.");
                upgraded(step.cx, classic).map_err(|why| Refusal(GroupIdNotFound, refuse(why)))?
            }
            _ => Vec::new(),
        };
        // Made on the side, so that a heartbeat that it would refuse disturbs nobody.
        let mut consumer = Box::<Consumer>::default();
        changes.iter().for_each(|change| consumer.replay(change.clone()));
        consumer.vet(step.cx, request, client.clone(), None)?;
        consumer.renew_deadlines(step.cx);
        if let Self::Classic(classic) = self {
            classic
                .members
                .iter_mut()
                .for_each(|(id, member)| member.turn_away(step, id, RebalanceInProgress));
            step.note(format_args!("moves to the consumer protocol"));
        }
        self.delete(step);
        changes.into_iter().for_each(|change| _ = step.record(change));
        *self = Self::Consumer(consumer);
        Ok(())
    }

    pub(super) fn downgrade_if_due(&mut self, step: &mut Step<'_>) {
        let Self::Consumer(consumer) = self else { return };
        if !step.changed || !step.cx.config.may_downgrade {
            return;
        }
        let Some(generation) = downgraded(step.cx, consumer) else { return };
        let protocols = |member: &Member| member.profile.classic.clone().map(|classic| classic.protocols);
        let protocols: Vec<_> = consumer.members.values().filter_map(protocols).collect();
        generation.members.iter().for_each(|seat| consumer.erase(step, &seat.id));
        self.delete(step);
        self.replay(step.record(Change::Classic(Some(generation))));
        self.renew_deadlines(step.cx);
        if let Self::Classic(classic) = self {
            classic.members.values_mut().zip(protocols).for_each(|(member, all)| member.protocols = all);
        }
        step.note(format_args!("moves back to the classic protocol"));
    }
}

/// The records of a consumer group with the members of `classic`, or why there can be none.
fn upgraded(cx: &Context<'_>, classic: &Classic) -> Result<Vec<Change>, &'static str> {
    if !cx.config.may_upgrade {
        return Err("group.consumer.migration.policy forbids it");
    }
    if classic.protocol_type != *CONSUMER_PROTOCOL {
        return Err("they are not consumers");
    }
    let (epoch, unreadable) = (classic.generation, "their subscriptions or assignments cannot be read");
    let mut changes = vec![
        Change::Epoch(Some(Epoch { number: epoch, topics_hash: 0 })),
        Change::TargetEpoch(Some(TargetEpoch { number: epoch, wall_ms: cx.wall_ms })),
    ];
    for (id, member) in &classic.members {
        let said =
            embedded::subscription(member.metadata(&classic.protocol), cx.image).or(Err(unreadable))?;
        let (partitions, has_user_data) =
            embedded::assignment(&member.assignment, cx.image).or(Err(unreadable))?;
        if has_user_data {
            return Err("their assignor sends data of its own");
        }
        let profile = Profile::of_classic(member.identity.clone(), member.protocols.clone(), &said);
        let assigned = partitions.iter().map(|&partition| (partition, epoch)).collect();
        let progress = Progress { epoch, previous_epoch: epoch, assigned, ..Progress::default() };
        changes.push(Change::Profile(id.clone(), Some(Box::new(profile))));
        changes.push(Change::Target(id.clone(), Some(partitions.into_iter().collect())));
        changes.push(Change::Progress(id.clone(), Some(progress)));
    }
    Ok(changes)
}

/// The classic group with the members of `consumer`, if it has some and all of them are classic.
fn downgraded(cx: &Context<'_>, consumer: &Consumer) -> Option<Generation> {
    let members = consumer.members.values();
    let classics: Vec<_> = members.map(|member| member.profile.classic.as_ref()).collect::<Option<_>>()?;
    let all_have = |name: &&_| classics.iter().all(|one| one.protocols.iter().any(|has| has.name == **name));
    let protocol = classics.first()?.protocols.iter().map(|protocol| &protocol.name).find(all_have)?;
    let seats = consumer.members.iter().zip(&classics).map(|((id, member), classic)| {
        let metadata = classic.protocols.iter().find(|has| has.name == *protocol)?.metadata.clone();
        let identity = Identity {
            instance: member.profile.instance.clone(),
            client: member.profile.client.clone(),
            rebalance_timeout_ms: member.profile.rebalance_timeout_ms,
            session_timeout_ms: classic.session_timeout_ms,
        };
        let assignment = embedded::encode_assignment(member.progress.assigned.keys(), &metadata, cx.image);
        Some(Seat { id: id.clone(), identity, metadata, assignment })
    });
    Some(Generation {
        protocol_type: CONSUMER_PROTOCOL.into(),
        // The epoch that the members know, so that they can commit before they rejoin.
        number: consumer.members.values().map(|member| member.progress.epoch).max()?,
        protocol: Some(protocol.clone()),
        // Nobody has the partitions of the member that left. This has the group rebalance, also after a restart.
        leader: None,
        wall_ms: cx.wall_ms,
        members: seats.collect::<Option<_>>()?,
    })
}
