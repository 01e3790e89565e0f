//! The contents of `result.json`, and the marks that say when its figures cannot be taken at face value.

use std::collections::BTreeMap;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::host::{Hardware, Meter};
use crate::load::Measurement;
use crate::load::ledger::Integrity;
use crate::load::tally::Retries;
use crate::settings::Settings;
use crate::wire::error_name;

pub(super) const FORMAT: u64 = 1;
/// The share of a core from which the generator, not the broker, may be what limits a run.
const SATURATED: f64 = 0.9;
/// The share of the acknowledged records that the consumer must read within the window to have kept up.
const KEPT_UP: f64 = 0.9;

#[derive(Serialize, Deserialize)]
pub(crate) struct RunResult {
    format: u64,
    pub(super) label: String,
    pub(super) marks: Vec<Mark>,
    /// When the measured window opened.
    pub(super) started_unix_ms: u64,
    pub(super) measured_seconds: f64,
    pub(super) settings: Settings,
    pub(super) broker: Broker,
    pub(super) hardware: Hardware,
    pub(super) rates: Rates,
    pub(super) latency_ns: Latencies,
    pub(super) longest_gap: Option<Gap>,
    pub(super) usage: Usage,
    pub(super) totals: Totals,
    pub(crate) errors: Errors,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mark {
    Failed,
    BadRecords,
    RefusedBatches,
    MissedRate,
    GeneratorSaturated,
    ConsumerBehind,
    Retried,
}

impl Mark {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::BadRecords => "bad records",
            Self::RefusedBatches => "refused batches",
            Self::MissedRate => "missed its rate",
            Self::GeneratorSaturated => "generator saturated",
            Self::ConsumerBehind => "consumer behind",
            Self::Retried => "retried",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Broker {
    pub(crate) address: String,
    pub(crate) topic: String,
    pub(crate) nodes: usize,
    pub(crate) produce_version: i16,
    pub(crate) fetch_version: i16,
    /// The settings of a corelog that the run started itself.
    pub(crate) overrides: Option<Vec<String>>,
}

/// Within the window. A megabyte is a million bytes of record values.
#[derive(Serialize, Deserialize)]
pub(super) struct Rates {
    pub(super) requests_per_second: f64,
    pub(super) records_per_second: f64,
    pub(super) megabytes_per_second: f64,
    pub(super) read_megabytes_per_second: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Latencies {
    pub(super) ack: Percentiles,
    pub(super) e2e: Percentiles,
    pub(super) lag: Percentiles,
    pub(super) service: Percentiles,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Percentiles {
    pub(super) count: u64,
    mean: f64,
    p50: u64,
    p90: u64,
    p99: u64,
    p99_9: u64,
    p99_99: u64,
    max: u64,
}

/// In the acknowledgements of the partition that had the longest.
#[derive(Serialize, Deserialize)]
pub(super) struct Gap {
    pub(super) milliseconds: f64,
    partition: u32,
    started_unix_ms: u64,
}

/// Within the window, and for each GB acknowledged in it.
#[derive(Serialize, Deserialize)]
pub(super) struct Usage {
    pub(super) generator_cores: f64,
    pub(super) generator_cpu_seconds_per_gb: Option<f64>,
    pub(super) broker_cores: Option<f64>,
    pub(super) broker_cpu_seconds_per_gb: Option<f64>,
    broker_pinned_to: Vec<usize>,
    pub(super) broker_core_busy_seconds_per_gb: Option<f64>,
    pub(super) broker_peak_resident_bytes: Option<u64>,
}

/// Over the whole run, warm-up included.
#[derive(Serialize, Deserialize)]
pub(super) struct Totals {
    sent_requests: u64,
    pub(super) sent_bytes: u64,
    pub(super) acknowledged_records: u64,
    pub(super) read_records: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Errors {
    #[serde(flatten)]
    pub(crate) integrity: Integrity,
    pub(crate) refused_batches: BTreeMap<String, u64>,
    unanswered_requests: u64,
    unsent_requests: u64,
    #[serde(default)]
    retried: Retries,
    #[serde(default)]
    leader_changes: u64,
    pub(crate) failure: Option<String>,
}

impl RunResult {
    pub(crate) fn new(
        label: String,
        settings: Settings,
        broker: Broker,
        measured: &Measurement,
        meter: &Meter,
    ) -> Result<Self> {
        let tally = &measured.tally;
        let rates = Rates::new(&settings, measured);
        let usage = Usage::new(measured, rates.megabytes_per_second * measured.seconds / 1e3, meter);
        Ok(Self {
            format: FORMAT,
            label,
            marks: marks(measured, &usage),
            started_unix_ms: measured.started_unix_ms,
            measured_seconds: measured.seconds,
            settings,
            broker,
            hardware: Hardware::read(),
            rates,
            latency_ns: Latencies {
                ack: Percentiles::new(&tally.ack.total()?),
                e2e: Percentiles::new(&tally.e2e.total()?),
                lag: Percentiles::new(&tally.lag),
                service: Percentiles::new(&tally.service),
            },
            longest_gap: (!tally.gap.span_ns.is_empty()).then(|| Gap {
                milliseconds: (tally.gap.span_ns.end - tally.gap.span_ns.start) as f64 / 1e6,
                partition: tally.gap.partition,
                started_unix_ms: measured.gap_started_unix_ms,
            }),
            usage,
            totals: Totals {
                sent_requests: measured.sent_requests,
                sent_bytes: measured.sent_bytes,
                acknowledged_records: tally.acknowledged.total,
                read_records: tally.read.total,
            },
            errors: Errors {
                integrity: measured.integrity,
                refused_batches: tally
                    .refused
                    .iter()
                    .map(|(&code, &count)| (error_name(code), count))
                    .collect(),
                unanswered_requests: tally.unanswered,
                unsent_requests: measured.unsent_requests,
                retried: tally.retries.clone(),
                leader_changes: measured.leader_changes,
                failure: measured.failure.clone(),
            },
        })
    }

    /// The label with the names of its marks, for a legend.
    pub(super) fn marked_label(&self) -> String {
        let names: Vec<_> = self.marks.iter().map(|mark| mark.name()).collect();
        if names.is_empty() { self.label.clone() } else { format!("{} ({})", self.label, names.join(", ")) }
    }

    /// A sentence for each mark.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.marks.iter().map(|&mark| format!("{}: {}", mark.name(), self.explain(mark)))
    }

    fn explain(&self, mark: Mark) -> String {
        let Errors {
            integrity,
            refused_batches,
            unanswered_requests,
            unsent_requests,
            retried,
            leader_changes,
            failure,
        } = &self.errors;
        let Integrity { lost, duplicated, reordered, corrupt } = integrity;
        match mark {
            Mark::Failed => {
                format!(
                    "{}; {unanswered_requests} requests had no answer",
                    failure.as_deref().unwrap_or_default()
                )
            }
            Mark::BadRecords => {
                format!("{lost} lost, {duplicated} duplicated, {reordered} reordered, {corrupt} corrupt")
            }
            Mark::RefusedBatches => by_error(refused_batches),
            Mark::Retried => format!(
                "{leader_changes} leader changes; {} connections failed, with {} batches in flight; \
                 errors of batches: {}; of fetched partitions: {}",
                retried.failed_connections,
                retried.unanswered_batches,
                by_error(&retried.batches),
                by_error(&retried.fetched_partitions)
            ),
            Mark::MissedRate => format!(
                "{:.0} of {} requests a second, and {unsent_requests} never sent; \
                 these latencies grow with the length of the run",
                self.rates.requests_per_second,
                self.settings.rate.unwrap_or_default()
            ),
            Mark::GeneratorSaturated => format!(
                "it used {:.0}% of its core, so the broker may be faster than this run shows",
                self.usage.generator_cores * 100.0
            ),
            Mark::ConsumerBehind => format!(
                "it read {:.1} MB/s while {:.1} MB/s were written",
                self.rates.read_megabytes_per_second, self.rates.megabytes_per_second
            ),
        }
    }
}

fn by_error(counts: &BTreeMap<String, u64>) -> String {
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} x {name}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}

fn marks(measured: &Measurement, usage: &Usage) -> Vec<Mark> {
    let tally = &measured.tally;
    let conditions = [
        (Mark::Failed, measured.failure.is_some()),
        (Mark::BadRecords, measured.integrity != Integrity::default()),
        (Mark::RefusedBatches, !tally.refused.is_empty()),
        (Mark::MissedRate, measured.missed_rate),
        (Mark::GeneratorSaturated, usage.generator_cores >= SATURATED),
        (Mark::ConsumerBehind, (tally.read.in_window as f64) < tally.acknowledged.in_window as f64 * KEPT_UP),
        (Mark::Retried, tally.retries != Retries::default()),
    ];
    conditions.into_iter().filter_map(|(mark, holds)| holds.then_some(mark)).collect()
}

impl Rates {
    fn new(settings: &Settings, measured: &Measurement) -> Self {
        let records_per_second = measured.tally.acknowledged.in_window as f64 / measured.seconds;
        let record_megabytes = f64::from(settings.record_bytes) / 1e6;
        Self {
            requests_per_second: records_per_second / settings.records_per_request() as f64,
            records_per_second,
            megabytes_per_second: records_per_second * record_megabytes,
            read_megabytes_per_second: measured.tally.read.in_window as f64 / measured.seconds
                * record_megabytes,
        }
    }
}

impl Usage {
    fn new(measured: &Measurement, gigabytes: f64, meter: &Meter) -> Self {
        let times = measured.times;
        let cores = |seconds: f64| if times.wall > 0.0 { seconds / times.wall } else { 0.0 };
        let per_gb = |seconds: f64| (gigabytes > 0.0).then(|| seconds / gigabytes);
        Self {
            generator_cores: cores(times.generator),
            generator_cpu_seconds_per_gb: per_gb(times.generator),
            broker_cores: times.broker.map(cores),
            broker_cpu_seconds_per_gb: times.broker.and_then(per_gb),
            broker_pinned_to: meter.broker_cores.iter().copied().collect(),
            broker_core_busy_seconds_per_gb: times.broker_cores.and_then(per_gb),
            broker_peak_resident_bytes: meter.broker_peak_resident_bytes(),
        }
    }
}

impl Percentiles {
    pub(super) const NAMES: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    fn new(histogram: &Histogram<u64>) -> Self {
        let [p50, p90, p99, p99_9, p99_99] =
            [0.5, 0.9, 0.99, 0.999, 0.9999].map(|q| histogram.value_at_quantile(q));
        Self {
            count: histogram.len(),
            mean: histogram.mean(),
            p50,
            p90,
            p99,
            p99_9,
            p99_99,
            max: histogram.max(),
        }
    }

    /// In the order of `NAMES`; `None` if nothing was timed.
    pub(super) fn milliseconds(&self) -> [Option<f64>; 6] {
        let values_ns = [self.p50, self.p90, self.p99, self.p99_9, self.p99_99, self.max];
        values_ns.map(|ns| (self.count > 0).then_some(ns as f64 / 1e6))
    }
}
