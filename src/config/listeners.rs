//! Turns Kafka's listener settings into the addresses to bind and to advertise.
//!
//! A listener for clients has a port for each shard, and the controller's has one port.

use std::net::{IpAddr, Ipv6Addr};

use super::given::{Given, Remarks};
use super::kind::items;
use super::{ConfigError, cluster, machine, quoted};
use crate::secure::Protocol;

const MAX_LISTENERS: usize = 16;
const MAX_NAME_BYTES: usize = 255;
const PROTOCOL_MAP: &str = "listener.security.protocol.map";

/// The addresses of shard 0 on one listener. An IPv6 host has no brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListenerConfig {
    pub(crate) name: String,
    /// Empty for every interface.
    pub(crate) host: String,
    /// 0 for any free port.
    pub(crate) port: u16,
    pub(crate) advertised_host: String,
    /// 0 for the port that is bound.
    pub(crate) advertised_port: u16,
}

pub(super) struct Listeners {
    pub(super) clients: Vec<ListenerConfig>,
    pub(super) controller: Option<ListenerConfig>,
}

struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

pub(super) fn resolve(
    given: &Given,
    shards: u16,
    stride: u16,
    remarks: &mut Remarks,
) -> Result<Listeners, ConfigError> {
    let is_controller = |endpoint: &Endpoint| {
        items(given.text("controller.listener.names")).any(|name| name.eq_ignore_ascii_case(&endpoint.name))
    };
    let (has_clients, has_controller) = cluster::roles(given);
    let (mut controllers, mut bound): (Vec<_>, Vec<_>) =
        endpoints(given, "listeners")?.into_iter().partition(is_controller);
    let mut unused = controllers.split_off(controllers.len().min(has_controller.into()));
    if !has_clients {
        unused.append(&mut bound);
    }
    remarks.without_effect.extend(unused.iter().map(|endpoint| format!("the {} listener", endpoint.name)));
    if has_clients && bound.is_empty() {
        return Err(
            given.error("listeners", "none is for clients: add one such as PLAINTEXT://127.0.0.1:9092")
        );
    }
    let controller = controllers.pop();
    if let Some(endpoint) = &controller {
        check_controller_port(given, endpoint, &bound, shards, stride)?;
    }
    let (for_controllers, mut advertised): (Vec<_>, Vec<_>) =
        endpoints(given, "advertised.listeners")?.into_iter().partition(is_controller);
    advertised.retain(|_| has_clients);
    check_advertised(given, &advertised, &bound)?;
    check_room(given, "listeners", &bound, shards, stride)?;
    check_room(given, "advertised.listeners", &advertised, shards, stride)?;
    check_overlap(given, &bound, shards, stride)?;

    advertised.extend(for_controllers);
    let mut listener = |endpoint: &Endpoint| {
        let public = advertised.iter().find(|public| public.name == endpoint.name).unwrap_or(endpoint);
        if endpoint.port == 0 && public.port != 0 {
            remarks.warnings.push(format!(
                "listener {} takes free ports, but sends clients to port {}: advertise port 0 to send them here",
                endpoint.name, public.port
            ));
        }
        ListenerConfig {
            name: endpoint.name.clone(),
            host: endpoint.host.clone(),
            port: endpoint.port,
            advertised_host: if is_wildcard(&public.host) {
                machine::host_name()
            } else {
                public.host.clone()
            },
            advertised_port: if public.port == 0 { endpoint.port } else { public.port },
        }
    };
    Ok(Listeners {
        controller: controller.as_ref().map(&mut listener),
        clients: bound.iter().map(listener).collect(),
    })
}

/// Parses `HOST:PORT`, where the host is empty, a name, an IPv4 address, or an IPv6 address in brackets.
pub(super) fn host_and_port(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|inner| {
            let (address, zone) = inner.split_once('%').unwrap_or((inner, ""));
            address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
        })?,
        None => Some(host).filter(|host| is_name(host))?,
    };
    Some((host, port.parse().ok()?))
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

fn endpoints(given: &Given, setting: &str) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in items(given.text(setting)) {
        let named = item.split_once("://").filter(|(name, _)| !name.is_empty() && is_name(name));
        let Some((name, (host, port))) = named.and_then(|(name, rest)| Some((name, host_and_port(rest)?)))
        else {
            let form = "NAME://HOST:PORT with a port from 0 to 65535, such as PLAINTEXT://127.0.0.1:9092";
            return Err(
                given.error(setting, format!("{} is not {form} or PLAINTEXT://[::1]:9092", quoted(item)))
            );
        };
        let name = name.to_ascii_uppercase();
        if endpoints.iter().any(|earlier| earlier.name == name) {
            return Err(given.error(setting, format!("two listeners are named {name}: rename one")));
        }
        if endpoints.len() == MAX_LISTENERS {
            return Err(given.error(setting, format!("expected at most {MAX_LISTENERS} listeners")));
        }
        endpoints.push(Endpoint { name, host: host.to_owned(), port });
    }
    Ok(endpoints)
}

