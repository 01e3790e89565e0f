//! A partition in memory: its state, its newest batches, and who waits for it. No I/O happens here.
//!
//! A batch leaves the tail only when it is both durable and in its segment, so every offset can be read
//! from one or the other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::chores::Trouble;
use super::error::{Error, Result};
use super::state::{Segment, State};
use super::writer::Cursor;
use crate::env::wait::{Gate, Pass, Signal};
use crate::record::Header;
use crate::types::{LeaderEpoch, Offset, PartitionId};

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
    /// Whether it waits in the queue of each kind of writer.
    pub(super) queued: [Cell<bool>; 2],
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
    /// Whether the state is ahead of the partition's own state file.
    pub(super) active: bool,
    /// How many checkpoints in a row found nothing new.
    pub(super) quiet_checkpoints: u32,
    /// The start offset that is known to survive a crash.
    pub(super) saved_start: Offset,
    /// Whether the partition needs a sweep.
    pub(super) untidy: bool,
    /// How often segments have been rewritten since the load, and where the last of them ends. What the tail
    /// holds before that is out of date.
    pub(super) rewrites: u32,
    rewritten: Offset,
    /// By `Chore`.
    pub(super) troubles: [Option<Box<Trouble>>; 2],
    waiters: Vec<(Offset, Waker)>,
    watchers: Vec<(Weak<Watcher>, u32)>,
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

/// Collects the partitions that have changed for one reader, which names each by a number of its choice.
#[derive(Default)]
pub(crate) struct Watcher {
    pub(crate) changed: RefCell<Vec<u32>>,
    pub(crate) signal: Signal,
}

impl Partition {
    pub(super) fn new(id: PartitionId) -> Rc<Self> {
        Rc::new(Self {
            id,
            inner: RefCell::default(),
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
    pub(super) async fn begin_read(&self) -> Pass<'_> {
        self.reading[usize::from(self.open_gate.get())].enter().await
    }

    /// Completes when the reads that began before this call have ended. The caller holds `tidying`.
    pub(super) async fn earlier_reads_done(&self) {
        let earlier = self.open_gate.replace(!self.open_gate.get());
        self.reading[usize::from(earlier)].emptied().await;
    }

    /// The end of what is acknowledged and visible.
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
        let end = epochs.get(later).map_or(inner.durable, |&(_, start)| start);
        (later.checked_sub(1).map(|index| epochs[index].0), end)
    }

    /// Ready once everything before `offset` is durable.
    pub(crate) fn poll_durable(&self, offset: Offset, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut inner = self.inner.borrow_mut();
        if inner.durable >= offset {
            return Poll::Ready(Ok(()));
        }
        inner.usable()?;
        if !inner.waiters.last().is_some_and(|(at, waker)| *at == offset && waker.will_wake(cx.waker())) {
            inner.waiters.push((offset, cx.waker().clone()));
        }
        Poll::Pending
    }

    /// Tells `watcher` once, when the start or the durable offset next moves, or the partition goes away.
    pub(crate) fn watch(&self, watcher: &Rc<Watcher>, number: u32) {
        let watchers = &mut self.inner.borrow_mut().watchers;
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(watcher, _)| watcher.strong_count() > 0);
        }
        watchers.push((Rc::downgrade(watcher), number));
    }

    /// The size of what a reader at `offset` could be given, or `usize::MAX` if that reaches back to the disk.
    pub(crate) fn readable_bytes(&self, offset: Offset) -> usize {
        let inner = self.inner.borrow();
        if offset >= inner.durable {
            return 0;
        }
        let Some(first) = inner.find(offset).map(|index| &inner.tail[index]) else { return usize::MAX };
        let last = &inner.tail[inner.tail.len() - inner.unsettled - 1];
        (last.total_bytes - first.total_bytes) as usize + first.bytes.len()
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
        self.state.note(header(&bytes), now_ms);
        self.unwritten += 1;
        self.unwritten_bytes += bytes.len();
        self.unsettled += 1;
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
        self.wake(self.durable);
    }

    /// As `State::replace`. The old files are left for a sweep.
    pub(super) fn replace(&mut self, bases: Range<Offset>, new: Option<Segment>) {
        if new.is_some() {
            (self.rewrites, self.rewritten) = (self.rewrites.wrapping_add(1), self.rewritten.max(bases.end));
        }
        self.state.replace(bases, new);
        self.untidy = true;
        self.wake(self.durable);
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
            self.wake(self.durable);
        }
    }

    /// Whether a batch that skipped the journal has yet to become durable.
    pub(super) fn awaits_segment(&self) -> bool {
        let mut unsettled = self.tail.range(self.tail.len() - self.unsettled..);
        unsettled.any(|batch| batch.journal_entries == NOT_JOURNALLED && batch.next_offset > self.cursor.safe)
    }

    fn wake(&mut self, up_to: Offset) {
        self.waiters.extract_if(.., |(offset, _)| *offset <= up_to).for_each(|(_, waker)| waker.wake());
        for (watcher, number) in self.watchers.drain(..) {
            if let Some(watcher) = watcher.upgrade() {
                watcher.changed.borrow_mut().push(number);
                watcher.signal.notify();
            }
        }
    }

    /// Takes the partition out of service. Its cached batches stay until their turn to be evicted.
    pub(super) fn close(&mut self, reason: Error) {
        self.status = Status::Gone(reason);
        (self.unwritten, self.unwritten_bytes, self.unsettled) = (0, 0, 0);
        self.wake(Offset(i64::MAX));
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
        let first =
            self.tail.front().map_or(self.state.next_offset, |first| header(&first.bytes).base_offset());
        first.max(self.rewritten)
    }

    /// Where in the tail the batch with `offset` is.
    fn find(&self, offset: Offset) -> Option<usize> {
        if offset < self.rewritten.max(self.state.start) {
            return None;
        }
        // Most readers are a few batches from the end, which is also the part that the CPU has cached.
        let mut near_end = self.tail.iter().enumerate().rev().take(8);
        if let Some((before, _)) = near_end.find(|(_, batch)| batch.next_offset <= offset) {
            return Some(before + 1);
        }
        (offset >= self.tail_start()).then(|| self.tail.partition_point(|batch| batch.next_offset <= offset))
    }

    /// The durable batches from the one with `offset` on, if that one is cached.
    pub(super) fn cached_from(&self, offset: Offset) -> Option<impl Iterator<Item = &Bytes>> {
        let end = self.tail.len() - self.unsettled;
        Some(self.tail.range(self.find(offset)?.min(end)..end).map(|batch| &batch.bytes))
    }
}
