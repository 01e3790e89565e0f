//! Carries the control messages of transactions between shards, of one broker or of two. The only records
//! that travel here are the `loans` for a repair.
//!
//! A partition's leader asks a coordinator to `enlist` the partition, and a coordinator sends `markers` to the
//! leaders. Each is a call to a `peer`, which the other shard's `callee` answers. A shard's calls to itself take the
//! same way without a connection, so every call is safe to drop.

mod callee;
mod enlist;
mod loans;
mod markers;
mod peer;
mod producers;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::Shard;
use super::link::{Link, Links};
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::metadata::Replica;
pub(super) use crate::protocol::courier::Enlistment;
use crate::protocol::courier::{Answer, Call, MAX_LOAN_BYTES};
pub(super) use callee::serve;
pub(super) use enlist::Admission;
pub(super) use markers::committed;
use peer::Peer;

/// A connection without calls is closed after this long.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// More are split among several calls.
const MAX_PARTITIONS_PER_CALL: usize = 512;

pub(super) struct Courier {
    /// Those of `peers` and `callers`. They do not share the clients' memory, since clients wait for them.
    links: Rc<Links>,
    peers: RefCell<BTreeMap<Replica, Rc<Peer>>>,
    /// The peers that have no task yet.
    unstarted: RefCell<Vec<Rc<Peer>>>,
    added: Signal,
    /// The newest connection from each shard.
    callers: RefCell<BTreeMap<Replica, Rc<Link>>>,
    quiet_until: Cell<Duration>,
}

impl Default for Courier {
    fn default() -> Self {
        Self {
            links: Rc::new(Links::unlimited()),
            peers: RefCell::default(),
            unstarted: RefCell::default(),
            added: Signal::default(),
            callers: RefCell::default(),
            quiet_until: Cell::default(),
        }
    }
}

impl Courier {
    /// Fails this shard's calls, now and from now on, and takes no more from others.
    pub(super) fn stop(&self) {
        self.links.close();
    }
}

/// About what a call holds on either side until it is answered.
fn cost_bytes(call: &Call) -> usize {
    1024 + match call {
        Call::Enlist(Enlistment { transactional_id, partitions, .. }) => {
            transactional_id.len() + partitions.iter().map(|(topic, _)| topic.len() + 64).sum::<usize>()
        }
        Call::Mark { partitions, .. } => partitions.len() * 128,
        Call::ListProducers(_) => 0,
        Call::Lend(..) => MAX_LOAN_BYTES,
    }
}

fn from_code(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

fn to_code(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

impl<E: Env> Shard<E> {
    /// `None` if the shard cannot be reached or does not answer in time. It may then have acted, or not.
    async fn call(&self, to: Replica, call: Call) -> Option<Answer> {
        let courier = &self.courier;
        if courier.links.is_closed() {
            return None;
        }
        let known = courier.peers.borrow().get(&to).filter(|peer| peer.is_open()).cloned();
        let peer = known.unwrap_or_else(|| {
            let peer = Rc::new(Peer::new(self, to));
            courier.peers.borrow_mut().insert(to, peer.clone());
            courier.unstarted.borrow_mut().push(peer.clone());
            courier.added.notify();
            peer
        });
        peer.call(&self.env, call).await
    }

    /// Returns after `Courier::stop`, once no call is being answered.
    pub(super) async fn run_courier(self: &Rc<Self>) {
        let Courier { links, peers, unstarted, added, .. } = &self.courier;
        let start = async {
            loop {
                let (shard, peer) = (self.clone(), added.wait_for(|| unstarted.borrow_mut().pop()).await);
                self.env.spawn(async move { peer.run(&shard).await });
            }
        };
        // A machine that has died closes no connection, and its calls would wait for their timeout.
        let watch = async {
            loop {
                let seen = self.replicas.changes();
                self.replicas.changed.wait_until(|| self.replicas.changes() != seen).await;
                let image = self.mailbox.image();
                peers.borrow().values().for_each(|peer| peer.end_if_outdated(&image));
                peers.borrow_mut().retain(|_, peer| peer.is_open());
            }
        };
        let ended = links.changed.wait_until(|| links.is_closed() && links.len() == 0);
        race(race(ended, links.reap(&self.env, MAX_IDLE)), race(start, watch)).await;
    }
}
