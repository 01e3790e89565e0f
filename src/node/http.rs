//! Binds the HTTP port, and tells the HTTP server where this process's shards are.

use std::net::TcpListener;

use anyhow::{Context, Result};

use super::ports::{self, BoundListener};
use crate::config::{Address, BrokerConfig};
use crate::http::OwnShard;

/// None if HTTP is off, or if its default port is taken: several nodes on one machine must not need a setting.
pub(super) fn bind(config: &BrokerConfig) -> Result<Option<TcpListener>> {
    let Some(address) = &config.http.listener else { return Ok(None) };
    match ports::bind_http(config, address) {
        Err(error) if config.http.is_default => {
            tracing::warn!(
                "this node has no metrics, REST API or console, since it cannot listen on {address} ({error:#}): \
                 set http.listener to another address, or to off"
            );
            Ok(None)
        }
        bound => {
            bound.map(Some).with_context(|| format!("cannot listen on {address} (change http.listener)"))
        }
    }
}

pub(super) fn own_shards(config: &BrokerConfig, listeners: &[BoundListener]) -> Result<Vec<OwnShard>> {
    let Some(shared) = listeners.iter().find(|bound| bound.name == config.http.security_listener) else {
        return Ok(Vec::new());
    };
    let shard = |(&port, reached_at)| OwnShard {
        advertised: Address { host: shared.advertised_host.clone(), port },
        reached_at,
    };
    let addresses = ports::between_shards(config, listeners)?;
    Ok(shared.advertised_ports.iter().zip(addresses).map(shard).collect())
}
