//! The metadata at one moment. A clone costs a few reference counts and shares all that stays unchanged.

mod stored;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, Vector};

use super::totals::{Load, Totals};
use super::{
    BrokerState, Partition, PartitionChange, Record, Registration, Replica, Topic, name, settings_bytes,
};
use crate::auth::acl::Acls;
use crate::auth::quota::Quotas;
use crate::auth::users::Users;
use crate::config::BrokerConfig;
use crate::types::{BrokerEpoch, BrokerId, TopicId};

const REMEMBERED_DELETIONS: usize = 100_000;

/// A record does not fit the image, so the two are not from the same log, or one is damaged.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("a metadata record names topic {0}, or a partition of it, which does not exist")]
    Topic(TopicId),
    #[error("a metadata record names broker {0}, which is not registered")]
    Broker(BrokerId),
    #[error("the metadata has topic {0} twice, without partitions, or with a move of replicas that it lacks")]
    Unsound(TopicId),
}

/// A topic before and after. None where it did not exist.
pub(crate) type TopicChange = (Option<Arc<Topic>>, Option<Arc<Topic>>);

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
struct Broker {
    registration: Registration,
    epoch: BrokerEpoch,
    state: BrokerState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    version: u64,
    next_producer_id: i64,
    brokers: OrdMap<BrokerId, Arc<Broker>>,
    broker_settings: Arc<BTreeMap<Option<BrokerId>, BTreeMap<String, String>>>,
    by_id: OrdMap<TopicId, Arc<Topic>>,
    /// Oldest first.
    deleted: Vector<TopicId>,
    acls: Acls,
    users: Users,
    quotas: Quotas,
    // The rest follows from `by_id`. It is kept so that no change has to visit every topic.
    by_name: OrdMap<Arc<str>, Arc<Topic>>,
    /// The topics with a '.' in their name, by collision key. Any other name is its own key.
    dotted: OrdMap<Arc<str>, TopicId>,
    totals: Totals,
    settings_bytes: usize,
}

