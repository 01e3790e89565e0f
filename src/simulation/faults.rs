//! What goes wrong, and its repair. A fault lasts a while, so several overlap.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::cluster::Cluster;
use super::node::{Harm, Node};
use super::scenario::Losses;
use super::wire::within;
use crate::env::Clock;
use crate::env::sim::Sim;
use crate::env::wait::race;
use crate::types::Durability;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    PowerCut,
    Wipe,
    Stop,
    Pause,
    Isolate,
    CutFromQuorum,
    CutFromPeer,
    Lag,
    Stall,
    SlowDisk,
    FullDisk,
    Reset,
    ClockJump,
    QuorumOutage,
    Blackout,
}

use Fault::*;

/// What a broker has just begun.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    Recovery,
    /// The log is as long as it was, but takes no more.
    BeforeCut,
    Cut,
    /// Of a replica, to another shard or for good.
    Release,
    /// It has appended the record.
    Prepare,
    Marker,
}

const FAULTS: &[Fault] = &[
    Kill,
    Kill,
    Kill,
    PowerCut,
    PowerCut,
    PowerCut,
    Wipe,
    Stop,
    Stop,
    Pause,
    Pause,
    Isolate,
    CutFromQuorum,
    CutFromQuorum,
    CutFromPeer,
    CutFromPeer,
    Lag,
    Stall,
    SlowDisk,
    SlowDisk,
    SlowDisk,
    FullDisk,
    Reset,
    ClockJump,
    QuorumOutage,
    Blackout,
];

/// Completes when every fault has come and gone.
pub(super) async fn inflict(cluster: &Rc<Cluster>) {
    let (sim, start) = (&cluster.sim, Cell::new(cluster.sim.now()));
    let one = async |_| {
        start.set(start.get() + cluster.pick_ms(0..sim.choose(&[20, 300, 1000])));
        sim.sleep_until(start.get()).await;
        if sim.one_in(4) {
            return ambush(cluster).await;
        }
        if sim.one_in(3) {
            // The moments after a change of leaders or replicas are the delicate ones.
            let version = cluster.quorum.image().version();
            let changed = cluster.quorum.changed.wait_until(|| cluster.quorum.image().version() > version);
            race(changed, sim.sleep(cluster.pick_ms(0..1000))).await;
        }
        cluster.stir();
        sim.sleep(cluster.pick_ms(0..sim.choose(&[2, 4, 30]))).await;
        suffer(cluster, sim.choose(FAULTS), victim(cluster)).await;
    };
    join_all((0..cluster.scenario.faults).map(one)).await;
}

/// Brings a broker down while it is in the middle of rearranging its files, or of ending a transaction.
async fn ambush(cluster: &Rc<Cluster>) {
    let sim = &cluster.sim;
    let is_at_transaction = cluster.scenario.transactors > 0 && sim.one_in(2);
    let moment = if is_at_transaction {
        cluster.stir();
        sim.choose(&[Moment::Prepare, Moment::Marker])
    } else {
        sim.choose(&[Moment::Recovery, Moment::BeforeCut, Moment::Cut, Moment::Cut, Moment::Release])
    };
    let met = || {
        cluster
            .moments
            .borrow()
            .iter()
            .rev()
            .take_while(|met| met.0 == sim.now())
            .find(|met| met.1 == moment)
            .map(|met| met.2)
    };
    let caught = async { Some(cluster.moment_met.wait_for(met).await) };
    let Some(broker) = within(sim, Duration::from_secs(3), caught).await else { return };
    cluster.count("ambushes");
    if moment == Moment::BeforeCut {
        return force_election(cluster, cluster.node(broker)).await;
    }
    if is_at_transaction && sim.one_in(2) {
        // What it has just appended reaches nobody, and may have to be cut off.
        return suffer(cluster, sim.choose(&[Isolate, Isolate, CutFromPeer, Pause]), cluster.node(broker))
            .await;
    }
    sim.sleep(cluster.pick_ms(0..sim.choose(&[1, 4, 15]))).await;
    take_down(
        cluster,
        sim.choose(&[Kill, PowerCut, PowerCut, Stop]),
        cluster.node(broker),
        sim.sleep(cluster.pick_ms(0..300)),
    )
    .await;
}

/// Slows a follower's cut down, and kills its leaders meanwhile.
async fn force_election(cluster: &Rc<Cluster>, follower: &Node) {
    let image = cluster.quorum.image();
    let leads_it = |node: &&Node| {
        let mut partitions = image.topics().flat_map(|topic| &topic.partitions);
        node.id != follower.id
            && partitions.any(|it| it.leader_broker == Some(node.id) && it.shard_on(follower.id).is_some())
    };
    let kills = cluster.nodes.iter().filter(leads_it).map(|leader| suffer(cluster, Kill, leader));
    join(suffer(cluster, SlowDisk, follower), join_all(kills)).await;
}

/// Often a leader.
fn victim(cluster: &Cluster) -> &Node {
    let image = cluster.quorum.image();
    let partitions = image.topics().flat_map(|topic| &topic.partitions);
    let leaders: Vec<_> = partitions.filter_map(|partition| partition.leader_broker).collect();
    if leaders.is_empty() || cluster.sim.one_in(2) {
        cluster.any_node()
    } else {
        cluster.node(cluster.sim.choose(&leaders))
    }
}

