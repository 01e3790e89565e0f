//! Lets a shard wait for a result from a thread other than the control thread.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::{Mailbox, Shared};

/// Where the other thread leaves its result.
pub(crate) struct Errand<T> {
    result: Weak<Mutex<Option<T>>>,
    shared: Arc<Shared>,
    shard: usize,
}

impl<T> Errand<T> {
    /// Does the work, unless the shard has stopped waiting for it.
    pub(crate) fn run(self, work: impl FnOnce() -> T) {
        if let Some(result) = self.result.upgrade() {
            let value = work();
            *result.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
            self.shared.ring(self.shard);
        }
    }
}

impl Mailbox {
    /// The future completes once the errand has been run, and is safe to drop.
    pub(crate) fn errand<T>(&self) -> (Errand<T>, impl Future<Output = T>) {
        let result = Arc::new(Mutex::new(None));
        let (shared, shard) = (self.link.shared.clone(), self.link.shard);
        let errand = Errand { result: Arc::downgrade(&result), shared, shard };
        (errand, self.rung.wait_for(move || result.lock().unwrap_or_else(PoisonError::into_inner).take()))
    }
}
