//! A connection's way through SASL: SaslHandshake, the tokens, and both again before its session ends.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Shard;
use super::link::Link;
use crate::auth::sasl::{Bearer, Exchange, Failure, Next, Progress, SaslSettings, quoted};
use crate::env::Env;
use crate::protocol::{self, Malformed, Request};
use crate::secure::Mechanism;
use crate::secure::scram::Hash;

/// No session is given a longer limit than this, since clients count it in nanoseconds.
const MAX_SESSION: Duration = Duration::from_secs(10 * 365 * 86_400);
/// How often a login that waits for a provider's keys looks for them.
const KEYS_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Login {
    stage: Stage,
    /// That of the first login, once it has succeeded. Later ones must use it too.
    mechanism: Option<Mechanism>,
}

enum Stage {
    Handshake,
    /// After SaslHandshake v0 a token is a frame of its own.
    Tokens {
        exchange: Exchange,
        is_bare: bool,
    },
    Session {
        ends_at: Option<Duration>,
    },
}

/// What follows from one frame.
#[derive(Default)]
pub(super) struct Step {
    /// A whole frame, or nothing.
    pub(super) reply: BytesMut,
    /// Why the connection is to be closed after the reply.
    pub(super) failure: Option<String>,
}

enum Fault {
    Denied(Failure),
    /// It closes without a reply. Clients then try again, which they do not after a denial.
    Closed(String),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Denied(failure)
    }
}

fn settings<'a, E: Env>(shard: &'a Shard<E>, link: &Link) -> &'a SaslSettings {
    shard.guards.listener(&link.listener).sasl().expect("only a listener with SASL has logins")
}

impl Login {
    /// `None` on a listener without SASL.
    pub(super) fn new<E: Env>(shard: &Shard<E>, link: &Link) -> Option<Self> {
        shard
            .guards
            .listener(&link.listener)
            .sasl()
            .map(|_| Self { stage: Stage::Handshake, mechanism: None })
    }

    /// Whether it has ever logged in.
    pub(super) fn is_authenticated(&self) -> bool {
        self.mechanism.is_some()
    }

    /// Whether the frame is for `handle` and nothing else. As in Kafka, a session without an end is not renewed.
    pub(super) fn wants<E: Env>(&self, shard: &Shard<E>, frame: &[u8]) -> bool {
        match self.stage {
            Stage::Session { ends_at } => {
                ends_at.is_some_and(|ends_at| is_handshake(frame) || shard.env.now() >= ends_at)
            }
            _ => true,
        }
    }

    /// Never call it again after a failure.
    pub(super) async fn handle<E: Env>(&mut self, shard: &Shard<E>, link: &Link, frame: &[u8]) -> Step {
        let (began_at, security) = (shard.env.now(), &shard.config.security);
        let outcome = match &self.stage {
            Stage::Session { .. } if !is_handshake(frame) => {
                Ok(Step::failed(format!("the SASL session of {} has expired", link.principal())))
            }
            _ if frame.len() > security.sasl_max_receive_bytes => {
                Ok(Step::failed("a SASL request is larger than sasl.server.max.receive.size".into()))
            }
            Stage::Tokens { is_bare: true, .. } => Ok(self.bare_token(shard, link, frame).await),
            _ => self.request(shard, link, frame).await,
        };
        let step = outcome.unwrap_or_else(|malformed| Step::failed(format!("before its login, {malformed}")));
        if step.failure.is_some() {
            // Counted from the start, so that it hides how long the check took.
            link.while_open(shard.env.sleep_until(began_at + security.failed_authentication_delay)).await;
        }
        step
    }

