//! Checks the settings given for a topic.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::Refusal;
use crate::config::{BrokerConfig, Effect, check_topic_setting};
use crate::metadata::{Topic, settings_bytes};

/// One resource's names and values together. Any one value then fits the protocol's shortest string type.
const MAX_RESOURCE_SETTINGS_BYTES: usize = 32_000;

/// If a setting is given twice, the later value holds.
pub(super) fn check(
    config: &BrokerConfig,
    settings: Vec<(String, Option<String>)>,
) -> Result<BTreeMap<String, String>, Refusal> {
    let mut overrides = BTreeMap::new();
    for (name, value) in settings {
        let Some(value) = value else {
            return Err(invalid(format!("Topic setting {name:?} is null: give it a value or leave it out.")));
        };
        overrides.insert(name, value);
    }
    check_topic(config, &overrides)?;
    Ok(overrides)
}

pub(super) fn check_topic(
    config: &BrokerConfig,
    overrides: &BTreeMap<String, String>,
) -> Result<(), Refusal> {
    check_size(overrides).map_err(invalid)?;
    for (name, value) in overrides {
        check_topic_setting(name, value).map_err(invalid)?;
    }
    config.topic_config(overrides).check().map_err(invalid)
}

pub(super) fn check_size(settings: &BTreeMap<String, String>) -> Result<(), String> {
    match settings_bytes(settings) {
        ..=MAX_RESOURCE_SETTINGS_BYTES => Ok(()),
        size_bytes => Err(format!(
            "The settings take {size_bytes} bytes, and the limit is {MAX_RESOURCE_SETTINGS_BYTES}."
        )),
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, message)
}

/// The topic's settings that are stored and described, but change nothing.
pub(crate) fn settings_without_effect(topic: &Topic) -> impl Iterator<Item = &str> {
    let settings = topic.overrides.iter();
    let idle = settings.filter(|(name, value)| matches!(check_topic_setting(name, value), Ok(Effect::None)));
    idle.map(|(name, _)| name.as_str())
}
