//! One connection's TLS state, on the unbuffered interface of rustls. It does no I/O.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, ServerConfig};

use crate::secure::{explain_tls, server_name};

/// rustls takes handshake messages of up to 64 KiB, but does not count the records that they come in.
const MAX_PARTIAL_BYTES: usize = 96 << 10;

pub(super) struct Session {
    side: Side,
    /// Records, or part of one, that rustls needs to see again.
    partial: Vec<u8>,
    /// Plaintext that the reader had no room for.
    unread: BytesMut,
    /// Records that the socket has not taken yet.
    pub(super) unsent: BytesMut,
    /// Whether nothing more will arrive.
    pub(super) has_ended: bool,
    has_failed: bool,
}

enum Side {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// Gives `$then` the status after `$records`, whose type differs between the sides.
macro_rules! process {
    ($side:expr, $records:expr, |$status:ident| $then:expr) => {
        match &mut $side {
            Side::Server(side) => {
                let $status = side.process_tls_records($records);
                $then
            }
            Side::Client(side) => {
                let $status = side.process_tls_records($records);
                $then
            }
        }
    };
}

enum Next {
    More,
    PeerClosed,
    Idle,
}

fn failure(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

fn explained(error: rustls::Error) -> io::Error {
    failure(explain_tls(&error))
}

impl Session {
    pub(super) fn server(config: Arc<ServerConfig>) -> io::Result<Self> {
        Ok(Self::new(Side::Server(UnbufferedServerConnection::new(config).map_err(explained)?)))
    }

    /// With its hello in `unsent`.
    pub(super) fn client(config: Arc<ClientConfig>, host: &str) -> io::Result<Self> {
        let client = UnbufferedClientConnection::new(config, server_name(host).map_err(failure)?);
        let mut session = Self::new(Side::Client(client.map_err(explained)?));
        session.open(&mut [], &mut BytesMut::new())?;
        Ok(session)
    }

    fn new(side: Side) -> Self {
        let (partial, unread, unsent) = Default::default();
        Self { side, partial, unread, unsent, has_ended: false, has_failed: false }
    }

    fn state(&self) -> &CommonState {
        match &self.side {
            Side::Server(side) => side,
            Side::Client(side) => side,
        }
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.state().is_handshaking()
    }

    pub(super) fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.state().peer_certificates()?.first()?.as_ref())
    }

    pub(super) fn partial(&self) -> &[u8] {
        &self.partial
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.partial.len() + self.unread.len() + self.unsent.len()
    }

    /// Moves what is unread to the spare capacity of `buffer`.
    pub(super) fn take_unread(&mut self, buffer: &mut BytesMut) {
        if !self.unread.is_empty() {
            let len_bytes = fill(buffer, &self.unread);
            self.unread.advance(len_bytes);
            if self.unread.is_empty() {
                self.unread = BytesMut::new();
            }
        }
    }

    /// Decrypts `records`, which begin with `partial`, into the spare capacity of `buffer`. Keeps the rest.
    pub(super) fn open(&mut self, records: &mut [u8], buffer: &mut BytesMut) -> io::Result<()> {
        let mut at = 0;
        loop {
            let (used_bytes, next) = process!(self.side, &mut records[at..], |status| {
                (status.discard, act(status, buffer, &mut self.unread, &mut self.unsent))
            });
            at += used_bytes;
            match next {
                Ok(Next::More) => {}
                Ok(Next::PeerClosed) => self.has_ended = true,
                Ok(Next::Idle) => break,
                Err(error) => return Err(self.fail(explained(error))),
            }
        }
        if self.has_ended {
            at = records.len();
        }
        if records.len() - at > MAX_PARTIAL_BYTES {
            return Err(self.fail(failure("a handshake message takes more than 96 KiB")));
        }
        self.partial = records[at..].to_vec();
        Ok(())
    }

    /// Leaves in `unsent` the alert that tells the peer why.
    fn fail(&mut self, error: io::Error) -> io::Error {
        (self.has_ended, self.has_failed, self.partial) = (true, true, Vec::new());
        while self.state().wants_write() {
            process!(self.side, &mut [], |status| match status.state {
                Ok(ConnectionState::EncodeTlsData(record)) => encode(record, &mut self.unsent),
                _ => break,
            });
        }
        error
    }

    /// Gives how much of `records` it has filled.
    pub(super) fn seal(&mut self, plain: &[u8], records: &mut [u8]) -> io::Result<usize> {
        self.seal_either(Some(plain), records)
    }

    pub(super) fn seal_goodbye(&mut self, records: &mut [u8]) -> io::Result<usize> {
        self.seal_either(None, records)
    }

    fn seal_either(&mut self, plain: Option<&[u8]>, records: &mut [u8]) -> io::Result<usize> {
        if self.has_failed || self.is_handshaking() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        // `open` has dealt with all that arrived, so nothing else comes first.
        let sealed = process!(self.side, &mut self.partial, |status| match (status.state, plain) {
            (Ok(ConnectionState::WriteTraffic(mut writer)), Some(plain)) => writer.encrypt(plain, records),
            (Ok(ConnectionState::WriteTraffic(mut writer)), None) => writer.queue_close_notify(records),
            _ => return Err(ErrorKind::BrokenPipe.into()),
        });
        self.has_failed = sealed.is_err();
        sealed.map_err(|error| failure(error.to_string()))
    }
}

fn act<Data>(
    status: UnbufferedStatus<'_, '_, Data>,
    buffer: &mut BytesMut,
    unread: &mut BytesMut,
    unsent: &mut BytesMut,
) -> Result<Next, rustls::Error> {
    match status.state? {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record() {
                let plain = record?.payload;
                unread.extend_from_slice(&plain[fill(buffer, plain)..]);
            }
        }
        ConnectionState::EncodeTlsData(record) => encode(record, unsent),
        ConnectionState::TransmitTlsData(records) => records.done(),
        ConnectionState::PeerClosed => return Ok(Next::PeerClosed),
        ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) | ConnectionState::Closed => {
            return Ok(Next::Idle);
        }
        state => return Err(rustls::Error::General(format!("the connection is in the state {state:?}"))),
    }
    Ok(Next::More)
}

/// Gives how much of `bytes` fitted in the spare capacity.
fn fill(buffer: &mut BytesMut, bytes: &[u8]) -> usize {
    let len_bytes = bytes.len().min(buffer.capacity() - buffer.len());
    buffer.extend_from_slice(&bytes[..len_bytes]);
    len_bytes
}

fn encode<Data>(mut record: EncodeTlsData<'_, Data>, unsent: &mut BytesMut) {
    if let Err(EncodeError::InsufficientSize(lack)) = record.encode(&mut []) {
        let start = unsent.len();
        unsent.resize(start + lack.required_size, 0);
        record.encode(&mut unsent[start..]).expect("there is the room that it asked for");
    }
}
