//! `corelog group reset`: works out new offsets, and commits them only with `--execute`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, value_parser};
use serde::Serialize;
use serde_json::json;

use crate::cli::options::{Common, GroupName};
use crate::cli::output::{Table, counted, note, or_dash};
use crate::cli::time;
use crate::client::{Client, Error, Offsets, Place, Topic, TopicPartition};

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

#[derive(Serialize)]
struct Move<'a> {
    topic: &'a str,
    partition: i32,
    old_offset: Option<i64>,
    new_offset: i64,
}

pub(super) fn run(client: &mut Client, arguments: &Arguments, common: &Common) -> Result<()> {
    let name = arguments.group.get();
    let members = client.group(name)?.map(|group| group.members.len());
    let busy = members.filter(|count| *count > 0).map(|count| counted(count, "member"));
    match &busy {
        _ if members.is_none() && arguments.all_topics => bail!(Error::missing_group(name)),
        Some(busy) if arguments.execute => {
            bail!("group {name:?} has {busy}: stop its consumers, then reset it")
        }
        _ => {}
    }
    let committed = client.committed(name)?;
    let partitions = scope(client, arguments, &committed)?;
    let planned = plan(client, arguments, &partitions, &committed)?;
    if arguments.execute {
        client.set_committed(name, &planned)?;
    }
    let moves = planned.iter().map(|(partition, &new_offset)| Move {
        topic: &partition.topic,
        partition: partition.index,
        old_offset: committed.get(partition).copied(),
        new_offset,
    });
    let moves: Vec<Move> = moves.collect();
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

fn scope(client: &mut Client, arguments: &Arguments, committed: &Offsets) -> Result<Vec<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for (topic, indexes) in &arguments.topics {
        partitions.extend(client.topic(topic)?.select(indexes)?);
    }
    if arguments.all_topics {
        let names: BTreeSet<&str> = committed.keys().map(|partition| partition.topic.as_str()).collect();
        let topics = client.existing_topics(&Vec::from_iter(names))?;
        partitions
            .extend(topics.iter().flat_map(Topic::all_partitions).filter(|p| committed.contains_key(p)));
    }
    if partitions.is_empty() {
        bail!("group {:?} has committed nothing: name a topic with --topic", arguments.group.get());
    }
    Ok(Vec::from_iter(partitions))
}

fn plan(
    client: &mut Client,
    arguments: &Arguments,
    partitions: &[TopicPartition],
    committed: &Offsets,
) -> Result<Offsets> {
    if let Some(time_ms) = arguments.to_datetime {
        return Ok(client.offsets(partitions, Place::Time(time_ms))?);
    }
    let (starts, ends) = (client.offsets(partitions, Place::Start)?, client.offsets(partitions, Place::End)?);
    let mut planned = Offsets::new();
    for partition in partitions {
        let (start, end) = (starts[partition], ends[partition]);
        let wanted = match (arguments.to_offset, arguments.shift_by, committed.get(partition)) {
            (Some(offset), ..) => offset,
            (_, Some(shift), Some(offset)) => offset.saturating_add(shift),
            (_, Some(_), None) => bail!("there is no commit to shift from in {partition}: use --to-offset"),
            _ if arguments.to_earliest => start,
            _ => end,
        };
        let allowed = wanted.min(end).max(start);
        if allowed != wanted {
            note(format_args!(
                "warning: {partition} has offsets {start} to {end}, so {wanted} becomes {allowed}"
            ));
        }
        planned.insert(partition.clone(), allowed);
    }
    Ok(planned)
}
