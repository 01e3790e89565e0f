//! Who changes the ISR, and who may be in it (KIP-497, KIP-841, KIP-903).

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::CreateTopicsRequest;

use super::*;
use crate::common::cluster::Node;
use crate::wire::admin::Election;
use crate::wire::{Connection, Group, creatable};

const LAG_MS: i32 = 3000;

fn impatient_leaders() -> Cluster {
    steady(2, &[&format!("replica.lag.time.max.ms={LAG_MS}")])
}

/// Broker 1 leads `t` and has proposed to add broker 2, while that and the controller are paused.
fn with_a_pending_addition() -> (Cluster, Partition) {
    let mut cluster = impatient_leaders();
    let mut leader = cluster.create("t", &[&[1, 2]], &[]).partition(0);
    cluster.pause(2);
    write(&mut leader, &["without the follower"]);
    cluster.wait_for_isr("t", 0, &[1]);
    cluster.pause(Cluster::CONTROLLER);
    // Nothing but the wait for it shows a proposal from outside.
    wait_until("the watermark to wait for the follower", || {
        cluster.resume(2);
        wait_for_copy(&cluster, "t", 1, 2);
        write(&mut leader, &["with the follower"]);
        wait_for_copy(&cluster, "t", 1, 2);
        cluster.pause(2);
        produce_within(&mut leader, &Batch::of("probe"), 1000).error_code == RequestTimedOut.code()
    });
    (cluster, leader)
}

#[test]
fn a_leader_cannot_drop_a_lagging_follower_without_the_controller() {
    let mut cluster = impatient_leaders();
    let mut leader = cluster.create("t", &[&[1, 2]], &[]).partition(0);
    write(&mut leader, &["a"]);
    cluster.wait_until_in_sync("t");
    cluster.pause(Cluster::CONTROLLER);
    cluster.pause(2);
    assert_eq!(produce_within(&mut leader, &Batch::of("b"), 2 * LAG_MS).error_code, RequestTimedOut.code());
    assert_eq!((cluster.placements("t").remove(0).isr, leader.end_offset()), (vec![1, 2], 1));

    cluster.resume(Cluster::CONTROLLER);
    write(&mut leader, &["c"]);
    let shrunk = cluster.wait_for_isr("t", 0, &[1]);
    cluster.resume(2);
    assert_eq!(cluster.wait_for_isr("t", 0, &[1, 2]).epoch, shrunk.epoch);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn the_watermark_waits_for_a_follower_whose_addition_is_pending() {
    let (mut cluster, mut leader) = with_a_pending_addition();
    assert_eq!(cluster.placements("t")[0].isr, [1]);
    let committed = leader.end_offset();
    cluster.resume(2);
    assert_eq!(leader.append(&Batch::of("last")), committed + 1);
    cluster.resume(Cluster::CONTROLLER);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn a_proposal_for_a_brokers_earlier_run_does_not_let_it_lead_with_an_empty_disk() {
    let (mut cluster, mut leader) = with_a_pending_addition();
    let committed = leader.read_from(0);
    cluster.kill(2);
    cluster.wipe(2);
    cluster.pause(1);
    cluster[2].spawn(&[]);
    cluster.resume(Cluster::CONTROLLER);
    cluster[2].wait_until_ready();
    cluster.kill(1);
    cluster.wait_for_leader("t", 0, None);

    cluster.restart(1);
    assert!(cluster.leader("t", 0).read_from(0).starts_with(&committed));
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn a_silent_broker_is_fenced_and_returns_as_a_follower() {
    let mut cluster = steady(2, &["broker.session.timeout.ms=3000"]);
    cluster.create("t", &[&[1, 2]], &[]);
    write(&mut cluster.leader("t", 0), &["a"]);
    cluster.wait_until_in_sync("t");
    cluster.pause(1);
    cluster.wait_for_brokers(&[2]);
    cluster.wait_for_isr("t", 0, &[2]);
    write(&mut cluster.leader("t", 0), &["b"]);
    assert_eq!(cluster.elect(Election::Preferred, "t", 0), PreferredLeaderNotAvailable.code());
    cluster.create("later", &[&[1, 2]], &[]);
    assert_eq!(cluster.wait_for_isr("later", 0, &[2]).leader, Some(2));

    cluster.resume(1);
    assert_eq!(cluster.wait_for_isr("t", 0, &[1, 2]).leader, Some(2));
    assert_identical_replicas(&mut cluster, &["t", "later"]);
}

#[test]
fn a_stopping_broker_hands_over_its_partitions_before_it_ends() {
    let mut cluster = steady(2, &[]);
    let mut old = cluster.create("t", &[&[1, 2], &[2, 1]], &[]).partition(0);
    write(&mut old, &["a"]);
    cluster.stop(1);
    // This brings broker 2 up to date, mostly sooner than the controller would fence a broker that vanished.
    cluster.create("barrier", &[&[2]], &[]);
    cluster.pause(Cluster::CONTROLLER);
    for placement in cluster.placements("t") {
        assert_eq!((placement.leader, placement.isr), (Some(2), vec![2]));
    }
    write(&mut cluster.leader("t", 0), &["b"]);
    assert_eq!(read(&mut cluster.leader("t", 0)), ["a", "b"]);
}

#[test]
fn without_a_quorum_admin_writes_fail_and_replicated_traffic_and_commits_go_on() {
    let voters = [Node::combined(1), Node::controller(8), Node::controller(9)];
    let settings = [STEADY, &["offsets.topic.replication.factor=2"]].concat();
    let mut cluster = Cluster::of(voters.into_iter().chain([Node::broker(2)]), &settings);
    let topic = cluster.create("t", &[&[1, 2], &[2, 1]], &[MIN_ISR_2]);
    let group = Group::find(&cluster.address(), "g");
    cluster.wait_until_in_sync("__consumer_offsets");
    cluster.kill(8);
    cluster.kill(9);

    let create = CreateTopicsRequest::default().with_topics(vec![creatable("new", 1, &[])]);
    let mut admins = [1, 2].map(|broker| Connection::open(&cluster[broker].address()));
    admins.iter_mut().for_each(|admin| admin.send(7, &create));
    for admin in &mut admins {
        let reply = admin.receive::<CreateTopicsRequest>(7).topics.remove(0);
        assert_eq!(reply.error_code, RequestTimedOut.code(), "{reply:?}");
        assert!(reply.error_message.as_ref().unwrap().contains("quorum"), "{reply:?}");
    }
    for index in 0..2 {
        write(&mut topic.partition(index), &["a"]);
        assert_eq!(read(&mut topic.partition(index)), ["a"]);
        assert_eq!(group.commit(&topic, index, 1), OK);
    }
    assert_eq!(group.committed(&topic), [1, 1]);

    cluster.restart(9);
    cluster.quorum_leader();
    cluster.create("after", &[&[1, 2]], &[]);
    assert_eq!(cluster.topic("t").leaders[0].epoch, topic.leaders[0].epoch);
}
