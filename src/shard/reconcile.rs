//! Keeps the shard's replicas in step with the metadata: opens them, gives them their roles, and gives them up.
//!
//! A partition with a single replica is opened only if it has files or is asked for, so an unused one costs nothing.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::Shard;
use super::replica::{Replica, Role};
use super::routes::Routes;
use crate::config::{ThrottledReplicas, TopicConfig};
use crate::env::Env;
use crate::env::wait::Signal;
use crate::metadata::{Image, Partition, Topic};
use crate::replica::{Leadership, Throttles};
use crate::types::PartitionId;

const THROTTLE_LISTS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

#[derive(Default)]
pub(super) struct Replicas {
    pub(super) open: RefCell<HashMap<PartitionId, Rc<Replica>>>,
    /// Those that lead and have followers.
    pub(super) leading: RefCell<BTreeMap<PartitionId, Rc<Replica>>>,
    /// Ours by the metadata, but still held by a shard or being removed.
    pub(super) awaited: RefCell<BTreeSet<PartitionId>>,
    /// No longer ours, and still in their stores.
    pub(super) leaving: RefCell<Vec<Rc<Replica>>>,
    /// No longer this broker's, each with its directory.
    pub(super) unwanted: RefCell<Vec<(PartitionId, usize)>>,
    changes: Cell<u64>,
    /// Notified after each of those, when there is more to do, and when replication stops.
    pub(super) changed: Signal,
}

impl Replicas {
    /// Rises with each change of the metadata, and when partitions are taken over.
    pub(super) fn changes(&self) -> u64 {
        self.changes.get()
    }

    fn note_change(&self) {
        self.changes.update(|count| count + 1);
        self.changed.notify();
    }

    pub(super) fn get(&self, id: PartitionId) -> Option<Rc<Replica>> {
        self.open.borrow().get(&id).cloned()
    }
}

/// A topic's settings, parsed.
pub(super) struct Settings {
    pub(super) config: Rc<TopicConfig>,
    throttled: [ThrottledReplicas; 2],
}

impl<E: Env> Shard<E> {
    /// Catches up with the newest image, and returns its version.
    pub(super) fn reconcile(&self) -> u64 {
        let image = self.mailbox.image();
        if image.version() != self.routes.borrow().image.version() {
            let older = self.routes.replace(Routes::new(image.clone())).image;
            self.follow_changes(&older, &image);
        }
        image.version()
    }

    #[cold]
    fn follow_changes(&self, older: &Image, image: &Image) {
        let has_same_defaults = image.has_same_broker_settings(older);
        let mut changes = image.changed_since(older);
        if !has_same_defaults {
            changes.extend(image.topics().map(|topic| (None, Some(topic.clone()))));
        }
        let is_on_broker = |partition: &Partition| partition.shard_on(self.config.node_id).is_some();
        for (before, after) in changes {
            let Some(topic) = after.as_ref().or(before.as_ref()) else { continue };
            let settings = after.as_ref().map(|topic| self.settings(topic));
            let is_alike = before.as_ref().is_some_and(|before| before.overrides == topic.overrides);
            for index in 0..topic.partitions.len() {
                let [old, new] = [&before, &after].map(|topic| topic.as_ref()?.partitions.get(index));
                if !(is_alike && old == new) && old.into_iter().chain(new).any(is_on_broker) {
                    let id = PartitionId { topic: topic.id, index: index as i32 };
                    self.settle(id, image.version(), new.zip(settings.as_ref()));
                }
            }
        }
        self.replicas.note_change();
        self.coordinator.wake_by(0);
    }

    pub(super) fn settings(&self, topic: &Topic) -> Settings {
        let list = |name| topic.overrides.get(name).map(|list| ThrottledReplicas::parse(list));
        let throttled = THROTTLE_LISTS.map(|name| list(name).unwrap_or_default());
        Settings { config: Rc::new(self.topic_config(topic)), throttled }
    }

    /// As `settle`, by the newest image.
    pub(super) fn settle_anew(&self, ids: impl IntoIterator<Item = PartitionId>) {
        self.reconcile();
        let image = self.routes.borrow().image.clone();
        let ids = Vec::from_iter(ids);
        for ids in ids.chunk_by(|one, next| one.topic == next.topic) {
            let topic = image.topic_by_id(ids[0].topic);
            let settings = topic.map(|topic| self.settings(topic));
            for &id in ids {
                let assigned = topic.and_then(|topic| topic.partitions.get(id.index as usize));
                self.settle(id, image.version(), assigned.zip(settings.as_ref()));
            }
        }
        self.replicas.note_change();
    }

