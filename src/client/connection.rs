//! One blocking connection to one node, with at most one request under way.
//!
//! No call waits past its deadline, or for long after an interrupt. After an error the connection is useless.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::apis::Spoken;
use super::{CLIENT_ID, Error, Result};
use crate::protocol::{Malformed, Request, delegation};
use crate::secure::{Channel, Credentials, Refusal};

const MAX_REPLY_BYTES: usize = 256 << 20;
/// How often a blocked read or write looks at the clock and for an interrupt.
const WAKE_INTERVAL: Duration = Duration::from_millis(100);

/// When to stop waiting.
#[derive(Clone, Copy)]
pub(super) struct Patience<'a> {
    pub(super) deadline: Instant,
    pub(super) interrupt: &'a AtomicBool,
}

impl Patience<'_> {
    fn check(&self, address: &str) -> Result<()> {
        if self.interrupt.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        if Instant::now() >= self.deadline { Err(Error::Silent { address: address.into() }) } else { Ok(()) }
    }
}

/// Leads a client to the nodes by other ways than the addresses that they advertise.
pub(crate) trait Dial: Send {
    fn way_to(&self, advertised: &str) -> Result<Way, String>;
}

pub(crate) struct Way {
    pub(crate) address: String,
    pub(crate) credentials: Credentials,
    /// A whole frame of `delegation`, which follows the login.
    pub(crate) greeting: Vec<u8>,
    /// Held for as long as the connection is open.
    pub(crate) seat: Arc<()>,
}

pub(super) struct Connection {
    address: String,
    channel: Channel,
    served: Vec<ApiVersion>,
    correlation_id: i32,
    /// Only if it was opened by a `Way`.
    seat: Option<Arc<()>>,
}

impl Connection {
    pub(super) fn open(address: &str, credentials: &Credentials, patience: Patience) -> Result<Connection> {
        Connection::log_in(address, credentials, patience)?.learn_versions(credentials, patience)
    }

    pub(super) fn open_by(dialer: &dyn Dial, address: &str, patience: Patience) -> Result<Connection> {
        let way =
            dialer.way_to(address).map_err(|cause| Error::Unreachable { address: address.into(), cause })?;
        let mut connection = Connection::log_in(&way.address, &way.credentials, patience)?;
        (connection.address, connection.seat) = (address.into(), Some(way.seat));
        connection.send_frame(&way.greeting, patience)?;
        let verdict = delegation::decode_verdict(&connection.receive_frame(patience)?);
        let verdict = verdict.ok_or_else(|| connection.garbled("it is no answer to the greeting"))?;
        verdict.map_err(|cause| Error::Denied { address: address.into(), cause })?;
        connection.learn_versions(&way.credentials, patience)
    }

