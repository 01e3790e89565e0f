//! Finds the partition that a request means.
//!
//! Every look-up first catches up with the newest image, so a deleted partition is never opened again.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::Shard;
use super::replica::Term;
use crate::config::TopicConfig;
use crate::env::Env;
use crate::log::{self, Appended, Batch, Partition, Refusal, Store};
use crate::metadata::{Image, Topic, name};
use crate::protocol::{LeaderHint, TopicRef};
use crate::replica::Leadership;
use crate::types::{LeaderEpoch, Offset, PartitionId, WireNodeId};

pub(super) struct Routes {
    pub(super) image: Rc<Image>,
    /// The topics of `image` that have been asked for, and whether each is internal.
    topics: HashMap<TopicRef, (Arc<Topic>, bool)>,
}

impl Routes {
    pub(super) fn new(image: Rc<Image>) -> Self {
        Self { image, topics: HashMap::default() }
    }
}

/// A partition that this shard leads, loaded. After any wait, it may no longer: see `term`.
pub(super) struct Led<E: Env> {
    /// The store of the data directory that holds the partition.
    pub(super) store: Rc<Store<E>>,
    pub(super) partition: Rc<Partition>,
    pub(super) term: Term,
    pub(super) epoch: LeaderEpoch,
    pub(super) config: Rc<TopicConfig>,
    /// Whether only the broker writes to the topic.
    pub(super) internal: bool,
}

impl<E: Env> Led<E> {
    pub(super) async fn load(&self) -> Result<(), ResponseError> {
        let loaded = self.store.load(&self.partition).await;
        self.term.check()?;
        loaded.map_err(|_| ResponseError::KafkaStorageError)
    }

    /// Compares the leader epoch that a client believes in, if any, with the real one.
    pub(super) fn check_epoch(self, believed: i32) -> Result<Self, ResponseError> {
        match believed {
            ..0 => Ok(self),
            _ if believed < self.epoch.0 => Err(ResponseError::FencedLeaderEpoch),
            _ if believed > self.epoch.0 => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(self),
        }
    }

    /// The outer error says that it no longer leads, or has too few replicas for a batch that `must_commit`.
    pub(super) fn append(
        &self,
        batch: Batch<'_>,
        now_ms: i64,
        must_commit: bool,
    ) -> Result<Result<Appended, Refusal>, ResponseError> {
        self.term.check()?;
        let replica = &self.term.replica;
        let leading = replica.leading(|leadership| (leadership.epoch(), leadership.is_short()));
        match leading.expect("it leads for the whole term") {
            (_, true) if must_commit => Err(ResponseError::NotEnoughReplicas),
            (epoch, _) => Ok(self.store.append(&self.partition, batch, replica.how_to_append(epoch, now_ms))),
        }
    }

    /// What the store gave, if the partition has been this shard's to serve all along.
    pub(super) fn vouch<T>(&self, outcome: Result<T, log::Error>) -> Result<T, ResponseError> {
        self.term.check()?;
        outcome.map_err(|error| error_code(&error))
    }

    /// The least start offset of the replicas in sync.
    pub(super) fn in_sync_start(&self) -> Result<Offset, ResponseError> {
        self.term.check()?;
        let followers = self.term.replica.leading(Leadership::in_sync_start);
        Ok(followers.expect("it leads for the whole term").min(self.partition.start_offset()))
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

pub(super) fn refusal_code(refusal: &Refusal) -> ResponseError {
    match refusal {
        Refusal::DiskFull | Refusal::TooManyProducers(_) => ResponseError::KafkaStorageError,
        Refusal::Deleted => ResponseError::UnknownTopicOrPartition,
        Refusal::OutOfSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
        Refusal::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
        Refusal::StaleCoordinator { .. } => ResponseError::TransactionCoordinatorFenced,
        Refusal::InTransaction { .. } => ResponseError::InvalidTxnState,
    }
}

fn find<'a>(image: &'a Image, topic: &TopicRef) -> Result<&'a Arc<Topic>, ResponseError> {
    match topic {
        TopicRef::Name(name) => image.topic_by_name(name).ok_or(ResponseError::UnknownTopicOrPartition),
        TopicRef::Id(id) => image.topic_by_id(*id).ok_or(ResponseError::UnknownTopicId),
    }
}

impl<E: Env> Shard<E> {
    /// The settings in force for a topic.
    pub(super) fn topic_config(&self, topic: &Topic) -> TopicConfig {
        self.config_in_force().topic_config(&topic.overrides)
    }

    pub(super) async fn route(&self, topic: &TopicRef, index: i32) -> Result<Led<E>, ResponseError> {
        let led = self.look_up(topic, index)?;
        if !led.partition.is_open() {
            led.load().await?;
        }
        Ok(led)
    }

    /// As `route`, but the partition may have yet to be loaded.
    #[inline]
    pub(super) fn look_up(&self, topic: &TopicRef, index: i32) -> Result<Led<E>, ResponseError> {
        let image_version = self.reconcile();
        let routes = &mut *self.routes.borrow_mut();
        let (topic, internal) = match routes.topics.get(topic) {
            Some(known) => known,
            None => {
                let found = find(&routes.image, topic)?;
                routes.topics.entry(topic.clone()).or_insert((found.clone(), name::is_internal(&found.name)))
            }
        };
        let id = PartitionId { topic: topic.id, index };
        let replica = match self.replicas.get(id) {
            Some(replica) => replica,
            None => {
                let assigned = usize::try_from(index).ok().and_then(|index| topic.partitions.get(index));
                let assigned = assigned.ok_or(ResponseError::UnknownTopicOrPartition)?;
                let is_ours = assigned.leader() == Some((self.config.node_id, self.index));
                let opened = is_ours.then(|| self.open(id, image_version, assigned, &self.settings(topic)));
                opened.flatten().ok_or(ResponseError::NotLeaderOrFollower)?
            }
        };
        let config = replica.config.borrow().clone();
        Ok(Led {
            epoch: replica.leader_epoch().ok_or(ResponseError::NotLeaderOrFollower)?,
            store: self.stores.of(&replica).clone(),
            partition: replica.log.clone(),
            term: replica.term(),
            config,
            internal: *internal,
        })
    }

    /// Where a client that got `error` should go instead, so that it need not ask for metadata (KIP-951).
    #[cold]
    pub(super) fn leader_hint(
        &self,
        listener: &str,
        topic: &TopicRef,
        index: i32,
        error: ResponseError,
    ) -> Option<Box<LeaderHint>> {
        if !matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) {
            return None;
        }
        let image = self.mailbox.image();
        let assigned = find(&image, topic).ok()?.partitions.get(usize::try_from(index).ok()?)?;
        let (broker, shard) = assigned.leader()?;
        let registration = image.broker(broker)?;
        let endpoint = registration.endpoint(listener)?;
        Some(Box::new(LeaderHint {
            node: WireNodeId::new(broker, shard),
            epoch: assigned.leader_epoch,
            host: endpoint.host.clone(),
            port: *endpoint.ports.get(usize::from(shard.0))?,
            rack: registration.rack.clone(),
        }))
    }
}
