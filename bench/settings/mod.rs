//! From a workload and the flags that change it to the checked `Settings` that a run follows.
//!
//! `options` defines each key once, for flags and files alike. `workload` finds a workload among the
//! `built_in` ones or in a file, which `yaml` reads and `openmessaging` may have to translate.

pub(crate) mod built_in;
mod openmessaging;
mod options;
pub(crate) mod shape;
#[cfg(test)]
mod tests;
mod transactions;
mod values;
mod workload;
mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::options::{Given, Options};
pub(crate) use self::transactions::Transactions;
pub(crate) use self::values::{Acks, Compression, Keys, duration};
use self::workload::Workload;

const MAX_REQUEST_BYTES: u64 = 64 << 20;
const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
/// Over all topics.
const MAX_PARTITIONS: u64 = 1_000_000;
/// The checker keeps two counters for each producer in each partition.
const MAX_STREAMS: u64 = 1 << 24;
/// A broker remembers this many of a producer's batches in each partition.
const MAX_IDEMPOTENT_IN_FLIGHT: u32 = 5;
/// Consumers, or the members of all their groups.
const MAX_READERS: u32 = 1024;
pub(crate) const MAX_RATE: u32 = 10_000_000;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A name that `corelog-bench workloads` lists, or a YAML file: ours or the OpenMessaging Benchmark's
    #[arg(default_value = "latency", value_parser = Workload::find)]
    workload: Workload,
    #[command(
        flatten,
        next_help_heading = "Keys (a flag overrides the workload, which overrides the default)"
    )]
    given: Given,
}

/// The context of an error in flags or keys, which has the exit status of those that the parser finds.
#[derive(Debug)]
pub(crate) struct Misuse(pub(crate) String);

impl Misuse {
    pub(crate) const STATUS: u8 = 2;
}

impl fmt::Display for Misuse {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Flags {
    /// Also prints what the user should know about the workload.
    pub(crate) fn settings(&self) -> Result<Settings> {
        let Workload { name, origin, given, notes, .. } = &self.workload;
        notes.iter().for_each(|note| crate::report::note(&format!("Note: {note}")));
        Options::from_layers(&[given, &self.given])
            .and_then(|options| options.into_settings(name))
            .and_then(|settings| settings.check().map(|()| settings))
            .with_context(|| Misuse(format!("cannot use the workload {origin:?}")))
    }

