//! One round of retention over a store's partitions, and how far it is behind the producers.
//!
//! A visit that deletes is a chain of syncs, so one at a time is gentle, but frees less than a busy disk with
//! many small segments takes. A round therefore has to free twice what is appended during it, and hurries by
//! as much as it falls short.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::partition::Partition;
use super::store::Store;
use crate::env::Env;

const MAX_VISITS_AT_ONCE: u64 = 32;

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
        let mut visits = FuturesUnordered::new();
        for partition in self.stored_partitions() {
            visits.push(visit(partition));
            while visits.len() as u64 > self.steps_behind().min(MAX_VISITS_AT_ONCE - 1) {
                visits.next().await;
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
