//! What a process's threads share to keep its listeners secure: the certificates in use, the node's own
//! logins, who counts as a node, and the audit log. It is consulted when a connection begins, never for a record.

pub(crate) mod audit;
pub(crate) mod hashing;
pub(crate) mod jwks;
mod listener;
mod niced;
mod reload;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use subtle::ConstantTimeEq;

use self::audit::Audit;
use self::hashing::Hashing;
pub(crate) use self::{listener::Guard, niced::spawn_niced, reload::Reloader, warnings::Warnings};
use crate::auth::Principal;
use crate::auth::acl::{Operation, ResourceType};
use crate::auth::authorizer::{Authorizer, CLUSTER, Caller};
use crate::config::BrokerConfig;
use crate::metadata::Image;
use crate::secure::scram;

/// The name of the loopback ports by which one process's shards reach each other. No listener can have it.
pub(crate) const INNER_LISTENER: &str = "(inner)";

#[derive(Default)]
pub(crate) struct Guards {
    pub(crate) audit: Audit,
    hashing: Hashing,
    own_hashing: Hashing,
    listeners: Vec<Guard>,
    /// Stands for the inner ports, and for the controller or inter-broker listener of a node that has none.
    plain: Guard,
    inter_broker: String,
    controller: String,
    has_authorizer: bool,
    super_users: Vec<Principal>,
    inner_token: Option<[u8; 32]>,
    connections_per_address: Option<usize>,
    address_overrides: HashMap<IpAddr, usize>,
}

impl Guards {
    /// No security at all.
    #[cfg(test)]
    pub(crate) fn open() -> Arc<Self> {
        Arc::default()
    }

    /// Reads the certificates and keys that the settings name.
    pub(crate) fn new(config: &BrokerConfig) -> Result<Arc<Self>, String> {
        let security = &config.security;
        let mut guards = Self {
            listeners: security.listeners.iter().map(Guard::new).collect::<Result<_, _>>()?,
            inter_broker: config.cluster.inter_broker_listener.clone(),
            controller: security.controller_listener.clone(),
            has_authorizer: security.has_authorizer,
            super_users: security.super_users.clone(),
            connections_per_address: security.max_connections_per_ip,
            address_overrides: resolve(&security.per_ip_overrides)?,
            audit: Audit::start(security.audit_log.as_deref())?,
            ..Self::default()
        };
        if guards.listeners.iter().any(|guard| guard.protocol.has_sasl()) {
            guards.hashing = Hashing::start()?;
        }
        let protocol = guards.inter_broker().protocol;
        if protocol.has_sasl() {
            guards.own_hashing = Hashing::start()?;
        }
        let is_guarded = guards.has_authorizer || protocol.has_tls() || protocol.has_sasl();
        guards.inner_token = (config.cluster.is_broker && is_guarded).then(scram::random);
        Ok(Arc::new(guards))
    }

    /// Every listener that the node binds or dials has a guard.
    pub(crate) fn listener(&self, name: &str) -> &Guard {
        self.listeners.iter().find(|guard| guard.name == name).unwrap_or_else(|| {
            let is_plain = self.listeners.is_empty() || ["", INNER_LISTENER].contains(&name);
            assert!(is_plain, "listener {name} has no guard, and must not be served without one");
            &self.plain
        })
    }

    pub(crate) fn inter_broker(&self) -> &Guard {
        self.listener(&self.inter_broker)
    }

    /// A node that is only a broker has one too, to dial with.
    pub(crate) fn controller(&self) -> &Guard {
        self.listener(&self.controller)
    }

    pub(crate) fn hashing(&self) -> &Hashing {
        &self.hashing
    }

    /// For the node's own logins, which strangers' passwords must not hold up.
    pub(crate) fn own_hashing(&self) -> &Hashing {
        &self.own_hashing
    }

    /// Whether `principal` may act as a node of the cluster. ACLs count only if there is an `image`, and
    /// `allow.everyone.if.no.acl.found` never does.
    pub(crate) fn is_peer(
        &self,
        listener: &str,
        principal: &Principal,
        address: IpAddr,
        image: Option<&Image>,
    ) -> bool {
        // On the inner ports only the token counts.
        if listener == INNER_LISTENER {
            return false;
        }
        let guard = self.listener(listener);
        let is_own = match guard.asks_who() {
            true => guard.is_own(principal),
            false => !self.has_authorizer,
        };
        let is_granted = |image: &Image| {
            let authorizer = Authorizer { super_users: &[], allow_everyone: false };
            let caller = Caller { principal, address };
            authorizer.allows(image.acls(), &caller, Operation::ClusterAction, ResourceType::Cluster, CLUSTER)
        };
        is_own
            || self.super_users.contains(principal)
            || (self.has_authorizer && image.is_some_and(is_granted))
    }

    /// Whether the settings name `principal` as one that may act as a broker. Unlike `is_peer`, it does not hold
    /// for everybody where the inter-broker listener is open.
    pub(crate) fn is_node_user(&self, principal: &Principal) -> bool {
        self.super_users.contains(principal) || self.inter_broker().is_own(principal)
    }

    /// What a shard shows on another's inner port. None if the shards use the inter-broker listener instead.
    pub(crate) fn inner_token(&self) -> Option<[u8; 32]> {
        self.inner_token
    }

    pub(crate) fn is_inner_token(&self, shown: &[u8]) -> bool {
        self.inner_token.is_some_and(|token| token[..].ct_eq(shown).into())
    }

    /// `max.connections.per.ip`, or its override for `address`.
    pub(crate) fn connection_limit(&self, address: IpAddr) -> Option<usize> {
        self.address_overrides.get(&address.to_canonical()).copied().or(self.connections_per_address)
    }
}

fn resolve(overrides: &[(String, usize)]) -> Result<HashMap<IpAddr, usize>, String> {
    let mut limits = HashMap::new();
    for (host, limit) in overrides {
        let addresses = (host.as_str(), 0).to_socket_addrs().map_err(|error| {
            format!("max.connections.per.ip.overrides: cannot resolve the host {host:?}: {error}")
        })?;
        limits.extend(addresses.map(|address| (address.ip().to_canonical(), *limit)));
    }
    Ok(limits)
}
