//! A listener's view of the settings: its own value for a key, or else the broker's.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::ConfigError;
use super::given::{Given, Remarks};
use super::security_table::PER_LISTENER;
use crate::secure::Mechanism;

pub(super) const PREFIX: &str = "listener.name.";

/// Remembers which keys have given a listener a value, so that the others can be reported.
pub(super) struct Scopes<'a> {
    pub(super) given: &'a Given,
    used: RefCell<BTreeSet<String>>,
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    scopes: &'a Scopes<'a>,
    pub(super) listener: &'a str,
}

impl<'a> Scopes<'a> {
    pub(super) fn new(given: &'a Given) -> Self {
        Self { given, used: RefCell::default() }
    }

    pub(super) fn of(&'a self, listener: &'a str) -> Scope<'a> {
        Scope { scopes: self, listener }
    }

    pub(super) fn report_unused(&self, remarks: &mut Remarks) {
        let general = PER_LISTENER.iter().map(|setting| setting.name);
        let set = general.filter(|key| self.given.get(key).is_some());
        let set = set.chain(self.given.of_listeners().map(|(key, ..)| key));
        let used = self.used.borrow();
        let unused =
            Vec::from_iter(set.filter(|key| !used.contains(*key)).map(|key| key.escape_debug().to_string()));
        if unused.iter().any(|key| key == "ssl.client.auth") {
            let warning =
                "a SASL_SSL listener asks for certificates only by listener.name.NAME.ssl.client.auth";
            remarks.warnings.push(warning.to_owned());
        }
        if !unused.is_empty() {
            let names = unused.join(", ");
            remarks
                .warnings
                .push(format!("these settings have no effect, since no listener uses them: {names}"));
        }
    }

    fn take(&self, key: String) -> Option<String> {
        let value = self.given.get(&key)?.to_owned();
        self.used.borrow_mut().insert(key);
        Some(value)
    }
}

impl Scope<'_> {
    fn own_key(self, key: &str) -> String {
        format!("{PREFIX}{}.{key}", self.listener).to_ascii_lowercase()
    }

    /// `listener.name.NAME.KEY`.
    pub(super) fn own(self, key: &str) -> Option<String> {
        self.scopes.take(self.own_key(key))
    }

    /// `listener.name.NAME.KEY`, or else `KEY`.
    pub(super) fn get(self, key: &str) -> Option<String> {
        self.own(key).or_else(|| self.scopes.take(key.to_owned()))
    }

    /// `listener.name.NAME.MECHANISM.KEY`, or else as [`Self::get`].
    pub(super) fn get_for(self, mechanism: Option<Mechanism>, key: &str) -> Option<String> {
        mechanism.and_then(|mechanism| self.own(&format!("{mechanism}.{key}"))).or_else(|| self.get(key))
    }

    pub(super) fn error(self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError(format!("listener {}: {problem}", self.listener))
    }
}
