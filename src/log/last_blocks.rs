//! Direct I/O writes whole blocks, so a write that goes on in a segment's last block repeats its start.
//! Those starts are kept for the segments that were written last. The others are read back.

use std::cell::{Cell, RefCell};

use hashlink::LruCache;

/// Good for one `take`. No two are alike, so a cursor that is replaced leaves nothing to be found by mistake.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Ticket(u64);

pub(super) struct LastBlocks {
    kept: RefCell<LruCache<Ticket, Vec<u8>>>,
    issued: Cell<u64>,
}

impl LastBlocks {
    pub(super) fn new(max_blocks: usize) -> Self {
        Self { kept: RefCell::new(LruCache::new(max_blocks)), issued: Cell::new(0) }
    }

    pub(super) fn keep(&self, start: Vec<u8>) -> Ticket {
        let number = self.issued.replace(self.issued.get() + 1);
        self.kept.borrow_mut().insert(Ticket(number), start);
        Ticket(number)
    }

    pub(super) fn take(&self, ticket: &mut Option<Ticket>) -> Option<Vec<u8>> {
        self.kept.borrow_mut().remove(&ticket.take()?)
    }
}
