//! What a topic's settings ask of a partition: which segments expire, and when compaction is due. No I/O
//! happens here, so a look at a partition that needs nothing costs next to nothing.

use super::state::{Segment, State};
use crate::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Policy {
    pub(crate) retention_ms: Option<i64>,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) compaction: Option<Compaction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Compaction {
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    pub(crate) delete_retention_ms: i64,
    pub(crate) min_lag_ms: i64,
    pub(crate) max_lag_ms: i64,
    pub(crate) min_dirty_ratio: f64,
    /// For the table of keys, if that is less than `Options::cleaner_bytes`.
    pub(crate) table_bytes: usize,
}

/// The closed segments before the stable offset, as compaction sees them.
pub(super) struct Backlog {
    pub(super) clean_bytes: u64,
    /// Not compacted yet, and old enough.
    pub(super) dirty_bytes: u64,
    /// Where those end.
    pub(super) end: Offset,
    /// The first of them.
    pub(super) oldest_dirty: Option<Segment>,
    /// The segment that is too young, and holds back those after it.
    pub(super) young: Option<Segment>,
}

impl Backlog {
    pub(super) fn dirty_ratio(&self) -> f64 {
        self.dirty_bytes as f64 / (self.clean_bytes + self.dirty_bytes).max(1) as f64
    }
}

impl Policy {
    /// How many of the oldest segments may go. The open one may be among them.
    pub(super) fn expired(&self, state: &State, now_ms: i64) -> usize {
        let mut left_bytes = if self.retention_bytes.is_some() { state.size_bytes() } else { 0 };
        let expires = |&(segment, end): &(&Segment, Offset)| {
            left_bytes = left_bytes.saturating_sub(segment.size_bytes);
            let too_old = self.retention_ms.is_some_and(|ms| now_ms > segment.newest_ms().saturating_add(ms));
            let too_much = self.retention_bytes.is_some_and(|bytes| left_bytes >= bytes);
            segment.size_bytes > 0 && end <= state.committed && (end <= state.start || too_old || too_much)
        };
        state.spans().take_while(expires).count()
    }

    /// How much to cut from the front of the oldest segment, if it alone keeps the partition at more than
    /// twice its size limit. What stays is copied, and that costs no more than it frees.
    pub(super) fn excess_bytes(&self, state: &State) -> Option<u64> {
        let (limit_bytes, (oldest, _)) = (self.retention_bytes?, state.spans().next()?);
        let excess_bytes = state.size_bytes().checked_sub(limit_bytes)?;
        let worthwhile = excess_bytes > limit_bytes && excess_bytes >= oldest.largest_batch_bytes.into();
        (worthwhile && excess_bytes < oldest.size_bytes).then_some(excess_bytes)
    }

    /// When the open segment closes even if nothing is written. Under retention by time that keeps a trickle
    /// of new records from holding old ones.
    pub(super) fn closes_at_ms(&self, state: &State) -> Option<i64> {
        let open = state.segments.last().filter(|open| open.size_bytes > 0)?;
        let to_compact = self.compaction.map(|rules| rules.segment_ms.min(rules.max_lag_ms));
        Some(open.created_ms.saturating_add(self.retention_ms.into_iter().chain(to_compact).min()?))
    }

    /// Whether `next` may join a merged segment. It expires as one, so it spans no more than the retention time.
    pub(super) fn may_merge(&self, merged: &Segment, next: &Segment) -> bool {
        self.compaction.is_some_and(|rules| merged.size_bytes + next.size_bytes <= rules.segment_bytes)
            && self.retention_ms.is_none_or(|ms| next.appended_ms - merged.created_ms <= ms)
    }
}

impl Compaction {
    pub(super) fn backlog(&self, state: &State, now_ms: i64) -> Backlog {
        let first_dirty = state.first_dirty();
        let mut backlog =
            Backlog { clean_bytes: 0, dirty_bytes: 0, end: first_dirty, oldest_dirty: None, young: None };
        let stable = state.stable();
        for (segment, end) in state.closed_spans().take_while(|&(_, end)| end <= stable) {
            if end <= first_dirty {
                backlog.clean_bytes += segment.size_bytes;
            } else if self.min_lag_ms > 0 && now_ms < segment.newest_ms().saturating_add(self.min_lag_ms) {
                backlog.young = Some(*segment);
                break;
            } else {
                backlog.dirty_bytes += segment.size_bytes;
                backlog.end = end;
                backlog.oldest_dirty.get_or_insert(*segment);
            }
        }
        backlog
    }

    pub(super) fn is_due(&self, state: &State, backlog: &Backlog, everywhere: Offset, now_ms: i64) -> bool {
        let is_worth_it = |oldest: Segment| {
            backlog.dirty_ratio() >= self.min_dirty_ratio
                || now_ms > oldest.created_ms.saturating_add(self.max_lag_ms)
        };
        backlog.oldest_dirty.is_some_and(is_worth_it)
            || self.expired_tombstones(state, everywhere, now_ms) > 0
    }

    /// How many of `state.tombstones` have had their time. They also have to end before `everywhere`: a
    /// replica that missed a tombstone would keep its key for ever.
    pub(super) fn expired_tombstones(&self, state: &State, everywhere: Offset, now_ms: i64) -> usize {
        let ends = state.tombstones.iter().skip(1).map(|&(from, _)| from).chain([state.cleaned]);
        let is_over = |&(&(_, since_ms), end): &(&(Offset, i64), Offset)| {
            now_ms >= since_ms.saturating_add(self.delete_retention_ms) && end <= everywhere
        };
        state.tombstones.iter().zip(ends).take_while(is_over).count()
    }
}
