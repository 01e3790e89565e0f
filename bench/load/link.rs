//! One non-blocking connection: a buffer of requests going out, and whole replies coming in.
//!
//! The sender's window bounds the first, and the largest reply the second.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use socket2::{Domain, Socket, Type};

use super::poller::{Poller, Token};
use crate::wire::reply_size;

const INITIAL_INBOX_BYTES: usize = 4096;
const ADVICE: &str = "see whether the broker still runs, and whether it allows this many connections";

pub(super) struct Link {
    pub(super) address: SocketAddr,
    stream: TcpStream,
    token: Token,
    pub(super) outbox: Vec<u8>,
    written: usize,
    is_watching_writes: bool,
    inbox: Vec<u8>,
    last_reply_at: usize,
    parsed: usize,
    filled: usize,
}

impl Link {
    /// Waits for the connection, so that no request is timed while it is made.
    pub(super) fn connect(
        address: SocketAddr,
        timeout: Duration,
        poller: &Poller,
        token: Token,
    ) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, timeout)
            .with_context(|| format!("cannot open a connection to {address}"))?;
        Self::new(address, stream, poller, token)
    }

    /// Does not wait. If the connection cannot be made, the next `flush` or `receive` fails.
    pub(super) fn open(address: SocketAddr, poller: &Poller, token: Token) -> Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
            .with_context(|| format!("cannot open a socket for {address}: check `ulimit -Hn`"))?;
        let _in_progress_or_failed = socket.connect(&address.into());
        Self::new(address, socket.into(), poller, token)
    }

    fn new(address: SocketAddr, stream: TcpStream, poller: &Poller, token: Token) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        poller.add(&stream, token)?;
        let inbox = vec![0; INITIAL_INBOX_BYTES];
        Ok(Self {
            address,
            stream,
            token,
            outbox: Vec::new(),
            written: 0,
            is_watching_writes: false,
            inbox,
            last_reply_at: 0,
            parsed: 0,
            filled: 0,
        })
    }

    /// Offers the whole outbox to the socket in one write. The poller reports when the rest can follow.
    pub(super) fn flush(&mut self, poller: &Poller) -> Result<()> {
        if self.outbox.is_empty() {
            return Ok(());
        }
        match self.stream.write(&self.outbox[self.written..]) {
            Ok(size) => self.written += size,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => bail!("the connection to {} failed: {error}: {ADVICE}", self.address),
        }
        if self.written * 2 >= self.outbox.len() {
            self.outbox.drain(..self.written);
            self.written = 0;
        }
        self.watch_writes(poller, !self.outbox.is_empty())
    }

    pub(super) fn watch_writes(&mut self, poller: &Poller, watch: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_watching_writes, watch) != watch {
            poller.watch_writes(&self.stream, self.token, watch)?;
        }
        Ok(())
    }

    /// Reads once, so that a long reply cannot keep the other connections waiting.
    pub(super) fn receive(&mut self, max_bytes: usize) -> Result<()> {
        if self.parsed > 0 {
            self.inbox.copy_within(self.parsed..self.filled, 0);
            (self.parsed, self.filled) = (0, self.filled - self.parsed);
        }
        if let Some(end) = self.reply_end()?
            && end > self.inbox.len()
        {
            self.inbox.resize(end.next_power_of_two(), 0);
        }
        let end = self.inbox.len().min(self.filled.saturating_add(max_bytes));
        match self.stream.read(&mut self.inbox[self.filled..end]) {
            Ok(0) => bail!("the broker at {} closed a connection: {ADVICE}", self.address),
            Ok(size) => self.filled += size,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => bail!("the connection to {} failed: {error}: {ADVICE}", self.address),
        }
        Ok(())
    }

    /// The next whole reply, without its length. Take them all before the next `receive`.
    pub(super) fn next_reply(&mut self) -> Result<Option<&[u8]>> {
        let Some(end) = self.reply_end()?.filter(|&end| end <= self.filled) else { return Ok(None) };
        self.last_reply_at = std::mem::replace(&mut self.parsed, end) + 4;
        Ok(Some(self.last_reply()))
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
