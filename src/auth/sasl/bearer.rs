//! OAUTHBEARER (RFC 7628) with a JSON Web Token. No message repeats any part of a token but its key's id.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm;
use serde::Deserialize;
use serde_json::Value;

use super::{Failure, KeySet, TokenRules, check_acting_as, quoted, split_header};
use crate::auth::Principal;
use crate::secure::Secret;

const MAX_SUBJECT_BYTES: usize = 1024;

/// A token whose signature has not been checked yet.
pub(crate) struct Bearer {
    token: Secret,
    /// The authorization id.
    wanted: String,
    /// `None` if the token says that it is unsigned.
    algorithm: Option<Algorithm>,
    key_id: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Names extensions that a reader must understand, and none is understood here.
    crit: Option<serde::de::IgnoredAny>,
}

pub(super) fn from_base64(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok()
}

fn not_a_token() -> Failure {
    Failure::open("the token is not a signed JWT")
}

fn not_signed() -> Failure {
    Failure::open("the token is not signed with RS256 to RS512, PS256 to PS512, ES256, ES384 or EdDSA")
}

impl Bearer {
    /// The message's extensions are ignored.
    pub(super) fn parse(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let (wanted, pairs) = split_header(text)?;
            let value = pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?;
            let (scheme, token) = value.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then_some((wanted, token.trim()))
        };
        let (wanted, token) =
            parse().ok_or_else(|| Failure::open("the message is not one of OAUTHBEARER"))?;
        Ok(Self { wanted, ..Self::new(token)? })
    }

    /// For a token that came without an authorization id.
    pub(crate) fn new(token: &str) -> Result<Self, Failure> {
        let header = token.split_once('.').and_then(|(header, _)| from_base64(header));
        let header = header.and_then(|json| serde_json::from_slice::<Header>(&json).ok());
        let header = header.filter(|header| header.crit.is_none()).ok_or_else(not_a_token)?;
        let algorithm = header.alg.parse::<Algorithm>().ok().filter(|_| !header.alg.starts_with("HS"));
        if algorithm.is_none() && header.alg != "none" {
            return Err(not_signed());
        }
        Ok(Self { token: Secret::new(token), wanted: String::new(), algorithm, key_id: header.kid })
    }

    /// Whether other keys could make a difference to it.
    pub(crate) fn lacks_key(&self, keys: Option<&KeySet>) -> bool {
        self.algorithm.is_some_and(|algorithm| {
            keys.is_none_or(|keys| keys.find(self.key_id.as_deref(), algorithm).is_empty())
        })
    }

    /// Whose token it is, and for how much longer it is good.
    pub(crate) fn verify(
        &self,
        keys: &KeySet,
        rules: &TokenRules,
        now_ms: i64,
    ) -> Result<(Principal, Duration), Failure> {
        // Clients look for the status of RFC 6750.
        self.judge(keys, rules, now_ms).map_err(|failure| Failure::open(format!("{failure} (invalid_token)")))
    }

    fn judge(
        &self,
        keys: &KeySet,
        rules: &TokenRules,
        now_ms: i64,
    ) -> Result<(Principal, Duration), Failure> {
        let (signed, signature) = self.token.expose().rsplit_once('.').ok_or_else(not_a_token)?;
        match self.algorithm {
            Some(algorithm) => self.check_signature(signed, signature, algorithm, keys)?,
            None if rules.takes_unsigned() && signature.is_empty() => {}
            None => return Err(not_signed()),
        }
        let claims = signed.split_once('.').and_then(|(_, claims)| from_base64(claims));
        let claims: Value =
            claims.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(not_a_token)?;
        let remaining = check_times(&claims, rules.skew, now_ms)?;
        if rules.issuer.as_deref().is_some_and(|issuer| claims["iss"] != issuer) {
            return Err(Failure::open("the token's issuer is not sasl.oauthbearer.expected.issuer"));
        }
        let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        let is_expected = |audience: &Value| rules.audiences.iter().any(|ours| audience == ours.as_str());
        if !rules.audiences.is_empty() && !audiences.iter().any(is_expected) {
            return Err(Failure::open("the token's audience is not in sasl.oauthbearer.expected.audience"));
        }
        let claim = rules.subject_claim.as_str();
        let subject = claims[claim].as_str();
        let subject = subject.filter(|name| !name.trim().is_empty() && name.len() <= MAX_SUBJECT_BYTES);
        let subject = subject.ok_or_else(|| {
            Failure::open(format!(
                "the token's claim {claim:?} is not a name of 1 to {MAX_SUBJECT_BYTES} bytes"
            ))
        })?;
        check_acting_as(&self.wanted, subject)?;
        Ok((Principal::user(subject), remaining))
    }

    fn check_signature(
        &self,
        signed: &str,
        signature: &str,
        algorithm: Algorithm,
        keys: &KeySet,
    ) -> Result<(), Failure> {
        let candidates = keys.find(self.key_id.as_deref(), algorithm);
        if candidates.is_empty() {
            let id =
                self.key_id.as_deref().map_or(String::new(), |id| format!(" with the id {}", quoted(id)));
            return Err(Failure::open(format!("the key set has no key for {algorithm:?}{id}")));
        }
        let check = |key| jsonwebtoken::crypto::verify(signature, signed.as_bytes(), key, algorithm);
        if !candidates.into_iter().any(|key| check(key).unwrap_or(false)) {
            return Err(Failure::open("the token's signature is wrong"));
        }
        Ok(())
    }
}

/// Gives the time until the token is refused, the skew included.
fn check_times(claims: &Value, skew: Duration, now_ms: i64) -> Result<Duration, Failure> {
    // The casts and the sums saturate, since a claim can be any number.
    let time_ms = |claim: &str| claims[claim].as_f64().map(|seconds| (seconds * 1000.0) as i64);
    let skew_ms = skew.as_millis() as i64;
    let expires_ms = time_ms("exp").ok_or_else(|| Failure::open("the token has no expiry time"))?;
    let remaining_ms = expires_ms.saturating_add(skew_ms).saturating_sub(now_ms);
    if remaining_ms <= 0 {
        let seconds = now_ms.saturating_sub(expires_ms) / 1000;
        return Err(Failure::open(format!("the token expired {seconds} s ago")));
    }
    if !claims["nbf"].is_null() && time_ms("nbf").is_none_or(|begins_ms| begins_ms > now_ms + skew_ms) {
        return Err(Failure::open("the token is not valid yet"));
    }
    Ok(Duration::from_millis(remaining_ms as u64))
}