    pub(crate) fn print(&self) -> Result<()> {
        let settings = self.settings()?;
        let mut json = serde_json::to_value(&settings)?;
        if settings.finds_rate {
            json["rate"] = "highest".into();
        }
        crate::report::print(&format!("{json:#}\n"))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Its name, which is a user's text if it came from a file.
    pub(crate) workload: String,
    pub(crate) duration_ms: u64,
    pub(crate) warmup_ms: u64,
    pub(crate) max_bytes: Option<u64>,
    /// Requests a second, or `None` for a closed loop.
    pub(crate) rate: Option<u32>,
    /// Whether a search has yet to set `rate`.
    #[serde(skip)]
    pub(crate) finds_rate: bool,
    pub(crate) threads: u32,
    /// Over all topics.
    pub(crate) producers: u32,
    pub(crate) topics: u32,
    /// Of each topic.
    pub(crate) partitions: u32,
    pub(crate) record_bytes: u32,
    pub(crate) records_per_batch: u32,
    pub(crate) batches_per_request: u32,
    pub(crate) keys: Keys,
    pub(crate) compression: Compression,
    /// The share of each value that does not compress.
    pub(crate) random_fraction: f64,
    /// Each reads everything.
    pub(crate) consumers: u32,
    /// If above 0, each consumer is a group of this many members.
    pub(crate) group_members: u32,
    pub(crate) backlog_bytes: Option<u64>,
    pub(crate) start_at_unix_ms: Option<u64>,
    pub(crate) in_flight: u32,
    pub(crate) acks: Acks,
    pub(crate) replication_factor: i16,
    pub(crate) idempotent: bool,
    pub(crate) transactions: Option<Transactions>,
    pub(crate) topic_config: BTreeMap<String, String>,
    pub(crate) catch_up_ms: u64,
    pub(crate) timeout_ms: u64,
}

impl Settings {
    pub(crate) fn has_retention(&self) -> bool {
        let is_set = |key| self.topic_config.get(key).is_some_and(|value| !value.starts_with('-'));
        is_set("retention.bytes") || is_set("retention.ms")
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    /// How long one reply may take. Where requests are repeated it leaves time for that, in the proportion of
    /// the Java producer's defaults.
    pub(crate) fn reply_timeout(&self) -> Duration {
        if self.idempotent { self.timeout() / 4 } else { self.timeout() }
    }

    pub(crate) fn records_per_request(&self) -> u64 {
        u64::from(self.batches_per_request) * u64::from(self.records_per_batch)
    }

    /// 0 without transactions.
    pub(crate) fn requests_per_transaction(&self) -> u64 {
        self.transactions.map_or(0, |wanted| u64::from(wanted.commit_every) / self.records_per_request())
    }

    fn check(&self) -> Result<()> {
        ensure!(self.duration_ms > 0, "--duration must be 1ms or more");
        ensure!(self.timeout_ms > 0, "--timeout must be 1ms or more");
        ensure!(
            self.threads <= self.producers,
            "each of {} threads needs a producer, but there are {}: lower --threads or raise --producers",
            self.threads,
            self.producers
        );
        ensure!(
            self.consumers == 0
                || !self.topic_config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            "compaction removes records that the consumers would call lost: give --consumers 0"
        );
        ensure!(
            self.consumers > 0 || (self.group_members == 0 && self.backlog_bytes.is_none()),
            "--group-members and --backlog need a consumer: raise --consumers, or set them to 0"
        );
        ensure!(
            self.backlog_bytes.zip(self.max_bytes).is_none_or(|(backlog, most)| backlog < most),
            "--backlog leaves nothing of --max-bytes for the load: lower the first, or raise the second"
        );
        ensure!(
            !self.finds_rate || (self.backlog_bytes.is_none() && self.start_at_unix_ms.is_none()),
            "the highest rate cannot be searched for with --backlog or --start-at: give a --rate"
        );
        self.check_sizes()
    }

    fn check_sizes(&self) -> Result<()> {
        ensure!(
            self.consumers * self.group_members.max(1) <= MAX_READERS,
            "--consumers times --group-members is above the limit of {MAX_READERS}: lower one of them"
        );
        ensure!(
            u64::from(self.topics) * u64::from(self.partitions) <= MAX_PARTITIONS,
            "--topics times --partitions is above the limit of {MAX_PARTITIONS}: lower one of them"
        );
        ensure!(
            self.batches_per_request <= self.partitions || self.keys != Keys::None,
            "each of a request's {} batches needs its own partition, but there are {}: \
             lower --batches-per-request or raise --partitions",
            self.batches_per_request,
            self.partitions
        );
        let request_bytes = self.records_per_request() * u64::from(self.record_bytes);
        ensure!(
            request_bytes <= MAX_REQUEST_BYTES,
            "a request would hold {request_bytes} bytes, above the limit of {MAX_REQUEST_BYTES}: \
             lower --record-bytes, --records-per-batch or --batches-per-request"
        );
        ensure!(
            request_bytes * u64::from(self.producers) * u64::from(self.in_flight) <= MAX_IN_FLIGHT_BYTES,
            "the requests in flight would hold over {MAX_IN_FLIGHT_BYTES} bytes: \
             lower --producers or --in-flight"
        );
        ensure!(
            u64::from(self.producers) * u64::from(self.partitions) <= MAX_STREAMS,
            "--producers times --partitions is above the limit of {MAX_STREAMS}: lower one of them"
        );
        Ok(())
    }
}
