//! `corelog cluster`.

mod status;

use anyhow::Result;
use clap::{Subcommand, value_parser};
use serde_json::json;

use super::confirm::Confirm;
use super::moves::{self, Goal};
use super::options::Common;
use super::output::{comma_list, counted};
use crate::admin;
use crate::client::{Client, Error};
pub(super) use status::Unhealthy;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the quorum, the brokers and their shards, moves, and partitions at risk (corelog brokers only)
    #[command(after_help = examples!["cluster status", "cluster status --check --json"])]
    Status {
        /// Exit with status 5 if there is any problem
        #[arg(long)]
        check: bool,
    },
    /// Even out replicas and leaders over racks, brokers and shards (corelog brokers only)
    #[command(after_help = examples!["cluster rebalance --dry-run", "cluster rebalance --throttle 100M --yes"])]
    Rebalance(moves::Options),
    /// Cancel the moves under way, and drop what they have copied (corelog brokers only)
    #[command(after_help = examples!["cluster cancel-moves", "cluster cancel-moves --topic orders --yes"])]
    CancelMoves {
        /// Only those of this topic
        #[arg(short, long)]
        topic: Option<String>,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Take a voter that is stopped or lost out of the quorum
    #[command(after_help = examples!["cluster remove-voter 3", "cluster remove-voter 3 --yes"])]
    RemoveVoter {
        /// The voter's node id
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    match command {
        Command::Status { check } => status::run(client, check, common),
        Command::Rebalance(options) => moves::run(client, Goal::Balance, &options, common),
        Command::CancelMoves { topic, confirm } => cancel_moves(client, topic.as_deref(), &confirm, common),
        Command::RemoveVoter { id, confirm } => remove_voter(client, id, &confirm, common),
    }
}

fn cancel_moves(client: &mut Client, topic: Option<&str>, confirm: &Confirm, common: &Common) -> Result<()> {
    let moves = admin::cluster::moves(&admin::moves::layout_of(client, topic)?);
    if moves.is_empty() {
        return common
            .report(&json!({ "cancelled": 0, "moves": moves }), || "No move is under way.\n".into());
    }
    let (table, count) = (status::table_of_moves(&moves), counted(moves.len(), "move"));
    let plan = format!("{table}\nThis cancels {count}, and deletes the replicas that are being added.\n");
    if !confirm.approves(&plan, common)? {
        return common.report(&json!({ "cancelled": 0, "moves": moves }), String::new);
    }
    let cancelled = admin::moves::cancel(client, &moves)?;
    common.report(&json!({ "cancelled": cancelled, "moves": moves }), || match moves.len() - cancelled {
        0 => format!("Cancelled {count}.\n"),
        ended => format!("Cancelled {}, and {ended} had ended.\n", counted(cancelled, "move")),
    })
}

fn remove_voter(client: &mut Client, id: i32, confirm: &Confirm, common: &Common) -> Result<()> {
    let quorum = client.quorum()?;
    let mut ids = Vec::from_iter(quorum.voters.iter().map(|voter| voter.id));
    let voter = quorum.voters.iter().find(|voter| voter.id == id);
    let missing = || Error::Missing(format!("there is no voter {id}: the quorum has {}", comma_list(&ids)));
    let voter = voter.ok_or_else(missing)?;
    ids.retain(|other| *other != id);
    if ids.is_empty() {
        anyhow::bail!("node {id} is the only voter, and the quorum cannot be empty");
    }
    let plan = format!(
        "Without voter {id} the quorum has {}, and needs {} of them to be up.\n",
        comma_list(&ids),
        ids.len() / 2 + 1
    );
    let removed = confirm.approves(&plan, common)?;
    if removed {
        client.remove_voter(voter)?;
    }
    common.report(&json!({ "voter": id, "removed": removed }), || match removed {
        true => format!("Removed voter {id}.\n"),
        false => String::new(),
    })
}
