//! How a caller's client reaches a shard: as the node would, and then with a greeting that hands the
//! connection over to the caller.
//!
//! The client sees the addresses of the listener that HTTP shares. Each stands for a shard, which is dialled
//! by the inter-broker listener, or within this process as the other shards dial it.

use std::net::SocketAddr;
use std::sync::Arc;

use super::caller::Identity;
use crate::client::{Client, Dial, Way};
use crate::config::{Address, BrokerConfig};
use crate::guard::Guards;
use crate::mailbox::Images;
use crate::protocol::delegation::Delegation;
use crate::secure::Credentials;

pub(crate) struct OwnShard {
    /// On the listener that HTTP shares.
    pub(crate) advertised: Address,
    pub(crate) reached_at: SocketAddr,
}

pub(super) struct Directory {
    config: Arc<BrokerConfig>,
    guards: Arc<Guards>,
    images: Images,
    own: Vec<OwnShard>,
    /// Each open connection holds a clone.
    seats: Arc<()>,
    max_connections: usize,
}

struct Dialer {
    directory: Arc<Directory>,
    delegation: Delegation,
}

impl Directory {
    pub(super) fn new(
        config: Arc<BrokerConfig>,
        guards: Arc<Guards>,
        images: Images,
        own: Vec<OwnShard>,
        max_connections: usize,
    ) -> Self {
        Self { config, guards, images, own, seats: Arc::default(), max_connections }
    }

    /// Only on a broker.
    pub(super) fn client_for(self: &Arc<Self>, identity: &Identity) -> Client {
        let delegation = Delegation {
            principal: identity.principal.as_str().to_owned(),
            address: identity.address.to_string(),
            listener: self.config.http.security_listener.clone(),
        };
        let dialer = Dialer { directory: self.clone(), delegation };
        Client::dialling(self.own[0].advertised.to_string(), Box::new(dialer))
    }

    /// Whether idle connections should make room.
    pub(super) fn is_crowded(&self) -> bool {
        Arc::strong_count(&self.seats) > self.max_connections / 2
    }

    /// The inter-broker address of another broker's shard.
    fn between_brokers(&self, advertised: &str) -> Option<Address> {
        let image = self.images.newest();
        // A broker that is gone may have left its address to another.
        let (live, fenced): (Vec<_>, Vec<_>) = image.brokers().partition(|broker| image.is_live(broker.id));
        live.into_iter().chain(fenced).find_map(|broker| {
            let public = broker.endpoint(&self.config.http.security_listener)?;
            let is_meant =
                |&port: &u16| Address { host: public.host.clone(), port }.to_string() == advertised;
            let shard = public.ports.iter().position(is_meant)?;
            let inner = broker.endpoint(&broker.replication_listener)?;
            Some(Address { host: inner.host.clone(), port: *inner.ports.get(shard)? })
        })
    }
}

impl Dial for Dialer {
    fn way_to(&self, advertised: &str) -> Result<Way, String> {
        let Directory { guards, own, seats, max_connections, .. } = &*self.directory;
        if Arc::strong_count(seats) > *max_connections {
            return Err(format!(
                "HTTP has {max_connections} connections to shards already: raise the limit on open files"
            ));
        }
        let own = own.iter().find(|shard| shard.advertised.to_string() == advertised);
        let address = match own {
            Some(shard) => shard.reached_at.to_string(),
            None => {
                self.directory.between_brokers(advertised).ok_or("no broker has this address")?.to_string()
            }
        };
        let token = own.and(guards.inner_token());
        let credentials = match token {
            Some(_) => Credentials::default(),
            None => guards.inter_broker().credentials()?,
        };
        Ok(Way { address, credentials, greeting: self.delegation.encode(token), seat: seats.clone() })
    }
}
