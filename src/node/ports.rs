//! Binds every shard's port on every listener, and the controller's, before any shard starts.
//!
//! A port is bound exclusively: with SO_REUSEPORT a second broker would silently take half of the clients.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use socket2::{Domain, SockRef, Socket, Type};

use crate::config::{Address, BrokerConfig, ListenerConfig};
use crate::guard::INNER_LISTENER;

/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// The kernel tears down a killed broker's io_uring in the background, and its ports stay bound until then.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct BoundListener {
    pub(crate) name: String,
    pub(crate) advertised_host: String,
    /// By shard.
    pub(crate) advertised_ports: Vec<u16>,
    /// By shard. Connections inherit their buffer sizes from these.
    pub(crate) sockets: Vec<TcpListener>,
}

impl BoundListener {
    /// Where this process itself reaches each shard.
    fn own_addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let reachable = |bound: SocketAddr| {
            // A socket for every IPv6 address takes IPv4 too.
            if bound.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, bound.port()).into() } else { bound }
        };
        self.sockets.iter().map(|socket| socket.local_addr().map(reachable)).collect()
    }
}

pub(crate) fn bind(config: &BrokerConfig) -> Result<Vec<BoundListener>> {
    let bound: Vec<_> =
        config.listeners.iter().map(|listener| bind_shards(config, listener)).collect::<Result<_>>()?;
    if let Some(socket) = bound.first().and_then(|listener| listener.sockets.first()) {
        let socket = SockRef::from(socket);
        warn_if_capped("send", "wmem_max", config.socket_send_buffer_bytes, socket.send_buffer_size()?);
        warn_if_capped("receive", "rmem_max", config.socket_receive_buffer_bytes, socket.recv_buffer_size()?);
    }
    Ok(bound)
}

/// A free loopback port for each shard, which only the process's other shards are told of.
pub(crate) fn bind_inner(config: &BrokerConfig, name: &str) -> Result<BoundListener> {
    let bind = |_| listen(config, (Ipv4Addr::LOCALHOST, 0).into());
    let sockets = (0..config.shards).map(bind).collect::<io::Result<_>>();
    let sockets = sockets.context("cannot listen on 127.0.0.1, by which the shards reach each other")?;
    Ok(BoundListener {
        name: name.to_owned(),
        advertised_host: String::new(),
        advertised_ports: Vec::new(),
        sockets,
    })
}

/// With the address that other nodes are told.
pub(crate) fn bind_controller(config: &BrokerConfig) -> Result<Option<(TcpListener, Address)>> {
    let Some(listener) = &config.cluster.controller_listener else { return Ok(None) };
    let mut address = resolve(&listener.host, "listeners")?;
    address.set_port(listener.port);
    let socket = listen_once_released(config, address).map_err(|error| explain(&error, address, None))?;
    let port =
        Some(listener.advertised_port).filter(|&port| port != 0).unwrap_or(socket.local_addr()?.port());
    Ok(Some((socket, Address { host: listener.advertised_host.clone(), port })))
}

/// Nobody waits for the default port, which is likely to be another program's.
pub(super) fn bind_http(config: &BrokerConfig, wanted: &Address) -> Result<TcpListener> {
    let mut address = resolve(&wanted.host, "http.listener")?;
    address.set_port(wanted.port);
    Ok(if config.http.is_default { listen(config, address) } else { listen_once_released(config, address) }?)
}

/// Where this process's shards reach each other.
pub(super) fn between_shards(
    config: &BrokerConfig,
    listeners: &[BoundListener],
) -> io::Result<Vec<SocketAddr>> {
    let named = |name: &str| listeners.iter().find(|bound| bound.name == name);
    let between = named(INNER_LISTENER).or(named(&config.cluster.inter_broker_listener));
    between.map_or(Ok(Vec::new()), BoundListener::own_addresses)
}

fn bind_shards(config: &BrokerConfig, listener: &ListenerConfig) -> Result<BoundListener> {
    let mut address = resolve(&listener.host, "listeners")?;
    let (mut sockets, mut advertised_ports) = (Vec::new(), Vec::new());
    for shard in 0..config.shards {
        // Loading the settings has checked that every such port fits.
        let shifted = |port: u16| (port != 0).then(|| port + config.shard_port_stride * shard);
        address.set_port(shifted(listener.port).unwrap_or(0));
        let socket =
            listen_once_released(config, address).map_err(|error| explain(&error, address, Some(shard)))?;
        advertised_ports.push(shifted(listener.advertised_port).unwrap_or(socket.local_addr()?.port()));
        sockets.push(socket);
    }
    let (name, advertised_host) = (listener.name.clone(), listener.advertised_host.clone());
    Ok(BoundListener { name, advertised_host, advertised_ports, sockets })
}

