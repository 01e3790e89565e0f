//! The budget for all of a shard's partition tails. The oldest batch goes first, whatever its partition.
//!
//! The cache grows toward its limit only when it has to: when its oldest batch is not written yet, or when
//! readers miss it. Memory that is reused soon is still in the CPU's cache, and costs no page faults.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::partition::Partition;

const FIRST_SIZE_BYTES: usize = 8 << 20;

pub(super) struct Cache {
    limit_bytes: usize,
    /// What it has grown to.
    size_bytes: Cell<usize>,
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
        let size_bytes = Cell::new(FIRST_SIZE_BYTES.min(limit_bytes / 2));
        Self { limit_bytes, size_bytes, used_bytes: Cell::new(0), order: RefCell::default() }
    }

    pub(super) fn add(&self, partition: &Rc<Partition>, batch_bytes: usize) {
        self.used_bytes.set(self.used_bytes.get() + cost_bytes(batch_bytes));
        self.order.borrow_mut().push_back(partition.clone());
    }

    /// Makes room for more, after a reader had to go to the disk or a batch could not be evicted.
    pub(super) fn grow(&self, more_bytes: usize) {
        self.size_bytes.update(|size| (size + more_bytes).min(self.limit_bytes));
    }

    /// Evicts down to its size. Returns false if it is over its limit, with batches yet to be written.
    pub(super) fn trim(&self) -> bool {
        let mut order = self.order.borrow_mut();
        while self.used_bytes.get() > self.size_bytes.get() {
            let Some(batch_bytes) = order[0].inner.borrow_mut().evict() else {
                self.grow(self.used_bytes.get() - self.size_bytes.get());
                break;
            };
            self.used_bytes.set(self.used_bytes.get() - cost_bytes(batch_bytes));
            order.pop_front();
        }
        self.used_bytes.get() <= self.limit_bytes
    }
}
