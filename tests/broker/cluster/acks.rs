//! What acks=all waits for and promises, and the producer state that goes with it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ProduceRequest;

use super::*;
use crate::wire::FETCH;

#[test]
fn acks_all_waits_for_every_in_sync_replica_until_the_requests_timeout_and_so_do_consumers() {
    let mut cluster = steady(3, &[]);
    let mut leader = cluster.create("t", &[&[1, 2, 3]], &[]).partition(0);
    write(&mut leader, &["a"]);
    cluster.pause(3);
    let sent = Instant::now();
    let reply = produce_within(&mut leader, &Batch::of("b"), 700);
    assert_eq!(reply.error_code, RequestTimedOut.code());
    assert!(sent.elapsed() >= Duration::from_millis(690), "{:?}", sent.elapsed());
    append_to_leader(&mut leader, &Batch::of("c"));
    wait_for_copy(&cluster, "t", 1, 2);
    assert_eq!((leader.end_offset(), read(&mut leader)), (1, vec!["a".into()]));

    let mut consumer = cluster.leader("t", 0);
    let poll = consumer.fetch_request(1).with_min_bytes(1).with_max_wait_ms(600_000);
    consumer.connection.send(FETCH, &poll);
    cluster.resume(3);
    assert!(!consumer.fetched().records.unwrap().is_empty());
    write(&mut leader, &["d"]);
    assert_eq!(read(&mut leader), ["a", "b", "c", "d"]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn acks_all_checks_min_isr_before_the_append_and_again_at_completion() {
    let mut cluster = steady(2, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]).partition(0);
    cluster.pause(2);
    send(&mut leader, &Batch::of("appended"));
    wait_until("the append", || cluster.size_bytes(1, "t") > 0);
    cluster.kill(2);
    assert_eq!(leader.produced().error_code, NotEnoughReplicasAfterAppend.code());
    assert_eq!(leader.refusal(&Batch::of("refused")), NotEnoughReplicas.code());

    cluster.restart(2);
    cluster.wait_until_in_sync("t");
    write(&mut leader, &["later"]);
    assert_eq!(read(&mut leader), ["appended", "later"]);
}

#[test]
fn a_leader_that_is_replaced_fails_its_waiting_producers_and_consumers() {
    let mut cluster = steady(3, &[]);
    let topic = cluster.create("t", &[&[1, 2, 3]], &[]);
    let [mut producer, mut consumer] = [(); 2].map(|()| topic.partition(0));
    cluster.pause(3);
    consumer.connection.send(FETCH, &consumer.fetch_request(0).with_min_bytes(1).with_max_wait_ms(600_000));
    send(&mut producer, &Batch::of("waiting"));
    wait_until("the append", || cluster.size_bytes(1, "t") > 0);
    cluster.hand_over("t", 0, 2);
    let reply = producer.produced();
    assert_eq!((reply.error_code, reply.base_offset), (NotLeaderOrFollower.code(), -1));
    assert_eq!(consumer.fetched().error_code, NotLeaderOrFollower.code());
}

#[test]
fn a_leader_that_cannot_commit_calls_no_batch_out_of_order() {
    let mut cluster = steady(3, &[]);
    let mut leader = cluster.create("t", &[&[1, 2, 3]], &[]).partition(0);
    let producer = leader.new_producer_id();
    let [first, later] = [0, 5].map(|sequence| Batch::of("x").by(producer, 0, sequence));
    cluster.pause(3);
    for batch in [&first, &later] {
        assert_eq!(produce_within(&mut leader, batch, 200).error_code, RequestTimedOut.code());
    }
    cluster.resume(3);
    assert_eq!(leader.refusal(&later), OutOfOrderSequenceNumber.code());
}

/// Keeps requests in flight until one fails, and counts those that were acknowledged.
fn write_until_refused(mut leader: Partition, acknowledged: &AtomicI64) {
    let batch = Batch::of(noise(0, 3000));
    (0..8).for_each(|_| send(&mut leader, &batch));
    loop {
        let reply = leader.connection.receive::<ProduceRequest>(PRODUCE);
        let reply = &reply.responses[0].partition_responses[0];
        if reply.error_code != OK {
            return;
        }
        acknowledged.store(reply.base_offset + 1, Relaxed);
        send(&mut leader, &batch);
    }
}

#[test]
fn a_follower_that_is_killed_under_load_has_all_that_it_reported() {
    for durability in ["durability=sync", "durability=write"] {
        let mut cluster = steady(2, &[durability]);
        cluster.create("t", &[&[1, 2]], &[MIN_ISR_2, UNCLEAN]);
        for (leader, follower) in [(1, 2), (2, 1), (1, 2)] {
            let (mut partition, acknowledged) = (cluster.leader("t", 0), &AtomicI64::new(0));
            let enough = partition.end_offset() + 200;
            std::thread::scope(|scope| {
                let writer = scope.spawn(move || write_until_refused(partition, acknowledged));
                wait_until("load", || acknowledged.load(Relaxed) > enough || writer.is_finished());
                cluster.kill(follower);
            });
            assert!(acknowledged.load(Relaxed) > enough, "a write failed while both brokers ran");
            // The follower leads with what it has, and the old leader gives up the rest.
            cluster.kill(leader);
            cluster.restart(follower);
            cluster.wait_for_leader("t", 0, Some(follower));
            cluster.restart(leader);
            cluster.wait_until_in_sync("t");
            let next = cluster.leader("t", 0).append(&Batch::of("next"));
            assert!(next >= acknowledged.load(Relaxed), "{durability}: {next} of {acknowledged:?} are left");
        }
        assert_identical_replicas(&mut cluster, &["t"]);
    }
}

#[test]
fn producer_state_follows_the_partition_through_failover_election_and_reassignment() {
    let mut cluster = steady(3, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[]).partition(0);
    let producer = leader.new_producer_id();
    let batches = Vec::from_iter((0..5).map(|sequence| Batch::of("x").by(producer, 1, sequence)));
    let resend = |cluster: &Cluster| {
        let mut leader = cluster.leader("t", 0);
        assert_eq!(Vec::from_iter(batches.iter().map(|batch| leader.append(batch))), [0, 1, 2, 3, 4]);
        assert_eq!(leader.refusal(&Batch::of("x").by(producer, 1, 9)), OutOfOrderSequenceNumber.code());
        assert_eq!(leader.refusal(&Batch::of("x").by(producer, 0, 5)), InvalidProducerEpoch.code());
        assert_eq!(leader.contents(), batches);
    };
    // The replies are never read.
    batches.iter().for_each(|batch| send(&mut leader, batch));
    wait_until("the commit", || cluster.leader("t", 0).end_offset() == 5);
    cluster.kill(1);
    resend(&cluster);
    cluster.restart(1);
    cluster.wait_until_in_sync("t");
    cluster.hand_over("t", 0, 1);
    resend(&cluster);
    cluster.relocate("t", 0, &[3]);
    resend(&cluster);
}

#[test]
fn a_duplicate_waits_until_its_original_commits() {
    let mut cluster = steady(2, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[]).partition(0);
    let batch = Batch::of("once").by(leader.new_producer_id(), 0, 0);
    cluster.pause(2);
    for _original_and_duplicate in 0..2 {
        assert_eq!(produce_within(&mut leader, &batch, 300).error_code, RequestTimedOut.code());
    }
    cluster.resume(2);
    assert_eq!(leader.append(&batch), 0);
    assert_eq!(read(&mut leader), ["once"]);
}

#[test]
fn a_batch_that_was_truncated_away_is_appended_again_and_not_taken_for_a_duplicate() {
    let mut cluster = steady(2, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]).partition(0);
    let producer = leader.new_producer_id();
    let [first, second] = [("first", 0), ("second", 1)].map(|(value, n)| Batch::of(value).by(producer, 0, n));
    leader.append(&first);
    cluster.kill(2);
    append_to_leader(&mut leader, &second);
    cluster.kill(1);
    cluster.restart(2);
    cluster.wait_for_leader("t", 0, Some(2));
    cluster.restart(1);
    cluster.wait_until_in_sync("t");
    write(&mut cluster.leader("t", 0), &["other"]);

    cluster.hand_over("t", 0, 1);
    let mut leader = cluster.leader("t", 0);
    assert_eq!([leader.append(&first), leader.append(&second)], [0, 2]);
    assert_eq!(read(&mut leader), ["first", "other", "second"]);
}

