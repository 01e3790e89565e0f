//! Chooses the brokers and shards of partitions.
//!
//! A topic is first balanced within itself, so that one busy topic uses every core, and then against all the
//! others. Brokers with as many shards as the leader's use the same shard, which keeps the replication
//! connections few.

use std::collections::BTreeMap;

use crate::metadata::{Image, Load, Partition, Registration, Replica};
use crate::types::{BrokerId, ShardIndex};

#[derive(Clone, Copy, Default)]
struct Loads {
    in_topic: Load,
    overall: Load,
}

struct Site<'a> {
    broker: &'a Registration,
    is_live: bool,
    total: Loads,
    shards: Vec<Loads>,
}

impl Site<'_> {
    /// Counts a replica of the topic, and also overall if the image does not have it yet.
    fn count(&mut self, shard: ShardIndex, leads: bool, is_new: bool) {
        for loads in [&mut self.total, &mut self.shards[usize::from(shard.0)]] {
            for load in [&mut loads.in_topic].into_iter().chain(is_new.then_some(&mut loads.overall)) {
                load.replicas += 1;
                load.leaders += usize::from(leads);
            }
        }
    }
}

/// Places the new replicas of one topic.
pub(super) struct Placer<'a> {
    /// In order of broker id.
    sites: Vec<Site<'a>>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(image: &'a Image, existing: &[Partition]) -> Self {
        let site = |broker: &'a Registration| {
            let loads =
                |shard| Loads { overall: image.load_on((broker.id, ShardIndex(shard))), ..Loads::default() };
            let shards: Vec<Loads> = (0..broker.shards).map(loads).collect();
            let overall = Load {
                replicas: shards.iter().map(|shard| shard.overall.replicas).sum(),
                leaders: shards.iter().map(|shard| shard.overall.leaders).sum(),
            };
            Site {
                broker,
                is_live: image.is_live(broker.id),
                total: Loads { overall, ..Loads::default() },
                shards,
            }
        };
        let mut placer = Self { sites: image.brokers().map(site).collect() };
        for (position, &(broker, shard)) in
            existing.iter().flat_map(|partition| partition.target().iter().enumerate())
        {
            let site = placer.site_of(broker);
            placer.sites[site].count(shard, position == 0, false);
        }
        placer
    }

    fn site_of(&self, broker: BrokerId) -> usize {
        self.sites.binary_search_by_key(&broker, |site| site.broker.id).expect("a registered broker")
    }

    /// Places `count` partitions. The cluster has `replication_factor` brokers or more, and a live one.
    pub(super) fn spread(mut self, count: usize, replication_factor: usize) -> Vec<Partition> {
        let place_next = |_| {
            let mut chosen = vec![self.next_leader()];
            while chosen.len() < replication_factor {
                chosen.push(self.next_follower(&chosen));
            }
            self.place_on(&chosen)
        };
        (0..count).map(place_next).collect()
    }

    fn next_leader(&self) -> usize {
        let cost = |&site: &usize| {
            let Site { is_live, total: Loads { in_topic, overall }, .. } = self.sites[site];
            (!is_live, in_topic.leaders, overall.leaders, in_topic.replicas, overall.replicas)
        };
        (0..self.sites.len()).min_by_key(cost).expect("the cluster has a broker")
    }

    fn next_follower(&self, chosen: &[usize]) -> usize {
        let drawback = |site: usize| {
            let rack = &self.sites[site].broker.rack;
            let in_rack =
                chosen.iter().filter(|&&other| rack.is_some() && self.sites[other].broker.rack == *rack);
            (!self.sites[site].is_live, in_rack.count())
        };
        let others = (chosen[0]..self.sites.len()).chain(0..chosen[0]).filter(|site| !chosen.contains(site));
        let least = others.clone().map(drawback).min();
        let mut best = others.filter(|&site| Some(drawback(site)) == least);
        let follower = if let [leader] = *chosen {
            // The first follower takes over when the leader fails, so each leader has them in turn.
            let turn = self.sites[leader].total.overall.leaders % best.clone().count();
            best.nth(turn)
        } else {
            best.min_by_key(|&site| {
                (self.sites[site].total.in_topic.replicas, self.sites[site].total.overall.replicas)
            })
        };
        follower.expect("the cluster has a broker for each replica")
    }

    /// Places one partition on `brokers`, which are registered and not all down.
    pub(super) fn place(&mut self, brokers: &[BrokerId]) -> Partition {
        self.place_on(&brokers.iter().map(|&broker| self.site_of(broker)).collect::<Vec<_>>())
    }

    fn place_on(&mut self, chosen: &[usize]) -> Partition {
        let first = (self.sites[chosen[0]].broker.id, self.leader_shard(chosen));
        self.sites[chosen[0]].count(first.1, true, true);
        let followers = chosen[1..].iter().map(|&site| self.follow(self.sites[site].broker.id, first));
        let partition = Partition::new([first].into_iter().chain(followers).collect());
        let live = chosen.iter().map(|&site| &self.sites[site]).filter(|site| site.is_live);
        let isr: Box<[BrokerId]> = live.map(|site| site.broker.id).collect();
        let blank = partition.brokers().filter(|broker| !isr.contains(broker)).collect();
        Partition { leader_broker: isr.first().copied(), isr, blank, ..partition }
    }

    /// The shard for the first of `chosen`, given that those with as many shards will use it too.
    fn leader_shard(&self, chosen: &[usize]) -> ShardIndex {
        let own = &self.sites[chosen[0]].shards;
        let alike =
            chosen.iter().map(|&site| &self.sites[site].shards).filter(|shards| shards.len() == own.len());
        let cost = |&shard: &usize| {
            let in_topic: usize = alike.clone().map(|shards| shards[shard].in_topic.replicas).sum();
            let overall: usize = alike.clone().map(|shards| shards[shard].overall.replicas).sum();
            (own[shard].in_topic.leaders, own[shard].overall.leaders, in_topic, overall)
        };
        ShardIndex((0..own.len()).min_by_key(cost).unwrap_or(0) as u16)
    }

    /// Places a replica on `broker` for a partition that has one at `model`.
    pub(super) fn follow(&mut self, broker: BrokerId, model: Replica) -> Replica {
        let (site, model_shards) = (self.site_of(broker), self.sites[self.site_of(model.0)].broker.shards);
        let site = &mut self.sites[site];
        let cost = |&shard: &ShardIndex| {
            let Loads { in_topic, overall } = site.shards[usize::from(shard.0)];
            (in_topic.replicas, overall.replicas, shard != model.1)
        };
        let shard = if site.broker.shards == model_shards {
            model.1
        } else {
            (0..site.broker.shards).map(ShardIndex).min_by_key(cost).unwrap_or_default()
        };
        site.count(shard, false, true);
        (broker, shard)
    }
}

/// Deals a broker's replicas out to its new number of shards.
pub(super) struct Respread {
    broker: BrokerId,
    shards: u16,
    /// For each preferred leader, so that whatever the broker leads, now or after a failure, is spread too.
    last_dealt: BTreeMap<BrokerId, u16>,
}

impl Respread {
    pub(super) fn new(broker: &Registration) -> Self {
        Self { broker: broker.id, shards: broker.shards, last_dealt: BTreeMap::new() }
    }

    pub(super) fn deal(&mut self, image: &Image, partition: &mut Partition) {
        let is_alike =
            |id| id != self.broker && image.broker(id).is_some_and(|other| other.shards == self.shards);
        let shard = match partition.replicas.iter().find(|&&(id, _)| is_alike(id)) {
            Some(&(_, shard)) => shard,
            None => {
                let start = self.last_dealt.len() as u16;
                let dealt = self.last_dealt.entry(partition.replicas[0].0).or_insert(start);
                *dealt = (*dealt + 1) % self.shards;
                ShardIndex(*dealt)
            }
        };
        partition.replicas.iter_mut().filter(|(id, _)| *id == self.broker).for_each(|own| own.1 = shard);
    }
}
