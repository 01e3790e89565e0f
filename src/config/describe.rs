//! Settings as DescribeConfigs, `--help` and the log show them.

use std::collections::BTreeMap;

use super::BrokerConfig;
use super::table::{self, Effect, Setting};

// Kafka's codes for where a value comes from.
const FROM_TOPIC: i8 = 1;
const FROM_BROKER_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

/// A key, its value there, and the source's code.
type Synonym = (String, Option<String>, i8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) value: Option<String>,
    pub(crate) source: i8,
    pub(crate) config_type: i8,
    pub(crate) read_only: bool,
    pub(crate) documentation: &'static str,
    /// Every place that gives the setting a value, the one in force first.
    pub(crate) synonyms: Vec<Synonym>,
}

impl BrokerConfig {
    /// The broker's own settings, and the defaults that it gives to topics.
    pub(crate) fn describe_broker(&self) -> Vec<Described> {
        let describe = |setting: &Setting| {
            Some(described(setting, setting.keys.first()?.0, self.sources(setting), true))
        };
        table::all().filter_map(describe).collect()
    }

    pub(crate) fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let describe = |setting: &Setting| {
            let mut sources = self.sources(setting);
            if let Some(value) = overrides.get(setting.name).and_then(|value| setting.kind.normalise(value)) {
                sources.insert(0, (setting.name.to_owned(), Some(value), FROM_TOPIC));
            }
            described(setting, setting.name, sources, false)
        };
        table::TOPIC.iter().map(describe).collect()
    }

    /// For the log: the settings in force that the user gave or that follow from the machine.
    pub(crate) fn summary(&self) -> String {
        let pair = |setting: &Setting| {
            let value = self
                .given
                .get(setting.name)
                .map(str::to_owned)
                .or_else(|| self.computed_default(setting.name))?;
            Some(format!("{}={value:?}", setting.keys[0].0))
        };
        table::all()
            .filter(|setting| setting.effect == Effect::Honoured)
            .filter_map(pair)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The value given at the start, then the default. Never empty.
    fn sources(&self, setting: &Setting) -> Vec<Synonym> {
        let key = setting.keys.first().map_or(setting.name, |(key, _)| key);
        match (self.given.get(setting.name), setting.default) {
            (Some(value), default) => {
                let given = (key.to_owned(), Some(value.to_owned()), FROM_BROKER_FILE);
                let default = default.map(|value| (key.to_owned(), Some(value.to_owned()), FROM_DEFAULT));
                [given].into_iter().chain(default).collect()
            }
            (None, default) => {
                let value = default.map(str::to_owned).or_else(|| self.computed_default(setting.name));
                vec![(key.to_owned(), value, FROM_DEFAULT)]
            }
        }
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

fn described(setting: &Setting, name: &'static str, synonyms: Vec<Synonym>, read_only: bool) -> Described {
    let (_, value, source) = synonyms[0].clone();
    let config_type = setting.kind.wire_type();
    Described { name, value, source, config_type, read_only, documentation: setting.help, synonyms }
}

/// Every key that has an effect, with its default and its meaning.
pub(crate) fn settings_help() -> String {
    let entry = |setting: &Setting| {
        let default = setting.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
        format!("\n  {}{default}\n          {}", setting.keys[0].0, setting.help)
    };
    let entries: String =
        table::all().filter(|setting| setting.effect == Effect::Honoured).map(entry).collect();
    format!("Settings:{entries}")
}
