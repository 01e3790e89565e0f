//! The contents of `result.json`, worked out from a measurement.

use std::collections::BTreeMap;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::marks;
pub(crate) use super::marks::Mark;
use crate::host::{Hardware, Meter};
use crate::load::Measurement;
use crate::load::ledger::Integrity;
use crate::load::series::Series;
use crate::load::tally::{GroupEvents, Records, Retries};
use crate::settings::Settings;
use crate::wire::error_name;

pub(crate) const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct RunResult {
    pub(crate) format: u64,
    pub(crate) label: String,
    pub(crate) marks: Vec<Mark>,
    /// When the measured window opened.
    pub(crate) started_unix_ms: u64,
    pub(crate) measured_seconds: f64,
    pub(crate) settings: Settings,
    pub(crate) broker: Broker,
    pub(crate) hardware: Hardware,
    pub(crate) rates: Rates,
    pub(crate) latency_ns: Latencies,
    pub(crate) longest_gap: Option<Gap>,
    pub(crate) usage: Usage,
    pub(crate) totals: Totals,
    pub(crate) errors: Errors,
    pub(crate) drain: Option<Drain>,
    pub(crate) groups: Option<GroupEvents>,
    pub(crate) transactions: Option<Transactions>,
    #[serde(default)]
    pub(crate) seconds: Vec<Second>,
}

/// One second of the window, or what is left of the last. Reading is summed over the consumers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Second {
    /// Acknowledged in it.
    pub(crate) records: u64,
    pub(crate) read_records: u64,
    /// Acknowledged, or with transactions committed, and still to be read at its end.
    pub(crate) backlog_records: u64,
    /// Of several brokers, the largest.
    pub(crate) broker_resident_bytes: Option<u64>,
}

/// The values that all the consumers read while they worked off a backlog.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
    pub(crate) megabytes_per_second: f64,
    pub(crate) caught_up: bool,
}

/// The counts are over the whole run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// 1 is the original, and 2 that of KIP-890.
    pub(crate) protocol: u8,
    /// Within the window.
    pub(crate) commits_per_second: f64,
    pub(crate) commits: u64,
    pub(crate) aborts: u64,
    pub(crate) aborted_records: u64,
    /// Answers of CONCURRENT_TRANSACTIONS, which are no failures.
    pub(crate) concurrent_retries: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Broker {
    pub(crate) address: String,
    /// None for PLAINTEXT.
    pub(crate) security_protocol: Option<String>,
    pub(crate) topic: String,
    pub(crate) nodes: usize,
    pub(crate) produce_version: i16,
    pub(crate) fetch_version: i16,
    /// The settings of a corelog that the run started itself.
    pub(crate) overrides: Option<Vec<String>>,
}

/// Within the window. A megabyte is a million bytes of record values.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rates {
    pub(crate) requests_per_second: f64,
    pub(crate) records_per_second: f64,
    pub(crate) megabytes_per_second: f64,
    pub(crate) read_megabytes_per_second: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Latencies {
    pub(crate) ack: Percentiles,
    pub(crate) e2e: Percentiles,
    pub(crate) lag: Percentiles,
    pub(crate) service: Percentiles,
    /// Both only with transactions.
    pub(crate) commit: Option<Percentiles>,
    pub(crate) transaction: Option<Percentiles>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Percentiles {
    pub(crate) count: u64,
    pub(crate) mean: f64,
    pub(crate) p50: u64,
    pub(crate) p90: u64,
    pub(crate) p99: u64,
    pub(crate) p99_9: u64,
    pub(crate) p99_99: u64,
    pub(crate) max: u64,
}

/// In the acknowledgements of the partition that had the longest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) milliseconds: f64,
    pub(crate) partition: u32,
    pub(crate) started_unix_ms: u64,
}