async fn suffer(cluster: &Rc<Cluster>, fault: Fault, node: &Node) {
    let sim = &cluster.sim;
    let lasts = sim.sleep(cluster.pick_ms(0..sim.choose(&[50, 500, 1500, 2500])));
    let cut = async |others: &[&Sim], lasts| {
        // Out, in, or both ways.
        let ways = sim.pick(1..=4);
        let out = others.iter().filter(|_| ways != 1).map(|&other| (&node.sim, other));
        let links: Vec<_> =
            out.chain(others.iter().filter(|_| ways != 2).map(|&other| (other, &node.sim))).collect();
        links.iter().for_each(|(from, to)| from.cut_link_to(to));
        cluster.trace(format_args!(
            "FAULT: {fault:?} of {}, links {:?}",
            node.host,
            Vec::from_iter(links.iter().map(|link| (link.0.id(), link.1.id())))
        ));
        let () = lasts.await;
        links.iter().for_each(|(from, to)| from.mend_link_to(to));
    };
    let peers = || cluster.nodes.iter().filter(|peer| peer.id != node.id).map(|peer| &peer.sim);
    match fault {
        Kill | PowerCut | Wipe | Stop => return take_down(cluster, fault, node, lasts).await,
        Blackout => {
            let lasts = || sim.sleep(cluster.pick_ms(0..1500));
            let fault = if may_suffer(cluster, PowerCut, node) { PowerCut } else { Kill };
            join_all(cluster.nodes.iter().map(|node| take_down(cluster, fault, node, lasts()))).await;
            return;
        }
        Isolate => cut(&Vec::from_iter(peers().chain([&cluster.quorum.sim])), lasts).await,
        CutFromQuorum => cut(&[&cluster.quorum.sim], lasts).await,
        CutFromPeer => cut(&Vec::from_iter(peers().filter(|_| !sim.one_in(3))), lasts).await,
        // A broker cannot start on a full disk, and its stop is then not a clean one.
        FullDisk if !node.is_serving() || cluster.scenario.durability == Durability::Write => return,
        Pause | Lag | Stall | SlowDisk | FullDisk | Reset | ClockJump | QuorumOutage => {
            cluster.trace(format_args!("FAULT: {fault:?} of {}", node.host));
            let set = |is_on: bool| match fault {
                Pause => node.sim.set_paused(is_on),
                Lag => node.sim.set_lag(cluster.pick_ms(0..200) * is_on.into()),
                Stall => node.sim.stall_answers(cluster.pick_ms(0..1500) * is_on.into()),
                SlowDisk => {
                    node.set_disk_lag_us(if is_on { sim.choose(&[10_000, 100_000, 400_000]) } else { 0 })
                }
                FullDisk => node.set_disk_room(is_on.then(|| sim.choose(&[0, 8 << 10, 70 << 10]))),
                Reset => node.sim.reset_connections(2),
                ClockJump => node.sim.set_skew_ms(sim.pick(..20_000) as i64 - 10_000),
                _ => cluster.set_quorum_down(is_on),
            };
            set(true);
            lasts.await;
            set(false);
        }
    }
    cluster.trace(format_args!("END of {fault:?} of {}", node.host));
}

fn harm(cluster: &Cluster, fault: Fault) -> Harm {
    match (fault, cluster.scenario.durability) {
        (Wipe, _) | (PowerCut, Durability::Write) => Harm::Lossy,
        (Kill, Durability::Write) => Harm::Suspect,
        _ => Harm::None,
    }
}

fn may_suffer(cluster: &Cluster, fault: Fault, node: &Node) -> bool {
    let others = cluster.nodes.iter().filter(|other| other.id != node.id);
    let worst = others.map(|other| other.harm.get()).max().unwrap_or(Harm::None);
    match (cluster.scenario.losses, harm(cluster, fault)) {
        (Losses::Reckless, _) | (_, Harm::None) => true,
        (_, Harm::Suspect) => worst < Harm::Lossy,
        (losses, Harm::Lossy) => losses == Losses::Tolerable && worst == Harm::None,
    }
}

async fn take_down(cluster: &Rc<Cluster>, fault: Fault, node: &Node, lasts: impl Future<Output = ()>) {
    let fault = [fault, Kill].into_iter().find(|&fault| may_suffer(cluster, fault, node)).unwrap_or(Stop);
    let Some(process) = node.process() else { return };
    cluster.trace(format_args!("FAULT: {fault:?} of {}", node.host));
    node.harm.update(|before| before.max(harm(cluster, fault)));
    match fault {
        Kill => cluster.kill(node),
        PowerCut => node.cut_power(),
        Wipe => node.wipe(),
        _ => {
            process.stop().await;
            // Another fault may have ended it meanwhile, and then restarts it too.
            if !node.process().is_some_and(|current| Rc::ptr_eq(&current, &process)) {
                return;
            }
            cluster.kill(node);
            cluster.count("controlled shutdowns");
        }
    }
    drop(process);
    lasts.await;
    cluster.start(node);
}