    fn log_in(address: &str, credentials: &Credentials, patience: Patience) -> Result<Connection> {
        let unreachable = |cause: String| Error::Unreachable { address: address.into(), cause };
        let stream = connect(address, patience.deadline).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => Error::Silent { address: address.into() },
            _ => unreachable(error.to_string()),
        })?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let on_stall = || patience.check(address).map_err(io::Error::other);
        let channel =
            Channel::open(stream, host, credentials, &on_stall).map_err(|refusal| match refusal {
                Refusal::Denied(cause) => Error::Denied { address: address.into(), cause },
                Refusal::Io(error) => error.downcast().unwrap_or_else(|error| unreachable(error.to_string())),
            })?;
        Ok(Connection { address: address.into(), channel, served: Vec::new(), correlation_id: 0, seat: None })
    }

    fn learn_versions(mut self, credentials: &Credentials, patience: Patience) -> Result<Connection> {
        let sent = self.send_version(&ApiVersionsRequest::default(), 0, patience);
        match sent.and_then(|()| self.receive_version::<ApiVersionsRequest>(0, patience)) {
            Ok(reply) => Ok(Connection { served: reply.api_keys, ..self }),
            Err(Error::Closed { .. } | Error::Protocol(_)) => {
                let cause = format!(
                    "it does not answer as a Kafka listener with {} does: --command-config can set security.protocol",
                    credentials.protocol
                );
                Err(Error::Unreachable { address: self.address, cause })
            }
            Err(other) => Err(other),
        }
    }

    /// Whether the broker is about to end its session.
    pub(super) fn is_expiring(&self) -> bool {
        self.channel.is_expiring()
    }

    /// With no request under way, anything to read is the broker's farewell.
    pub(super) fn is_open(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        matches!(recv(self.channel.socket(), &mut [0; 1], flags), Err(Errno::AGAIN))
    }

    /// The newest version that both sides speak.
    pub(super) fn version<R: Spoken>(&self) -> Result<i16> {
        let theirs = self.served.iter().find(|api| api.api_key == R::KEY);
        let shared =
            |version: &i16| theirs.is_some_and(|api| (api.min_version..=api.max_version).contains(version));
        R::SPOKEN.rev().find(shared).ok_or_else(|| {
            let (address, name, ours) = (&self.address, R::NAME, R::SPOKEN);
            Error::Protocol(format!(
                "the broker at {address} does not serve {name} in any version from {} to {}",
                ours.start(),
                ours.end()
            ))
        })
    }

    pub(super) fn send<R: Spoken>(&mut self, request: &R, patience: Patience) -> Result<()> {
        self.send_version(request, self.version::<R>()?, patience)
    }

    pub(super) fn receive<R: Spoken>(&mut self, patience: Patience) -> Result<R::Response> {
        self.receive_version::<R>(self.version::<R>()?, patience)
    }

    fn send_version<R: Spoken>(&mut self, request: &R, version: i16, patience: Patience) -> Result<()> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.next_correlation_id())
            .with_client_id(Some(CLIENT_ID.into()));
        let mut frame = vec![0; 4];
        let encoded = header.encode(&mut frame, R::header_version(version));
        let unfit = |error| Error::Unfit(format!("a name or value does not fit in a {}: {error}", R::NAME));
        encoded.and_then(|()| request.encode(&mut frame, version)).map_err(unfit)?;
        // A shard hangs up on what is beyond its limits, which would look like a failure worth another attempt.
        if self.seat.is_some()
            && let Err(cause) = Request::parse(&frame[4..]).and_then(|request| request.check_shape())
            && !matches!(cause, Malformed::Api(_))
        {
            return Err(Error::Unfit(cause.to_string()));
        }
        let size_bytes = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size_bytes.to_be_bytes());
        self.send_frame(&frame, patience)
    }

    fn receive_version<R: Spoken>(&mut self, version: i16, patience: Patience) -> Result<R::Response> {
        let mut reply = self.receive_frame(patience)?;
        let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version));
        header.and_then(|_| R::Response::decode(&mut reply, version)).map_err(|error| self.garbled(error))
    }

    pub(super) fn next_correlation_id(&mut self) -> i32 {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.correlation_id
    }

    pub(super) fn send_frame(&mut self, frame: &[u8], patience: Patience) -> Result<()> {
        self.transfer(frame.len(), patience, |channel, done| channel.write(&frame[done..]))?;
        self.transfer(1, patience, |channel, _| channel.flush().map(|()| 1))
    }

    /// The reply to the last request, without its length prefix.
    pub(super) fn receive_frame(&mut self, patience: Patience) -> Result<Bytes> {
        let mut front = [0; 8];
        self.transfer(front.len(), patience, |channel, done| channel.read(&mut front[done..]))?;
        let size_bytes = (&front[..4]).get_u32() as usize;
        if !(4..=MAX_REPLY_BYTES).contains(&size_bytes) || (&front[4..]).get_i32() != self.correlation_id {
            return Err(self.garbled("its size or correlation id is wrong"));
        }
        let mut reply = vec![0; size_bytes];
        reply[..4].copy_from_slice(&front[4..]);
        self.transfer(size_bytes - 4, patience, |channel, done| channel.read(&mut reply[4 + done..]))?;
        Ok(reply.into())
    }

    /// Repeats `step`, which is told how many bytes are done, until all are.
    fn transfer(
        &mut self,
        size_bytes: usize,
        patience: Patience,
        mut step: impl FnMut(&mut Channel, usize) -> io::Result<usize>,
    ) -> Result<()> {
        let address = || self.address.clone();
        let mut done = 0;
        while done < size_bytes {
            match step(&mut self.channel, done).map_err(|error| (error.kind(), error)) {
                Ok(0) | Err((ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, _)) => {
                    return Err(Error::Closed { address: address() });
                }
                Ok(count) => done += count,
                Err((ErrorKind::WouldBlock | ErrorKind::Interrupted, _)) => patience.check(&self.address)?,
                // With TLS 1.3 a refused certificate shows only now.
                Err((ErrorKind::InvalidData, error)) => {
                    return Err(Error::Denied { address: address(), cause: error.to_string() });
                }
                Err((_, error)) => {
                    return Err(Error::Unreachable { address: address(), cause: error.to_string() });
                }
            }
        }
        Ok(())
    }

    pub(super) fn garbled(&self, cause: impl std::fmt::Display) -> Error {
        Error::Protocol(format!("cannot read a reply from {}: {cause}", self.address))
    }
}

fn connect(address: &str, deadline: Instant) -> io::Result<TcpStream> {
    let mut attempt = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in address.to_socket_addrs()? {
        let timeout = deadline.saturating_duration_since(Instant::now()).max(WAKE_INTERVAL);
        attempt = attempt.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    let stream = attempt?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(WAKE_INTERVAL))?;
    stream.set_write_timeout(Some(WAKE_INTERVAL))?;
    Ok(stream)
}