impl Image {
    /// The number of records replayed since the cluster began.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    pub(crate) fn broker(&self, id: BrokerId) -> Option<&Registration> {
        self.brokers.get(&id).map(|broker| &broker.registration)
    }

    /// In order of id, whatever their state.
    pub(crate) fn brokers(&self) -> impl Iterator<Item = &Registration> {
        self.brokers.values().map(|broker| &broker.registration)
    }

    pub(crate) fn standing(&self, id: BrokerId) -> Option<(BrokerEpoch, BrokerState)> {
        self.brokers.get(&id).map(|broker| (broker.epoch, broker.state))
    }

    pub(crate) fn is_live(&self, id: BrokerId) -> bool {
        matches!(self.standing(id), Some((_, BrokerState::Live)))
    }

    pub(crate) fn has_same_broker_settings(&self, other: &Image) -> bool {
        self.broker_settings == other.broker_settings
    }

    /// What was set at run time for one broker, or for every broker.
    pub(crate) fn broker_settings(&self, broker: Option<BrokerId>) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.broker_settings.get(&broker).unwrap_or(&NONE)
    }

    /// A broker's settings in force, given those that it started with.
    pub(crate) fn config_in_force(&self, started: &BrokerConfig) -> BrokerConfig {
        started.altered(self.broker_settings(Some(started.node_id)), self.broker_settings(None))
    }

    pub(crate) fn topic_by_name(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub(crate) fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// In order of name.
    pub(crate) fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// The topics named `first` or later, in order of name.
    pub(crate) fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.by_name.range::<_, str>((Bound::Included(first), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    /// The topic whose name equals `name` when '.' and '_' count as the same.
    pub(crate) fn colliding_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        let key = name::collision_key(name);
        self.topic_by_name(&key).or_else(|| self.topic_by_id(*self.dotted.get(key.as_str())?))
    }

    /// The topics that differ from those of `older`, in order of id. Skips all that the two share.
    pub(crate) fn changed_since(&self, older: &Image) -> Vec<TopicChange> {
        let changed = older.by_id.diff(&self.by_id).map(|change| match change {
            DiffItem::Add(_, topic) => (None, Some(Arc::clone(topic))),
            DiffItem::Update { old, new } => (Some(Arc::clone(old.1)), Some(Arc::clone(new.1))),
            DiffItem::Remove(_, topic) => (Some(Arc::clone(topic)), None),
        });
        changed.collect()
    }

    /// The topics deleted last. Only their files may be removed: those of a topic that is merely unknown
    /// could mean that the metadata is out of date.
    pub(crate) fn deleted_topics(&self) -> impl Iterator<Item = TopicId> {
        self.deleted.iter().copied()
    }

    pub(crate) fn load_on(&self, shard: Replica) -> Load {
        self.totals.by_shard.get(&shard).copied().unwrap_or_default()
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.totals.partitions
    }

    /// The replicas that all topics but the internal ones have once their moves are complete.
    pub(crate) fn user_replica_count(&self) -> usize {
        self.totals.user_replicas
    }

    /// The length of all topics' overrides together.
    pub(crate) fn settings_bytes(&self) -> usize {
        self.settings_bytes
    }

    pub(crate) fn acls(&self) -> &Acls {
        &self.acls
    }

    pub(crate) fn users(&self) -> &Users {
        &self.users
    }

    pub(crate) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// Applies one record. Live changes and start-up both come through here.
    pub(crate) fn replay(&mut self, record: Record) -> Result<(), Misfit> {
        match record {
            Record::BrokerRegistered(registration, epoch) => {
                let broker = Broker { registration, epoch, state: BrokerState::Fenced };
                self.brokers.insert(broker.registration.id, Arc::new(broker));
            }
            Record::BrokerStateSet(id, state) => {
                Arc::make_mut(self.brokers.get_mut(&id).ok_or(Misfit::Broker(id))?).state = state;
            }
            Record::BrokerUnregistered(id) => {
                self.brokers.remove(&id).ok_or(Misfit::Broker(id))?;
                Arc::make_mut(&mut self.broker_settings).remove(&Some(id));
            }
            Record::PartitionsChanged { topic, changes } => self.change_partitions(topic, changes)?,
            Record::TopicSet(topic) => {
                self.remove(topic.id);
                self.insert(topic)?;
            }
            Record::PartitionsAdded { topic, partitions } => {
                if !partitions.iter().all(Partition::is_sound) {
                    return Err(Misfit::Unsound(topic));
                }
                self.edit(topic, |topic, totals| {
                    partitions.iter().for_each(|partition| totals.add(&topic.name, partition));
                    topic.partitions.extend(partitions);
                })?;
            }
            Record::TopicDeleted(id) => {
                self.remove(id).ok_or(Misfit::Topic(id))?;
                self.deleted.push_back(id);
                if self.deleted.len() > REMEMBERED_DELETIONS {
                    self.deleted.pop_front();
                }
            }
            Record::ProducerIdsIssued { end } => self.next_producer_id = end,
            Record::TopicSettingsSet { topic, mut overrides } => {
                let added_bytes = settings_bytes(&overrides);
                self.edit(topic, |topic, _| std::mem::swap(&mut topic.overrides, &mut overrides))?;
                self.settings_bytes = self.settings_bytes + added_bytes - settings_bytes(&overrides);
            }
            Record::BrokerSettingsSet { broker, settings } => {
                Arc::make_mut(&mut self.broker_settings).insert(broker, settings);
            }
            Record::AclCreated(acl) => self.acls.insert(acl),
            Record::AclDeleted(acl) => self.acls.remove(&acl),
            Record::UserSet(name, user) => self.users.set(&name, user),
            Record::QuotasSet(entity, rates) => self.quotas.set(entity, rates),
        }
        self.version = self.version.wrapping_add(1);
        Ok(())
    }

    fn change_partitions(&mut self, id: TopicId, changes: Vec<PartitionChange>) -> Result<(), Misfit> {
        if !changes.iter().all(PartitionChange::is_sound) {
            return Err(Misfit::Unsound(id));
        }
        self.edit(id, |topic, totals| {
            for change in changes {
                let partition = topic.partitions.get_mut(change.index as usize).ok_or(Misfit::Topic(id))?;
                if change.placement.is_none() {
                    partition.apply(change);
                    continue;
                }
                totals.remove(&topic.name, partition);
                partition.apply(change);
                totals.add(&topic.name, partition);
            }
            Ok(())
        })?
    }

    /// Copies the topic only if another image shares it, which none does while a log is loaded.
    fn edit<T>(
        &mut self,
        id: TopicId,
        change: impl FnOnce(&mut Topic, &mut Totals) -> T,
    ) -> Result<T, Misfit> {
        let topic = self.by_id.get_mut(&id).ok_or(Misfit::Topic(id))?;
        let named = self.by_name.get_mut(topic.name.as_str()).ok_or(Misfit::Topic(id))?;
        // A stand-in, or this image's own second reference would force the copy.
        *named =
            Arc::new(Topic { id, name: String::new(), overrides: BTreeMap::new(), partitions: Vec::new() });
        let outcome = change(Arc::make_mut(topic), &mut self.totals);
        *named = Arc::clone(topic);
        Ok(outcome)
    }

    fn insert(&mut self, topic: Topic) -> Result<(), Misfit> {
        let is_new = !self.by_id.contains_key(&topic.id) && !self.by_name.contains_key(topic.name.as_str());
        if !is_new || topic.partitions.is_empty() || !topic.partitions.iter().all(Partition::is_sound) {
            return Err(Misfit::Unsound(topic.id));
        }
        topic.partitions.iter().for_each(|partition| self.totals.add(&topic.name, partition));
        self.settings_bytes += settings_bytes(&topic.overrides);
        if topic.name.contains('.') {
            self.dotted.insert(name::collision_key(&topic.name).into(), topic.id);
        }
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.as_str().into(), Arc::clone(&topic));
        self.by_id.insert(topic.id, topic);
        Ok(())
    }

    fn remove(&mut self, id: TopicId) -> Option<()> {
        let topic = self.by_id.remove(&id)?;
        self.by_name.remove(topic.name.as_str());
        self.dotted.remove(name::collision_key(&topic.name).as_str());
        self.settings_bytes -= settings_bytes(&topic.overrides);
        topic.partitions.iter().for_each(|partition| self.totals.remove(&topic.name, partition));
        Some(())
    }
}

#[cfg(test)]
mod tests;
