//! `corelog produce`: standard input to a topic. It succeeds only if every record was acknowledged.
//!
//! It stops at the first line that it cannot use, after writing all those before it.

mod lines;

use std::io::{BufReader, IsTerminal, Read, stdin};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum, value_parser};
use lines::{Lines, MAX_RECORD_BYTES, Step};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;

use super::options::{Common, TopicName, key_and_value, separator};
use super::output::{counted, note};
use super::{Usage, record_json, time};
use crate::client::{Client, Error, Outgoing, Producer, Topic};
use crate::record::Codec;

const READ_BYTES: usize = 256 << 10;
/// How long gathered records wait for more input.
const LINGER: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// They never wait longer than this, however steadily it trickles.
const MAX_WAIT_MS: i64 = 100;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    topic: TopicName,
    /// The key of every record that has none of its own
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Take what comes before this text in each line as its key. \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,
    /// A header for every record. May be repeated
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = key_and_value)]
    headers: Vec<(String, String)>,
    /// A key or value that is exactly this text is null. A null value is a tombstone
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// Write to this partition, whatever the key
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// How to compress the batches
    #[arg(short = 'z', long, alias = "compression-codec", value_name = "CODEC", default_value = "none")]
    compression: Compression,
    /// How the input is cut into records
    #[arg(long, value_name = "FORMAT", default_value = "lines")]
    input_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Each line is a record
    Lines,
    /// Each line is an object as `consume --json` prints it
    Json,
    /// All the input is one record, byte for byte
    Whole,
}

impl Compression {
    fn codec(self) -> Option<Codec> {
        match self {
            Compression::None => None,
            Compression::Gzip => Some(Codec::Gzip),
            Compression::Snappy => Some(Codec::Snappy),
            Compression::Lz4 => Some(Codec::Lz4),
            Compression::Zstd => Some(Codec::Zstd),
        }
    }
}

pub(super) fn run(arguments: &Arguments, common: &Common) -> Result<()> {
    if arguments.input_format != Format::Lines
        && arguments.key_separator.as_ref().or(arguments.null_marker.as_ref()).is_some()
    {
        bail!(Usage("--key-separator and --null-marker are only for --input-format lines"));
    }
    let (client, name) = (&mut common.client()?, arguments.topic.get());
    let topic = find_or_create(client, name)?;
    topic.select(arguments.partition.as_slice())?;
    let headers = arguments.headers.iter().map(|(key, value)| (key.as_bytes(), Some(value.as_bytes())));
    let producer = Producer::start(client, topic, arguments.compression.codec())?;
    let mut feed = Feed { arguments, headers: headers.collect(), producer };
    if stdin().is_terminal() {
        note("Reading records from the terminal. Ctrl-D ends.");
    }
    let outcome = if arguments.input_format == Format::Whole { feed.whole() } else { feed.lines() };
    let outcome = outcome.and_then(|()| Ok(feed.producer.flush()?));
    let acknowledged = feed.producer.acknowledged();
    let records = counted(acknowledged as usize, "record");
    let json = json!({ "topic": name, "acknowledged": acknowledged, "complete": outcome.is_ok() });
    let summary = outcome.is_ok().then(|| format!("Wrote {records} to topic {name:?}.\n"));
    common.report(&json, || summary.unwrap_or_default())?;
    outcome.with_context(|| format!("stopped with {records} acknowledged"))
}

fn find_or_create(client: &mut Client, name: &str) -> Result<Topic, Error> {
    match client.topic(name) {
        Err(Error::Missing(_)) => client.auto_create_topic(name).inspect(|topic| {
            let partitions = counted(topic.partitions.len(), "partition");
            note(format_args!("Topic {name:?} did not exist: the broker created it with {partitions}."));
        }),
        found => found,
    }
}

struct Feed<'a> {
    arguments: &'a Arguments,
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
    producer: Producer<'a>,
}

impl Feed<'_> {
    fn whole(&mut self) -> Result<()> {
        let mut value = Vec::new();
        stdin().take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut value).context("cannot read the input")?;
        if value.len() > MAX_RECORD_BYTES {
            bail!("the input is longer than {MAX_RECORD_BYTES} bytes");
        }
        self.send(None, Some(&value))
    }

    fn lines(&mut self) -> Result<()> {
        let mut lines = Lines::new(BufReader::with_capacity(READ_BYTES, stdin().lock()));
        let mut flushed_ms = time::now_ms();
        loop {
            let outcome = match lines.next() {
                Ok(Step::End) => return Ok(()),
                Ok(Step::Drained) if time::now_ms() - flushed_ms < MAX_WAIT_MS && more_input_comes() => {
                    Ok(())
                }
                Ok(Step::Drained) => {
                    self.producer.flush()?;
                    flushed_ms = time::now_ms();
                    Ok(())
                }
                Ok(Step::Line(line)) if self.arguments.input_format == Format::Json => self.send_json(line),
                Ok(Step::Line(line)) => self.send_line(line),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {}
                // The broker's refusal may be about any record of a batch.
                Err(error) if error.is::<Error>() => return Err(error),
                Err(error) => {
                    self.producer.flush()?;
                    return Err(error.context(format!("line {}", lines.number())));
                }
            }
        }
    }

    fn send_line(&mut self, line: &[u8]) -> Result<()> {
        let marker = self.arguments.null_marker.as_deref().map(str::as_bytes);
        let unless_null = |bytes| Some(bytes).filter(|bytes| Some(*bytes) != marker);
        let Some(separator) = &self.arguments.key_separator else {
            return self.send(None, unless_null(line));
        };
        match line.windows(separator.len()).position(|window| window == separator.as_bytes()) {
            Some(at) => self.send(unless_null(&line[..at]), unless_null(&line[at + separator.len()..])),
            None if line.trim_ascii().is_empty() => Ok(()),
            None => bail!("it has no {separator:?} to end its key: check --key-separator"),
        }
    }

    fn send_json(&mut self, line: &[u8]) -> Result<()> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let parsed = record_json::read(line)?;
        let own = parsed.headers.iter().map(|(key, value)| (key.as_bytes(), value.as_deref()));
        Ok(self.producer.send(&Outgoing {
            partition: self.arguments.partition,
            timestamp_ms: parsed.timestamp_ms.unwrap_or_else(time::now_ms),
            key: parsed.key.as_deref().or(self.arguments.key.as_deref().map(str::as_bytes)),
            value: parsed.value.as_deref(),
            headers: &Vec::from_iter(own.chain(self.headers.iter().copied())),
        })?)
    }

    fn send(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let key = key.or(self.arguments.key.as_deref().map(str::as_bytes));
        let (partition, timestamp_ms) = (self.arguments.partition, time::now_ms());
        Ok(self.producer.send(&Outgoing { partition, timestamp_ms, key, value, headers: &self.headers })?)
    }
}

fn more_input_comes() -> bool {
    poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&LINGER)).is_ok_and(|ready| ready > 0)
}
