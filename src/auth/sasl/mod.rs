//! The server's side of SASL: state machines over bare tokens, with no I/O and no clock.
//!
//! What is slow or needs the outside comes back to the caller as a `Next` to carry out.

mod bearer;
mod jaas_server;
mod keys;
mod plain;
mod scram;
mod settings;
#[cfg(test)]
mod tests;

use std::fmt;

use super::Principal;
use super::users::Credential;
use crate::secure::Mechanism;
use crate::secure::scram::Hash;
pub(crate) use bearer::Bearer;
pub(crate) use jaas_server::JaasServer;
pub(crate) use keys::KeySet;
pub(crate) use plain::PasswordCheck;
pub(crate) use settings::{SaslSettings, TokenRules};

/// The largest message of PLAIN or SCRAM.
const MAX_MESSAGE_BYTES: usize = 4096;

/// Finds a user's stored credential.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str, Hash) -> Option<Credential>;

/// One attempt to log in. It is over after a failure, and after anything but `Next::Reply` without a principal.
pub(crate) struct Exchange {
    mechanism: Mechanism,
    challenge: Option<Box<scram::Challenge>>,
}

pub(crate) enum Next {
    Reply(Progress),
    Hash(PasswordCheck),
    Verify(Bearer),
}

#[derive(Debug)]
pub(crate) struct Progress {
    pub(crate) reply: Vec<u8>,
    /// Set once the peer has proved who it is.
    pub(crate) principal: Option<Principal>,
}

/// It displays as the cause, for the log. The peer gets `public`, which never tells whether a user exists.
#[derive(Debug)]
pub(crate) struct Failure {
    cause: String,
    is_public: bool,
}

impl Exchange {
    pub(crate) fn new(mechanism: Mechanism) -> Self {
        Self { mechanism, challenge: None }
    }

    pub(crate) fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    pub(crate) fn step(
        &mut self,
        settings: &SaslSettings,
        lookup: Lookup,
        token: &[u8],
    ) -> Result<Next, Failure> {
        let text = str::from_utf8(token).map_err(|_| Failure::open("the message is not UTF-8"))?;
        if self.mechanism == Mechanism::OauthBearer {
            return Bearer::parse(text).map(Next::Verify);
        }
        if text.len() > MAX_MESSAGE_BYTES {
            return Err(Failure::open(format!("the message has more than {MAX_MESSAGE_BYTES} bytes")));
        }
        let Some(hash) = self.mechanism.scram() else { return plain::step(settings, lookup, text) };
        if let Some(challenge) = self.challenge.take() {
            return challenge.judge(lookup, text).map(Next::Reply);
        }
        let (challenge, reply) = scram::Challenge::pose(hash, lookup, text)?;
        self.challenge = Some(Box::new(challenge));
        Ok(Next::Reply(Progress { reply, principal: None }))
    }
}

impl Progress {
    pub(crate) fn done(principal: Principal) -> Self {
        Self { reply: Vec::new(), principal: Some(principal) }
    }
}

impl Failure {
    /// For a cause that the peer may be told.
    pub(crate) fn open(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_public: true }
    }

    fn denied(user: &str, is_known: bool) -> Self {
        let what = if is_known { "wrong password for" } else { "no credential for" };
        Self { cause: format!("{what} user {}", quoted(user)), is_public: false }
    }

    pub(crate) fn public(&self) -> String {
        let cause = if self.is_public { self.cause.as_str() } else { "Invalid username or password" };
        format!("Authentication failed: {cause}")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

/// The start of a text that the peer chose, fit for a log.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(100)])
}

/// Nobody logs in as one user to act as another.
fn check_acting_as(wanted: &str, user: &str) -> Result<(), Failure> {
    if wanted.is_empty() || wanted == user {
        return Ok(());
    }
    Err(Failure::open("the authorization id differs from the user's name"))
}

/// Splits `n,a=NAME,REST` (RFC 5801) into the name, which may be left out, and the rest.
fn split_header(text: &str) -> Option<(String, &str)> {
    // With `y` the client could bind to the channel, and has seen that the server cannot.
    let (wanted, rest) = text.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
    let wanted = if wanted.is_empty() { wanted } else { wanted.strip_prefix("a=")? };
    Some((crate::secure::scram::unescape_name(wanted)?, rest))
}
