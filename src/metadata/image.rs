//! The metadata at one moment. A clone costs a few reference counts and shares all that stays unchanged.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Bound;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, Vector};

use super::{Partition, Record, Registration, Replica, Topic, name, settings_bytes};
use crate::config::BrokerConfig;
use crate::types::{BrokerId, TopicId};

const REMEMBERED_DELETIONS: usize = 100_000;

/// A record named a topic that the image lacks, so the two are not from the same log.
#[derive(Debug, thiserror::Error)]
#[error("a metadata record names topic {0}, which does not exist")]
pub(crate) struct UnknownTopic(TopicId);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    version: u64,
    next_producer_id: i64,
    brokers: OrdMap<BrokerId, Arc<Registration>>,
    broker_settings: Arc<BTreeMap<Option<BrokerId>, BTreeMap<String, String>>>,
    by_id: OrdMap<TopicId, Arc<Topic>>,
    /// Oldest first.
    deleted: Vector<TopicId>,
    // The rest follows from `by_id`. It is kept so that no change has to visit every topic.
    by_name: OrdMap<Arc<str>, Arc<Topic>>,
    /// The topics with a '.' in their name, by collision key. Any other name is its own key.
    dotted: OrdMap<Arc<str>, TopicId>,
    replicas_by_shard: OrdMap<Replica, usize>,
    partition_count: usize,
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
        self.brokers.get(&id).map(Arc::as_ref)
    }

    /// In order of id.
    pub(crate) fn brokers(&self) -> impl Iterator<Item = &Registration> {
        self.brokers.values().map(Arc::as_ref)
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

    /// The topics that `older` has and this image lacks. Skips all that the two share.
    pub(crate) fn removed_since(&self, older: &Image) -> Vec<Arc<Topic>> {
        let removed = older.by_id.diff(&self.by_id).filter_map(|change| match change {
            DiffItem::Remove(_, topic) => Some(Arc::clone(topic)),
            DiffItem::Add(..) | DiffItem::Update { .. } => None,
        });
        removed.collect()
    }

    /// The topics deleted last. Only their files may be removed: those of a topic that is merely unknown
    /// could mean that the metadata is out of date.
    pub(crate) fn deleted_topics(&self) -> impl Iterator<Item = TopicId> {
        self.deleted.iter().copied()
    }

    pub(crate) fn replicas_on(&self, shard: Replica) -> usize {
        self.replicas_by_shard.get(&shard).copied().unwrap_or(0)
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The replicas of all topics but the internal ones.
    pub(crate) fn user_replica_count(&self) -> usize {
        let internal = name::INTERNAL.iter().filter_map(|name| self.topic_by_name(name));
        let internal: usize = internal.map(|topic| topic.partitions.len() * topic.replication_factor()).sum();
        self.replicas_by_shard.values().sum::<usize>() - internal
    }

    /// The length of all topics' overrides together.
    pub(crate) fn settings_bytes(&self) -> usize {
        self.settings_bytes
    }

    /// Applies one record. Live changes and start-up both come through here.
    pub(crate) fn replay(&mut self, record: Record) -> Result<(), UnknownTopic> {
        match record {
            Record::BrokerRegistered(registration) => {
                self.raise_leader_epochs(registration.id)?;
                self.brokers.insert(registration.id, Arc::new(registration));
            }
            Record::TopicSet(topic) => {
                self.remove(topic.id);
                self.insert(topic);
            }
            Record::PartitionsAdded { topic, partitions } => {
                self.count_in(&partitions);
                self.edit(topic, |topic| topic.partitions.extend(partitions))?;
            }
            Record::TopicDeleted(id) => {
                self.remove(id).ok_or(UnknownTopic(id))?;
                self.deleted.push_back(id);
                if self.deleted.len() > REMEMBERED_DELETIONS {
                    self.deleted.pop_front();
                }
            }
            Record::ProducerIdsIssued { end } => self.next_producer_id = end,
            Record::TopicSettingsSet { topic, mut overrides } => {
                let added_bytes = settings_bytes(&overrides);
                self.edit(topic, |topic| std::mem::swap(&mut topic.overrides, &mut overrides))?;
                self.settings_bytes = self.settings_bytes + added_bytes - settings_bytes(&overrides);
            }
            Record::BrokerSettingsSet { broker, settings } => {
                Arc::make_mut(&mut self.broker_settings).insert(broker, settings);
            }
        }
        self.version += 1;
        Ok(())
    }

    fn raise_leader_epochs(&mut self, broker: BrokerId) -> Result<(), UnknownTopic> {
        let ids: Vec<TopicId> = self.by_id.keys().copied().collect();
        ids.into_iter().try_for_each(|id| {
            self.edit(id, |topic| {
                let led = topic.partitions.iter_mut().filter(|partition| partition.leader_broker == broker);
                led.for_each(|partition| partition.leader_epoch.0 += 1);
            })
        })
    }

    /// Copies the topic only if another image shares it, which none does while a log is loaded.
    fn edit(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) -> Result<(), UnknownTopic> {
        let topic = self.by_id.get_mut(&id).ok_or(UnknownTopic(id))?;
        self.by_name.remove(topic.name.as_str());
        change(Arc::make_mut(topic));
        self.by_name.insert(topic.name.as_str().into(), Arc::clone(topic));
        Ok(())
    }

    fn insert(&mut self, topic: Topic) {
        self.count_in(&topic.partitions);
        self.settings_bytes += settings_bytes(&topic.overrides);
        if topic.name.contains('.') {
            self.dotted.insert(name::collision_key(&topic.name).into(), topic.id);
        }
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.as_str().into(), Arc::clone(&topic));
        self.by_id.insert(topic.id, topic);
    }

    fn remove(&mut self, id: TopicId) -> Option<()> {
        let topic = self.by_id.remove(&id)?;
        self.by_name.remove(topic.name.as_str());
        self.dotted.remove(name::collision_key(&topic.name).as_str());
        self.settings_bytes -= settings_bytes(&topic.overrides);
        self.count_out(&topic.partitions);
        Some(())
    }

    fn count_in(&mut self, partitions: &[Partition]) {
        self.partition_count += partitions.len();
        for &replica in partitions.iter().flat_map(|partition| &partition.replicas) {
            *self.replicas_by_shard.entry(replica).or_default() += 1;
        }
    }

    fn count_out(&mut self, partitions: &[Partition]) {
        self.partition_count -= partitions.len();
        for &replica in partitions.iter().flat_map(|partition| &partition.replicas) {
            match self.replicas_on(replica) - 1 {
                0 => self.replicas_by_shard.remove(&replica),
                left => self.replicas_by_shard.insert(replica, left),
            };
        }
    }
}

