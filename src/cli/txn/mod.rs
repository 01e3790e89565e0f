//! `corelog txn`: transactions as their coordinators know them. `hanging` has those that none does.

mod hanging;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use super::confirm::Confirm;
use super::options::{Common, duration};
use super::output::{Table, counted, or_dash};
use super::time;
use crate::client::{Client, Fate, Topic, Transaction};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the transactional ids, each with the state of its present or last transaction
    #[command(after_help = examples!["txn list", "txn list --open-for 5m --json"])]
    List {
        /// Only those with an open transaction
        #[arg(long)]
        open: bool,
        /// Only those whose transaction has been open for this long
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        open_for: Option<Duration>,
    },
    /// Show an id's producer, and where its open transaction holds consumers back
    #[command(after_help = examples!["txn describe billing-0", "txn describe billing-0 --json"])]
    Describe {
        /// The producer's transactional.id
        #[arg(value_parser = transactional_id)]
        id: String,
    },
    /// Find transactions that are open in a partition, and that no coordinator will end
    #[command(after_help = examples!["txn hanging", "txn hanging --topic orders --partition 3"])]
    Hanging(hanging::Scope),
    /// Abort an id's open transaction and fence its producer, or abort those that hang
    #[command(after_help = examples!["txn abort billing-0", "txn abort --hanging --topic orders --dry-run"])]
    Abort {
        /// The producer's transactional.id
        #[arg(value_parser = transactional_id, required_unless_present = "hanging")]
        #[arg(conflicts_with_all = ["hanging", "topic", "partitions"])]
        id: Option<String>,
        /// Abort what `txn hanging` finds
        #[arg(long)]
        hanging: bool,
        #[command(flatten)]
        scope: hanging::Scope,
        #[command(flatten)]
        confirm: Confirm,
    },
}

fn transactional_id(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.into()) }
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    match command {
        Command::List { open, open_for } => list(client, open, open_for, common),
        Command::Describe { id } => describe(client, &id, common),
        Command::Hanging(scope) => hanging::list(client, &scope, common),
        Command::Abort { id: Some(id), confirm, .. } => abort(client, &id, &confirm, common),
        Command::Abort { id: None, scope, confirm, .. } => hanging::abort(client, &scope, &confirm, common),
    }
}

#[derive(Serialize)]
struct Summary<'a> {
    transactional_id: &'a str,
    state: &'a str,
    producer_id: i64,
    producer_epoch: i16,
    coordinator: i32,
    timeout_ms: i32,
    started_ms: Option<i64>,
}

#[derive(Serialize)]
struct Described<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    partitions: Vec<Partition<'a>>,
}

#[derive(Serialize)]
struct Partition<'a> {
    topic: &'a str,
    partition: i32,
    first_offset: Option<i64>,
}

impl<'a> Summary<'a> {
    fn of(client: &mut Client, transaction: &'a Transaction) -> Result<Self> {
        Ok(Summary {
            transactional_id: &transaction.id,
            state: &transaction.state,
            producer_id: transaction.producer_id,
            producer_epoch: transaction.producer_epoch,
            coordinator: client.broker_of(transaction.coordinator)?,
            timeout_ms: transaction.timeout_ms,
            started_ms: transaction.started_ms,
        })
    }
}

fn list(client: &mut Client, open: bool, open_for: Option<Duration>, common: &Common) -> Result<()> {
    let mut transactions = client.list_transactions(open || open_for.is_some())?;
    if let Some(open_for) = open_for {
        let latest_ms = time::now_ms() - open_for.as_millis() as i64;
        transactions.retain(|transaction| transaction.started_ms.is_some_and(|ms| ms <= latest_ms));
    }
    let listed = transactions.iter().map(|transaction| Summary::of(client, transaction));
    let listed = listed.collect::<Result<Vec<_>>>()?;
    common.report(&listed, || {
        let mut table =
            Table::new(&["TRANSACTIONAL-ID", "STATE", "PRODUCER", "EPOCH", "COORDINATOR", "STARTED"]);
        for row in &listed {
            let Summary { transactional_id, state, producer_id, producer_epoch, coordinator, .. } = row;
            let started = or_dash(row.started_ms.map(time::format));
            table.row(&[transactional_id, state, producer_id, producer_epoch, coordinator, &started]);
        }
        table.to_string()
    })
}

