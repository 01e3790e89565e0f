//! The settings of a topic, of a broker, and of every broker. The three have the same five routes.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::links::{Head, Link, List};
use super::table::{Call, Table};
use super::{Result, topics};
use crate::admin::configs::{Changes, find};
use crate::client::{Client, Resource, Setting, Source};
use crate::http::{ApiError, Json};

/// Each topic adds about 25 KB to the reply.
const MAX_TOPICS_AT_ONCE: usize = 1_000;
const TOPIC_CONFIG: &str = "KafkaTopicConfig";
const BROKER_CONFIG: &str = "KafkaBrokerConfig";

pub(super) fn add(table: &mut Table) {
    add_for(table, "/broker-configs", "the cluster", |_| Resource::Cluster);
    add_for(table, "/brokers/{broker_id}/configs", "a broker", |call| Resource::Broker(call.path.broker_id));
    add_for(table, "/topics/{topic_name}/configs", "a topic", |call| {
        Resource::Topic(call.path.topic_name.clone())
    });
    table.add("GET /brokers/-/configs", "List the settings of all brokers", of_all_brokers);
    table.add("GET /topics/-/configs", "List the settings of all topics", of_all_topics);
}

fn add_for(table: &mut Table, path: &str, noun: &str, owner: fn(&Call) -> Resource) {
    table.add(&format!("GET {path}"), &format!("List the settings of {noun}"), move |client, call| {
        let resource = owner(call);
        let (link, collection, kind) = place(call, &resource);
        Ok(List::at(link.below(collection), kind, configs(call, &resource, &client.settings(&resource)?)))
    });
    let summary = format!("Change several settings of {noun}");
    table.add_with_body(&format!("POST {path}:alter"), &summary, move |client, call, batch| {
        alter(client, &owner(call), batch)
    });
    let one = |method| format!("{method} {path}/{{name}}");
    table.add(&one("GET"), &format!("Get a setting of {noun}"), move |client, call| {
        let resource = owner(call);
        let settings = client.settings(&resource)?;
        Ok(Json(config(call, &resource, find(&settings, &call.path.name, &resource)?)))
    });
    table.add_with_body(
        &one("PUT"),
        &format!("Change a setting of {noun}"),
        move |client, call, new: Update| {
            let set = &[needs_value(call.path.name.clone(), new.value)?];
            change(client, &owner(call), &Changes { set, unset: &[] }, false)
        },
    );
    table.add(&one("DELETE"), &format!("Take back a setting of {noun}"), move |client, call| {
        change(
            client,
            &owner(call),
            &Changes { set: &[], unset: std::slice::from_ref(&call.path.name) },
            false,
        )
    });
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Config)]
struct Config {
    #[serde(flatten)]
    head: Head,
    /// Only for a topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_name: Option<String>,
    /// Only for a broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    broker_id: Option<i32>,
    /// Only for the cluster: `BROKER`.
    #[serde(skip_serializing_if = "Option::is_none")]
    config_type: Option<&'static str>,
    #[serde(flatten)]
    given: Given,
    is_default: bool,
    is_read_only: bool,
    is_sensitive: bool,
    synonyms: Vec<Given>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::ConfigValue)]
struct Given {
    name: String,
    /// Null if it has none, or if it is a secret.
    value: Option<String>,
    source: &'static str,
}

