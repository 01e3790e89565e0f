//! What every connection of a run is secured with.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Error, Result};
use foldhash::HashMap;

use crate::secure::{Channel, Credentials};

pub(crate) struct Dialer {
    credentials: Credentials,
    /// The load knows a node by its address, and the node's certificate by its name.
    hosts: Mutex<HashMap<SocketAddr, String>>,
}

impl Dialer {
    pub(crate) fn new(credentials: Credentials) -> Self {
        Self { credentials, hosts: Mutex::default() }
    }

    /// Notes that `host` resolves to `address`.
    pub(crate) fn learn(&self, host: &str, address: SocketAddr) {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner).insert(address, host.into());
    }

    fn host(&self, address: SocketAddr) -> String {
        let hosts = self.hosts.lock().unwrap_or_else(PoisonError::into_inner);
        hosts.get(&address).cloned().unwrap_or_else(|| address.ip().to_string())
    }

    /// Waits for the handshake and the login.
    pub(crate) fn open(&self, socket: TcpStream, address: SocketAddr, timeout: Duration) -> Result<Channel> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Channel::open(socket, &self.host(address), &self.credentials, &give_up)?)
    }

    /// Leaves them to the caller.
    pub(crate) fn wrap(&self, socket: TcpStream, address: SocketAddr) -> Result<Channel> {
        socket.set_nodelay(true)?;
        Channel::new(socket, &self.host(address), &self.credentials).map_err(Error::msg)
    }
}

pub(super) fn give_up() -> io::Result<()> {
    Err(io::Error::new(ErrorKind::TimedOut, "no reply came within --timeout"))
}
