//! Takes a batch into a partition, from a producer or from its leader, and starts making it durable.

use std::hash::BuildHasher;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::quality::FixedState;

use super::cache::{Batch, cost_bytes};
use super::error::Refusal;
use super::lanes::{COMMIT_WRITERS, Lane};
use super::options::Options;
use super::partition::{Partition, header};
use super::producers::Verdict;
use super::segments::Segments;
use super::store::{CROWDED_PRODUCER_EXPIRY_MS, Store};
use super::tail::NOT_JOURNALLED;
use crate::env::Env;
use crate::record;
use crate::types::{Durability, LeaderEpoch, Offset, PartitionId};

/// How to append a batch.
#[derive(Clone, Copy)]
pub(crate) struct Append {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) now_ms: i64,
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    /// Each segment closes earlier than `segment_ms`, by a random time below this.
    pub(crate) segment_jitter_ms: i64,
}

/// Where a batch is, or where its earlier copy is. It may be acknowledged once `next` is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Appended {
    pub(crate) base: Offset,
    pub(crate) next: Offset,
    pub(crate) timestamp_ms: i64,
}

/// Differs from one segment to the next, and is the same for every append to one of them.
#[cold]
fn jitter_ms(id: PartitionId, segment: Offset, how: &Append) -> i64 {
    let span_ms = how.segment_jitter_ms.min(how.segment_ms).max(1);
    (FixedState::default().hash_one((id, segment)) % span_ms as u64) as i64
}

impl<E: Env> Store<E> {
    /// Whether the cache can take another batch, or `append` would refuse it.
    pub(crate) fn has_room(&self) -> bool {
        self.segments.cache.trim() || self.segments.space.is_stuck()
    }

    pub(crate) async fn room(&self) {
        if !self.has_room() {
            self.schedule.request();
            self.segments.progress.wait_until(|| self.has_room()).await;
        }
    }

