//! What a command is about to do: the moves that it plans and those under way that it adopts.

use std::collections::BTreeSet;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;

use super::progress::rounded;
use super::transfer::{Tally, Transfer};
use super::{DEFAULT_BYTES_PER_SECOND, Goal, Throttle};
use crate::cli::output::{Table, comma_list, counted, note};
use crate::client::{Client, TopicPartition};
use crate::protocol::layout::{Layout, Order, Partition, Target};
use crate::types::BrokerId;

/// A longer plan is cut short, except in a dry run.
const MAX_ROWS: usize = 40;

pub(super) struct Proposal {
    /// In the order of the layout.
    pub(super) transfers: Vec<Transfer>,
    /// The partitions that only go back to their preferred leader.
    elections: usize,
    leaderless: usize,
    /// As first measured.
    tally: Option<Tally>,
}

/// How many of the partitions that `counts` takes are led by another than their preferred leader.
pub(super) fn elections(layout: &Layout, counts: impl Fn(&Partition) -> bool) -> usize {
    let is_astray = |one: &Partition| one.leader != one.destination().next().map(|(broker, _)| broker);
    layout.partitions().filter(|(_, partition)| is_astray(partition) && counts(partition)).count()
}

impl Proposal {
    pub(super) fn new(layout: &Layout, goal: Goal, throttle: Option<Throttle>) -> Result<Proposal> {
        let plan = goal.plan(layout)?;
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
        Ok(Proposal { transfers, elections, leaderless: plan.leaderless.len(), tally: None })
    }

    /// Asks the brokers that send or receive a copy for their sizes.
    pub(super) fn measure(&mut self, client: &mut Client, layout: &Layout) -> Result<()> {
        let copying = || self.transfers.iter().filter(|transfer| !transfer.copies.is_empty());
        let senders = BTreeSet::from_iter(copying().filter_map(|transfer| transfer.leader(layout)));
        let receivers = copying().flat_map(|transfer| transfer.copies.iter().map(|copy| copy.0));
        let sizes = client.sizes(BTreeSet::from_iter(receivers.chain(senders.iter().copied())))?;
        self.transfers.iter_mut().for_each(|transfer| transfer.measure(layout, &sizes));
        if self.tally.is_none() {
            for broker in senders.into_iter().filter(|&broker| !sizes.has(broker)) {
                note(format_args!("warning: broker {broker} does not answer, so its bytes are not counted"));
            }
            self.tally = Some(Tally::planned(&self.transfers, layout));
        }
        Ok(())
    }

    /// Watching moves that are under way needs none.
    pub(super) fn needs_approval(&self) -> bool {
        self.transfers.iter().any(|transfer| transfer.under_way.is_none())
            || (self.transfers.is_empty() && self.elections > 0)
    }

    /// For the new moves, and for those that get a new rate.
    pub(super) fn orders(&self) -> Vec<Order> {
        let changed = self.transfers.iter().filter(|transfer| transfer.under_way != Some(transfer.throttle));
        let orders = changed.map(|transfer| Order {
            topic: transfer.partition.topic.clone(),
            index: transfer.partition.index,
            target: Some(transfer.to.clone()),
            bytes_per_second: transfer.throttle.0,
        });
        orders.collect()
    }

    fn tally(&self) -> &Tally {
        self.tally.as_ref().expect("a proposal is measured before it is shown")
    }

    /// Empty if there is nothing to do.
    pub(super) fn text(&self, in_full: bool) -> String {
        let mut text = String::new();
        if !self.transfers.is_empty() {
            let shown = self.transfers.len().min(if in_full { usize::MAX } else { MAX_ROWS });
            text += &table(&self.transfers[..shown]).to_string();
            if shown < self.transfers.len() {
                text += &format!("... and {} more, which --dry-run lists\n", self.transfers.len() - shown);
            }
            text += &format!("\n{}\n", self.summary());
        }
        if self.elections > 0 {
            text +=
                &format!("The preferred leader will take over {}.\n", counted(self.elections, "partition"));
        }
        if self.leaderless > 0 {
            text += &format!("{} without a leader cannot change.\n", counted(self.leaderless, "partition"));
        }
        text
    }

