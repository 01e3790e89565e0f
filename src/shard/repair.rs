//! Drives the scrub round the shard's partitions, and has each damaged segment restored from the other replicas.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use super::Shard;
use crate::env::Env;
use crate::log::{Lenders, Store};
use crate::types::{BrokerId, Offset};

/// The first round comes no later than this. Until then the disk is left to recovery and catching up.
const FIRST_REST: Duration = Duration::from_secs(10 * 60);
const LEAST_REST: Duration = Duration::from_millis(10);

impl<E: Env> Shard<E> {
    /// As `start_upkeep`.
    pub(super) fn start_repairs(self: &Rc<Self>) {
        for store in self.stores.all() {
            let (shard, store) = (self.clone(), store.clone());
            self.env.spawn(async move { shard.repair(&store).await });
        }
        if self.config.scrub_bytes_per_second > 0 {
            let shard = self.clone();
            self.env.spawn(async move { shard.scrub().await });
        }
    }

    async fn scrub(&self) {
        let (env, config) = (&self.env, &self.config);
        let bytes_per_second = config.scrub_bytes_per_second as f64 / f64::from(config.shards);
        let mut due_at = env.now() + config.scrub_interval.min(FIRST_REST);
        loop {
            env.sleep_until(due_at.max(env.now() + LEAST_REST)).await;
            due_at = env.now() + config.scrub_interval;
            let stores = self.stores.all().iter();
            let mut round = Vec::from_iter(
                stores.flat_map(|store| store.stored_ids().into_iter().map(move |id| (store, id))),
            );
            // Or a broker that restarts more often than a round ends would never get to the last.
            let first = env.random() as usize % round.len().max(1);
            round.rotate_left(first);
            for (store, id) in round {
                let Some(partition) = store.stored(id) else { continue };
                if partition.is_unloaded() {
                    self.wake_gently(store, &partition).await;
                }
                store.scrub(&partition, bytes_per_second).await;
                env.yield_if_needed().await;
            }
            self.stores.all()[0].count(|counts| counts.scrub_rounds += 1);
        }
    }

    async fn repair(&self, store: &Store<E>) {
        loop {
            let suspect = store.next_suspect().await;
            let (id, topic) = (suspect.id, self.mailbox.image().topic_by_id(suspect.id.topic).cloned());
            let Some((topic, assigned)) = topic.as_ref().and_then(|it| Some((it, it.partition(id.index)?)))
            else {
                store.dismiss(suspect);
                continue;
            };
            let brokers = Vec::from_iter(assigned.brokers().filter(|&broker| broker != self.config.node_id));
            let ask = |broker: BrokerId, from: Offset| {
                async move { self.borrow_from(assigned.replica_on(broker)?, id, from).await }.boxed_local()
            };
            let name = format!("partition {} of {:?}", id.index, topic.name);
            store.repair(suspect, &name, &Lenders { brokers: &brokers, ask: &ask }).await;
        }
    }
}
