//! The one definition of each workload key: its name, help, default and range.
//!
//! A file's `key: value` is read as the flag `--key=value`, by the same parser.

use std::error::Error;
use std::num::ParseIntError;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::transactions::TransactionOptions;
use super::values::{Rate, boolean, duration, fraction, key_value, size, unix_ms};
use super::{
    Acks, Compression, Keys, MAX_IDEMPOTENT_IN_FLIGHT, MAX_PARTITIONS, MAX_RATE, MAX_READERS, Settings,
};
use crate::wire::batch::STAMP_BYTES;

/// How far rounding to whole requests a second may move a rate of records.
const RATE_ROUNDING: f64 = 0.01;
const MIN_ISR: &str = "min.insync.replicas";

#[derive(Args)]
pub(super) struct Options {
    /// How long to measure
    #[arg(long, default_value = "30s", value_parser = duration)]
    duration: Duration,
    /// How long to send before measuring
    #[arg(long, default_value = "5s", value_parser = duration)]
    warmup: Duration,
    /// End the run once it has sent this much, such as 20GB. The warm-up takes a quarter at most
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<u64>,
    /// Requests a second over all producers; 0 sends as fast as the broker answers; `highest` first searches
    /// for the highest rate that is kept up
    #[arg(long, default_value = "0")]
    rate: Rate,
    /// The rate in records a second, instead of --rate
    #[arg(long, value_name = "RATE", overrides_with = "rate", value_parser = value_parser!(u32).range(1..))]
    record_rate: Option<u32>,
    /// Threads of the generator
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=256))]
    threads: u32,
    /// Producers over all topics, each with a connection to every node that leads one of its partitions
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    producers: u32,
    /// Topics that the run creates
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    topics: u32,
    /// Partitions of each topic
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_PARTITIONS as i64))]
    partitions: u32,
    /// Bytes in each record's value
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(STAMP_BYTES as i64..=32 << 20))]
    record_bytes: u32,
    /// Records in each batch
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    records_per_batch: u32,
    /// Batches in each request, each for another partition
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    batches_per_request: u32,
    /// The records' keys, which choose their partitions: none, round-robin:N, uniform:N or zipf:N[:EXPONENT]
    #[arg(long, default_value = "none")]
    keys: Keys,
    /// The codec of each batch
    #[arg(long, default_value = "none", ignore_case = true)]
    compression: Compression,
    /// How much of each value is random, and so does not compress
    #[arg(long, value_name = "0..1", default_value_t = 1.0, value_parser = fraction)]
    random_fraction: f64,
    /// Consumers, each of which reads everything; with 0 nothing is read or checked
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(..=i64::from(MAX_READERS)))]
    consumers: u32,
    /// Make each consumer a consumer group of this many members; with 0 it joins no group
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=i64::from(MAX_READERS)))]
    group_members: u32,
    /// First write this much with nobody reading, then measure until the consumers have caught up
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = size)]
    backlog: u64,
    /// When to start sending, in UTC, such as 2030-01-31T12:00:00Z, so that several machines start together
    #[arg(long, value_name = "TIME", value_parser = unix_ms)]
    start_at: Option<u64>,
    /// Unanswered requests that a connection may have
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1024))]
    in_flight: u32,
    /// Whether the leader alone or all in-sync replicas acknowledge
    #[arg(long, default_value = "all", ignore_case = true)]
    acks: Acks,
    /// Replicas of each partition
    #[arg(long, default_value_t = 1, value_parser = value_parser!(i16).range(1..))]
    replication_factor: i16,
    /// The topics' min.insync.replicas [default: the broker's]
    #[arg(long, value_parser = value_parser!(i16).range(1..))]
    min_isr: Option<i16>,
    /// Whether producers are idempotent, and so retry and follow leader changes [default: true with
    /// transactions, and with several replicas if --acks and --in-flight allow it]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    idempotent: Option<bool>,
    #[command(flatten)]
    transactions: TransactionOptions,
    /// A setting of the run's topics, such as flush.messages=1; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    topic_config: Vec<(String, String)>,
    /// How long a run that is behind its schedule may go on sending after its end
    #[arg(long, default_value = "10s", value_parser = duration)]
    catch_up: Duration,
    /// How long to wait for an acknowledgement, a new topic's leaders or a missing record
    #[arg(long, default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

/// The keys that one source gives, each as `--key=value`. Defaults are not among them.
#[derive(Clone, Default)]
pub(super) struct Given(Vec<String>);

impl Given {
    /// Adds a key, or says what was expected of its value.
    pub(super) fn set(&mut self, key: &str, value: impl std::fmt::Display) -> Result<(), String> {
        let flag = format!("--{key}={value}");
        Options::command().try_get_matches_from([&flag]).map_err(|error| expectation(&error))?;
        self.0.push(flag);
        Ok(())
    }
}

