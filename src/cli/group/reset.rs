//! `corelog group reset`: works out new offsets, and commits them only with `--execute`.

use anyhow::Result;
use clap::{ArgGroup, Args, value_parser};
use serde_json::json;

use crate::admin::reset::{Reset, ResetOutcome, ResetTarget, Spelling};
use crate::cli::options::{Common, GroupName};
use crate::cli::output::{Table, counted, note, or_dash};
use crate::cli::time;
use crate::client::Client;

#[derive(Args)]
#[command(group = ArgGroup::new("scope").required(true), group = ArgGroup::new("target").required(true))]
pub(crate) struct Arguments {
    #[command(flatten)]
    group: GroupName,
    /// A topic, or some of its partitions. May be repeated
    #[arg(short, long = "topic", group = "scope", value_name = "TOPIC[:N,N...]", value_parser = selection)]
    topics: Vec<(String, Vec<i32>)>,
    /// Every partition in which the group has committed
    #[arg(long, group = "scope")]
    all_topics: bool,
    /// To the oldest record
    #[arg(long, group = "target")]
    to_earliest: bool,
    /// Past the newest record
    #[arg(long, group = "target")]
    to_latest: bool,
    /// To this offset, or as near as the partition allows
    #[arg(long, group = "target", value_name = "N", value_parser = value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To a time: 2025-03-01T12:00:00Z, milliseconds since 1970, or 90m for that long ago
    #[arg(long, group = "target", value_name = "TIME")]
    #[arg(allow_hyphen_values = true, value_parser = time::parse)]
    to_datetime: Option<i64>,
    /// Forward by this many offsets, or back if it is negative
    #[arg(long, group = "target", value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// Commit the new offsets. The group must have no members
    #[arg(long)]
    execute: bool,
    /// Only show the plan, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

fn selection(text: &str) -> Result<(String, Vec<i32>), &'static str> {
    let Some((topic, indexes)) = text.split_once(':') else { return Ok((text.into(), Vec::new())) };
    let indexes = indexes.split(',').map(|index| index.trim().parse()).collect::<Result<_, _>>();
    Ok((topic.into(), indexes.map_err(|_| "write TOPIC, or TOPIC:0,1,2 for some partitions")?))
}

impl Arguments {
    fn target(&self) -> ResetTarget {
        let given = [
            self.to_offset.map(ResetTarget::Offset),
            self.to_datetime.map(ResetTarget::TimeMs),
            self.shift_by.map(ResetTarget::ShiftBy),
            self.to_earliest.then_some(ResetTarget::Earliest),
        ];
        given.into_iter().flatten().next().unwrap_or(ResetTarget::Latest)
    }
}

pub(super) fn run(client: &mut Client, arguments: &Arguments, common: &Common) -> Result<()> {
    let name = arguments.group.get();
    let reset = Reset {
        group: name,
        topics: &arguments.topics,
        target: arguments.target(),
        execute: arguments.execute,
        spelling: Spelling { topics: "--topic", offset: "--to-offset" },
    };
    let ResetOutcome { members, partitions: moves } =
        reset.run(client, &mut |warning| note(format_args!("warning: {warning}")))?;
    let busy = members.filter(|count| *count > 0).map(|count| counted(count, "member"));
    common.report(&json!({ "group": name, "executed": arguments.execute, "partitions": moves }), || {
        let mut table = Table::new(&["TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"]);
        moves.iter().for_each(|row| {
            table.row(&[&row.topic, &row.partition, &or_dash(row.old_offset), &row.new_offset])
        });
        table.to_string()
    })?;
    match (arguments.execute, members, busy) {
        (true, None, _) => note(format_args!("Group {name:?} did not exist, and now does.")),
        (true, ..) => {}
        (false, None, _) => {
            note(format_args!("Nothing has changed. There is no group {name:?}: --execute creates it."))
        }
        (false, _, Some(busy)) => {
            note(format_args!("Nothing has changed. Stop the group's {busy}, then add --execute."))
        }
        (false, ..) => note("Nothing has changed. Add --execute to commit these offsets."),
    }
    Ok(())
}
