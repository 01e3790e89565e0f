//! How a connection between two shards begins, for replication and for the courier.

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::Shard;
use super::input::Input;
use super::link::Link;
use super::wire::Wire;
use crate::env::wait::race;
use crate::env::{Env, Stream};
use crate::metadata;
use crate::protocol::peer::{self, Hello, Protocol, Welcome};
use crate::types::BrokerId;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Gives up when `unwanted` completes.
pub(super) async fn connect<E: Env>(
    shard: &Shard<E>,
    to: metadata::Replica,
    unwanted: impl Future<Output = ()>,
) -> Result<E::Stream, String> {
    let (host, port) = address(shard, to).ok_or("it has no address")?;
    let connected = async {
        shard.env.connect(&host, port).await.map_err(|error| format!("{host:?}, port {port}: {error}"))
    };
    let gave_up = async {
        race(shard.env.sleep(CONNECT_TIMEOUT), unwanted).await;
        Err("it does not answer".to_owned())
    };
    race(connected, gave_up).await
}

fn address<E: Env>(shard: &Shard<E>, (broker, index): metadata::Replica) -> Option<(String, u16)> {
    // What a broker advertises may be out of its own reach, as in a container with mapped ports.
    if let Some(own) = shard.commons.address_of(index).filter(|_| broker == shard.config.node_id) {
        return Some((own.ip().to_string(), own.port()));
    }
    let image = shard.mailbox.image();
    let endpoint = image.broker(broker).and_then(|it| it.endpoint(&it.replication_listener))?;
    Some((endpoint.host.clone(), *endpoint.ports.get(usize::from(index.0))?))
}

/// Greets broker `to`, and waits for its welcome.
pub(super) async fn introduce<E: Env, S: Stream>(
    shard: &Shard<E>,
    wire: &Wire<S>,
    input: &mut Input<'_, E, S>,
    protocol: Protocol,
    to: BrokerId,
    detail: impl BorshSerialize + BorshDeserialize,
) -> Result<(), String> {
    let (cluster_id, from) = (shard.cluster_id.to_string(), shard.config.node_id);
    let hello = Hello { oldest_version: protocol.oldest_version, cluster_id, to, from, detail };
    hello.encode(protocol, &mut wire.output());
    let frame = wire.receive(input).await.ok_or("it has closed the connection or is silent")?;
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

fn judge<E: Env, T: BorshSerialize + BorshDeserialize>(
    shard: &Shard<E>,
    client: &Link,
    link: &Link,
    Protocol { oldest_version, newest_version, .. }: Protocol,
    frame: &[u8],
) -> Result<(i16, Hello<T>), String> {
    let (newest, hello) = Hello::<T>::decode(frame).ok_or("the greeting cannot be read")?;
    let (version, oldest) = (newest.min(newest_version), hello.oldest_version);
    let (from, me) = (hello.from, shard.config.node_id);
    if version < oldest.max(oldest_version) {
        return Err(format!(
            "broker {from} speaks versions {oldest} to {newest}, and broker {me} {oldest_version} to \
             {newest_version}: upgrade the older one"
        ));
    }
    if *client.listener != *shard.config.cluster.inter_broker_listener {
        return Err(format!(
            "listener {} is not the inter.broker.listener.name of broker {me}",
            client.listener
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
