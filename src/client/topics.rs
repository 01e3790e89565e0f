//! Creates, grows and deletes topics. New partitions are in Metadata by the time a call returns.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};

use super::error::check;
use super::{Client, Error, Resource, Result, Topic, topic_name};

/// What is absent takes the broker's default.
pub(crate) struct NewTopic<'a> {
    pub(crate) name: &'a str,
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    pub(crate) settings: &'a [(String, String)],
}

impl Client {
    pub(crate) fn create_topic(&mut self, new: &NewTopic) -> Result<Topic> {
        let settings = new.settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(name.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(new.name))
            .with_num_partitions(new.partitions.unwrap_or(-1))
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_configs(settings.collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let (_, controller) = client.controller()?;
            client.call(&controller, &request)?.topics.iter().try_for_each(|result| {
                check(
                    result.error_code,
                    result.error_message.as_deref(),
                    format_args!("create topic {:?}", new.name),
                )
            })
        })?;
        self.await_topic(new.name, 1, false)
    }

    /// Raises the number of partitions to `count`.
    pub(crate) fn grow_topic(&mut self, name: &str, count: i32) -> Result<Topic> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(None)])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let (_, controller) = client.controller()?;
            client.call(&controller, &request)?.results.iter().try_for_each(|result| {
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
            let (_, controller) = client.controller()?;
            let results = client.call(&controller, &request)?.responses;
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