/// Within the window, and for each GB acknowledged in it. With a backlog, the GB read in it count too.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) generator_cores: f64,
    #[serde(default)]
    pub(crate) generator_thread_cores: Vec<f64>,
    pub(crate) generator_cpu_seconds_per_gb: Option<f64>,
    pub(crate) broker_cores: Option<f64>,
    pub(crate) broker_cpu_seconds_per_gb: Option<f64>,
    pub(crate) broker_pinned_to: Vec<usize>,
    pub(crate) broker_core_busy_seconds_per_gb: Option<f64>,
    pub(crate) broker_peak_resident_bytes: Option<u64>,
}

/// Over the whole run, warm-up included.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) sent_requests: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) acknowledged_records: u64,
    pub(crate) read_records: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Errors {
    #[serde(flatten)]
    pub(crate) integrity: Integrity,
    pub(crate) refused_batches: BTreeMap<String, u64>,
    /// Deleted by the broker before a consumer came to them.
    #[serde(default)]
    pub(crate) expired_records: u64,
    /// Due in the window and missing from `e2e`, since a consumer never read them.
    #[serde(default)]
    pub(crate) untimed_records: u64,
    pub(crate) unanswered_requests: u64,
    pub(crate) unsent_requests: u64,
    #[serde(default)]
    pub(crate) retried: Retries,
    #[serde(default)]
    pub(crate) leader_changes: u64,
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
        let (tally, consumers) = (&measured.tally, settings.consumers);
        let rates = Rates::new(&settings, measured);
        let usage = Usage::new(measured, rates.charged(&settings) * measured.seconds / 1e3, meter);
        let (ack, e2e) = (tally.ack.total()?, tally.e2e.total()?);
        let timed_requests = ack.len().saturating_sub(tally.transactions.aborted_requests_due);
        let to_time = timed_requests * settings.records_per_request() * u64::from(consumers);
        let (transactions, seconds) = (Transactions::new(measured), seconds(measured, &settings));
        let of_transactions =
            |series: &Series| series.total().map(|total| transactions.map(|_| Percentiles::new(&total)));
        let drain = measured.caught_up.map(|caught_up| Drain {
            bytes: tally.records.read.in_window * u64::from(settings.record_bytes),
            seconds: measured.seconds,
            megabytes_per_second: rates.read_megabytes_per_second,
            caught_up,
        });
        let result = Self {
            format: FORMAT,
            label,
            marks: Vec::new(),
            started_unix_ms: measured.started_unix_ms,
            measured_seconds: measured.seconds,
            settings,
            broker,
            hardware: Hardware::read(),
            rates,
            latency_ns: Latencies {
                ack: Percentiles::new(&ack),
                e2e: Percentiles::new(&e2e),
                lag: Percentiles::new(&tally.lag.total()?),
                service: Percentiles::new(&tally.service.total()?),
                commit: of_transactions(&tally.transactions.commit)?,
                transaction: of_transactions(&tally.transactions.whole)?,
            },
            longest_gap: (!tally.gap.span_ns.is_empty()).then(|| Gap {
                milliseconds: tally.gap.length_ns() as f64 / 1e6,
                partition: tally.gap.partition,
                started_unix_ms: measured.gap_started_unix_ms,
            }),
            usage,
            totals: Totals {
                sent_requests: measured.sent_requests,
                sent_bytes: tally.sent_bytes,
                acknowledged_records: tally.records.acknowledged.total,
                read_records: tally.records.read.total,
            },
            errors: Errors::new(measured, to_time.saturating_sub(e2e.len())),
            drain,
            groups: measured.groups,
            transactions,
            seconds,
        };
        Ok(Self { marks: marks::of(&result, measured), ..result })
    }

    /// A sentence for each mark.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.marks.iter().map(|&mark| format!("{}: {}", mark.name(), marks::explain(mark, self)))
    }
}

