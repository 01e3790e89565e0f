//! The built-in workloads, the flags that change them, and the checked `Settings` that a run follows.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

use crate::wire::batch::STAMP_BYTES;

const MAX_REQUEST_BYTES: u64 = 64 << 20;
const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
/// The checker keeps two counters for each producer in each partition.
const MAX_STREAMS: u64 = 1 << 24;
/// A broker remembers this many of a producer's batches in each partition.
const MAX_IDEMPOTENT_IN_FLIGHT: u32 = 5;
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Workload {
    /// 4 producers, 16 partitions, batches of 128 x 1 KiB, at full speed
    Bulk,
    /// 50 producers, 16 partitions, one 100 B record a request, at full speed
    Small,
    /// 16 producers, 1,000 partitions, 32 batches of one 1 KiB record a request, at full speed
    Keyed,
    /// 4 producers, 16 partitions, 2,500 requests a second of 8 x 1 KiB
    Latency,
    /// 4 producers, 16 partitions, 1,000 requests a second of one 1 KiB record
    Quiet,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Acks {
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader = 1,
    #[serde(rename = "all")]
    All = -1,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
pub(crate) struct Flags {
    /// The workload that the other flags start from
    #[arg(default_value = "latency")]
    workload: Workload,
    /// How long to measure
    #[arg(long, default_value = "30s", value_parser = duration)]
    duration: Duration,
    /// How long to send before measuring
    #[arg(long, default_value = "5s", value_parser = duration)]
    warmup: Duration,
    /// End the run once it has sent this much, such as 20GB. The warm-up takes a quarter at most
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<u64>,
    /// Requests a second over all producers; 0 sends as fast as the broker answers
    #[arg(long, value_parser = value_parser!(u32).range(..=10_000_000))]
    rate: Option<u32>,
    /// Producers, each with a connection to every node that leads a partition
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    producers: Option<u32>,
    /// Partitions of the run's topic
    #[arg(long, value_parser = value_parser!(u32).range(1..=1_000_000))]
    partitions: Option<u32>,
    /// Bytes in each record's value
    #[arg(long, value_parser = value_parser!(u32).range(STAMP_BYTES as i64..=32 << 20))]
    record_bytes: Option<u32>,
    /// Records in each batch
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    records_per_batch: Option<u32>,
    /// Batches in each request, each for another partition
    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000))]
    batches_per_request: Option<u32>,
    /// Unanswered requests that a connection may have
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1024))]
    in_flight: u32,
    /// Whether the leader alone or all in-sync replicas acknowledge
    #[arg(long, default_value = "all")]
    acks: Acks,
    /// Replicas of each partition
    #[arg(long, default_value_t = 1, value_parser = value_parser!(i16).range(1..))]
    replication_factor: i16,
    /// The topic's min.insync.replicas [default: the broker's]
    #[arg(long, value_parser = value_parser!(i16).range(1..))]
    min_isr: Option<i16>,
    /// Whether producers are idempotent, and so retry and follow leader changes [default: true with several
    /// replicas, if --acks and --in-flight allow it]
    #[arg(long, value_name = "BOOL")]
    idempotent: Option<bool>,
    /// A setting of the run's topic, such as flush.messages=1; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    topic_config: Vec<(String, String)>,
    /// How long a run that is behind its schedule may go on sending after its end
    #[arg(long, default_value = "10s", value_parser = duration)]
    catch_up: Duration,
    /// How long to wait for an acknowledgement, a new topic's leaders or a missing record
    #[arg(long, default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) workload: Workload,
    pub(crate) duration_ms: u64,
    pub(crate) warmup_ms: u64,
    pub(crate) max_bytes: Option<u64>,
    /// Requests a second, or `None` for a closed loop.
    pub(crate) rate: Option<u32>,
    pub(crate) producers: u32,
    pub(crate) partitions: u32,
    pub(crate) record_bytes: u32,
    pub(crate) records_per_batch: u32,
    pub(crate) batches_per_request: u32,
    pub(crate) in_flight: u32,
    pub(crate) acks: Acks,
    pub(crate) replication_factor: i16,
    #[serde(default)]
    pub(crate) idempotent: bool,
    pub(crate) topic_config: BTreeMap<String, String>,
    pub(crate) catch_up_ms: u64,
    pub(crate) timeout_ms: u64,
}

impl Flags {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let (producers, partitions, batches_per_request, records_per_batch, record_bytes, rate) =
            match self.workload {
                Workload::Bulk => (4, 16, 1, 128, 1024, 0),
                Workload::Small => (50, 16, 1, 1, 100, 0),
                Workload::Keyed => (16, 1000, 32, 1, 1024, 0),
                Workload::Latency => (4, 16, 1, 8, 1024, 2500),
                Workload::Quiet => (4, 16, 1, 1, 1024, 1000),
            };
        let can_be_idempotent = matches!(self.acks, Acks::All) && self.in_flight <= MAX_IDEMPOTENT_IN_FLIGHT;
        ensure!(
            can_be_idempotent || self.idempotent != Some(true),
            "--idempotent needs --acks all, and an --in-flight of at most {MAX_IDEMPOTENT_IN_FLIGHT}"
        );
        ensure!(
            self.min_isr.is_none_or(|min_isr| min_isr <= self.replication_factor),
            "--min-isr is above --replication-factor: lower the first, or raise the second"
        );
        let min_isr = self.min_isr.map(|min_isr| ("min.insync.replicas".into(), min_isr.to_string()));
        let settings = Settings {
            workload: self.workload,
            duration_ms: self.duration.as_millis() as u64,
            warmup_ms: self.warmup.as_millis() as u64,
            max_bytes: self.max_bytes,
            rate: Some(self.rate.unwrap_or(rate)).filter(|&rate| rate > 0),
            producers: self.producers.unwrap_or(producers),
            partitions: self.partitions.unwrap_or(partitions),
            record_bytes: self.record_bytes.unwrap_or(record_bytes),
            records_per_batch: self.records_per_batch.unwrap_or(records_per_batch),
            batches_per_request: self.batches_per_request.unwrap_or(batches_per_request),
            in_flight: self.in_flight,
            acks: self.acks,
            replication_factor: self.replication_factor,
            idempotent: self.idempotent.unwrap_or(can_be_idempotent && self.replication_factor > 1),
            topic_config: self.topic_config.iter().cloned().chain(min_isr).collect(),
            catch_up_ms: self.catch_up.as_millis() as u64,
            timeout_ms: self.timeout.as_millis() as u64,
        };
        settings.check()?;
        Ok(settings)
    }
}

impl Settings {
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

    fn check(&self) -> Result<()> {
        ensure!(self.duration_ms > 0, "--duration must be 1ms or more");
        ensure!(self.timeout_ms > 0, "--timeout must be 1ms or more");
        ensure!(
            self.batches_per_request <= self.partitions,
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

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .ok()
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or_else(|| "expected a time of at most 24h, such as 500ms, 30s or 2m".into())
}

fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "tib" => Some(1 << 40),
        _ => None,
    };
    scale
        .and_then(|scale| scale.checked_mul(digits.parse().ok()?))
        .ok_or_else(|| "expected a whole number and a unit, such as 500MB or 20GiB".into())
}

fn key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
