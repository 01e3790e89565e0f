//! A group's committed offsets, and the requests that commit, fetch and delete them.
//!
//! An offset belongs to one life of its topic. Once that is deleted nobody sees it, and `sweep` removes it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::groups::{Group, Groups};
use super::membership::{Claim, Membership};
use super::record::{Change, Committed, Record};
use super::{Context, MAX_ID_BYTES, check_group_id, error_code, require};
use crate::metadata::{Image, Topic};
use crate::types::PartitionId;

/// One commit is one batch.
const MAX_COMMIT_BYTES: usize = 16 << 20;
const FIRST_COMMIT_WITH_GROUP_NOT_FOUND: i16 = 9;

/// Partitions by the name of their topic.
pub(crate) type Wanted = BTreeMap<StrBytes, BTreeSet<i32>>;

#[derive(Default)]
pub(super) struct Offsets {
    by_partition: BTreeMap<(StrBytes, i32), Committed>,
    size_bytes: usize,
}

/// With the group's id, which the offset's record repeats.
fn offset_bytes(group: &str, topic: &str, committed: &Committed) -> usize {
    240 + group.len() + topic.len() + committed.metadata.len()
}

impl Committed {
    pub(super) fn is_current(&self, image: &Image) -> bool {
        image.topic_by_id(self.topic).is_some()
    }
}

impl Offsets {
    pub(super) fn replay(&mut self, group: &str, topic: StrBytes, partition: i32, new: Option<Committed>) {
        let key = (topic.clone(), partition);
        self.size_bytes += new.as_ref().map_or(0, |new| offset_bytes(group, &topic, new));
        let old = match new {
            Some(new) => self.by_partition.insert(key, new),
            None => self.by_partition.remove(&key),
        };
        self.size_bytes -= old.map_or(0, |old| offset_bytes(group, &topic, &old));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&StrBytes, i32, &Committed)> {
        self.by_partition.iter().map(|((topic, partition), committed)| (topic, *partition, committed))
    }

    fn get(&self, topic: &StrBytes, partition: i32) -> Option<&Committed> {
        self.by_partition.get(&(topic.clone(), partition))
    }
}

impl Membership {
    /// The names of the topics that members read, or `None` if that cannot be told.
    pub(super) fn subscribed_topics(&self, image: &Image) -> Option<BTreeSet<StrBytes>> {
        match self {
            Self::None => Some(BTreeSet::new()),
            Self::Classic(classic) => classic.subscribed_topics(),
            Self::Consumer(consumer) => {
                let topics =
                    consumer.subscribed_topics(image).into_keys().filter_map(|id| image.topic_by_id(id));
                Some(topics.map(|topic| topic.name.clone().into()).collect())
            }
        }
    }
}

fn with_partition(topic: Option<&Topic>, index: i32) -> Result<&Topic, ResponseError> {
    topic.filter(|topic| (0..topic.partitions.len() as i32).contains(&index)).ok_or(UnknownTopicOrPartition)
}

fn commit_response(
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
    /// Proposes OffsetCommit.
    pub(crate) fn commit(
        &mut self,
        cx: &Context<'_>,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> (OffsetCommitResponse, Vec<Record>) {
        let (id, allowed) = (&request.group_id.0, self.check_commit(cx, request, version));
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
            more_bytes += offset_bytes(id, name, &new).saturating_sub(old_bytes);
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
        version: i16,
    ) -> Result<(), ResponseError> {
        // As in Kafka, offsets may be kept under the empty id.
        require(request.group_id.len() <= MAX_ID_BYTES, InvalidGroupId)?;
        let (generation, instance) =
            (request.generation_id_or_member_epoch, request.group_instance_id.as_ref());
        let claim = Claim { member: &request.member_id, instance, generation };
        match self.groups.get_mut(&request.group_id.0).map(|group| &mut group.membership) {
            // Admin clients, and consumers that choose their own partitions.
            None if generation < 0 => Ok(()),
            Some(membership) if generation < 0 && membership.is_empty() => Ok(()),
            None if version >= FIRST_COMMIT_WITH_GROUP_NOT_FOUND => Err(GroupIdNotFound),
            None => Err(IllegalGeneration),
            Some(Membership::None) => Err(UnknownMemberId),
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
                consumer.check_commit(claim, version, partitions)
            }
        }
    }

    /// OffsetFetch for one group, from the `member` with this id and epoch if there is one. `None` wants all.
    pub(crate) fn fetch(
        &self,
        cx: &Context<'_>,
        group: &StrBytes,
        member: Option<(&StrBytes, i32)>,
        wanted: Option<&Wanted>,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
        let (group, nothing) = (self.groups.get(group), Offsets::default());
        if let (Some(Membership::Consumer(consumer)), Some((id, epoch))) =
            (group.map(|g| &g.membership), member)
        {
            consumer.check_fetch(id, epoch)?;
        }
        let (offsets, mut all) = (group.map_or(&nothing, |group| &group.offsets), Wanted::new());
        if wanted.is_none() {
            for (topic, index, _) in offsets.iter().filter(|(.., committed)| committed.is_current(cx.image)) {
                all.entry(topic.clone()).or_default().insert(index);
            }
        }
        let topics = wanted.unwrap_or(&all).iter().map(|(topic, indexes)| {
            let partitions = indexes.iter().map(|&index| {
                let found = offsets.get(topic, index).filter(|committed| committed.is_current(cx.image));
                OffsetFetchResponsePartitions::default()
                    .with_partition_index(index)
                    .with_committed_offset(found.map_or(-1, |found| found.offset))
                    .with_committed_leader_epoch(found.map_or(-1, |found| found.leader_epoch))
                    .with_metadata(Some(found.map(|found| found.metadata.clone()).unwrap_or_default()))
            });
            OffsetFetchResponseTopics::default()
                .with_name(topic.clone().into())
                .with_partitions(partitions.collect())
        });
        Ok(topics.collect())
    }

    /// Proposes OffsetDelete.
    pub(crate) fn delete_offsets(
        &self,
        cx: &Context<'_>,
        request: &OffsetDeleteRequest,
    ) -> Result<(Vec<OffsetDeleteResponseTopic>, Vec<Record>), ResponseError> {
        let id = &request.group_id.0;
        check_group_id(id)?;
        let group = self.groups.get(id).ok_or(GroupIdNotFound)?;
        let subscribed = group.membership.subscribed_topics(cx.image).ok_or(NonEmptyGroup)?;
        let mut doomed = BTreeSet::new();
        let topics = request.topics.iter().map(|asked| {
            let (name, topic) = (&asked.name.0, cx.image.topic_by_name(&asked.name).map(|topic| &**topic));
            let partitions = asked.partitions.iter().map(|asked| {
                let index = asked.partition_index;
                let outcome = with_partition(topic, index)
                    .and(require(!subscribed.contains(name), GroupSubscribedToTopic));
                if outcome.is_ok() && group.offsets.get(name, index).is_some() {
                    doomed.insert((name, index));
                }
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(error_code(&outcome))
            });
            OffsetDeleteResponseTopic::default()
                .with_name(asked.name.clone())
                .with_partitions(partitions.collect())
        });
        let topics = topics.collect();
        let deletion = |(name, index): (&StrBytes, i32)| Record {
            group: id.clone(),
            change: Change::Offset(name.clone(), index, None),
        };
        Ok((topics, doomed.into_iter().map(deletion).collect()))
    }
}
