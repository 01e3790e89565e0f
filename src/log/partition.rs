//! A partition in memory, and what it tells of itself. No I/O happens here.
//!
//! Its newest batches are in the `tail`, and `waiting` has those who wait for it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::chores::Trouble;
use super::error::{Error, Result};
use super::producers::ProducerState;
use super::state::{Segment, State};
use super::tail::Cached;
use super::waiting::{Waiters, Watchers};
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
    pub(super) unsettled: usize,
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
    pub(super) rewritten: Offset,
    /// By `Chore`.
    pub(super) troubles: [Option<Box<Trouble>>; 2],
    pub(super) until_durable: Waiters,
    pub(super) until_committed: Waiters,
    pub(super) consumers: Watchers,
    pub(super) replicators: Watchers,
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

pub(super) fn header(batch: &[u8]) -> &Header {
    Header::parse(batch).expect("a whole batch has a header")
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

    pub(super) fn is_stored(&self) -> bool {
        self.is_unloaded() || !self.inner.borrow().state.segments.is_empty()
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

    pub(super) fn has_files_in_use(&self) -> bool {
        ![&self.writing, &self.tidying].into_iter().chain(&self.reading).all(Gate::is_empty)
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
}

impl Inner {
    pub(super) fn usable(&self) -> Result<()> {
        match &self.status {
            Status::Gone(error) => Err(error.clone()),
            Status::Unloaded | Status::Online => Ok(()),
        }
    }

    pub(super) fn advance_start(&mut self, start: Offset) {
        self.state.start = self.state.start.max(start);
        self.tell_watchers();
    }

    pub(super) fn note_saved_start(&mut self, start: Offset) {
        self.saved_start = self.saved_start.max(start).min(self.state.start);
        self.replicators.tell();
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

    /// Takes the partition out of service. Its cached batches stay until their turn to be evicted.
    pub(super) fn close(&mut self, reason: Error) {
        self.status = Status::Gone(reason);
        (self.unwritten, self.unwritten_bytes, self.unsettled) = (0, 0, 0);
        self.wake_all();
    }
}