fn resolve(host: &str, setting: &str) -> Result<SocketAddr> {
    if host.is_empty() {
        let has_ipv6 = Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        return Ok(if has_ipv6 {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        });
    }
    let unknown =
        || format!("cannot resolve the host {host:?} (change {setting} to an address of this machine)");
    // IPv4 first, as Java has it, so that `localhost` means what it does to Kafka.
    (host, 0).to_socket_addrs().with_context(unknown)?.min_by_key(SocketAddr::is_ipv6).with_context(unknown)
}

fn listen_once_released(config: &BrokerConfig, address: SocketAddr) -> io::Result<TcpListener> {
    let deadline = Instant::now() + RELEASE_WAIT;
    loop {
        match listen(config, address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(RELEASE_POLL);
            }
            outcome => return outcome,
        }
    }
}

fn listen(config: &BrokerConfig, address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Lets a restart bind while the last run's connections are in TIME_WAIT.
    socket.set_reuse_address(true)?;
    if let Some(size_bytes) = config.socket_send_buffer_bytes {
        socket.set_send_buffer_size(size_bytes)?;
    }
    if let Some(size_bytes) = config.socket_receive_buffer_bytes {
        socket.set_recv_buffer_size(size_bytes)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn explain(error: &io::Error, address: SocketAddr, shard: Option<u16>) -> anyhow::Error {
    let user = shard.map_or("the controller".to_owned(), |shard| format!("shard {shard}"));
    let (host, port) = (address.ip(), address.port());
    match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "port {port} ({user}) is in use on {host}: stop the program that has it, or change listeners{}",
            if shard.unwrap_or(0) == 0 { "" } else { " or shard.port.stride" }
        ),
        ErrorKind::AddrNotAvailable => anyhow!(
            "{host} is not an address of this machine: change listeners, and put a public address in \
             advertised.listeners"
        ),
        ErrorKind::PermissionDenied => anyhow!(
            "this user may not listen on port {port} ({user}): change listeners to a port above 1023, or \
             grant CAP_NET_BIND_SERVICE"
        ),
        _ => anyhow!("cannot listen on {address} ({user}): {error}: change listeners"),
    }
}

fn warn_if_capped(direction: &str, sysctl: &str, wanted_bytes: Option<usize>, reported_bytes: usize) {
    // The kernel reports twice what it granted, to count its own overhead.
    let granted_bytes = reported_bytes / 2;
    if wanted_bytes.is_some_and(|wanted_bytes| granted_bytes < wanted_bytes) {
        tracing::warn!(
            "the kernel cut socket.{direction}.buffer.bytes to {granted_bytes}: raise net.core.{sysctl}, or remove \
             the setting"
        );
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    fn bind_with(settings: &[&str]) -> Result<Vec<BoundListener>> {
        let settings: Vec<String> = settings.iter().map(|setting| setting.to_string()).collect();
        bind(&BrokerConfig::load(None, &settings)?.0)
    }

    #[test]
    fn port_zero_gives_each_shard_a_free_port_and_advertises_it() {
        let bound = bind_with(&["shards=3", "listeners=PLAINTEXT://localhost:0"]).unwrap().remove(0);
        let addresses: Vec<_> = bound.sockets.iter().map(|socket| socket.local_addr().unwrap()).collect();
        let advertised =
            bound.advertised_ports.iter().map(|&port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        assert_eq!(addresses, advertised.collect::<Vec<_>>());
        assert_eq!((addresses.len(), bound.advertised_host.as_str()), (3, "localhost"));
    }

    #[test]
    fn advertised_ports_follow_the_stride() {
        let settings = [
            "shards=3",
            "shard.port.stride=2",
            "listeners=PLAINTEXT://127.0.0.1:0",
            "advertised.listeners=PLAINTEXT://a:70",
        ];
        assert_eq!(bind_with(&settings).unwrap()[0].advertised_ports, [70, 72, 74]);
    }

    #[test]
    fn connections_get_the_configured_buffers() {
        let buffers = ["socket.send.buffer.bytes=20K", "socket.receive.buffer.bytes=30K"];
        let bound = bind_with(&["listeners=PLAINTEXT://127.0.0.1:0", buffers[0], buffers[1]]).unwrap();
        let _client = TcpStream::connect(bound[0].sockets[0].local_addr().unwrap()).unwrap();
        let accepted = Socket::from(bound[0].sockets[0].accept().unwrap().0);
        assert_eq!(
            (accepted.send_buffer_size().unwrap(), accepted.recv_buffer_size().unwrap()),
            (40 << 10, 60 << 10)
        );
    }
}
