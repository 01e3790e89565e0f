//! The plan that evens out a cluster. No step undoes the work of an earlier one:
//!
//! 1. Each partition's replicas are spread over the racks.
//! 2. Replicas are levelled over the brokers, as far as the racks allow. Only these two steps copy records.
//! 3. Preferred leaders are levelled over the brokers, by reordering replicas.
//! 4. On each broker, leaders and then all replicas are levelled over the shards.

use super::level::{Anywhere, Item, Rules, level};
use super::{Change, Hosts, Impossible, Plan};
use crate::protocol::layout::{Layout, Partition};
use crate::types::ShardIndex;

/// A partition as it is to be.
struct Draft<'a> {
    topic: usize,
    partition: &'a Partition,
    /// Hosts, the preferred leader first.
    holders: Vec<usize>,
    /// For each of `holders`, from the last step on.
    shards: Vec<usize>,
}

pub(crate) fn rebalance(layout: &Layout) -> Result<Plan<'_>, Impossible> {
    let hosts = &Hosts::new(layout, None);
    let mut drafts = Vec::new();
    for (topic, partitions) in layout.topics.iter().map(|topic| &topic.partitions).enumerate() {
        for partition in partitions {
            let holders =
                partition.destination().map(|(id, _)| hosts.find(id).ok_or(Impossible::BrokerIsDown(id)));
            let holders = holders.collect::<Result<_, _>>()?;
            drafts.push(Draft { topic, partition, holders, shards: Vec::new() });
        }
    }
    spread_over_racks(hosts, &mut drafts);
    level_replicas(hosts, &mut drafts);
    level_leaders(hosts, &mut drafts);
    level_shards(hosts, &mut drafts);

    let mut plan = Plan::default();
    for Draft { topic, partition, holders, shards } in drafts {
        let topic = layout.topics[topic].name.as_str();
        let replicas = holders.iter().zip(&shards);
        let replicas = replicas.map(|(&host, &shard)| (hosts.brokers[host].id, ShardIndex(shard as u16)));
        if replicas.clone().eq(partition.destination()) {
            continue;
        }
        let target = replicas.map(|(broker, shard)| (broker, Some(shard))).collect();
        match partition.leader {
            Some(_) => plan.changes.push(Change { topic, partition, target }),
            None => plan.leaderless.push((topic, partition)),
        }
    }
    Ok(plan)
}

impl Draft<'_> {
    /// The shard that the replica at `place` is on now, unless it is a new one.
    fn present_shard(&self, hosts: &Hosts, place: usize) -> Option<usize> {
        let broker = hosts.brokers[self.holders[place]].id;
        self.partition.replicas.iter().find(|replica| replica.0 == broker).map(|(_, shard)| shard.0.into())
    }

    fn has_changed(&self, hosts: &Hosts) -> bool {
        let brokers = self.holders.iter().map(|&host| hosts.brokers[host].id);
        !brokers.eq(self.partition.destination().map(|(broker, _)| broker))
    }
}

/// Every replica, as the place of its draft and its place in that.
fn replicas(drafts: &[Draft]) -> Vec<(usize, usize)> {
    let places = |(at, draft): (usize, &Draft)| (0..draft.holders.len()).map(move |place| (at, place));
    drafts.iter().enumerate().flat_map(places).collect()
}

fn spread_over_racks(hosts: &Hosts, drafts: &mut [Draft]) {
    if hosts.racks.iter().all(|rack| *rack == 0) {
        return;
    }
    let mut loads = hosts.count(drafts.iter().map(|draft| draft.partition));
    for Draft { holders, .. } in drafts {
        loop {
            let crowding = |host: usize| (hosts.rack_mates(holders, host), loads[host]);
            let worst = (0..holders.len()).max_by_key(|&place| crowding(holders[place]));
            let Some(place) = worst.filter(|&place| crowding(holders[place]).0 > 1) else { break };
            let best = (0..hosts.len()).filter(|host| !holders.contains(host)).min_by_key(|&h| crowding(h));
            let Some(to) = best.filter(|&to| crowding(to).0 + 2 <= crowding(holders[place]).0) else { break };
            loads[holders[place]] -= 1;
            loads[to] += 1;
            holders[place] = to;
        }
    }
}

struct KeepRacks<'a, 'b> {
    hosts: &'a Hosts<'a>,
    drafts: &'a mut [Draft<'b>],
    replicas: Vec<(usize, usize)>,
}

impl Rules for KeepRacks<'_, '_> {
    fn allows(&self, item: usize, to: usize) -> bool {
        let (hosts, (at, place)) = (self.hosts, self.replicas[item]);
        let holders = &self.drafts[at].holders;
        let from = holders[place];
        !holders.contains(&to)
            && (hosts.racks[to] == hosts.racks[from]
                || hosts.rack_mates(holders, to) < hosts.rack_mates(holders, from))
    }

    fn moved(&mut self, item: usize, to: usize) {
        let (at, place) = self.replicas[item];
        self.drafts[at].holders[place] = to;
    }
}

fn level_replicas(hosts: &Hosts, drafts: &mut [Draft]) {
    let replicas = replicas(drafts);
    let items = replicas.iter().map(|&(at, place)| {
        let draft = &drafts[at];
        let is_free = draft.present_shard(hosts, place).is_none();
        Item { bin: draft.holders[place], topic: draft.topic, is_free }
    });
    level(&mut Vec::from_iter(items), &vec![0; hosts.len()], &mut KeepRacks { hosts, drafts, replicas });
}

struct AmongHolders<'a, 'b>(&'a [Draft<'b>]);

impl Rules for AmongHolders<'_, '_> {
    const CHAINS: bool = true;

    fn allows(&self, item: usize, to: usize) -> bool {
        self.0[item].holders.contains(&to)
    }
}

fn level_leaders(hosts: &Hosts, drafts: &mut [Draft]) {
    let item =
        |draft: &Draft| Item { bin: draft.holders[0], topic: draft.topic, is_free: draft.has_changed(hosts) };
    let mut items = Vec::from_iter(drafts.iter().map(item));
    level(&mut items, &vec![0; hosts.len()], &mut AmongHolders(drafts));
    for (draft, leader) in drafts.iter_mut().zip(items) {
        draft.holders.sort_by_key(|&host| host != leader.bin);
    }
}

fn level_shards(hosts: &Hosts, drafts: &mut [Draft]) {
    let mut by_host = vec![Vec::new(); hosts.len()];
    for (at, place) in replicas(drafts) {
        let draft = &mut drafts[at];
        // Replicas on shards of the same index share their connections.
        let usual = draft.partition.replicas[0].1.0.into();
        let (host, shard) = (draft.holders[place], draft.present_shard(hosts, place).unwrap_or(usual));
        draft.shards.push(shard % usize::from(hosts.brokers[host].shards));
        by_host[host].push((at, place));
    }
    for (broker, replicas) in hosts.brokers.iter().zip(by_host) {
        let (leaders, followers): (Vec<_>, Vec<_>) = replicas.into_iter().partition(|(_, place)| *place == 0);
        let mut fixed = vec![0; broker.shards.into()];
        for replicas in [leaders, followers] {
            let items = replicas.iter().map(|&(at, place)| {
                let draft = &drafts[at];
                let is_free = draft.present_shard(hosts, place).is_none();
                Item { bin: draft.shards[place], topic: draft.topic, is_free }
            });
            let mut items = Vec::from_iter(items);
            level(&mut items, &fixed, &mut Anywhere);
            for ((at, place), item) in replicas.into_iter().zip(items) {
                drafts[at].shards[place] = item.bin;
                fixed[item.bin] += 1;
            }
        }
    }
}
