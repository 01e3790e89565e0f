//! What the user set: the file and the overrides, checked against the table, each value with its origin.
//!
//! An override beats the file. Within either, a setting's first key beats its other keys, as in Kafka,
//! and a later line beats an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use super::kind::Kind;
use super::table::{self, Effect, Setting};
use super::{ConfigError, properties, quoted};

/// Past this many, unknown keys are only counted: the file is probably not meant for corelog.
const MAX_UNKNOWN_KEYS: usize = 50;

/// One `key=value` as written.
#[derive(Clone, Debug)]
struct Entry {
    key: String,
    text: String,
    place: String,
    is_override: bool,
}

impl Entry {
    fn error(&self, problem: impl Display) -> ConfigError {
        ConfigError(format!("{}: {}={}: {problem}", self.place, self.key, quoted(&self.text)))
    }

    fn normalise(&self, kind: Kind) -> Result<String, ConfigError> {
        kind.normalise(&self.text).ok_or_else(|| match self.foreign_syntax() {
            Some(remedy) => self.error(format!("expected {kind}; {remedy}")),
            None => self.error(format!("expected {kind}")),
        })
    }

    /// Syntax of shells and other formats, which would otherwise become part of a path or a name.
    fn foreign_syntax(&self) -> Option<&'static str> {
        if self.text.contains(" #") || self.text.contains("\t#") {
            Some("a comment must be on a line of its own")
        } else if self.text.starts_with(['"', '\'', '“', '‘']) {
            Some("write the value without quotes")
        } else if self.text.starts_with('~') || self.text.contains("${") {
            Some("~ and ${...} are not expanded, so write the value in full")
        } else if self.text.contains(char::is_control) {
            Some("it holds a control character, so write \\\\ for a backslash")
        } else {
            None
        }
    }
}

#[derive(Clone, Debug)]
struct Value {
    normal: String,
    entry: Entry,
    /// Its key's place among the setting's keys.
    rank: usize,
}

