//! Transactions whose partitions and coordinators change their shard, their leader or their replicas.

use kafka_protocol::ResponseError::*;

use super::reading::open_transactions;
use super::{NOTHING, SETTINGS};
use crate::cluster::steady;
use crate::common::broker::Broker;
use crate::common::cluster::Cluster;
use crate::common::wait_until;
use crate::retention::delete_before;
use crate::wire::batch::{BASE_SEQUENCE, Batch};
use crate::wire::{OK, Producer, Topic, Versions};

const STATES: &str = "__transaction_state";

/// The one coordinator is on `coordinators`, the first of them leading. The producers ask broker `stays` for it.
fn cluster_of(brokers: i32, coordinators: &[i32], stays: i32) -> (Cluster, [Producer; 2]) {
    let settings = ["transaction.state.log.num.partitions=1", "transaction.state.log.min.isr=1"];
    let cluster = steady(brokers, &settings);
    let producers = Versions::BOTH.map(|versions| Producer::new(&cluster[stays].address(), versions));
    cluster.relocate(STATES, 0, coordinators);
    if cluster.placements(STATES)[0].leader != Some(coordinators[0]) {
        cluster.hand_over(STATES, 0, coordinators[0]);
    }
    (cluster, producers)
}

#[test]
fn open_and_aborted_transactions_outlast_a_change_of_the_shard_count() {
    let mut broker = Broker::start(SETTINGS);
    let address = broker.address();
    Topic::create(&address, "t", 3, &[]);
    let partitions = || [0, 1, 2].map(|index| Topic::find(&address, "t").partition(index));
    let [mut aborting, mut committing] = Versions::BOTH.map(|versions| Producer::new(&address, versions));
    for (round, shards) in ["shards=3", "shards=1"].into_iter().enumerate() {
        for mut partition in partitions() {
            committing.write(&mut partition, "before");
            aborting.write(&mut partition, "dropped");
        }
        if round == 0 {
            broker.stop()
        } else {
            broker.kill()
        }
        broker.restart(&[shards]);
        aborting.abort();
        for mut partition in partitions() {
            assert_eq!(partition.visible(), ["before", "after"].repeat(round));
            committing.write(&mut partition, "after");
        }
        committing.commit();
    }
    partitions().iter_mut().for_each(|it| assert_eq!(it.settled(), ["before", "after"].repeat(2)));
}

#[test]
fn a_follower_that_takes_over_knows_what_is_open_and_what_was_aborted() {
    let (mut cluster, [mut old, mut new]) = cluster_of(3, &[1, 3], 3);
    let mut leader = cluster.create("t", &[&[1, 2]], &[]).partition(0);
    old.write(&mut leader, "aborted");
    old.abort();
    let open = [(old.id, old.write(&mut leader, "a")), (new.id, new.write(&mut leader, "to be aborted"))];
    assert_eq!(open_transactions(&cluster[2].address(), "t", 0), open);
    let mut retry = old.clone();
    let offset = old.write(&mut leader, "b");

    // The coordinator goes with it.
    cluster.kill(1);
    let mut leader = cluster.leader("t", 0);
    assert_eq!((leader.stable_offset(), leader.visible()), (2, vec![]));
    assert_eq!(retry.produce(&mut leader, Batch::of("b")), Ok(offset));
    old.write(&mut leader, "c");
    old.commit();
    new.abort();
    assert_eq!(leader.settled(), ["a", "b", "c"]);

    cluster.restart(1);
    cluster.wait_until_in_sync("t");
    cluster.hand_over("t", 0, 1);
    assert_eq!(cluster.leader("t", 0).settled(), ["a", "b", "c"]);
}

