//! SCRAM (RFC 5802). The client does the hashing, so every step here is cheap.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{Failure, Lookup, Progress, check_acting_as, split_header};
use crate::auth::Principal;
use crate::auth::users::Credential;
use crate::secure::scram::{Hash, MIN_ITERATIONS, from_base64, nonce, random, to_base64, unescape_name};

/// What the first two messages have settled.
pub(super) struct Challenge {
    hash: Hash,
    user: String,
    header: String,
    client_nonce: String,
    nonce: String,
    transcript: String,
}

fn malformed(which: &str) -> Failure {
    Failure::open(format!("the message is not a valid {which} one of SCRAM"))
}

/// Stands in for an unknown user's credential. Its salt is the same each time, as a real one's is.
pub(super) fn decoy(hash: Hash, user: &str) -> Credential {
    static KEY: LazyLock<[u8; 32]> = LazyLock::new(random);
    // It has the form of the salts that corelog makes.
    let salt = URL_SAFE_NO_PAD.encode(&hash.hmac(&*KEY, user.as_bytes())[..18]).into_bytes();
    let key = vec![0; hash.size()];
    Credential { salt, iterations: MIN_ITERATIONS, stored_key: key.clone(), server_key: key }
}

impl Challenge {
    /// Answers the client's first message, in the same way whether or not its user exists.
    pub(super) fn pose(hash: Hash, lookup: Lookup, text: &str) -> Result<(Self, Vec<u8>), Failure> {
        let parse = || {
            let (wanted, bare) = split_header(text)?;
            let mut fields = bare.split(',');
            let user = unescape_name(fields.next()?.strip_prefix("n=")?)?;
            let client_nonce = fields.next()?.strip_prefix("r=")?;
            (!user.is_empty() && !client_nonce.is_empty()).then_some((wanted, bare, user, client_nonce))
        };
        let (wanted, bare, user, client_nonce) = parse().ok_or_else(|| malformed("first"))?;
        check_acting_as(&wanted, &user)?;
        let credential = lookup(&user, hash).unwrap_or(decoy(hash, &user));
        let nonce = format!("{client_nonce}{}", nonce());
        let reply = format!("r={nonce},s={},i={}", to_base64(&credential.salt), credential.iterations);
        let header = text[..text.len() - bare.len()].to_owned();
        let (client_nonce, transcript) = (client_nonce.to_owned(), format!("{bare},{reply}"));
        Ok((Self { hash, user, header, client_nonce, nonce, transcript }, reply.into_bytes()))
    }

    /// Judges the client's final message by the credential as it is now, which may have been revoked.
    pub(super) fn judge(&self, lookup: Lookup, text: &str) -> Result<Progress, Failure> {
        let (signed, proof) = self.parse_final(text).ok_or_else(|| malformed("final"))?;
        let message = format!("{},{signed}", self.transcript);
        let stored = lookup(&self.user, self.hash);
        let is_known = stored.is_some();
        let credential = stored.unwrap_or(decoy(self.hash, &self.user));
        if !(self.hash.is_proof(&credential.stored_key, message.as_bytes(), &proof) && is_known) {
            return Err(Failure::denied(&self.user, is_known));
        }
        let signature = to_base64(&self.hash.hmac(&credential.server_key, message.as_bytes()));
        let principal = Some(Principal::user(&self.user));
        Ok(Progress { reply: format!("v={signature}").into_bytes(), principal })
    }

    /// The part that the proof covers, and the proof.
    fn parse_final<'a>(&self, text: &'a str) -> Option<(&'a str, Vec<u8>)> {
        let (signed, proof) = text.rsplit_once(",p=")?;
        let mut fields = signed.split(',');
        let header = from_base64(fields.next()?.strip_prefix("c=")?)?;
        // librdkafka before 2.6.1 sends its own nonce once more, in front.
        let front = fields.next()?.strip_prefix("r=")?.strip_suffix(self.nonce.as_str())?;
        let is_ours = header == self.header.as_bytes() && (front.is_empty() || front == self.client_nonce);
        is_ours.then_some((signed, from_base64(proof)?))
    }
}
