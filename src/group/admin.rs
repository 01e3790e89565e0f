//! Lists, describes and deletes groups, in Kafka's words for their types and states.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_describe_response as modern;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

use super::classic::State;
use super::consumer::Member;
use super::embedded::by_topic;
use super::groups::Groups;
use super::membership::Membership;
use super::record::{Change, Phase, Record};
use super::{CONSUMER_PROTOCOL, Context, require};
use crate::metadata::Image;
use crate::types::PartitionId;

impl Membership {
    fn state(&self) -> StrBytes {
        StrBytes::from_static_str(match self {
            Self::None => "Empty",
            Self::Classic(classic) => match classic.state {
                State::Empty => "Empty",
                State::Joining { .. } => "PreparingRebalance",
                State::Syncing => "CompletingRebalance",
                State::Stable => "Stable",
            },
            Self::Consumer(consumer) => {
                let epoch = consumer.target_epoch.number;
                let is_settled = |member: &Member| {
                    member.progress.phase == Phase::Stable && member.progress.epoch == epoch
                };
                match consumer.members.values().all(is_settled) {
                    _ if consumer.members.is_empty() => "Empty",
                    _ if consumer.epoch.number != epoch => "Assigning",
                    false => "Reconciling",
                    true => "Stable",
                }
            }
        })
    }

    fn protocol_type(&self) -> StrBytes {
        match self {
            Self::None => StrBytes::default(),
            Self::Classic(classic) => classic.protocol_type.clone(),
            Self::Consumer(_) => CONSUMER_PROTOCOL.into(),
        }
    }
}

impl Groups {
    pub(crate) fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| {
            let kind =
                if matches!(group.membership, Membership::Consumer(_)) { "consumer" } else { "classic" };
            ListedGroup::default()
                .with_group_id(id.clone().into())
                .with_protocol_type(group.membership.protocol_type())
                .with_group_state(group.membership.state())
                .with_group_type(kind.into())
        })
    }

    /// `None` unless it is a classic group. Its members' metadata is shown while it is stable.
    pub(crate) fn describe_classic(&self, id: &StrBytes) -> Option<DescribedGroup> {
        let membership = &self.groups.get(id)?.membership;
        let described = DescribedGroup::default()
            .with_group_state(membership.state())
            .with_protocol_type(membership.protocol_type());
        let classic = match membership {
            Membership::None => return Some(described),
            Membership::Classic(classic) => classic,
            Membership::Consumer(_) => return None,
        };
        let protocol = classic.protocol.clone().filter(|_| classic.state == State::Stable);
        let members = classic.members.iter().map(|(id, member)| {
            let metadata = protocol.is_some().then(|| member.metadata(&protocol).clone());
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.identity.instance.clone())
                .with_client_id(member.identity.client.id.clone())
                .with_client_host(member.identity.client.host.clone())
                .with_member_metadata(metadata.unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        Some(described.with_members(members.collect()).with_protocol_data(protocol.unwrap_or_default()))
    }

    /// `None` unless it is a consumer group. A member has a partition until it confirms that it has let go.
    pub(crate) fn describe_consumer(
        &self,
        cx: &Context<'_>,
        id: &StrBytes,
    ) -> Option<modern::DescribedGroup> {
        let membership @ Membership::Consumer(consumer) = &self.groups.get(id)?.membership else {
            return None;
        };
        let members = consumer.members.iter().map(|(id, Member { profile, target, progress, .. })| {
            let held = BTreeSet::from_iter(progress.assigned.keys().chain(progress.revoking.keys()));
            modern::Member::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.instance.clone())
                .with_rack_id(profile.rack.clone())
                .with_member_epoch(progress.epoch)
                .with_client_id(profile.client.id.clone())
                .with_client_host(profile.client.host.clone())
                .with_subscribed_topic_names(
                    profile.subscription.names().iter().cloned().map(Into::into).collect(),
                )
                .with_subscribed_topic_regex(profile.subscription.pattern().cloned().or(Some("".into())))
                .with_assignment(assignment(held, cx.image))
                .with_target_assignment(assignment(target, cx.image))
                .with_member_type(profile.classic.is_none().into())
        });
        let described = modern::DescribedGroup::default()
            .with_group_state(membership.state())
            .with_group_epoch(consumer.epoch.number)
            .with_assignment_epoch(consumer.target_epoch.number)
            .with_assignor_name(consumer.assignor(cx).name().into());
        Some(described.with_members(members.collect()))
    }

    /// Proposes to delete a group that has no members, with its offsets, pending ones included.
    pub(crate) fn delete(&self, id: &StrBytes) -> Result<Vec<Record>, ResponseError> {
        let group = self.groups.get(id).ok_or(GroupIdNotFound)?;
        require(group.membership.is_empty(), NonEmptyGroup)?;
        let partitions = group.offsets.partitions().into_iter();
        let offsets = partitions.map(|(topic, index)| Change::Offset(topic.clone(), *index, None));
        Ok(offsets
            .chain(group.membership.deletion())
            .map(|change| Record { group: id.clone(), change })
            .collect())
    }
}

fn assignment<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    image: &Image,
) -> modern::Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let name = StrBytes::from(image.topic_by_id(id)?.name.clone());
        let topic = modern::TopicPartitions::default().with_topic_id(id.into()).with_topic_name(name.into());
        Some(topic.with_partitions(indexes))
    });
    modern::Assignment::default().with_topic_partitions(topics.collect())
}
