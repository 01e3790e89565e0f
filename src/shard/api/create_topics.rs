//! CreateTopics. The reply comes once the topics are durable and every shard can serve them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::admin::{Admin, invalid_request, once_each, status};
use crate::auth::acl::{Operation, ResourceType};
use crate::config::{BrokerConfig, Described};
use crate::controller::{Command, Layout, NewTopic, Outcome, Refusal, settings_without_effect};

const USE_DEFAULT: i16 = -1;
const FIRST_VERSION_WITH_SETTINGS: i16 = 5;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: CreateTopicsRequest,
    version: i16,
) -> CreateTopicsResponse {
    let validate_only = request.validate_only;
    let topics = request.topics.into_iter().map(|topic| {
        (topic.name.clone(), may_create(cx, &topic.name).and_then(|()| new_topic(cx.config, topic)))
    });
    let outcomes = cx
        .mutate_topics(once_each(topics), validate_only, |topics| Command::CreateTopics {
            topics,
            validate_only,
        })
        .await;
    if !validate_only {
        audit(cx, &outcomes);
        warn_of_settings_without_effect(&outcomes);
        warn_of_unreachable_message_size(cx.config, &outcomes);
    }
    let defaults = settings(cx.config, &BTreeMap::new());
    let results = outcomes.into_iter().map(|(name, outcome)| {
        let (code, message) = status(&outcome);
        let mut result =
            CreatableTopicResult::default().with_name(name).with_error_code(code).with_error_message(message);
        let Ok(topic) = outcome else { return result };
        result.topic_id = topic.id.into();
        if !cx.rights.allows_quietly(Operation::DescribeConfigs, ResourceType::Topic, &topic.name) {
            return result.with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
        }
        result.num_partitions = topic.partitions.len() as i32;
        result.replication_factor = topic.replication_factor() as i16;
        if version >= FIRST_VERSION_WITH_SETTINGS {
            let own = (!topic.overrides.is_empty()).then(|| settings(cx.config, &topic.overrides));
            result.configs = own.or_else(|| Some(defaults.clone()));
        }
        result
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

pub(super) fn may_create(cx: &Admin<'_>, name: &str) -> Result<(), Refusal> {
    if cx.rights.has_on_cluster(Operation::Create) {
        return Ok(());
    }
    cx.rights.require(Operation::Create, ResourceType::Topic, name)
}

pub(super) fn audit(cx: &Admin<'_>, outcomes: &[(TopicName, Outcome)]) {
    for (name, outcome) in outcomes {
        cx.rights.audit_outcome(outcome, format_args!("created topic {:?}", name.as_str()));
    }
}

fn new_topic(config: &BrokerConfig, topic: CreatableTopic) -> Result<NewTopic, Refusal> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != i32::from(USE_DEFAULT));
    let replication_factor = Some(topic.replication_factor).filter(|&factor| factor != USE_DEFAULT);
    let layout = if topic.assignments.is_empty() {
        Layout::Counts {
            partitions: partitions.unwrap_or(config.num_partitions),
            replication_factor: replication_factor.unwrap_or(config.default_replication_factor),
        }
    } else if partitions.is_none() && replication_factor.is_none() {
        let assignments = topic.assignments.into_iter().map(|assignment| {
            (assignment.partition_index, assignment.broker_ids.iter().map(|id| id.0).collect())
        });
        Layout::Manual(assignments.collect())
    } else {
        return Err(invalid_request(
            "With a manual assignment, the number of partitions and the replication factor must be -1.",
        ));
    };
    let settings = topic
        .configs
        .into_iter()
        .map(|setting| (setting.name.to_string(), setting.value.map(|value| value.to_string())));
    Ok(NewTopic { name: topic.name.to_string(), layout, settings: settings.collect() })
}

fn settings(config: &BrokerConfig, overrides: &BTreeMap<String, String>) -> Vec<CreatableTopicConfigs> {
    let entry = |setting: Described| {
        CreatableTopicConfigs::default()
            .with_name(setting.name)
            .with_value(setting.value.map(StrBytes::from_string))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source)
    };
    config.describe_topic(overrides).into_iter().map(entry).collect()
}

/// One line for the request, however many topics it has.
fn warn_of_settings_without_effect(outcomes: &[(TopicName, Outcome)]) {
    let created = outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().ok());
    let topics: Vec<_> = created.filter(|topic| settings_without_effect(topic).next().is_some()).collect();
    let Some(first) = topics.first() else { return };
    let names: BTreeSet<&str> = topics.iter().flat_map(|topic| settings_without_effect(topic)).collect();
    let others = if topics.len() > 1 { format!(" and {} more", topics.len() - 1) } else { String::new() };
    let names = Vec::from_iter(names).join(", ");
    tracing::warn!("topic {:?}{others}: these settings are stored but have no effect: {names}", first.name);
}

fn warn_of_unreachable_message_size(config: &BrokerConfig, outcomes: &[(TopicName, Outcome)]) {
    let created = outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().ok());
    let warning =
        created.filter(|topic| topic.overrides.contains_key("max.message.bytes")).find_map(|topic| {
            Some((
                topic,
                config.unreachable_message_size(config.topic_config(&topic.overrides).max_message_bytes)?,
            ))
        });
    if let Some((topic, warning)) = warning {
        tracing::warn!("topic {:?}: {warning}", topic.name);
    }
}