/// What the map says, or else what the listener is named after, or else `default`.
pub(super) fn protocol(
    given: &Given,
    listener: &str,
    default: Option<Protocol>,
) -> Result<Protocol, ConfigError> {
    let all = Protocol::ALL.map(Protocol::name).join(", ");
    let mut protocol = Protocol::parse(listener).or(default);
    for item in items(given.text(PROTOCOL_MAP)) {
        let pair = item.split_once(':').and_then(|(name, rest)| Some((name, Protocol::parse(rest.trim())?)));
        let Some((name, mapped)) = pair else {
            return Err(given.error(PROTOCOL_MAP, format!("expected NAME:PROTOCOL pairs, with one of {all}")));
        };
        if name.trim().eq_ignore_ascii_case(listener) {
            protocol = Some(mapped);
        }
    }
    protocol.ok_or_else(|| {
        let remedy = format!("add {listener}:PROTOCOL to {PROTOCOL_MAP}, with one of {all}");
        given.error("listeners", format!("listener {listener} has no security protocol: {remedy}"))
    })
}

fn check_advertised(given: &Given, advertised: &[Endpoint], bound: &[Endpoint]) -> Result<(), ConfigError> {
    for Endpoint { name, host, .. } in advertised {
        let problem = if !bound.iter().any(|endpoint| endpoint.name == *name) {
            format!("there is no listener named {name}: add it to listeners, or remove it here")
        } else if !host.is_empty() && is_wildcard(host) {
            format!("clients cannot connect to {host}: give an address or a name that they can reach")
        } else {
            continue;
        };
        return Err(given.error("advertised.listeners", problem));
    }
    Ok(())
}

fn ports(endpoint: &Endpoint, shards: u16, stride: u16) -> impl Iterator<Item = u32> {
    let shards = if endpoint.port == 0 { 0 } else { u32::from(shards) };
    (0..shards).map(move |shard| u32::from(endpoint.port) + shard * u32::from(stride))
}

fn check_room(
    given: &Given,
    setting: &str,
    all: &[Endpoint],
    shards: u16,
    stride: u16,
) -> Result<(), ConfigError> {
    match all.iter().flat_map(|endpoint| ports(endpoint, shards, stride)).max() {
        Some(port) if port > u16::MAX.into() => Err(given.error(
            setting,
            format!(
                "shard {} would need port {port}, above 65535: lower the port, shards or shard.port.stride",
                shards - 1
            ),
        )),
        _ => Ok(()),
    }
}

fn share_a_host(one: &Endpoint, other: &Endpoint) -> bool {
    one.host == other.host || is_wildcard(&one.host) || is_wildcard(&other.host)
}

fn check_controller_port(
    given: &Given,
    controller: &Endpoint,
    bound: &[Endpoint],
    shards: u16,
    stride: u16,
) -> Result<(), ConfigError> {
    let Endpoint { name, port, .. } = controller;
    let clashes = |other: &&Endpoint| {
        share_a_host(controller, other) && ports(other, shards, stride).any(|taken| taken == u32::from(*port))
    };
    let Some(Endpoint { name: other, .. }) = bound.iter().find(clashes) else { return Ok(()) };
    let problem = format!(
        "{name} and a shard of {other} would both need port {port}: move one, or change shard.port.stride"
    );
    Err(given.error("listeners", problem))
}

fn check_overlap(given: &Given, bound: &[Endpoint], shards: u16, stride: u16) -> Result<(), ConfigError> {
    for (index, one) in bound.iter().enumerate() {
        for other in bound[..index].iter().filter(|other| share_a_host(one, other)) {
            let taken: Vec<u32> = ports(other, shards, stride).collect();
            if let Some(port) = ports(one, shards, stride).find(|port| taken.contains(port)) {
                let (first, second) = (&other.name, &one.name);
                let problem = format!(
                    "shards of {first} and {second} would both need port {port}: move one, or change shard.port.stride"
                );
                return Err(given.error("listeners", problem));
            }
        }
    }
    Ok(())
}
