//! Decides when a partition's tail goes to its segment: partitions queue in lanes, and each lane has its writers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::error::{Error, Result};
use super::options::Options;
use super::partition::Partition;
use super::store::Store;
use super::writer::Goal;
use crate::env::Env;
use crate::env::wait::Signal;
use crate::types::Durability;

pub(super) const COMMIT_WRITERS: usize = 12;
/// Before each write of the trickle. The more traffic there is, the more has gathered by then.
const TRICKLE_PAUSE: Duration = Duration::from_micros(1500);

/// Segment writes that a producer waits for do not queue behind those that nobody waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Commit,
    Background,
    /// Small writes in lulls. While it keeps up, no large write gets in the way of a commit.
    Trickle,
}

#[derive(Default)]
struct Queue {
    partitions: RefCell<VecDeque<Rc<Partition>>>,
    signal: Signal,
}

#[derive(Default)]
pub(super) struct Lanes {
    /// By `Lane`.
    queues: [Queue; 3],
    committing: Cell<usize>,
}

impl Lanes {
    pub(super) fn add(&self, lane: Lane, partition: &Rc<Partition>) {
        if !partition.queued[lane as usize].replace(true) {
            let queue = &self.queues[lane as usize];
            queue.partitions.borrow_mut().push_back(partition.clone());
            self.committing.update(|count| count + usize::from(lane == Lane::Commit));
            queue.signal.notify();
        }
    }

    /// How many partitions wait in the commit lane, or are being written by it.
    pub(super) fn committing(&self) -> usize {
        self.committing.get()
    }

    pub(super) fn wake_writers(&self) {
        self.queues.iter().for_each(|queue| queue.signal.notify());
    }
}

impl<E: Env> Store<E> {
    /// Who should write what the partition has gathered, if that is enough.
    pub(super) fn background_lane(&self, partition: &Partition) -> Option<Lane> {
        let Options { flush_bytes, durability, .. } = self.segments.options;
        let (unwritten_bytes, unit_bytes) = (partition.inner.borrow().unwritten_bytes, flush_bytes / 16);
        // The size differs among partitions, or those that fill evenly would all go to the disk at once.
        if unwritten_bytes >= unit_bytes * (8 + (partition.id.index as usize).wrapping_mul(7) % 16) {
            return Some(Lane::Background);
        }
        // Only a commit that is synced has to wait for the disk.
        (unwritten_bytes >= unit_bytes && durability == Durability::Sync).then_some(Lane::Trickle)
    }

    pub(super) fn spawn_writers(self: &Rc<Self>) {
        for (lane, writers) in [(Lane::Commit, COMMIT_WRITERS), (Lane::Background, 2), (Lane::Trickle, 1)] {
            for _ in 0..writers {
                self.spawn(async move |store| store.run_writer(lane).await);
            }
        }
    }

    async fn run_writer(&self, lane: Lane) {
        let goal = match (lane, self.segments.options.durability) {
            (Lane::Commit, Durability::Sync) => Goal::Synced,
            _ => Goal::Written,
        };
        let queue = &self.lanes.queues[lane as usize];
        let next = || {
            if self.stopping.get() { Some(None) } else { queue.partitions.borrow_mut().pop_front().map(Some) }
        };
        while let Some(partition) = queue.signal.wait_for(next).await {
            // The flag stays set during the write, so that one partition never occupies two writers.
            let flushed = match lane {
                Lane::Trickle => self.trickle(&partition).await,
                Lane::Commit | Lane::Background => self.flush(&partition, goal).await,
            };
            partition.queued[lane as usize].set(false);
            self.lanes.committing.update(|count| count - usize::from(lane == Lane::Commit));
            let more = match lane {
                Lane::Commit => partition.inner.borrow().awaits_segment(),
                Lane::Background | Lane::Trickle => self.background_lane(&partition) == Some(lane),
            };
            match flushed {
                Ok(()) if more => self.lanes.add(lane, &partition),
                // A checkpoint writes and syncs everything, and tries until it succeeds.
                Err(Error::Exhausted(_)) => self.schedule.request(),
                Ok(()) | Err(_) => {}
            }
        }
    }

    async fn trickle(&self, partition: &Partition) -> Result<()> {
        let is_due = || self.background_lane(partition) == Some(Lane::Trickle);
        if is_due() {
            self.segments.env.sleep(TRICKLE_PAUSE).await;
            let _lull = self.segments.lulls.next(&self.segments.env, || false).await;
            // Waiting for the partition would keep the lulls from others.
            if is_due() && partition.writing.is_empty() {
                self.flush(partition, Goal::Written).await?;
            }
        }
        Ok(())
    }
}
