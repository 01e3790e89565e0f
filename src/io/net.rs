//! Sockets that were made elsewhere, taken over by this thread's executor.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_util::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::plain;
use crate::env::{Listener, Stream};

pub(crate) struct TcpListener(glommio::net::TcpListener);

impl TcpListener {
    pub(crate) fn new(listener: std::net::TcpListener) -> Self {
        // SAFETY: the descriptor is a listening socket, and nothing else owns it.
        Self(unsafe { glommio::net::TcpListener::from_raw_fd(listener.into_raw_fd()) })
    }
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let stream = self.0.accept().await.map_err(plain)?;
        stream.set_nodelay(true).map_err(plain)?;
        let peer = stream.peer_addr().map_err(plain)?;
        Ok((TcpStream(stream), peer))
    }
}

pub(crate) struct TcpStream(glommio::net::TcpStream);

impl Stream for TcpStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        let spare = buffer.spare_capacity_mut();
        // SAFETY: the memory is the buffer's own, and an unbuffered glommio stream only passes it to recv(2),
        // which writes to it and never reads it.
        let spare = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast(), spare.len()) };
        let len_bytes = ready!(Pin::new(&mut self.0).poll_read(cx, spare))?;
        // SAFETY: the kernel has filled that many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + len_bytes) };
        Poll::Ready(Ok(len_bytes))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        match slices {
            [only] => Pin::new(&mut self.0).poll_write(cx, only),
            _ => Pin::new(&mut self.0).poll_write_vectored(cx, slices),
        }
    }
}

/// How another thread wakes a shard: it writes to the other end of a socket pair, or closes it.
pub(crate) struct Doorbell(glommio::net::UnixStream);

impl Doorbell {
    pub(crate) fn new(socket: std::os::unix::net::UnixStream) -> Self {
        // SAFETY: the descriptor is a connected socket, and nothing else owns it.
        Self(unsafe { glommio::net::UnixStream::from_raw_fd(socket.into_raw_fd()) })
    }

    /// Waits for a ring. Returns false once the other end is closed.
    pub(crate) async fn rung(&mut self) -> bool {
        self.0.read(&mut [0; 256]).await.is_ok_and(|rings| rings > 0)
    }
}
