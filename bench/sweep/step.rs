//! Whether one run held its rate, and its line in the sweep's output.

use clap::ValueEnum;
use serde::Serialize;

use crate::report::figure;
use crate::report::result::{Mark, RunResult};

/// With any of these the rate was not held, whatever the latency.
const FAILING_MARKS: [Mark; 7] = [
    Mark::Failed,
    Mark::Interrupted,
    Mark::BadRecords,
    Mark::RefusedBatches,
    Mark::MissedRate,
    Mark::ConsumerBehind,
    Mark::Expired,
];

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Latency {
    /// Until the acknowledgement
    Ack,
    /// Until a consumer has the record
    E2e,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Goal {
    pub(super) latency: Latency,
    /// Without one, a rate only has to be kept up.
    pub(super) p99_ns: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Step {
    pub(super) rate: u32,
    directory: String,
    pub(super) held: bool,
    /// Why it did not.
    pub(super) failures: Vec<String>,
    pub(super) marks: Vec<Mark>,
    measured_seconds: f64,
    pub(super) records_per_second: f64,
    pub(super) megabytes_per_second: f64,
    pub(super) p99_ns: Option<u64>,
    #[serde(skip)]
    is_cut_short: bool,
}

pub(super) fn directory(rate: u32) -> String {
    format!("rate-{rate}")
}

pub(super) fn milliseconds(ns: u64) -> String {
    format!("{} ms", figure(ns as f64 / 1e6))
}

impl Step {
    pub(super) fn judge(rate: u32, result: &RunResult, goal: Goal) -> Self {
        let latency = match goal.latency {
            Latency::Ack => &result.latency_ns.ack,
            Latency::E2e => &result.latency_ns.e2e,
        };
        let p99_ns = (latency.count > 0).then_some(latency.p99);
        let failing = result.marks.iter().filter(|mark| FAILING_MARKS.contains(mark));
        let mut failures: Vec<String> = failing.map(|mark| mark.name().into()).collect();
        match (p99_ns, goal.p99_ns) {
            (None, _) => failures.push("nothing was timed".into()),
            (Some(p99_ns), Some(most_ns)) if p99_ns > most_ns => failures.push("p99 too high".into()),
            _ => {}
        }
        Self {
            rate,
            directory: directory(rate),
            held: failures.is_empty(),
            failures,
            marks: result.marks.clone(),
            measured_seconds: result.measured_seconds,
            records_per_second: result.rates.records_per_second,
            megabytes_per_second: result.rates.megabytes_per_second,
            p99_ns,
            is_cut_short: result.measured_seconds * 1e3 + 1.0 < result.settings.duration_ms as f64,
        }
    }

    pub(super) fn line(&self) -> String {
        let mut remarks: Vec<String> = self
            .marks
            .iter()
            .filter(|mark| !FAILING_MARKS.contains(mark))
            .map(|mark| mark.name().into())
            .collect();
        if self.is_cut_short {
            remarks.push(format!("only {:.1} s measured", self.measured_seconds));
        }
        format!(
            "{:>10} requests a second {:>8} MB/s   p99 {:>10}   {}{}\n",
            self.rate,
            figure(self.megabytes_per_second),
            self.p99_ns.map_or_else(|| "-".into(), milliseconds),
            if self.held { "held".into() } else { format!("not held: {}", self.failures.join(", ")) },
            if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join(", ")) }
        )
    }
}
