//! What retention and compaction share: one of them at a time in a partition, giving way to traffic, and
//! setting a partition aside for a while when it fails.
//!
//! Both change a partition in the same order. New files become durable under names of their own; then the
//! state in memory, which is the manifest, changes in one step; `sweep` stores it; and only then do the files
//! that it no longer names go. So every state that a reader or a checkpoint can see has all of its files.

use std::time::Duration;

use super::error::{Error, Result};
use super::partition::Partition;
use super::policy::Policy;
use super::store::Store;
use crate::env::Env;

const FIRST_RETRY_MS: i64 = 1000;
const LONGEST_RETRY_MS: i64 = 5 * 60 * 1000;
/// Under traffic a chore rests after working for this long, for twice as long as it has worked.
const STINT: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(100);
/// How long the store counts as busy after an append or a read.
const BUSY_FOR: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) enum Chore {
    Retention,
    Compaction,
}

pub(super) struct Trouble {
    pub(super) message: String,
    pub(super) failures: u32,
    pub(super) retry_at_ms: i64,
}

impl<E: Env> Store<E> {
    /// Does `work`, unless the partition is set aside or busy with the other chore. Returns the error that
    /// has set it aside, if that has just happened.
    pub(super) async fn chore(
        &self,
        partition: &Partition,
        chore: Chore,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let trouble = || {
            partition.inner.borrow().troubles[chore as usize].as_ref().map(|it| (it.failures, it.retry_at_ms))
        };
        let (failures, retry_at_ms) = trouble().unwrap_or((0, i64::MIN));
        let is_taken = !partition.tidying.is_empty() || partition.is_shut.get();
        if self.stopping.get() || is_taken || self.segments.env.wall_ms() < retry_at_ms {
            return Ok(());
        }
        partition.called_off.set(false);
        let _passes = (partition.tidying.enter().await, self.chores.enter().await);
        let outcome = match Box::pin(work).await {
            Err(Error::Deleted | Error::Stopping) => Ok(()),
            outcome => outcome,
        };
        if outcome.is_err() && partition.inner.borrow().untidy {
            // An unfinished draft must not hold its space until the next try, which also repeats this.
            let _ = Box::pin(self.sweep(partition)).await;
        }
        partition.inner.borrow_mut().troubles[chore as usize] = outcome.as_ref().err().map(|error| {
            self.count(|it| match chore {
                Chore::Retention => it.retention_failures += 1,
                Chore::Compaction => it.compaction_failures += 1,
            });
            let delay_ms = (FIRST_RETRY_MS << failures.min(16)).min(LONGEST_RETRY_MS);
            let retry_at_ms = self.segments.env.wall_ms() + delay_ms;
            Box::new(Trouble { message: error.to_string(), failures: failures + 1, retry_at_ms })
        });
        outcome
    }

    /// Whether a chore has to look at the partition whatever its policy says.
    pub(super) fn has_loose_ends(&self, partition: &Partition, policy: &Policy, chore: Chore) -> bool {
        let (inner, now_ms) = (partition.inner.borrow(), self.segments.env.wall_ms());
        inner.untidy
            || inner.troubles[chore as usize].is_some()
            || policy.closes_at_ms(&inner.state).is_some_and(|at_ms| now_ms > at_ms)
    }

    pub(super) fn roll_if_due(&self, partition: &Partition, policy: &Policy) {
        let closes_at_ms = policy.closes_at_ms(&partition.inner.borrow().state);
        if closes_at_ms.is_some_and(|at_ms| self.segments.env.wall_ms() > at_ms) {
            self.roll(partition);
        }
    }

    /// The new segment gets its file with the next write of the partition or its state.
    pub(super) fn roll(&self, partition: &Partition) {
        let mut inner = partition.inner.borrow_mut();
        inner.state.roll(self.segments.env.wall_ms(), self.segments.options.index_interval_bytes);
        inner.untidy = true;
    }

    /// Makes the partition's state durable, with all that it names.
    pub(super) async fn save(&self, partition: &Partition) -> Result<()> {
        let start = partition.start_offset();
        let parked = self.segments.park(partition).await;
        self.settle(partition);
        if let Err(Error::Exhausted(_)) = parked {
            // Appends are refused now, until a checkpoint succeeds.
            self.schedule.request();
        }
        parked?;
        partition.inner.borrow_mut().note_saved_start(start);
        Ok(())
    }
}

/// Keeps a long chore from getting in the way.
pub(super) struct Pacer<'a, E: Env> {
    store: &'a Store<E>,
    partition: &'a Partition,
    working_since: Duration,
    requests: u64,
    busy_until: Duration,
}

impl<'a, E: Env> Pacer<'a, E> {
    pub(super) fn new(store: &'a Store<E>, partition: &'a Partition) -> Self {
        let now = store.segments.env.now();
        Self { store, partition, working_since: now, requests: store.requests.get(), busy_until: now }
    }

    /// Called between small pieces of work. Fails if the chore should be given up.
    pub(super) async fn step(&mut self) -> Result<()> {
        let (store, env) = (self.store, &self.store.segments.env);
        env.yield_if_needed().await;
        let now = env.now();
        if now >= self.working_since + STINT {
            if std::mem::replace(&mut self.requests, store.requests.get()) != store.requests.get() {
                self.busy_until = now + BUSY_FOR;
            }
            if now < self.busy_until {
                env.sleep((2 * (now - self.working_since)).min(LONGEST_REST)).await;
            }
            self.working_since = env.now();
        }
        self.check()
    }

    /// Fails if the chore should be given up.
    pub(super) fn check(&self) -> Result<()> {
        if self.store.stopping.get() || self.partition.called_off.get() {
            return Err(Error::Stopping);
        }
        self.partition.inner.borrow().usable()
    }
}
