//! A client's TLS session over a socket that may or may not block.
//!
//! The load generator's bytes pass through here. rustls's own buffers would read 4 KiB at a time, so this
//! uses its unbuffered interface, with buffers that grow with the traffic.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::UnbufferedClientConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};

use super::{explain_tls, server_name};

const FIRST_BUFFER_BYTES: usize = 4096;
/// For one system call. Little enough to stay in a core's cache between that and the cipher.
const MAX_TRANSFER_BYTES: usize = 256 << 10;

/// Storage that is kept and not cleared, of which `start..end` is in use.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    fn is_empty(&self) -> bool {
        self.start == self.end
    }

    fn spare(&mut self, at_least: usize) -> &mut [u8] {
        if self.bytes.len() < self.end + at_least {
            self.bytes.resize(self.end + at_least, 0);
        }
        &mut self.bytes[self.end..]
    }

    fn compact(&mut self) {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
    }
}

pub(super) struct Tunnel {
    session: UnbufferedClientConnection,
    incoming: Buffer,
    outgoing: Buffer,
    /// Plain text for which the reader had no room.
    held: VecDeque<u8>,
    is_closed: bool,
    /// The session's last word, which every later call repeats.
    failure: Option<rustls::Error>,
}

impl Tunnel {
    pub(super) fn new(config: Arc<ClientConfig>, host: &str) -> Result<Tunnel, String> {
        let session =
            UnbufferedClientConnection::new(config, server_name(host)?).map_err(|e| e.to_string())?;
        let (incoming, outgoing) = Default::default();
        let mut tunnel =
            Tunnel { session, incoming, outgoing, held: VecDeque::new(), is_closed: false, failure: None };
        tunnel.process(&mut [], &[]).map_err(|error| error.to_string())?;
        Ok(tunnel)
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// It also carries the handshake on.
    pub(super) fn read(&mut self, socket: &TcpStream, out: &mut [u8]) -> io::Result<usize> {
        while self.held.is_empty() && !self.is_closed && !out.is_empty() {
            match self.receive(socket, out)? {
                0 => {}
                size => return Ok(size),
            }
        }
        self.held.read(out)
    }

    /// Reads the socket once, and gives how much plain text that put in `out`.
    pub(super) fn receive(&mut self, mut socket: &TcpStream, out: &mut [u8]) -> io::Result<usize> {
        self.check()?;
        // A peer that has stopped listening may have said why, so a failure to send is left for the read.
        let _ = self.flush(socket);
        self.incoming.compact();
        let spare = self.incoming.spare(FIRST_BUFFER_BYTES);
        let room = spare.len().min(out.len().max(FIRST_BUFFER_BYTES));
        let size = socket.read(&mut spare[..room])?;
        self.incoming.end += size;
        self.is_closed |= size == 0;
        if self.incoming.end == self.incoming.bytes.len() && self.incoming.end < MAX_TRANSFER_BYTES {
            self.incoming.spare(self.incoming.end);
        }
        let outcome = self.process(out, &[]);
        if outcome.is_err() {
            let _alert = self.flush(socket);
        }
        outcome
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// What the socket does not take at once waits for `flush`, or for the next read or write.
    pub(super) fn write(&mut self, socket: &TcpStream, data: &[u8]) -> io::Result<usize> {
        self.check()?;
        self.flush(socket)?;
        if self.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        if self.is_handshaking() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let data = &data[..data.len().min(MAX_TRANSFER_BYTES)];
        self.process(&mut [], data)?;
        match self.flush(socket) {
            Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                Err(error)
            }
            _ => Ok(data.len()),
        }
    }

    pub(super) fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        let Buffer { bytes, start, end } = &mut self.outgoing;
        while start < end {
            *start += socket.write(&bytes[*start..*end])?;
        }
        (*start, *end) = (0, 0);
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        let Some(error) = &self.failure else { return Ok(()) };
        Err(io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {}", explain_tls(error))))
    }

    /// Decrypts every whole record into `out`, and past its end into `held`. Then it encrypts `data`.
    fn process(&mut self, mut out: &mut [u8], data: &[u8]) -> io::Result<usize> {
        let Tunnel { session, incoming, outgoing, held, is_closed, failure } = self;
        let (room, mut is_done) = (out.len(), false);
        // After a failure only the alert is left to fetch.
        while !is_done && (failure.is_none() || session.wants_write()) {
            let UnbufferedStatus { mut discard, state } =
                session.process_tls_records(&mut incoming.bytes[incoming.start..incoming.end]);
            match state {
                Ok(ConnectionState::EncodeTlsData(mut message)) => {
                    let mut size = message.encode(outgoing.spare(0));
                    if let Err(EncodeError::InsufficientSize(need)) = size {
                        size = message.encode(outgoing.spare(need.required_size));
                    }
                    outgoing.end += size.map_err(io::Error::other)?;
                }
                Ok(ConnectionState::TransmitTlsData(transmission)) => transmission.done(),
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record() {
                        let record = record.map_err(io::Error::other)?;
                        discard += record.discard;
                        let taken = out.write(record.payload)?;
                        held.extend(&record.payload[taken..]);
                    }
                }
                Ok(ConnectionState::WriteTraffic(mut traffic)) if !data.is_empty() => {
                    let mut size = traffic.encrypt(data, outgoing.spare(0));
                    if let Err(EncryptError::InsufficientSize(need)) = size {
                        size = traffic.encrypt(data, outgoing.spare(need.required_size));
                    }
                    outgoing.end += size.map_err(io::Error::other)?;
                    is_done = true;
                }
                Ok(ConnectionState::PeerClosed) => *is_closed = true,
                Ok(_) if !data.is_empty() => return Err(ErrorKind::BrokenPipe.into()),
                Ok(_) => is_done = true,
                Err(error) => *failure = Some(error),
            }
            incoming.start += discard;
        }
        self.check().map(|()| room - out.len())
    }
}
