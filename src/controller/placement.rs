//! Chooses the brokers and shards of partitions.
//!
//! On each broker, a topic's replicas differ by at most one from shard to shard, so that one busy topic uses
//! every core. Within that rule a new replica goes to the shard with the fewest overall.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::metadata::{Image, Partition, Registration, Topic};
use crate::types::{BrokerId, ShardIndex};

/// Ordered so that the least is the best place for a replica.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    in_topic: usize,
    overall: usize,
    shard: ShardIndex,
}

/// Places the new partitions of one topic.
pub(super) struct Placer {
    shards: BTreeMap<BrokerId, BinaryHeap<Reverse<Load>>>,
}

impl Placer {
    pub(super) fn new(image: &Image, existing: &[Partition]) -> Self {
        let mut in_topic = BTreeMap::new();
        for &replica in existing.iter().flat_map(|partition| &partition.replicas) {
            *in_topic.entry(replica).or_insert(0) += 1;
        }
        let loads = |broker: &Registration| {
            let load = |shard| Load {
                in_topic: in_topic.get(&(broker.id, shard)).copied().unwrap_or(0),
                overall: image.replicas_on((broker.id, shard)),
                shard,
            };
            (0..broker.shards).map(|shard| Reverse(load(ShardIndex(shard)))).collect()
        };
        Self { shards: image.brokers().map(|broker| (broker.id, loads(broker))).collect() }
    }

    /// Places `count` partitions on the brokers in turn, beginning with the emptiest.
    pub(super) fn spread(mut self, count: usize, replication_factor: usize) -> Vec<Partition> {
        let mut brokers: Vec<BrokerId> = self.shards.keys().copied().collect();
        brokers.sort_by_key(|id| self.shards[id].iter().map(|Reverse(load)| load.overall).sum::<usize>());
        let place_next = |_| {
            let partition = self.place(&brokers[..replication_factor]);
            brokers.rotate_left(1);
            partition
        };
        (0..count).map(place_next).collect()
    }

    /// Places one partition on `brokers`, which are registered.
    pub(super) fn place(&mut self, brokers: &[BrokerId]) -> Partition {
        let replicas = brokers.iter().map(|broker| {
            let best = self.shards.get_mut(broker).and_then(BinaryHeap::peek_mut);
            let Reverse(load) = &mut *best.expect("a registered broker has a shard");
            load.in_topic += 1;
            load.overall += 1;
            (*broker, load.shard)
        });
        Partition::new(replicas.collect())
    }
}

/// Deals the broker's replicas out to its new number of shards, and returns the topics that this changes.
pub(super) fn respread(image: &Image, broker: &Registration) -> Vec<Topic> {
    let mut turns = (0..broker.shards).cycle();
    let changed = image.topics().filter_map(|before| {
        let mut topic = Topic::clone(before);
        let replicas = topic.partitions.iter_mut().flat_map(|partition| &mut partition.replicas);
        for ((_, shard), turn) in replicas.filter(|(id, _)| *id == broker.id).zip(&mut turns) {
            *shard = ShardIndex(turn);
        }
        (topic != **before).then_some(topic)
    });
    changed.collect()
}
