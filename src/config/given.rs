//! What the user set: the file and the overrides, checked against the table, each value with its origin.
//!
//! An override beats the file. Within either, a setting's first key beats its other keys, as in Kafka,
//! and a later line beats an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use super::entry::{self, Entry};
use super::scope;
use super::table::{self, Effect, Setting};
use super::{ConfigError, quoted};

/// Past this many, unknown keys are only counted: the file is probably not meant for corelog.
const MAX_UNKNOWN_KEYS: usize = 50;

#[derive(Clone)]
struct Value {
    setting: &'static Setting,
    normal: String,
    entry: Entry,
    /// Its key's place among the setting's keys.
    rank: usize,
}

/// Values by setting name. A listener's own value is under its whole key, in lower case.
#[derive(Clone, Default)]
pub(super) struct Given(BTreeMap<String, Value>);

/// Shows no value, since some are secret.
impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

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
        // It may be a password that has slipped on to a line of its own.
        if entry.text.is_empty() {
            return self
                .warnings
                .push(format!("{}: an unknown setting without a value is ignored", entry.place));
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
        let entries = entry::read(file, overrides)?;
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
        let general =
            table::all().find_map(|setting| Some((setting, rank_in(setting)?, setting.name.to_owned())));
        let of_listener = || Some((table::of_listener(&entry.key)?, 0, entry.key.to_ascii_lowercase()));
        let Some((setting, rank, name)) = general.or_else(of_listener) else {
            check_ignorable(entry)?;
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
        if setting.effect == Effect::None {
            remarks.without_effect.insert(entry.key.clone());
        }
        let mut value = Value { setting, normal, entry: entry.clone(), rank };
        if let Some(mut other) = self.0.remove(&name) {
            if other.entry.is_override == entry.is_override && other.rank < rank {
                std::mem::swap(&mut value, &mut other);
            }
            if other.normal != value.normal {
                remarks.warnings.extend(replaced(&other.entry, &value.entry));
            }
        }
        self.0.insert(name, value);
        Ok(())
    }

    /// The value of the setting `name`, if the user gave one.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.normal.as_str())
    }

    /// The listeners' own values, each with its key.
    pub(super) fn of_listeners(&self) -> impl Iterator<Item = (&str, &'static Setting, &str)> {
        let own = self.0.iter().filter(|(key, _)| key.starts_with(scope::PREFIX));
        own.map(|(key, value)| (key.as_str(), value.setting, value.normal.as_str()))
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

    /// Refuses two settings that do not go together, by the one that the user gave.
    pub(super) fn clash(&self, first: &str, second: &str, problem: impl Display) -> ConfigError {
        self.error(if self.get(first).is_some() { first } else { second }, problem)
    }
}

/// Without its builder a principal has another name, and the ACLs that deny it would miss.
fn check_ignorable(entry: &Entry) -> Result<(), ConfigError> {
    let is_default = entry.text.is_empty() || entry.text.ends_with(".DefaultKafkaPrincipalBuilder");
    if is_default || !entry.key.ends_with("principal.builder.class") {
        return Ok(());
    }
    Err(entry.error("corelog loads no Java classes: remove it, and see ssl.principal.mapping.rules"))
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
