//! A shard's stores, one for each data directory.

use std::rc::Rc;

use futures_util::future::{join_all, select_all};

use super::replica::Replica;
use crate::env::Env;
use crate::log::{self, Store};

/// In the order of `log.dirs`.
pub(super) struct Stores<E: Env>(pub(super) Vec<Rc<Store<E>>>);

impl<E: Env> Stores<E> {
    pub(super) fn of(&self, replica: &Replica) -> &Rc<Store<E>> {
        &self.0[replica.directory]
    }

    pub(super) fn all(&self) -> &[Rc<Store<E>>] {
        &self.0
    }

    pub(super) async fn stop(&self) -> Result<(), log::Error> {
        join_all(self.0.iter().map(|store| store.stop())).await.into_iter().collect()
    }

    /// Completes if a disk fails.
    pub(super) async fn failed(&self) -> log::Error {
        select_all(self.0.iter().map(|store| Box::pin(store.failed()))).await.0
    }
}
