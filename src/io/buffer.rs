//! Aligned memory for direct I/O. The buffer that was used last is used next, while the CPU has it cached.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::env::BLOCK_BYTES;

/// Sizes from one block to 2 MiB, by powers of two. A larger buffer is not kept.
const CLASSES: usize = 10;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(4096))]
struct Block([u8; BLOCK_BYTES]);

pub(super) struct Pool {
    free: RefCell<[Vec<Box<[Block]>>; CLASSES]>,
    room_bytes: Cell<usize>,
}

pub(crate) struct Buffer {
    blocks: Box<[Block]>,
    len_bytes: usize,
    pool: Rc<Pool>,
}

fn class(blocks: usize) -> usize {
    blocks.next_power_of_two().ilog2() as usize
}

impl Pool {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self { free: RefCell::default(), room_bytes: Cell::new(limit_bytes) }
    }

    pub(super) fn take(self: &Rc<Self>, len_bytes: usize) -> Buffer {
        let needed = len_bytes.div_ceil(BLOCK_BYTES);
        let kept = self.free.borrow_mut().get_mut(class(needed)).and_then(Vec::pop);
        let kept = kept.inspect(|blocks| self.room_bytes.update(|room| room + blocks.as_bytes().len()));
        let blocks = kept.unwrap_or_else(|| {
            let count = if class(needed) < CLASSES { needed.next_power_of_two() } else { needed };
            std::iter::repeat_with(Block::new_zeroed).take(count).collect()
        });
        Buffer { blocks, len_bytes, pool: self.clone() }
    }
}

impl Buffer {
    pub(super) fn truncate(&mut self, len_bytes: usize) {
        self.len_bytes = self.len_bytes.min(len_bytes);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.blocks.as_bytes()[..self.len_bytes]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.blocks.as_mut_bytes()[..self.len_bytes]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(room_bytes) = self.pool.room_bytes.get().checked_sub(self.blocks.as_bytes().len())
            && let Some(free) = self.pool.free.borrow_mut().get_mut(class(self.blocks.len()))
        {
            self.pool.room_bytes.set(room_bytes);
            free.push(std::mem::take(&mut self.blocks));
        }
    }
}
