//! The shard of another broker that leads some of this shard's partitions, and the connection to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;

use super::subscriptions::Subscriptions;
use super::wire::Wire;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::metadata;
use crate::protocol::replication::{self, Hello, OLDEST_VERSION, Welcome};
use crate::shard::Shard;
use crate::shard::replica::Term;
use crate::types::PartitionId;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// A leader that has died is replaced sooner than this, and needs no warning.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Source {
    followers: RefCell<BTreeMap<PartitionId, Term>>,
    /// Those that have not been subscribed on the current connection.
    fresh: RefCell<BTreeMap<PartitionId, Term>>,
    pub(super) changed: Signal,
    pub(super) is_running: Cell<bool>,
}

impl Source {
    pub(super) fn add(&self, term: Term) {
        let id = term.replica.log.id();
        self.followers.borrow_mut().insert(id, term.clone());
        self.fresh.borrow_mut().insert(id, term);
        self.changed.notify();
    }

    pub(super) fn remove(&self, id: PartitionId) {
        self.followers.borrow_mut().remove(&id);
        self.fresh.borrow_mut().remove(&id);
        self.changed.notify();
    }

    pub(super) fn take_fresh(&self) -> Option<Term> {
        self.fresh.borrow_mut().pop_first().map(|(_, term)| term)
    }

    /// Copies from `leader` until it leads nothing of this shard's, or replication stops.
    pub(super) async fn run<E: Env>(&self, shard: &Shard<E>, leader: metadata::Replica) {
        let env = &shard.env;
        let is_over = || shard.replication.is_stopping() || self.followers.borrow().is_empty();
        let (mut retry, mut quiet_until) = (FIRST_RETRY, env.now() + WARNING_INTERVAL);
        while !is_over() {
            let gave_up = async {
                race(env.sleep(CONNECT_TIMEOUT), self.changed.wait_until(is_over)).await;
                Err("it does not answer".to_owned())
            };
            let outcome = match race(connect(shard, leader), gave_up).await {
                Ok(stream) => self.copy(shard, leader, &Wire::new(shard, stream), is_over).await,
                Err(cause) => Err(cause),
            };
            match outcome {
                Ok(()) => (retry, quiet_until) = (FIRST_RETRY, env.now() + WARNING_INTERVAL),
                Err(cause) if env.now() >= quiet_until && !is_over() => {
                    quiet_until = env.now() + WARNING_INTERVAL;
                    tracing::warn!(
                        "cannot replicate from shard {} of broker {}: {cause}",
                        leader.1,
                        leader.0
                    );
                }
                Err(_) => {}
            }
            race(env.sleep(retry), self.changed.wait_until(is_over)).await;
            retry = (2 * retry).min(LONGEST_RETRY);
        }
    }

    /// Fails if the leader does not take the connection.
    async fn copy<E: Env>(
        &self,
        shard: &Shard<E>,
        leader: metadata::Replica,
        wire: &Wire<E::Stream>,
        is_over: impl Fn() -> bool,
    ) -> Result<(), String> {
        let hello = Hello {
            oldest_version: OLDEST_VERSION,
            cluster_id: shard.cluster_id.to_string(),
            leader: leader.0,
            follower: shard.config.node_id,
            run: shard.replication.run,
        };
        hello.encode(&mut wire.output());
        let copy = async {
            // The leader's limit on a batch need not be this broker's.
            let mut input = wire.input(shard, i32::MAX as usize, BytesMut::new());
            let frame = wire.receive(&mut input).await.ok_or("it has closed the connection or is silent")?;
            let (welcome, _) = replication::decode::<Welcome>(&frame.bytes).ok_or("it is not corelog")?;
            welcome.map_err(|cause| format!("{:.500}", cause.escape_debug().to_string()))?;
            self.fresh.replace(self.followers.borrow().clone());
            Subscriptions::new(shard, self, wire).run(input).await;
            Ok(())
        };
        let close = async {
            self.changed.wait_until(is_over).await;
            wire.close();
            std::future::pending().await
        };
        wire.drive(race(copy, close)).await
    }
}

async fn connect<E: Env>(shard: &Shard<E>, (broker, index): metadata::Replica) -> Result<E::Stream, String> {
    let address = || {
        let image = shard.mailbox.image();
        let endpoint = image.broker(broker).and_then(|it| it.endpoint(&it.replication_listener))?;
        Some((endpoint.host.clone(), *endpoint.ports.get(usize::from(index.0))?))
    };
    let (host, port) = address().ok_or("it has no address")?;
    shard.env.connect(&host, port).await.map_err(|error| format!("{host:?}, port {port}: {error}"))
}
