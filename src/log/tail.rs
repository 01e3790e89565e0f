//! A partition's newest batches, in memory: how they come, become durable, are read and go.
//!
//! A batch leaves the tail only when it is both durable and in its segment, so every offset can be read
//! from one or the other.

use std::ops::Range;

use bytes::Bytes;

use super::partition::{Inner, Partition, header};
use super::prefetch::prefetch;
use crate::types::Offset;

pub(super) struct Cached {
    pub(super) bytes: Bytes,
    pub(super) next_offset: Offset,
    /// A running total of the bytes in the tail, this batch included.
    total_bytes: u64,
    /// The batch is durable once the journal has made this many entries durable.
    journal_entries: u64,
    pub(super) starts_segment: bool,
}

/// For `journal_entries`: the batch becomes durable through its segment alone.
pub(super) const NOT_JOURNALLED: u64 = u64::MAX;

/// The size of consecutive batches.
fn span_bytes<'a>(mut batches: impl DoubleEndedIterator<Item = &'a Cached>) -> usize {
    let Some(first) = batches.next() else { return 0 };
    (batches.next_back().unwrap_or(first).total_bytes - first.total_bytes) as usize + first.bytes.len()
}

/// Whether each next batch fits in `max_bytes`. The first always does.
pub(super) fn within(max_bytes: usize) -> impl FnMut(&&Bytes) -> bool {
    let mut total_bytes = 0;
    move |batch| {
        total_bytes += batch.len();
        total_bytes <= max_bytes || total_bytes == batch.len()
    }
}

impl Partition {
    /// As `Store::read_copy`, if that needs no disk.
    pub(crate) fn read_cached(&self, offsets: Range<Offset>, max_bytes: usize) -> Option<Vec<Bytes>> {
        let inner = self.inner.borrow();
        Some(
            inner.cached(offsets)?.map(|batch| &batch.bytes).take_while(within(max_bytes)).cloned().collect(),
        )
    }

    /// The size of what a consumer at `offset` could be given, or `usize::MAX` if that reaches back to the disk.
    pub(crate) fn readable_bytes(&self, offset: Offset) -> usize {
        self.bytes_in(offset..self.committed_offset())
    }

    pub(super) fn bytes_in(&self, offsets: Range<Offset>) -> usize {
        let inner = self.inner.borrow();
        if offsets.is_empty() {
            return 0;
        }
        inner.cached(offsets).map_or(usize::MAX, span_bytes)
    }
}

impl Inner {
    /// Adds a batch that has its offsets.
    pub(super) fn push(&mut self, bytes: Bytes, journal_entries: u64, now_ms: i64) {
        let starts_segment = self.opens_segment();
        self.state.note(&bytes, now_ms);
        self.unwritten += 1;
        self.unwritten_bytes += bytes.len();
        self.unsettled += 1;
        self.replicators.tell();
        self.quiet_checkpoints = 0;
        self.tail.push_back(Cached {
            next_offset: self.state.next_offset,
            total_bytes: self.tail.back().map_or(0, |last| last.total_bytes) + bytes.len() as u64,
            journal_entries,
            starts_segment,
            bytes,
        });
    }

    /// Moves the durable offset over the batches that the journal or the segment has made safe.
    pub(super) fn settle(&mut self, journal_entries: u64) {
        let before = self.durable;
        while let Some(batch) = self.tail.get(self.tail.len() - self.unsettled) {
            if batch.journal_entries > journal_entries && batch.next_offset > self.cursor.safe {
                break;
            }
            self.durable = batch.next_offset;
            self.unsettled -= 1;
        }
        if self.durable > before {
            self.until_durable.wake(self.durable);
            self.replicators.tell();
            self.commit();
        }
    }

    /// The size of the batches that are not durable.
    pub(super) fn unsettled_bytes(&self) -> usize {
        span_bytes(self.tail.range(self.tail.len() - self.unsettled..))
    }

    /// Whether a batch that skipped the journal has yet to become durable.
    pub(super) fn awaits_segment(&self) -> bool {
        let mut unsettled = self.tail.range(self.tail.len() - self.unsettled..);
        unsettled.any(|batch| batch.journal_entries == NOT_JOURNALLED && batch.next_offset > self.cursor.safe)
    }

    /// Follows a state that has been cut. The tail is all written, and stays only until its turn to be evicted.
    pub(super) fn note_cut(&mut self) {
        let end = self.state.next_offset;
        self.tail.iter_mut().for_each(|batch| batch.next_offset = end);
        (self.durable, self.rewritten, self.saved_start) = (end, end, self.state.start);
        (self.edition, self.untidy) = (self.edition + 1, true);
    }

    /// Drops the oldest cached batch if it can be read from the disk, and returns its size.
    pub(super) fn evict(&mut self) -> Option<usize> {
        if self.tail.len() <= self.unwritten.max(self.unsettled) {
            return None;
        }
        let size_bytes = self.tail.pop_front()?.bytes.len();
        // The front of a tail is cold, so each eviction fetches ahead for the next.
        if let Some(later) = self.tail.get(1) {
            prefetch(later);
        }
        if self.tail.len() <= self.tail.capacity() / 4 {
            self.tail.shrink_to(self.tail.len() * 2);
        }
        Some(size_bytes)
    }

    /// Everything before this offset must be read from the disk.
    pub(super) fn tail_start(&self) -> Offset {
        // One that a cut has left behind ends where the cut is, wherever it begins.
        let first = self.tail.front().map(|first| header(&first.bytes).base_offset().min(first.next_offset));
        first.unwrap_or(self.state.next_offset).max(self.rewritten)
    }

    /// How many batches of the tail end at `offset` or before.
    fn ended_by(&self, offset: Offset) -> usize {
        // Most readers are near the end, which is also the part that the CPU has cached, so the search starts there.
        let has_ended = |index: usize| self.tail[index].next_offset <= offset;
        let (mut low, mut high, mut step) = (0, self.tail.len(), 1);
        while low < high {
            let index = high.saturating_sub(step).max(low + (high - low) / 2);
            if has_ended(index) {
                low = index + 1
            } else {
                high = index
            }
            step *= 2;
        }
        low
    }

    /// The batches with these offsets, if the first is cached.
    pub(super) fn cached(&self, offsets: Range<Offset>) -> Option<impl DoubleEndedIterator<Item = &Cached>> {
        let first = self.ended_by(offsets.start);
        let is_cached = offsets.start >= self.rewritten.max(self.state.start)
            && (first > 0 || offsets.start >= self.tail_start());
        is_cached.then(|| self.tail.range(first..self.ended_by(offsets.end).max(first)))
    }
}
