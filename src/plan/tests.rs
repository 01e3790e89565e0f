//! Plans for chosen layouts, and what holds for the plans of any layout.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::protocol::layout::{Move, Replica, Topic};
use crate::types::ShardIndex;

/// Brokers 0, 1 and so on with two shards, in the racks that the letters name. `-` is no rack.
fn cluster(racks: &str) -> Layout {
    let brokers = (0..).zip(racks.chars()).map(|(id, rack)| Broker {
        id: BrokerId(id),
        rack: (rack != '-').then(|| rack.into()),
        shards: 2,
        state: State::Up,
    });
    Layout { brokers: brokers.collect(), topics: Vec::new() }
}

fn settled(index: i32, replicas: Vec<Replica>) -> Partition {
    let isr = Vec::from_iter(replicas.iter().map(|replica| replica.0));
    Partition { index, leader: Some(isr[0]), replicas, isr, eligible: Vec::new(), min_isr: 1, moving: None }
}

/// Adds a topic with everything on shard 0.
fn add_topic<B: IntoIterator<Item = i32>>(layout: &mut Layout, partitions: impl IntoIterator<Item = B>) {
    let replicas = |brokers: B| brokers.into_iter().map(|id| (BrokerId(id), ShardIndex(0))).collect();
    let partitions = (0..).zip(partitions).map(|(index, brokers)| settled(index, replicas(brokers)));
    layout
        .topics
        .push(Topic { name: format!("t{:06}", layout.topics.len()), partitions: partitions.collect() });
}

/// The layout once the moves have begun, or once they have ended.
fn apply(layout: &Layout, plan: &Plan, finish: bool) -> Layout {
    let mut after = layout.clone();
    for Change { topic, partition, target } in &plan.changes {
        let replicas = target.iter().map(|&(broker, shard)| (broker, shard.unwrap_or_default()));
        let mut new = settled(partition.index, replicas.collect());
        if !finish {
            let adding = new.isr.iter().copied().filter(|&broker| !partition.is_on(broker)).collect();
            let leaving = Vec::from_iter(partition.replicas.iter().filter(|replica| !new.is_on(replica.0)));
            let removing = leaving.iter().map(|replica| replica.0).collect();
            new.replicas.extend(leaving);
            new.moving = Some(Move { adding, removing, bytes_per_second: None });
        }
        let at = after.topics.binary_search_by_key(topic, |topic| &topic.name).unwrap();
        after.topics[at].partitions[partition.index as usize] = new;
    }
    after
}

fn copies(plan: &Plan) -> usize {
    let added = |change: &Change| change.target.iter().filter(|new| !change.partition.is_on(new.0)).count();
    plan.changes.iter().map(added).sum()
}

fn targets(plan: &Plan) -> Vec<Vec<i32>> {
    plan.changes.iter().map(|change| change.target.iter().map(|(broker, _)| broker.0).collect()).collect()
}

/// By broker and shard, the replicas among the first `depth` of each partition.
fn counts(layout: &Layout, depth: usize) -> Vec<Vec<usize>> {
    let mut counts = Vec::from_iter(layout.brokers.iter().map(|broker| vec![0; broker.shards.into()]));
    for (broker, shard) in layout.partitions().flat_map(|(_, one)| one.destination().take(depth)) {
        counts[broker.0 as usize][usize::from(shard.0)] += 1;
    }
    counts
}

fn by_broker(layout: &Layout, depth: usize) -> Vec<usize> {
    counts(layout, depth).iter().map(|shards| shards.iter().sum()).collect()
}

const LEADERS: usize = 1;
const REPLICAS: usize = usize::MAX;

fn is_even(counts: &[usize]) -> bool {
    counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1
}

#[test]
fn a_new_broker_gets_its_share_of_every_topic() {
    let mut layout = cluster("----");
    for partitions in [48, 12, 12] {
        add_topic(&mut layout, (0..partitions).map(|index| [index % 3, (index + 1) % 3]));
    }
    let plan = rebalance(&layout).unwrap();
    assert_eq!(copies(&plan), 36);
    let after = apply(&layout, &plan, true);
    assert_eq!((by_broker(&after, REPLICAS), by_broker(&after, LEADERS)), (vec![36; 4], vec![18; 4]));
    let on_new = |topic: &Topic| topic.partitions.iter().filter(|one| one.is_on(BrokerId(3))).count();
    assert_eq!(Vec::from_iter(after.topics.iter().map(on_new)), [24, 6, 6]);
}

#[test]
fn a_small_topic_beside_a_large_one_is_spread_as_evenly() {
    for (partitions, factor) in [(12, 3), (8, 1)] {
        let mut layout = cluster("----");
        add_topic(&mut layout, (0..50).map(|index| (index..index + 3).map(|broker| broker % 3)));
        add_topic(&mut layout, (0..partitions).map(|index| (index..index + factor).map(|broker| broker % 3)));
        let mut after = apply(&layout, &rebalance(&layout).unwrap(), true);
        after.topics.remove(0);
        let counts = by_broker(&after, REPLICAS);
        assert!(
            counts.iter().all(|count| count.abs_diff((partitions * factor / 4) as usize) <= 1),
            "{counts:?}"
        );
    }
}

