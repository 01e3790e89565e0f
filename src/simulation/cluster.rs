//! One seed's world, and its course: set up, run clients under faults, heal, and audit.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;

use super::faults::Moment;
use super::invariants::Watch;
use super::ledger::Ledger;
use super::node::Node;
use super::quorum::Quorum;
use super::scenario::Scenario;
use super::verdicts::Verdicts;
use super::{admin, audit, faults, trace};
use crate::env::Clock;
use crate::env::sim::Sim;
use crate::env::wait::{Signal, race};
use crate::types::{BrokerId, PartitionId};

/// How often each notable thing has happened.
pub(super) type Coverage = BTreeMap<&'static str, u64>;

pub(super) struct Cluster {
    /// The clients' machine.
    pub(super) sim: Sim,
    pub(super) scenario: Scenario,
    /// Broker 1 comes first.
    pub(super) nodes: Vec<Node>,
    pub(super) quorum: Quorum,
    pub(super) watch: Watch,
    pub(super) ledgers: RefCell<BTreeMap<PartitionId, Ledger>>,
    pub(super) verdicts: Verdicts,
    /// How many clients are at work.
    pub(super) writers: Cell<usize>,
    pub(super) readers: Cell<usize>,
    pub(super) moments: RefCell<Vec<(Duration, Moment, BrokerId)>>,
    pub(super) moment_met: Signal,
    is_healed: Cell<bool>,
    stirs: Cell<u64>,
    stirred: Signal,
    coverage: RefCell<Coverage>,
}

/// Panics if the cluster breaks a promise.
pub(super) fn run(seed: u64) -> Coverage {
    let sim = Sim::new(seed);
    let cluster = Cluster::new(&sim, Scenario::draw(&sim));
    cluster.trace(format_args!("{:?}", cluster.scenario));
    sim.run_watched(cluster.live(), |machine| {
        if let Some(node) = cluster.nodes.iter().find(|node| node.sim.id() == machine) {
            trace::claim_log(sim.now(), &node.host);
            cluster.check_node(node);
        }
    });
    cluster.nodes.iter().for_each(Node::kill);
    cluster.quorum.sim.kill();
    sim.kill();
    let coverage = Rc::into_inner(cluster).expect("every task has ended").coverage.take();
    assert!(sim.is_last_handle(), "something that a broker made refers to itself, and is never freed");
    coverage
}

impl Cluster {
    pub(super) fn new(sim: &Sim, scenario: Scenario) -> Rc<Self> {
        Rc::new(Self {
            nodes: (1..=scenario.brokers).map(|id| Node::new(sim, BrokerId(id as i32))).collect(),
            quorum: Quorum::new(sim, &scenario),
            watch: Watch::default(),
            ledgers: RefCell::default(),
            verdicts: Verdicts::default(),
            writers: Cell::new(0),
            readers: Cell::new(0),
            moments: RefCell::default(),
            moment_met: Signal::default(),
            is_healed: Cell::new(false),
            stirs: Cell::new(0),
            stirred: Signal::default(),
            coverage: RefCell::default(),
            sim: sim.clone(),
            scenario,
        })
    }

    async fn live(self: &Rc<Self>) {
        self.start_quorum();
        self.nodes.iter().for_each(|node| self.start(node));
        self.quorum
            .changed
            .wait_until(|| self.nodes.iter().all(|node| self.quorum.image().is_live(node.id)))
            .await;
        admin::create_first_topics(self);
        join(faults::inflict(self), admin::meddle(self)).await;
        self.trace(format_args!("HEALED"));
        self.is_healed.set(true);
        self.stir();
        audit::audit(self).await;
        self.verdicts.tally(|what| self.count(what));
    }

    pub(super) fn node(&self, id: BrokerId) -> &Node {
        &self.nodes[id.0 as usize - 1]
    }

    pub(super) fn any_node(&self) -> &Node {
        &self.nodes[self.sim.pick(..self.nodes.len())]
    }

    pub(super) fn ledger(&self, id: PartitionId) -> RefMut<'_, Ledger> {
        RefMut::map(self.ledgers.borrow_mut(), |ledgers| {
            ledgers.get_mut(&id).expect("the partition was created")
        })
    }

    pub(super) fn trace(&self, line: Arguments<'_>) {
        trace::add(self.sim.now(), line);
    }

    pub(super) fn count(&self, what: &'static str) {
        *self.coverage.borrow_mut().entry(what).or_default() += 1;
    }

    pub(super) fn meet(&self, moment: Moment, broker: BrokerId) {
        self.moments.borrow_mut().push((self.sim.now(), moment, broker));
        self.moment_met.notify();
    }

    pub(super) fn pick_ms(&self, range_ms: Range<usize>) -> Duration {
        Duration::from_micros(self.sim.pick(range_ms.start * 1000..range_ms.end * 1000) as u64)
    }

    pub(super) fn is_healed(&self) -> bool {
        self.is_healed.get()
    }

    /// Runs a client, which the consumers and the audit wait for.
    pub(super) fn add_writer(self: &Rc<Self>, client: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let cluster = self.clone();
        self.writers.update(|count| count + 1);
        self.sim.spawn_client(async move {
            client(&cluster).await;
            cluster.writers.update(|count| count - 1);
        });
    }

    pub(super) fn are_producers_done(&self) -> bool {
        self.is_healed() && self.writers.get() == 0
    }

    /// Sets the clients to work, so that what comes next meets requests in flight.
    pub(super) fn stir(&self) {
        self.stirs.update(|stirs| stirs + 1);
        self.stirred.notify();
    }

    /// A client's pause between requests. Gives whether the faults have ended, which a tired client waits for.
    pub(super) async fn rest(&self, is_tired: bool) -> bool {
        let stirs = self.stirs.get();
        if is_tired {
            self.stirred.wait_until(|| self.is_healed()).await;
        } else {
            let stirred = self.stirred.wait_until(|| self.is_healed() || self.stirs.get() > stirs);
            race(stirred, self.sim.sleep(self.pick_ms(0..3000))).await;
            self.sim.sleep(self.pick_ms(0..2)).await;
        }
        self.is_healed()
    }

    pub(super) async fn back_off(&self) {
        self.sim.sleep(self.pick_ms(0..self.sim.choose(&[5, 300, 600]))).await;
    }
}
