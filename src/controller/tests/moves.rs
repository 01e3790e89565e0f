use super::*;

/// The replicas being added, and those being removed.
fn progress(cluster: &Cluster) -> Option<(Vec<i32>, Vec<i32>)> {
    cluster
        .partition()
        .moving
        .as_ref()
        .map(|moving| (ids(moving.adding.to_vec()), ids(moving.removing.to_vec())))
}

fn epoch(cluster: &Cluster) -> i32 {
    cluster.partition().leader_epoch.0
}

fn onto_shards(target: &[(i32, Option<u16>)]) -> Reassignment {
    let target = target.iter().map(|&(id, shard)| (id, shard.map(ShardIndex))).collect();
    Reassignment { target: Some(target), ..to(&[]) }
}

#[test]
fn a_move_adds_waits_for_every_new_replica_and_then_removes() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.reassign(&[4, 3, 5]).unwrap();
    cluster.alter_isr(&[1, 2, 3, 4]);
    assert_eq!(
        (cluster.replicas(), progress(&cluster)),
        (vec![4, 3, 5, 1, 2], Some((vec![4, 5], vec![1, 2])))
    );
    assert_eq!((cluster.roles().0, epoch(&cluster)), (1, 0));
    assert_eq!(cluster.image.topic_by_name("t").unwrap().replication_factor(), 3);
    assert_eq!(cluster.grow("t", 2, None).unwrap().partitions[1].replicas.len(), 3);
    cluster.alter_isr(&[1, 2, 3, 4, 5]);
    assert_eq!((cluster.replicas(), progress(&cluster)), (vec![4, 3, 5], None));
    assert_eq!((cluster.roles(), epoch(&cluster)), ((4, vec![4, 3, 5], vec![]), 1));
}

#[test]
fn a_move_does_not_end_while_that_would_leave_too_few_in_sync() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster.fence(&[2]);
    cluster.reassign(&[3, 2]).unwrap();
    cluster.alter_isr(&[1, 3]);
    assert_eq!(progress(&cluster), Some((vec![3], vec![1])));
    cluster.set_on_topic(MIN_ISR, "1");
    assert_eq!((progress(&cluster), cluster.roles()), (None, (3, vec![3], vec![])));
}

#[test]
fn lowering_the_factor_is_immediate_unless_it_would_remove_the_only_leader() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    cluster.reassign(&[1, 2]).unwrap();
    assert_eq!((cluster.replicas(), progress(&cluster), epoch(&cluster)), (vec![1, 2], None, 1));
    cluster.alter_isr(&[1]);
    cluster.reassign(&[2]).unwrap();
    assert_eq!((progress(&cluster), cluster.roles().0), (Some((vec![], vec![1])), 1));
    cluster.alter_isr(&[1, 2]);
    assert_eq!((cluster.replicas(), cluster.roles()), (vec![2], (2, vec![2], vec![])));
}

#[test]
fn raising_the_factor_raises_the_minimum_isr_only_when_it_is_met() {
    let mut cluster = Cluster::with_partition(&[1], 2);
    cluster.reassign(&[1, 2, 3]).unwrap();
    assert_eq!(cluster.partition().min_isr(2), 1);
    cluster.alter_isr(&[1, 2, 3]);
    assert_eq!((cluster.partition().min_isr(2), progress(&cluster), epoch(&cluster)), (2, None, 0));
}

#[test]
fn a_new_order_or_shard_takes_effect_at_once_and_only_a_shard_raises_the_epoch() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster.fence(&[2]);
    cluster.reassign(&[2, 1]).unwrap();
    assert_eq!((cluster.replicas(), progress(&cluster), epoch(&cluster)), (vec![2, 1], None, 0));
    cluster.request(onto_shards(&[(2, Some(1)), (1, None)])).unwrap();
    assert_eq!(*cluster.partition().replicas, [(BrokerId(2), ShardIndex(1)), (BrokerId(1), ShardIndex(0))]);
    assert_eq!((cluster.roles(), progress(&cluster), epoch(&cluster)), ((1, vec![1], vec![2]), None, 1));
    let before = cluster.image.clone();
    cluster.reassign(&[2, 1]).unwrap();
    assert_eq!(cluster.image, before);
    cluster.reassign(&[2, 3]).unwrap();
    assert_eq!(cluster.partition().shard_on(BrokerId(3)), Some(ShardIndex(1)));
}

#[test]
fn cancelling_restores_the_original_order_and_finds_a_leader_there() {
    let mut cluster = Cluster::with_partition(&[2, 1], 1);
    assert_eq!(error(cluster.cancel()), NoReassignmentInProgress);
    cluster.reassign(&[3, 4, 1]).unwrap();
    cluster.alter_isr(&[1, 2, 3]);
    cluster.elect(Election::Preferred).unwrap();
    cluster.cancel().unwrap();
    assert_eq!((cluster.replicas(), progress(&cluster)), (vec![2, 1], None));
    assert_eq!(cluster.roles(), (2, vec![2, 1], vec![]));
}

#[test]
fn cancelling_is_refused_while_the_partition_needs_an_added_replica() {
    for (min_isr, failed) in [(2, &[2][..]), (1, &[1, 2]), (1, &[1, 2, 3])] {
        let mut cluster = Cluster::with_partition(&[1, 2], min_isr);
        cluster.reassign(&[3, 4]).unwrap();
        cluster.alter_isr(&[1, 2, 3]);
        cluster.fence(failed);
        assert_eq!(error(cluster.cancel()), InvalidReplicaAssignment);
        cluster.unfence(failed);
        cluster.alter_isr(&[1, 2, 3]);
        cluster.cancel().unwrap();
    }
}