impl BorshSerialize for Image {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        let brokers: Vec<&Registration> = self.brokers().collect();
        let topics: Vec<&Topic> = self.topics().map(Arc::as_ref).collect();
        let deleted: Vec<TopicId> = self.deleted_topics().collect();
        (self.version, self.next_producer_id, brokers, topics, &*self.broker_settings, deleted)
            .serialize(writer)
    }
}

impl BorshDeserialize for Image {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (version, next_producer_id, brokers, topics, settings, deleted) =
            <(u64, i64, Vec<Registration>, Vec<Topic>, _, Vec<TopicId>)>::deserialize_reader(reader)?;
        let brokers = brokers.into_iter().map(|broker| (broker.id, Arc::new(broker))).collect();
        let (broker_settings, deleted) = (Arc::new(settings), deleted.into());
        let mut image =
            Self { version, next_producer_id, brokers, broker_settings, deleted, ..Self::default() };
        topics.into_iter().for_each(|topic| image.insert(topic));
        Ok(image)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::ShardIndex;

    fn id(number: u128) -> TopicId {
        TopicId(number.to_be_bytes())
    }

    fn partition(shard: u16) -> Partition {
        Partition::new([(BrokerId(1), ShardIndex(shard))].into())
    }

    fn create(image: &mut Image, number: u128, name: &str) {
        let overrides = [("segment.ms".to_owned(), "1000".to_owned())].into();
        let topic =
            Topic { id: id(number), name: name.to_owned(), overrides, partitions: vec![partition(0)] };
        image.replay(Record::TopicSet(topic)).unwrap();
    }

    #[test]
    fn an_older_image_is_untouched_by_later_records() {
        let mut image = Image::default();
        create(&mut image, 1, "a");
        let older = image.clone();
        image.replay(Record::PartitionsAdded { topic: id(1), partitions: vec![partition(1)] }).unwrap();
        assert_eq!(older.topic_by_name("a").unwrap().partitions.len(), 1);
        assert_eq!(image.topic_by_name("a").unwrap().partitions.len(), 2);
        assert_eq!(image.topic_by_id(id(1)), image.topic_by_name("a"));
        assert!(image.version() > older.version());
    }

    #[test]
    fn removed_since_finds_a_topic_whose_name_was_used_again_and_no_changed_one() {
        let mut image = Image::default();
        (0..1000).for_each(|number| create(&mut image, number, &format!("t{number}")));
        let older = image.clone();
        image.replay(Record::TopicDeleted(id(500))).unwrap();
        create(&mut image, 5000, "t500");
        image.replay(Record::PartitionsAdded { topic: id(7), partitions: vec![partition(1)] }).unwrap();
        let removed: Vec<TopicId> = image.removed_since(&older).iter().map(|topic| topic.id).collect();
        assert_eq!(removed, [id(500)]);
    }

    #[test]
    fn an_image_rebuilt_from_its_encoding_has_the_same_indexes_and_totals() {
        let mut image = Image::default();
        create(&mut image, 1, "a.b");
        create(&mut image, 2, "c.d");
        image.replay(Record::PartitionsAdded { topic: id(2), partitions: vec![partition(3)] }).unwrap();
        image.replay(Record::TopicDeleted(id(2))).unwrap();
        image.replay(Record::ProducerIdsIssued { end: 2000 }).unwrap();
        let settings = BTreeMap::from([("a".to_owned(), "b".to_owned())]);
        image.replay(Record::TopicSettingsSet { topic: id(1), overrides: settings.clone() }).unwrap();
        image.replay(Record::BrokerSettingsSet { broker: None, settings }).unwrap();
        let broker = Registration { id: BrokerId(1), rack: None, shards: 4, endpoints: vec![] };
        image.replay(Record::BrokerRegistered(broker)).unwrap();
        assert_eq!(borsh::from_slice::<Image>(&borsh::to_vec(&image).unwrap()).unwrap(), image);
    }

    #[test]
    fn a_record_for_a_missing_topic_is_an_error() {
        assert!(Image::default().replay(Record::TopicDeleted(id(1))).is_err());
    }
}
