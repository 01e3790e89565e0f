//! One non-blocking connection: a buffer of requests going out, and whole replies coming in.
//!
//! The sender's window bounds the first, and the largest reply the second. During a TLS handshake or a login,
//! which also renews a session, the requests wait in their buffer.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Error, Result, anyhow, bail};
use socket2::{Domain, Socket, Type};

use super::poller::{Poller, Token};
use super::worker::Shared;
use crate::secure::{Channel, SaslExchange, Step};
use crate::wire::reply_size;

const INITIAL_INBOX_BYTES: usize = 4096;
/// TLS takes from the socket in pieces. After one this large, more is likely to be there.
const LARGE_READ_BYTES: usize = 64 << 10;
const ADVICE: &str = "see whether the broker still runs, and whether it allows this many connections";

pub(super) struct Link {
    pub(super) address: SocketAddr,
    channel: Channel,
    token: Token,
    pub(super) outbox: Vec<u8>,
    written: usize,
    is_between_requests: bool,
    /// With what is left to send of its last frame.
    login: Option<Box<(SaslExchange, Vec<u8>)>>,
    /// For either, the poller reports the socket as soon as it is writable.
    is_blocked: bool,
    is_recalled: bool,
    inbox: Vec<u8>,
    last_reply_at: usize,
    parsed: usize,
    filled: usize,
}

impl Link {
    /// Waits for the connection, so that no request is timed while it is made.
    pub(super) fn connect(address: SocketAddr, shared: &Shared, token: Token) -> Result<Self> {
        let timeout = shared.settings.timeout();
        let socket = TcpStream::connect_timeout(&address, timeout).map_err(Error::from);
        let channel = socket.and_then(|socket| shared.dialer.open(socket, address, timeout));
        let channel = channel.with_context(|| format!("cannot open a connection to {address}"))?;
        channel.socket().set_nonblocking(true)?;
        Self::new(address, channel, &shared.poller, token)
    }