#[test]
fn no_two_shards_of_a_cluster_give_out_the_same_producer_id() {
    let mut cluster = steady(2, &[]);
    cluster.create("t", &[&[1], &[1], &[2], &[2]], &[]);
    let mut ids = BTreeSet::new();
    let mut take = |cluster: &Cluster| {
        (0..4).for_each(|index| assert!(ids.insert(cluster.leader("t", index).new_producer_id())));
    };
    take(&cluster);
    cluster.kill(Cluster::CONTROLLER);
    cluster.kill(1);
    cluster.restart_all(&[Cluster::CONTROLLER, 1]);
    take(&cluster);
}

#[test]
fn a_batch_behind_a_refused_one_gets_its_error_and_cannot_overtake_it() {
    let mut cluster = steady(2, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]).partition(0);
    let producer = leader.new_producer_id();
    // The producer is new to the partition, and then known.
    for next in [0, 2] {
        let [first, second] = [next, next + 1].map(|sequence| Batch::of("x").by(producer, 0, sequence));
        cluster.stop(2);
        cluster.wait_for_isr("t", 0, &[1]);
        assert_eq!(leader.refusal(&first), NotEnoughReplicas.code());
        cluster.restart(2);
        cluster.wait_until_in_sync("t");
        assert_eq!(leader.refusal(&second), NotEnoughReplicas.code());
        assert_eq!([&first, &second].map(|batch| leader.append(batch)), [next, next + 1].map(i64::from));
    }
    assert_eq!(leader.refusal(&Batch::of("x").by(producer, 0, 9)), OutOfOrderSequenceNumber.code());
}
