//! A partition in memory: its state, its newest batches, and who waits for it. No I/O happens here.
//!
//! A batch leaves the tail only when it is both durable and in its segment, so every offset can be read
//! from one or the other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::chores::Trouble;
use super::error::{Error, Result};
use super::producers::ProducerState;
use super::state::{Segment, State};
use super::waiting::{Waiters, Watcher, Watchers};
use super::writer::Cursor;
use crate::env::wait::{Gate, Pass};
use crate::record::Header;
use crate::types::{LeaderEpoch, Offset, PartitionId, ProducerId};

pub(crate) struct Partition {
    pub(super) id: PartitionId,
    pub(super) inner: RefCell<Inner>,
    /// Held while the partition is loaded or its files are changed.
    pub(super) writing: Gate,
    /// One is held while its files are read, so that their removal can wait. New reads take the other gate
    /// meanwhile, or they could keep it waiting for ever.
    reading: [Gate; 2],
    open_gate: Cell<bool>,
    /// Held by retention and by compaction.
    pub(super) tidying: Gate,
    /// Whether the chore under way should be given up.
    pub(super) called_off: Cell<bool>,
    /// While it is cut or let go, it takes no appends and no reads from the disk.
    pub(super) is_shut: Cell<bool>,
    /// Whether it waits in the queue of each kind of writer.
    pub(super) queued: [Cell<bool>; 3],
}

#[derive(Default)]
pub(super) struct Inner {
    pub(super) status: Status,
    pub(super) state: State,
    pub(super) cursor: Cursor,
    pub(super) tail: VecDeque<Cached>,
    /// How many batches at the end of the tail are not in their segment, and their size.
    pub(super) unwritten: usize,
    pub(super) unwritten_bytes: usize,
    /// How many batches at the end of the tail are not durable.
    unsettled: usize,
    pub(super) durable: Offset,
    pub(super) replicated: Replicated,
    /// The committed offset waits meanwhile, since what is durable may be about to go.
    pub(super) is_being_cut: bool,
    /// Whether the state is ahead of the partition's own state file.
    pub(super) active: bool,
    /// How many checkpoints in a row found nothing new.
    pub(super) quiet_checkpoints: u32,
    /// The start offset that is known to survive a crash.
    pub(super) saved_start: Offset,
    /// Whether the partition needs a sweep.
    pub(super) untidy: bool,
    /// Changes whenever segments are rewritten or cut.
    pub(super) edition: u64,
    /// Where the last such change ends. What the tail holds before that is out of date.
    rewritten: Offset,
    /// By `Chore`.
    pub(super) troubles: [Option<Box<Trouble>>; 2],
    until_durable: Waiters,
    until_committed: Waiters,
    consumers: Watchers,
    replicators: Watchers,
}

/// What is known of the partition's other replicas. The default, nothing, commits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Replicated {
    /// What is durable here is committed up to this offset.
    pub(crate) in_sync: Offset,
    /// Every replica has all before this offset, in sync or not.
    pub(crate) everywhere: Offset,
}

#[derive(Default)]
pub(super) enum Status {
    #[default]
    Unloaded,
    Online,
    Gone(Error),
}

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

pub(super) fn header(batch: &[u8]) -> &Header {
    Header::parse(batch).expect("a whole batch has a header")
}

/// The size of consecutive batches.
fn span_bytes<'a>(mut batches: impl DoubleEndedIterator<Item = &'a Cached>) -> usize {
    let Some(first) = batches.next() else { return 0 };
    (batches.next_back().unwrap_or(first).total_bytes - first.total_bytes) as usize + first.bytes.len()
}

impl Partition {
    /// `life` tells it from earlier ones with this id in the same store.
    pub(super) fn new(id: PartitionId, life: u32) -> Rc<Self> {
        Rc::new(Self {
            id,
            inner: RefCell::new(Inner { edition: u64::from(life) << 32, ..Inner::default() }),
            is_shut: Cell::new(false),
            writing: Gate::new(1),
            reading: [Gate::new(u32::MAX), Gate::new(u32::MAX)],
            open_gate: Cell::new(false),
            tidying: Gate::new(1),
            called_off: Cell::new(false),
            queued: Default::default(),
        })
    }

