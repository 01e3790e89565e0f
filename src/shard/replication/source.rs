//! The shard of another broker that leads some of this shard's partitions, and the connection to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;

use super::subscriptions::Subscriptions;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::metadata;
use crate::protocol::replication::PROTOCOL;
use crate::shard::replica::Term;
use crate::shard::wire::Wire;
use crate::shard::{Shard, dial, greeting};
use crate::types::PartitionId;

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
            let outcome = match dial::connect(shard, leader, self.changed.wait_until(is_over)).await {
                Ok(stream) => {
                    let wire = Wire::new(shard.replication.links.add_shard(env.now()), stream);
                    self.copy(shard, leader, &wire, is_over).await
                }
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
        wire: &Wire<dial::Dialled<E>>,
        is_over: impl Fn() -> bool,
    ) -> Result<(), String> {
        let copy = async {
            // The leader's limit on a batch need not be this broker's.
            let mut input = wire.input(shard, i32::MAX as usize, BytesMut::new());
            greeting::introduce(shard, wire, &mut input, PROTOCOL, leader, shard.replication.run).await?;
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