#[test]
fn leaders_are_passed_along_a_chain_without_copying() {
    let mut layout = cluster("---");
    // Broker 0 leads two and broker 2 none, and they share no partition.
    add_topic(&mut layout, [vec![0, 1], vec![0], vec![1, 2]]);
    let plan = rebalance(&layout).unwrap();
    assert_eq!((copies(&plan), by_broker(&apply(&layout, &plan, true), LEADERS)), (0, vec![1, 1, 1]));
}

#[test]
fn racks_come_before_even_numbers() {
    let mut layout = cluster("aaab");
    add_topic(&mut layout, (0..6).map(|index| [index % 3, (index + 1) % 3]));
    let plan = rebalance(&layout).unwrap();
    assert_eq!((copies(&plan), by_broker(&apply(&layout, &plan, true), REPLICAS)), (6, vec![2, 2, 2, 6]));
}

#[test]
fn a_rebalance_needs_every_broker_that_has_replicas() {
    let mut layout = cluster("---");
    add_topic(&mut layout, [[0], [0]]);
    layout.brokers[1].state = State::Down;
    assert_eq!(by_broker(&apply(&layout, &rebalance(&layout).unwrap(), true), REPLICAS), [1, 0, 1]);
    layout.brokers[0].state = State::Stopping;
    assert_eq!(rebalance(&layout), Err(Impossible::BrokerIsDown(BrokerId(0))));
}

#[test]
fn a_lower_factor_drops_what_is_behind_or_shares_a_rack_and_keeps_the_leader() {
    let mut layout = cluster("aab");
    add_topic(&mut layout, [[0, 1, 2], [1, 2, 0], [0, 1, 2]]);
    layout.topics[0].partitions[2].isr.pop();
    let lowered = |factor| targets(&set_replication(&layout, &layout.topics[0], factor).unwrap());
    assert_eq!(lowered(2), [[0, 2], [1, 2], [0, 1]]);
    assert_eq!(lowered(1), [[0], [1], [0]]);
}

#[test]
fn a_higher_factor_takes_other_racks_and_only_brokers_that_are_up() {
    let mut layout = cluster("aabb");
    add_topic(&mut layout, [[0], [1], [2]]);
    layout.brokers[3].state = State::Down;
    let raised = |factor| set_replication(&layout, &layout.topics[0], factor);
    assert_eq!(targets(&raised(2).unwrap()), [[0, 2], [1, 2], [2, 0]]);
    assert_eq!(raised(4), Err(Impossible::TooFewBrokers { factor: 4, up: 3 }));
}

#[test]
fn a_drain_leaves_what_has_no_leader_and_refuses_to_lower_a_factor() {
    let mut layout = cluster("---");
    add_topic(&mut layout, [vec![1, 0], vec![0]]);
    layout.brokers[0].state = State::Down;
    layout.topics[0].partitions[1].leader = None;
    let plan = drain(&layout, BrokerId(0)).unwrap();
    assert_eq!((targets(&plan), plan.leaderless.len()), (vec![vec![1, 2]], 1));
    add_topic(&mut layout, [[1, 2, 0]]);
    let refusal = Impossible::NowhereToGo { topic: "t000001".into(), index: 0, factor: 3 };
    assert_eq!(drain(&layout, BrokerId(0)), Err(refusal));
}

#[test]
fn a_second_drain_does_not_undo_one_that_is_under_way() {
    let mut layout = cluster("-----");
    add_topic(&mut layout, [[3, 4, 0]]);
    let begun = apply(&layout, &drain(&layout, BrokerId(3)).unwrap(), false);
    assert_eq!(targets(&drain(&begun, BrokerId(4)).unwrap()), [[1, 2, 0]]);
}

#[test]
fn the_most_partitions_that_a_cluster_holds_are_planned() {
    let mut layout = cluster(&"abc".repeat(10));
    let ring = |index: i32| [0, 1, 2].map(|step| (index + step) % 21);
    add_topic(&mut layout, (0..100_000).map(ring));
    (0..50_000).for_each(|topic| add_topic(&mut layout, [ring(topic), ring(topic + 1)]));
    let plan = rebalance(&layout).unwrap();
    let after = apply(&layout, &plan, true);
    assert_eq!((copies(&plan), by_broker(&after, REPLICAS)), (9 * 20_000, vec![20_000; 30]));
    assert!(is_even(&by_broker(&after, LEADERS)));
    assert_eq!(copies(&drain(&after, BrokerId(4)).unwrap()), 20_000);
    assert_eq!(copies(&set_replication(&after, &after.topics[0], 4).unwrap()), 100_000);
}