    /// Makes the retention or compaction that is under way stop at its next step.
    pub(crate) fn call_off_chore(&self) {
        self.called_off.set(true);
    }

    pub(crate) fn is_online(&self) -> bool {
        matches!(self.inner.borrow().status, Status::Online)
    }

    /// Whether it takes appends.
    pub(crate) fn is_open(&self) -> bool {
        self.is_online() && !self.is_shut.get()
    }

    /// The start offset that a crash cannot take back.
    pub(crate) fn saved_start_offset(&self) -> Offset {
        self.inner.borrow().saved_start
    }

    pub(crate) fn start_offset(&self) -> Offset {
        self.inner.borrow().state.start
    }

    pub(crate) fn id(&self) -> PartitionId {
        self.id
    }

    pub(crate) fn is_unloaded(&self) -> bool {
        matches!(self.inner.borrow().status, Status::Unloaded)
    }

    /// Of its segments, without their indexes.
    pub(crate) fn size_bytes(&self) -> u64 {
        self.inner.borrow().state.size_bytes()
    }

    /// While this is held, the files of every segment that the state has from now on stay.
    pub(super) async fn begin_read(&self) -> Result<Pass<'_>> {
        if self.is_shut.get() {
            return Err(Error::Stopping);
        }
        Ok(self.reading[usize::from(self.open_gate.get())].enter().await)
    }

    /// Completes when the reads that began before this call have ended. The caller holds `tidying`.
    pub(super) async fn earlier_reads_done(&self) {
        let earlier = self.open_gate.replace(!self.open_gate.get());
        self.reading[usize::from(earlier)].emptied().await;
    }

    /// The high watermark: the end of what consumers see.
    pub(crate) fn committed_offset(&self) -> Offset {
        self.inner.borrow().state.committed
    }

    pub(crate) fn replicated(&self) -> Replicated {
        self.inner.borrow().replicated
    }

    /// The committed offset follows, but never back.
    pub(crate) fn set_replicated(&self, replicated: Replicated) {
        let mut inner = self.inner.borrow_mut();
        if std::mem::replace(&mut inner.replicated, replicated).everywhere != replicated.everywhere {
            inner.replicators.tell();
        }
        inner.commit();
    }

    /// Tombstones and markers before this offset may be gone.
    pub(crate) fn purged_offset(&self) -> Offset {
        self.inner.borrow().state.purged
    }

    /// An empty log takes that of the log which it is about to copy.
    pub(crate) fn set_purged_offset(&self, purged: Offset) {
        self.inner.borrow_mut().state.purged = purged;
    }

    pub(crate) fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.inner.borrow().state.epochs.last().map(|&(epoch, _)| epoch)
    }

    pub(crate) fn knows_producer(&self, id: ProducerId) -> bool {
        self.inner.borrow().state.producers.knows(id)
    }

    pub(crate) fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        let state = &self.inner.borrow().state;
        state.producers.describe(id, state.open())
    }

    /// In the order of their ids.
    pub(crate) fn producers(&self) -> Vec<ProducerState> {
        let state = &self.inner.borrow().state;
        state.producers.describe_all(state.open())
    }

    /// The end of what survives a crash.
    pub(crate) fn durable_offset(&self) -> Offset {
        self.inner.borrow().durable
    }

    pub(crate) fn appended_offset(&self) -> Offset {
        self.inner.borrow().state.next_offset
    }

    pub(crate) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.inner.borrow().state.epoch_at(offset)
    }

    /// The newest epoch with records that is no later than `epoch`, and where `epoch` ends.
    pub(crate) fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        let inner = self.inner.borrow();
        let epochs = &inner.state.epochs;
        let later = epochs.partition_point(|&(known, _)| known <= epoch);
        let end = epochs.get(later).map_or(inner.state.next_offset, |&(_, start)| start);
        (later.checked_sub(1).map(|index| epochs[index].0), end)
    }

    /// Ready once everything before `offset` is durable.
    pub(crate) fn poll_durable(&self, offset: Offset, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut inner = self.inner.borrow_mut();
        if inner.durable >= offset {
            return Poll::Ready(Ok(()));
        }
        inner.usable()?;
        inner.until_durable.add(offset, cx.waker());
        Poll::Pending
    }

    /// Ready once everything before `offset` is committed.
    pub(crate) fn poll_committed(&self, offset: Offset, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut inner = self.inner.borrow_mut();
        if inner.state.committed >= offset {
            return Poll::Ready(Ok(()));
        }
        inner.usable()?;
        inner.until_committed.add(offset, cx.waker());
        Poll::Pending
    }

    /// Tells `watcher` once, when the start or the committed offset next moves, or the partition goes away.
    pub(crate) fn watch(&self, watcher: &Rc<Watcher>, number: u32) {
        self.inner.borrow_mut().consumers.add(watcher, number);
    }

    /// As `watch`, for a move of any of its offsets.
    pub(crate) fn watch_closely(&self, watcher: &Rc<Watcher>, number: u32) {
        self.inner.borrow_mut().replicators.add(watcher, number);
    }

    pub(crate) fn stop_watching_closely(&self, watcher: &Rc<Watcher>, number: u32) {
        self.inner.borrow_mut().replicators.remove(watcher, number);
    }

    /// Has those who wait for the committed offset look again.
    pub(crate) fn wake_committers(&self) {
        self.inner.borrow_mut().until_committed.wake(Offset(i64::MAX));
    }

    /// Has all who wait or watch look again.
    pub(crate) fn wake_all(&self) {
        self.inner.borrow_mut().wake_all();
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
    pub(super) fn usable(&self) -> Result<()> {
        match &self.status {
            Status::Gone(error) => Err(error.clone()),
            Status::Unloaded | Status::Online => Ok(()),
        }
    }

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

    pub(super) fn advance_start(&mut self, start: Offset) {
        self.state.start = self.state.start.max(start);
        self.tell_watchers();
    }

    pub(super) fn note_saved_start(&mut self, start: Offset) {
        self.saved_start = self.saved_start.max(start).min(self.state.start);
        self.replicators.tell();
    }

    /// Follows a state that has been cut. The tail is all written, and stays only until its turn to be evicted.
    pub(super) fn note_cut(&mut self) {
        let end = self.state.next_offset;
        self.tail.iter_mut().for_each(|batch| batch.next_offset = end);
        (self.durable, self.rewritten, self.saved_start) = (end, end, self.state.start);
        (self.edition, self.untidy) = (self.edition + 1, true);
    }

    /// As `State::replace`. The old files are left for a sweep.
    pub(super) fn replace(&mut self, bases: Range<Offset>, new: Option<Segment>) {
        if new.is_some() {
            (self.edition, self.rewritten) = (self.edition + 1, self.rewritten.max(bases.end));
        }
        self.state.replace(bases, new);
        self.untidy = true;
        self.tell_watchers();
    }

    /// Whether the next batch is the first of its segment.
    pub(super) fn opens_segment(&self) -> bool {
        self.state.segments.last().is_some_and(|open| open.size_bytes == 0)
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

    pub(super) fn commit(&mut self) {
        let committed = self.durable.min(self.replicated.in_sync);
        if committed > self.state.committed && !self.is_being_cut {
            self.state.committed = committed;
            if let Some(transactions) = &mut self.state.transactions {
                transactions.settle(committed);
            }
            self.until_committed.wake(committed);
            self.tell_watchers();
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

    fn tell_watchers(&mut self) {
        self.consumers.tell();
        self.replicators.tell();
    }

    fn wake_all(&mut self) {
        self.until_durable.wake(Offset(i64::MAX));
        self.until_committed.wake(Offset(i64::MAX));
        self.tell_watchers();
    }

    /// Takes the partition out of service. Its cached batches stay until their turn to be evicted.
    pub(super) fn close(&mut self, reason: Error) {
        self.status = Status::Gone(reason);
        (self.unwritten, self.unwritten_bytes, self.unsettled) = (0, 0, 0);
        self.wake_all();
    }

    /// Drops the oldest cached batch if it can be read from the disk, and returns its size.
    pub(super) fn evict(&mut self) -> Option<usize> {
        if self.tail.len() <= self.unwritten.max(self.unsettled) {
            return None;
        }
        let size_bytes = self.tail.pop_front()?.bytes.len();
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
