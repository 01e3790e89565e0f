//! A login in Kafka's frames: SaslHandshake, then SaslAuthenticate for each token. It does no I/O.
//!
//! Both go in version 1, which Kafka has had since 2.2.

use std::time::Duration;

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError::{self, IllegalSaslState, UnsupportedSaslMechanism};
use kafka_protocol::messages::ApiKey;

use super::sasl::printable;
use super::{Hashing, Mechanism, SaslClient, SaslLogin};

const VERSION: i16 = 1;
/// Far from those of other requests, whose replies may come in between when a session is renewed.
const CORRELATION_ID: i32 = i32::MAX - 7;
const CLIENT_ID: &str = "corelog";
const GARBLED: &str = "the reply to a SASL request is malformed";

pub(crate) enum Step {
    /// A whole frame.
    Send(Vec<u8>),
    /// With how long the broker lets the session last.
    Done { lifetime: Option<Duration> },
}

pub(crate) struct SaslExchange {
    mechanism: Mechanism,
    client: SaslClient,
    /// Until the handshake is answered.
    first_token: Option<Vec<u8>>,
}

struct Answer<'a> {
    error_code: i16,
    message: &'a [u8],
    token: &'a [u8],
    lifetime_ms: i64,
}

impl SaslExchange {
    pub(crate) const MAX_REPLY_BYTES: usize = 64 << 10;

    /// Gives the first frame too.
    pub(crate) fn start(login: &SaslLogin) -> Result<(SaslExchange, Vec<u8>), String> {
        let (mechanism, (client, token)) = (login.mechanism(), SaslClient::start(login)?);
        let name = mechanism.name().as_bytes();
        let frame = frame(ApiKey::SaslHandshake, &(name.len() as i16).to_be_bytes(), name);
        Ok((SaslExchange { mechanism, client, first_token: Some(token) }, frame))
    }

    /// The hashing that `step` would do for this reply.
    pub(crate) fn hashing(&self, reply: &[u8]) -> Option<Hashing> {
        let body = body_of(reply).filter(|_| self.first_token.is_none())?;
        self.client.hashing(read_answer(body)?.token)
    }

    /// Whether a frame, without its length, answers one of these requests.
    #[allow(dead_code, reason = "for corelog-bench")]
    pub(crate) fn is_reply(reply: &[u8]) -> bool {
        body_of(reply).is_some()
    }

    /// `reply` is a frame without its length.
    pub(crate) fn step(&mut self, reply: &[u8]) -> Result<Step, String> {
        let body = body_of(reply).ok_or(GARBLED)?;
        if let Some(token) = self.first_token.take() {
            self.check_handshake(body)?;
            return Ok(authenticate(&token));
        }
        let answer = read_answer(body).ok_or(GARBLED)?;
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            return Err(match printable(&String::from_utf8_lossy(answer.message)) {
                message if message.is_empty() => format!("the broker refuses the login: {error}"),
                message => message,
            });
        }
        Ok(match self.client.step(answer.token)? {
            Some(token) => authenticate(&token),
            None => {
                let lifetime_ms = u64::try_from(answer.lifetime_ms).ok().filter(|&ms| ms > 0);
                Step::Done { lifetime: lifetime_ms.map(Duration::from_millis) }
            }
        })
    }

    fn check_handshake(&self, mut body: &[u8]) -> Result<(), String> {
        match ResponseError::try_from_code(body.try_get_i16().map_err(|_| GARBLED)?) {
            None => Ok(()),
            Some(UnsupportedSaslMechanism) => {
                let count = body.try_get_i32().map_err(|_| GARBLED)?;
                let offered: Vec<_> =
                    (0..count).map_while(|_| string(&mut body)).map(String::from_utf8_lossy).collect();
                let offered = printable(&offered.join(", "));
                Err(format!(
                    "the listener does not take {}: set sasl.mechanism to one of {offered}",
                    self.mechanism
                ))
            }
            Some(IllegalSaslState) => Err("the listener does not use SASL: check security.protocol".into()),
            Some(error) => Err(format!("the broker refuses SaslHandshake: {error}")),
        }
    }
}

fn authenticate(token: &[u8]) -> Step {
    Step::Send(frame(ApiKey::SaslAuthenticate, &(token.len() as i32).to_be_bytes(), token))
}

/// Either request has one field.
fn frame(api: ApiKey, length: &[u8], field: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32((10 + CLIENT_ID.len() + length.len() + field.len()) as u32);
    frame.put_i16(api as i16);
    frame.put_i16(VERSION);
    frame.put_i32(CORRELATION_ID);
    frame.put_i16(CLIENT_ID.len() as i16);
    frame.extend([CLIENT_ID.as_bytes(), length, field].concat());
    frame
}

fn body_of(reply: &[u8]) -> Option<&[u8]> {
    reply.strip_prefix(&CORRELATION_ID.to_be_bytes())
}

fn read_answer(mut body: &[u8]) -> Option<Answer<'_>> {
    let (error_code, message) = (body.try_get_i16().ok()?, string(&mut body)?);
    let token_bytes = body.try_get_i32().ok()?.max(0) as usize;
    let token = body.split_off(..token_bytes)?;
    Some(Answer { error_code, message, token, lifetime_ms: body.try_get_i64().ok()? })
}

/// Null reads as empty.
fn string<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = body.try_get_i16().ok()?.max(0) as usize;
    body.split_off(..size)
}
