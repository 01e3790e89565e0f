//! Passes partitions between the shards of a process, and removes those that have left the broker. Each of the
//! three loops runs until replication stops.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Shard;
use super::replica::Replica;
use crate::env::Env;
use crate::log;

/// How often to ask for a partition that another shard has yet to let go.
const POLL: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_secs(1);
const PARTITIONS_AT_ONCE: usize = 8;
/// Partitions are offline until their checkpoint, so many are better split among several.
const PARTITIONS_PER_CHECKPOINT: usize = 128;

impl<E: Env> Shard<E> {
    /// Opens the partitions that other shards let go.
    pub(super) async fn take_over(&self) {
        let awaited = &self.replicas.awaited;
        while self.has_work(|| !awaited.borrow().is_empty()).await {
            self.env.sleep(POLL).await;
            let free = {
                let homes = self.commons.homes();
                Vec::from_iter(awaited.borrow_mut().extract_if(.., |&id| !homes.is_held(id)))
            };
            if !free.is_empty() {
                self.settle_anew(free);
            }
        }
    }

    /// Lets go of the partitions that are no longer this shard's.
    pub(super) async fn hand_over(&self) {
        let leaving = &self.replicas.leaving;
        while self.has_work(|| !leaving.borrow().is_empty()).await {
            let count = leaving.borrow().len().min(PARTITIONS_PER_CHECKPOINT);
            let replicas = Vec::from_iter(leaving.borrow_mut().drain(..count));
            if let Err(error) = self.let_go(replicas).await
                && !self.replication.is_stopping()
            {
                tracing::warn!("cannot hand over a partition, and will try again: {error}");
                self.env.sleep(RETRY).await;
            }
        }
    }

    async fn let_go(&self, replicas: Vec<Rc<Replica>>) -> Result<(), log::Error> {
        let each =
            async |replica: Rc<Replica>| (self.stores.of(&replica).let_go(&replica.log).await, replica);
        let outcomes: Vec<_> =
            stream::iter(replicas).map(&each).buffer_unordered(PARTITIONS_AT_ONCE).collect().await;
        let (mut gone, mut last_outcome) = (Vec::new(), Ok(()));
        for (outcome, replica) in outcomes {
            if outcome.is_ok() {
                gone.push(replica);
            } else {
                last_outcome = outcome;
                self.replicas.leaving.borrow_mut().push(replica);
            }
        }
        // This fails only if the store has stopped.
        for directory in BTreeSet::from_iter(gone.iter().map(|replica| replica.directory)) {
            self.stores.all()[directory].clear_journal().await?;
        }
        let ids = Vec::from_iter(gone.iter().map(|replica| replica.log.id()));
        ids.iter().for_each(|&id| self.commons.homes().put_back(id));
        // Only now, since shard 0 passes over what is held.
        let image = self.mailbox.image();
        for id in ids {
            let assigned = image.topic_by_id(id.topic).and_then(|topic| topic.partition(id.index));
            if assigned.is_none_or(|assigned| assigned.shard_on(self.config.node_id).is_none()) {
                self.remove_if_free(id, image.version());
            }
        }
        self.replicas.changed.notify();
        last_outcome
    }

    /// Removes the files of the partitions that are no longer this broker's.
    pub(super) async fn remove_unwanted(&self) {
        let unwanted = &self.replicas.unwanted;
        while self.has_work(|| !unwanted.borrow().is_empty()).await {
            let (id, directory) = unwanted.borrow_mut().pop().expect("there is one");
            match self.stores.all()[directory].remove(id).await {
                Ok(()) => self.commons.homes().forget(id),
                Err(log::Error::Stopping) => {}
                Err(error) => {
                    tracing::warn!("{error}: it is no longer this broker's, and the next start tries again");
                    self.commons.homes().put_back(id);
                }
            }
        }
    }
}
