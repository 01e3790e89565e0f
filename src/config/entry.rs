//! The `key=value` pairs of the file and the overrides as written, and how a message shows one.

use std::fmt::Display;
use std::path::Path;

use super::kind::Kind;
use super::table;
use super::{ConfigError, quoted};
use crate::secure::properties;

/// Has no `Debug`, since it may hold a secret.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) text: String,
    pub(super) place: String,
    pub(super) is_override: bool,
}

impl Entry {
    pub(super) fn error(&self, problem: impl Display) -> ConfigError {
        let (place, key) = (&self.place, self.key.escape_debug());
        ConfigError(match self.is_secret() {
            true => format!("{place}: {key}: {problem}"),
            false => format!("{place}: {key}={}: {problem}", quoted(&self.text)),
        })
    }

    fn is_secret(&self) -> bool {
        table::all().any(|setting| setting.is_secret() && self.key.ends_with(setting.name))
    }

    pub(super) fn normalise(&self, kind: Kind) -> Result<String, ConfigError> {
        kind.normalise(&self.text).ok_or_else(|| match self.foreign_syntax() {
            Some(remedy) => self.error(format!("expected {kind}; {remedy}")),
            None => self.error(format!("expected {kind}")),
        })
    }

    /// Syntax of shells and other formats, which would otherwise become part of a path or a name.
    pub(super) fn foreign_syntax(&self) -> Option<&'static str> {
        if self.key.ends_with("ssl.principal.mapping.rules") {
            None
        } else if self.is_secret() {
            // A secret may hold anything, but a placeholder taken as a password would be easy to guess.
            has_placeholder(&self.text).then_some("${...} is not expanded, so write the value in full")
        } else if self.text.contains(" #") || self.text.contains("\t#") {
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

    /// The rest of a value whose lines are not joined would be taken for keys, and be logged as unknown.
    fn check_whole(&self) -> Result<(), ConfigError> {
        let (key, text) = (&self.key, &self.text);
        let is_cut_pem = key.starts_with("-----BEGIN")
            || text.matches("-----BEGIN").count() > text.matches("-----END").count();
        if !is_cut_pem {
            return Ok(());
        }
        let place = &self.place;
        Err(ConfigError(format!(
            "{place}: the PEM text is cut short: end each of its lines but the last with \\"
        )))
    }
}

/// A shell's `${NAME}`, or Kafka's `${provider:...}`.
fn has_placeholder(text: &str) -> bool {
    let is_name =
        |name: &str| name.len() > 2 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mut inners = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    inners.any(|inner| inner.split(':').next().is_some_and(is_name))
}

pub(super) fn read(file: Option<&Path>, overrides: &[String]) -> Result<Vec<Entry>, ConfigError> {
    let mut entries = Vec::new();
    if let Some(path) = file {
        entries.extend(properties::read(path).map_err(ConfigError)?.into_iter().map(|property| Entry {
            key: property.key,
            text: property.value,
            place: properties::place(path, property.line),
            is_override: false,
        }));
    }
    let ends_key = |c: char| c.is_whitespace() || c == ':';
    for pair in overrides {
        let is_key = |key: &str| !key.trim().is_empty() && !key.trim().contains(ends_key);
        let Some((key, text)) = pair.split_once('=').filter(|(key, _)| is_key(key)) else {
            // What follows the key may be a secret.
            let key = pair.trim_start().split(|c| ends_key(c) || c == '=').next().unwrap_or_default();
            return Err(ConfigError(format!("--override {}: expected KEY=VALUE", quoted(key))));
        };
        let (key, text) = (key.trim().to_owned(), text.trim().to_owned());
        entries.push(Entry { key, text, place: "--override".to_owned(), is_override: true });
    }
    entries.iter().try_for_each(Entry::check_whole)?;
    Ok(entries)
}
