//! The HTTP thread: accepts connections within their limits, and serves each until it is slow or done.

use std::cell::LazyCell;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Weak;
use std::time::Duration;

use axum::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::clients::IDLE_TIME;
use super::peer::Peer;
use super::router::Routes;
use super::seats::{Seat, Seats};
use super::{Setup, State};
use crate::guard::spawn_niced;

/// The request line and the headers.
const MAX_HEAD_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

struct Server {
    state: State,
    /// A node that nobody asks does not spend the time and memory.
    routes: LazyCell<Routes, Box<dyn FnOnce() -> Routes>>,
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
    spawn_niced("http", move || LocalSet::new().block_on(&runtime, Server::new(shared).run(listener)))?;
    Ok(state)
}

impl Server {
    fn new(state: State) -> Rc<Self> {
        let for_routes = state.clone();
        let routes: Box<dyn FnOnce() -> Routes> = Box::new(|| Routes::new(for_routes));
        Rc::new(Self { state, routes: LazyCell::new(routes) })
    }

    async fn run(self: Rc<Self>, listener: TcpListener) {
        let state = self.state.clone();
        spawn_local(async move {
            loop {
                sleep(IDLE_TIME).await;
                state.clients.close_unused();
            }
        });
        let mut seats = Seats::new(self.state.max_connections);
        loop {
            let Ok((socket, address)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let peer = Peer { address: address.ip().to_canonical(), certificate: None, login: Weak::new() };
            let Some(seat) = seats.take() else {
                let count = self.state.max_connections;
                peer.warn(format_args!(
                    "turned away, since {count} requests are under way (http.max.connections)"
                ));
                continue;
            };
            let server = self.clone();
            spawn_local(async move {
                tokio::select! {
                    () = seat.evicted() => {}
                    () = server.serve(socket, peer, &seat) => {}
                }
            });
            // An evicted connection closes before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    async fn serve(&self, socket: TcpStream, mut peer: Peer, seat: &Seat) {
        peer.login = seat.login();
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
            async move { Ok::<_, Infallible>(seat.keep_for(self.routes.answer(request)).await) }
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
