//! The offsets that open transactions have written, until their markers decide them.
//!
//! Of all the commits and deletions of an offset that were not aborted, the last in the log counts, whatever the
//! order of their markers. Compaction keeps the same one, so loading gives the same result.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::protocol::StrBytes;

use super::groups::Groups;
use super::offsets::offset_bytes;
use super::record::{Change, Committed, Record};
use crate::metadata::Image;
use crate::types::ProducerId;

/// A group's pending offsets by topic and partition, in the order of the log and one for each producer.
#[derive(Default)]
pub(super) struct Pending {
    by_partition: BTreeMap<(StrBytes, i32), Vec<(ProducerId, Committed)>>,
    size_bytes: usize,
}

/// Where a producer's marker has to look: group, topic and partition. The offset may be gone by then.
#[derive(Default)]
pub(super) struct Writes {
    by_producer: BTreeMap<ProducerId, BTreeSet<(StrBytes, StrBytes, i32)>>,
    size_bytes: usize,
}

fn pending_bytes(group: &str, topic: &str, offset: &Committed) -> usize {
    256 + offset_bytes(group, topic, offset)
}

fn write_bytes(group: &str, topic: &str) -> usize {
    256 + group.len() + topic.len()
}

/// All the memory that one more pending offset takes.
pub(super) fn new_pending_bytes(group: &str, topic: &str, offset: &Committed) -> usize {
    pending_bytes(group, topic, offset) + write_bytes(group, topic)
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &(StrBytes, i32)> {
        self.by_partition.keys()
    }

    pub(super) fn of(&self, topic: &StrBytes, partition: i32) -> impl Iterator<Item = &Committed> {
        let offsets = if self.is_empty() { None } else { self.by_partition.get(&(topic.clone(), partition)) };
        offsets.into_iter().flatten().map(|(_, offset)| offset)
    }

    /// Whether a marker could change the offset that members see.
    pub(super) fn may_commit(&self, topic: &StrBytes, partition: i32, image: &Image) -> bool {
        self.of(topic, partition).any(|offset| offset.is_current(image))
    }

    pub(super) fn clear(&mut self, group: &str, topic: &StrBytes, partition: i32) {
        if self.is_empty() {
            return;
        }
        for (_, offset) in self.by_partition.remove(&(topic.clone(), partition)).into_iter().flatten() {
            self.size_bytes -= pending_bytes(group, topic, &offset);
        }
    }

    fn add(&mut self, group: &str, key: (StrBytes, i32), producer: ProducerId, offset: Committed) {
        self.end(group, &key, producer, false);
        self.size_bytes += pending_bytes(group, &key.0, &offset);
        self.by_partition.entry(key).or_default().push((producer, offset));
    }

    /// Removes a producer's offset. A commit returns it, and removes the earlier ones too, which have lost to it.
    fn end(
        &mut self,
        group: &str,
        key: &(StrBytes, i32),
        producer: ProducerId,
        commit: bool,
    ) -> Option<Committed> {
        let offsets = self.by_partition.get_mut(key)?;
        let place = offsets.iter().position(|(writer, _)| *writer == producer)?;
        let (first, mut own) = (if commit { 0 } else { place }, None);
        for (_, offset) in offsets.drain(first..=place) {
            self.size_bytes -= pending_bytes(group, &key.0, &offset);
            own = Some(offset);
        }
        if offsets.is_empty() {
            self.by_partition.remove(key);
        }
        own.filter(|_| commit)
    }
}

impl Writes {
    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

impl Groups {
    /// Replays a record of a transactional batch. Those hold nothing but commits of offsets.
    pub(crate) fn replay_pending(&mut self, producer: ProducerId, Record { group: id, change }: Record) {
        let Change::Offset(topic, partition, Some(offset)) = change else { return };
        if self.writes.by_producer.entry(producer).or_default().insert((id.clone(), topic.clone(), partition))
        {
            self.writes.size_bytes += write_bytes(&id, &topic);
        }
        self.edit(&id, |group| group.offsets.pending.add(&id, (topic, partition), producer, offset));
    }

    /// Commits or drops all that the producer has pending.
    pub(crate) fn replay_marker(&mut self, producer: ProducerId, commit: bool) {
        for (id, topic, partition) in self.writes.by_producer.remove(&producer).into_iter().flatten() {
            self.writes.size_bytes -= write_bytes(&id, &topic);
            self.edit(&id, |group| {
                let key = (topic, partition);
                if let Some(offset) = group.offsets.pending.end(&id, &key, producer, commit) {
                    group.offsets.set(&id, key.0, partition, Some(offset));
                }
            });
        }
    }
}
