//! All that is known of a partition apart from its records, as of its last batch.
//!
//! Live appends, the scan of a segment's end and journal replay all go through `note`, so they agree.
//! A stored state is a checkpoint: every byte that it counts had been synced before it was stored.

use std::collections::VecDeque;

use borsh::{BorshDeserialize, BorshSerialize};

use super::index::{Block, MARKS_PER_BLOCK, Mark};
use super::producers::Producers;
use crate::record::Header;
use crate::types::{LeaderEpoch, Offset};

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct State {
    /// Rises with each snapshot, so that the newer of two stored states can be told.
    pub(super) generation: u64,
    pub(super) next_offset: Offset,
    /// Oldest first. The last one is open.
    pub(super) segments: Vec<Segment>,
    /// The first offset of each epoch that has records, in order.
    pub(super) epochs: Vec<(LeaderEpoch, Offset)>,
    /// The open segment's marks that do not fill an index block yet.
    pub(super) open_marks: Vec<Mark>,
    pub(super) producers: Producers,
    /// Index blocks that wait for the writer. They reach the disk before a snapshot of this state does.
    #[borsh(skip)]
    pub(super) unwritten_blocks: VecDeque<Block>,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Segment {
    pub(super) base: Offset,
    pub(super) size_bytes: u64,
    pub(super) created_ms: i64,
    pub(super) max_timestamp_ms: i64,
    /// Bounds what a damaged length field can make a reader allocate.
    pub(super) largest_batch_bytes: u32,
    pub(super) marks: u32,
    pub(super) mark_interval_bytes: u64,
}

impl Segment {
    pub(super) fn new(base: Offset, created_ms: i64, mark_interval_bytes: u64) -> Self {
        Self {
            base,
            size_bytes: 0,
            created_ms,
            max_timestamp_ms: i64::MIN,
            largest_batch_bytes: 0,
            marks: 0,
            mark_interval_bytes,
        }
    }

    /// Counts `batch` in. It gets a mark if it reaches a multiple of the interval.
    pub(super) fn note(&mut self, batch: &Header) -> Option<Mark> {
        let mark = Mark {
            offset: batch.base_offset(),
            position: self.size_bytes,
            earlier_timestamp_ms: self.max_timestamp_ms,
        };
        self.size_bytes += batch.size_bytes() as u64;
        self.max_timestamp_ms = self.max_timestamp_ms.max(batch.max_timestamp());
        self.largest_batch_bytes = self.largest_batch_bytes.max(batch.size_bytes() as u32);
        let marked = mark.position / self.mark_interval_bytes != self.size_bytes / self.mark_interval_bytes;
        self.marks += u32::from(marked);
        marked.then_some(mark)
    }
}

impl State {
    pub(super) fn start_offset(&self) -> Offset {
        self.segments.first().map_or(self.next_offset, |segment| segment.base)
    }

    /// Makes the open segment an empty one, unless it is already.
    pub(super) fn roll(&mut self, now_ms: i64, mark_interval_bytes: u64) {
        if self.segments.last().is_some_and(|open| open.size_bytes == 0) {
            return;
        }
        self.close_block();
        self.segments.push(Segment::new(self.next_offset, now_ms, mark_interval_bytes));
    }

    /// Counts the next batch into the open segment.
    pub(super) fn note(&mut self, batch: &Header, now_ms: i64) {
        assert_eq!(batch.base_offset(), self.next_offset, "batches are noted in order");
        if self.epochs.last().is_none_or(|&(epoch, _)| epoch != batch.leader_epoch()) {
            self.epochs.push((batch.leader_epoch(), self.next_offset));
        }
        self.producers.note(batch, now_ms);
        self.next_offset = batch.next_offset();
        self.open_marks.extend(self.segments.last_mut().expect("a segment is open").note(batch));
        if self.open_marks.len() == MARKS_PER_BLOCK {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        let Some(open) = self.segments.last().filter(|_| !self.open_marks.is_empty()) else { return };
        self.unwritten_blocks.push_back(Block {
            segment: open.base,
            number: (open.marks - 1) / MARKS_PER_BLOCK as u32,
            marks: std::mem::take(&mut self.open_marks),
        });
    }

    /// The segment that holds `offset`, and the offset at which it ends.
    pub(super) fn segment_of(&self, offset: Offset) -> (Segment, Offset) {
        let after = self.segments.partition_point(|segment| segment.base <= offset);
        (self.segments[after - 1], self.segments.get(after).map_or(self.next_offset, |next| next.base))
    }

    pub(super) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.epochs.partition_point(|&(_, start)| start <= offset);
        Some(self.epochs[after.checked_sub(1)?].0)
    }

    /// The last marks of `segment`: those that are not in its index files yet.
    pub(super) fn marks_in_memory(&self, segment: Offset) -> impl Iterator<Item = &Mark> {
        let is_open = self.segments.last().is_some_and(|open| open.base == segment);
        let blocks = self.unwritten_blocks.iter().filter(move |block| block.segment == segment);
        blocks.flat_map(|block| &block.marks).chain(self.open_marks.iter().filter(move |_| is_open))
    }

    pub(super) fn snapshot(&mut self) -> Vec<u8> {
        self.generation += 1;
        borsh::to_vec(self).expect("writing to memory cannot fail")
    }
}
