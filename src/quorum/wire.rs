//! A connection to a controller listener.
//!
//! Each side first sends the magic and the range of versions that it speaks, in a layout that never changes.
//! Then come frames of a little-endian `u32` length and borsh: those of `door`, and after them requests, each
//! answered before the next.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use borsh::{BorshDeserialize, BorshSerialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::messages::Request;

const MAGIC: [u8; 8] = *b"corelogQ";
/// Says that a login comes first.
const SASL_MAGIC: [u8; 8] = *b"corelogS";
const VERSIONS: RangeInclusive<u16> = 1..=1;
const MAX_GREETING_BYTES: usize = 16 << 10;
/// Well above the largest image that the controller's limits allow.
const MAX_FRAME_BYTES: usize = 256 << 20;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn socket(&self) -> &TcpStream;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Stream for TlsStream<TcpStream> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}

/// After an error, or a future that was dropped half way, it is of no further use.
pub(super) struct Connection(Box<dyn Stream>);

pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

impl Connection {
    /// Both sides go on in the highest version that they share.
    pub(super) async fn negotiate(mut stream: Box<dyn Stream>, has_sasl: bool) -> io::Result<Self> {
        let (ours, other) = if has_sasl { (SASL_MAGIC, MAGIC) } else { (MAGIC, SASL_MAGIC) };
        stream.write_all(&borsh::to_vec(&(ours, VERSIONS.start(), VERSIONS.end()))?).await?;
        stream.flush().await?;
        let mut theirs = [0; 12];
        stream.read_exact(&mut theirs).await?;
        let (magic, oldest, newest): ([u8; 8], u16, u16) = borsh::from_slice(&theirs)?;
        // A record of TLS begins with its type, from 20 to 23, and a 3.
        if magic == other || matches!(magic, [20..=23, 3, ..]) {
            let layer = if magic == other { "SASL" } else { "TLS" };
            return Err(invalid(format!(
                "only one side uses {layer}: compare listener.security.protocol.map on both nodes"
            )));
        }
        if magic != ours {
            return Err(invalid(
                "it does not speak corelog's controller protocol: clients belong on a client listener, and \
                 other nodes on the controller listener",
            ));
        }
        if oldest.max(*VERSIONS.start()) > newest.min(*VERSIONS.end()) {
            return Err(invalid(format!(
                "it speaks versions {oldest} to {newest} of the controller protocol, and this node {} to {}: \
                 upgrade the older corelog",
                VERSIONS.start(),
                VERSIONS.end()
            )));
        }
        Ok(Self(stream))
    }

    pub(super) async fn call<T: BorshDeserialize>(&mut self, request: &Request) -> io::Result<T> {
        self.send(request).await?;
        self.receive().await
    }

    pub(super) async fn send(&mut self, message: &(impl BorshSerialize + Sync)) -> io::Result<()> {
        let mut frame = vec![0; 4];
        message.serialize(&mut frame)?;
        let size_bytes = check_size(frame.len() - 4, MAX_FRAME_BYTES)?;
        frame[..4].copy_from_slice(&(size_bytes as u32).to_le_bytes());
        self.0.write_all(&frame).await?;
        self.0.flush().await
    }

    pub(super) async fn receive<T: BorshDeserialize>(&mut self) -> io::Result<T> {
        self.receive_up_to(MAX_FRAME_BYTES).await
    }

    /// For what comes before the other side is trusted.
    pub(super) async fn receive_greeting<T: BorshDeserialize>(&mut self) -> io::Result<T> {
        self.receive_up_to(MAX_GREETING_BYTES).await
    }

    async fn receive_up_to<T: BorshDeserialize>(&mut self, max_bytes: usize) -> io::Result<T> {
        let size_bytes = check_size(self.0.read_u32_le().await? as usize, max_bytes)?;
        // Memory is taken as the bytes arrive, not on the sender's word.
        let mut frame = Vec::with_capacity(size_bytes.min(MAX_GREETING_BYTES));
        if (&mut self.0).take(size_bytes as u64).read_to_end(&mut frame).await? < size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        borsh::from_slice(&frame).map_err(|error| invalid(format!("it sent a malformed message: {error}")))
    }

    /// As far as is known, while no request is outstanding.
    pub(super) fn is_open(&self) -> bool {
        self.0.socket().try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Completes if the other side closes while no request is outstanding.
    pub(super) async fn closed(&self) {
        let _ = self.0.socket().peek(&mut [0]).await;
    }
}

fn check_size(size_bytes: usize, max_bytes: usize) -> io::Result<usize> {
    if size_bytes > max_bytes {
        return Err(invalid(format!("a message has {size_bytes} bytes, and the limit is {max_bytes}")));
    }
    Ok(size_bytes)
}
