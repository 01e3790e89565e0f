//! The client's side of PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628), token by token.

use std::sync::Arc;

use subtle::ConstantTimeEq;

use super::login::{Hashing, Means, Password, Recipe, SaslLogin};
use super::scram::{self, Hash, MAX_ITERATIONS, MIN_ITERATIONS};

/// No channel binding and no other identity.
const HEADER: &str = "n,,";

pub(crate) struct SaslClient(Awaited);

enum Awaited {
    /// An empty token.
    Assent,
    Challenge {
        hash: Hash,
        password: Arc<Password>,
        nonce: String,
        first: String,
    },
    Signature(Vec<u8>),
}

impl SaslClient {
    /// Gives the first token too. For OAUTHBEARER it may block.
    pub(crate) fn start(login: &SaslLogin) -> Result<(SaslClient, Vec<u8>), String> {
        Self::start_with(login, scram::nonce())
    }

    pub(super) fn start_with(login: &SaslLogin, nonce: String) -> Result<(SaslClient, Vec<u8>), String> {
        let (awaited, token) = match (&login.means, login.mechanism().scram()) {
            (Means::Token(source), _) => {
                let (token, extensions) = (source.token()?, source.extensions.expose());
                (Awaited::Assent, format!("{HEADER}\x01auth=Bearer {}\x01{extensions}\x01", token.expose()))
            }
            (Means::Password(password), None) => {
                (Awaited::Assent, format!("\0{}\0{}", password.user, password.secret.expose()))
            }
            (Means::Password(password), Some(hash)) => {
                let first = format!("n={},r={nonce}", scram::escape_name(&password.user));
                let token = format!("{HEADER}{first}");
                (Awaited::Challenge { hash, password: password.clone(), nonce, first }, token)
            }
        };
        Ok((SaslClient(awaited), token.into_bytes()))
    }

    /// The hashing that `step` would do for this reply.
    pub(crate) fn hashing(&self, reply: &[u8]) -> Option<Hashing> {
        let Awaited::Challenge { hash, password, nonce, .. } = &self.0 else { return None };
        let (_, recipe) = read_challenge(str::from_utf8(reply).ok()?, *hash, nonce).ok()?;
        password.known(&recipe).is_none().then(|| Hashing { password: password.clone(), recipe })
    }

    /// The next token, or none once logged in.
    pub(crate) fn step(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let reply = str::from_utf8(reply).map_err(|_| "the broker's SASL reply is not text")?;
        match &self.0 {
            Awaited::Assent if reply.is_empty() => Ok(None),
            Awaited::Assent => Err(format!("the broker refuses the login: {}", printable(reply))),
            Awaited::Challenge { hash, password, nonce, first } => {
                let (nonces, recipe) = read_challenge(reply, *hash, nonce)?;
                let salted = password.salted(&recipe);
                let last = format!("c={},r={nonces}", scram::to_base64(HEADER.as_bytes()));
                let all = format!("{first},{reply},{last}");
                let proof = scram::to_base64(&hash.proof(&salted, all.as_bytes()));
                self.0 = Awaited::Signature(hash.hmac(&hash.server_key(&salted), all.as_bytes()));
                Ok(Some(format!("{last},p={proof}").into_bytes()))
            }
            Awaited::Signature(expected) => {
                if let Some(error) = attribute(reply, "e=") {
                    return Err(format!("the broker refuses the login: {}", printable(error)));
                }
                let signature = attribute(reply, "v=").and_then(scram::from_base64).unwrap_or_default();
                if !bool::from(signature.ct_eq(expected)) {
                    return Err("the broker cannot prove that it knows this user's password".into());
                }
                Ok(None)
            }
        }
    }
}

/// A broker's words, fit for a log or a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(prefix))
}

/// Both sides' nonces, and how to hash.
fn read_challenge<'a>(reply: &'a str, hash: Hash, nonce: &str) -> Result<(&'a str, Recipe), String> {
    let nonces = attribute(reply, "r=").filter(|both| reply.starts_with("r=") && both.starts_with(nonce));
    let salt = attribute(reply, "s=").and_then(scram::from_base64);
    let iterations = attribute(reply, "i=").and_then(|count| count.parse().ok());
    let (Some(nonces), Some(salt), Some(iterations)) = (nonces, salt, iterations) else {
        return Err("the broker's SCRAM challenge is malformed, or is for another login".into());
    };
    if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&iterations) {
        return Err(format!(
            "the broker asks for {iterations} SCRAM iterations, outside {MIN_ITERATIONS} to {MAX_ITERATIONS}"
        ));
    }
    Ok((nonces, Recipe { hash, salt, iterations }))
}
