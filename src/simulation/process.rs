//! What a broker's process does. This stands in for `node` and for a broker's side of `quorum`.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::task::AtomicWaker;
use kafka_protocol::ResponseError;

use super::cluster::Cluster;
use super::faults::Moment;
use super::node::{Node, Phase, Process};
use super::scenario::{HEARTBEAT_INTERVAL, MAX_SHARDS};
use super::wire::within;
use crate::controller::{Command, Refusal, Reply};
use crate::env::sim::Sim;
use crate::env::wait::{Signal, race};
use crate::env::{Clock, Disk, Env};
use crate::guard::Guards;
use crate::log::{self, Store};
use crate::mailbox::{self, Bell, ControlEnd, Mailbox};
use crate::metadata::{BrokerState, Endpoint, Image, Registration};
use crate::shard::{Broker, Budget, Commons, Shard};
use crate::types::{BrokerEpoch, BrokerId, Durability, PartitionId, ShardIndex};

pub(super) const FIRST_PORT: u16 = 9092;
const LISTENER: &str = "PLAINTEXT";
const CALL_TIMEOUT: Duration = Duration::from_millis(1000);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Doorbell(AtomicBool, AtomicWaker);

/// A process, as its own tasks see it.
#[derive(Clone)]
struct Run {
    cluster: Rc<Cluster>,
    id: BrokerId,
    process: Rc<Process>,
}

impl Cluster {
    pub(super) fn start(self: &Rc<Self>, node: &Node) {
        if node.shards.get() == 0 || self.sim.one_in(3) {
            node.shards.set(self.sim.pick(1..=MAX_SHARDS) as u16);
        }
        self.launch(node);
    }

    /// With as many shards as the node says.
    pub(super) fn launch(self: &Rc<Self>, node: &Node) {
        node.starts.update(|starts| starts + 1);
        let process = Rc::new(Process::new(node.starts.get()));
        assert!(node.process.replace(Some(process.clone())).is_none(), "a machine runs one broker");
        self.trace(format_args!("START of {}", node.host));
        node.sim.power_on();
        node.set_disk_room(None);
        node.sim.spawn_client(Run { cluster: self.clone(), id: node.id, process }.main());
    }

    /// The controller sees the connection of a killed broker close.
    pub(super) fn kill(&self, node: &Node) {
        node.kill();
        self.quorum.image().standing(node.id).inspect(|&(epoch, _)| self.quorum.hang_up(node, epoch));
    }
}

impl Run {
    fn node(&self) -> &Node {
        self.cluster.node(self.id)
    }

    async fn main(self) {
        let (node, process) = (self.node(), &self.process);
        let listeners =
            Vec::from_iter((0..node.shards.get()).map(|shard| node.sim.listen(FIRST_PORT + shard)));
        let doorbells = Vec::from_iter(listeners.iter().map(|_| Arc::<Doorbell>::default()));
        let bell = |doorbell: Arc<Doorbell>| -> Bell {
            Box::new(move || {
                doorbell.0.store(true, Ordering::Relaxed);
                doorbell.1.wake();
            })
        };
        let (control, mailboxes) = mailbox::with_bells(doorbells.iter().cloned().map(bell).collect());
        let control = Rc::new(RefCell::new(control));
        node.sim.spawn(self.clone().follow_metadata(control.clone()));
        node.sim.spawn(self.clone().forward_commands(control));
        let epoch = self.register().await;
        node.clean_stop.set(None);
        node.sim.spawn(self.clone().send_heartbeats(epoch));

        self.cluster.meet(Moment::Recovery, node.id);
        let commons = self.recover(&mailboxes[0].image()).await;
        let serve = async |(index, ((mailbox, doorbell), listener))| {
            let shard = self.open_shard(ShardIndex(index), mailbox, doorbell, commons.clone()).await;
            let (ended, process) = (Rc::new((Cell::new(false), Signal::default())), process.clone());
            let outcome = ended.clone();
            node.sim.spawn(async move {
                let served =
                    shard.serve(vec![(LISTENER.into(), listener)], process.reached(Phase::Stopping)).await;
                assert!(
                    matches!(served, Ok(()) | Err(log::Error::Exhausted(_))),
                    "a shard fails: {served:?}"
                );
                process.has_failed.update(|has_failed| has_failed || served.is_err());
                outcome.0.set(true);
                outcome.1.notify();
            });
            ended.1.wait_until(|| ended.0.get()).await;
        };
        let leave = async {
            process.reached(Phase::Leaving).await;
            self.call(Command::SetBrokerState { broker: node.id, epoch, state: BrokerState::Stopping }).await;
            process.advance(Phase::Stopping);
        };
        join(join_all((0..).zip(mailboxes.into_iter().zip(doorbells).zip(listeners)).map(serve)), leave)
            .await;
        node.clean_stop.set(Some(epoch).filter(|_| !process.has_failed.get()));
        process.advance(Phase::Ended);
    }

    async fn register(&self) -> BrokerEpoch {
        let (node, scenario) = (self.node(), &self.cluster.scenario);
        let ports = (0..node.shards.get()).map(|shard| FIRST_PORT + shard).collect();
        let registration = Registration {
            id: node.id,
            rack: None,
            shards: node.shards.get(),
            endpoints: vec![Endpoint { listener: LISTENER.into(), host: node.host.clone(), ports }],
            incarnation: self.process.incarnation,
            directories: vec![format!("disk{}", node.wipes.get())],
            synced: scenario.durability == Durability::Sync,
            replication_listener: LISTENER.into(),
        };
        let command = Command::Register { registration, clean_stop: node.clean_stop.get() };
        loop {
            if let Reply::Registered(epoch) = self.call(command.clone()).await {
                return epoch;
            }
        }
    }

