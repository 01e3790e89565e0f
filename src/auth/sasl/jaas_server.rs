//! Logins on the controller listener. They come before there is metadata, so only the JAAS lines know users.

use std::collections::BTreeMap;

use super::{Exchange, Failure, Next, PasswordCheck, Progress, SaslSettings};
use crate::auth::users::Credential;
use crate::secure::Mechanism;
use crate::secure::jaas::Jaas;
use crate::secure::scram::{Hash, MIN_ITERATIONS, nonce};

pub(crate) struct JaasServer {
    settings: SaslSettings,
    credentials: BTreeMap<(String, Hash), Credential>,
}

/// The line's own login and its `user_NAME` entries, each as a name and a password.
fn accounts(jaas: &Jaas) -> impl Iterator<Item = (&str, &str)> {
    let listed =
        jaas.options.iter().filter_map(|(key, value)| Some((key.strip_prefix("user_")?, value.expose())));
    listed.chain(jaas.get("username").zip(jaas.get("password")))
}

impl PasswordCheck {
    /// Judges by the accounts of all the listener's mechanisms, for a password that came by none of them.
    pub(crate) fn judge_by_lines(self, settings: &SaslSettings) -> Result<Progress, Failure> {
        let lines = settings.mechanisms().iter().filter_map(|&mechanism| settings.jaas(mechanism));
        self.judge_by(lines.flat_map(accounts))
    }
}

impl JaasServer {
    /// Hashes the passwords for SCRAM, so that no step has to.
    pub(crate) fn new(settings: &SaslSettings) -> Self {
        let mut credentials = BTreeMap::new();
        for hash in settings.mechanisms().iter().filter_map(|mechanism| mechanism.scram()) {
            for (user, password) in settings.jaas(hash.mechanism()).into_iter().flat_map(accounts) {
                let salt = &nonce().into_bytes();
                let salted = hash.salted_password(password.as_bytes(), salt, MIN_ITERATIONS);
                let credential = Credential::from_salted(hash, &salted, salt, MIN_ITERATIONS);
                credentials.insert((user.to_owned(), hash), credential);
            }
        }
        Self { settings: settings.clone(), credentials }
    }

    /// `None` if the mechanism is not enabled.
    pub(crate) fn begin(&self, mechanism: Mechanism) -> Option<Exchange> {
        self.settings.mechanisms().contains(&mechanism).then(|| Exchange::new(mechanism))
    }

    pub(crate) fn step(&self, exchange: &mut Exchange, token: &[u8]) -> Result<Progress, Failure> {
        let lookup = |user: &str, hash: Hash| self.credentials.get(&(user.to_owned(), hash)).cloned();
        match exchange.step(&self.settings, &lookup, token)? {
            Next::Reply(progress) => Ok(progress),
            Next::Hash(check) => {
                let all = self.settings.jaas(Mechanism::Plain).into_iter().flat_map(accounts);
                check.judge_by(all)
            }
            Next::Verify(_) => Err(Failure::open("nodes cannot log in with OAUTHBEARER")),
        }
    }
}
