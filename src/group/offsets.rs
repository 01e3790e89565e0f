//! A group's committed offsets, and the requests that fetch and delete them.
//!
//! An offset belongs to one life of its topic. Once that is deleted nobody sees it, and `sweep` removes it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::protocol::StrBytes;

use super::groups::Groups;
use super::membership::Membership;
use super::pending::Pending;
use super::record::{Change, Committed, Record};
use super::{Context, check_group_id, error_code, require};
use crate::metadata::{Image, Topic};

/// Partitions by the name of their topic.
pub(crate) type Wanted = BTreeMap<StrBytes, BTreeSet<i32>>;

#[derive(Default)]
pub(super) struct Offsets {
    by_partition: BTreeMap<(StrBytes, i32), Committed>,
    pub(super) pending: Pending,
    size_bytes: usize,
}

/// With the group's id, which the offset's record repeats.
pub(super) fn offset_bytes(group: &str, topic: &str, committed: &Committed) -> usize {
    240 + group.len() + topic.len() + committed.metadata.len()
}

impl Committed {
    pub(super) fn is_current(&self, image: &Image) -> bool {
        image.topic_by_id(self.topic).is_some()
    }
}

impl Offsets {
    /// A plain commit or a deletion, which also takes the place of what is pending.
    pub(super) fn replay(&mut self, group: &str, topic: StrBytes, partition: i32, new: Option<Committed>) {
        self.pending.clear(group, &topic, partition);
        self.set(group, topic, partition, new);
    }

    pub(super) fn set(&mut self, group: &str, topic: StrBytes, partition: i32, new: Option<Committed>) {
        let key = (topic.clone(), partition);
        self.size_bytes += new.as_ref().map_or(0, |new| offset_bytes(group, &topic, new));
        let old = match new {
            Some(new) => self.by_partition.insert(key, new),
            None => self.by_partition.remove(&key),
        };
        self.size_bytes -= old.map_or(0, |old| offset_bytes(group, &topic, &old));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty() && self.pending.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes + self.pending.size_bytes()
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&StrBytes, i32, &Committed)> {
        self.by_partition.iter().map(|((topic, partition), committed)| (topic, *partition, committed))
    }

    /// The partitions that have an offset, committed or pending.
    pub(super) fn partitions(&self) -> BTreeSet<&(StrBytes, i32)> {
        self.by_partition.keys().chain(self.pending.partitions()).collect()
    }

    fn has(&self, topic: &StrBytes, partition: i32) -> bool {
        self.get(topic, partition).is_some() || self.pending.of(topic, partition).next().is_some()
    }

    pub(super) fn get(&self, topic: &StrBytes, partition: i32) -> Option<&Committed> {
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

pub(super) fn with_partition(topic: Option<&Topic>, index: i32) -> Result<&Topic, ResponseError> {
    topic.filter(|topic| (0..topic.partitions.len() as i32).contains(&index)).ok_or(UnknownTopicOrPartition)
}

impl Groups {
    /// OffsetFetch for one group, from the `member` with this id and epoch if there is one. `None` wants all.
    /// With `require_stable`, an offset that a transaction may yet replace is withheld.
    pub(crate) fn fetch(
        &self,
        cx: &Context<'_>,
        group: &StrBytes,
        member: Option<(&StrBytes, i32)>,
        wanted: Option<&Wanted>,
        require_stable: bool,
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
                let is_withheld = require_stable && offsets.pending.may_commit(topic, index, cx.image);
                let found = offsets.get(topic, index).filter(|it| !is_withheld && it.is_current(cx.image));
                OffsetFetchResponsePartitions::default()
                    .with_partition_index(index)
                    .with_error_code(if is_withheld { UnstableOffsetCommit.code() } else { 0 })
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
                if outcome.is_ok() && group.offsets.has(name, index) {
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
