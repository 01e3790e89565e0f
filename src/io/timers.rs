//! All of a thread's deadlines behind one glommio timer, since those slow down as they grow in number.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::env::wait::{Signal, race};

type Key = (Duration, u64);

pub(super) struct Timers {
    start: Instant,
    sleepers: RefCell<BTreeMap<Key, Waker>>,
    next_id: Cell<u64>,
    /// When `run` wakes next. A long poll that ends early leaves this alone, so the timer is rarely reset.
    armed: Cell<Duration>,
    rearm: Signal,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            sleepers: RefCell::default(),
            next_id: Cell::new(0),
            armed: Cell::new(Duration::MAX),
            rearm: Signal::default(),
        }
    }
}

impl Timers {
    pub(super) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn sleep_until(&self, deadline: Duration) -> Sleep<'_> {
        Sleep { timers: self, key: (deadline, self.next_id.replace(self.next_id.get() + 1)) }
    }

    pub(super) async fn run(&self) {
        loop {
            let now = self.now();
            let next = {
                let mut sleepers = self.sleepers.borrow_mut();
                sleepers.extract_if(..=(now, u64::MAX), |_, _| true).for_each(|(_, waker)| waker.wake());
                sleepers.first_key_value().map_or(now + Duration::from_secs(3600), |(key, _)| key.0)
            };
            self.armed.set(next);
            race(self.rearm.wait_until(|| self.armed.get() < next), glommio::timer::sleep(next - now)).await;
        }
    }
}

pub(super) struct Sleep<'a> {
    timers: &'a Timers,
    key: Key,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (timers, deadline) = (self.timers, self.key.0);
        if timers.now() >= deadline {
            return Poll::Ready(());
        }
        timers.sleepers.borrow_mut().insert(self.key, cx.waker().clone());
        if deadline < timers.armed.get() {
            timers.armed.set(deadline);
            timers.rearm.notify();
        }
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        self.timers.sleepers.borrow_mut().remove(&self.key);
    }
}
