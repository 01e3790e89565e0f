//! A shard's stores, one for each data directory, and which of them holds a partition.

use std::rc::Rc;

use crate::env::Env;
use crate::log::{self, Store};
use crate::types::PartitionId;

pub(crate) struct Stores<E: Env> {
    store: Rc<Store<E>>,
}

impl<E: Env> Stores<E> {
    pub(crate) fn new(store: Rc<Store<E>>) -> Self {
        Self { store }
    }

    /// The store that holds the partition, or is to hold it from now on. It loads nothing.
    pub(super) fn place(&self, _id: PartitionId) -> &Rc<Store<E>> {
        &self.store
    }

    pub(super) fn delete(&self, id: PartitionId) {
        self.store.delete(id);
    }

    pub(super) async fn stop(&self) -> Result<(), log::Error> {
        self.store.stop().await
    }

    /// Completes if a disk fails.
    pub(super) async fn failed(&self) -> log::Error {
        self.store.failed().await
    }
}
