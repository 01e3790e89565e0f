//! Lets writes that nobody waits for go to the disk one at a time, each just after a commit.
//!
//! A commit's flush also pays for whatever else the disk has been given. So while there is time, such work
//! comes in small pieces, at the moment when the next commit is furthest away.

use std::cell::Cell;
use std::time::Duration;

use crate::env::Env;
use crate::env::wait::{Gate, Pass, Signal, race};

/// For a commit to come and go.
const LONGEST_WAIT: Duration = Duration::from_micros(1500);

pub(super) struct Lulls {
    turns: Gate,
    commits: Cell<u64>,
    committed: Signal,
}

impl Lulls {
    pub(super) fn new() -> Self {
        Self { turns: Gate::new(1), commits: Cell::new(0), committed: Signal::default() }
    }

    pub(super) fn note_commit(&self) {
        self.commits.update(|commits| commits + 1);
        self.committed.notify();
    }

    /// Waits for a lull, which is the caller's while it holds the pass. Work that is late gets none, and goes ahead.
    pub(super) async fn next(&self, env: &impl Env, is_late: impl Fn() -> bool) -> Option<Pass<'_>> {
        let lull = async {
            let (pass, before) = (self.turns.enter().await, self.commits.get());
            race(self.committed.wait_until(|| self.commits.get() > before), env.sleep(LONGEST_WAIT)).await;
            Some(pass)
        };
        race(self.committed.wait_for(|| is_late().then_some(None)), lull).await
    }
}
