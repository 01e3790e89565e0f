//! The budget for all of a shard's partition tails. The oldest batch goes first, whatever its partition.
//!
//! The cache grows toward its limit only when it has to: when its oldest batch is not written yet, or when
//! readers miss it. Memory that is reused soon is still in the CPU's cache, and costs no page faults.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use bytes::{Bytes, BytesMut};

use super::partition::Partition;
use super::prefetch::prefetch;
use crate::protocol::Output;

const FIRST_SIZE_BYTES: usize = 8 << 20;
/// Smaller batches lie side by side in chunks, which fill and empty in the cache's order. Replies copy them,
/// so a slow reader keeps no chunk alive.
const PACKED_BELOW_BYTES: usize = Output::COPY_BELOW_BYTES;
const CHUNK_BYTES: usize = 64 << 10;
const LINE_BYTES: usize = 64;

/// A batch on its way into the log. One that is lent is copied only once it is accepted.
pub(crate) enum Batch<'a> {
    Lent(&'a mut [u8]),
    Given(BytesMut),
}

impl From<BytesMut> for Batch<'_> {
    fn from(bytes: BytesMut) -> Self {
        Self::Given(bytes)
    }
}

impl Deref for Batch<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Given(bytes) => bytes,
        }
    }
}

impl DerefMut for Batch<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Given(bytes) => bytes,
        }
    }
}

pub(super) struct Cache {
    limit_bytes: usize,
    /// What it has grown to.
    size_bytes: Cell<usize>,
    used_bytes: Cell<usize>,
    /// The partition of each cached batch, oldest first.
    order: RefCell<VecDeque<Rc<Partition>>>,
    /// What is left of the newest chunk.
    chunk: RefCell<BytesMut>,
}

/// The memory that a cached batch takes: the allocator rounds its size up, and queues keep spare room.
pub(super) fn cost_bytes(batch_bytes: usize) -> usize {
    batch_bytes + batch_bytes / 4 + 256
}

impl Cache {
    pub(super) fn new(limit_bytes: usize) -> Self {
        let size_bytes = Cell::new(FIRST_SIZE_BYTES.min(limit_bytes / 2));
        Self {
            limit_bytes,
            size_bytes,
            used_bytes: Cell::new(0),
            order: RefCell::default(),
            chunk: RefCell::default(),
        }
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.used_bytes.get()
    }

    /// Gives a batch the memory in which it is cached.
    pub(super) fn keep(&self, batch: Batch<'_>) -> Bytes {
        match batch {
            _ if batch.len() < PACKED_BELOW_BYTES => {
                let mut chunk = self.chunk.borrow_mut();
                if chunk.capacity() < batch.len() {
                    *chunk = BytesMut::with_capacity(CHUNK_BYTES);
                }
                chunk.extend_from_slice(&batch);
                let kept = chunk.split().freeze();
                // A chunk is cold, and `split` waits for the copy. The next batch is likely of the same size.
                for line in 0..=kept.len().div_ceil(LINE_BYTES) {
                    prefetch(chunk.as_ptr().wrapping_add(line * LINE_BYTES));
                }
                kept
            }
            Batch::Lent(bytes) => Bytes::copy_from_slice(bytes),
            Batch::Given(bytes) => bytes.freeze(),
        }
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
