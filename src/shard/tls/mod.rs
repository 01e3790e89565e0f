//! A stream with or without TLS. Ciphertext passes through buffers that belong to the thread, and a connection
//! keeps only what is left over: part of a record, or what its reader or its socket had no room for.

mod session;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use rustls::{ClientConfig, ServerConfig};

use crate::env::Stream;
use session::Session;

/// The most plaintext in one record, and the most that a record takes on the wire.
const RECORD_BYTES: usize = 16 << 10;
const SEALED_RECORD_BYTES: usize = RECORD_BYTES + 2048 + 5;
const READ_BYTES: usize = 256 << 10;
/// After this many reads without plaintext other tasks run, since a peer can send such records for ever.
const MAX_EMPTY_READS: usize = 2;
const WRITE_BYTES: usize = 128 << 10;
/// For the headers and tags of one write's records, and a change of keys among them.
const OVERHEAD_BYTES: usize = 4096;

thread_local! {
    static RECEIVED: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(READ_BYTES));
    /// Short slices are gathered in the first, to fill a record, and records are sealed into the second.
    static SENT: RefCell<(Vec<u8>, Vec<u8>)> =
        RefCell::new((Vec::with_capacity(RECORD_BYTES), vec![0; WRITE_BYTES + OVERHEAD_BYTES]));
}

/// An error of the kind `InvalidData` is a failure of TLS, with a text that is fit for the log. A read may
/// write, so one task must do both.
pub(super) enum Secured<S: Stream> {
    Plain(S),
    Tls(Box<Tls<S>>),
}

pub(super) struct Tls<S: Stream> {
    socket: S,
    session: Session,
}

impl<S: Stream> Secured<S> {
    /// The server's side. `poll_handshake` must complete before it is used.
    pub(super) fn server(socket: S, config: Arc<ServerConfig>) -> io::Result<Self> {
        Ok(Self::Tls(Box::new(Tls { socket, session: Session::server(config)? })))
    }

    /// Waits for as long as the server takes, and is safe to drop.
    pub(super) async fn connect(socket: S, config: Arc<ClientConfig>, host: &str) -> io::Result<Self> {
        let mut stream = Self::Tls(Box::new(Tls { socket, session: Session::client(config, host)? }));
        poll_fn(|cx| stream.poll_handshake(cx)).await?;
        Ok(stream)
    }

    pub(super) fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self::Tls(tls) = self else { return Poll::Ready(Ok(())) };
        loop {
            ready!(tls.poll_flush(cx))?;
            if !tls.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if tls.session.has_ended {
                let cause = "the peer closed the connection during the TLS handshake";
                return Poll::Ready(Err(io::Error::new(ErrorKind::UnexpectedEof, cause)));
            }
            ready!(tls.poll_receive(cx, &mut BytesMut::new()))?;
        }
    }

    /// In DER, as the handshake has verified it.
    pub(super) fn peer_certificate(&self) -> Option<&[u8]> {
        match self {
            Self::Plain(_) => None,
            Self::Tls(tls) => tls.session.peer_certificate(),
        }
    }
}

impl<S: Stream> Stream for Secured<S> {
    #[inline]
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        match self {
            Self::Plain(socket) => socket.poll_read(cx, buffer),
            Self::Tls(tls) => tls.poll_read(cx, buffer),
        }
    }

    #[inline]
    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        match self {
            Self::Plain(socket) => socket.poll_write(cx, slices),
            Self::Tls(tls) => tls.poll_write(cx, slices),
        }
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(_) => Poll::Ready(Ok(())),
            Self::Tls(tls) => tls.poll_flush(cx),
        }
    }

    #[inline]
    fn held_bytes(&self) -> usize {
        match self {
            Self::Plain(_) => 0,
            Self::Tls(tls) => tls.session.held_bytes(),
        }
    }
}

impl<S: Stream> Tls<S> {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        let before_bytes = buffer.len();
        self.session.take_unread(buffer);
        for _ in 0..MAX_EMPTY_READS {
            if buffer.len() > before_bytes || self.session.has_ended {
                break;
            }
            ready!(self.poll_receive(cx, buffer))?;
        }
        if buffer.len() == before_bytes && !self.session.has_ended {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(buffer.len() - before_bytes))
    }

    /// One read of the socket, of little more than `buffer` has room for.
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<()>> {
        let outcome = RECEIVED.with_borrow_mut(|records| {
            let (partial, room_bytes) = (self.session.partial(), buffer.capacity() - buffer.len());
            let limit_bytes = room_bytes.min(READ_BYTES).max(partial.len() + SEALED_RECORD_BYTES);
            records.clear();
            records.reserve(limit_bytes);
            drop(records.split_off(limit_bytes));
            records.extend_from_slice(partial);
            match ready!(self.socket.poll_read(cx, records))? {
                0 => self.session.has_ended = true,
                _ => self.session.open(records, buffer)?,
            }
            Poll::Ready(Ok(()))
        });
        // An alert goes out even if the caller writes nothing more. A writer meets any error itself.
        let _ = self.poll_flush(cx);
        outcome
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        SENT.with_borrow_mut(|(gathered, records)| {
            let (mut taken_bytes, mut sealed_bytes) = (0, 0);
            let mut seal = |plain: &[u8]| {
                self.session.seal(plain, &mut records[sealed_bytes..]).map(|bytes| sealed_bytes += bytes)
            };
            gathered.clear();
            for slice in slices {
                let mut rest = &slice[..slice.len().min(WRITE_BYTES - taken_bytes)];
                taken_bytes += rest.len();
                while !rest.is_empty() {
                    let piece;
                    (piece, rest) = rest.split_at(rest.len().min(RECORD_BYTES - gathered.len()));
                    if piece.len() == RECORD_BYTES {
                        seal(piece)?;
                        continue;
                    }
                    gathered.extend_from_slice(piece);
                    if gathered.len() == RECORD_BYTES {
                        seal(gathered)?;
                        gathered.clear();
                    }
                }
            }
            if !gathered.is_empty() {
                seal(gathered)?;
            }
            let sent_bytes = send(&mut self.socket, cx, &records[..sealed_bytes])?;
            self.session.unsent.extend_from_slice(&records[sent_bytes..sealed_bytes]);
            Poll::Ready(Ok(taken_bytes))
        })
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = &mut self.session.unsent;
        if !unsent.is_empty() {
            let sent_bytes = send(&mut self.socket, cx, unsent)?;
            unsent.advance(sent_bytes);
            if !unsent.is_empty() {
                return Poll::Pending;
            }
            *unsent = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

/// Gives how much the socket took. If that is not all, the task is woken when it takes more.
fn send(socket: &mut impl Stream, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize> {
    let mut sent_bytes = 0;
    while sent_bytes < bytes.len() {
        match socket.poll_write(cx, &[IoSlice::new(&bytes[sent_bytes..])])? {
            Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
            Poll::Ready(more_bytes) => sent_bytes += more_bytes,
            Poll::Pending => break,
        }
    }
    Ok(sent_bytes)
}

/// Says goodbye if the socket has room for it, so that the peer does not report a truncation.
impl<S: Stream> Drop for Tls<S> {
    fn drop(&mut self) {
        let mut record = [0; 256];
        if self.session.unsent.is_empty()
            && let Ok(len_bytes) = self.session.seal_goodbye(&mut record)
        {
            let _ = send(&mut self.socket, &mut Context::from_waker(Waker::noop()), &record[..len_bytes]);
        }
    }
}
