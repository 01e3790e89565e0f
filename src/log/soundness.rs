//! What a stored state or checkpoint has to satisfy besides its checksum.
//!
//! The rest of storage indexes, divides and allocates by these numbers. A file that has them wrong, as after a
//! fault in memory, counts as damaged.

use std::io;

use borsh::BorshDeserialize;

use super::checkpoint::Checkpoint;
use super::index::{ABORTS_PER_BLOCK, MARKS_PER_BLOCK, Mark};
use super::state::{Segment, State};
use crate::env::BLOCK_BYTES;
use crate::record::HEADER_BYTES;
use crate::types::Offset;

/// No offset, position, count or time gets this far, and none below it overflows by growing.
const FAR: u64 = 1 << 61;
/// Both are 32 times what the largest `segment.bytes` gives. Only a repair can get near, if it replaces a compacted
/// segment with a copy that is not compacted.
const MAX_MARKS: u32 = 1 << 20;
const MAX_SEGMENT_BYTES: u64 = 64 << 30;
const MAX_MARK_INTERVAL_BYTES: u64 = 16 << 20;

pub(super) trait Sound: BorshDeserialize {
    fn is_sound(&self) -> bool;

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        let value = Some(borsh::from_slice(bytes)?).filter(Self::is_sound);
        value.ok_or_else(|| io::Error::other("its numbers do not fit together"))
    }
}

impl Sound for Checkpoint {
    fn is_sound(&self) -> bool {
        self.place.sequence.max(self.place.position) < FAR
            && self.place.position.is_multiple_of(BLOCK_BYTES as u64)
    }
}

impl Sound for State {
    fn is_sound(&self) -> bool {
        let first = self.segments.first().map_or(self.next_offset, |first| first.base);
        let (marks, aborts) = self.segments.last().map_or((0, 0), |open| (open.marks, open.aborts));
        let open_aborts = self.transactions.as_ref().map_or(0, |it| it.open_aborts.len());
        let open_bytes = self.segments.last().map_or(0, |open| open.size_bytes);
        self.generation < FAR
            && [Offset(0), first, self.start, self.next_offset, Offset(FAR as i64)].is_sorted()
            && self.committed <= self.next_offset
            && self.spans().all(|(segment, end)| segment.is_sound_until(end))
            && self.closed_spans().all(|(segment, end)| segment.base < end)
            && self.spans().last().is_none_or(|(open, _)| are_in_order(open.base, &self.open_marks))
            && self
                .open_marks
                .last()
                .is_none_or(|it| it.offset <= self.next_offset && it.position <= open_bytes)
            && self.open_marks.len() == marks as usize % MARKS_PER_BLOCK
            && open_aborts == aborts as usize % ABORTS_PER_BLOCK
            && self.epochs.is_sorted_by_key(|&(_, start)| start)
            && self.epochs.first().map_or(self.next_offset, |&(_, start)| start) <= first
            && self.epochs.last().is_none_or(|&(_, start)| start <= self.next_offset)
            && self.transactions.as_ref().is_none_or(|it| it.are_sound_until(self.next_offset))
    }
}

impl Segment {
    pub(super) fn is_too_large(&self) -> bool {
        self.size_bytes > MAX_SEGMENT_BYTES || self.marks > MAX_MARKS
    }

    fn is_sound_until(&self, end: Offset) -> bool {
        let most_batches = self.size_bytes / HEADER_BYTES as u64;
        self.base <= end
            && (self.base == end) == (self.size_bytes == 0)
            && !self.is_too_large()
            && self.created_ms.unsigned_abs().max(self.appended_ms.unsigned_abs()) < FAR
            && self.revision < u32::MAX
            && (1..=MAX_MARK_INTERVAL_BYTES).contains(&self.mark_interval_bytes)
            && u64::from(self.marks.max(self.aborts)) <= most_batches.min(i32::MAX as u64)
    }
}

/// Whether these can be marks of the segment that starts at `base`.
pub(super) fn are_in_order(base: Offset, marks: &[Mark]) -> bool {
    marks.is_sorted_by(|one, next| one.offset <= next.offset && one.position <= next.position)
        && marks.first().is_none_or(|first| first.offset >= base)
        && marks.last().is_none_or(|last| last.position.max(last.offset.0 as u64) < FAR)
}
