//! Settings as DescribeConfigs, `--help` and the log show them.

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;

use super::BrokerConfig;
use super::dynamic::{self, value_in};
use super::table::{self, Effect, Setting};

// Kafka's codes for where a value comes from.
const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_BROKER_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

/// A key, its value there, and the source's code.
type Synonym = (String, Option<String>, i8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Described {
    pub(crate) name: StrBytes,
    /// None for a secret.
    pub(crate) value: Option<String>,
    pub(crate) source: i8,
    pub(crate) config_type: i8,
    pub(crate) read_only: bool,
    pub(crate) is_sensitive: bool,
    pub(crate) documentation: &'static str,
    /// Every place that gives the setting a value, the one in force first.
    pub(crate) synonyms: Vec<Synonym>,
}

impl BrokerConfig {
    /// The broker's own settings, and the defaults that it gives to topics.
    pub(crate) fn describe_broker(&self) -> Vec<Described> {
        let is_set = |setting: &&Setting| self.in_force(setting).is_some();
        let mut all = Vec::new();
        for setting in table::all().chain(table::DYNAMIC_WITHOUT_EFFECT.iter().filter(is_set)) {
            let Some(&(key, _)) = setting.keys.first() else { continue };
            all.push(Described { read_only: dynamic::find(key).is_none(), ..self.describe(setting, key) });
            if let Some((other, value)) = self.given.as_written(setting).filter(|(other, _)| *other != key) {
                let entry = described(
                    setting,
                    other,
                    Some(value.clone()),
                    vec![synonym(other, value, FROM_BROKER_FILE)],
                );
                all.push(Described { read_only: true, ..entry });
            }
        }
        for (key, setting, value) in self.given.of_listeners() {
            let synonyms = vec![synonym(key, value.to_owned(), FROM_BROKER_FILE)];
            let entry = described(setting, setting.name, Some(value.to_owned()), synonyms);
            all.push(Described { name: key.to_owned().into(), read_only: true, ..entry });
        }
        all
    }

    /// What was set at run time for all brokers.
    pub(crate) fn describe_cluster(&self) -> Vec<Described> {
        let describe = |setting: &Setting| {
            let (key, value) = (setting.keys[0].0, value_in(&self.altered.cluster, setting)?);
            Some(described(setting, key, Some(value.clone()), vec![synonym(key, value, FROM_CLUSTER)]))
        };
        table::dynamic().filter_map(describe).collect()
    }

    pub(crate) fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let describe = |setting: &Setting| {
            let mut entry = self.describe(setting, setting.name);
            if setting.keys.is_empty() {
                entry.synonyms.clear();
            }
            if let Some(value) = overrides.get(setting.name).and_then(|value| setting.kind.normalise(value)) {
                (entry.value, entry.source) = (Some(value.clone()), FROM_TOPIC);
                entry.synonyms.insert(0, synonym(setting.name, value, FROM_TOPIC));
            }
            entry
        };
        table::TOPIC.iter().map(describe).collect()
    }

    /// For the log: the settings in force that the user gave or that follow from the machine.
    pub(crate) fn summary(&self) -> String {
        let pair = |key: &str, setting: &Setting, value: &str| match setting.is_secret() {
            true => format!("{}=[hidden]", key.escape_debug()),
            false => format!("{}={value:?}", key.escape_debug()),
        };
        let general =
            table::all().filter(|setting| setting.effect == Effect::Honoured).filter_map(|setting| {
                let value = self.given.get(setting.name).map(str::to_owned);
                let value = value.or_else(|| self.computed_default(setting.name))?;
                Some(pair(setting.keys[0].0, setting, &value))
            });
        let own = self.given.of_listeners().map(|(key, setting, value)| pair(key, setting, value));
        Vec::from_iter(general.chain(own)).join(" ")
    }

    /// The setting as the broker has it, under `name`.
    fn describe(&self, setting: &Setting, name: &'static str) -> Described {
        let key = setting.keys.first().map_or(setting.name, |(key, _)| key);
        let sources = [
            value_in(&self.altered.broker, setting).map(|value| synonym(key, value, FROM_BROKER)),
            value_in(&self.altered.cluster, setting).map(|value| synonym(key, value, FROM_CLUSTER)),
            self.given.as_written(setting).map(|(key, value)| synonym(key, value, FROM_BROKER_FILE)),
            setting.default.map(|value| synonym(key, value.to_owned(), FROM_DEFAULT)),
        ];
        let value = self.in_force(setting).or_else(|| self.computed_default(setting.name));
        let mut synonyms: Vec<Synonym> = sources.into_iter().flatten().collect();
        if synonyms.is_empty() {
            synonyms.push((key.to_owned(), value.clone(), FROM_DEFAULT));
        }
        described(setting, name, value, synonyms)
    }

    fn computed_default(&self, name: &str) -> Option<String> {
        match name {
            "shards" => Some(self.shards.to_string()),
            "memory" => Some(self.memory_bytes.to_string()),
            "max.connections" => Some((self.max_connections * usize::from(self.shards)).to_string()),
            _ => None,
        }
    }
}

fn synonym(key: &str, value: String, source: i8) -> Synonym {
    (key.to_owned(), Some(value), source)
}

fn described(
    setting: &Setting,
    name: &'static str,
    mut value: Option<String>,
    mut synonyms: Vec<Synonym>,
) -> Described {
    if setting.is_secret() {
        value = None;
        synonyms.iter_mut().for_each(|(_, value, _)| *value = None);
    }
    Described {
        name: StrBytes::from_static_str(name),
        value,
        source: synonyms[0].2,
        config_type: setting.kind.wire_type(),
        read_only: false,
        is_sensitive: setting.is_secret(),
        documentation: setting.help,
        synonyms,
    }
}

/// Every key that has an effect, with its default and its meaning.
pub(crate) fn settings_help() -> String {
    let entry = |setting: &Setting| {
        let default = setting.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
        format!("\n  {}{default}\n          {}", setting.keys[0].0, setting.help)
    };
    let has_key = |setting: &&Setting| setting.effect == Effect::Honoured && !setting.keys.is_empty();
    let entries: String = table::all().filter(has_key).map(entry).collect();
    format!("Settings:{entries}")
}
