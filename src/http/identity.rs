//! Finds out who a caller is, by the logins or the certificates of the listener that HTTP shares.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::clients::in_turn;
use super::peer::Peer;
use super::{ApiError, State};
use crate::admin::time;
use crate::auth::Principal;
use crate::auth::sasl::{Bearer, Failure, PasswordCheck, SaslSettings};
use crate::secure::Mechanism;
use crate::secure::scram::{self, Hash};

const MAX_VERIFIED: usize = 1024;
/// How often a login that waits for a provider's keys looks for them.
const KEYS_INTERVAL: Duration = Duration::from_millis(50);
const BASIC: HeaderValue = HeaderValue::from_static(r#"Basic realm="corelog", charset="UTF-8""#);
const BEARER: HeaderValue = HeaderValue::from_static(r#"Bearer realm="corelog""#);
/// For a script in a browser, which would answer `BASIC` with a prompt of its own.
const UNPROMPTED: HeaderValue = HeaderValue::from_static(r#"Form realm="corelog""#);

/// Spares each request the hashing of its password.
pub(super) struct Logins {
    key: [u8; 32],
    /// Keyed hashes, each of a password and the stored credential that it fits. So a change of the credential
    /// counts at once.
    verified: Mutex<HashSet<Vec<u8>>>,
    /// One password is hashed at a time.
    hashing: Arc<Semaphore>,
}

enum Fault {
    Denied(Failure),
    /// The login was not judged.
    Unjudged(ApiError),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Denied(failure)
    }
}

impl Logins {
    pub(super) fn new() -> Self {
        Self { key: scram::random(), verified: Mutex::default(), hashing: Arc::new(Semaphore::new(1)) }
    }

    fn verified(&self) -> MutexGuard<'_, HashSet<Vec<u8>>> {
        self.verified.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn takes_passwords(settings: &SaslSettings) -> bool {
    settings.mechanisms().iter().any(|mechanism| *mechanism != Mechanism::OauthBearer)
}

fn takes_tokens(settings: &SaslSettings) -> bool {
    settings.token_rules().is_some()
}

pub(super) async fn authenticate(state: &State, request: &Parts) -> Result<Principal, ApiError> {
    let (peer, headers) = (Peer::of(request), &request.headers);
    let Some(settings) = state.guard().sasl() else {
        let mapped = peer.certificate.as_deref().map(|certificate| state.guard().principal_of(certificate));
        return mapped
            .unwrap_or(Ok(Principal::ANONYMOUS))
            .map_err(|cause| ApiError::new(StatusCode::FORBIDDEN, cause));
    };
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (scheme, secret) = header.map_or(("", ""), |(scheme, secret)| (scheme, secret.trim()));
    let judge = async {
        if scheme.eq_ignore_ascii_case("basic") && takes_passwords(settings) {
            check_password(state, settings, secret).await
        } else if scheme.eq_ignore_ascii_case("bearer") && takes_tokens(settings) {
            check_token(state, settings, secret).await
        } else {
            Err(Fault::Unjudged(ApiError::new(StatusCode::UNAUTHORIZED, how_to_log_in(settings))))
        }
    };
    let (began_at, _logging_in) = (Instant::now(), peer.login.upgrade());
    match timeout(state.config.http.request_timeout, judge).await {
        Ok(Ok(principal)) => Ok(principal),
        Ok(Err(Fault::Denied(failure))) => {
            peer.warn(format_args!("authentication failed: {failure}"));
            // Counted from the start, so that it hides how long the check took.
            sleep_until(began_at + state.config.security.failed_authentication_delay).await;
            Err(ApiError::new(StatusCode::UNAUTHORIZED, failure.public()))
        }
        Ok(Err(Fault::Unjudged(error))) => Err(error),
        Err(_) => Err(ApiError::unavailable("the login could not be checked within http.request.timeout.ms")),
    }
}

fn how_to_log_in(settings: &SaslSettings) -> String {
    let ways = [
        takes_passwords(settings).then_some("a user and a password (Authorization: Basic)"),
        takes_tokens(settings).then_some("a token (Authorization: Bearer)"),
    ];
    format!("this takes a login: send {}", Vec::from_iter(ways.into_iter().flatten()).join(" or "))
}

/// A 401 names the ways to log in.
pub(super) fn challenge(state: &State, request: &HeaderMap, error: ApiError) -> Response {
    let mut response = error.into_response();
    if let Some(settings) = state.guard().sasl().filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
        let password = if request.contains_key("x-requested-with") { UNPROMPTED } else { BASIC };
        let ways = [takes_passwords(settings).then_some(password), takes_tokens(settings).then_some(BEARER)];
        for way in ways.into_iter().flatten() {
            response.headers_mut().append(WWW_AUTHENTICATE, way);
        }
    }
    response
}

/// As PLAIN does, but a stored credential counts only if the listener has a mechanism that would use it.
async fn check_password(state: &State, settings: &SaslSettings, encoded: &str) -> Result<Principal, Fault> {
    let text = scram::from_base64(encoded).and_then(|bytes| String::from_utf8(bytes).ok());
    let (user, password) = text
        .as_deref()
        .and_then(|text| text.split_once(':'))
        .ok_or_else(|| Failure::open("the Authorization header is not USER:PASSWORD in Base64"))?;
    let (image, enabled) = (state.image(), settings.mechanisms());
    let lookup = |user: &str, hash: Hash| {
        let is_used = enabled.contains(&Mechanism::Plain) || enabled.contains(&hash.mechanism());
        image.users().get(user, hash).filter(|_| is_used).cloned()
    };
    let principal = Principal::user(user);
    let Some(check) = PasswordCheck::unless_listed(settings, &lookup, user, password)? else {
        return Ok(principal);
    };
    if !state.config.cluster.is_broker {
        check.judge_by_lines(settings)?;
        return Ok(principal);
    }
    if image.version() == 0 {
        return Err(Fault::Unjudged(ApiError::unavailable(
            "this broker is still starting, and knows no users yet",
        )));
    }
    let mut proven = format!("{user}\0{password}").into_bytes();
    for credential in [Hash::Sha256, Hash::Sha512].into_iter().filter_map(|hash| lookup(user, hash)) {
        proven.push(0);
        proven.extend_from_slice(&credential.stored_key);
    }
    let mark = Hash::Sha256.hmac(&state.logins.key, &proven);
    if !state.logins.verified().contains(&mark) {
        in_turn(&state.logins.hashing, move || check.run()).await?;
        let mut verified = state.logins.verified();
        if verified.len() == MAX_VERIFIED {
            verified.clear();
        }
        verified.insert(mark);
    }
    Ok(principal)
}

/// A token with an unknown key has the keys loaded again, since the provider may have a new one.
async fn check_token(state: &State, settings: &SaslSettings, token: &str) -> Result<Principal, Fault> {
    let (bearer, jwks) = (Bearer::new(token)?, state.guard().jwks());
    while bearer.lacks_key(jwks.keys().as_deref()) && jwks.refresh() {
        sleep(KEYS_INTERVAL).await;
    }
    let missing = || ApiError::unavailable("sasl.oauthbearer.jwks.endpoint.url has given no keys yet");
    let keys = jwks.keys().ok_or_else(|| Fault::Unjudged(missing()))?;
    Ok(bearer.verify(&keys, settings.token_rules().expect("OAUTHBEARER is enabled"), time::now_ms())?.0)
}