    /// As `node::shard_thread` does it.
    async fn recover(&self, image: &Image) -> Arc<Commons> {
        let (sim, scenario) = (&self.node().sim, &self.cluster.scenario);
        let deleted = Vec::from_iter(image.deleted_topics());
        let (exists, mut found) = (|id: PartitionId| !deleted.contains(&id.topic), Vec::new());
        for (place, root) in scenario.roots().into_iter().enumerate() {
            sim.create_dir(&root).await.unwrap();
            sim.sync_dir(Sim::root()).await.unwrap();
            let (options, journals) =
                (scenario.options(root.clone()), log::survey(sim, &root).await.unwrap().journals);
            let replays =
                join_all(journals.iter().map(|journal| log::recover(sim, &options, journal, &exists)));
            replays.await.into_iter().for_each(|replayed| replayed.expect("recovery succeeds"));
            found.extend(log::survey(sim, &root).await.unwrap().partitions.into_iter().map(|id| (id, place)));
        }
        found.sort_unstable();
        let twice = found.windows(2).find(|pair| pair[0].0 == pair[1].0 && exists(pair[0].0));
        assert_eq!(
            twice, None,
            "a partition is in two data directories, and the broker would refuse to start"
        );
        Arc::new(Commons::new(scenario.directories, found))
    }

    async fn open_shard(
        &self,
        index: ShardIndex,
        mailbox: Mailbox,
        doorbell: Arc<Doorbell>,
        commons: Arc<Commons>,
    ) -> Rc<Shard<Sim>> {
        let (node, scenario) = (self.node(), &self.cluster.scenario);
        let (config, mut stores) = (scenario.config(node.id, node.shards.get()), Vec::new());
        for root in scenario.roots() {
            stores.push(Store::start(node.sim.clone(), scenario.options(root), index).await.unwrap());
        }
        let (budget, log_dirs) = (Budget::new(&config, 100_000), scenario.roots().into());
        let (config, guards) = (Arc::new(config), Guards::open());
        let broker = Broker { config, cluster_id: "simulated".into(), log_dirs, budget, guards };
        let shard = Shard::new(node.sim.clone(), broker, index, mailbox, commons, stores);
        self.process.shards.borrow_mut().push((index, shard.clone()));
        self.process.changed.notify();
        let (postman, sim) = (shard.clone(), node.sim.clone());
        node.sim.spawn(async move {
            loop {
                poll_fn(|cx| {
                    doorbell.1.register(cx.waker());
                    if doorbell.0.swap(false, Ordering::Relaxed) { Poll::Ready(()) } else { Poll::Pending }
                })
                .await;
                // A busy shard is late for its mail.
                if sim.one_in(8) {
                    sim.sleep(Duration::from_micros(sim.pick(..5000) as u64)).await;
                }
                postman.collect_mail();
            }
        });
        shard
    }

    /// Keeps the promises of `Mailbox::call`.
    async fn call(&self, command: Command) -> Reply {
        let answered = async {
            let (reply, version) = self.cluster.ask(self.node(), command).await;
            self.process.changed.wait_until(|| self.process.image_version() >= version).await;
            Some(reply)
        };
        let reply = within(&self.node().sim, CALL_TIMEOUT, answered).await;
        reply.unwrap_or_else(|| {
            Reply::Refused(Refusal::new(ResponseError::RequestTimedOut, "There is no quorum."))
        })
    }

    async fn forward_commands(self, control: Rc<RefCell<ControlEnd>>) {
        loop {
            // Receiving is safe to drop, so the borrow need not last while it waits.
            let receive = poll_fn(|cx| std::pin::pin!(control.borrow_mut().receive(usize::MAX)).poll(cx));
            let commands = receive.await;
            if commands.is_empty() {
                return;
            }
            for (command, caller) in commands {
                let (run, control) = (self.clone(), control.clone());
                self.node().sim.spawn(async move {
                    let reply = run.call(command).await;
                    control.borrow().reply(caller, reply);
                });
            }
        }
    }

    /// Images come late, and those that were agreed meanwhile are skipped.
    async fn follow_metadata(self, control: Rc<RefCell<ControlEnd>>) {
        let (node, quorum, process) = (self.node(), &self.cluster.quorum, &self.process);
        loop {
            quorum.changed.wait_until(|| quorum.image().version() > process.image_version()).await;
            while !quorum.is_heard_by(node) {
                node.sim.sleep(RETRY).await;
            }
            let image = quorum.image();
            node.sim.sleep(self.cluster.control_delay()).await;
            self.cluster.trace(format_args!("{} has image {}", node.host, image.version()));
            let shard_now =
                |id: &PartitionId| image.topic_by_id(id.topic)?.partition(id.index)?.shard_on(node.id);
            let mut has_lost = false;
            process.for_each_replica(|shard, replica| has_lost |= shard_now(&replica.id()) != Some(shard));
            if has_lost {
                self.cluster.meet(Moment::Release, node.id);
            }
            process.image_version.set(image.version());
            control.borrow().publish((*image).clone());
            process.changed.notify();
        }
    }

    async fn send_heartbeats(self, epoch: BrokerEpoch) {
        let (node, process) = (self.node(), &self.process);
        let has_shards = || node.is_serving();
        loop {
            let had_shards = has_shards();
            self.cluster.quorum.heartbeat(node, epoch, had_shards && process.phase.get() == Phase::Running);
            race(
                node.sim.sleep(HEARTBEAT_INTERVAL),
                process.changed.wait_until(|| has_shards() != had_shards),
            )
            .await;
        }
    }
}
