//! Sends a follower what the tail cache no longer holds, and what is throttled. Each of the two has a lane of its
//! own, in which partitions take turns.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::feed::{Feed, Slot};
use super::{MAX_STEP_BYTES, RATE_CHECK};
use crate::env::wait::{Signal, race};
use crate::env::{Env, Stream};
use crate::log;
use crate::replica::Bucket;

/// What a metered follower gets before it has named a size.
const FIRST_STEP_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Cold,
    Throttled,
}

pub(super) struct Lanes {
    queues: [RefCell<VecDeque<Rc<Slot>>>; 2],
    /// The size of the next metered step. `None` until the follower has paid for the last.
    granted_bytes: Cell<Option<usize>>,
    changed: Signal,
}

/// How a throttled copy goes.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    bytes_per_second: Option<u64>,
    /// Whether the follower has a say too.
    is_metered: bool,
}

impl Default for Lanes {
    fn default() -> Self {
        let granted_bytes = Cell::new(Some(FIRST_STEP_BYTES));
        Self { queues: Default::default(), granted_bytes, changed: Signal::default() }
    }
}

impl Lanes {
    pub(super) fn add(&self, lane: Lane, slot: Rc<Slot>) {
        if !slot.is_queued[lane as usize].replace(true) {
            self.queues[lane as usize].borrow_mut().push_back(slot);
            self.changed.notify();
        }
    }

    pub(super) fn resume(&self, max_bytes: usize) {
        self.granted_bytes.set(Some(max_bytes));
        self.changed.notify();
    }
}

impl<E: Env, S: Stream> Feed<'_, E, S> {
    /// `None` if the copy is not throttled. One that the watermark waits for never is.
    pub(super) fn pace(&self, slot: &Slot) -> Option<Pace> {
        let throttles = slot.replica.throttles.borrow();
        let throttles = throttles.as_ref()?;
        let bytes_per_second = throttles.sending_rate(&self.shard.config_in_force(), self.follower);
        let is_metered = throttles.is_metered(self.follower);
        let is_behind = slot.replica.leading(|leadership| leadership.awaits(self.follower)) == Some(false);
        (is_behind && (bytes_per_second.is_some() || is_metered))
            .then_some(Pace { bytes_per_second, is_metered })
    }

    pub(super) async fn catch_up(&self, lane: Lane) {
        let queue = &self.lanes.queues[lane as usize];
        while let Some(slot) = self.wire.until(&self.lanes.changed, || queue.borrow_mut().pop_front()).await {
            let pace = if lane == Lane::Throttled { self.take_turn(&slot).await } else { Pace::default() };
            let has_room = self.wire.has_room().await;
            slot.is_queued[lane as usize].set(false);
            if let Some(from) = slot.lacks_from().filter(|_| has_room && slot.is_current())
                && !slot.is_being_read.replace(true)
            {
                let granted_bytes = self.lanes.granted_bytes.get().filter(|_| pace.is_metered);
                let max_bytes =
                    Bucket::step_bytes(pace.bytes_per_second).min(granted_bytes.unwrap_or(usize::MAX));
                let (store, log) = (self.shard.stores.of(&slot.replica), &slot.replica.log);
                match store.read_copy(log, from, max_bytes.min(MAX_STEP_BYTES)).await {
                    Ok(batches) if slot.is_current() => {
                        self.charge(pace, batches.iter().map(Bytes::len).sum());
                        self.send(&slot, from, batches, pace.is_metered);
                    }
                    // The start has moved, and the next turn begins there.
                    Err(log::Error::OutOfRange) => {}
                    Ok(_) | Err(_) => self.refuse(&slot),
                }
                slot.is_being_read.set(false);
            }
            self.make_ready(slot);
            self.shard.env.yield_if_needed().await;
        }
    }

    /// Waits until both sides' budgets allow a step, or the copy is no longer throttled.
    async fn take_turn(&self, slot: &Slot) -> Pace {
        let (shard, lanes) = (self.shard, &self.lanes);
        while let Some(pace) = self.pace(slot).filter(|_| self.wire.is_open() && slot.is_current()) {
            let delay = pace.bytes_per_second.map(|rate| shard.commons.sent().delay(rate, shard.env.now()));
            if pace.is_metered && lanes.granted_bytes.get().is_none() {
                let resumed = lanes.changed.wait_until(|| lanes.granted_bytes.get().is_some());
                race(resumed, shard.env.sleep(RATE_CHECK)).await;
            } else if let Some(delay) = delay.filter(|delay| !delay.is_zero()) {
                shard.env.sleep(delay.min(RATE_CHECK)).await;
            } else {
                return pace;
            }
        }
        Pace::default()
    }

    fn charge(&self, pace: Pace, size_bytes: usize) {
        if let Some(rate) = pace.bytes_per_second {
            self.shard.commons.sent().charge(size_bytes, rate, self.shard.env.now());
        }
        if pace.is_metered {
            self.lanes.granted_bytes.set(None);
        }
    }
}