fn describe(client: &mut Client, id: &str, common: &Common) -> Result<()> {
    let transaction = client.transaction(id)?;
    let mut names = Vec::from_iter(transaction.partitions.iter().map(|partition| partition.topic.as_str()));
    names.dedup();
    let topics = client.existing_topics(&names)?;
    let led = topics.iter().flat_map(Topic::led_partitions);
    let led = Vec::from_iter(led.filter(|partition| transaction.partitions.binary_search(partition).is_ok()));
    let mut writes = client.open_writes(&led)?;
    writes.retain(|write| write.producer_id == transaction.producer_id);
    let partitions = transaction.partitions.iter().map(|partition| {
        let found = writes.binary_search_by(|write| write.partition.cmp(partition));
        let first_offset = found.ok().map(|at| writes[at].first_offset);
        Partition { topic: &partition.topic, partition: partition.index, first_offset }
    });
    let described =
        Described { summary: Summary::of(client, &transaction)?, partitions: partitions.collect() };
    common.report(&described, || described.text())
}

impl Described<'_> {
    fn text(&self) -> String {
        let (summary, mut facts) = (&self.summary, Table::default());
        let timeout = Duration::from_millis(summary.timeout_ms.max(0) as u64);
        facts.row(&[&"Transactional id:", &summary.transactional_id]);
        facts.row(&[&"State:", &summary.state]);
        facts.row(&[&"Producer:", &summary.producer_id]);
        facts.row(&[&"Epoch:", &summary.producer_epoch]);
        facts.row(&[&"Coordinator:", &summary.coordinator]);
        facts.row(&[&"Timeout:", &humantime::format_duration(timeout)]);
        facts.row(&[&"Started:", &or_dash(summary.started_ms.map(time::format))]);
        let mut partitions = Table::new(&["TOPIC", "PARTITION", "FIRST-OFFSET"]);
        for row in &self.partitions {
            partitions.row(&[&row.topic, &row.partition, &or_dash(row.first_offset)]);
        }
        if self.partitions.is_empty() { facts.to_string() } else { format!("{facts}\n{partitions}") }
    }
}

fn abort(client: &mut Client, id: &str, confirm: &Confirm, common: &Common) -> Result<()> {
    let report = |aborted: bool, text: String| {
        common.report(&json!({ "transactional_id": id, "aborted": aborted }), || text)
    };
    let planned = client.transaction(id)?;
    if !planned.is_open() {
        return report(false, format!("{id:?} has no open transaction.\n"));
    }
    if !planned.is_undecided() {
        bail!(
            "the transaction of {id:?} is in {}, which cannot be changed: it ends once all its partitions can \
             be written, and `corelog cluster status` shows those that cannot",
            planned.state
        );
    }
    let plan = format!(
        "This aborts the transaction of {id:?}, open since {} in {}.\n\
         Its producer is fenced, and has to be started again.\n",
        or_dash(planned.started_ms.map(time::format)),
        counted(planned.partitions.len(), "partition")
    );
    if !confirm.approves(&plan, common)? {
        return report(false, String::new());
    }
    let (fate, has_asked) = client.fence(&planned)?;
    let effect = if has_asked { "its producer may have been fenced" } else { "nothing was changed" };
    match fate {
        Fate::Aborted if has_asked => report(true, format!("Aborted the transaction of {id:?}.\n")),
        Fate::Aborted => bail!("the transaction of {id:?} was aborted meanwhile: {effect}"),
        Fate::Committed => bail!("the transaction of {id:?} was committed meanwhile: {effect}"),
        Fate::Unknown => {
            bail!("the transaction of {id:?} has ended meanwhile, perhaps with a commit: {effect}")
        }
    }
}
