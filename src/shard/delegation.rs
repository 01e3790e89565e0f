//! Lets a node's connection go on as a caller of that node's HTTP API. Nothing of the node's rights is left on it.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use super::link::{Link, Phase};
use super::{Shard, greeting};
use crate::auth::Principal;
use crate::env::Env;
use crate::protocol::delegation::{Delegation, Verdict};

/// Gives the link that takes the place of `node`'s. After a refusal that takes no requests.
pub(super) fn admit<E: Env>(shard: &Shard<E>, node: &Link, frame: &[u8]) -> (Rc<Link>, Verdict) {
    match callers_link(shard, node, frame) {
        Ok(link) => {
            link.advance(node.phase());
            (link, Ok(()))
        }
        Err(cause) => {
            shard.warn_of(node, format_args!("it may not act for a caller of HTTP: {cause}"));
            let link = shard.links.add(node.peer, node.listener.clone(), shard.env.now());
            link.advance(Phase::Draining);
            (link, Err(cause))
        }
    }
}

fn callers_link<E: Env>(shard: &Shard<E>, node: &Link, frame: &[u8]) -> Result<Rc<Link>, String> {
    greeting::check_sender(shard, node, frame)?;
    // To act as anyone is more than ClusterAction gives.
    let by_acl_alone = *node.listener == *shard.config.cluster.inter_broker_listener
        && !shard.guards.is_peer(&node.listener, &node.principal(), node.peer.ip(), None);
    if by_acl_alone {
        return Err(format!("{} is not this node's principal, nor in super.users", node.principal()));
    }
    let read = |Delegation { principal, address, listener }| {
        Some((Principal::parse(&principal).ok()?, address.parse::<IpAddr>().ok()?, listener))
    };
    let (principal, address, listener) =
        Delegation::decode(frame).and_then(read).ok_or("the greeting cannot be read")?;
    if !shard.config.listeners.iter().any(|ours| ours.name == listener) {
        return Err(format!("broker {} has no listener {listener:.64?}", shard.config.node_id));
    }
    let peer = SocketAddr::new(address, 0);
    let seat =
        shard.find_room(&listener, peer).map_err(|limit| format!("no connection is free, as {limit}"))?;
    let link = shard.links.add(peer, listener.into(), shard.env.now());
    link.seat.set(seat);
    link.set_principal(principal);
    Ok(link)
}
