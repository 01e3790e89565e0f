//! `corelog txn hanging` and `corelog txn abort --hanging`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::confirm::Confirm;
use crate::cli::options::Common;
use crate::cli::output::{Table, counted, note};
use crate::cli::time;
use crate::client::{Client, OpenWrite, Topic};

const NONE_HANGS: &str = "No transaction hangs.\n";

#[derive(Args)]
pub(in crate::cli) struct Scope {
    /// Look only in this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// Look only in this partition of it. May be repeated
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', requires = "topic")]
    partitions: Vec<i32>,
}

fn find(client: &mut Client, scope: &Scope) -> Result<Vec<OpenWrite>> {
    let topics = match &scope.topic {
        Some(name) => vec![client.topic(name)?],
        None => client.all_topics()?,
    };
    let mut partitions = Vec::from_iter(topics.iter().flat_map(Topic::led_partitions));
    let leaderless = topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() - partitions.len();
    if !scope.partitions.is_empty() {
        partitions = topics[0].select(&scope.partitions)?;
    } else if leaderless > 0 {
        note(format_args!("warning: this leaves out {} without a leader", counted(leaderless, "partition")));
    }
    let open = client.open_writes(&partitions)?;
    Ok(client.hanging(open)?)
}

pub(super) fn list(client: &mut Client, scope: &Scope, common: &Common) -> Result<()> {
    let hanging = find(client, scope)?;
    common.report(&as_json(&hanging), || if hanging.is_empty() { NONE_HANGS.into() } else { table(&hanging) })
}

pub(super) fn abort(client: &mut Client, scope: &Scope, confirm: &Confirm, common: &Common) -> Result<()> {
    let report = |executed: bool, writes: &[OpenWrite], text: String| {
        common.report(&json!({ "executed": executed, "transactions": as_json(writes) }), || text)
    };
    let planned = find(client, scope)?;
    if planned.is_empty() {
        return report(false, &planned, NONE_HANGS.into());
    }
    let plan = format!(
        "{}\nThis aborts {}. Consumers of committed records never get what is aborted.\n",
        table(&planned),
        counted(planned.len(), "hanging transaction")
    );
    if !confirm.approves(&plan, common)? {
        return report(false, &planned, String::new());
    }
    let mut aborted = Vec::new();
    for write in planned {
        if client.abort_hanging(&write)? {
            aborted.push(write);
        } else {
            let OpenWrite { first_offset, partition, .. } = write;
            note(format_args!("the transaction at offset {first_offset} of {partition} no longer hangs"));
        }
    }
    report(true, &aborted, format!("Aborted {}.\n", counted(aborted.len(), "hanging transaction")))
}

fn as_json(writes: &[OpenWrite]) -> Vec<Value> {
    let row = |write: &OpenWrite| {
        json!({
            "topic": write.partition.topic,
            "partition": write.partition.index,
            "first_offset": write.first_offset,
            "producer_id": write.producer_id,
            "producer_epoch": write.producer_epoch,
            "last_timestamp_ms": write.last_timestamp_ms,
        })
    };
    writes.iter().map(row).collect()
}

fn table(writes: &[OpenWrite]) -> String {
    let mut table = Table::new(&["TOPIC", "PARTITION", "FIRST-OFFSET", "PRODUCER", "EPOCH", "LAST-RECORD"]);
    for OpenWrite { partition, first_offset, producer_id, producer_epoch, last_timestamp_ms, .. } in writes {
        let last = time::format(*last_timestamp_ms);
        table.row(&[&partition.topic, &partition.index, first_offset, producer_id, producer_epoch, &last]);
    }
    table.to_string()
}
