//! What a connection passes before its first request: the limits of its address and its listener, the TLS
//! handshake, and the time that it has to say who it is.

use std::collections::HashMap;
use std::fmt::Arguments;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;

use super::input::SMALL_BYTES;
use super::link::{Link, Phase, Use};
use super::tls::Secured;
use super::{Commons, Shard};
use crate::env::wait::race;
use crate::env::{Env, Stream};
use crate::guard::{Guard, INNER_LISTENER};

/// Something that has a limit on the connections of all shards together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Limited {
    Address(IpAddr),
    Listener(String),
}

#[derive(Default)]
pub(super) struct Seats(HashMap<Limited, usize>);

/// Counts a connection against its limits until it is dropped.
pub(super) struct Seat {
    commons: Arc<Commons>,
    within: Vec<Limited>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.commons.seats();
        for limited in &self.within {
            match seats.0.get_mut(limited) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(seats.0.remove(limited)),
            }
        }
    }
}

impl<E: Env> Shard<E> {
    /// None if neither the address nor the listener has a limit. An error says which is full.
    pub(super) fn seat(&self, listener: &str, address: IpAddr) -> Result<Option<Box<Seat>>, String> {
        let mut limits = Vec::new();
        if let Some(limit) = self.guards.connection_limit(address).filter(|_| listener != INNER_LISTENER) {
            limits.push((Limited::Address(address.to_canonical()), limit));
        }
        if let Some(limit) = self.guards.listener(listener).max_connections {
            limits.push((Limited::Listener(listener.to_owned()), limit));
        }
        if limits.is_empty() {
            return Ok(None);
        }
        let mut seats = self.commons.seats();
        match limits.iter().find(|(limited, limit)| seats.0.get(limited).unwrap_or(&0) >= limit) {
            Some((Limited::Address(address), limit)) => {
                Err(format!("{address} may have {limit}: raise max.connections.per.ip or its override"))
            }
            Some((Limited::Listener(name), limit)) => Err(format!(
                "listener {name} may have {limit}: raise listener.name.{}.max.connections",
                name.to_lowercase()
            )),
            None => {
                let within = Vec::from_iter(limits.into_iter().map(|(limited, _)| limited));
                within.iter().for_each(|limited| *seats.0.entry(limited.clone()).or_default() += 1);
                Ok(Some(Box::new(Seat { commons: self.commons.clone(), within })))
            }
        }
    }

    /// Whether a connection to this listener begins as a stranger.
    pub(super) fn has_handshake(&self, listener: &str) -> bool {
        let protocol = self.guards.listener(listener).protocol;
        protocol.has_tls() || protocol.has_sasl() || listener == INNER_LISTENER
    }

    /// Closes the connection if it is still a stranger when its time is up.
    pub(super) async fn time_handshake(&self, link: &Link) {
        let limit = self.config.security.max_handshake;
        race(link.until_known(), self.env.sleep(limit)).await;
        if link.is_stranger() && link.phase() == Phase::Open {
            let limit_ms = limit.as_millis();
            self.warn_of(
                link,
                format_args!("its handshake is not done after {limit_ms} ms (connections.max.handshake.ms)"),
            );
            link.advance(Phase::Closed);
        }
    }

    /// Does the TLS handshake if the listener has TLS. None if the connection has ended.
    pub(super) async fn secure<S: Stream>(&self, link: &Link, socket: S) -> Option<Secured<S>> {
        let guard = self.guards.listener(&link.listener);
        if !guard.protocol.has_tls() {
            return Some(Secured::Plain(socket));
        }
        match Box::pin(link.while_open(shake_hands(guard, link, socket))).await? {
            Ok(stream) => Some(stream),
            Err(error) => {
                // Whoever just goes away, as a health check does, is not worth a line.
                if error.kind() == ErrorKind::InvalidData {
                    self.warn_of(link, format_args!("its TLS handshake failed: {error}"));
                }
                None
            }
        }
    }

    /// Logs why a connection is closed, unless too many have been of late.
    pub(super) fn warn_of(&self, link: &Link, cause: Arguments<'_>) {
        let others = match self.warnings.admit(self.env.now()) {
            None => return,
            Some(0) => String::new(),
            Some(count) => format!(" ({count} more were closed without a line)"),
        };
        tracing::warn!("closing {} on listener {}: {cause}{others}", link.peer, link.listener);
    }
}

async fn shake_hands<S: Stream>(guard: &Guard, link: &Link, socket: S) -> io::Result<Secured<S>> {
    let invalid = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
    let config = guard.server_tls().ok_or_else(|| invalid("the listener has no certificate".into()))?;
    let mut stream = Secured::server(socket, config)?;
    loop {
        link.room(SMALL_BYTES).await.ok_or(ErrorKind::ConnectionAborted)?;
        let mut waited = false;
        let step = poll_fn(|cx| {
            // The room may have gone to others meanwhile.
            if std::mem::replace(&mut waited, true) {
                return Poll::Ready(None);
            }
            let step = stream.poll_handshake(cx);
            link.hold(Use::Output, stream.held_bytes());
            step.map(Some)
        });
        if step.await.transpose()?.is_some() {
            break;
        }
    }
    // With SASL the login says who it is.
    if !guard.protocol.has_sasl() {
        if let Some(certificate) = stream.peer_certificate() {
            link.set_principal(guard.principal_of(certificate).map_err(invalid)?);
        }
        link.set_known();
    }
    Ok(stream)
}
