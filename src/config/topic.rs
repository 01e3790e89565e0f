//! A topic's settings: its own overrides on top of the broker's defaults.

use std::collections::BTreeMap;

use super::given::Given;
use super::table::{self, Effect, Setting};
use super::{BrokerConfig, quoted};

/// The most that a string can hold in the older versions of DescribeConfigs.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// The topic settings that corelog acts on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicConfig {
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    pub(crate) max_message_bytes: usize,
    pub(crate) log_append_time: bool,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
}

impl TopicConfig {
    pub(super) fn defaults(given: &Given) -> TopicConfig {
        let mut config = TopicConfig::default();
        for setting in table::TOPIC {
            config.set(setting.name, given.text(setting.name));
        }
        config
    }

    /// `normal` has passed the setting's check.
    fn set(&mut self, name: &str, normal: &str) {
        let number: i64 = normal.parse().unwrap_or_default();
        match name {
            "segment.bytes" => self.segment_bytes = number as u64,
            "segment.ms" => self.segment_ms = number,
            "max.message.bytes" => self.max_message_bytes = number as usize,
            "message.timestamp.type" => self.log_append_time = normal == "LogAppendTime",
            "message.timestamp.before.max.ms" => self.timestamp_before_max_ms = number,
            "message.timestamp.after.max.ms" => self.timestamp_after_max_ms = number,
            _ => {}
        }
    }
}

impl BrokerConfig {
    /// An override that [`check_topic_setting`] would refuse leaves the default in place.
    pub(crate) fn topic_config(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        let mut config = self.topic_defaults;
        for (name, value) in overrides {
            if let Some(normal) = find(name).and_then(|setting| setting.kind.normalise(value)) {
                config.set(name, &normal);
            }
        }
        config
    }
}

/// Checks a setting that a client wants on a topic. The error is the message for that client.
pub(crate) fn check_topic_setting(name: &str, value: &str) -> Result<Effect, String> {
    let Some(setting) = find(name) else {
        let by_key = table::TOPIC.iter().find(|setting| setting.keys.iter().any(|(key, _)| *key == name));
        let names = table::TOPIC.iter().map(|setting| setting.name);
        let nearest = by_key.map_or_else(|| table::nearest(name, names), |setting| setting.name);
        return Err(format!("unknown topic setting {}; the nearest is {nearest}", quoted(name)));
    };
    if value.len() > MAX_VALUE_BYTES {
        return Err(format!("the value of {name} is over {MAX_VALUE_BYTES} bytes"));
    }
    match setting.kind.normalise(value) {
        Some(_) => Ok(setting.effect),
        None => Err(format!("{name}={}: expected {}", quoted(value), setting.kind)),
    }
}

fn find(name: &str) -> Option<&'static Setting> {
    table::TOPIC.iter().find(|setting| setting.name == name)
}
