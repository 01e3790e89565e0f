//! Non-blocking sockets. The ring says when one is ready, and the bytes move straight between the kernel and
//! the caller's buffer, so a connection that waits holds none.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
use std::net::{self, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use socket2::{Domain, SockRef, Type};

use super::Uring;
use super::ring::Readiness;
use crate::env::{Listener, Stream};

struct Socket<S: AsRawFd> {
    env: Uring,
    socket: S,
    readable: Rc<Readiness>,
    writable: Rc<Readiness>,
}

impl<S: AsRawFd> Socket<S> {
    fn new(env: &Uring, socket: S) -> Self {
        let writable = Rc::<Readiness>::default();
        writable.ready.set(true);
        Self { env: env.clone(), socket, readable: Rc::default(), writable }
    }

    fn poll_read<T>(&self, cx: &Context<'_>, read: impl FnMut(&S) -> io::Result<T>) -> Poll<io::Result<T>> {
        self.poll(cx, &self.readable, libc::POLLIN | libc::POLLRDHUP, read)
    }

    fn poll<T>(
        &self,
        cx: &Context<'_>,
        readiness: &Rc<Readiness>,
        events: i16,
        mut attempt: impl FnMut(&S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        while readiness.ready.get() {
            match attempt(&self.socket) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => readiness.ready.set(false),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return Poll::Ready(result),
            }
        }
        readiness.waker.set(Some(cx.waker().clone()));
        // A socket is nearly always writable, so that is asked one time at a time.
        self.env.0.ring.watch(self.socket.as_raw_fd(), events, events != libc::POLLOUT, readiness);
        Poll::Pending
    }
}

impl<S: AsRawFd> Drop for Socket<S> {
    fn drop(&mut self) {
        self.env.0.ring.unwatch(&self.readable);
        self.env.0.ring.unwatch(&self.writable);
    }
}

pub(crate) struct TcpListener(Socket<net::TcpListener>);

impl TcpListener {
    pub(crate) fn new(env: &Uring, listener: net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self(Socket::new(env, listener)))
    }
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = poll_fn(|cx| self.0.poll_read(cx, net::TcpListener::accept)).await?;
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok((TcpStream(Socket::new(&self.0.env, stream)), peer))
    }
}

pub(crate) struct TcpStream(Socket<net::TcpStream>);

impl TcpStream {
    pub(super) async fn connect(env: &Uring, address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        if let Err(error) = socket.connect(&address.into())
            && error.raw_os_error() != Some(libc::EINPROGRESS)
        {
            return Err(error);
        }
        let socket = Socket::new(env, net::TcpStream::from(socket));
        let outcome = |stream: &net::TcpStream| match (stream.take_error()?, stream.peer_addr()) {
            (Some(error), _) => Err(error),
            (None, Err(_)) => Err(io::ErrorKind::WouldBlock.into()),
            // With nothing listening on a local port, the kernel can pick that same port for this end.
            (None, Ok(peer)) if peer == stream.local_addr()? => Err(io::ErrorKind::ConnectionRefused.into()),
            (None, Ok(_)) => Ok(()),
        };
        poll_fn(|cx| socket.poll(cx, &socket.writable, libc::POLLOUT, outcome)).await?;
        Ok(Self(socket))
    }
}

impl Stream for TcpStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        let spare = buffer.spare_capacity_mut();
        let len_bytes = ready!(self.0.poll_read(cx, |socket| {
            self.0.env.0.ring.counters.socket_reads.add();
            SockRef::from(socket).recv(spare)
        }))?;
        // A short read has drained the socket, and whatever comes next brings an event of its own.
        if (1..spare.len()).contains(&len_bytes) && !self.0.readable.ended.get() {
            self.0.readable.ready.set(false);
        }
        // SAFETY: the kernel has filled that many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + len_bytes) };
        Poll::Ready(Ok(len_bytes))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.0.poll(cx, &self.0.writable, libc::POLLOUT, |socket| {
            self.0.env.0.ring.counters.socket_writes.add();
            match slices {
                [only] => SockRef::from(socket).send_with_flags(only, libc::MSG_NOSIGNAL),
                _ => SockRef::from(socket).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
            }
        })
    }
}

/// How another thread wakes a shard: it writes to the other end of a socket pair, or closes it.
pub(crate) struct Doorbell(Socket<UnixStream>);

impl Doorbell {
    pub(crate) fn new(env: &Uring, socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(Socket::new(env, socket)))
    }

    /// Waits for a ring. Returns false once the other end is closed.
    pub(crate) async fn rung(&mut self) -> bool {
        let rings = poll_fn(|cx| self.0.poll_read(cx, |mut socket| socket.read(&mut [0; 256]))).await;
        rings.is_ok_and(|rings| rings > 0)
    }
}