    fn summary(&self) -> String {
        let Tally { left_bytes, least_time, .. } = *self.tally();
        let mut text = counted(self.transfers.len(), "move");
        let under_way = self.transfers.iter().filter(|transfer| transfer.under_way.is_some()).count();
        if under_way > 0 {
            text += &format!(" ({under_way} under way)");
        }
        let mut copying = self.transfers.iter().filter(|transfer| !transfer.copies.is_empty());
        let Some(Transfer { throttle, .. }) = copying.next() else { return text + ", with nothing to copy." };
        let pace = match throttle {
            _ if copying.any(|other| other.throttle != *throttle) => {
                format!("about {} at the rates that they have", rounded(least_time))
            }
            Throttle(None) => "no throttle".into(),
            rate => format!("about {} at {rate} for each broker", rounded(least_time)),
        };
        format!("{text}, {} to copy: {pace}.", HumanBytes(left_bytes))
    }

    pub(super) fn json(&self, executed: bool) -> Report {
        let moves = self.transfers.iter().map(|transfer| Reported {
            topic: transfer.partition.topic.clone(),
            partition: transfer.partition.index,
            from: places(&origin(transfer)),
            to: places(&destination(transfer)),
            bytes_to_copy: transfer.bytes_left(),
            bytes_per_second: transfer.throttle.0,
            under_way: transfer.under_way.is_some(),
        });
        Report {
            executed,
            moves: moves.collect(),
            elections: self.elections,
            leaderless: self.leaderless,
            bytes_to_copy: self.tally().left_bytes,
            seconds_at_throttle: self.tally().least_time.as_secs_f64().ceil() as u64,
        }
    }
}

fn origin(transfer: &Transfer) -> Target {
    transfer.from.iter().map(|&(broker, shard)| (broker, Some(shard))).collect()
}

/// With the shards of the replicas that stay.
fn destination(transfer: &Transfer) -> Target {
    let present = |broker: BrokerId| transfer.from.iter().find(|old| old.0 == broker).map(|old| old.1);
    transfer.to.iter().map(|&(broker, shard)| (broker, shard.or(present(broker)))).collect()
}

/// Shards are shown only if the plan chooses them.
fn table(transfers: &[Transfer]) -> Table {
    let with_shards = transfers.iter().flat_map(|transfer| &transfer.to).any(|(_, shard)| shard.is_some());
    let list = |replicas: Target| {
        comma_list(&Vec::from_iter(replicas.into_iter().map(|(broker, shard)| match shard {
            Some(shard) if with_shards => format!("{broker}/{shard}"),
            _ => broker.to_string(),
        })))
    };
    let [from, to] = if with_shards { ["FROM(BROKER/SHARD)", "TO(BROKER/SHARD)"] } else { ["FROM", "TO"] };
    let mut table = Table::new(&["TOPIC", "PARTITION", from, to, "BYTES-TO-COPY"]);
    for transfer in transfers {
        let (partition, [from, to]) =
            (&transfer.partition, [origin(transfer), destination(transfer)].map(list));
        table.row(&[&partition.topic, &partition.index, &from, &to, &transfer.bytes_left()]);
    }
    table
}

#[derive(Serialize)]
pub(super) struct Report {
    executed: bool,
    moves: Vec<Reported>,
    elections: usize,
    leaderless: usize,
    bytes_to_copy: u64,
    seconds_at_throttle: u64,
}

#[derive(Serialize)]
struct Reported {
    topic: String,
    partition: i32,
    from: Vec<Place>,
    to: Vec<Place>,
    bytes_to_copy: u64,
    bytes_per_second: Option<u64>,
    under_way: bool,
}

#[derive(Serialize)]
struct Place {
    broker: i32,
    shard: Option<u16>,
}

fn places(replicas: &Target) -> Vec<Place> {
    replicas.iter().map(|(broker, shard)| Place { broker: broker.0, shard: shard.map(|at| at.0) }).collect()
}
