//! The commands that move replicas: plan, confirm, start the moves, and watch them end.

mod progress;
mod proposal;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;

use super::confirm::{self, Confirm};
use super::options::Common;
use super::output::{counted, note};
pub(super) use crate::admin::moves::Goal;
use crate::admin::moves::{LEAST_BYTES_PER_SECOND, Proposal, Stage, Tally, Throttle, elections};
use crate::client::{Client, TopicPartition};
use crate::protocol::layout::Layout;
use progress::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A look at a large cluster is work for it, so the pause is at least this many times as long as the look.
const REST_FACTOR: u32 = 4;

#[derive(Args)]
pub(super) struct Options {
    /// The most bytes a second that each broker copies in, and out, or `off` [default: 50M, or the rate that
    /// a move under way has]
    #[arg(long, value_name = "RATE", value_parser = throttle)]
    throttle: Option<Throttle>,
    #[command(flatten)]
    confirm: Confirm,
}

fn throttle(text: &str) -> Result<Throttle, &'static str> {
    match crate::config::parse_size(text.trim_end_matches("/s")) {
        _ if text == "off" => Ok(Throttle(None)),
        Some(rate) if rate >= LEAST_BYTES_PER_SECOND as i64 => Ok(Throttle(Some(rate as u64))),
        _ => Err("write bytes a second from 1K up, such as 500K or 100M, or write off"),
    }
}

fn reached(goal: Goal) -> String {
    match goal {
        Goal::Replication { topic, factor } => {
            format!("Topic {topic:?} has replication factor {factor}.\n")
        }
        Goal::Drain(id) => format!("Broker {id} has no replicas.\n"),
        Goal::Balance => "The cluster is balanced.\n".into(),
    }
}

pub(super) fn run(client: &mut Client, goal: Goal, options: &Options, common: &Common) -> Result<()> {
    let layout = client.layout(None)?;
    let mut proposal = Proposal::new(&layout, goal, options.throttle)?;
    for warning in proposal.measure(client, &layout)?.into_iter().chain(goal.warning(&layout)) {
        note(format_args!("warning: {warning}"));
    }
    let dry_run = options.confirm.dry_run;
    let (text, json) = (proposal::text(&proposal, dry_run), proposal.report(!dry_run));
    if !proposal.needs_approval() {
        confirm::show(&text, common)?;
    } else if options.confirm.approves(&text, common)? && !options.confirm.yes {
        // The answer may have taken any time.
        let now = Proposal::new(&client.layout(None)?, goal, options.throttle)?;
        if now.orders() != proposal.orders() {
            bail!("nothing was changed, as the cluster is no longer as it was planned for: run this again");
        }
    }
    if dry_run {
        return common.report(&json, || if text.is_empty() { reached(goal) } else { String::new() });
    }
    proposal.start(client)?;
    let mut latest = watch(client, &mut proposal)?;
    if matches!(goal, Goal::Balance) && !text.is_empty() {
        client.elect_preferred_leaders()?;
        latest = client.layout(None)?;
        let astray = elections(&latest, |_| true);
        if astray > 0 {
            let partitions = counted(astray, "partition");
            note(format_args!(
                "warning: the preferred leader is not in sync for {partitions}, so another leads"
            ));
        }
    }
    check_reached(goal, &latest)?;
    common.report(&json, || reached(goal))
}

/// Returns the layout in which no move of the proposal is under way.
fn watch(client: &mut Client, proposal: &mut Proposal) -> Result<Layout> {
    let mut progress = None;
    let layout = loop {
        let since = Instant::now();
        let layout = client.layout(None)?;
        if proposal.transfers.iter().all(|transfer| transfer.stage(&layout) != Stage::Moving) {
            break layout;
        }
        proposal.measure(client, &layout)?;
        let tally = Tally::of(&proposal.transfers, &layout);
        progress.get_or_insert_with(|| Progress::start(&tally)).show(&tally);
        std::thread::sleep(POLL_INTERVAL.max(since.elapsed() * REST_FACTOR));
    };
    let mut diverted = proposal.transfers.iter().filter(|one| one.stage(&layout) == Stage::Diverted);
    if let Some(first) = diverted.next() {
        let moves = counted(diverted.count() + 1, "move");
        bail!("another client cancelled or changed {moves}, first that of {}", first.partition);
    }
    Ok(layout)
}

/// A cluster that changes while it is balanced is no failure, but a broker that is taken for empty would be.
fn check_reached(goal: Goal, layout: &Layout) -> Result<()> {
    let is_balance = matches!(goal, Goal::Balance);
    let left = match goal.plan(layout) {
        Err(_) if is_balance => return Ok(()),
        left => left?,
    };
    if let Some((topic, partition)) = left.leaderless.first() {
        let (count, first) = (left.leaderless.len(), TopicPartition::new(topic, partition.index));
        bail!(
            "{} could not change for want of a leader to copy from, first {first}: start a broker that has \
             its records, or delete the topic, and run this again",
            counted(count, "partition")
        );
    }
    let is_moving = layout.partitions().any(|(topic, partition)| goal.awaits(topic, partition));
    if !is_balance && (is_moving || !left.changes.is_empty()) {
        bail!("the moves have ended, but other partitions were created or moved meanwhile: run this again");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_takes_a_unit_and_cannot_be_so_low_that_nothing_moves() {
        assert_eq!([throttle("1.5MiB/s"), throttle("1572864")], [Ok(Throttle(Some(3 << 19))); 2]);
        assert_eq!(throttle("off"), Ok(Throttle(None)));
        assert!(["", "0", "50", "-1M", "fast"].iter().all(|text| throttle(text).is_err()));
    }
}
