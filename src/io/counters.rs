//! What a thread has asked of the kernel.

use std::cell::Cell;

#[derive(Default)]
pub(super) struct Counter(Cell<u64>);

impl Counter {
    pub(super) fn add(&self) {
        self.0.update(|count| count + 1);
    }
}

#[derive(Default)]
pub(super) struct Counters {
    /// System calls on the ring, and those of them that were allowed to wait.
    pub(super) ring_enters: Counter,
    pub(super) sleeps: Counter,
    /// System calls on connections.
    pub(super) socket_reads: Counter,
    pub(super) socket_writes: Counter,
    /// What went through the ring, and buffered writes.
    pub(super) disk_operations: Counter,
}

impl Counters {
    pub(super) fn named(&self) -> [(&'static str, u64); 5] {
        [
            ("ring_enters", &self.ring_enters),
            ("sleeps", &self.sleeps),
            ("socket_reads", &self.socket_reads),
            ("socket_writes", &self.socket_writes),
            ("disk_operations", &self.disk_operations),
        ]
        .map(|(name, counter)| (name, counter.0.get()))
    }
}
