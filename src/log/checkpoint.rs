//! Checkpoints: sync every active partition's segments, store their states in one file, and so free the
//! journal up to the place where the checkpoint began.
//!
//! A partition that has gone quiet is parked in its own directory and drops out, so a checkpoint's cost
//! follows the traffic and not the number of partitions.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use futures_util::{StreamExt, stream};

use super::error::{Error, Result};
use super::files;
use super::journal::Place;
use super::partition::Partition;
use super::store::Store;
use super::writer::Goal;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::types::PartitionId;

const PARTITIONS_AT_ONCE: usize = 4;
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

/// When the next checkpoint is due, and what it covers.
#[derive(Default)]
pub(super) struct Schedule {
    /// The partitions that are ahead of their own state files.
    active: RefCell<Vec<Rc<Partition>>>,
    /// What was appended since the last checkpoint began, as the cache counts it.
    pub(super) appended_bytes: Cell<usize>,
    /// How much the journal had written when the last checkpoint began.
    journal_bytes: Cell<u64>,
    requested: Cell<bool>,
    /// The numbers of the last checkpoint to begin, and of the last to succeed.
    pub(super) begun: Cell<u64>,
    pub(super) completed: Cell<u64>,
    pub(super) signal: Signal,
}

impl Schedule {
    pub(super) fn request(&self) {
        self.requested.set(true);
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
        let journalled_bytes = (self.journal.written_bytes() - self.schedule.journal_bytes.get()) as usize;
        if journalled_bytes.max(self.schedule.appended_bytes.get()) >= self.segments.options.checkpoint_bytes
        {
            self.schedule.request();
        }
    }

    pub(super) async fn run_checkpoints(&self) {
        let (schedule, env) = (&self.schedule, &self.segments.env);
        let urgent = || schedule.requested.get() || self.stopping.get();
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
        let place = self.journal.next_place();
        self.schedule.requested.set(false);
        self.schedule.begun.update(|number| number + 1);
        self.schedule.appended_bytes.set(0);
        self.schedule.journal_bytes.set(self.journal.written_bytes());

        let is_quiet = |partition: &&Rc<Partition>| {
            let mut inner = partition.inner.borrow_mut();
            inner.quiet_checkpoints = inner.quiet_checkpoints.saturating_add(1);
            inner.quiet_checkpoints > QUIET_CHECKPOINTS_TO_PARK
        };
        let mut quiet: Vec<_> = self.schedule.active.borrow().iter().filter(is_quiet).cloned().collect();
        quiet.truncate(MAX_PARKED);
        self.park(&quiet, PARTITIONS_AT_ONCE).await?;

        // All writes go before all syncs, so that the file system commits its own journal once.
        let active = self.schedule.active.borrow().clone();
        let partitions = for_each(&active, PARTITIONS_AT_ONCE, async |partition| {
            let state = self.snapshot(partition);
            self.flush(partition, Goal::Written).await.map(|()| (partition.id, state))
        })
        .await?;
        for_each(&active, PARTITIONS_AT_ONCE, async |partition| {
            let synced = self.segments.sync_written(partition).await;
            self.settle(partition);
            synced
        })
        .await?;

        let body = borsh::to_vec(&Checkpoint { journal_id: self.journal.id, place, partitions });
        let body = body.expect("writing to memory cannot fail");
        self.segments.healthy()?;
        self.segments
            .report(files::save(&self.segments.env, &self.journal.dir, files::CHECKPOINT, &body).await)?;
        self.journal.release(place);
        self.schedule.completed.set(self.schedule.begun.get());
        Ok(())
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
    let results = stream::iter(partitions).map(|partition| work(partition)).buffer_unordered(at_once);
    let results: Vec<Result<T>> = results.collect().await;
    results.into_iter().filter(|result| !matches!(result, Err(Error::Deleted))).collect()
}
