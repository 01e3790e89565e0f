//! Decides who may commit offsets, plainly or in a transaction, and makes their records.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, TopicName};

use super::groups::{Group, Groups};
use super::membership::{Claim, Membership};
use super::offsets::{offset_bytes, with_partition};
use super::pending::new_pending_bytes;
use super::record::{Change, Committed, Record};
use super::{Context, MAX_ID_BYTES, error_code, require};
use crate::types::PartitionId;

/// One commit is one batch.
const MAX_COMMIT_BYTES: usize = 16 << 20;
const FIRST_COMMIT_WITH_GROUP_NOT_FOUND: i16 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Commit {
    /// OffsetCommit, in this version.
    Plain(i16),
    /// TxnOffsetCommit. Its records go to `Groups::replay_pending`.
    Transactional,
}

impl Commit {
    pub(super) fn is_plain_from(self, first_version: i16) -> bool {
        matches!(self, Self::Plain(version) if version >= first_version)
    }
}

pub(crate) fn commit_response(
    request: &OffsetCommitRequest,
    mut outcome: impl FnMut(&TopicName, &OffsetCommitRequestPartition) -> Result<(), ResponseError>,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&outcome(&topic.name, partition)))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(crate) fn refused_commit(request: &OffsetCommitRequest, error: ResponseError) -> OffsetCommitResponse {
    commit_response(request, |_, _| Err(error))
}

impl Groups {
    /// Proposes a commit.
    pub(crate) fn commit(
        &mut self,
        cx: &Context<'_>,
        request: &OffsetCommitRequest,
        kind: Commit,
    ) -> (OffsetCommitResponse, Vec<Record>) {
        let (id, allowed) = (&request.group_id.0, self.check_commit(cx, request, kind));
        let known = self.groups.get(id).map(|group| &group.offsets);
        let expires_wall_ms =
            (request.retention_time_ms >= 0).then(|| cx.wall_ms.saturating_add(request.retention_time_ms));
        let (mut records, mut batch_bytes) = (Vec::new(), 0);
        let mut more_bytes = if known.is_some() { 0 } else { Group::empty_bytes(id) };
        let response = commit_response(request, |name, asked| {
            let index = asked.partition_index;
            let topic = with_partition(cx.image.topic_by_name(name).map(|topic| &**topic), index)?.id;
            allowed?;
            let metadata = asked.committed_metadata.clone().unwrap_or_default();
            require(metadata.len() <= cx.config.offset_metadata_max_bytes, OffsetMetadataTooLarge)?;
            let (offset, leader_epoch) = (asked.committed_offset, asked.committed_leader_epoch);
            let new =
                Committed { offset, leader_epoch, metadata, wall_ms: cx.wall_ms, topic, expires_wall_ms };
            let old_bytes =
                known.and_then(|known| known.get(name, index)).map_or(0, |old| offset_bytes(id, name, old));
            batch_bytes += offset_bytes(id, name, &new);
            more_bytes += match kind {
                Commit::Plain(_) => offset_bytes(id, name, &new).saturating_sub(old_bytes),
                Commit::Transactional => new_pending_bytes(id, name, &new),
            };
            records
                .push(Record { group: id.clone(), change: Change::Offset(name.0.clone(), index, Some(new)) });
            Ok(())
        });
        if !records.is_empty() && (batch_bytes > MAX_COMMIT_BYTES || more_bytes > cx.room_bytes) {
            return (refused_commit(request, InvalidCommitOffsetSize), Vec::new());
        }
        (response, records)
    }

    fn check_commit(
        &mut self,
        cx: &Context<'_>,
        request: &OffsetCommitRequest,
        kind: Commit,
    ) -> Result<(), ResponseError> {
        // As in Kafka, offsets may be kept under the empty id.
        require(request.group_id.len() <= MAX_ID_BYTES, InvalidGroupId)?;
        let (generation, instance) =
            (request.generation_id_or_member_epoch, request.group_instance_id.as_ref());
        let claim = Claim { member: &request.member_id, instance, generation };
        let is_transactional = kind == Commit::Transactional;
        // Before KIP-447 a producer knew only the group's id.
        if is_transactional && generation < 0 && claim.member.is_empty() && instance.is_none() {
            return Ok(());
        }
        match self.groups.get_mut(&request.group_id.0).map(|group| &mut group.membership) {
            // Admin clients, and consumers that choose their own partitions.
            None if generation < 0 => Ok(()),
            Some(membership) if generation < 0 && membership.is_empty() => Ok(()),
            None if kind.is_plain_from(FIRST_COMMIT_WITH_GROUP_NOT_FOUND) => Err(GroupIdNotFound),
            None => Err(IllegalGeneration),
            Some(Membership::None) => Err(UnknownMemberId),
            // A producer is no sign of its consumer's life, and could not act on a rebalance.
            Some(Membership::Classic(classic)) if is_transactional => classic.check_claim(claim),
            Some(Membership::Classic(classic)) => classic.check_commit(cx, claim),
            Some(Membership::Consumer(consumer)) => {
                let topics = request.topics.iter();
                let topics =
                    topics.filter_map(|asked| Some((cx.image.topic_by_name(&asked.name)?.id, asked)));
                let partitions = topics.flat_map(|(topic, asked)| {
                    asked
                        .partitions
                        .iter()
                        .map(move |asked| PartitionId { topic, index: asked.partition_index })
                });
                consumer.check_commit(claim, kind, partitions)
            }
        }
    }
}