    /// Gives an admitted batch or a marker its offsets, and starts making it durable. The partition is loaded.
    pub(crate) fn append<'a>(
        &self,
        partition: &Rc<Partition>,
        batch: impl Into<Batch<'a>>,
        how: Append,
    ) -> Result<Appended, Refusal> {
        let mut batch = batch.into();
        if !partition.is_open() {
            return Err(Refusal::Deleted);
        }
        let verdict = {
            let state = &partition.inner.borrow().state;
            state.producers.check(&batch, state.open())?
        };
        if let Verdict::Duplicate(first) = verdict {
            return Ok(Appended { base: first.base, next: first.next, timestamp_ms: first.timestamp_ms });
        }
        self.admit_bytes(batch.len(), how.now_ms)?;
        if let Verdict::Newcomer = verdict {
            // A transaction should be able to end, though this one has nothing open here.
            let limit = self.segments.options.max_producers;
            let is_excused = header(&batch).is_control() && self.producers.get() < limit.saturating_mul(2);
            if !self.has_room_for_producer(how.now_ms) && !is_excused {
                return Err(Refusal::TooManyProducers(limit));
            }
            self.producers.update(|count| count + 1);
        }
        let base = partition.appended_offset();
        // A copy that was elected before it was complete has inherited an offset past its end.
        partition.set_purged_offset(partition.purged_offset().min(base));
        record::stamp(&mut batch, base, how.epoch);
        let (next, timestamp_ms) = (header(&batch).next_offset(), header(&batch).max_timestamp());
        self.take_in(partition, self.segments.cache.keep(batch), how);
        Ok(Appended { base, next, timestamp_ms })
    }

    /// As `append`, for the next batch of a leader's log. It stays as it is, whatever `how.epoch` says.
    pub(crate) fn append_copy(
        &self,
        partition: &Rc<Partition>,
        batch: Bytes,
        how: Append,
    ) -> Result<(), Refusal> {
        if !partition.is_open() {
            return Err(Refusal::Deleted);
        }
        self.admit_bytes(batch.len(), how.now_ms)?;
        if header(&batch).producer_id().is_some_and(|id| !partition.knows_producer(id)) {
            // The leader's table had room, and this one has to agree with it.
            self.has_room_for_producer(how.now_ms);
            self.producers.update(|count| count + 1);
        }
        self.take_in(partition, batch, how);
        Ok(())
    }

    pub(super) fn admit_bytes(&self, size_bytes: usize, now_ms: i64) -> Result<(), Refusal> {
        let Segments { space, env, options, .. } = &self.segments;
        space.active_partitions.set(self.schedule.active_count());
        if space.admit(env, options, size_bytes, now_ms) { Ok(()) } else { Err(Refusal::DiskFull) }
    }

    fn take_in(&self, partition: &Rc<Partition>, batch: Bytes, how: Append) {
        let size_bytes = batch.len();
        self.requests.update(|count| count + 1);
        self.appended_bytes.update(|bytes| bytes + size_bytes as u64);
        self.appended_ms.set(how.now_ms);
        let starts_segment = self.place(partition, size_bytes, how);
        if self.skips_journal(partition, size_bytes) {
            self.segments.push(partition, batch, NOT_JOURNALLED, how.now_ms);
            self.lanes.add(Lane::Commit, partition);
        } else {
            let journal_entries = self.journal.add(partition, batch.clone(), starts_segment);
            self.segments.push(partition, batch, journal_entries, how.now_ms);
            if let Some(lane) = self.background_lane(partition) {
                self.lanes.add(lane, partition);
            }
        }
        self.schedule.activate(partition);
        self.schedule.appended_bytes.update(|bytes| bytes + cost_bytes(size_bytes));
        self.request_checkpoint_if_due();
    }

    /// Large batches that queue for the disk are not worth writing twice. One that comes alone is durable
    /// sooner in the journal.
    fn skips_journal(&self, partition: &Partition, size_bytes: usize) -> bool {
        let Options { bypass_bytes, durability, .. } = self.segments.options;
        if size_bytes < bypass_bytes / 8 {
            return false;
        }
        if partition.inner.borrow().unsettled_bytes() + size_bytes >= bypass_bytes {
            return true;
        }
        let is_short_of_bandwidth = match self.lanes.committing() {
            0 => self.journal.undurable_bytes() >= bypass_bytes,
            // With more, it is syncs that the disk is short of, and the journal saves those.
            partitions => partitions < 2 * COMMIT_WRITERS,
        };
        is_short_of_bandwidth && size_bytes >= bypass_bytes / 8 * 3 && durability == Durability::Sync
    }

    /// Rolls the segment if it is due. Returns whether the next batch starts one.
    fn place(&self, partition: &Partition, size_bytes: usize, how: Append) -> bool {
        let mut inner = partition.inner.borrow_mut();
        let due = inner.state.segments.last().is_none_or(|open| {
            let left_ms = how.segment_ms.saturating_sub(how.now_ms - open.created_ms);
            open.size_bytes + size_bytes as u64 > how.segment_bytes
                || left_ms < how.segment_jitter_ms && left_ms < jitter_ms(partition.id, open.base, &how)
        });
        if due {
            inner.state.roll(how.now_ms, self.segments.options.index_interval_bytes);
        }
        inner.opens_segment()
    }

    /// Makes room if it can.
    fn has_room_for_producer(&self, now_ms: i64) -> bool {
        let limit = self.segments.options.max_producers;
        if self.producers.get() >= limit && now_ms.abs_diff(self.producers_swept_ms.get()) > 10_000 {
            self.producers_swept_ms.set(now_ms);
            for partition in self.partitions.borrow().values().filter(|partition| partition.is_online()) {
                self.expire_producers(partition, CROWDED_PRODUCER_EXPIRY_MS);
            }
        }
        self.producers.get() < limit
    }
}
