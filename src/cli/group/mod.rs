//! `corelog group`.

mod describe;
mod reset;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::options::{Common, GroupName};
use super::output::{Table, or_dash};
use crate::admin::groups;
use crate::client::{Client, Error};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the groups
    #[command(after_help = examples!["group list", "group list --json"])]
    List,
    /// Show a group's members, and its offset and lag in each partition
    #[command(after_help = examples!["group describe billing", "group describe billing --json | jq .lag"])]
    Describe(GroupName),
    /// Move a group's offsets. Without --execute it only shows the plan
    #[command(after_help = examples![
        "group reset billing --topic orders --to-earliest",
        "group reset billing --topic orders:0,1 --shift-by -10 --execute",
        "group reset billing --all-topics --to-datetime 2025-03-01T12:00:00Z --execute",
    ])]
    Reset(reset::Arguments),
    /// Delete a group that has no members, with its offsets
    #[command(after_help = examples!["group delete billing", "group delete billing --if-exists"])]
    Delete {
        #[command(flatten)]
        group: GroupName,
        /// Succeed if there is no such group
        #[arg(long)]
        if_exists: bool,
    },
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    match command {
        Command::List => list(client, common),
        Command::Describe(group) => describe::run(client, group.get(), common),
        Command::Reset(arguments) => reset::run(client, &arguments, common),
        Command::Delete { group, if_exists } => delete(client, group.get(), if_exists, common),
    }
}

fn list(client: &mut Client, common: &Common) -> Result<()> {
    let listed = groups::list(client)?;
    common.report(&listed, || {
        let mut table = Table::new(&["GROUP", "STATE", "TYPE", "COORDINATOR"]);
        for row in &listed {
            table.row(&[
                &or_dash(Some(&row.group)),
                &or_dash(row.state.as_ref()),
                &row.kind,
                &row.coordinator,
            ]);
        }
        table.to_string()
    })
}

fn delete(client: &mut Client, name: &str, if_exists: bool, common: &Common) -> Result<()> {
    let deleted = match client.delete_group(name) {
        Err(Error::Missing(_)) if if_exists => false,
        outcome => outcome.map(|()| true)?,
    };
    common.report(&json!({ "group": name, "deleted": deleted }), || match deleted {
        true => format!("Deleted group {name:?}.\n"),
        false => format!("There is no group {name:?}.\n"),
    })
}
