//! Reassignment (KIP-455), and the assignments that are refused.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::CreateTopicsRequest;

use super::*;
use crate::common::cluster::Node;
use crate::wire::admin::Move;
use crate::wire::cluster::assigned;
use crate::wire::creatable;

#[test]
fn a_move_adds_then_waits_for_the_isr_and_only_then_removes() {
    let mut cluster = steady(3, &[]);
    let topic = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]);
    let mut written = fill(&mut topic.partition(0), 40);
    cluster.pause(3);
    cluster.reassign("t", 0, &[3, 2]);
    written.extend(fill(&mut topic.partition(0), 40));
    assert_eq!(cluster.moves("t"), [Move { index: 0, adding: vec![3], removing: vec![1] }]);
    let during = cluster.placements("t").remove(0);
    assert_eq!((during.leader, during.replicas, during.isr), (Some(1), vec![3, 2, 1], vec![1, 2]));

    // The move is in the quorum's log, not in the controller's memory.
    cluster.kill(Cluster::CONTROLLER);
    cluster.restart(Cluster::CONTROLLER);
    cluster.resume(3);
    let after = cluster.wait_for_isr("t", 0, &[2, 3]);
    assert_eq!((after.leader, after.replicas, cluster.moves("t")), (Some(3), vec![3, 2], vec![]));
    assert_eq!(cluster.leader("t", 0).contents(), written);
    assert_eq!(topic.partition(0).refusal(&Batch::of("late")), NotLeaderOrFollower.code());
    wait_until("the old replica's files to go", || !directory(&cluster, 1, &topic, 0).exists());

    cluster.relocate("t", 0, &[1, 2]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn a_move_outlives_the_leader_and_a_broker_that_missed_it_clears_its_files_on_return() {
    let mut cluster = steady(3, &[]);
    let topic = cluster.create("t", &[&[1, 2]], &[]);
    let written = fill(&mut topic.partition(0), 80);
    cluster.pause(3);
    cluster.reassign("t", 0, &[2, 3]);
    cluster.stop(1);
    cluster.resume(3);
    cluster.wait_for_topic("t", "the end of the move", |all| all[0].replicas == [2, 3]);
    assert_eq!(cluster.leader("t", 0).contents(), written);
    assert!(directory(&cluster, 1, &topic, 0).exists());
    cluster.restart(1);
    wait_until("the old replica's files to go", || !directory(&cluster, 1, &topic, 0).exists());
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn brokers_with_different_shard_counts_replicate_and_may_change_their_count() {
    let brokers = [(1, "shards=1"), (2, "shards=3")].map(|(id, shards)| Node::broker(id).with(&[shards]));
    let mut cluster = Cluster::of(brokers.into_iter().chain([Node::controller(9)]), STEADY);
    cluster.create_spread("t", 6, 2, &[MIN_ISR_2]);
    let write_all = |cluster: &Cluster| {
        cluster.wait_until_in_sync("t");
        (0..6).for_each(|index| write(&mut cluster.leader("t", index), &["x"]));
    };
    write_all(&cluster);
    for (broker, shards) in [(2, "shards=2"), (1, "shards=4")] {
        cluster.kill(broker);
        cluster[broker].set(&[shards]);
        cluster.restart(broker);
        write_all(&cluster);
    }
    (0..6).for_each(|index| assert_eq!(read(&mut cluster.leader("t", index)), ["x"; 3]));
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn a_bad_assignment_is_refused_with_its_cause_and_changes_nothing() {
    let cluster = steady(2, &[]);
    cluster.create("t", &[&[1]], &[]);
    let before = cluster.placements("t");
    let create = |topic| {
        let reply = cluster
            .connect()
            .call(7, &CreateTopicsRequest::default().with_topics(vec![topic]))
            .topics
            .remove(0);
        (reply.error_code, reply.error_message.unwrap_or_default().to_string())
    };
    // An unknown broker, a controller, one broker twice, and a shard, whose broker is named.
    for (brokers, named) in
        [(&[1, 7][..], "7"), (&[1, 100], "100"), (&[2, 2], "2"), (&[10_002], " 2"), (&[], "")]
    {
        for (code, message) in
            [create(assigned("new", &[brokers], &[])), cluster.try_reassign("t", 0, Some(brokers))]
        {
            assert_eq!(code, InvalidReplicaAssignment.code(), "{brokers:?}: {message}");
            assert!(!message.is_empty() && message.contains(named), "{brokers:?}: {message}");
        }
    }
    assert_eq!(create(assigned("new", &[&[1], &[1, 2]], &[])).0, InvalidReplicaAssignment.code());
    let (code, message) = create(creatable("new", 1, &[]).with_replication_factor(3));
    assert!(code == InvalidReplicationFactor.code() && message.contains('2'), "{code}: {message}");
    for (topic, index) in [("t", 1), ("t", -1), ("missing", 0)] {
        assert_eq!(cluster.try_reassign(topic, index, Some(&[2])).0, UnknownTopicOrPartition.code());
    }
    assert_eq!(cluster.try_reassign("t", 0, None).0, NoReassignmentInProgress.code());
    assert_eq!(cluster.placements("t"), before);
    assert!(cluster.view(1, "new").is_none());
}
