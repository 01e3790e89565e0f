//! Drives retention and compaction: goes round the shard's stored partitions with their topics' settings.
//!
//! Each duty has a task of its own, so that a long compaction does not hold retention up. A partition has
//! no timer, and a visit to one that needs nothing touches no file.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use crate::config::TopicConfig;
use crate::env::Env;
use crate::env::wait::race;
use crate::log::{Compaction, Partition, Policy, Store};

/// Rounds are at least this far apart, whatever the settings say.
const LEAST_REST: Duration = Duration::from_millis(10);
/// The first round comes no later than this, or a broker that restarts often would never have one.
const FIRST_REST: Duration = Duration::from_secs(30);
/// A rest is taken in parts, so that a change of its setting applies to it.
const NAP: Duration = Duration::from_secs(2);
/// The process loads one dormant partition in this time, which keeps that near 1% of a core.
const WAKING_PAUSE: Duration = Duration::from_millis(50);
/// How soon a chore under way notices that its settings have changed.
const POLICY_CHECK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    Retention,
    Compaction,
    /// Loads the partitions that no client has asked for since the start, so that the other two see them.
    Waking,
}

impl<E: Env> Shard<E> {
    /// The tasks do nothing once the stores have been told to stop, and a store's stop waits for the chore
    /// under way.
    pub(super) fn start_upkeep(self: &Rc<Self>) {
        for duty in [Duty::Retention, Duty::Compaction, Duty::Waking] {
            if duty != Duty::Compaction || self.config.cleaner_enable {
                let shard = self.clone();
                self.env.spawn(async move { shard.make_rounds(duty).await });
            }
        }
    }

    async fn make_rounds(&self, duty: Duty) {
        let mut longest_rest = FIRST_REST;
        loop {
            let began = self.env.now();
            let interval = || match duty {
                Duty::Compaction => self.config_in_force().cleaner_backoff,
                Duty::Retention | Duty::Waking => self.config.retention_check_interval,
            };
            while let Some(left) =
                (began + interval().clamp(LEAST_REST, longest_rest)).checked_sub(self.env.now())
                && !left.is_zero()
            {
                self.env.sleep(left.min(NAP)).await;
            }
            longest_rest = Duration::MAX;
            for store in self.stores.all() {
                let visit = async |partition: Rc<Partition>| {
                    self.visit(duty, store, &partition).await;
                    self.env.yield_if_needed().await;
                };
                if duty == Duty::Retention {
                    store.retention_round(visit).await;
                } else {
                    for partition in store.stored_partitions() {
                        visit(partition).await;
                    }
                }
            }
        }
    }

    async fn visit(&self, duty: Duty, store: &Store<E>, partition: &Rc<Partition>) {
        if partition.is_unloaded() != (duty == Duty::Waking) {
            return;
        }
        if duty == Duty::Waking {
            self.wake_gently(store, partition).await;
        }
        let id = partition.id();
        let topic = || self.mailbox.image().topic_by_id(id.topic).cloned();
        let policy_now = || topic().map(|topic| self.policy(&self.topic_config(&topic)));
        let (Some(topic), Some(policy)) = (topic(), policy_now()) else { return };
        let work = async {
            match duty {
                Duty::Compaction => ("compaction", store.compact(partition, &policy).await),
                Duty::Retention | Duty::Waking => ("retention", store.retain(partition, &policy).await),
            }
        };
        // An operator who takes back a setting must not go on losing records to it.
        let watch = async {
            loop {
                self.env.sleep(POLICY_CHECK).await;
                if policy_now() != Some(policy) {
                    partition.call_off_chore();
                }
            }
        };
        let (chore, outcome) = race(work, watch).await;
        if let Err(error) = outcome {
            let (name, index) = (&topic.name, id.index);
            tracing::error!("{chore} sets partition {index} of {name:?} aside, and will try again: {error}");
        }
    }

    pub(super) async fn wake_gently(&self, store: &Store<E>, partition: &Rc<Partition>) {
        self.env.sleep(WAKING_PAUSE * self.config.shards.into()).await;
        store.wake(partition).await;
    }

    pub(super) fn policy(&self, config: &TopicConfig) -> Policy {
        Policy {
            retention_ms: Some(config.retention_ms).filter(|&ms| config.delete && ms >= 0),
            retention_bytes: u64::try_from(config.retention_bytes).ok().filter(|_| config.delete),
            compaction: (config.compact && self.config.cleaner_enable).then(|| Compaction {
                segment_bytes: config.segment_bytes,
                segment_ms: config.segment_ms,
                delete_retention_ms: config.delete_retention_ms,
                min_lag_ms: config.min_compaction_lag_ms,
                max_lag_ms: config.max_compaction_lag_ms,
                min_dirty_ratio: config.min_cleanable_dirty_ratio,
                table_bytes: self.config_in_force().cleaner_buffer_bytes.unwrap_or(usize::MAX),
            }),
        }
    }
}
