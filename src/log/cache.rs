//! The budget for all of a shard's partition tails. The oldest batch goes first, whatever its partition.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::partition::Partition;

pub(super) struct Cache {
    limit_bytes: usize,
    used_bytes: Cell<usize>,
    /// The partition of each cached batch, oldest first.
    order: RefCell<VecDeque<Rc<Partition>>>,
}

/// The memory that a cached batch takes: the allocator rounds its size up, and queues keep spare room.
pub(super) fn cost_bytes(batch_bytes: usize) -> usize {
    batch_bytes + batch_bytes / 4 + 256
}

impl Cache {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, used_bytes: Cell::new(0), order: RefCell::default() }
    }

    pub(super) fn add(&self, partition: &Rc<Partition>, batch_bytes: usize) {
        self.used_bytes.set(self.used_bytes.get() + cost_bytes(batch_bytes));
        self.order.borrow_mut().push_back(partition.clone());
    }

    /// Evicts down to the limit. Returns false if the oldest batch has yet to be written.
    pub(super) fn trim(&self) -> bool {
        let mut order = self.order.borrow_mut();
        while self.used_bytes.get() > self.limit_bytes {
            let Some(batch_bytes) = order[0].inner.borrow_mut().evict() else { return false };
            self.used_bytes.set(self.used_bytes.get() - cost_bytes(batch_bytes));
            order.pop_front();
        }
        true
    }
}