    /// Does not wait. If the connection cannot be made, the next `flush` or `receive` fails.
    pub(super) fn open(address: SocketAddr, shared: &Shared, token: Token) -> Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
            .with_context(|| format!("cannot open a socket for {address}: check `ulimit -Hn`"))?;
        let _in_progress_or_failed = socket.connect(&address.into());
        Self::new(address, shared.dialer.wrap(socket.into(), address)?, &shared.poller, token)
    }

    fn new(address: SocketAddr, channel: Channel, poller: &Poller, token: Token) -> Result<Self> {
        poller.add(channel.socket(), token)?;
        Ok(Self {
            address,
            channel,
            token,
            outbox: Vec::new(),
            written: 0,
            is_between_requests: true,
            login: None,
            is_blocked: false,
            is_recalled: false,
            inbox: vec![0; INITIAL_INBOX_BYTES],
            last_reply_at: 0,
            parsed: 0,
            filled: 0,
        })
    }

    /// Sends what the socket takes. The poller reports when the rest can follow. Call it after `receive` too.
    pub(super) fn flush(&mut self, poller: &Poller) -> Result<()> {
        if !self.outbox.is_empty() && self.is_between_requests && self.login.is_none() {
            self.login = self.channel.start_login().map_err(Error::msg)?.map(Box::new);
        }
        let has_more = self.send().map_err(|error| self.failure(error))?;
        self.watch(poller, has_more || self.channel.has_unsent(), self.is_recalled)
    }

    /// Says whether the socket has left anything.
    fn send(&mut self) -> io::Result<bool> {
        unless_blocked(self.channel.flush())?;
        if self.channel.is_handshaking() {
            return Ok(false);
        }
        if let Some((_, frame)) = self.login.as_deref_mut() {
            let size = offer(&mut self.channel, frame)?;
            frame.drain(..size);
            return Ok(!frame.is_empty());
        }
        self.written += offer(&mut self.channel, &self.outbox[self.written..])?;
        if self.written * 2 >= self.outbox.len() {
            self.outbox.drain(..self.written);
            self.written = 0;
        }
        self.is_between_requests = self.outbox.is_empty();
        Ok(!self.outbox.is_empty())
    }

    /// A socket with nothing to send is writable, so this brings the poller back here after the others.
    pub(super) fn recall(&mut self, poller: &Poller, is_recalled: bool) -> Result<()> {
        self.watch(poller, self.is_blocked, is_recalled)
    }

    fn watch(&mut self, poller: &Poller, is_blocked: bool, is_recalled: bool) -> Result<()> {
        let (before, now) = (self.is_blocked || self.is_recalled, is_blocked || is_recalled);
        (self.is_blocked, self.is_recalled) = (is_blocked, is_recalled);
        if before == now { Ok(()) } else { poller.watch_writes(self.channel.socket(), self.token, now) }
    }

    /// Reads one reply's worth at most, so that a long stream cannot keep the other connections waiting.
    pub(super) fn receive(&mut self, max_bytes: usize) -> Result<()> {
        if self.parsed > 0 {
            self.inbox.copy_within(self.parsed..self.filled, 0);
            (self.parsed, self.filled) = (0, self.filled - self.parsed);
        }
        if let Some(end) = self.reply_end()? {
            self.make_room(end);
        }
        let end = self.inbox.len().min(self.filled.saturating_add(max_bytes));
        while self.read_up_to(end)? >= LARGE_READ_BYTES && self.channel.has_tls() && self.filled < end {}
        // The poller knows nothing of these.
        while let held @ 1.. = self.channel.held_bytes() {
            self.make_room(self.filled + held);
            self.read_up_to(self.filled + held)?;
        }
        Ok(())
    }

    fn make_room(&mut self, end: usize) {
        if end > self.inbox.len() {
            self.inbox.resize(end.next_power_of_two(), 0);
        }
    }

    fn read_up_to(&mut self, end: usize) -> Result<usize> {
        let outcome = unless_blocked(self.channel.read(&mut self.inbox[self.filled..end]));
        let Some(size) = outcome.map_err(|error| self.failure(error))? else { return Ok(0) };
        if size == 0 {
            bail!("the broker at {} closed a connection: {ADVICE}", self.address);
        }
        self.filled += size;
        Ok(size)
    }

    fn failure(&self, error: io::Error) -> Error {
        anyhow!("the connection to {} failed: {error}: {ADVICE}", self.address)
    }

    /// The next whole reply, without its length. Take them all before the next `receive`.
    pub(super) fn next_reply(&mut self) -> Result<Option<&[u8]>> {
        while let Some(end) = self.reply_end()?.filter(|&end| end <= self.filled) {
            self.last_reply_at = std::mem::replace(&mut self.parsed, end) + 4;
            let reply = &self.inbox[self.last_reply_at..end];
            let Some((exchange, frame)) = self.login.as_deref_mut().filter(|_| SaslExchange::is_reply(reply))
            else {
                return Ok(Some(self.last_reply()));
            };
            match exchange.step(reply).map_err(|why| anyhow!("cannot log in at {}: {why}", self.address))? {
                Step::Send(next) => *frame = next,
                Step::Done { lifetime } => {
                    self.channel.end_login(lifetime);
                    // However short the session, the requests that waited for it go first.
                    (self.login, self.is_between_requests) = (None, false);
                }
            }
        }
        Ok(None)
    }

    /// What `next_reply` last gave. It holds until the next `receive`.
    pub(super) fn last_reply(&self) -> &[u8] {
        &self.inbox[self.last_reply_at..self.parsed]
    }

    fn reply_end(&self) -> Result<Option<usize>> {
        let Some(&prefix) = self.inbox[self.parsed..self.filled].first_chunk() else { return Ok(None) };
        Ok(Some(self.parsed + 4 + reply_size(prefix)?))
    }
}

/// One system call without TLS, and one for each piece with it.
fn offer(channel: &mut Channel, bytes: &[u8]) -> io::Result<usize> {
    let mut taken = 0;
    while taken < bytes.len()
        && let Some(size) = unless_blocked(channel.write(&bytes[taken..]))?
    {
        taken += size;
        if !channel.has_tls() || channel.has_unsent() {
            break;
        }
    }
    Ok(taken)
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
