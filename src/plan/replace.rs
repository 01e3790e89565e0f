//! Plans that add, drop or replace some replicas of each partition, and leave the others where they are.
//!
//! They name no shards: the controller places a new replica as it does a new topic's.

use super::{Change, Hosts, Impossible, Plan};
use crate::protocol::layout::{Layout, Partition, Topic};
use crate::types::BrokerId;

/// Gives every partition of `topic` this many replicas, which is at least one.
pub(crate) fn set_replication<'a>(
    layout: &'a Layout,
    topic: &'a Topic,
    factor: usize,
) -> Result<Plan<'a>, Impossible> {
    let mut chooser = Chooser::new(layout, None);
    let too_few = Impossible::TooFewBrokers { factor, up: chooser.hosts.len() };
    if factor > chooser.hosts.len() {
        return Err(too_few);
    }
    chooser.begin(topic);
    let mut plan = Plan::default();
    for partition in topic.partitions.iter().filter(|partition| partition.destination().count() != factor) {
        if partition.leader.is_none() {
            plan.leaderless.push((&topic.name, partition));
            continue;
        }
        let mut brokers = Vec::from_iter(partition.destination().map(|(broker, _)| broker));
        while brokers.len() > factor {
            brokers.remove(chooser.give_up(partition, &brokers));
        }
        while brokers.len() < factor {
            brokers.push(chooser.take(partition, &brokers).expect("more are up than hold a replica"));
        }
        plan.changes.push(change(topic, partition, brokers));
    }
    Ok(plan)
}

/// Replaces every replica of `broker`, which may be down.
pub(crate) fn drain(layout: &Layout, broker: BrokerId) -> Result<Plan<'_>, Impossible> {
    let mut chooser = Chooser::new(layout, Some(broker));
    let mut plan = Plan::default();
    for topic in &layout.topics {
        chooser.begin(topic);
        for partition in &topic.partitions {
            let mut brokers = Vec::from_iter(partition.destination().map(|(broker, _)| broker));
            let Some(place) = brokers.iter().position(|holder| *holder == broker) else { continue };
            if partition.leader.is_none() {
                plan.leaderless.push((&topic.name, partition));
                continue;
            }
            brokers[place] = chooser.take(partition, &brokers).ok_or_else(|| Impossible::NowhereToGo {
                topic: topic.name.clone(),
                index: partition.index,
                factor: brokers.len(),
            })?;
            plan.changes.push(change(topic, partition, brokers));
        }
    }
    Ok(plan)
}

fn change<'a>(topic: &'a Topic, partition: &'a Partition, brokers: Vec<BrokerId>) -> Change<'a> {
    Change { topic: &topic.name, partition, target: brokers.into_iter().map(|id| (id, None)).collect() }
}

/// Picks brokers so that racks differ, then so that the topic is spread, then so that all replicas are.
struct Chooser<'a> {
    hosts: Hosts<'a>,
    is_draining: bool,
    /// Replicas by host.
    overall: Vec<usize>,
    in_topic: Vec<usize>,
}

impl<'a> Chooser<'a> {
    fn new(layout: &'a Layout, except: Option<BrokerId>) -> Self {
        let hosts = Hosts::new(layout, except);
        let overall = hosts.count(layout.partitions().map(|(_, partition)| partition));
        Self { hosts, is_draining: except.is_some(), overall, in_topic: Vec::new() }
    }

    fn begin(&mut self, topic: &Topic) {
        self.in_topic = self.hosts.count(&topic.partitions);
    }

    fn holders(&self, brokers: &[BrokerId]) -> Vec<usize> {
        brokers.iter().filter_map(|&broker| self.hosts.find(broker)).collect()
    }

    /// A broker to join `brokers`.
    fn take(&mut self, partition: &Partition, brokers: &[BrokerId]) -> Option<BrokerId> {
        let holders = self.holders(brokers);
        let host = (0..self.hosts.len()).filter(|host| !holders.contains(host)).min_by_key(|&host| {
            // One that a move under way would remove has the records already, but may be being drained too.
            let has_records = partition.is_on(self.hosts.brokers[host].id);
            let undoes_drain = has_records && self.is_draining;
            (
                undoes_drain,
                self.hosts.rack_mates(&holders, host),
                !has_records,
                self.in_topic[host],
                self.overall[host],
            )
        })?;
        self.in_topic[host] += 1;
        self.overall[host] += 1;
        Some(self.hosts.brokers[host].id)
    }

    /// The place in `brokers` of the one to drop. Those that are behind go first, and the leader last.
    fn give_up(&mut self, partition: &Partition, brokers: &[BrokerId]) -> usize {
        let holders = self.holders(brokers);
        let worst = (0..brokers.len()).max_by_key(|&place| {
            let (broker, host) = (brokers[place], self.hosts.find(brokers[place]));
            let crowding = host.map(|host| {
                let follows = partition.leader != Some(broker);
                (self.hosts.rack_mates(&holders, host), follows, self.in_topic[host], self.overall[host])
            });
            (!partition.isr.contains(&broker), host.is_none(), crowding)
        });
        let place = worst.expect("a partition has a replica");
        if let Some(host) = self.hosts.find(brokers[place]) {
            self.in_topic[host] -= 1;
            self.overall[host] -= 1;
        }
        place
    }
}
