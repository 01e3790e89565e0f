//! What it takes to reach a goal: the moves that are planned, and those under way that are adopted.

use std::collections::BTreeSet;

use serde::Serialize;
use utoipa::ToSchema;

use super::{DEFAULT_BYTES_PER_SECOND, Goal, Tally, Throttle, Transfer, check_all};
use crate::admin::Result;
use crate::client::{Client, TopicPartition};
use crate::plan::Plan;
use crate::protocol::layout::{Layout, Order, Partition, Target};

pub(crate) struct Proposal {
    /// In the order of the layout.
    pub(crate) transfers: Vec<Transfer>,
    /// The partitions that only go back to their preferred leader.
    pub(crate) elections: usize,
    pub(crate) leaderless: usize,
    /// As first measured.
    tally: Option<Tally>,
}

/// How many of the partitions that `counts` takes are led by another than their preferred leader.
pub(crate) fn elections(layout: &Layout, counts: impl Fn(&Partition) -> bool) -> usize {
    let is_astray = |one: &Partition| one.leader != one.destination().next().map(|(broker, _)| broker);
    layout.partitions().filter(|(_, partition)| is_astray(partition) && counts(partition)).count()
}

impl Proposal {
    pub(crate) fn new(layout: &Layout, goal: Goal, throttle: Option<Throttle>) -> Result<Proposal> {
        Ok(Proposal::of_plan(layout, goal, goal.plan(layout)?, throttle))
    }

    /// Adopts every move under way, and plans none.
    pub(crate) fn under_way(layout: &Layout) -> Proposal {
        Proposal::of_plan(layout, Goal::Balance, Plan::default(), None)
    }

    fn of_plan(layout: &Layout, goal: Goal, plan: Plan, throttle: Option<Throttle>) -> Proposal {
        let mut changes = plan.changes.into_iter().peekable();
        let mut transfers = Vec::new();
        for (topic, partition) in layout.partitions() {
            let change = changes.next_if(|change| std::ptr::eq(change.partition, partition));
            let (to, under_way) = match (change, &partition.moving) {
                (Some(change), _) => (change.target, None),
                (None, Some(moving)) if goal.awaits(topic, partition) => {
                    let to = partition.destination().map(|(broker, _)| (broker, None)).collect();
                    (to, Some(Throttle(moving.bytes_per_second)))
                }
                _ => continue,
            };
            let from = Vec::from_iter(partition.origin());
            let new = to.iter().filter(|to| from.iter().all(|old| old.0 != to.0));
            transfers.push(Transfer {
                partition: TopicPartition::new(topic, partition.index),
                copies: new.map(|(broker, _)| (*broker, 0)).collect(),
                throttle: throttle.or(under_way).unwrap_or(Throttle(Some(DEFAULT_BYTES_PER_SECOND))),
                size_bytes: 0,
                from,
                to,
                under_way,
            });
        }
        let can_return = |one: &Partition| one.moving.is_none() && one.isr.contains(&one.replicas[0].0);
        let elections = if matches!(goal, Goal::Balance) { elections(layout, can_return) } else { 0 };
        Proposal { transfers, elections, leaderless: plan.leaderless.len(), tally: None }
    }

    /// Asks the brokers that send or receive a copy for their sizes. Returns a warning for each sender that
    /// does not answer.
    pub(crate) fn measure(&mut self, client: &mut Client, layout: &Layout) -> Result<Vec<String>> {
        let copying = || self.transfers.iter().filter(|transfer| !transfer.copies.is_empty());
        let senders = BTreeSet::from_iter(copying().filter_map(|transfer| transfer.leader(layout)));
        let receivers = copying().flat_map(|transfer| transfer.copies.iter().map(|copy| copy.0));
        let sizes = client.sizes(BTreeSet::from_iter(receivers.chain(senders.iter().copied())))?;
        self.transfers.iter_mut().for_each(|transfer| transfer.measure(layout, &sizes));
        self.tally.get_or_insert_with(|| Tally::planned(&self.transfers, layout));
        let silent = senders.into_iter().filter(|&broker| !sizes.has(broker));
        Ok(silent.map(|id| format!("broker {id} does not answer, so its bytes are not counted")).collect())
    }

    /// Returns once the cluster has taken the orders.
    pub(crate) fn start(&self, client: &mut Client) -> Result<()> {
        check_all(client.move_replicas(self.orders())?)
    }

    /// Watching moves that are under way needs none.
    pub(crate) fn needs_approval(&self) -> bool {
        self.transfers.iter().any(|transfer| transfer.under_way.is_none())
            || (self.transfers.is_empty() && self.elections > 0)
    }

    /// For the new moves, and for those that get a new rate.
    pub(crate) fn orders(&self) -> Vec<Order> {
        let changed = self.transfers.iter().filter(|transfer| transfer.under_way != Some(transfer.throttle));
        let orders = changed.map(|transfer| Order {
            topic: transfer.partition.topic.clone(),
            index: transfer.partition.index,
            target: Some(transfer.to.clone()),
            bytes_per_second: transfer.throttle.0,
        });
        orders.collect()
    }

    pub(crate) fn tally(&self) -> &Tally {
        self.tally.as_ref().expect("a proposal is measured before it is shown")
    }

    pub(crate) fn report(&self, executed: bool) -> MovePlan {
        let moves = self.transfers.iter().map(|transfer| PlannedMove {
            topic: transfer.partition.topic.clone(),
            partition: transfer.partition.index,
            from: places(&transfer.origin()),
            to: places(&transfer.destination()),
            bytes_to_copy: transfer.bytes_left(),
            bytes_per_second: transfer.throttle.0,
            under_way: transfer.under_way.is_some(),
        });
        MovePlan {
            executed,
            moves: moves.collect(),
            elections: self.elections,
            leaderless: self.leaderless,
            bytes_to_copy: self.tally().left_bytes,
            seconds_at_throttle: self.tally().least_seconds(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct MovePlan {
    executed: bool,
    moves: Vec<PlannedMove>,
    elections: usize,
    leaderless: usize,
    bytes_to_copy: u64,
    seconds_at_throttle: u64,
}

#[derive(Serialize, ToSchema)]
struct PlannedMove {
    topic: String,
    partition: i32,
    from: Vec<ReplicaPlace>,
    to: Vec<ReplicaPlace>,
    bytes_to_copy: u64,
    bytes_per_second: Option<u64>,
    under_way: bool,
}

#[derive(Serialize, ToSchema)]
struct ReplicaPlace {
    broker: i32,
    shard: Option<u16>,
}

fn places(replicas: &Target) -> Vec<ReplicaPlace> {
    replicas
        .iter()
        .map(|(broker, shard)| ReplicaPlace { broker: broker.0, shard: shard.map(|at| at.0) })
        .collect()
}
