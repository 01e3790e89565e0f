//! Runs the `groups` of the `__consumer_offsets` partitions that this shard leads, and the `transactions` of its
//! `__transaction_state` partitions. Each partition has a state `machine` in a `slot`.
//!
//! A request finds its partition, which is loaded if need be (`load`), and runs an operation on it (`host`). Its
//! reply then waits until all that the partition has been given is committed. One task keeps all deadlines, and
//! another sees decided transactions to their end (`markers`).

mod groups;
mod host;
mod load;
mod machine;
mod markers;
mod slot;
mod transactions;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join3;
use kafka_protocol::ResponseError;

use super::Shard;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::group::Groups;
use crate::metadata::name;
use crate::protocol::TopicRef;
use crate::txn::Transactions;
use host::for_clients;
pub(super) use host::{Host, Written};
use machine::Machine;
use slot::Slots;

/// The timer looks at the machines at least this often.
const LONGEST_SLEEP_MS: i64 = 3_600_000;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Coordinator {
    groups: Slots<Groups>,
    transactions: Slots<Transactions>,
    decided: markers::Queue,
    /// When the timer next fires. Lowering it takes a notification of `changed`.
    wake_ms: Cell<i64>,
    changed: Signal,
    stopping: Cell<bool>,
    markers_stopped: Cell<bool>,
    quiet_until: Cell<Duration>,
}

impl Coordinator {
    /// Has the timer look at the machines, and at the metadata, no later than `at_ms`.
    pub(super) fn wake_by(&self, at_ms: i64) {
        if at_ms < self.wake_ms.get() {
            self.wake_ms.set(at_ms);
            self.changed.notify();
        }
    }

    /// The memory of the groups, and that of the transactions.
    pub(super) fn used_bytes(&self) -> (usize, usize) {
        (self.groups.used_bytes.get(), self.transactions.used_bytes.get())
    }

    /// Makes `Shard::coordinate` return.
    pub(super) fn stop(&self) {
        self.stopping.set(true);
        self.changed.notify();
        self.decided.changed.notify();
    }
}

impl<E: Env> Shard<E> {
    /// The partition that holds a group or a transactional id.
    fn index_of(&self, topic: &str, key: &str) -> Result<i32, ResponseError> {
        let partitions = self.mailbox.image().topic_by_name(topic).map(|topic| topic.partitions.len());
        Ok(name::partition_for(key, partitions.ok_or(ResponseError::NotCoordinator)?))
    }

    async fn host_by_index<M: Machine>(&self, index: i32) -> Result<Host<'_, E, M>, ResponseError> {
        let led = self.route(&TopicRef::Name(M::TOPIC.into()), index).await.map_err(for_clients)?;
        let slot = M::slots(&self.coordinator).open(index, &led.term);
        let host = Host { shard: self, led, slot };
        if !host.is_loaded() {
            Box::pin(host.load()).await?;
        }
        Ok(host)
    }

    /// The partitions of a topic that this shard leads.
    pub(super) fn led_partitions(&self, topic: &str) -> Vec<i32> {
        let image = self.mailbox.image();
        let partitions = image.topic_by_name(topic).into_iter().flat_map(|topic| &topic.partitions);
        let led = (0..)
            .zip(partitions)
            .filter(|(_, partition)| partition.leader() == Some((self.config.node_id, self.index)));
        led.map(|(index, _)| index).collect()
    }

    /// Does all that no request waits for, until `Coordinator::stop`.
    pub(super) async fn coordinate(self: &Rc<Self>) {
        // In a task of its own, since every transaction wakes it several times.
        let shard = self.clone();
        self.env.spawn(async move {
            shard.end_transactions().await;
            shard.coordinator.markers_stopped.set(true);
            shard.coordinator.changed.notify();
        });
        join3(self.keep_loaded::<Groups>(), self.keep_loaded::<Transactions>(), self.keep_deadlines()).await;
        self.coordinator.changed.wait_until(|| self.coordinator.markers_stopped.get()).await;
    }

    /// Loads each partition that the shard comes to lead.
    async fn keep_loaded<M: Machine>(&self) {
        let is_stopping = || self.coordinator.stopping.get();
        while !is_stopping() {
            let (seen, mut rest_ms) = (self.replicas.changes(), LONGEST_SLEEP_MS);
            for index in self.led_partitions(M::TOPIC).into_iter().take_while(|_| !is_stopping()) {
                // The cause has been logged. An open transaction must time out even if no request comes.
                if self.host_by_index::<M>(index).await.is_err() {
                    rest_ms = load::RETRY_MS;
                }
            }
            let changed = self.replicas.changed.wait_until(|| self.replicas.changes() != seen);
            let woken = race(changed, self.coordinator.changed.wait_until(is_stopping));
            race(woken, self.env.sleep(Duration::from_millis(rest_ms as u64))).await;
        }
    }

    async fn keep_deadlines(&self) {
        let (coordinator, mut image) = (&self.coordinator, self.mailbox.image());
        while !coordinator.stopping.get() {
            coordinator.wake_ms.set(self.now_ms() + LONGEST_SLEEP_MS);
            let older = std::mem::replace(&mut image, self.mailbox.image());
            let lost_topics = image.changed_since(&older).iter().any(|(_, after)| after.is_none());
            drop(older);
            self.tick_due::<Groups>(lost_topics).await;
            self.tick_due::<Transactions>(lost_topics).await;
            let wake_ms = coordinator.wake_ms.get();
            let woken = coordinator
                .changed
                .wait_until(|| coordinator.wake_ms.get() < wake_ms || coordinator.stopping.get());
            race(woken, self.env.sleep_until(Duration::from_millis(wake_ms.max(0) as u64))).await;
        }
    }

    async fn tick_due<M: Machine>(&self, lost_topics: bool) {
        let slots = M::slots(&self.coordinator);
        slots.unload_lost();
        let led = slots.led.borrow().clone();
        for (index, slot) in led {
            if lost_topics {
                slot.note_topic_deletion();
            }
            match slot.deadline_ms() {
                at_ms if at_ms > self.now_ms() => self.coordinator.wake_by(at_ms),
                _ => match self.host_by_index::<M>(index).await {
                    Ok(host) => host.tick(),
                    Err(_) => self.coordinator.wake_by(self.now_ms() + load::RETRY_MS),
                },
            }
            self.env.yield_if_needed().await;
        }
    }

    fn now_ms(&self) -> i64 {
        self.env.now().as_millis() as i64
    }

    /// Tells the operator what no error code can tell the client, unless it has just been told something.
    fn warn_at_times(&self, warning: std::fmt::Arguments<'_>) {
        if self.env.now() >= self.coordinator.quiet_until.get() {
            self.coordinator.quiet_until.set(self.env.now() + WARNING_INTERVAL);
            tracing::warn!("{warning}");
        }
    }
}
