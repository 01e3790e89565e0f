//! Reads and changes the settings of a topic, of a broker, or of every broker.

use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsSynonym;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::error::check;
use super::topics::check_topic;
use super::{Client, Error, Result};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

pub(crate) enum Resource {
    Topic(String),
    Broker(i32),
    /// The default of every broker.
    Cluster,
}

pub(crate) struct Setting {
    pub(crate) name: String,
    /// Absent if it has none, or if it is a secret.
    pub(crate) value: Option<String>,
    pub(crate) source: Source,
    pub(crate) read_only: bool,
    pub(crate) sensitive: bool,
    /// The name, value and source of each place that gives it a value, the one in force first.
    pub(crate) synonyms: Vec<(String, Option<String>, Source)>,
}

/// Where a value was given. Each beats those after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Topic,
    Broker,
    Cluster,
    File,
    Default,
}

impl Source {
    fn from_code(code: i8) -> Source {
        match code {
            1 => Source::Topic,
            2 => Source::Broker,
            3 => Source::Cluster,
            4 => Source::File,
            _ => Source::Default,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Source::Topic => "topic",
            Source::Broker => "broker",
            Source::Cluster => "cluster",
            Source::File => "file",
            Source::Default => "default",
        }
    }
}

impl Resource {
    fn on_the_wire(&self) -> (i8, StrBytes) {
        match self {
            Resource::Topic(name) => (TOPIC_RESOURCE, name.clone().into()),
            Resource::Broker(id) => (BROKER_RESOURCE, id.to_string().into()),
            Resource::Cluster => (BROKER_RESOURCE, StrBytes::default()),
        }
    }

    fn check(&self, code: i16, message: Option<&str>, verb: &str) -> Result<()> {
        match self {
            Resource::Topic(name) => check_topic(code, message, verb, name),
            _ => check(code, message, format_args!("{verb} {self}")),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Resource::Topic(name) => write!(f, "topic {name:?}"),
            Resource::Broker(id) => write!(f, "broker {id}"),
            Resource::Cluster => f.write_str("the cluster"),
        }
    }
}

impl Client {
    /// In order of name. The cluster has only those that were set.
    pub(crate) fn settings(&mut self, resource: &Resource) -> Result<Vec<Setting>> {
        let (kind, name) = resource.on_the_wire();
        let wanted = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![wanted.with_configuration_keys(None)])
            .with_include_synonyms(true);
        let synonym = |other: DescribeConfigsSynonym| {
            (
                other.name.to_string(),
                other.value.map(|value| value.to_string()),
                Source::from_code(other.source),
            )
        };
        let mut settings = Vec::new();
        let results = self.retry(|client| {
            let address = client.keeper_of(resource)?;
            Ok(client.call(&address, &request)?.results)
        })?;
        for result in results {
            resource.check(result.error_code, result.error_message.as_deref(), "read the settings of")?;
            settings.extend(result.configs.into_iter().map(|setting| Setting {
                name: setting.name.to_string(),
                value: setting.value.map(|value| value.to_string()),
                source: Source::from_code(setting.config_source),
                read_only: setting.read_only,
                sensitive: setting.is_sensitive,
                synonyms: setting.synonyms.into_iter().map(synonym).collect(),
            }));
        }
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(settings)
    }

    /// Makes all the changes or none. A change without a value removes the setting.
    pub(crate) fn change_settings(
        &mut self,
        resource: &Resource,
        changes: &[(&str, Option<&str>)],
        validate_only: bool,
    ) -> Result<()> {
        let changes = changes.iter().map(|&(name, value)| {
            AlterableConfig::default()
                .with_name(name.to_owned().into())
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(|value| value.to_owned().into()))
        });
        let (kind, name) = resource.on_the_wire();
        let changed = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![changed.with_configs(changes.collect())])
            .with_validate_only(validate_only);
        self.retry(|client| {
            let address = client.keeper_of(resource)?;
            client.call(&address, &request)?.responses.iter().try_for_each(|result| {
                resource.check(result.error_code, result.error_message.as_deref(), "change the settings of")
            })
        })
    }

    /// Only a broker itself knows its own settings.
    fn keeper_of(&mut self, resource: &Resource) -> Result<String> {
        let Resource::Broker(id) = resource else { return Ok(self.controller()?.1) };
        let nodes = self.nodes()?;
        if let Some(address) = nodes.get(id) {
            return Ok(address.clone());
        }
        let mut brokers = nodes.into_keys().map(|node| self.broker_of(node)).collect::<Result<Vec<_>>>()?;
        brokers.sort_unstable();
        brokers.dedup();
        Err(Error::Missing(format!("there is no broker {id}: those that are up are {brokers:?}")))
    }
}