    /// Makes one partition what the metadata says. `now` is `None` if its topic is deleted.
    fn settle(&self, id: PartitionId, image_version: u64, now: Option<(&Partition, &Settings)>) {
        let shard = now.and_then(|(assigned, _)| assigned.shard_on(self.config.node_id));
        if let Some((assigned, settings)) = now.filter(|_| shard == Some(self.index)) {
            match self.replicas.get(id) {
                Some(replica) => self.assign(&replica, assigned, settings),
                None if assigned.replicas.len() > 1 || self.commons.homes().may_have_files(id) => {
                    self.open(id, image_version, assigned, settings);
                }
                None => {}
            }
            return;
        }
        let held = self.replicas.open.borrow_mut().remove(&id);
        match held {
            Some(replica) if now.is_none() => {
                self.set_role(&replica, Role::None(ResponseError::UnknownTopicOrPartition));
                self.stores.of(&replica).delete(id);
                self.commons.homes().forget(id);
            }
            Some(replica) => {
                self.set_role(&replica, Role::None(ResponseError::NotLeaderOrFollower));
                self.replicas.leaving.borrow_mut().push(replica);
            }
            // One shard is enough to look after what no shard has.
            None if shard.is_none() && self.index.0 == 0 => self.remove_if_free(id, image_version),
            None => {}
        }
    }

    pub(super) fn remove_if_free(&self, id: PartitionId, image_version: u64) {
        let directory = self.commons.homes().take_unwanted(id, image_version);
        self.replicas.unwanted.borrow_mut().extend(directory.map(|directory| (id, directory)));
    }

    /// Gives `None` while the partition is held elsewhere. It is then opened as soon as it can be.
    pub(super) fn open(
        &self,
        id: PartitionId,
        image_version: u64,
        assigned: &Partition,
        settings: &Settings,
    ) -> Option<Rc<Replica>> {
        let stores = self.stores.all();
        let (had_files, taken) = {
            let mut homes = self.commons.homes();
            let home = homes.place(id, |at| stores[at].spare_bytes());
            (home.may_have_files, home.take(image_version))
        };
        let Some(directory) = taken else {
            self.replicas.awaited.borrow_mut().insert(id);
            self.replicas.changed.notify();
            return None;
        };
        let store = &stores[directory];
        let log = if had_files { store.partition(id) } else { store.new_partition(id) };
        let replica = Replica::new(log, directory, settings.config.clone());
        self.replicas.open.borrow_mut().insert(id, replica.clone());
        self.assign(&replica, assigned, settings);
        Some(replica)
    }

    fn assign(&self, replica: &Rc<Replica>, assigned: &Partition, settings: &Settings) {
        let (id, me, epoch) = (replica.log.id(), self.config.node_id, assigned.leader_epoch);
        let (min_isr, now) = (settings.config.min_insync_replicas, self.env.now());
        replica.config.replace(settings.config.clone());
        replica.throttles.replace(Throttles::of(id.index, assigned, &settings.throttled).map(Box::new));
        match assigned.leader() {
            None => self.set_role(replica, Role::None(ResponseError::NotLeaderOrFollower)),
            Some(leader) if leader.0 != me => {
                if replica.followed() != Some((leader, epoch)) {
                    self.set_role(replica, Role::Follower(leader, epoch));
                }
            }
            Some(_) => {
                if replica.leader_epoch() == Some(epoch) {
                    replica.lead(|leadership| leadership.update(assigned, min_isr, now));
                    replica.log.wake_all();
                } else {
                    self.set_role(replica, Role::Leader(Leadership::new(me, assigned, min_isr, now)));
                }
                if assigned.replicas.len() > 1 {
                    self.replicas.leading.borrow_mut().insert(id, replica.clone());
                }
            }
        }
    }

    fn set_role(&self, replica: &Rc<Replica>, role: Role) {
        self.replicas.leading.borrow_mut().remove(&replica.log.id());
        self.replication.unfollow(replica);
        replica.assume(role);
        self.replication.follow(replica);
    }

    /// Opens what the first image gives this shard, and removes the files of what was taken away meanwhile.
    pub(super) fn take_stock(&self) {
        let image = self.mailbox.image();
        self.reconcile();
        if self.index.0 != 0 {
            return;
        }
        let deleted = BTreeSet::from_iter(image.deleted_topics());
        let is_known = |id: &PartitionId| match image.topic_by_id(id.topic) {
            Some(topic) => (id.index as usize) < topic.partitions.len(),
            None => deleted.contains(&id.topic),
        };
        let found = self.commons.homes().all();
        self.settle_anew(found.into_iter().filter(is_known));
    }

    /// Waits until `is_ready`, which a change of the metadata may bring. False once replication stops.
    pub(super) async fn has_work(&self, is_ready: impl Fn() -> bool) -> bool {
        self.replicas.changed.wait_until(|| self.replication.is_stopping() || is_ready()).await;
        !self.replication.is_stopping()
    }
}
