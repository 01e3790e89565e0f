//! Who waits for a partition's offsets to move.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use super::error::Result;
use super::partition::{Inner, Partition};
use crate::env::wait::Signal;
use crate::types::Offset;

/// Collects the partitions that have changed for one reader, which names each by a number of its choice.
#[derive(Default)]
pub(crate) struct Watcher {
    pub(crate) changed: RefCell<Vec<u32>>,
    pub(crate) signal: Signal,
}

/// Tasks that each wait for an offset.
#[derive(Default)]
pub(super) struct Waiters(Vec<(Offset, Waker)>);

impl Waiters {
    fn add(&mut self, offset: Offset, waker: &Waker) {
        if !self.0.last().is_some_and(|(at, last)| *at == offset && last.will_wake(waker)) {
            self.0.push((offset, waker.clone()));
        }
    }

    pub(super) fn wake(&mut self, up_to: Offset) {
        self.0.extract_if(.., |(offset, _)| *offset <= up_to).for_each(|(_, waker)| waker.wake());
    }
}

/// Watchers that are each told once.
#[derive(Default)]
pub(super) struct Watchers(Vec<(Weak<Watcher>, u32)>);

impl Watchers {
    fn add(&mut self, watcher: &Rc<Watcher>, number: u32) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(watcher, _)| watcher.strong_count() > 0);
        }
        self.0.push((Rc::downgrade(watcher), number));
    }

    fn remove(&mut self, watcher: &Rc<Watcher>, number: u32) {
        self.0.retain(|known| (known.0.as_ptr(), known.1) != (Rc::as_ptr(watcher), number));
    }

    #[inline]
    pub(super) fn tell(&mut self) {
        while let Some((watcher, number)) = self.0.pop() {
            if let Some(watcher) = watcher.upgrade() {
                watcher.changed.borrow_mut().push(number);
                watcher.signal.notify();
            }
        }
    }
}

impl Partition {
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
}

impl Inner {
    pub(super) fn tell_watchers(&mut self) {
        self.consumers.tell();
        self.replicators.tell();
    }

    pub(super) fn wake_all(&mut self) {
        self.until_durable.wake(Offset(i64::MAX));
        self.until_committed.wake(Offset(i64::MAX));
        self.tell_watchers();
    }
}
