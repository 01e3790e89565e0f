//! Checks the settings given for a topic.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::Refusal;
use crate::config::{Effect, check_topic_setting};
use crate::metadata::{Topic, settings_bytes};

/// One topic's names and values together. Any one value then fits the protocol's shortest string type.
const MAX_TOPIC_SETTINGS_BYTES: usize = 32_000;

/// If a setting is given twice, the later value holds.
pub(super) fn check(settings: Vec<(String, Option<String>)>) -> Result<BTreeMap<String, String>, Refusal> {
    let invalid = |message: String| Refusal::new(ResponseError::InvalidConfig, message);
    let mut overrides = BTreeMap::new();
    for (name, value) in settings {
        let Some(value) = value else {
            return Err(invalid(format!("Topic setting {name:?} is null: give it a value or leave it out.")));
        };
        overrides.insert(name, value);
    }
    let size_bytes = settings_bytes(&overrides);
    if size_bytes > MAX_TOPIC_SETTINGS_BYTES {
        return Err(invalid(format!(
            "The topic's settings take {size_bytes} bytes, and the limit is {MAX_TOPIC_SETTINGS_BYTES}."
        )));
    }
    for (name, value) in &overrides {
        check_topic_setting(name, value).map_err(invalid)?;
    }
    Ok(overrides)
}

/// The topic's settings that are stored and described, but change nothing.
pub(crate) fn settings_without_effect(topic: &Topic) -> impl Iterator<Item = &str> {
    let settings = topic.overrides.iter();
    let idle = settings.filter(|(name, value)| matches!(check_topic_setting(name, value), Ok(Effect::None)));
    idle.map(|(name, _)| name.as_str())
}
