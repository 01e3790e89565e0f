//! What the handlers of metadata and admin requests share.

use std::cell::RefCell;
use std::hash::Hash;
use std::ops::Range;

use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::mutations::Mutations;
use crate::auth::acl::{Operation, ResourceType};
use crate::config::BrokerConfig;
use crate::controller::{Command, Outcome, Refusal, Reply, Resource};
use crate::mailbox::Mailbox;
use crate::metadata::{Image, Partition, name};
use crate::shard::rights::Rights;
use crate::types::{BrokerId, ProducerId, WireNodeId};

/// The topics that one request may create, grow, alter or delete.
pub(super) const MAX_TOPICS_PER_CHANGE: usize = 10_000;
/// The partitions of one command. A request with more takes several.
const MAX_PARTITIONS_PER_COMMAND: usize = MAX_TOPICS_PER_CHANGE;

// What a request about settings calls the types of resources.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

pub(crate) struct Admin<'a> {
    /// As it was in force when the request began.
    pub(crate) config: &'a BrokerConfig,
    pub(crate) cluster_id: &'a str,
    /// The name of the listener on which the request arrived.
    pub(crate) listener: &'a str,
    pub(crate) mailbox: &'a Mailbox,
    pub(crate) producer_ids: &'a ProducerIds,
    pub(crate) rights: Rights<'a>,
    pub(crate) mutations: Mutations,
}

/// What is left of one shard's block of producer ids, which the controller has durably set aside. A restart gives
/// up the rest of the block, so no id is ever used twice.
#[derive(Default)]
pub(crate) struct ProducerIds(RefCell<Range<i64>>);

impl ProducerIds {
    pub(crate) async fn next(&self, mailbox: &Mailbox) -> Result<ProducerId, ResponseError> {
        loop {
            if let Some(id) = self.0.borrow_mut().next() {
                return Ok(ProducerId(id));
            }
            let block = mailbox.call(Command::AllocateProducerIds).await.into_producer_ids();
            // Producers wait and ask again after this error.
            self.0.replace(block.map_err(|_| ResponseError::CoordinatorLoadInProgress)?);
        }
    }
}

impl Admin<'_> {
    /// Where clients send admin requests. Any broker passes them on, so it is this one while it is live.
    pub(super) fn controller_id(&self, image: &Image) -> messages::BrokerId {
        let reachable = image.brokers().filter(|broker| broker.endpoint(self.listener).is_some());
        let mut candidates = std::iter::once(self.config.node_id).chain(reachable.map(|broker| broker.id));
        candidates.find(|&id| image.is_live(id)).map_or(-1, |id| id.0).into()
    }

    /// Sends the controller one command for the topics that are not refused already, and gives every topic
    /// its outcome, in the same order.
    pub(super) async fn change_topics<K, T>(
        &self,
        topics: Vec<(K, Result<T, Refusal>)>,
        command: impl FnOnce(Vec<T>) -> Command,
    ) -> Vec<(K, Outcome)> {
        self.change(topics, command, Reply::into_topics).await
    }

    /// As `change_topics`, for any command whose reply `split` turns into a given number of outcomes.
    pub(super) async fn change<K, T, O>(
        &self,
        topics: Vec<(K, Result<T, Refusal>)>,
        command: impl FnOnce(Vec<T>) -> Command,
        split: fn(Reply, usize) -> Vec<Result<O, Refusal>>,
    ) -> Vec<(K, Result<O, Refusal>)> {
        if topics.len() > MAX_TOPICS_PER_CHANGE {
            let message =
                format!("A request changes at most {MAX_TOPICS_PER_CHANGE} topics: split this one.");
            let refusal = Refusal::new(ResponseError::PolicyViolation, message);
            return topics.into_iter().map(|(key, _)| (key, Err(refusal.clone()))).collect();
        }
        let mut accepted = Vec::new();
        let checked: Vec<_> =
            topics.into_iter().map(|(key, topic)| (key, topic.map(|topic| accepted.push(topic)))).collect();
        let mut outcomes = match accepted.len() {
            0 => Vec::new().into_iter(),
            count => split(self.mailbox.call(command(accepted)).await, count).into_iter(),
        };
        let mut next = |()| outcomes.next().expect("the controller answers for every topic");
        checked.into_iter().map(|(key, checked)| (key, checked.and_then(&mut next))).collect()
    }

    /// Sends the controller the partitions that are not refused already, and gives each its outcome, in the
    /// same order.
    pub(super) async fn change_partitions<K, T>(
        &self,
        partitions: impl IntoIterator<Item = (K, Result<T, Refusal>)>,
        command: impl Fn(Vec<T>) -> Command,
    ) -> Vec<(K, Result<(), Refusal>)> {
        let (mut partitions, mut outcomes) = (partitions.into_iter().peekable(), Vec::new());
        while partitions.peek().is_some() {
            let some = partitions.by_ref().take(MAX_PARTITIONS_PER_COMMAND).collect();
            let done = self.change(some, &command, Reply::into_outcomes).await;
            let mut refusals = done.iter().filter_map(|(_, outcome)| outcome.as_ref().err());
            let timeout = refusals.find(|refusal| refusal.error == ResponseError::RequestTimedOut).cloned();
            outcomes.extend(done);
            // Without a quorum, each further command would wait as long again.
            if let Some(timeout) = timeout {
                outcomes.extend(partitions.by_ref().map(|(key, _)| (key, Err(timeout.clone()))));
            }
        }
        outcomes
    }
}

