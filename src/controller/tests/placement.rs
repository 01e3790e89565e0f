use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;

/// The difference between the fullest shard and the emptiest.
fn unevenness<'a>(partitions: impl IntoIterator<Item = &'a Partition>, shards: u16) -> usize {
    let mut counts = vec![0; shards.into()];
    partitions.into_iter().for_each(|partition| counts[usize::from(partition.leader().unwrap().1.0)] += 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

proptest! {
    #[test]
    fn partitions_spread_evenly_through_creation_growth_and_a_new_shard_count(
        shards in 1..9u16,
        later_shards in 1..9u16,
        sizes in prop::collection::vec((1..20, 1..20), 1..12),
    ) {
        let mut cluster = Cluster::new(shards);
        for (number, &(size, _)) in sizes.iter().enumerate() {
            let topic = cluster.create(counted(&format!("t{number}"), size, 1)).unwrap();
            prop_assert!(unevenness(&topic.partitions, shards) <= 1);
            prop_assert!(unevenness(cluster.partitions(), shards) <= 1);
        }
        for (number, &(size, added)) in sizes.iter().enumerate() {
            let before = Topic::clone(cluster.image.topic_by_name(&format!("t{number}")).unwrap());
            let topic = cluster.grow(&before.name, size + added, None).unwrap();
            prop_assert_eq!(topic.partitions.len() as i32, size + added);
            prop_assert!(topic.partitions.starts_with(&before.partitions));
            prop_assert!(unevenness(&topic.partitions, shards) <= 1);
        }
        cluster.register(1, later_shards);
        prop_assert!(shards == later_shards || unevenness(cluster.partitions(), later_shards) <= 1);
        prop_assert!(cluster.image.topics().all(|topic| unevenness(&topic.partitions, later_shards) <= 1));
        prop_assert!(cluster.partitions().all(|partition| partition.leader_epoch == LeaderEpoch(2)));
    }
}

#[test]
fn a_new_partition_goes_to_the_shard_that_a_deletion_emptied() {
    let mut cluster = Cluster::new(3);
    cluster.create_all(["a", "b", "c"].map(|name| counted(name, 1, 1)).into());
    cluster.delete(TopicKey::Name("b".to_owned())).unwrap();
    assert_eq!(cluster.create(counted("d", 1, 1)).unwrap().partitions[0].leader().unwrap().1, ShardIndex(1));
}

#[test]
fn a_restart_with_the_same_shards_moves_nothing() {
    let mut cluster = Cluster::new(2);
    let created = cluster.create_all(["b", "a"].map(|name| counted(name, 1, 1)).into());
    cluster.register(1, 2);
    for topic in created.into_iter().map(Result::unwrap) {
        let partition = &cluster.image.topic_by_id(topic.id).unwrap().partitions[0];
        assert_eq!(partition.leader(), topic.partitions[0].leader());
    }
}

/// The difference between the commonest of `expected` values and the rarest.
fn imbalance<T: Ord>(values: impl IntoIterator<Item = T>, expected: usize) -> usize {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    let least = if counts.len() < expected { 0 } else { *counts.values().min().unwrap() };
    counts.values().max().unwrap() - least
}

#[test]
fn leaders_replicas_and_successors_are_balanced_in_one_large_topic_and_over_many_small_ones() {
    let shapes =
        [(2, 1, 2), (2, 2, 2), (3, 2, 2), (3, 3, 3), (3, 4, 3), (4, 3, 2), (5, 2, 3), (5, 4, 3), (6, 8, 3)];
    for ((brokers, shards, factor), size) in
        shapes.into_iter().flat_map(|shape| [(shape, 240), (shape, 3), (shape, 1)])
    {
        let mut cluster = Cluster::of(brokers, shards);
        cluster
            .create_all((0..240 / size).map(|number| counted(&format!("t{number}"), size, factor)).collect());
        let (brokers, cores) = (brokers as usize, brokers as usize * usize::from(shards));
        let replicas = || cluster.partitions().flat_map(|partition| partition.replicas.to_vec());
        let successions =
            cluster.partitions().map(|partition| (partition.replicas[0].0, partition.replicas[1].0));
        let found = [
            imbalance(cluster.partitions().map(|partition| partition.leader_broker), brokers),
            imbalance(cluster.partitions().map(Partition::leader), cores),
            imbalance(successions, brokers * (brokers - 1)),
            imbalance(replicas().map(|(broker, _)| broker), brokers),
            imbalance(replicas(), cores),
        ];
        let allowed = [1, 2, 1, 2, 6];
        let case = format!("{brokers} brokers, {shards} shards, factor {factor}, size {size}: {found:?}");
        assert!(found.iter().zip(allowed).all(|(&found, allowed)| found <= allowed), "{case}");
        let shares_shard = |p: &Partition| p.replicas.iter().all(|replica| replica.1 == p.replicas[0].1);
        assert!(cluster.partitions().all(shares_shard), "{case}");
    }
}

#[test]
fn a_failed_brokers_leaderships_spread_over_all_the_others() {
    let mut cluster = Cluster::of(4, 2);
    cluster.create(counted("t", 48, 3)).unwrap();
    cluster.fence(&[2]);
    assert_eq!(imbalance(cluster.partitions().map(|partition| partition.leader_broker), 3), 0);
}

#[test]
fn a_partition_uses_every_rack_before_any_twice() {
    let mut cluster = Cluster::empty();
    for (id, rack) in (1..).zip(["a", "a", "b", "b", "c", "c"]) {
        let registration = Registration { rack: Some(rack.to_owned()), ..cluster.next_run(id) };
        cluster.start(registration, None);
    }
    for factor in 2..=5 {
        let topic = cluster.create(counted(&format!("t{factor}"), 24, factor)).unwrap();
        for partition in &topic.partitions {
            let racks: BTreeSet<_> =
                partition.brokers().map(|id| &cluster.image.broker(id).unwrap().rack).collect();
            assert_eq!(racks.len(), factor.min(3) as usize);
        }
        assert!(imbalance(topic.partitions.iter().flat_map(Partition::brokers), 6) <= 2);
    }
}

#[test]
fn brokers_with_different_shard_counts_each_use_all_of_theirs() {
    let mut cluster = Cluster::new(2);
    cluster.register(2, 5);
    cluster.create(counted("t", 40, 2)).unwrap();
    for (id, shards) in [(1, 2), (2, 5)] {
        assert!(
            imbalance(cluster.partitions().map(|partition| partition.shard_on(BrokerId(id))), shards) <= 1
        );
    }
}

#[test]
fn brokers_that_change_to_one_shard_count_share_shards_again_and_spread_their_leaders() {
    let mut cluster = Cluster::of(3, 2);
    cluster.create(counted("t", 36, 3)).unwrap();
    (1..=3).for_each(|id| cluster.register(id, 3));
    assert_eq!(imbalance(cluster.partitions().map(|partition| partition.replicas[0]), 9), 0);
    assert!(cluster.partitions().all(|p| p.replicas.iter().all(|replica| replica.1 == p.replicas[0].1)));
}

#[test]
fn a_broker_that_is_down_is_used_only_when_needed_and_is_eligible_while_too_few_are_in_sync() {
    let mut cluster = Cluster::of(3, 2);
    cluster.set(Resource::Broker(None), MIN_ISR, "3").unwrap();
    cluster.fence(&[1]);
    let pairs = cluster.create(counted("pairs", 6, 2)).unwrap();
    assert!(pairs.partitions.iter().all(|partition| partition.shard_on(BrokerId(1)).is_none()));
    for partition in &cluster.create(counted("all", 6, 3)).unwrap().partitions {
        assert_eq!((partition.replicas[2].0, partition.leader()), (BrokerId(1), Some(partition.replicas[0])));
        assert_eq!(
            (partition.isr.len(), partition.eligible.len(), &*partition.blank),
            (2, 1, &[BrokerId(1)][..])
        );
    }
    let refusal = cluster.create(counted("more", 1, 4)).unwrap_err();
    assert!(refusal.error == InvalidReplicationFactor && refusal.message.contains("has 3"), "{refusal:?}");

    assert_eq!(error(cluster.create(manual(&[(0, &[1])]))), InvalidReplicaAssignment);
    cluster.create(NewTopic { name: "t".to_owned(), ..manual(&[(0, &[1, 3])]) }).unwrap();
    assert_eq!((cluster.replicas(), cluster.roles()), (vec![1, 3], (3, vec![3], vec![1])));

    cluster.fence(&[2, 3]);
    assert_eq!(error(cluster.create(counted("none", 1, 1))), InvalidReplicationFactor);
    assert_eq!(error(cluster.grow("t", 2, None)), InvalidReplicationFactor);
}
