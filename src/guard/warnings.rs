//! Keeps strangers from filling the log.

use std::cell::Cell;
use std::time::Duration;

/// A thread logs this many lines at once, and then one for each interval.
const BURST: u32 = 30;
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Warnings {
    /// When the burst will be whole again.
    rested_at: Cell<Duration>,
    left_out: Cell<u64>,
}

impl Warnings {
    /// If a line may be logged now, how many were left out before it.
    pub(crate) fn admit(&self, now: Duration) -> Option<u64> {
        if self.rested_at.get() > now + INTERVAL * (BURST - 1) {
            self.left_out.update(|count| count + 1);
            return None;
        }
        self.rested_at.set(self.rested_at.get().max(now) + INTERVAL);
        Some(self.left_out.take())
    }
}
