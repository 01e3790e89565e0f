//! Turns Kafka's listener settings into the addresses to bind and to advertise.
//!
//! Every listener that comes out is for plaintext clients, and has a port of its own for each shard.

use std::net::{IpAddr, Ipv6Addr};

use super::given::{Given, Remarks};
use super::kind::items;
use super::{ConfigError, machine, quoted};

const MAX_LISTENERS: usize = 16;
const MAX_NAME_BYTES: usize = 255;
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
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
) -> Result<Vec<ListenerConfig>, ConfigError> {
    let is_controller = |endpoint: &Endpoint| {
        items(given.text("controller.listener.names")).any(|name| name.eq_ignore_ascii_case(&endpoint.name))
    };
    let (controllers, bound): (Vec<_>, Vec<_>) =
        endpoints(given, "listeners")?.into_iter().partition(is_controller);
    remarks
        .without_effect
        .extend(controllers.iter().map(|endpoint| format!("the {} listener", endpoint.name)));
    if bound.is_empty() {
        return Err(
            given.error("listeners", "none is for clients: add one such as PLAINTEXT://127.0.0.1:9092")
        );
    }
    for endpoint in &bound {
        check_plaintext(given, &endpoint.name)?;
    }
    let mut advertised = endpoints(given, "advertised.listeners")?;
    advertised.retain(|endpoint| !is_controller(endpoint));
    check_advertised(given, &advertised, &bound)?;
    check_room(given, "listeners", &bound, shards, stride)?;
    check_room(given, "advertised.listeners", &advertised, shards, stride)?;
    check_overlap(given, &bound, shards, stride)?;

    let listeners = bound.iter().map(|endpoint| {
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
            advertised_host: if is_wildcard(&public.host) { machine::host_name() } else { public.host.clone() },
            advertised_port: if public.port == 0 { endpoint.port } else { public.port },
        }
    });
    Ok(listeners.collect())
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

fn check_plaintext(given: &Given, listener: &str) -> Result<(), ConfigError> {
    let known =
        |text: &str| PROTOCOLS.into_iter().find(|protocol| protocol.eq_ignore_ascii_case(text.trim()));
    let mut protocol = known(listener);
    for item in items(given.text(PROTOCOL_MAP)) {
        let Some((name, mapped)) = item.split_once(':').and_then(|(name, rest)| Some((name, known(rest)?)))
        else {
            let problem = format!("expected NAME:PROTOCOL pairs, with one of {}", PROTOCOLS.join(", "));
            return Err(given.error(PROTOCOL_MAP, problem));
        };
        if name.trim().eq_ignore_ascii_case(listener) {
            protocol = Some(mapped);
        }
    }
    let problem = match protocol {
        Some("PLAINTEXT") => return Ok(()),
        Some(protocol) => format!(
            "listener {listener} asks for {protocol}, and corelog has neither TLS nor SASL, so it would be open \
             to anyone: remove it, or make it PLAINTEXT"
        ),
        None => format!(
            "listener {listener} has no security protocol: add {listener}:PLAINTEXT to {PROTOCOL_MAP}"
        ),
    };
    Err(given.error("listeners", problem))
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

fn check_overlap(given: &Given, bound: &[Endpoint], shards: u16, stride: u16) -> Result<(), ConfigError> {
    for (index, one) in bound.iter().enumerate() {
        let same_host =
            |other: &&Endpoint| one.host == other.host || is_wildcard(&one.host) || is_wildcard(&other.host);
        for other in bound[..index].iter().filter(same_host) {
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