/// Gathers the results for partitions under their topics, in order of first mention.
pub(super) fn by_topic<T>(
    results: impl Iterator<Item = (TopicName, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = LinkedHashMap::<TopicName, Vec<T>>::new();
    for (name, result) in results {
        match topics.get_mut(&name) {
            Some(others) => others.push(result),
            None => drop(topics.insert(name, vec![result])),
        }
    }
    topics.into_iter()
}

/// Gives each key once. As in Kafka, a topic that a request names twice is refused.
pub(super) fn once_each<K: Eq + Hash, T>(
    topics: impl IntoIterator<Item = (K, Result<T, Refusal>)>,
) -> Vec<(K, Result<T, Refusal>)> {
    let mut distinct = LinkedHashMap::new();
    for (key, topic) in topics {
        match distinct.get_mut(&key) {
            Some(first) => *first = Err(invalid_request("The request names this topic more than once.")),
            None => drop(distinct.insert(key, topic)),
        }
    }
    distinct.into_iter().collect()
}

pub(super) fn invalid_request(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

/// What a request about settings means by a resource's type and name, if the caller may do `operation` there.
pub(super) fn resource(
    cx: &Admin<'_>,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<Resource, Refusal> {
    match kind {
        TOPIC => cx.rights.require(operation, ResourceType::Topic, name)?,
        GROUP => cx.rights.require(operation, ResourceType::Group, name)?,
        _ => cx.rights.require_cluster(operation)?,
    }
    match (kind, name) {
        (TOPIC, "") if operation == Operation::AlterConfigs => {
            Err(invalid_request("Name a topic. The defaults for topics are broker settings."))
        }
        (TOPIC, _) if name::check(name).is_err() => Err(missing_topic(name)),
        (TOPIC, _) => Ok(Resource::Topic(name.to_owned())),
        (BROKER, "") => Ok(Resource::Broker(None)),
        (BROKER, _) => registered_broker(&cx.mailbox.image(), name).map(|id| Resource::Broker(Some(id))),
        _ => {
            Err(invalid_request(format!("Only topics and brokers have settings, not resource type {kind}.")))
        }
    }
}

fn registered_broker(image: &Image, name: &str) -> Result<BrokerId, Refusal> {
    // One spelling only, or "01", "001" and so on would each be a resource.
    let id = name.parse().ok().filter(|id: &i32| id.to_string() == name);
    match id.and_then(WireNodeId::split).filter(|&(broker, _)| image.broker(broker).is_some()) {
        Some((broker, shard)) if shard.0 == 0 => Ok(broker),
        Some((broker, shard)) => Err(invalid_request(format!(
            "Node {name} stands for shard {shard} of broker {broker}. Settings belong to brokers: use {broker}."
        ))),
        None => {
            Err(invalid_request(format!("The request names broker {name:?}, which is not in the cluster.")))
        }
    }
}

/// A name to send to the controller. It goes once for each partition, so a long one must not.
pub(super) fn checked_name(topic: &str) -> Result<String, Refusal> {
    if topic.len() > name::MAX_NAME_BYTES {
        return Err(Refusal::new(ResponseError::UnknownTopicOrPartition, "No topic has so long a name."));
    }
    Ok(topic.to_owned())
}

/// Why no topic is found under `name`.
pub(super) fn missing_topic(name: &str) -> Refusal {
    match name::check(name) {
        Ok(()) => Refusal::unknown_topic(name),
        Err(message) => Refusal::new(ResponseError::InvalidTopicException, message),
    }
}

/// The error code and message of a reply.
pub(super) fn status<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(refusal) => (refusal.error.code(), Some(text(&refusal.message))),
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// The brokers of a partition's replicas that are not live.
pub(super) fn offline_replicas(image: &Image, partition: &Partition) -> Vec<messages::BrokerId> {
    broker_ids(
        partition.brokers().filter(|&broker| !partition.isr.contains(&broker) && !image.is_live(broker)),
    )
}

pub(super) fn broker_ids(brokers: impl IntoIterator<Item = BrokerId>) -> Vec<messages::BrokerId> {
    brokers.into_iter().map(|broker| broker.0.into()).collect()
}

#[cfg(test)]
mod tests;
