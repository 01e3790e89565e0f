//! A client's connection, with the TLS and the login that its credentials call for.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::tunnel::Tunnel;
use super::{Credentials, SaslExchange, SaslLogin, Step};

/// Of a session's life, the part after which it is renewed.
const USED_SHARE: f64 = 0.85;

/// Why a channel did not open.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Io(io::Error),
    /// A certificate, a mechanism or a password is at fault, so another attempt would fail too.
    #[error("{0}")]
    Denied(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        if error.kind() == ErrorKind::InvalidData {
            Refusal::Denied(error.to_string())
        } else {
            Refusal::Io(error)
        }
    }
}

/// Called whenever the socket's timeout passes. Its error ends the wait.
type OnStall<'a> = &'a dyn Fn() -> io::Result<()>;

/// Reads and writes give `WouldBlock` as the socket does, and `InvalidData` if TLS fails.
pub(crate) struct Channel {
    socket: TcpStream,
    tunnel: Option<Box<Tunnel>>,
    login: Option<SaslLogin>,
    login_due: Option<Instant>,
}

impl Channel {
    /// Shakes hands and logs in, on a socket that blocks.
    pub(crate) fn open(
        socket: TcpStream,
        host: &str,
        credentials: &Credentials,
        on_stall: OnStall,
    ) -> Result<Channel, Refusal> {
        let mut channel = Channel::new(socket, host, credentials).map_err(Refusal::Denied)?;
        let Channel { socket, tunnel, .. } = &mut channel;
        while let Some(tunnel) = tunnel.as_mut().filter(|tunnel| tunnel.is_handshaking()) {
            match patiently(on_stall, || tunnel.receive(socket, &mut [])) {
                Err(error) if error.kind() != ErrorKind::ConnectionReset => return Err(error.into()),
                // One read can bring the handshake's end, the server's last words and its close.
                Ok(_) if !(tunnel.is_closed() && tunnel.is_handshaking()) => {}
                _ => return Err(closed("the TLS handshake")),
            }
        }
        patiently(on_stall, || channel.flush())?;
        channel.log_in_if_due(on_stall)?;
        Ok(channel)
    }

    /// Sends nothing yet. Reads carry the handshake on, and the caller logs in with `start_login`.
    pub(crate) fn new(socket: TcpStream, host: &str, credentials: &Credentials) -> Result<Channel, String> {
        let tunnel = credentials.tls.clone().map(|config| Tunnel::new(config, host)).transpose()?;
        let login = credentials.sasl.clone();
        Ok(Channel {
            socket,
            tunnel: tunnel.map(Box::new),
            login_due: login.as_ref().map(|_| Instant::now()),
            login,
        })
    }

    /// Whether a login must precede the next request.
    pub(crate) fn is_expiring(&self) -> bool {
        self.login_due.is_some_and(|due| Instant::now() >= due)
    }

    /// Begins a login if one is due. `end_login` follows it.
    pub(crate) fn start_login(&self) -> Result<Option<(SaslExchange, Vec<u8>)>, String> {
        self.login.as_ref().filter(|_| self.is_expiring()).map(SaslExchange::start).transpose()
    }

    pub(crate) fn end_login(&mut self, lifetime: Option<Duration>) {
        self.login_due =
            lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime.mul_f64(USED_SHARE)));
    }

    /// On a socket that blocks, with no request under way.
    pub(crate) fn log_in_if_due(&mut self, on_stall: OnStall) -> Result<(), Refusal> {
        let Some((mut exchange, mut frame)) = self.start_login().map_err(Refusal::Denied)? else {
            return Ok(());
        };
        loop {
            self.transfer(frame.len(), on_stall, |channel, done| channel.write(&frame[done..]))?;
            let mut size = [0; 4];
            self.transfer(size.len(), on_stall, |channel, done| channel.read(&mut size[done..]))?;
            let size = u32::from_be_bytes(size) as usize;
            if size > SaslExchange::MAX_REPLY_BYTES {
                return Err(Refusal::Denied(
                    "it does not answer in plain SASL: check security.protocol".into(),
                ));
            }
            let mut reply = vec![0; size];
            self.transfer(size, on_stall, |channel, done| channel.read(&mut reply[done..]))?;
            match exchange.step(&reply).map_err(Refusal::Denied)? {
                Step::Send(next) => frame = next,
                Step::Done { lifetime } => {
                    self.end_login(lifetime);
                    return Ok(());
                }
            }
        }
    }

    fn transfer(
        &mut self,
        size: usize,
        on_stall: OnStall,
        mut step: impl FnMut(&mut Channel, usize) -> io::Result<usize>,
    ) -> Result<(), Refusal> {
        let mut done = 0;
        while done < size {
            match patiently(on_stall, || step(self, done)).map_err(|error| (error.kind(), error)) {
                Ok(0) | Err((ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, _)) => {
                    return Err(closed("the login"));
                }
                Ok(count) => done += count,
                Err((_, error)) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

#[allow(dead_code, reason = "for the sockets of corelog-bench, which do not block")]
impl Channel {
    pub(crate) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.tunnel.is_some()
    }

    /// Meanwhile a write takes nothing.
    pub(crate) fn is_handshaking(&self) -> bool {
        self.tunnel.as_ref().is_some_and(|tunnel| tunnel.is_handshaking())
    }

    /// Whether `flush` has something to send.
    pub(crate) fn has_unsent(&self) -> bool {
        self.tunnel.as_ref().is_some_and(|tunnel| tunnel.has_unsent())
    }

    /// What reads will give although the socket has nothing.
    pub(crate) fn held_bytes(&self) -> usize {
        self.tunnel.as_ref().map_or(0, |tunnel| tunnel.held_bytes())
    }
}

impl Read for Channel {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match &mut self.tunnel {
            Some(tunnel) => tunnel.read(&self.socket, out),
            None => self.socket.read(out),
        }
    }
}

impl Write for Channel {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        match &mut self.tunnel {
            Some(tunnel) => tunnel.write(&self.socket, data),
            None => self.socket.write(data),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tunnel.as_mut().map_or(Ok(()), |tunnel| tunnel.flush(&self.socket))
    }
}

fn patiently<T>(on_stall: OnStall, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                on_stall()?
            }
            outcome => return outcome,
        }
    }
}

fn closed(during: &str) -> Refusal {
    let text = format!("it closed the connection during {during}: check security.protocol");
    Refusal::Io(io::Error::new(ErrorKind::UnexpectedEof, text))
}
