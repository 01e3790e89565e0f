//! The HTTP thread: accepts connections within their limits, and serves each until it is slow or done.

use std::cell::{Cell, LazyCell, RefCell};
use std::convert::Infallible;
use std::fmt::Arguments;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::http::request::Parts;
use futures_util::StreamExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::clients::IDLE_TIME;
use super::router::Routes;
use super::{Setup, State};
use crate::guard::Warnings;

/// It shares a core with a shard, which gets about nine tenths of it while both are busy.
const NICENESS: i32 = 10;
/// The request line and the headers.
const MAX_HEAD_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

thread_local! {
    static WARNINGS: (Instant, Warnings) = (Instant::now(), Warnings::default());
}

/// The other end of a connection. Each request has it as an extension.
#[derive(Clone)]
pub(super) struct Peer {
    pub(super) address: IpAddr,
    /// In DER, verified by the handshake.
    pub(super) certificate: Option<Arc<[u8]>>,
}

impl Peer {
    pub(super) fn of(request: &Parts) -> &Peer {
        request.extensions.get().expect("the server adds it to each request")
    }

    /// Unless there have been too many warnings of late.
    pub(super) fn warn(&self, what: Arguments<'_>) {
        let others = match WARNINGS.with(|(start, warnings)| warnings.admit(start.elapsed())) {
            None => return,
            Some(0) => String::new(),
            Some(count) => format!(" ({count} more such lines were left out)"),
        };
        tracing::warn!("HTTP client {}: {what}{others}", self.address);
    }
}

struct Server {
    state: State,
    /// A node that nobody asks does not spend the time and memory.
    routes: LazyCell<Routes, Box<dyn FnOnce() -> Routes>>,
    seats: RefCell<Vec<Weak<Seat>>>,
}

/// One of `http.max.connections`.
struct Seat {
    /// None while a route works on its request.
    idle_since: Cell<Option<Instant>>,
    /// A reply that is a stream holds a clone, since its route works on until it ends.
    stream: Arc<()>,
    evicted: Notify,
}

impl Seat {
    fn idle_since(&self) -> Option<Instant> {
        self.idle_since.get().filter(|_| Arc::strong_count(&self.stream) == 1)
    }

    fn keep_for(&self, reply: Body) -> Body {
        if reply.size_hint().exact().is_some() {
            return reply;
        }
        let held = self.stream.clone();
        Body::from_stream(reply.into_data_stream().inspect(move |_| _ = &held))
    }
}

trait Transport: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

/// The thread lasts as long as the process, so that health can be asked until the end.
pub(crate) fn start(socket: std::net::TcpListener, setup: Setup) -> io::Result<State> {
    let state = State::new(setup);
    let scheme = if state.guard().protocol.has_tls() { "https" } else { "http" };
    tracing::info!("HTTP listens on {scheme}://{}", socket.local_addr()?);
    if state.max_connections < state.config.http.max_connections {
        tracing::info!("the limit on open files leaves HTTP {} connections", state.max_connections);
    }
    socket.set_nonblocking(true)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_name("http-work").enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(socket)?
    };
    let shared = state.clone();
    let main = move || {
        // On Linux this affects one thread, and those that it starts. Without it HTTP works all the same.
        let _ = rustix::process::nice(NICENESS);
        LocalSet::new().block_on(&runtime, Server::new(shared).run(listener));
    };
    thread::Builder::new().name("http".to_owned()).spawn(main)?;
    Ok(state)
}

impl Server {
    fn new(state: State) -> Rc<Self> {
        let for_routes = state.clone();
        let routes: Box<dyn FnOnce() -> Routes> = Box::new(|| Routes::new(for_routes));
        Rc::new(Self { state, routes: LazyCell::new(routes), seats: RefCell::default() })
    }

    async fn run(self: Rc<Self>, listener: TcpListener) {
        let state = self.state.clone();
        spawn_local(async move {
            loop {
                sleep(IDLE_TIME).await;
                state.clients.close_unused();
            }
        });
        loop {
            let Ok((socket, address)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let peer = Peer { address: address.ip().to_canonical(), certificate: None };
            let Some(seat) = self.find_seat() else {
                let count = self.state.max_connections;
                peer.warn(format_args!(
                    "turned away, since {count} requests are under way (http.max.connections)"
                ));
                continue;
            };
            let server = self.clone();
            spawn_local(async move {
                tokio::select! {
                    () = seat.evicted.notified() => {}
                    () = server.serve(socket, peer, &seat) => {}
                }
            });
            // An evicted connection closes before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    /// If all are taken, the connection that has been idle longest gives way. So clients that send nothing, or
    /// half a request, keep nobody out.
    fn find_seat(&self) -> Option<Rc<Seat>> {
        let mut seats = self.seats.borrow_mut();
        seats.retain(|seat| seat.strong_count() > 0);
        if seats.len() >= self.state.max_connections {
            let idle = seats.iter().enumerate();
            let (_, place) =
                idle.filter_map(|(place, seat)| Some((seat.upgrade()?.idle_since()?, place))).min()?;
            seats.swap_remove(place).upgrade()?.evicted.notify_one();
        }
        let idle_since = Cell::new(Some(Instant::now()));
        let seat = Rc::new(Seat { idle_since, stream: Arc::default(), evicted: Notify::new() });
        seats.push(Rc::downgrade(&seat));
        Some(seat)
    }

    async fn serve(&self, socket: TcpStream, mut peer: Peer, seat: &Seat) {
        let patience = self.state.config.http.request_timeout;
        let mut transport = match timeout(patience, self.secure(socket, &mut peer)).await {
            Ok(Ok(transport)) => transport,
            // Whoever just goes away, as a health check does, is not worth a line.
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                return peer.warn(format_args!("its TLS handshake failed: {error}: use https://"));
            }
            _ => return,
        };
        let answer = service_fn(|request: hyper::Request<_>| {
            let mut request = request.map(Body::new);
            request.extensions_mut().insert(peer.clone());
            async move {
                seat.idle_since.set(None);
                let response = self.routes.answer(request).await;
                seat.idle_since.set(Some(Instant::now()));
                Ok::<_, Infallible>(response.map(|reply| seat.keep_for(reply)))
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD_BYTES);
        // What goes wrong here is the client's doing, and hyper has told it if it could.
        let _ = http.serve_connection(TokioIo::new(&mut transport), answer).await;
        // Closing on a body that is still arriving would reset the connection, and lose the refusal.
        let linger = async {
            transport.shutdown().await?;
            tokio::io::copy(&mut transport, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, linger).await;
    }

    async fn secure(&self, socket: TcpStream, peer: &mut Peer) -> io::Result<Box<dyn Transport>> {
        socket.set_nodelay(true)?;
        // The kernel closes it if the client takes nothing of a reply for this long.
        SockRef::from(&socket).set_tcp_user_timeout(Some(self.state.config.http.request_timeout))?;
        if !self.state.guard().protocol.has_tls() {
            return Ok(Box::new(socket));
        }
        let config = self.state.guard().server_tls().ok_or(ErrorKind::Unsupported)?;
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        let chain = stream.get_ref().1.peer_certificates();
        peer.certificate = chain.and_then(|chain| Some(chain.first()?.as_ref().into()));
        Ok(Box::new(stream))
    }
}
