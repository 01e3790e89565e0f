//! How a connection between two shards begins, for replication and for the courier.

use borsh::{BorshDeserialize, BorshSerialize};

use super::input::Input;
use super::link::Link;
use super::wire::Wire;
use super::{Shard, dial};
use crate::auth::acl::{CLUSTER, Operation, ResourceType};
use crate::auth::authorizer::Caller;
use crate::env::wait::race;
use crate::env::{Env, Stream};
use crate::guard::INNER_LISTENER;
use crate::metadata::Replica;
use crate::protocol::peer::{self, Hello, Protocol, Welcome};

/// Greets shard `to`, and waits for its welcome.
pub(super) async fn introduce<E: Env, S: Stream>(
    shard: &Shard<E>,
    wire: &Wire<S>,
    input: &mut Input<'_, E, S>,
    protocol: Protocol,
    to: Replica,
    detail: impl BorshSerialize + BorshDeserialize,
) -> Result<(), String> {
    let (cluster_id, from) = (shard.cluster_id.to_string(), shard.config.node_id);
    let hello = Hello { oldest_version: protocol.oldest_version, cluster_id, to: to.0, from, detail };
    hello.encode(protocol, dial::token_for(shard, to), &mut wire.output());
    let frame = wire.receive(input).await.ok_or("it is silent or has closed the connection: see its log")?;
    let (welcome, _) = peer::decode::<Welcome>(&frame.bytes).ok_or("it is not corelog")?;
    welcome.map(drop).map_err(|cause| format!("{:.500}", cause.escape_debug().to_string()))
}

/// Answers the greeting that `client` has sent, whose connection is now `wire`.
pub(super) fn welcome<E: Env, T: BorshSerialize + BorshDeserialize>(
    shard: &Shard<E>,
    client: &Link,
    wire: &Wire<impl Stream>,
    protocol: Protocol,
    frame: &[u8],
) -> Result<Hello<T>, String> {
    let judged = judge(shard, client, &wire.link, protocol, frame);
    let welcome: Welcome = judged.as_ref().map(|(version, _)| *version).map_err(String::clone);
    wire.send(&welcome);
    judged.map(|(_, hello)| hello)
}

/// Runs `serve`, and ends the connection if `client` is a node only by an ACL and loses that.
pub(super) async fn while_trusted<E: Env>(
    shard: &Shard<E>,
    client: &Link,
    wire: &Wire<impl Stream>,
    serve: impl Future,
) {
    let serve = async { drop(serve.await) };
    if !shard.config.security.has_authorizer || *client.listener == *INNER_LISTENER {
        return serve.await;
    }
    let watch = async {
        let version = || shard.mailbox.image().acls().version();
        while is_peer(shard, client) {
            let seen = version();
            shard.replicas.changed.wait_until(|| version() != seen).await;
        }
        shard.warn_of(client, format_args!("{} no longer has ClusterAction", client.principal()));
        wire.close();
        std::future::pending().await
    };
    race(watch, serve).await;
}

fn is_peer<E: Env>(shard: &Shard<E>, client: &Link) -> bool {
    let image = shard.mailbox.image();
    shard.guards.is_peer(&client.listener, &client.principal(), client.peer.ip(), Some(&image))
}

/// Nothing that a greeting claims counts before this.
pub(super) fn check_sender<E: Env>(shard: &Shard<E>, client: &Link, frame: &[u8]) -> Result<(), String> {
    let (listener, me) = (&*client.listener, shard.config.node_id);
    if listener == INNER_LISTENER {
        let is_own = frame.last_chunk::<32>().is_some_and(|token| shard.guards.is_inner_token(token));
        return is_own
            .then_some(())
            .ok_or_else(|| "this port is only for the broker's own shards".to_owned());
    }
    if listener != shard.config.cluster.inter_broker_listener {
        return Err(format!("listener {listener} is not the inter.broker.listener.name of broker {me}"));
    }
    if is_peer(shard, client) {
        return Ok(());
    }
    let principal = client.principal();
    let caller = Caller { principal: &principal, address: client.peer.ip() };
    shard.guards.audit.refusal(&caller, listener, Operation::ClusterAction, ResourceType::Cluster, CLUSTER);
    Err(format!(
        "{principal} is not a node: a node has the principal of broker {me}, is in super.users, or is allowed \
         ClusterAction"
    ))
}

fn judge<E: Env, T: BorshSerialize + BorshDeserialize>(
    shard: &Shard<E>,
    client: &Link,
    link: &Link,
    Protocol { oldest_version, newest_version, .. }: Protocol,
    frame: &[u8],
) -> Result<(i16, Hello<T>), String> {
    check_sender(shard, client, frame)?;
    let (newest, hello) = Hello::<T>::decode(frame).ok_or("the greeting cannot be read")?;
    let (version, oldest) = (newest.min(newest_version), hello.oldest_version);
    let (from, me) = (hello.from, shard.config.node_id);
    if version < oldest.max(oldest_version) {
        return Err(format!(
            "broker {from} speaks versions {oldest} to {newest}, and broker {me} {oldest_version} to \
             {newest_version}: upgrade the older one"
        ));
    }
    if *hello.cluster_id != *shard.cluster_id || hello.to != me {
        return Err(format!(
            "broker {from} wants broker {} of cluster {:.64?}, and has reached broker {me} of cluster {:?}: \
             check advertised.listeners",
            hello.to, hello.cluster_id, shard.cluster_id
        ));
    }
    let image = shard.mailbox.image();
    if image.broker(from).is_none() {
        return Err(format!("broker {me} does not know broker {from} yet"));
    }
    // One each way for every shard, and as many again that have yet to be found dead.
    let limit = 4 * image.brokers().map(|broker| usize::from(broker.shards)).sum::<usize>();
    if link.peers() > limit {
        return Err(format!("the shard of broker {me} has {limit} such connections already"));
    }
    Ok((version, hello))
}
