//! Batches that were read from the disk before their reader asked for them. They have a budget of their
//! own, so a backlog never evicts the tail.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use bytes::Bytes;
use hashlink::LinkedHashMap;

use super::cache::cost_bytes;
use crate::env::wait::Signal;
use crate::types::{Offset, PartitionId};

/// After this long, batches that nobody came for give way to others.
const PATIENCE: Duration = Duration::from_secs(2);

/// A partition, the edition of its files, and the offset that its reader is expected to ask for.
pub(super) type Key = (PartitionId, u64, Offset);

pub(super) struct ReadAhead {
    limit_bytes: usize,
    used_bytes: Cell<usize>,
    /// Oldest first.
    windows: RefCell<LinkedHashMap<Key, Window>>,
    filled: Signal,
}

struct Window {
    /// `None` while the read is under way.
    batches: Option<Vec<Bytes>>,
    cost_bytes: usize,
    since: Duration,
}

impl ReadAhead {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, used_bytes: Cell::new(0), windows: RefCell::default(), filled: Signal::default() }
    }

    /// Sets room aside for a read at `key`. If that succeeds, `fill` must follow.
    pub(super) fn reserve(&self, key: Key, cost_bytes: usize, now: Duration) -> bool {
        let mut windows = self.windows.borrow_mut();
        while self.used_bytes.get() + cost_bytes > self.limit_bytes {
            let stale = |window: &Window| window.batches.is_some() && window.since + PATIENCE < now;
            let Some((_, oldest)) = windows.front().filter(|(_, window)| stale(window)) else { return false };
            self.used_bytes.update(|used| used - oldest.cost_bytes);
            windows.pop_front();
        }
        if windows.contains_key(&key) {
            return false;
        }
        self.used_bytes.update(|used| used + cost_bytes);
        windows.insert(key, Window { batches: None, cost_bytes, since: now });
        true
    }

    pub(super) fn fill(&self, key: Key, batches: Vec<Bytes>) {
        let mut windows = self.windows.borrow_mut();
        let window = windows.get_mut(&key).expect("a window under way stays");
        let cost_bytes = batches.iter().map(|batch| cost_bytes(batch.len())).sum();
        self.used_bytes.update(|used| used - window.cost_bytes + cost_bytes);
        (window.batches, window.cost_bytes) = (Some(batches), cost_bytes);
        self.filled.notify();
    }

    /// The batches read for `key`, which may be none. Waits for a read that is under way.
    pub(super) async fn take(&self, key: Key) -> Vec<Bytes> {
        let under_way = || self.windows.borrow().get(&key).is_some_and(|window| window.batches.is_none());
        self.filled.wait_until(|| !under_way()).await;
        let Some(window) = self.windows.borrow_mut().remove(&key) else { return Vec::new() };
        self.used_bytes.update(|used| used - window.cost_bytes);
        window.batches.unwrap_or_default()
    }
}