fn seconds(measured: &Measurement, settings: &Settings) -> Vec<Second> {
    let mut before = Records::default();
    let ends = measured.tally.history.iter().take(measured.seconds.ceil() as usize);
    let second = |(index, &end): (usize, &Records)| {
        let start = std::mem::replace(&mut before, end);
        let to_read = end.readable(settings).until_window_end() * u64::from(settings.consumers);
        Second {
            records: end.acknowledged.in_window - start.acknowledged.in_window,
            read_records: end.read.in_window - start.read.in_window,
            backlog_records: to_read.saturating_sub(end.read.until_window_end() + end.expired),
            broker_resident_bytes: measured.broker_resident_bytes.get(index).copied().flatten(),
        }
    };
    ends.enumerate().map(second).collect()
}

impl Transactions {
    fn new(measured: &Measurement) -> Option<Self> {
        let tally = &measured.tally.transactions;
        Some(Self {
            protocol: if measured.versions.transactions?.is_second() { 2 } else { 1 },
            commits_per_second: tally.commits.in_window as f64 / measured.seconds,
            commits: tally.commits.total,
            aborts: tally.aborts,
            aborted_records: tally.aborted_records,
            concurrent_retries: tally.concurrent_retries,
        })
    }
}

impl Errors {
    fn new(measured: &Measurement, untimed_records: u64) -> Self {
        let tally = &measured.tally;
        Self {
            integrity: measured.integrity,
            refused_batches: tally.refused.iter().map(|(&code, &count)| (error_name(code), count)).collect(),
            expired_records: tally.records.expired,
            untimed_records,
            unanswered_requests: tally.unanswered,
            unsent_requests: measured.unsent_requests,
            retried: tally.retries.clone(),
            leader_changes: measured.leader_changes,
            failure: measured.failure.clone(),
        }
    }
}

impl Rates {
    /// The MB/s that CPU time is set against. Most of the work in a backlog's window is the reading.
    pub(crate) fn charged(&self, settings: &Settings) -> f64 {
        self.megabytes_per_second + settings.backlog_bytes.map_or(0.0, |_| self.read_megabytes_per_second)
    }

    fn new(settings: &Settings, measured: &Measurement) -> Self {
        let records_per_second = measured.tally.records.acknowledged.in_window as f64 / measured.seconds;
        let record_megabytes = f64::from(settings.record_bytes) / 1e6;
        Self {
            requests_per_second: records_per_second / settings.records_per_request() as f64,
            records_per_second,
            megabytes_per_second: records_per_second * record_megabytes,
            read_megabytes_per_second: measured.tally.records.read.in_window as f64 / measured.seconds
                * record_megabytes,
        }
    }
}

impl Usage {
    fn new(measured: &Measurement, gigabytes: f64, meter: &Meter) -> Self {
        let times = measured.times;
        let cores = |seconds: f64| if times.wall > 0.0 { seconds / times.wall } else { 0.0 };
        // All that is known of a broker that has ended.
        let sampled_bytes = measured.broker_resident_bytes.iter().copied().max().flatten();
        let per_gb = |seconds: f64| (gigabytes > 0.0).then(|| seconds / gigabytes);
        Self {
            generator_cores: cores(times.generator),
            generator_thread_cores: measured.thread_cores.clone(),
            generator_cpu_seconds_per_gb: per_gb(times.generator),
            broker_cores: times.broker.map(cores),
            broker_cpu_seconds_per_gb: times.broker.and_then(per_gb),
            broker_pinned_to: meter.broker_cores.iter().copied().collect(),
            broker_core_busy_seconds_per_gb: times.broker_cores.and_then(per_gb),
            broker_peak_resident_bytes: meter.broker_peak_resident_bytes().max(sampled_bytes),
        }
    }
}

impl Percentiles {
    pub(crate) const NAMES: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    pub(crate) fn new(histogram: &Histogram<u64>) -> Self {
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
    pub(crate) fn milliseconds(&self) -> [Option<f64>; 6] {
        let values_ns = [self.p50, self.p90, self.p99, self.p99_9, self.p99_99, self.max];
        values_ns.map(|ns| (self.count > 0).then_some(ns as f64 / 1e6))
    }
}
