//! The settings of the HTTP server.

use std::time::Duration;

use super::given::Given;
use super::kind::Kind::{Integer, List, Size, Text};
use super::kind::items;
use super::listeners::host_and_port;
use super::table::{Setting, broker};
use super::{Address, BrokerConfig, ConfigError, ListenerSecurity, interval, machine, quoted};

const LISTENER: &str = "http.listener";
const SECURITY_LISTENER: &str = "http.security.listener.name";
const ALLOWED_HOSTS: &str = "http.allowed.hosts";
/// The most open files that are kept for its connections to shards.
const MAX_DIALLED: usize = 8192;
const MAX_LARGE_REPLIES_BYTES: u64 = 128 << 20;

#[rustfmt::skip]
pub(super) static HTTP: &[Setting] = &[
    broker(&[(LISTENER, 1)], Text, Some("127.0.0.1:8080"),
        "HOST:PORT of the metrics, the REST API and the console, or off. If it is not set and the default is \
         taken, the node runs without them."),
    broker(&[(SECURITY_LISTENER, 1)], Text, None,
        "The listener whose TLS and logins HTTP takes. By default the first that asks who a client is, and the \
         inter-broker one only if no other does."),
    broker(&[(ALLOWED_HOSTS, 1)], List, None,
        "Names by which HTTP may be reached, beside addresses, localhost, the machine's name and the hosts of \
         the listeners. * allows all."),
    broker(&[("http.max.connections", 1)], Integer(1, 10_000), Some("256"),
        "HTTP connections. Beyond it, the one that has been idle longest is closed."),
    broker(&[("http.max.request.bytes", 1)], Size(1 << 10, 128 << 20), Some("4194304"),
        "The largest body of an HTTP request, and the largest record of a stream."),
    broker(&[("http.request.timeout.ms", 1)], Integer(100, 3_600_000), Some("30000"),
        "How long an HTTP client may take over each part of a request or stay idle, and the node over its answer."),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct HttpConfig {
    /// None if it is off.
    pub(crate) listener: Option<Address>,
    pub(crate) is_default: bool,
    /// Empty on a controller that has no listener.
    pub(crate) security_listener: String,
    /// With those that need no setting.
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) max_connections: usize,
    pub(crate) max_request_bytes: usize,
    /// For all large replies together, while they wait to be read.
    pub(crate) large_replies_bytes: u64,
    pub(crate) request_timeout: Duration,
}

impl HttpConfig {
    /// Needs the listeners and their security in `config`.
    pub(super) fn read(config: &BrokerConfig) -> Result<Self, ConfigError> {
        let (given, listener) = (&config.given, listener(&config.given)?);
        let mut allowed_hosts = allowed_hosts(given)?;
        allowed_hosts.push("localhost".to_owned());
        allowed_hosts.push(machine::host_name());
        allowed_hosts.extend(listener.iter().map(|address| address.host.clone()));
        for ours in config.listeners.iter().chain(&config.cluster.controller_listener) {
            allowed_hosts.extend([ours.host.clone(), ours.advertised_host.clone()]);
        }
        allowed_hosts.retain(|host| !host.is_empty());
        Ok(Self {
            listener,
            is_default: given.get(LISTENER).is_none(),
            security_listener: security_listener(config)?,
            allowed_hosts,
            max_connections: given.parsed("http.max.connections"),
            max_request_bytes: given.parsed("http.max.request.bytes"),
            large_replies_bytes: MAX_LARGE_REPLIES_BYTES.min(config.memory_bytes / 8),
            request_timeout: interval(given, "http.request.timeout.ms"),
        })
    }

    /// How many of the process's open files are for its connections, both from clients and to shards.
    pub(crate) fn share_of_files(&self, open_files: u64) -> usize {
        let most = self.max_connections + self.max_connections.max(MAX_DIALLED);
        if self.listener.is_some() { most.min((open_files / 8) as usize) } else { 0 }
    }
}

fn listener(given: &Given) -> Result<Option<Address>, ConfigError> {
    let text = given.text(LISTENER);
    match host_and_port(text) {
        Some((host, port)) => Ok(Some(Address { host: host.to_owned(), port })),
        None if text.eq_ignore_ascii_case("off") => Ok(None),
        None => Err(given.error(LISTENER, "expected HOST:PORT with a port from 0 to 65535, or off")),
    }
}

fn allowed_hosts(given: &Given) -> Result<Vec<String>, ConfigError> {
    let check = |name: &str| match name == "*" || host_and_port(&format!("{name}:0")).is_some() {
        true => Ok(name.to_owned()),
        false => {
            Err(given.error(ALLOWED_HOSTS, format!("{} is not a host's name without a port", quoted(name))))
        }
    };
    items(given.text(ALLOWED_HOSTS)).map(check).collect()
}

fn security_listener(config: &BrokerConfig) -> Result<String, ConfigError> {
    let (security, cluster) = (&config.security, &config.cluster);
    // The controller listener counts only where there is no other.
    let usable = security.listeners.iter();
    let usable =
        Vec::from_iter(usable.filter(|it| (it.name != security.controller_listener) == cluster.is_broker));
    let wanted = config.given.text(SECURITY_LISTENER);
    if wanted.is_empty() {
        let weakness = |it: &&&ListenerSecurity| {
            let asks_who = it.asks_who();
            (!asks_who, asks_who && it.name == cluster.inter_broker_listener, !it.protocol.has_tls())
        };
        return Ok(usable.iter().min_by_key(weakness).map(|it| it.name.clone()).unwrap_or_default());
    }
    let names = Vec::from_iter(usable.iter().map(|it| it.name.as_str()));
    let found = names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).map(|name| name.to_string());
    found
        .ok_or_else(|| config.given.error(SECURITY_LISTENER, format!("expected one of {}", names.join(", "))))
}
