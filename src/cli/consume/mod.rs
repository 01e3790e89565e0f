//! `corelog consume`: topics to standard output, alone or as a member of a group.

mod layout;
mod outlet;
mod positions;
mod session;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, ValueEnum};
use layout::{Fields, Layout};
use session::Session;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::options::{Common, duration};
use super::time;
use crate::admin::records::Start;
use crate::client::Error;

#[derive(Args)]
#[command(group = ArgGroup::new("topics").required(true).multiple(true), group = ArgGroup::new("start"))]
pub(super) struct Arguments {
    /// The topics to read
    #[arg(value_name = "TOPIC", group = "topics")]
    names: Vec<String>,
    /// The same, as Kafka's tools take it
    #[arg(short, long, group = "topics")]
    topic: Vec<String>,
    /// Join this group and commit what is printed. Its commits, where it has any, say where to start
    #[arg(short, long)]
    group: Option<String>,
    /// Read only this partition. May be repeated
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', conflicts_with = "group")]
    partitions: Vec<i32>,
    /// Start at the oldest record, and not at the end
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at a time: 2025-03-01T12:00:00Z, milliseconds since 1970, or 90m for that long ago
    #[arg(long, group = "start", value_name = "TIME", allow_hyphen_values = true, value_parser = time::parse)]
    from_datetime: Option<i64>,
    /// Start at this offset of one partition, or at -N before the end of each, or at earliest or latest
    #[arg(short, long, group = "start", conflicts_with = "group")]
    #[arg(allow_negative_numbers = true, value_parser = start)]
    offset: Option<Start>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    max_messages: Option<u64>,
    /// Stop at the end of the partitions, as it was when reading began
    #[arg(short, long)]
    exit_at_end: bool,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle_timeout: Option<Duration>,
    /// Which records of transactions to print
    #[arg(long, value_name = "LEVEL", default_value = "read_uncommitted")]
    isolation_level: Isolation,
    #[command(flatten)]
    fields: Fields,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Isolation {
    /// All, the aborted too
    ReadUncommitted,
    /// The committed only, and nothing behind an open transaction
    ReadCommitted,
}

fn start(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse::<i64>()) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Ok(offset @ 0..)) => Ok(Start::At(offset)),
        (_, Ok(back)) => Ok(Start::BeforeEnd(back.saturating_neg())),
        _ => Err("write a number, earliest or latest"),
    }
}

impl Arguments {
    fn topics(&self) -> Vec<String> {
        let mut topics = [self.names.as_slice(), &self.topic].concat();
        topics.sort();
        topics.dedup();
        topics
    }

    fn start(&self) -> Start {
        let otherwise = if self.from_beginning { Start::Earliest } else { Start::Latest };
        self.offset.or(self.from_datetime.map(Start::Time)).unwrap_or(otherwise)
    }
}

pub(super) fn run(arguments: &Arguments, common: &Common) -> Result<()> {
    // A signal asks for an orderly end. `insist` stays set, so that a second Ctrl-C kills.
    let (interrupt, insist) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    signal_hook::flag::register_conditional_default(SIGINT, insist.clone())?;
    signal_hook::flag::register(SIGINT, insist)?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupt.clone())?;
    }
    let mut client = common.client()?;
    client.interrupt_on(interrupt.clone());
    if arguments.isolation_level == Isolation::ReadCommitted {
        client.read_committed();
    }
    let layout = Layout {
        fields: &arguments.fields,
        json: common.json,
        for_terminal: std::io::stdout().is_terminal(),
    };
    let mut session = Session::new(client, arguments, layout, interrupt);
    match session.read() {
        // Another wait for a broker that is gone would only double the timeout.
        Err(error) if matches!(error.downcast_ref(), Some(Error::TimedOut { .. })) => Err(error),
        Err(error) if !matches!(error.downcast_ref(), Some(Error::Interrupted)) => {
            let _ = session.close();
            Err(error)
        }
        _ => session.close(),
    }
}
