//! A thread's deadlines. The nearest one bounds its wait on the ring.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

type Key = (Duration, u64);

/// One for the process, so that shards can compare times.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
pub(super) struct Timers {
    sleepers: RefCell<BTreeMap<Key, Waker>>,
    next_id: Cell<u64>,
}

impl Timers {
    pub(super) fn now(&self) -> Duration {
        START.elapsed()
    }

    pub(super) fn sleep_until(&self, deadline: Duration) -> Sleep<'_> {
        Sleep { timers: self, key: (deadline, self.next_id.replace(self.next_id.get() + 1)) }
    }

    pub(super) fn time_to_next(&self, now: Duration) -> Option<Duration> {
        Some(self.sleepers.borrow().first_key_value()?.0.0.saturating_sub(now))
    }

    pub(super) fn wake_due(&self, now: Duration) {
        let due = ..=(now, u64::MAX);
        self.sleepers.borrow_mut().extract_if(due, |_, _| true).for_each(|(_, waker)| waker.wake());
    }
}

pub(super) struct Sleep<'a> {
    timers: &'a Timers,
    key: Key,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.timers.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.timers.sleepers.borrow_mut().insert(self.key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        self.timers.sleepers.borrow_mut().remove(&self.key);
    }
}
