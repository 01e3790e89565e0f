//! The controller, on a model of Raft: one agreed image, reached over links that lose, delay and double.
//!
//! It has a machine of its own only so that a broker can be cut off from it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::cluster::Cluster;
use super::node::Node;
use super::scenario::{SESSION_TIMEOUT, Scenario};
use crate::config::BrokerConfig;
use crate::controller::{self, Command, Reply, Sessions};
use crate::env::sim::Sim;
use crate::env::wait::Signal;
use crate::env::{Clock, Env};
use crate::metadata::Image;
use crate::types::{BrokerEpoch, BrokerId, TopicId};

pub(super) struct Quorum {
    pub(super) sim: Sim,
    config: BrokerConfig,
    image: RefCell<Rc<Image>>,
    /// `None` while there is no controller.
    sessions: RefCell<Option<Sessions>>,
    pub(super) changed: Signal,
    pub(super) topic_deleted: Signal,
}

/// A reply, and the version of the image that shows its change.
type Answer = (Reply, u64);

impl Quorum {
    pub(super) fn new(sim: &Sim, scenario: &Scenario) -> Self {
        Self {
            sim: sim.add_machine("quorum"),
            config: scenario.config(BrokerId(0), 1),
            image: RefCell::default(),
            sessions: RefCell::default(),
            changed: Signal::default(),
            topic_deleted: Signal::default(),
        }
    }

    pub(super) fn image(&self) -> Rc<Image> {
        self.image.borrow().clone()
    }

    fn now_ms(&self) -> i64 {
        self.sim.now().as_millis() as i64
    }

    pub(super) fn hears(&self, node: &Node) -> bool {
        self.sessions.borrow().is_some() && node.sim.reaches(&self.sim)
    }

    pub(super) fn is_heard_by(&self, node: &Node) -> bool {
        self.sessions.borrow().is_some() && self.sim.reaches(&node.sim)
    }

    pub(super) fn heartbeat(&self, node: &Node, epoch: BrokerEpoch, is_serving: bool) {
        if let Some(sessions) = self.sessions.borrow_mut().as_mut().filter(|_| node.sim.reaches(&self.sim)) {
            sessions.heartbeat(&self.image(), node.id, epoch, is_serving, self.now_ms());
        }
    }

    pub(super) fn hang_up(&self, node: &Node, epoch: BrokerEpoch) {
        if let Some(sessions) = self.sessions.borrow_mut().as_mut().filter(|_| node.sim.reaches(&self.sim)) {
            sessions.disconnected(node.id, epoch, self.now_ms());
        }
    }
}

impl Cluster {
    pub(super) fn start_quorum(self: &Rc<Self>) {
        self.set_quorum_down(false);
        let cluster = self.clone();
        self.quorum.sim.spawn_client(async move {
            let quorum = &cluster.quorum;
            loop {
                quorum.sim.sleep(Duration::from_millis(Sessions::TICK_MS as u64)).await;
                let due = quorum
                    .sessions
                    .borrow_mut()
                    .as_mut()
                    .map(|all| all.due(&quorum.image(), quorum.now_ms()));
                due.into_iter().flatten().for_each(|command| drop(cluster.decide(command)));
            }
        });
    }

    /// The controller that comes up is a new one, which may take any broker for its predecessor.
    pub(super) fn set_quorum_down(&self, is_down: bool) {
        let (quorum, timeout_ms) = (&self.quorum, SESSION_TIMEOUT.as_millis() as i64);
        let ex_leader = self.sim.one_in(2).then(|| self.any_node().id);
        quorum.sessions.replace(
            (!is_down).then(|| Sessions::new(&quorum.image(), timeout_ms, ex_leader, quorum.now_ms())),
        );
    }

    /// Decides and commits at once.
    pub(super) fn decide(&self, command: Command) -> Reply {
        let (quorum, before) = (&self.quorum, self.quorum.image());
        match &command {
            Command::Register { registration, clean_stop } => {
                let (id, shards) = (registration.id, registration.shards);
                self.trace(format_args!(
                    "COMMAND: register {id} with {shards} shards, clean stop {clean_stop:?}"
                ));
            }
            command => self.trace(format_args!("COMMAND: {command:?}")),
        }
        let mut random_id =
            || TopicId((u128::from(self.sim.random()) << 64 | u128::from(self.sim.random())).to_be_bytes());
        let decision = controller::decide(&before, &quorum.config, command, &mut random_id);
        if !decision.records.is_empty() {
            quorum.image.replace(Rc::new(decision.image));
            self.check_metadata(&before);
            quorum.changed.notify();
            if quorum.image().topics().len() < before.topics().len() {
                quorum.topic_deleted.notify();
            }
            if self.sim.one_in(4) {
                self.stir();
            }
        }
        decision.reply
    }

    fn has_mishap(&self) -> bool {
        !self.is_healed() && self.sim.one_in(self.scenario.mishap_one_in)
    }

    /// How long a command, a reply or an image is on its way.
    pub(super) fn control_delay(&self) -> Duration {
        self.pick_ms(0..if self.has_mishap() { 2000 } else { self.sim.choose(&[2, 2, 30]) })
    }

    /// It never completes if the command or its reply is lost. The command can outlive its sender.
    pub(super) async fn ask(self: &Rc<Self>, node: &Node, command: Command) -> Answer {
        let outcome = Rc::new((Cell::new(None), Signal::default()));
        let copies = if self.quorum.hears(node) && !self.has_mishap() {
            1 + usize::from(self.has_mishap())
        } else {
            0
        };
        for _ in 0..copies {
            let (cluster, command, outcome, id) = (self.clone(), command.clone(), outcome.clone(), node.id);
            self.quorum.sim.spawn_client(async move {
                cluster.sim.sleep(cluster.control_delay()).await;
                if cluster.quorum.sessions.borrow().is_none() || cluster.is_superseded(&command) {
                    return;
                }
                let answer = (cluster.decide(command), cluster.quorum.image().version());
                cluster.sim.sleep(cluster.control_delay()).await;
                if cluster.quorum.is_heard_by(cluster.node(id)) && !cluster.has_mishap() {
                    outcome.0.set(Some(answer));
                    outcome.1.notify();
                }
            });
        }
        outcome.1.wait_for(|| outcome.0.take()).await
    }

    /// The real controller refuses to register a process in the place of one whose session is alive.
    fn is_superseded(&self, command: &Command) -> bool {
        let Command::Register { registration, .. } = command else { return false };
        self.quorum
            .image()
            .broker(registration.id)
            .is_some_and(|known| known.incarnation > registration.incarnation)
    }
}
