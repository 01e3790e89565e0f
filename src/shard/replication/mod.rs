//! Copies records from a leader's shard straight to its followers' shards.
//!
//! A follower's shard has one connection to each shard that leads some of its partitions (`source`), and says on
//! it where each of its logs ends (`subscriptions`). That is a standing fetch: the leader sends batches as they
//! are appended, while it is still syncing them itself (`feed`), and the follower reports what it has made
//! durable. From those reports the leader moves its high watermark and proposes changes to the ISR (`isr`).

mod catch_up;
pub(super) mod feed;
mod intake;
mod isr;
mod meter;
mod source;
mod subscriptions;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join3, join5};

use super::Shard;
use super::link::Links;
use super::replica::Replica;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::metadata;
use crate::types::{BrokerEpoch, PartitionId};
use source::Source;

/// Each side sends something at least this often, and gives the other up after `SILENCE`.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(6);
/// The most that one partition sends in a turn, but for a single larger batch.
const MAX_STEP_BYTES: usize = 1 << 20;
/// How often a throttled copy looks at its rate while it waits.
const RATE_CHECK: Duration = Duration::from_millis(50);
/// How many partitions of one connection are loaded or cut at once.
const PARTITIONS_AT_ONCE: usize = 16;

pub(super) struct Replication {
    /// This process's broker epoch.
    run: BrokerEpoch,
    /// The connections to followers and leaders. They do not share the clients' memory, since clients wait for them.
    links: Rc<Links>,
    sources: RefCell<BTreeMap<metadata::Replica, Rc<Source>>>,
    /// The partitions with a new ISR to send to the controller.
    proposals: RefCell<BTreeSet<PartitionId>>,
    proposed: Signal,
    stopping: Cell<bool>,
}

impl Replication {
    pub(super) fn new(run: BrokerEpoch) -> Self {
        Self {
            run,
            links: Rc::new(Links::unlimited()),
            sources: RefCell::default(),
            proposals: RefCell::default(),
            proposed: Signal::default(),
            stopping: Cell::new(false),
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    /// Starts copying to the replica, if it is a follower.
    pub(super) fn follow(&self, replica: &Rc<Replica>) {
        if let Some((leader, _)) = replica.followed() {
            self.sources.borrow_mut().entry(leader).or_default().add(replica.term());
        }
    }

    /// Called before a replica's role changes.
    pub(super) fn unfollow(&self, replica: &Replica) {
        if let Some((leader, _)) = replica.followed()
            && let Some(source) = self.sources.borrow().get(&leader)
        {
            source.remove(replica.log.id());
        }
    }
}

impl<E: Env> Shard<E> {
    /// Leads and follows until `stop_replication`.
    pub(super) async fn replicate(self: &Rc<Self>) {
        let Replication { links, sources, .. } = &self.replication;
        let watch = race(links.reap(&self.env, SILENCE), async { _ = self.has_work(|| false).await });
        let handovers = join3(self.take_over(), self.hand_over(), self.remove_unwanted());
        join5(self.start_sources(), self.check_followers(), self.propose_isrs(), handovers, watch).await;
        links
            .changed
            .wait_until(|| links.len() == 0 && sources.borrow().values().all(|it| !it.is_running.get()))
            .await;
    }

    /// Nothing is appended to a follower after this.
    pub(super) fn stop_replication(&self) {
        let replication = &self.replication;
        replication.stopping.set(true);
        replication.links.close();
        replication.sources.borrow().values().for_each(|source| source.changed.notify());
        replication.proposed.notify();
        self.replicas.changed.notify();
    }

    async fn start_sources(self: &Rc<Self>) {
        let sources = &self.replication.sources;
        let idle = || {
            let sources = sources.borrow();
            sources
                .iter()
                .find(|(_, source)| !source.is_running.get())
                .map(|(&at, source)| (at, source.clone()))
        };
        while self.has_work(|| idle().is_some()).await {
            let (shard, (leader, source)) = (self.clone(), idle().expect("there is one"));
            source.is_running.set(true);
            self.env.spawn(async move {
                source.run(&shard, leader).await;
                shard.replication.sources.borrow_mut().remove(&leader);
                shard.replication.links.changed.notify();
            });
        }
    }
}