    async fn request<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        frame: &[u8],
    ) -> Result<Step, Malformed> {
        let request = Request::parse(frame)?;
        match (&self.stage, request.api) {
            (Stage::Handshake, ApiKey::ApiVersions) => protocol::api_versions(&request).map(Step::reply),
            (Stage::Handshake | Stage::Session { .. }, ApiKey::SaslHandshake) => {
                self.handshake(settings(shard, link), &request)
            }
            (Stage::Tokens { .. }, ApiKey::SaslAuthenticate) => {
                self.authenticate(shard, link, &request).await
            }
            (Stage::Tokens { .. }, api) => {
                Ok(Step::failed(format!("it sent {api:?} in the middle of a login")))
            }
            (_, api) => Ok(Step::failed(format!(
                "it sent {api:?} without logging in: its security.protocol must be {}",
                shard.guards.listener(&link.listener).protocol
            ))),
        }
    }

    fn handshake(&mut self, settings: &SaslSettings, request: &Request<'_>) -> Result<Step, Malformed> {
        let asked = request.decode::<SaslHandshakeRequest>()?.mechanism;
        let offered =
            if self.mechanism.is_some() { self.mechanism.as_slice() } else { settings.mechanisms() };
        let names = Vec::from_iter(offered.iter().map(|mechanism| mechanism.name()));
        let mut response = SaslHandshakeResponse::default()
            .with_mechanisms(names.iter().map(|name| StrBytes::from_static_str(name)).collect());
        let mut failure = None;
        match offered.iter().find(|mechanism| mechanism.name() == asked.as_str()) {
            Some(&mechanism) => {
                self.stage =
                    Stage::Tokens { exchange: Exchange::new(mechanism), is_bare: request.version == 0 };
            }
            None => {
                response.error_code = ResponseError::UnsupportedSaslMechanism.code();
                let (asked, names) = (quoted(&asked), names.join(", "));
                failure = Some(format!("it asked for the SASL mechanism {asked}, and may use only {names}"));
            }
        }
        Ok(Step {
            reply: protocol::encode_response(request.correlation_id, request.version, &response)?,
            failure,
        })
    }

    async fn bare_token<E: Env>(&mut self, shard: &Shard<E>, link: &Link, token: &[u8]) -> Step {
        match self.advance(shard, link, token).await {
            Ok((token, _)) => {
                let mut reply = BytesMut::new();
                reply.put_u32(token.len() as u32);
                reply.put_slice(&token);
                Step::reply(reply)
            }
            Err(fault) => Step::failed(self.describe(&fault)),
        }
    }

    async fn authenticate<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        request: &Request<'_>,
    ) -> Result<Step, Malformed> {
        let token = request.decode::<SaslAuthenticateRequest>()?.auth_bytes;
        let (mut response, mut failure) = (SaslAuthenticateResponse::default(), None);
        match self.advance(shard, link, &token).await {
            Ok((token, lifetime)) => {
                (response.auth_bytes, response.error_message) = (token.into(), None);
                let told = lifetime.filter(|_| request.version >= 1);
                response.session_lifetime_ms = told.map_or(0, |lifetime| lifetime.as_millis() as i64);
            }
            Err(fault) => {
                let why = self.describe(&fault);
                let Fault::Denied(denial) = fault else { return Ok(Step::failed(why)) };
                response.error_code = ResponseError::SaslAuthenticationFailed.code();
                (response.error_message, failure) = (Some(denial.public().into()), Some(why));
            }
        }
        Ok(Step {
            reply: protocol::encode_response(request.correlation_id, request.version, &response)?,
            failure,
        })
    }

    /// Takes one token. Gives the one to send back, and the session's length if one with a limit has begun.
    async fn advance<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        token: &[u8],
    ) -> Result<(Vec<u8>, Option<Duration>), Fault> {
        let Stage::Tokens { exchange, .. } = &mut self.stage else { unreachable!("a handshake comes first") };
        let (settings, mechanism) = (settings(shard, link), exchange.mechanism());
        let lookup = |user: &str, hash: Hash| shard.mailbox.image().users().get(user, hash).cloned();
        let (progress, token_lifetime) = match exchange.step(settings, &lookup, token)? {
            Next::Reply(progress) => (progress, None),
            Next::Hash(check) => {
                let hashed = shard.guards.hashing().run(&shard.mailbox, move || check.run());
                let busy = || Fault::Closed("too many passwords are waiting to be hashed".into());
                (link.while_open(hashed).await.ok_or_else(interrupted)?.ok_or_else(busy)??, None)
            }
            Next::Verify(bearer) => verify(shard, link, &bearer).await?,
        };
        let Some(principal) = progress.principal else { return Ok((progress.reply, None)) };
        if self.is_authenticated() && principal != link.principal() {
            let cause = format!("a connection of {} cannot log in again as another user", link.principal());
            return Err(Failure::open(cause).into());
        }
        link.set_principal(principal);
        let limits = [settings.max_reauth(mechanism), token_lifetime];
        let lifetime = limits.into_iter().flatten().min().map(|limit| limit.min(MAX_SESSION));
        self.stage = Stage::Session { ends_at: lifetime.map(|lifetime| shard.env.now() + lifetime) };
        self.mechanism = Some(mechanism);
        Ok((progress.reply, lifetime))
    }

    fn describe(&self, fault: &Fault) -> String {
        let Stage::Tokens { exchange, .. } = &self.stage else {
            unreachable!("a fault leaves the stage as it is")
        };
        match fault {
            Fault::Denied(failure) => format!("{} authentication failed: {failure}", exchange.mechanism()),
            Fault::Closed(why) => format!("{} authentication was given up: {why}", exchange.mechanism()),
        }
    }
}

impl Step {
    fn reply(reply: BytesMut) -> Self {
        Self { reply, failure: None }
    }

    fn failed(why: String) -> Self {
        Self { failure: Some(why), ..Self::default() }
    }
}

fn is_handshake(frame: &[u8]) -> bool {
    frame.starts_with(&(ApiKey::SaslHandshake as i16).to_be_bytes())
}

fn interrupted() -> Fault {
    Fault::Closed("the connection is closing".into())
}

/// A token with an unknown key has the keys loaded again, since the provider may have a new one.
async fn verify<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    bearer: &Bearer,
) -> Result<(Progress, Option<Duration>), Fault> {
    let jwks = shard.guards.listener(&link.listener).jwks();
    while bearer.lacks_key(jwks.keys().as_deref()) && jwks.refresh() {
        link.while_open(shard.env.sleep(KEYS_INTERVAL)).await.ok_or_else(interrupted)?;
    }
    let missing = || Fault::Closed("sasl.oauthbearer.jwks.endpoint.url has given no keys yet".into());
    let rules = settings(shard, link).token_rules().expect("OAUTHBEARER is enabled");
    let (principal, lifetime) =
        bearer.verify(&*jwks.keys().ok_or_else(missing)?, rules, shard.env.wall_ms())?;
    Ok((Progress::done(principal), Some(lifetime)))
}

/// Answers a SASL request on a listener without SASL, or on a connection that has logged in.
pub(super) fn refuse_out_of_turn(request: &Request<'_>) -> Result<BytesMut, Malformed> {
    let (id, version, code) =
        (request.correlation_id, request.version, ResponseError::IllegalSaslState.code());
    if request.api == ApiKey::SaslHandshake {
        return protocol::encode_response(
            id,
            version,
            &SaslHandshakeResponse::default().with_error_code(code),
        );
    }
    let message = "This connection has logged in already, or its listener has no SASL.";
    let response = SaslAuthenticateResponse::default().with_error_code(code);
    protocol::encode_response(id, version, &response.with_error_message(Some(message.into())))
}
