//! Checkpoints: sync every active partition's segments, store their states in one file, and so free the
//! journal up to the place where the checkpoint began.
//!
//! A partition that has gone quiet is parked in its own directory and drops out, so a checkpoint's cost
//! follows the traffic and not the number of partitions. One that nobody waits for works in lulls, for as long
//! as that would finish it well before the next is due.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use futures_util::{Stream, StreamExt, stream};

use super::error::{Error, Result};
use super::files;
use super::journal::Place;
use super::partition::{Inner, Partition};
use super::segments::Segments;
use super::store::Store;
use super::writer::Goal;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::types::{Durability, PartitionId};

/// For a checkpoint that is late. A write takes a buffer, and the disk merges the flushes of syncs.
const WRITES_AT_ONCE: usize = 8;
const SYNCS_AT_ONCE: usize = 16;
const PARKED_AT_ONCE: usize = 4;
/// A checkpoint that costs little may come early, though no sooner than this after the last. The journal then
/// stays small: a new broker soon stops adding files, and a replay is short.
const EARLY_INTERVAL: Duration = Duration::from_secs(1);
/// It also waits until the journal has taken this many times the size of the states that it stores.
const EARLY_BYTES_PER_STATE_BYTE: usize = 64;
/// How many partitions are worked on at once when no client is waiting for the disk.
pub(super) const PARTITIONS_AT_ONCE_OFFLINE: usize = 16;
/// Parking costs several syncs, so a checkpoint under load does only so much of it.
const MAX_PARKED: usize = 256;
const QUIET_CHECKPOINTS_TO_PARK: u32 = 4;
pub(super) const RETRY: Duration = Duration::from_millis(250);

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Checkpoint {
    pub(super) journal_id: u64,
    /// Replay starts here.
    pub(super) place: Place,
    /// Encoded states.
    pub(super) partitions: Vec<(PartitionId, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Early,
    Due,
    /// Something waits for it.
    Requested,
}

/// When the next checkpoint is due, and what it covers.
#[derive(Default)]
pub(super) struct Schedule {
    /// The partitions that are ahead of their own state files.
    active: RefCell<Vec<Rc<Partition>>>,
    /// What was appended since the last checkpoint began, as the cache counts it.
    pub(super) appended_bytes: Cell<usize>,
    /// How much the journal had written when the last checkpoint began.
    journal_bytes: Cell<u64>,
    /// What it must have written since for an early one, and from when on.
    early_bytes: Cell<usize>,
    early_from: Cell<Duration>,
    /// When partitions were last counted as quiet.
    counted_at: Cell<Duration>,
    wanted: Cell<Option<Reason>>,
    /// The numbers of the last checkpoint to begin, and of the last to succeed.
    pub(super) begun: Cell<u64>,
    pub(super) completed: Cell<u64>,
    pub(super) signal: Signal,
}

impl Schedule {
    pub(super) fn request(&self) {
        self.want(Reason::Requested);
    }

    fn want(&self, reason: Reason) {
        self.wanted.update(|wanted| wanted.max(Some(reason)));
        self.signal.notify();
    }

    pub(super) fn active_count(&self) -> usize {
        self.active.borrow().len()
    }

    pub(super) fn activate(&self, partition: &Rc<Partition>) {
        if !std::mem::replace(&mut partition.inner.borrow_mut().active, true) {
            self.active.borrow_mut().push(partition.clone());
            self.signal.notify();
        }
    }
}

impl<E: Env> Store<E> {
    pub(super) fn request_checkpoint_if_due(&self) {
        if self.bytes_since_checkpoint() >= self.segments.options.checkpoint_bytes {
            self.schedule.want(Reason::Due);
        }
    }

    pub(super) fn request_checkpoint_if_cheap(&self) {
        let schedule = &self.schedule;
        // Each active partition costs a write and a sync.
        let least_bytes = schedule.active_count() * 2 * self.segments.options.flush_bytes;
        if self.journalled_bytes() >= least_bytes.max(schedule.early_bytes.get())
            && self.segments.env.now() >= schedule.early_from.get()
        {
            schedule.want(Reason::Early);
        }
    }

    /// Since the last checkpoint began.
    fn journalled_bytes(&self) -> usize {
        (self.journal.written_bytes() - self.schedule.journal_bytes.get()) as usize
    }

    fn bytes_since_checkpoint(&self) -> usize {
        self.journalled_bytes().max(self.schedule.appended_bytes.get())
    }

    pub(super) async fn run_checkpoints(&self) {
        let (schedule, env) = (&self.schedule, &self.segments.env);
        let urgent = || schedule.wanted.get().is_some() || self.stopping.get();
        loop {
            schedule.signal.wait_until(|| urgent() || !schedule.active.borrow().is_empty()).await;
            race(schedule.signal.wait_until(urgent), env.sleep(self.segments.options.checkpoint_interval))
                .await;
            if self.stopping.get() {
                return;
            }
            match self.checkpoint().await {
                Ok(()) => self.segments.space.clear_stuck(),
                Err(Error::Exhausted(_)) => {
                    env.sleep(RETRY).await;
                    schedule.request();
                }
                Err(_) => return,
            }
        }
    }

    pub(super) async fn checkpoint(&self) -> Result<()> {
        let (schedule, options) = (&self.schedule, &self.segments.options);
        let (place, began, reason) =
            (self.journal.next_place(), self.segments.env.now(), schedule.wanted.take());
        schedule.begun.update(|number| number + 1);
        schedule.appended_bytes.set(0);
        schedule.journal_bytes.set(self.journal.written_bytes());
        schedule.early_from.set(began + EARLY_INTERVAL);
        if reason != Some(Reason::Early) || began >= schedule.counted_at.get() + options.checkpoint_interval {
            schedule.counted_at.set(began);
            self.park_quiet().await?;
        }

        let halves_due = || self.halves_due(began, reason);
        // All writes go before all syncs, so that the file system commits its own journal once.
        let active = schedule.active.borrow().clone();
        let (is_unwritten, is_unsynced) =
            (|it: &Inner| it.unwritten > 0, |it: &Inner| !it.cursor.is_synced());
        let write = async |partition: &Partition| {
            let state = self.snapshot(partition);
            self.flush(partition, Goal::Written).await.map(|()| (partition.id, state))
        };
        let partitions = self.in_lulls(&active, WRITES_AT_ONCE, is_unwritten, &halves_due, write).await?;
        let sync = async |partition: &Partition| {
            let synced = self.segments.sync_written(partition).await;
            self.settle(partition);
            synced
        };
        self.in_lulls(&active, SYNCS_AT_ONCE, is_unsynced, || halves_due() - 1.0, sync).await?;

        let body = borsh::to_vec(&Checkpoint { journal_id: self.journal.id, place, partitions });
        let body = body.expect("writing to memory cannot fail");
        schedule.early_bytes.set(options.journal_file_bytes.max(EARLY_BYTES_PER_STATE_BYTE * body.len()));
        self.segments.healthy()?;
        self.segments
            .report(files::save(&self.segments.env, &self.journal.dir, files::CHECKPOINT, &body).await)?;
        self.journal.release(place);
        schedule.completed.set(schedule.begun.get());
        Ok(())
    }

    /// Each half of a checkpoint's work gets a quarter of the way to the next one. This counts those quarters.
    fn halves_due(&self, began: Duration, reason: Option<Reason>) -> f64 {
        let Segments { env, options, space, .. } = &self.segments;
        let is_awaited = reason.max(self.schedule.wanted.get()) == Some(Reason::Requested)
            || self.stopping.get()
            || space.is_stuck();
        if is_awaited || options.durability == Durability::Write {
            return 2.0;
        }
        let by_bytes = self.bytes_since_checkpoint() as f64 / options.checkpoint_bytes as f64;
        4.0 * by_bytes.max((env.now() - began).div_duration_f64(options.checkpoint_interval))
    }

    /// As `for_each`. A partition that `needs_disk` waits for a lull, unless it lies within the share that is due.
    async fn in_lulls<T>(
        &self,
        partitions: &[Rc<Partition>],
        at_once: usize,
        needs_disk: fn(&Inner) -> bool,
        share_due: impl Fn() -> f64,
        work: impl AsyncFn(&Partition) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (Segments { lulls, env, .. }, share_due, work) = (&self.segments, &share_due, &work);
        let turns = stream::iter(partitions.iter().zip(1..)).then(|(partition, number)| async move {
            let is_late = || f64::from(number) <= share_due() * partitions.len() as f64;
            (partition, lulls.next(env, || !needs_disk(&partition.inner.borrow()) || is_late()).await)
        });
        let works = turns.map(|(partition, lull)| async move {
            let _lull = lull;
            work(partition).await
        });
        gather(works, at_once).await
    }

    async fn park_quiet(&self) -> Result<()> {
        let is_quiet = |partition: &&Rc<Partition>| {
            let mut inner = partition.inner.borrow_mut();
            inner.quiet_checkpoints = inner.quiet_checkpoints.saturating_add(1);
            inner.quiet_checkpoints > QUIET_CHECKPOINTS_TO_PARK
        };
        let mut quiet: Vec<_> = self.schedule.active.borrow().iter().filter(is_quiet).cloned().collect();
        quiet.truncate(MAX_PARKED);
        self.park(&quiet, PARKED_AT_ONCE).await
    }

    fn snapshot(&self, partition: &Partition) -> Vec<u8> {
        self.expire_producers(partition, self.segments.options.producer_expiry_ms);
        partition.inner.borrow_mut().state.snapshot()
    }

    pub(super) async fn park_all(&self) -> Result<()> {
        let active = self.schedule.active.borrow().clone();
        self.park(&active, PARTITIONS_AT_ONCE_OFFLINE).await
    }

    async fn park(&self, partitions: &[Rc<Partition>], at_once: usize) -> Result<()> {
        let parked = for_each(partitions, at_once, async |partition| {
            let cuts = partition.inner.borrow().state.cuts;
            let end = self.segments.park(partition).await?;
            self.settle(partition);
            Ok((partition, end, cuts))
        })
        .await?;
        for (partition, end, cuts) in parked {
            let mut inner = partition.inner.borrow_mut();
            // After a cut, new batches may end at the same offset.
            inner.active = inner.state.next_offset != end || inner.state.cuts != cuts;
        }
        let is_active = |partition: &Rc<Partition>| partition.is_online() && partition.inner.borrow().active;
        self.schedule.active.borrow_mut().retain(is_active);
        Ok(())
    }
}

/// Runs `work` on every partition, and passes over those that are deleted meanwhile. An error does not cut
/// the others short, since a dropped write would go on unseen.
pub(super) async fn for_each<'a, P, T>(
    partitions: impl IntoIterator<Item = &'a P>,
    at_once: usize,
    work: impl AsyncFn(&'a P) -> Result<T>,
) -> Result<Vec<T>>
where
    P: 'a,
{
    gather(stream::iter(partitions).map(|partition| work(partition)), at_once).await
}

async fn gather<T>(
    works: impl Stream<Item = impl Future<Output = Result<T>>>,
    at_once: usize,
) -> Result<Vec<T>> {
    let results: Vec<Result<T>> = works.buffer_unordered(at_once).collect().await;
    results.into_iter().filter(|result| !matches!(result, Err(Error::Deleted))).collect()
}
