//! Finds the partition that a request means, and keeps the shard's storage in step with the metadata.
//!
//! Every look-up first catches up with the newest image, so a deleted partition is never opened again.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::Shard;
use crate::config::TopicConfig;
use crate::env::Env;
use crate::log::{self, Partition, Store};
use crate::metadata::{Image, Topic, name};
use crate::protocol::TopicRef;
use crate::types::{LeaderEpoch, PartitionId};

pub(super) struct Routes {
    image: Rc<Image>,
    /// The topics of `image` that have been asked for, with their settings parsed.
    topics: HashMap<TopicRef, (Arc<Topic>, TopicConfig)>,
}

impl Routes {
    pub(super) fn new(image: Rc<Image>) -> Self {
        Self { image, topics: HashMap::default() }
    }
}

/// A partition that this shard leads, loaded.
pub(super) struct Led<E: Env> {
    /// The store of the data directory that holds the partition.
    pub(super) store: Rc<Store<E>>,
    pub(super) partition: Rc<Partition>,
    pub(super) epoch: LeaderEpoch,
    pub(super) config: TopicConfig,
    /// Whether only the broker writes to the topic.
    pub(super) internal: bool,
}

impl<E: Env> Led<E> {
    /// Compares the leader epoch that a client believes in, if any, with the real one.
    pub(super) fn check_epoch(self, believed: i32) -> Result<Self, ResponseError> {
        match believed {
            ..0 => Ok(self),
            _ if believed < self.epoch.0 => Err(ResponseError::FencedLeaderEpoch),
            _ if believed > self.epoch.0 => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(self),
        }
    }
}

pub(super) fn error_code(error: &log::Error) -> ResponseError {
    match error {
        log::Error::Deleted => ResponseError::UnknownTopicOrPartition,
        log::Error::Damaged(_) => ResponseError::CorruptMessage,
        log::Error::OutOfRange => ResponseError::OffsetOutOfRange,
        log::Error::Exhausted(_) | log::Error::Io(_) | log::Error::Stopping => {
            ResponseError::KafkaStorageError
        }
    }
}

impl<E: Env> Shard<E> {
    /// Deletes what the newest image no longer has, and returns that image's version.
    pub(super) fn reconcile(&self) -> u64 {
        let (image, mut routes) = (self.mailbox.image(), self.routes.borrow_mut());
        if image.version() != routes.image.version() {
            for topic in image.removed_since(&routes.image) {
                for (index, partition) in (0..).zip(&topic.partitions) {
                    if partition.leader() == Some((self.config.node_id, self.index)) {
                        self.stores.delete(PartitionId { topic: topic.id, index });
                    }
                }
            }
            *routes = Routes::new(image);
        }
        routes.image.version()
    }

    /// The settings in force for a topic.
    pub(super) fn topic_config(&self, topic: &Topic) -> TopicConfig {
        self.config_in_force().topic_config(&topic.overrides)
    }

    pub(super) async fn route(&self, topic: &TopicRef, index: i32) -> Result<Led<E>, ResponseError> {
        let led = self.look_up(topic, index)?;
        match led.store.load(&led.partition).await {
            Ok(()) => Ok(led),
            Err(log::Error::Deleted) => Err(ResponseError::UnknownTopicOrPartition),
            Err(_) => Err(ResponseError::KafkaStorageError),
        }
    }

    fn look_up(&self, topic: &TopicRef, index: i32) -> Result<Led<E>, ResponseError> {
        self.reconcile();
        let routes = &mut *self.routes.borrow_mut();
        let (topic, config) = match routes.topics.get(topic) {
            Some(known) => known,
            None => {
                let found = match topic {
                    TopicRef::Name(name) => {
                        routes.image.topic_by_name(name).ok_or(ResponseError::UnknownTopicOrPartition)
                    }
                    TopicRef::Id(id) => routes.image.topic_by_id(*id).ok_or(ResponseError::UnknownTopicId),
                }?;
                let config = self.topic_config(found);
                routes.topics.entry(topic.clone()).or_insert((found.clone(), config))
            }
        };
        let assigned = usize::try_from(index).ok().and_then(|index| topic.partitions.get(index));
        let assigned = assigned.ok_or(ResponseError::UnknownTopicOrPartition)?;
        if assigned.leader() != Some((self.config.node_id, self.index)) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        let id = PartitionId { topic: topic.id, index };
        let internal = name::is_internal(&topic.name);
        let store = self.stores.place(id).clone();
        Ok(Led {
            partition: store.partition(id),
            store,
            epoch: assigned.leader_epoch,
            config: *config,
            internal,
        })
    }
}
