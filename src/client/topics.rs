//! Creates, grows and deletes topics. New partitions are in Metadata by the time a call returns.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};

use super::error::check;
use super::{Client, Error, Resource, Result, Topic, topic_name};
use crate::auth::acl::Operation;

/// What is absent takes the broker's default.
#[derive(Default)]
pub(crate) struct NewTopic<'a> {
    pub(crate) name: &'a str,
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    /// The brokers of each partition, instead of the two counts.
    pub(crate) assignments: BTreeMap<i32, Vec<i32>>,
    pub(crate) settings: &'a [(String, String)],
}

impl Client {
    /// Gives the number of partitions and the replication factor, if the caller may see them: the right to
    /// create a topic is none to describe it.
    pub(crate) fn create_topic(&mut self, new: &NewTopic) -> Result<Option<(usize, usize)>> {
        let shape = self.submit_topic(new, false)?;
        match self.await_topic(new.name, 1, false) {
            Ok(topic) => Ok(Some((topic.partitions.len(), topic.partitions[0].replicas.len()))),
            Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => Ok(shape),
            Err(error) => Err(error),
        }
    }

    /// Creates nothing. Gives the number of partitions and the replication factor that the topic would have,
    /// if the caller may see its settings.
    pub(crate) fn validate_topic(&mut self, new: &NewTopic) -> Result<Option<(usize, usize)>> {
        self.submit_topic(new, true)
    }

    fn submit_topic(&mut self, new: &NewTopic, validate_only: bool) -> Result<Option<(usize, usize)>> {
        let assignments = new.assignments.iter().map(|(&index, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.iter().map(|&id| id.into()).collect())
        });
        let settings = new.settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(name.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(new.name))
            .with_num_partitions(new.partitions.unwrap_or(-1))
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_validate_only(validate_only)
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let Some(result) = client.call_controller(&request)?.topics.pop() else { return Ok(None) };
            let action = format_args!("create topic {:?}", new.name);
            check(result.error_code, result.error_message.as_deref(), action)?;
            Ok(result.num_partitions.try_into().ok().zip(result.replication_factor.try_into().ok()))
        })
    }

    /// What the ACLs let this client do with a topic.
    pub(crate) fn topic_operations(&mut self, name: &str) -> Result<Vec<Operation>> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(topic_name(name)))]))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        let topic = self.retry(|client| client.call_any(&request))?.topics.pop();
        let topic = topic.ok_or_else(|| Error::missing_topic(name))?;
        check_topic(topic.error_code, None, "use", name)?;
        let is_allowed =
            |operation: &Operation| topic.topic_authorized_operations >> operation.code() & 1 == 1;
        Ok(Operation::ALL.iter().copied().filter(is_allowed).collect())
    }

    /// Raises the number of partitions to `count`.
    pub(crate) fn grow_topic(&mut self, name: &str, count: i32) -> Result<Topic> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(None)])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            client.call_controller(&request)?.results.iter().try_for_each(|result| {
                check_topic(result.error_code, result.error_message.as_deref(), "add partitions to", name)
            })
        })?;
        self.await_topic(name, count as usize, false)
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let results = client.call_controller(&request)?.responses;
            results.iter().try_for_each(|result| {
                check_topic(result.error_code, result.error_message.as_deref(), "delete", name)
            })
        })
    }

    /// Has the broker create a missing topic with its defaults, if `auto.create.topics.enable` lets it.
    pub(crate) fn auto_create_topic(&mut self, name: &str) -> Result<Topic> {
        // Kafka calls the topic unknown both while it creates it and when it never will.
        let (broker, _) = self.retry(Client::controller)?;
        let settings = self.settings(&Resource::Broker(broker)).unwrap_or_default();
        let switch = settings.iter().find(|setting| setting.name == "auto.create.topics.enable");
        if switch.is_some_and(|switch| switch.value.as_deref() == Some("false")) {
            return Err(Error::Missing(format!(
                "there is no topic {name:?}: `corelog topic create` makes one"
            )));
        }
        self.await_topic(name, 1, true)
    }

    /// Kafka's brokers hear of a change some time after its controller has confirmed it.
    fn await_topic(&mut self, name: &str, partitions: usize, may_create: bool) -> Result<Topic> {
        self.retry(|client| match client.one_topic(name, may_create) {
            Ok(topic) if topic.partitions.len() >= partitions => Ok(topic),
            Ok(_) | Err(Error::Missing(_)) => Err(Error::refused(
                format_args!("use topic {name:?}"),
                ResponseError::UnknownTopicOrPartition,
                Some("the broker does not list its new partitions"),
            )),
            Err(other) => Err(other),
        })
    }
}

/// As `check`, for a request that needs the topic to exist.
pub(super) fn check_topic(code: i16, message: Option<&str>, verb: &str, name: &str) -> Result<()> {
    if code == ResponseError::UnknownTopicOrPartition.code() {
        return Err(Error::missing_topic(name));
    }
    check(code, message, format_args!("{verb} topic {name:?}"))
}
