//! All that is known of a partition apart from its records, as of its last batch.
//!
//! Live appends, the scan of a segment's end and journal replay all go through `note`, so they agree.
//! A stored state is a checkpoint: every byte that it counts had been synced before it was stored.

use std::collections::VecDeque;
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};

use super::files::{self, SegmentName};
use super::index::{ABORTS_PER_BLOCK, Abort, Block, Entries, MARKS_PER_BLOCK, Mark};
use super::partition::header;
use super::producers::Producers;
use super::soundness::Sound;
use super::transactions::{Open, Transactions};
use crate::record::Header;
use crate::types::{LeaderEpoch, Offset};

/// When `State::tombstones` has more, the two that are nearest in time become one.
const MAX_TOMBSTONE_STRETCHES: usize = 16;

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct State {
    /// Rises with each snapshot, so that the newer of two stored states can be told.
    pub(super) generation: u64,
    /// The first offset that readers may ask for. It can lie inside a segment, and inside a batch.
    pub(super) start: Offset,
    pub(super) next_offset: Offset,
    /// The high watermark. A stored one may be out of date, but is never too high.
    pub(super) committed: Offset,
    /// How often the log has been cut. Journal entries from before the last cut are void.
    pub(super) cuts: u32,
    /// Whether the files may still hold what the last cut took away.
    pub(super) is_cut: bool,
    /// Before this, compaction has left each key at most once.
    pub(super) cleaned: Offset,
    /// The stretches before `cleaned` whose tombstones have to stay for now, oldest first: where each starts,
    /// and when it was first compacted. A pass that leaves markers to expire adds one too, which may be empty.
    pub(super) tombstones: Vec<(Offset, i64)>,
    /// Tombstones and markers before this may be gone.
    pub(super) purged: Offset,
    /// Oldest first. The last one is open.
    pub(super) segments: Vec<Segment>,
    /// The first offset of each epoch that has records, in order.
    pub(super) epochs: Vec<(LeaderEpoch, Offset)>,
    /// The open segment's marks that do not fill an index block yet.
    pub(super) open_marks: Vec<Mark>,
    pub(super) producers: Producers,
    pub(super) transactions: Option<Box<Transactions>>,
    /// Index blocks that wait for the writer. They reach the disk before a snapshot of this state does.
    #[borsh(skip)]
    pub(super) unwritten_blocks: VecDeque<Block>,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Segment {
    pub(super) base: Offset,
    pub(super) revision: u32,
    pub(super) size_bytes: u64,
    /// The broker's time at the first append and at the last.
    pub(super) created_ms: i64,
    pub(super) appended_ms: i64,
    pub(super) max_timestamp_ms: i64,
    /// Bounds what a damaged length field can make a reader allocate.
    pub(super) largest_batch_bytes: u32,
    pub(super) marks: u32,
    pub(super) mark_interval_bytes: u64,
    /// How many abort markers it has.
    pub(super) aborts: u32,
    /// No transaction that ends in this segment or later has records before this.
    pub(super) stable: Offset,
}

impl Segment {
    pub(super) fn new(base: Offset, created_ms: i64, mark_interval_bytes: u64) -> Self {
        Self {
            base,
            revision: 0,
            size_bytes: 0,
            created_ms,
            appended_ms: created_ms,
            max_timestamp_ms: i64::MIN,
            largest_batch_bytes: 0,
            marks: 0,
            mark_interval_bytes,
            aborts: 0,
            stable: base,
        }
    }

    pub(super) fn name(&self) -> SegmentName {
        SegmentName { base: self.base, revision: self.revision }
    }

    /// The block for the newest entries of one of its indexes.
    pub(super) fn last_block(&self, entries: Entries) -> Block {
        let number = match entries {
            Entries::Marks(_) => (self.marks - 1) / MARKS_PER_BLOCK as u32,
            Entries::Aborts(_) => (self.aborts - 1) / ABORTS_PER_BLOCK as u32,
        };
        Block { segment: self.name(), number, entries }
    }

    /// The time that its age counts from. No record is newer than its append, whatever its timestamp says.
    pub(super) fn newest_ms(&self) -> i64 {
        if self.max_timestamp_ms < 0 { self.appended_ms } else { self.max_timestamp_ms.min(self.appended_ms) }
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

pub(super) fn epoch_at(epochs: &[(LeaderEpoch, Offset)], offset: Offset) -> Option<LeaderEpoch> {
    let after = epochs.partition_point(|&(_, start)| start <= offset);
    Some(epochs[after.checked_sub(1)?].0)
}

impl State {
    pub(super) fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size_bytes).sum()
    }

    pub(super) fn first_dirty(&self) -> Offset {
        self.cleaned.max(self.start)
    }

    pub(super) fn open(&self) -> Option<&Open> {
        self.transactions.as_ref().map(|transactions| &transactions.open)
    }

    pub(super) fn stable(&self) -> Offset {
        let Some(transactions) = &self.transactions else { return self.committed };
        transactions.stable(self.committed).max(self.start)
    }

    /// As `Producers::expire`.
    pub(super) fn expire_producers(&mut self, before_ms: i64) -> usize {
        self.producers.expire(before_ms, self.transactions.as_ref().map(|transactions| &transactions.open))
    }

    /// Each segment, and the offset at which it ends.
    pub(super) fn spans(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        self.closed_spans().chain(self.segments.last().map(|open| (open, self.next_offset)))
    }

    pub(super) fn closed_spans(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        self.segments.windows(2).map(|pair| (&pair[0], pair[1].base))
    }

    /// Makes the open segment an empty one, unless it is already.
    pub(super) fn roll(&mut self, now_ms: i64, mark_interval_bytes: u64) {
        if self.segments.last().is_some_and(|open| open.size_bytes == 0) {
            return;
        }
        self.close_block();
        self.close_abort_block();
        let stable = self.open().map_or(self.next_offset, |open| open.stable_at(self.next_offset));
        self.segments.push(Segment { stable, ..Segment::new(self.next_offset, now_ms, mark_interval_bytes) });
    }

    /// Counts the next batch into the open segment.
    pub(super) fn note(&mut self, bytes: &[u8], now_ms: i64) {
        let batch = header(bytes);
        assert_eq!(batch.base_offset(), self.next_offset, "batches are noted in order");
        if self.epochs.last().is_none_or(|&(epoch, _)| epoch != batch.leader_epoch()) {
            self.epochs.push((batch.leader_epoch(), self.next_offset));
        }
        if batch.is_transactional() {
            self.note_transactional(bytes, now_ms);
        } else {
            self.producers.note(batch, now_ms);
        }
        self.next_offset = batch.next_offset();
        let open = self.segments.last_mut().expect("a segment is open");
        if open.size_bytes == 0 {
            open.created_ms = now_ms;
        }
        open.appended_ms = now_ms;
        self.open_marks.extend(open.note(batch));
        if self.open_marks.len() == MARKS_PER_BLOCK {
            self.close_block();
        }
    }

    fn note_transactional(&mut self, batch: &[u8], now_ms: i64) {
        let transactions = self.transactions.get_or_insert_default();
        let Some(ended) = transactions.note(batch) else { return self.producers.note(header(batch), now_ms) };
        self.producers.note_marker(ended.marker, header(batch).base_offset(), now_ms);
        let Some(abort) = ended.abort() else { return };
        self.segments.last_mut().expect("a segment is open").aborts += 1;
        transactions.open_aborts.push(abort);
        if transactions.open_aborts.len() == ABORTS_PER_BLOCK {
            self.close_abort_block();
        }
    }

    fn close_abort_block(&mut self) {
        let aborts =
            self.transactions.as_mut().map(|it| std::mem::take(&mut it.open_aborts)).unwrap_or_default();
        let Some(open) = self.segments.last().filter(|_| !aborts.is_empty()) else { return };
        self.unwritten_blocks.push_back(open.last_block(Entries::Aborts(aborts)));
    }

    fn close_block(&mut self) {
        let Some(open) = self.segments.last().filter(|_| !self.open_marks.is_empty()) else { return };
        self.unwritten_blocks
            .push_back(open.last_block(Entries::Marks(std::mem::take(&mut self.open_marks))));
    }

    /// The segment that holds `offset`, and the offset at which it ends.
    pub(super) fn segment_of(&self, offset: Offset) -> (Segment, Offset) {
        let after = self.segments.partition_point(|segment| segment.base <= offset);
        (self.segments[after - 1], self.segments.get(after).map_or(self.next_offset, |next| next.base))
    }

    pub(super) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        epoch_at(&self.epochs, offset)
    }

    /// The last marks of `segment`: those that are not in its index files yet.
    pub(super) fn marks_in_memory(&self, segment: SegmentName) -> impl Iterator<Item = &Mark> {
        let is_open = self.segments.last().is_some_and(|open| open.name() == segment);
        let blocks = self.unwritten_blocks.iter().filter(move |block| block.segment == segment);
        blocks.flat_map(Block::marks).chain(self.open_marks.iter().filter(move |_| is_open))
    }

    /// As `marks_in_memory`, in blocks and with their numbers.
    pub(super) fn aborts_in_memory(&self, segment: SegmentName) -> impl Iterator<Item = (usize, &[Abort])> {
        let open = self.segments.last().filter(|open| open.name() == segment).zip(self.transactions.as_ref());
        let open = open.map(|(open, it)| (open.aborts as usize / ABORTS_PER_BLOCK, &it.open_aborts[..]));
        let blocks = self.unwritten_blocks.iter().filter(move |block| block.segment == segment);
        let blocks = blocks.map(|block| (block.number as usize, block.aborts()));
        blocks.chain(open).filter(|(_, aborts)| !aborts.is_empty())
    }

    /// Puts `new`, or nothing, in the place of the closed segments whose bases are in `bases`.
    pub(super) fn replace(&mut self, bases: Range<Offset>, new: Option<Segment>) {
        let index = |offset| self.segments.partition_point(|segment| segment.base < offset);
        let old = index(bases.start)..index(bases.end);
        self.segments.splice(old, new);
        let first = self.segments[0].base;
        self.start = self.start.max(first);
        let older_epochs = self.epochs.partition_point(|&(_, start)| start <= first).saturating_sub(1);
        self.epochs.drain(..older_epochs);
    }

    pub(super) fn has(&self, name: SegmentName) -> bool {
        self.segments.binary_search_by_key(&name, Segment::name).is_ok()
    }

    /// Whether a file in the partition's directory is of no more use once this state is durable.
    pub(super) fn is_leftover(&self, file: &str) -> bool {
        let Some((name, extension)) = SegmentName::parse(file) else { return false };
        let is_closed = self.segments.last().is_some_and(|open| name.base < open.base);
        matches!(extension, files::DRAFT | files::DISCARDED) || is_closed && !self.has(name)
    }

    /// Notes that the stretch from `from` to `cleaned` has tombstones.
    pub(super) fn note_tombstones(&mut self, from: Offset, now_ms: i64) {
        let stretches = &mut self.tombstones;
        stretches.push((from, now_ms));
        if stretches.len() > MAX_TOMBSTONE_STRETCHES
            && let Some(later) = (1..stretches.len()).min_by_key(|&at| stretches[at].1 - stretches[at - 1].1)
        {
            stretches[later - 1].1 = stretches[later - 1].1.max(stretches.remove(later).1);
        }
    }

    pub(super) fn snapshot(&mut self) -> Vec<u8> {
        self.generation += 1;
        debug_assert!(self.is_sound(), "a state is stored that would not be read");
        // A checkpoint holds one for each active partition, and `borsh::to_vec` takes 1 KiB at least.
        let mut bytes = Vec::with_capacity(borsh::object_length(self).unwrap_or(0));
        self.serialize(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }
}
