//! Runs the groups of the `__consumer_offsets` partitions that this shard leads.
//!
//! A request finds its group's partition, which is loaded if need be (`load`), and runs an operation on it
//! (`host`). Its reply then waits until all that the partition has been given is committed. One task keeps the
//! deadlines of all groups.

mod host;
mod load;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use kafka_protocol::ResponseError;

use super::Shard;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::group;
use crate::metadata::name::OFFSETS_TOPIC;
use crate::protocol::TopicRef;
pub(super) use host::{Host, Written};
use host::{Slot, for_members};

/// The timer looks at the groups at least this often.
const LONGEST_SLEEP_MS: i64 = 3_600_000;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Coordinator {
    /// By partition index.
    slots: RefCell<BTreeMap<i32, Rc<Slot>>>,
    used_bytes: Cell<usize>,
    /// When the timer next fires. Lowering it takes a notification of `changed`.
    wake_ms: Cell<i64>,
    changed: Signal,
    stopping: Cell<bool>,
    quiet_until: Cell<Duration>,
}

impl Coordinator {
    /// Has the timer look at the groups, and at the metadata, no later than `at_ms`.
    pub(super) fn wake_by(&self, at_ms: i64) {
        if at_ms < self.wake_ms.get() {
            self.wake_ms.set(at_ms);
            self.changed.notify();
        }
    }

    /// Forgets the groups of the partitions that the shard no longer leads.
    fn unload_lost(&self) {
        for (_, slot) in self.slots.borrow_mut().extract_if(.., |_, slot| !slot.term.holds()) {
            self.used_bytes.update(|used| used - slot.unload());
        }
    }

    /// Makes `Shard::coordinate` return.
    pub(super) fn stop(&self) {
        self.stopping.set(true);
        self.changed.notify();
    }
}

impl<E: Env> Shard<E> {
    /// The partition that holds a group, if this shard leads it.
    pub(super) async fn host_of(&self, group: &str) -> Result<Host<'_, E>, ResponseError> {
        let partitions =
            self.mailbox.image().topic_by_name(OFFSETS_TOPIC).map(|topic| topic.partitions.len());
        self.host(group::partition_for(group, partitions.ok_or(ResponseError::NotCoordinator)?)).await
    }

    pub(super) async fn host(&self, index: i32) -> Result<Host<'_, E>, ResponseError> {
        let led = self.route(&TopicRef::Name(OFFSETS_TOPIC.into()), index).await.map_err(for_members)?;
        let known =
            self.coordinator.slots.borrow().get(&index).filter(|slot| slot.term.is(&led.term)).cloned();
        let slot = known.unwrap_or_else(|| {
            self.coordinator.unload_lost();
            let slot = Rc::new(Slot::new(led.term.clone()));
            self.coordinator.slots.borrow_mut().insert(index, slot.clone());
            slot
        });
        let host = Host { shard: self, led, slot };
        if !host.is_loaded() {
            Box::pin(host.load(index)).await?;
        }
        Ok(host)
    }

    /// The partitions of the offsets topic that this shard leads.
    pub(super) fn hosted_partitions(&self) -> Vec<i32> {
        let image = self.mailbox.image();
        let partitions = image.topic_by_name(OFFSETS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
        let led = (0..)
            .zip(partitions)
            .filter(|(_, partition)| partition.leader() == Some((self.config.node_id, self.index)));
        led.map(|(index, _)| index).collect()
    }

    /// Loads the groups of each partition that the shard comes to lead, and keeps their deadlines until
    /// `Coordinator::stop`.
    pub(super) async fn coordinate(&self) {
        let is_stopping = || self.coordinator.stopping.get();
        let load_all = async {
            while !is_stopping() {
                let seen = self.replicas.changes();
                for index in self.hosted_partitions().into_iter().take_while(|_| !is_stopping()) {
                    // A failure has been logged, and the next request tries again.
                    let _ = self.host(index).await;
                }
                let changed = self.replicas.changed.wait_until(|| self.replicas.changes() != seen);
                race(changed, self.coordinator.changed.wait_until(is_stopping)).await;
            }
        };
        join(load_all, self.keep_deadlines()).await;
    }

    async fn keep_deadlines(&self) {
        let (coordinator, mut image) = (&self.coordinator, self.mailbox.image());
        while !coordinator.stopping.get() {
            coordinator.wake_ms.set(self.now_ms() + LONGEST_SLEEP_MS);
            let older = std::mem::replace(&mut image, self.mailbox.image());
            let lost_topics = !image.removed_since(&older).is_empty();
            drop(older);
            coordinator.unload_lost();
            let slots = coordinator.slots.borrow().clone();
            for (index, slot) in slots {
                if lost_topics {
                    slot.note_topic_deletion();
                }
                match slot.deadline_ms() {
                    at_ms if at_ms > self.now_ms() => coordinator.wake_by(at_ms),
                    _ => self.host(index).await.iter().for_each(Host::tick),
                }
                self.env.yield_if_needed().await;
            }
            let wake_ms = coordinator.wake_ms.get();
            let woken = coordinator
                .changed
                .wait_until(|| coordinator.wake_ms.get() < wake_ms || coordinator.stopping.get());
            race(woken, self.env.sleep_until(Duration::from_millis(wake_ms.max(0) as u64))).await;
        }
    }

    fn now_ms(&self) -> i64 {
        self.env.now().as_millis() as i64
    }

    /// Tells the operator about a refusal whose error code cannot tell the client why.
    pub(super) fn warn_of_group_limit(&self, group: &str) {
        if self.env.now() >= self.coordinator.quiet_until.get() {
            self.coordinator.quiet_until.set(self.env.now() + WARNING_INTERVAL);
            let (used, limit) = (self.coordinator.used_bytes.get(), self.budget.group_bytes);
            tracing::warn!(
                "group {group:?} is refused for its size. The shard's groups take {used} of {limit} bytes: if that is \
                 nearly all, raise `memory` or delete groups, and otherwise see group.max.size"
            );
        }
    }
}