#[test]
fn a_marker_that_only_the_old_leader_had_is_cut_off_and_sent_again() {
    let (mut cluster, [mut old, mut new]) = cluster_of(3, &[3], 3);
    let mut leader = cluster.create("t", &[&[1, 2]], &[("min.insync.replicas", "2")]).partition(0);
    old.write(&mut leader, "committed");
    new.write(&mut leader, "aborted");
    cluster.pause(2);
    assert_eq!([old.end(true), new.end(false)], [OK; 2]);
    wait_until("both markers", || open_transactions(&cluster[1].address(), "t", 0).is_empty());
    assert_eq!((leader.stable_offset(), leader.visible()), (0, vec![]));

    // The markers go with the follower's socket. It stays eligible, since nothing is committed without it.
    cluster.kill(2);
    cluster.wait_for_isr("t", 0, &[1]);
    cluster.kill(1);
    cluster.wait_for_leader("t", 0, None);
    cluster.restart(2);
    cluster.wait_for_leader("t", 0, Some(2));
    cluster.restart(1);
    old.wait_for_state("CompleteCommit");
    new.wait_for_state("CompleteAbort");
    cluster.wait_until_in_sync("t");
    let mut leader = cluster.leader("t", 0);
    new.write(&mut leader, "next");
    new.commit();
    assert_eq!(leader.settled(), ["committed", "next"]);
    cluster.hand_over("t", 0, 1);
    assert_eq!(cluster.leader("t", 0).settled(), ["committed", "next"]);
}

#[test]
fn a_partition_and_its_coordinator_move_to_other_brokers_inside_a_transaction() {
    let (cluster, [mut old, mut new]) = cluster_of(2, &[2], 1);
    let mut leader = cluster.create("t", &[&[1]], &[]).partition(0);
    old.write(&mut leader, "deleted");
    old.write(&mut leader, "aborted");
    new.write(&mut leader, "a");
    old.abort();
    old.write(&mut leader, "to be aborted");
    // The new replica begins inside the first transaction.
    assert_eq!(delete_before(&mut leader, 1), (OK, 1));

    cluster.relocate("t", 0, &[2]);
    cluster.relocate(STATES, 0, &[1]);
    assert_eq!(new.produce(&mut leader, Batch::of("misrouted")), Err(NotLeaderOrFollower.code()));
    let mut leader = cluster.leader("t", 0);
    assert_eq!((leader.stable_offset(), leader.visible()), (2, vec![]));
    new.write(&mut leader, "b");
    new.commit();
    old.abort();
    assert_eq!(leader.settled(), ["a", "b"]);
}

#[test]
fn without_its_coordinator_a_write_is_refused_for_now_and_none_overtakes_it() {
    let (mut cluster, [mut old, mut new]) = cluster_of(2, &[2], 1);
    let mut leader = cluster.create("t", &[&[1]], &[]).partition(0);
    assert_eq!(old.add_partitions(&leader.topic, &[0]), [OK]);
    cluster.stop(2);
    for producer in [&mut old, &mut new] {
        assert_eq!(producer.produce(&mut leader, Batch::of("first")), Err(NotEnoughReplicas.code()));
    }
    assert_eq!(leader.settled(), NOTHING);

    cluster.restart(2);
    cluster.wait_for_leader(STATES, 0, Some(2));
    for (producer, error) in [(&mut old, NotEnoughReplicas), (&mut new, OutOfOrderSequenceNumber)] {
        let second = producer.stamp(&leader, Batch::of("second")).with(BASE_SEQUENCE, 1);
        let request =
            leader.produce_request(&second).with_transactional_id(Some(producer.transactional_id.clone()));
        producer.describe();
        let reply = leader.connection.call(producer.versions.produce, &request);
        assert_eq!(reply.responses[0].partition_responses[0].error_code, error.code());
        producer.write(&mut leader, "first");
        producer.commit();
    }
    assert_eq!(leader.settled(), ["first"; 2]);
}

#[test]
fn no_write_overtakes_a_refused_one_that_has_the_sequence_of_an_aborted_batch() {
    let (mut cluster, [mut producer, _]) = cluster_of(2, &[2], 1);
    let mut leader = cluster.create("t", &[&[1]], &[]).partition(0);
    let mut unanswered = producer.clone();
    producer.write(&mut leader, "aborted");
    producer.abort();
    producer.wait_for_state("CompleteAbort");
    assert_eq!(unanswered.add_partitions(&leader.topic, &[0]), [OK]);
    cluster.stop(2);
    assert_eq!(unanswered.produce(&mut leader, Batch::of("first")), Err(NotEnoughReplicas.code()));

    cluster.restart(2);
    cluster.wait_for_leader(STATES, 0, Some(2));
    producer.describe();
    assert_eq!(producer.produce(&mut leader, Batch::of("second")), Err(NotEnoughReplicas.code()));
    // A client that sends it first has had the earlier sequence acknowledged in some other way.
    producer.write(&mut leader, "second");
    producer.commit();
    assert_eq!(leader.settled(), ["second"]);
}