/// Values by setting name.
#[derive(Clone, Debug, Default)]
pub(super) struct Given(BTreeMap<&'static str, Value>);

/// What the user should hear about settings that did not stop the start.
#[derive(Default)]
pub(super) struct Remarks {
    pub(super) warnings: Vec<String>,
    pub(super) without_effect: BTreeSet<String>,
    unknown_keys: usize,
}

impl Remarks {
    fn unknown(&mut self, entry: &Entry) {
        self.unknown_keys += 1;
        if self.unknown_keys > MAX_UNKNOWN_KEYS {
            return;
        }
        // A topic setting's own name is a common slip for its broker-wide key.
        let nearest = match table::TOPIC.iter().find(|setting| setting.name == entry.key) {
            Some(Setting { keys: [(key, _), ..], .. }) => key,
            _ => {
                let ours = table::all().flat_map(|setting| setting.keys).map(|(key, _)| *key);
                table::nearest(&entry.key, ours.chain(table::kafka_only().map(|(name, _)| name)))
            }
        };
        let (place, key) = (&entry.place, quoted(&entry.key));
        self.warnings.push(format!("{place}: unknown setting {key} is ignored; the nearest is {nearest}"));
    }

    pub(super) fn into_warnings(mut self) -> Vec<String> {
        if self.unknown_keys > MAX_UNKNOWN_KEYS {
            self.warnings.push(format!("{} more settings are unknown", self.unknown_keys - MAX_UNKNOWN_KEYS));
        }
        if !self.without_effect.is_empty() {
            let names = Vec::from_iter(self.without_effect).join(", ");
            self.warnings.push(format!("these Kafka settings have no effect in corelog: {names}"));
        }
        self.warnings
    }
}

impl Given {
    pub(super) fn read(file: Option<&Path>, overrides: &[String]) -> Result<(Given, Remarks), ConfigError> {
        let (mut given, mut remarks) = (Given::default(), Remarks::default());
        let entries = entries(file, overrides)?;
        let last: BTreeMap<&str, &Entry> = entries.iter().map(|entry| (entry.key.as_str(), entry)).collect();
        for entry in &entries {
            // A replaced value goes unchecked, so that an override can stand in for a placeholder.
            match last[entry.key.as_str()] {
                winner if std::ptr::eq(winner, entry) => given.add(entry, &mut remarks)?,
                winner if winner.text != entry.text => remarks.warnings.extend(replaced(entry, winner)),
                _ => {}
            }
        }
        Ok((given, remarks))
    }

    fn add(&mut self, entry: &Entry, remarks: &mut Remarks) -> Result<(), ConfigError> {
        let rank_in = |setting: &Setting| setting.keys.iter().position(|(key, _)| *key == entry.key);
        let Some((setting, rank)) = table::all().find_map(|setting| Some((setting, rank_in(setting)?)))
        else {
            match table::kafka_only_kind(&entry.key) {
                Some(kind) => {
                    entry.normalise(kind)?;
                    remarks.without_effect.insert(entry.key.escape_debug().to_string());
                }
                None => remarks.unknown(entry),
            }
            return Ok(());
        };
        let normal = scaled(entry.normalise(setting.kind)?, setting.keys[rank].1);
        if let Some(remedy) = entry.foreign_syntax() {
            return Err(entry.error(remedy));
        }
        // `http.listener` is not Kafka's, and has a warning of its own.
        if setting.effect == Effect::None && setting.name != "http.listener" {
            remarks.without_effect.insert(entry.key.clone());
        }
        let mut value = Value { normal, entry: entry.clone(), rank };
        if let Some(mut other) = self.0.remove(setting.name) {
            if other.entry.is_override == entry.is_override && other.rank < rank {
                std::mem::swap(&mut value, &mut other);
            }
            if other.normal != value.normal {
                remarks.warnings.extend(replaced(&other.entry, &value.entry));
            }
        }
        self.0.insert(setting.name, value);
        Ok(())
    }

    /// The value of the setting `name`, if the user gave one.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.normal.as_str())
    }

    /// The key that the user gave for `setting`, and the value in that key's unit.
    pub(super) fn as_written(&self, setting: &Setting) -> Option<(&'static str, String)> {
        let value = self.0.get(setting.name)?;
        Some((setting.keys[value.rank].0, setting.kind.normalise(&value.entry.text)?))
    }

    /// The user's value, or else the default, or else nothing.
    pub(super) fn text(&self, name: &str) -> &str {
        let default =
            || table::all().find(|setting| setting.name == name).expect("a name in the table").default;
        self.get(name).or_else(default).unwrap_or_default()
    }

    /// As [`Self::text`], for a setting that has a default and whose range fits `T`.
    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> T {
        self.text(name).parse().unwrap_or_else(|_| panic!("the table's {name} does not fit its field"))
    }

    /// Refuses the setting `name`, saying where it was set.
    pub(super) fn error(&self, name: &str, problem: impl Display) -> ConfigError {
        match self.0.get(name) {
            Some(value) => value.entry.error(problem),
            None => ConfigError(format!("{name}={} (the default): {problem}", quoted(self.text(name)))),
        }
    }
}

fn entries(file: Option<&Path>, overrides: &[String]) -> Result<Vec<Entry>, ConfigError> {
    let mut entries = Vec::new();
    if let Some(path) = file {
        entries.extend(properties::read(path)?.into_iter().map(|property| Entry {
            key: property.key,
            text: property.value,
            place: properties::place(path, property.line),
            is_override: false,
        }));
    }
    for pair in overrides {
        let Some((key, text)) = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty()) else {
            return Err(ConfigError(format!("--override {}: expected KEY=VALUE", quoted(pair))));
        };
        let (key, text) = (key.trim().to_owned(), text.trim().to_owned());
        entries.push(Entry { key, text, place: "--override".to_owned(), is_override: true });
    }
    Ok(entries)
}

/// Replacing a value is what an override is for, so only a clash within the file earns a warning.
fn replaced(loser: &Entry, winner: &Entry) -> Option<String> {
    (!winner.is_override).then(|| {
        let (key, winning_key) = (quoted(&loser.key), quoted(&winner.key));
        format!("{}: {key} is ignored in favour of {winning_key} at {}", loser.place, winner.place)
    })
}

/// Converts hours or minutes to milliseconds. A negative number means "no limit" in any unit.
fn scaled(normal: String, factor: i64) -> String {
    match normal.parse::<i64>() {
        Ok(number) if factor > 1 && number > 0 => number.saturating_mul(factor).to_string(),
        _ => normal,
    }
}