/// The cause alone, since the parser's own message speaks of flags.
fn expectation(error: &clap::Error) -> String {
    match (error.source(), error.get(ContextKind::ValidValue)) {
        (Some(cause), _) if cause.is::<ParseIntError>() => "expected a whole number, in digits only".into(),
        (Some(cause), _) => cause.to_string(),
        (None, Some(choices)) => format!("expected one of {choices}"),
        (None, None) => error.kind().to_string(),
    }
}

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        Options::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Options::augment_args_for_update(command)
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Self::default();
        given.update_from_arg_matches(matches).map(|()| given)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for arg in Options::command().get_arguments() {
            let (id, key) = (arg.get_id().as_str(), arg.get_long().unwrap_or_default());
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = matches.get_raw(id).into_iter().flatten();
                self.0.extend(values.map(|value| format!("--{key}={}", value.display())));
            }
        }
        Ok(())
    }
}

impl Options {
    fn command() -> Command {
        let command = Command::new("workload").no_binary_name(true).disable_help_flag(true);
        Self::augment_args(command.args_override_self(true))
    }

    pub(super) fn keys() -> Vec<String> {
        Self::command().get_arguments().filter_map(|arg| arg.get_long().map(Into::into)).collect()
    }

    /// A later layer overrides an earlier one.
    pub(super) fn from_layers(layers: &[&Given]) -> Result<Self> {
        let flags = layers.iter().flat_map(|layer| &layer.0);
        Ok(Self::from_arg_matches(&Self::command().try_get_matches_from(flags)?)?)
    }

    fn requests_per_second(&self) -> Result<Option<u32>> {
        let Some(records) = self.record_rate.map(f64::from) else {
            return Ok(if let Rate::Fixed(rate @ 1..) = self.rate { Some(rate) } else { None });
        };
        let per_request = f64::from(self.records_per_batch) * f64::from(self.batches_per_request);
        let rate = (records / per_request).round();
        ensure!(
            (rate * per_request - records).abs() <= records * RATE_ROUNDING,
            "{records} records a second is not a whole number of requests of {per_request}: \
             change --record-rate, --records-per-batch or --batches-per-request"
        );
        ensure!(
            rate <= f64::from(MAX_RATE),
            "{records} records a second is over {MAX_RATE} requests: raise --records-per-batch"
        );
        Ok(Some(rate as u32))
    }

    pub(super) fn into_settings(self, workload: &str) -> Result<Settings> {
        let can_be_idempotent = matches!(self.acks, Acks::All) && self.in_flight <= MAX_IDEMPOTENT_IN_FLIGHT;
        ensure!(
            can_be_idempotent || self.idempotent != Some(true),
            "--idempotent needs --acks all, and an --in-flight of at most {MAX_IDEMPOTENT_IN_FLIGHT}"
        );
        let transactions = self
            .transactions
            .settings(u64::from(self.records_per_batch) * u64::from(self.batches_per_request))?;
        ensure!(
            transactions.is_none() || (can_be_idempotent && self.idempotent != Some(false)),
            "--commit-every needs idempotent producers, with --acks all and an --in-flight of at most \
             {MAX_IDEMPOTENT_IN_FLIGHT}"
        );
        let should_be_idempotent = self.replication_factor > 1 || transactions.is_some();
        ensure!(
            self.min_isr.is_none_or(|min_isr| min_isr <= self.replication_factor),
            "--min-isr is above --replication-factor: lower the first, or raise the second"
        );
        ensure!(
            self.min_isr.is_none() || self.topic_config.iter().all(|(key, _)| key != MIN_ISR),
            "both --min-isr and --topic-config set {MIN_ISR}: use --min-isr alone"
        );
        let min_isr = self.min_isr.map(|min_isr| (MIN_ISR.into(), min_isr.to_string()));
        let rate = self.requests_per_second()?;
        Ok(Settings {
            workload: workload.into(),
            duration_ms: self.duration.as_millis() as u64,
            warmup_ms: self.warmup.as_millis() as u64,
            max_bytes: self.max_bytes,
            rate,
            finds_rate: self.rate == Rate::Highest && self.record_rate.is_none(),
            threads: self.threads,
            producers: self.producers,
            topics: self.topics,
            partitions: self.partitions,
            record_bytes: self.record_bytes,
            records_per_batch: self.records_per_batch,
            batches_per_request: self.batches_per_request,
            keys: self.keys,
            compression: self.compression,
            random_fraction: self.random_fraction,
            consumers: self.consumers,
            group_members: self.group_members,
            backlog_bytes: Some(self.backlog).filter(|&bytes| bytes > 0),
            start_at_unix_ms: self.start_at,
            in_flight: self.in_flight,
            acks: self.acks,
            replication_factor: self.replication_factor,
            idempotent: self.idempotent.unwrap_or(can_be_idempotent && should_be_idempotent),
            transactions,
            topic_config: self.topic_config.into_iter().chain(min_isr).collect(),
            catch_up_ms: self.catch_up.as_millis() as u64,
            timeout_ms: self.timeout.as_millis() as u64,
        })
    }
}
