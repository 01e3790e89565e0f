//! The broker settings that change at run time: which they are, and how they lie over those of the start.

use std::collections::BTreeMap;

use super::table::{self, Effect, Setting};
use super::{
    BrokerConfig, DEFAULT_SHARD_CONNECTIONS, LONGEST_IDLE, Policies, TopicConfig, check_value, quoted,
};

/// What was set at run time, by key.
#[derive(Clone, Debug, Default)]
pub(super) struct Altered {
    pub(super) broker: BTreeMap<String, String>,
    pub(super) cluster: BTreeMap<String, String>,
}

impl BrokerConfig {
    /// The settings in force, given those that were set at run time for this broker and for all brokers.
    pub(crate) fn altered(
        &self,
        broker: &BTreeMap<String, String>,
        cluster: &BTreeMap<String, String>,
    ) -> BrokerConfig {
        let altered = Altered { broker: broker.clone(), cluster: cluster.clone() };
        let mut config = BrokerConfig { altered, ..self.clone() };
        config.derive_dynamic();
        config
    }

    /// Fills the fields that can change at run time.
    pub(super) fn derive_dynamic(&mut self) {
        let number = |name: &str| {
            let setting = table::BROKER.iter().find(|setting| setting.name == name);
            self.in_force(setting.expect("a name in the table"))?.parse::<u64>().ok()
        };
        let for_each_shard = |name| number(name).map(|all| all.div_ceil(self.shards.into()) as usize);
        // A connection takes about 8 KiB.
        let affordable = self.shard_memory_bytes() / 4 / (8 << 10);
        let max_connections =
            for_each_shard("max.connections").unwrap_or(DEFAULT_SHARD_CONNECTIONS.min(affordable));
        let cleaner_buffer_bytes = for_each_shard("log.cleaner.dedupe.buffer.size");
        let backoff_ms = number("log.cleaner.backoff.ms").unwrap_or_default();
        let policies = Policies {
            min_replication_factor: number("policy.min.replication.factor").unwrap_or_default() as usize,
            max_partition_replicas: number("policy.max.partition.replicas").map(|count| count as usize),
        };
        let throttles =
            (number("leader.replication.throttled.rate"), number("follower.replication.throttled.rate"));
        let mut topic_defaults = TopicConfig::default();
        for setting in table::TOPIC {
            topic_defaults.set(setting.name, &self.in_force(setting).unwrap_or_default());
        }
        self.max_connections = max_connections;
        self.cleaner_buffer_bytes = cleaner_buffer_bytes;
        self.cleaner_backoff = std::time::Duration::from_millis(backoff_ms).min(LONGEST_IDLE);
        (self.leader_throttle, self.follower_throttle) = throttles;
        self.policies = policies;
        self.topic_defaults = topic_defaults;
    }

    /// The broker's value, or else the cluster's, that of the start or the default.
    pub(super) fn in_force(&self, setting: &Setting) -> Option<String> {
        let altered = value_in(&self.altered.broker, setting).or(value_in(&self.altered.cluster, setting));
        altered.or_else(|| self.given.get(setting.name).or(setting.default).map(str::to_owned))
    }
}

pub(super) fn value_in(altered: &BTreeMap<String, String>, setting: &Setting) -> Option<String> {
    setting.kind.normalise(altered.get(setting.keys.first()?.0)?)
}

/// The setting that `key` changes at run time. As in Kafka, only a setting's first key does.
pub(super) fn find(key: &str) -> Option<&'static Setting> {
    table::dynamic().find(|setting| setting.keys[0].0 == key)
}

/// Checks a setting that a client wants on a broker or on all of them. The error is the message for that client.
pub(crate) fn check_broker_setting(key: &str, value: &str) -> Result<Effect, String> {
    if let Some(setting) = find(key) {
        return check_value(setting, key, value);
    }
    let is_meant =
        |setting: &&Setting| setting.name == key || setting.keys.iter().any(|(other, _)| *other == key);
    let fixed = format!("Cannot update these configs dynamically: [{}].", key.escape_debug());
    Err(if let Some(setting) = table::dynamic().find(is_meant) {
        format!("{fixed} Use {}.", setting.keys[0].0)
    } else if let Some(setting) = table::own().find(is_meant).or_else(|| table::of_listener(key)) {
        let restart = "Set it in the properties file, and restart the broker.";
        match setting.name.starts_with("ssl.key") || setting.name.starts_with("ssl.truststore") {
            true => {
                format!("{fixed} {restart} For a new certificate, only replace the file: it is reloaded.")
            }
            false => format!("{fixed} {restart}"),
        }
    } else if table::kafka_only_kind(key).is_some() {
        format!("{fixed} It has no effect in corelog.")
    } else {
        let nearest = table::nearest(key, table::all().filter_map(|setting| Some(setting.keys.first()?.0)));
        format!("unknown broker setting {}; the nearest is {nearest}", quoted(key))
    })
}

/// What APPEND and SUBTRACT start from if a broker has no value for `key`. None if that is not a list.
pub(crate) fn default_broker_list(key: &str) -> Option<&'static str> {
    find(key)?.default_list()
}
