//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs, which edits some.
//! The reply comes once the change is durable and every shard of this broker acts on it.

use std::collections::{BTreeSet, HashMap, HashSet};

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::admin::{Admin, invalid_request, resource, status};
use crate::auth::acl::Operation::AlterConfigs;
use crate::config::{self, Effect};
use crate::controller::{Alteration, Command, Edit, Refusal, Reply, Resource};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A resource's type and name.
type Key = (i8, StrBytes);
/// A setting's name, an operation and its value.
type Operation = (StrBytes, i8, Option<StrBytes>);

pub(crate) async fn handle(cx: &Admin<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let resources = request.resources.into_iter().map(|resource| {
        let operations = resource.configs.into_iter().map(|setting| (setting.name, SET, setting.value));
        ((resource.resource_type, resource.resource_name), operations.collect())
    });
    let outcomes = alter(cx, resources.collect(), true, request.validate_only).await;
    let responses = outcomes.into_iter().map(|((kind, name), outcome)| {
        let (code, message) = status(&outcome);
        let response = alter_configs_response::AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(crate) async fn handle_incremental(
    cx: &Admin<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let resources = request.resources.into_iter().map(|resource| {
        let operations =
            resource.configs.into_iter().map(|edit| (edit.name, edit.config_operation, edit.value));
        ((resource.resource_type, resource.resource_name), operations.collect())
    });
    let outcomes = alter(cx, resources.collect(), false, request.validate_only).await;
    let responses = outcomes.into_iter().map(|((kind, name), outcome)| {
        let (code, message) = status(&outcome);
        let response = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

async fn alter(
    cx: &Admin<'_>,
    resources: Vec<(Key, Vec<Operation>)>,
    replaces_all: bool,
    validate_only: bool,
) -> Vec<(Key, Result<(), Refusal>)> {
    let mut mentions = HashMap::<&Key, usize>::new();
    resources.iter().for_each(|(key, _)| *mentions.entry(key).or_default() += 1);
    let alteration = |key: &Key, operations| match mentions[key] {
        1 => Ok(Alteration {
            resource: resource(cx, AlterConfigs, key.0, &key.1)?,
            replaces_all,
            edits: edits(operations)?,
        }),
        _ => Err(invalid_request("The request names this resource more than once.")),
    };
    let changes = resources.iter().map(|(key, operations)| (key.clone(), alteration(key, operations)));
    let changes: Vec<_> = changes.collect();
    let asked: Vec<_> = changes.iter().map(|(_, change)| change.clone()).collect();
    let command = |changes| Command::AlterSettings { changes, validate_only };
    let outcomes = cx.change(changes, command, Reply::into_outcomes).await;
    if !validate_only {
        for ((_, outcome), change) in outcomes.iter().zip(&asked) {
            change.iter().for_each(|change| audit(cx, change, outcome));
        }
        let made = asked.iter().zip(&outcomes).filter(|(_, (_, outcome))| outcome.is_ok());
        log_changes(cx, &made.flat_map(|(change, _)| change).collect::<Vec<_>>());
    }
    outcomes
}

fn edits(operations: &[Operation]) -> Result<Vec<(String, Edit)>, Refusal> {
    let mut names = HashSet::new();
    let edits = operations.iter().map(|(name, operation, value)| {
        let name = name.as_str();
        if !names.insert(name) {
            return Err(invalid_request(format!("The request names setting {name:?} more than once.")));
        }
        let edit = match (*operation, value.as_ref().map(ToString::to_string)) {
            (DELETE, _) => Edit::Delete,
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(value)) => Edit::Append(value),
            (SUBTRACT, Some(value)) => Edit::Subtract(value),
            (SET | APPEND | SUBTRACT, None) => {
                return Err(invalid_request(format!(
                    "Setting {name:?} is null: give it a value or leave it out."
                )));
            }
            (other, _) => return Err(invalid_request(format!("There is no operation {other} on settings."))),
        };
        Ok((name.to_owned(), edit))
    });
    edits.collect()
}

fn owner(resource: &Resource) -> String {
    match resource {
        Resource::Topic(name) => format!("topic {name:?}"),
        Resource::Broker(Some(id)) => format!("broker {id}"),
        Resource::Broker(None) => "all brokers".to_owned(),
    }
}

/// Without the values, which may be secrets.
fn audit(cx: &Admin<'_>, change: &Alteration, outcome: &Result<(), Refusal>) {
    let names = Vec::from_iter(change.edits.iter().map(|(name, _)| name));
    let did = if change.replaces_all { "replaced" } else { "changed" };
    cx.rights
        .audit_outcome(outcome, format_args!("{did} the settings of {}: {names:?}", owner(&change.resource)));
}

/// A few lines for the request, however many resources it has.
fn log_changes(cx: &Admin<'_>, changes: &[&Alteration]) {
    let Some(first) = changes.first() else { return };
    let mut whose = owner(&first.resource);
    if changes.len() > 1 {
        whose += &format!(" and {} more", changes.len() - 1);
    }
    let (mut names, mut idle, mut max_message_bytes) = (BTreeSet::new(), BTreeSet::new(), 0);
    for change in changes {
        for (name, edit) in &change.edits {
            let (Edit::Set(value) | Edit::Append(value) | Edit::Subtract(value)) = edit else { continue };
            let effect = match change.resource {
                Resource::Topic(_) => config::check_topic_setting(name, value),
                Resource::Broker(_) => config::check_broker_setting(name, value),
            };
            if effect == Ok(Effect::None) { &mut idle } else { &mut names }.insert(name.as_str());
            if matches!(name.as_str(), "max.message.bytes" | "message.max.bytes") {
                let limit = cx.config.topic_config(&[("max.message.bytes".to_owned(), value.clone())].into());
                max_message_bytes = limit.max_message_bytes.max(max_message_bytes);
            }
        }
    }
    tracing::info!("{whose}: settings changed; set: {names:?}");
    if !idle.is_empty() {
        let names = Vec::from_iter(idle).join(", ");
        tracing::warn!("{whose}: these settings are stored but have no effect: {names}");
    }
    if let Some(warning) = cx.config.unreachable_message_size(max_message_bytes) {
        tracing::warn!("{whose}: {warning}");
    }
}