/// Up to 7 brokers in up to 3 racks, with topics that lie on some of them only.
fn any_layout() -> impl Strategy<Value = Layout> {
    (1..=7_usize, 1..=3_u8, any::<u64>()).prop_map(|(brokers, racks, seed)| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut layout =
            cluster(&String::from_iter((0..brokers).map(|_| char::from(b'a' + random.u8(..racks)))));
        layout.brokers.iter_mut().for_each(|broker| broker.shards = random.u16(1..=4));
        for topic in 0..random.usize(1..5) {
            let mut holders = layout.brokers[..random.usize(1..=brokers)].to_vec();
            let factor = random.usize(1..=holders.len().min(4));
            let partitions = (0..random.i32(1..20)).map(|index| {
                random.shuffle(&mut holders);
                let place = |broker: &Broker| (broker.id, ShardIndex(random.u16(..broker.shards)));
                settled(index, holders[..factor].iter().map(place).collect())
            });
            layout.topics.push(Topic { name: format!("t{topic}"), partitions: partitions.collect() });
        }
        layout
    })
}

fn distinct_brokers(partition: &Partition) -> usize {
    BTreeSet::from_iter(partition.replicas.iter().map(|replica| replica.0)).len()
}

fn racks(layout: &Layout, partition: &Partition) -> usize {
    BTreeSet::from_iter(partition.replicas.iter().map(|(id, _)| &layout.broker(*id).unwrap().rack)).len()
}

proptest! {
    #[test]
    fn a_rebalance_evens_out_with_the_fewest_copies_and_leaves_nothing_to_do(layout in any_layout()) {
        let plan = rebalance(&layout).unwrap();
        let after = apply(&layout, &plan, true);
        let all_racks = BTreeSet::from_iter(layout.brokers.iter().map(|broker| &broker.rack)).len();
        for ((_, old), (_, new)) in layout.partitions().zip(after.partitions()) {
            prop_assert_eq!([distinct_brokers(new), new.replicas.len()], [old.replicas.len(); 2]);
            prop_assert_eq!(racks(&layout, new), all_racks.min(new.replicas.len()));
        }
        for depth in [LEADERS, REPLICAS] {
            prop_assert!(counts(&after, depth).iter().all(|shards| is_even(shards)));
        }
        if all_racks == 1 {
            let (mut before, mut now) = (by_broker(&layout, REPLICAS), by_broker(&after, REPLICAS));
            prop_assert!(is_even(&now));
            before.sort_unstable();
            now.sort_unstable();
            let least: usize = now.iter().zip(before).map(|(now, before)| now.saturating_sub(before)).sum();
            prop_assert_eq!(copies(&plan), least);
        }
        let leaders = by_broker(&after, LEADERS);
        for (_, partition) in after.partitions() {
            let led = |replica: &Replica| leaders[replica.0.0 as usize];
            prop_assert!(partition.replicas.iter().all(|other| led(other) + 1 >= led(&partition.replicas[0])));
        }
        for later in [apply(&layout, &plan, false), after] {
            prop_assert_eq!(rebalance(&later).unwrap(), Plan::default());
        }
    }

    #[test]
    fn a_drain_copies_only_the_brokers_replicas(layout in any_layout()) {
        let broker = BrokerId(0);
        let is_everywhere = |(_, one): (&str, &Partition)| one.replicas.len() == layout.brokers.len();
        let outcome = drain(&layout, broker);
        prop_assert_eq!(outcome.is_err(), layout.partitions().any(is_everywhere));
        let Ok(plan) = outcome else { return Ok(()) };
        prop_assert_eq!(copies(&plan), by_broker(&layout, REPLICAS)[0]);
        let after = apply(&layout, &plan, true);
        for ((_, old), (_, new)) in layout.partitions().zip(after.partitions()) {
            prop_assert!(!new.is_on(broker) && distinct_brokers(new) == old.replicas.len());
        }
        let begun = apply(&layout, &plan, false);
        prop_assert_eq!(drain(&begun, broker).unwrap(), Plan::default());
    }

    #[test]
    fn a_new_factor_only_adds_or_only_drops(layout in any_layout(), factor in 1..=7_usize) {
        let (topic, factor) = (&layout.topics[0], factor.min(layout.brokers.len()));
        let plan = set_replication(&layout, topic, factor).unwrap();
        let added = factor.saturating_sub(topic.partitions[0].replicas.len());
        prop_assert_eq!(copies(&plan), added * topic.partitions.len());
        let after = apply(&layout, &plan, true);
        for (old, new) in topic.partitions.iter().zip(&after.topics[0].partitions) {
            prop_assert_eq!(distinct_brokers(new), factor);
            prop_assert!(new.is_on(old.replicas[0].0));
            prop_assert!(racks(&layout, new) >= racks(&layout, old).min(factor));
        }
        let begun = apply(&layout, &plan, false);
        prop_assert_eq!(set_replication(&begun, &begun.topics[0], factor).unwrap(), Plan::default());
    }
}
