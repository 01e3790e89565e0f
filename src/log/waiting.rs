//! Who waits for a partition's offsets to move.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::task::Waker;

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
    pub(super) fn add(&mut self, offset: Offset, waker: &Waker) {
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
    pub(super) fn add(&mut self, watcher: &Rc<Watcher>, number: u32) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(watcher, _)| watcher.strong_count() > 0);
        }
        self.0.push((Rc::downgrade(watcher), number));
    }

    pub(super) fn remove(&mut self, watcher: &Rc<Watcher>, number: u32) {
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
