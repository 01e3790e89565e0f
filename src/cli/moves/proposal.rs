//! A plan as people read it.

use indicatif::HumanBytes;

use super::progress::rounded;
use crate::admin::moves::{Proposal, Tally, Throttle, Transfer};
use crate::cli::output::{Table, comma_list, counted};
use crate::protocol::layout::Target;

/// A longer plan is cut short, except in a dry run.
const MAX_ROWS: usize = 40;

/// Empty if there is nothing to do.
pub(super) fn text(proposal: &Proposal, in_full: bool) -> String {
    let mut text = String::new();
    if !proposal.transfers.is_empty() {
        let shown = proposal.transfers.len().min(if in_full { usize::MAX } else { MAX_ROWS });
        text += &table(&proposal.transfers[..shown]).to_string();
        if shown < proposal.transfers.len() {
            text += &format!("... and {} more, which --dry-run lists\n", proposal.transfers.len() - shown);
        }
        text += &format!("\n{}\n", summary(proposal));
    }
    if proposal.elections > 0 {
        text +=
            &format!("The preferred leader will take over {}.\n", counted(proposal.elections, "partition"));
    }
    if proposal.leaderless > 0 {
        text += &format!("{} without a leader cannot change.\n", counted(proposal.leaderless, "partition"));
    }
    text
}

fn summary(proposal: &Proposal) -> String {
    let Tally { left_bytes, least_time, .. } = *proposal.tally();
    let mut text = counted(proposal.transfers.len(), "move");
    let under_way = proposal.transfers.iter().filter(|transfer| transfer.under_way.is_some()).count();
    if under_way > 0 {
        text += &format!(" ({under_way} under way)");
    }
    let mut copying = proposal.transfers.iter().filter(|transfer| !transfer.copies.is_empty());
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
            (&transfer.partition, [transfer.origin(), transfer.destination()].map(list));
        table.row(&[&partition.topic, &partition.index, &from, &to, &transfer.bytes_left()]);
    }
    table
}