/// A setting's value. Scripts often write a number or a boolean without quotes.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Text(String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> std::result::Result<Text, Self::Error> {
        match value {
            Value::String(text) => Ok(Text(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Text(value.to_string())),
            _ => Err("expected a string"),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Update {
    #[schema(value_type = String)]
    value: Option<Text>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    data: Vec<Change>,
    validate_only: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = v3::ConfigChange)]
struct Change {
    name: String,
    #[schema(value_type = Option<String>)]
    value: Option<Text>,
    /// `SET` if absent.
    operation: Option<Operation>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schema(as = v3::ConfigOperation)]
enum Operation {
    Set,
    Delete,
}

pub(super) fn needs_value(name: String, value: Option<Text>) -> Result<(String, String)> {
    match value {
        Some(Text(value)) => Ok((name, value)),
        None => Err(ApiError::bad_request(format!("the setting {name:?} needs a value"))),
    }
}

/// The owner, the name of its collection of settings, and their kind.
fn place(call: &Call, resource: &Resource) -> (Link, &'static str, &'static str) {
    match resource {
        Resource::Topic(name) => (call.cluster.topic(name), "configs", TOPIC_CONFIG),
        Resource::Broker(id) => (call.cluster.broker(*id), "configs", BROKER_CONFIG),
        Resource::Cluster => (call.cluster.clone(), "broker-configs", "KafkaClusterConfig"),
    }
}

fn given(name: &str, value: Option<&str>, source: Source) -> Given {
    let source = match source {
        Source::Topic => "DYNAMIC_TOPIC_CONFIG",
        Source::Broker => "DYNAMIC_BROKER_CONFIG",
        Source::Cluster => "DYNAMIC_DEFAULT_BROKER_CONFIG",
        Source::File => "STATIC_BROKER_CONFIG",
        Source::Default => "DEFAULT_CONFIG",
    };
    Given { name: name.into(), value: value.map(Into::into), source }
}

fn config(call: &Call, resource: &Resource, setting: &Setting) -> Config {
    let (owner, collection, kind) = place(call, resource);
    let (topic_name, broker_id, config_type) = match resource {
        Resource::Topic(name) => (Some(name.clone()), None, None),
        Resource::Broker(id) => (None, Some(*id), None),
        Resource::Cluster => (None, None, Some("BROKER")),
    };
    let synonyms =
        setting.synonyms.iter().map(|(name, value, source)| given(name, value.as_deref(), *source));
    Config {
        head: owner.item(collection, &setting.name).head(kind, &call.cluster_id),
        topic_name,
        broker_id,
        config_type,
        given: given(&setting.name, setting.value.as_deref(), setting.source),
        is_default: setting.source == Source::Default,
        is_read_only: setting.read_only,
        is_sensitive: setting.sensitive,
        synonyms: synonyms.collect(),
    }
}

fn configs(call: &Call, resource: &Resource, settings: &[Setting]) -> Vec<Config> {
    settings.iter().map(|setting| config(call, resource, setting)).collect()
}

fn of_all_brokers(client: &mut Client, call: &Call) -> Result<Json<List<Config>>> {
    let mut all = Vec::new();
    for resource in client.cluster()?.brokers.iter().map(|broker| Resource::Broker(broker.id)) {
        all.extend(configs(call, &resource, &client.settings(&resource)?));
    }
    Ok(List::at(call.cluster.below("brokers/-/configs"), BROKER_CONFIG, all))
}

fn of_all_topics(client: &mut Client, call: &Call) -> Result<Json<List<Config>>> {
    let (topics, mut all) = (topics::listed(client)?, Vec::new());
    if topics.len() > MAX_TOPICS_AT_ONCE {
        return Err(ApiError::bad_request(format!(
            "there are {} topics, and this lists the settings of {MAX_TOPICS_AT_ONCE} at most: ask for each topic's",
            topics.len()
        )));
    }
    for resource in topics.into_iter().map(|topic| Resource::Topic(topic.name)) {
        match client.settings(&resource) {
            Ok(settings) => all.extend(configs(call, &resource, &settings)),
            Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => {}
            Err(error) if error.is_missing_topic() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(List::at(call.cluster.below("topics/-/configs"), TOPIC_CONFIG, all))
}

fn alter(client: &mut Client, resource: &Resource, batch: Batch) -> Result<()> {
    if batch.data.is_empty() {
        return Err(ApiError::bad_request("data is empty: name a setting to change"));
    }
    let (mut set, mut unset) = (Vec::new(), Vec::new());
    for Change { name, value, operation } in batch.data {
        match operation {
            Some(Operation::Delete) => unset.push(name),
            Some(Operation::Set) | None => set.push(needs_value(name, value)?),
        }
    }
    change(client, resource, &Changes { set: &set, unset: &unset }, batch.validate_only == Some(true))
}

fn change(client: &mut Client, resource: &Resource, changes: &Changes, validate_only: bool) -> Result<()> {
    changes.validate(client, resource)?;
    if !validate_only {
        changes.apply(client, resource)?;
    }
    Ok(())
}
