//! One round of retention over a store's partitions, and how far it is behind the producers.
//!
//! A visit that deletes is a chain of syncs, so one at a time is gentle, but frees less than a busy disk with
//! many small segments takes. A round therefore has to free twice what is appended during it, and hurries by
//! as much as it falls short.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::partition::Partition;
use super::store::Store;
use crate::env::Env;
use crate::env::wait::race;

const MAX_VISITS_AT_ONCE: u64 = 32;
/// How often a round looks whether it has fallen behind, while no visit ends.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Round {
    /// While one is under way: the store's appended bytes when it began.
    began_bytes: Cell<Option<u64>>,
    pub(super) freed_bytes: Cell<u64>,
}

impl<E: Env> Store<E> {
    /// Visits each stored partition once. Only one round runs at a time.
    pub(crate) async fn retention_round(&self, visit: impl AsyncFn(Rc<Partition>)) {
        self.round.began_bytes.set(Some(self.appended_bytes.get()));
        self.round.freed_bytes.set(0);
        // Each visit has a file open.
        let most = (self.segments.options.max_open_files as u64 / 16).min(MAX_VISITS_AT_ONCE);
        let mut visits = FuturesUnordered::new();
        for partition in self.stored_partitions() {
            visits.push(visit(partition));
            while visits.len() as u64 > self.steps_behind().min(most.saturating_sub(1)) {
                race(async { _ = visits.next().await }, self.segments.env.sleep(LOOK_INTERVAL)).await;
            }
        }
        visits.count().await;
        self.round.began_bytes.set(None);
    }

    /// By how many of the largest steps of a removal the round under way has freed too little.
    pub(super) fn steps_behind(&self) -> u64 {
        let due_bytes =
            self.round.began_bytes.get().map_or(0, |began| 2 * (self.appended_bytes.get() - began));
        due_bytes.saturating_sub(self.round.freed_bytes.get()) / self.segments.options.discard_step_bytes
    }
}