#[test]
fn a_move_that_has_achieved_nothing_can_be_cancelled_without_a_leader() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster.reassign(&[3, 4]).unwrap();
    cluster.fence(&[1, 2]);
    cluster.cancel().unwrap();
    assert_eq!((cluster.replicas(), cluster.roles()), (vec![1, 2], (-1, vec![], vec![1, 2])));
}

#[test]
fn a_replaced_move_drops_what_it_was_copying_keeps_what_is_in_sync_and_remembers_the_original() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.reassign(&[3, 4]).unwrap();
    cluster.alter_isr(&[1, 2, 3]);
    cluster.reassign(&[5, 2]).unwrap();
    assert_eq!((cluster.replicas(), progress(&cluster)), (vec![5, 2, 3, 1], Some((vec![5], vec![3, 1]))));
    cluster.cancel().unwrap();
    assert_eq!(cluster.replicas(), [1, 2]);
}

#[test]
fn the_same_target_again_changes_only_the_rate() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    for bytes_per_second in [Some(1000), Some(5), None] {
        cluster.request(Reassignment { bytes_per_second, ..to(&[3, 2]) }).unwrap();
        assert_eq!(cluster.partition().moving.as_ref().unwrap().bytes_per_second, bytes_per_second);
        assert_eq!((cluster.replicas(), epoch(&cluster)), (vec![3, 2, 1], 0));
    }
}

#[test]
fn a_partition_leaves_a_broker_that_is_gone_for_good_only_by_an_election_that_is_asked_for() {
    let mut cluster = Cluster::with_partition(&[1], 1);
    cluster.fence(&[1]);
    cluster.reassign(&[2]).unwrap();
    cluster.set_on_topic(UNCLEAN, "true");
    assert_eq!(cluster.roles(), (-1, vec![], vec![1]));
    cluster.elect(Election::Unclean).unwrap();
    assert_eq!((cluster.replicas(), cluster.roles()), (vec![2], (2, vec![2], vec![])));
}

#[test]
fn an_unclean_election_prefers_an_original_replica_to_one_being_added() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.reassign(&[3, 2]).unwrap();
    cluster.alter_isr(&[1]);
    cluster.fence(&[1]);
    cluster.elect(Election::Unclean).unwrap();
    assert_eq!(cluster.roles().0, 2);
}

#[test]
fn bad_requests_name_their_fault_and_change_nothing() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    let before = cluster.image.clone();
    for (request, expected, cause) in [
        (to(&[1, 9]), InvalidReplicaAssignment, "broker 9"),
        (to(&[-1]), InvalidReplicaAssignment, "broker -1"),
        (to(&[3, 3]), InvalidReplicaAssignment, "twice"),
        (to(&[]), InvalidReplicaAssignment, "no replica"),
        (to(&[10_003]), InvalidReplicaAssignment, "use 3"),
        (onto_shards(&[(3, Some(2))]), InvalidReplicaAssignment, "shards 0 to 1"),
        (Reassignment { bytes_per_second: Some(0), ..to(&[3]) }, InvalidRequest, "never end"),
        (Reassignment { index: -1, ..to(&[3]) }, UnknownTopicOrPartition, "0 to 0"),
        (Reassignment { topic: "u".to_owned(), ..to(&[3]) }, UnknownTopicOrPartition, "\"u\""),
    ] {
        let refusal = cluster.request(request).unwrap_err();
        assert!(refusal.error == expected && refusal.message.contains(cause), "{refusal:?}");
    }
    assert_eq!(cluster.image, before);
    let mut outcomes = cluster.run(Command::Reassign(vec![to(&[3]), to(&[4])])).into_outcomes(2);
    assert_eq!((error(outcomes.remove(1)), cluster.replicas()), (InvalidRequest, vec![3, 1, 2]));
}

#[test]
fn policies_judge_the_target_and_spare_internal_topics() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.grow("t", 2, None).unwrap();
    cluster.set(Resource::Broker(None), "policy.min.replication.factor", "3").unwrap();
    cluster.set(Resource::Broker(None), "policy.max.partition.replicas", "5").unwrap();
    assert_eq!(error(cluster.reassign(&[1])), PolicyViolation);
    cluster.reassign(&[3, 4]).unwrap();
    let both = vec![to(&[3, 4, 5]), Reassignment { index: 1, ..to(&[3, 4, 5]) }];
    let mut outcomes = cluster.run(Command::Reassign(both)).into_outcomes(2);
    assert_eq!((error(outcomes.remove(1)), outcomes), (PolicyViolation, vec![Ok(())]));

    let topic = crate::metadata::name::OFFSETS_TOPIC.to_owned();
    cluster.run(Command::CreateInternalTopic(counted(&topic, 1, 1)));
    cluster.request(Reassignment { topic: topic.clone(), ..to(&[1, 2, 3]) }).unwrap();
    assert_eq!(cluster.image.topic_by_name(&topic).unwrap().replication_factor(), 3);
    assert_eq!(cluster.image.user_replica_count(), 5);
}

#[test]
fn a_topic_is_deleted_during_a_move_with_a_broker_down() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.reassign(&[3, 4]).unwrap();
    cluster.fence(&[2]);
    let late = cluster.proposal(&[1, 3, 4]);
    cluster.delete(TopicKey::Name("t".to_owned())).unwrap();
    cluster.run(Command::AlterIsr(vec![late]));
    assert_eq!((cluster.image.partition_count(), cluster.image.user_replica_count()), (0, 0));
    assert_eq!(cluster.run(Command::UnregisterBroker(BrokerId(2))), Reply::Done);
}
