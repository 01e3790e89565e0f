//! Who a client says it is, and what it proves that with.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::scram::Hash;
use super::token::TokenSource;
use super::{Get, Mechanism, Secret, given, jaas};

/// Nodes that check SCRAM against a JAAS line each have their own salt.
const MAX_SALTS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct SaslLogin {
    mechanism: Mechanism,
    pub(super) means: Means,
}

#[derive(Clone, Debug)]
pub(super) enum Means {
    Password(Arc<Password>),
    Token(Arc<TokenSource>),
}

impl SaslLogin {
    pub(crate) fn read(mechanism: Mechanism, get: Get) -> Result<SaslLogin, String> {
        let jaas = given(get, "sasl.jaas.config").map(|text| jaas::parse(&text)).transpose();
        let jaas = jaas.map_err(|cause| format!("sasl.jaas.config: {cause}"))?;
        if mechanism == Mechanism::OauthBearer {
            let source = TokenSource::read(get, jaas.as_ref())?;
            return Ok(SaslLogin { mechanism, means: Means::Token(source.into()) });
        }
        let option = |name| jaas.as_ref()?.get(name).filter(|value| !value.is_empty());
        let (user, password) = option("username").zip(option("password")).ok_or_else(|| {
            let module = if mechanism == Mechanism::Plain { "plain.Plain" } else { "scram.Scram" };
            format!(
                "{mechanism} needs a user and a password: set sasl.jaas.config=org.apache.kafka.common.security.\
                 {module}LoginModule required username=\"NAME\" password=\"PASSWORD\";"
            )
        })?;
        Ok(SaslLogin::with_password(mechanism, user, Secret::new(password)))
    }

    /// For PLAIN or SCRAM.
    pub(crate) fn with_password(mechanism: Mechanism, user: &str, secret: Secret) -> SaslLogin {
        let password = Password { user: user.into(), secret, salted: Mutex::default() };
        SaslLogin { mechanism, means: Means::Password(password.into()) }
    }

    pub(crate) fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// None for a token.
    pub(crate) fn user(&self) -> Option<&str> {
        match &self.means {
            Means::Password(password) => Some(&password.user),
            Means::Token(_) => None,
        }
    }
}

/// How a server wants a password hashed.
#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    pub(super) hash: Hash,
    pub(super) salt: Vec<u8>,
    pub(super) iterations: u32,
}

pub(super) struct Password {
    pub(super) user: String,
    pub(super) secret: Secret,
    /// Oldest first.
    salted: Mutex<Vec<(Recipe, Vec<u8>)>>,
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Password").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Password {
    fn lock(&self) -> MutexGuard<'_, Vec<(Recipe, Vec<u8>)>> {
        self.salted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn known(&self, recipe: &Recipe) -> Option<Vec<u8>> {
        self.lock().iter().find(|(known, _)| known == recipe).map(|(_, salted)| salted.clone())
    }

    /// Takes milliseconds the first time, and holds no lock meanwhile.
    pub(super) fn salted(&self, recipe: &Recipe) -> Vec<u8> {
        self.known(recipe).unwrap_or_else(|| {
            let Recipe { hash, salt, iterations } = recipe;
            let salted = hash.salted_password(self.secret.expose().as_bytes(), salt, *iterations);
            let mut all = self.lock();
            if all.len() == MAX_SALTS {
                all.remove(0);
            }
            all.push((recipe.clone(), salted.clone()));
            salted
        })
    }
}

/// The slow part of a SCRAM login, for another thread to do. The login keeps the result.
pub(crate) struct Hashing {
    pub(super) password: Arc<Password>,
    pub(super) recipe: Recipe,
}

impl Hashing {
    pub(crate) fn run(self) {
        self.password.salted(&self.recipe);
    }
}
