//! Topics and their partitions, as Metadata gives them and as requests name them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{self, TopicName};

use super::error::check;
use super::{Error, Result, topic_name};
use crate::types::TopicId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicPartition {
    pub(crate) topic: String,
    pub(crate) index: i32,
}

impl TopicPartition {
    pub(crate) fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic {:?}", self.index, self.topic)
    }
}

/// An offset for each of some partitions.
pub(crate) type Offsets = BTreeMap<TopicPartition, i64>;

pub(crate) struct Topic {
    pub(crate) name: String,
    /// Brokers before Kafka 2.8 give none.
    pub(crate) id: Option<TopicId>,
    pub(crate) internal: bool,
    /// In order of their index.
    pub(crate) partitions: Vec<Partition>,
}

pub(crate) struct Partition {
    pub(crate) index: i32,
    /// A node id: see [`Client::broker_of`](super::Client::broker_of).
    pub(crate) leader: Option<i32>,
    pub(crate) replicas: Vec<i32>,
    pub(crate) isr: Vec<i32>,
}

impl Topic {
    pub(crate) fn all_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.partitions.iter().map(|partition| TopicPartition::new(&self.name, partition.index))
    }

    pub(crate) fn led_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        let led = self.partitions.iter().filter(|partition| partition.leader.is_some());
        led.map(|partition| TopicPartition::new(&self.name, partition.index))
    }

    pub(crate) fn partition(&self, index: i32) -> Result<TopicPartition> {
        let (name, count) = (&self.name, self.partitions.len() as i32);
        if !(0..count).contains(&index) {
            return Err(Error::Missing(format!(
                "topic {name:?} has no partition {index}: its last is {}",
                count - 1
            )));
        }
        Ok(TopicPartition::new(name, index))
    }

    /// The given partitions, each once and in order, or all if none is given.
    pub(crate) fn select(&self, indexes: &[i32]) -> Result<Vec<TopicPartition>> {
        let selected = BTreeSet::from_iter(indexes).into_iter().map(|&index| self.partition(index));
        if indexes.is_empty() { Ok(self.all_partitions().collect()) } else { selected.collect() }
    }

    pub(super) fn read(topic: MetadataResponseTopic) -> Result<Topic> {
        let name = topic.name.map(|name| name.to_string()).unwrap_or_default();
        if topic.error_code == ResponseError::UnknownTopicOrPartition.code() {
            return Err(Error::missing_topic(&name));
        }
        let rule = crate::metadata::name::check(&name).err();
        check(topic.error_code, rule.as_deref(), format_args!("use topic {name:?}"))?;
        let ids = |ids: Vec<messages::BrokerId>| ids.into_iter().map(|id| id.0).collect();
        let partitions = topic.partitions.into_iter().map(|partition| Partition {
            index: partition.partition_index,
            leader: Some(partition.leader_id.0).filter(|id| *id >= 0),
            replicas: ids(partition.replica_nodes),
            isr: ids(partition.isr_nodes),
        });
        let mut partitions: Vec<Partition> = partitions.collect();
        if partitions.is_empty() {
            return Err(Error::refused(
                format_args!("use topic {name:?}"),
                ResponseError::LeaderNotAvailable,
                None,
            ));
        }
        partitions.sort_by_key(|partition| partition.index);
        let id = Some(topic.topic_id).filter(|id| !id.is_nil()).map(TopicId::from);
        Ok(Topic { name, id, internal: topic.is_internal, partitions })
    }
}

/// Nests per-partition parts of a request under their topics. Neighbours of one topic share an entry.
pub(super) fn by_topic<'a, P, T>(
    parts: impl IntoIterator<Item = (&'a TopicPartition, P)>,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let mut runs: Vec<(&str, Vec<P>)> = Vec::new();
    for (partition, part) in parts {
        match runs.last_mut() {
            Some((name, parts)) if *name == partition.topic => parts.push(part),
            _ => runs.push((&partition.topic, vec![part])),
        }
    }
    runs.into_iter().map(|(name, parts)| topic(topic_name(name), parts)).collect()
}
