//! A topic's settings: its own overrides on top of the broker's defaults.

use std::collections::BTreeMap;

use super::table::{self, Effect, Setting};
use super::{BrokerConfig, check_value, quoted};

/// The topic settings that corelog acts on, but for the two lists of throttled replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TopicConfig {
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    pub(crate) max_message_bytes: usize,
    pub(crate) log_append_time: bool,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
    pub(crate) segment_jitter_ms: i64,
    /// The two halves of `cleanup.policy`. Both or neither may be set.
    pub(crate) delete: bool,
    pub(crate) compact: bool,
    /// -1 for no limit.
    pub(crate) retention_ms: i64,
    /// -1 for no limit.
    pub(crate) retention_bytes: i64,
    pub(crate) delete_retention_ms: i64,
    pub(crate) min_compaction_lag_ms: i64,
    pub(crate) max_compaction_lag_ms: i64,
    pub(crate) min_cleanable_dirty_ratio: f64,
    pub(crate) compression: Compression,
    pub(crate) delete_protection: bool,
    pub(crate) min_insync_replicas: usize,
    pub(crate) unclean_election: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Compression {
    /// The codec's number in a batch's attributes. None keeps the producer's.
    pub(crate) codec: Option<u8>,
    gzip_level: i32,
    zstd_level: i32,
}

impl Compression {
    /// The level for `codec`, if that is gzip or zstd.
    pub(crate) fn level(&self) -> i32 {
        match self.codec.map(|codec| CODECS[usize::from(codec)]) {
            Some("zstd") => self.zstd_level,
            _ => self.gzip_level,
        }
    }
}

/// In the order of their numbers.
const CODECS: [&str; 5] = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];

impl TopicConfig {
    /// Checks what the settings' own ranges cannot express. The error is the message for the user.
    pub(crate) fn check(&self) -> Result<(), String> {
        let (min_ms, max_ms) = (self.min_compaction_lag_ms, self.max_compaction_lag_ms);
        if min_ms > max_ms {
            return Err(format!(
                "min.compaction.lag.ms ({min_ms}) is above max.compaction.lag.ms ({max_ms})"
            ));
        }
        if self.compression.gzip_level == 0 {
            return Err("compression.gzip.level=0: expected 1 to 9, or -1".to_owned());
        }
        Ok(())
    }

    /// `normal` has passed the setting's check.
    pub(super) fn set(&mut self, name: &str, normal: &str) {
        let number: i64 = normal.parse().unwrap_or_default();
        match name {
            "segment.bytes" => self.segment_bytes = number as u64,
            "segment.ms" => self.segment_ms = number,
            "max.message.bytes" => self.max_message_bytes = number as usize,
            "message.timestamp.type" => self.log_append_time = normal == "LogAppendTime",
            "message.timestamp.before.max.ms" => self.timestamp_before_max_ms = number,
            "message.timestamp.after.max.ms" => self.timestamp_after_max_ms = number,
            "segment.jitter.ms" => self.segment_jitter_ms = number,
            "cleanup.policy" => {
                (self.delete, self.compact) = (normal.contains("delete"), normal.contains("compact"));
            }
            "retention.ms" => self.retention_ms = number.max(-1),
            "retention.bytes" => self.retention_bytes = number.max(-1),
            "delete.retention.ms" => self.delete_retention_ms = number,
            "min.compaction.lag.ms" => self.min_compaction_lag_ms = number,
            "max.compaction.lag.ms" => self.max_compaction_lag_ms = number,
            "min.cleanable.dirty.ratio" => {
                self.min_cleanable_dirty_ratio = normal.parse().unwrap_or_default()
            }
            "compression.type" => {
                self.compression.codec = CODECS.iter().position(|codec| *codec == normal).map(|id| id as u8);
            }
            "compression.gzip.level" => self.compression.gzip_level = number as i32,
            "compression.zstd.level" => self.compression.zstd_level = number as i32,
            "delete.protection" => self.delete_protection = normal == "true",
            "min.insync.replicas" => self.min_insync_replicas = number as usize,
            "unclean.leader.election.enable" => self.unclean_election = normal == "true",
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
    // Its user would count on retention to move records, and it would delete them.
    if name == "remote.storage.enable" && setting.kind.normalise(value).as_deref() == Some("true") {
        return Err("remote.storage.enable=true: corelog has no tiered storage".to_owned());
    }
    check_value(setting, name, value)
}

/// What APPEND and SUBTRACT start from if a topic has no value for `name`. None if that is not a list.
pub(crate) fn default_topic_list(name: &str) -> Option<&'static str> {
    find(name)?.default_list()
}

fn find(name: &str) -> Option<&'static Setting> {
    table::TOPIC.iter().find(|setting| setting.name == name)
}
