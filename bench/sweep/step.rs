//! Whether one run held its rate, and its line in the sweep's output.

use crate::report::figure;
use crate::report::latency::Kind;
use crate::report::result::{Mark, RunResult};
use crate::report::sweep_file::{Goal, Step};

/// With any of these the rate was not held, whatever the latency.
const FAILING_MARKS: [Mark; 8] = [
    Mark::Failed,
    Mark::Interrupted,
    Mark::ShortOfDisk,
    Mark::BadRecords,
    Mark::RefusedBatches,
    Mark::MissedRate,
    Mark::ConsumerBehind,
    Mark::Expired,
];

pub(super) fn directory(rate: u32) -> String {
    format!("rate-{rate}")
}

pub(super) fn milliseconds(ns: u64) -> String {
    format!("{} ms", figure(ns as f64 / 1e6))
}

impl Step {
    pub(super) fn judge(rate: u32, result: &RunResult, goal: Goal) -> Self {
        let latency = match goal.latency {
            Kind::Ack => &result.latency_ns.ack,
            Kind::EndToEnd => &result.latency_ns.e2e,
        };
        let p99_ns = (latency.count > 0).then_some(latency.p99);
        let failing = result.marks.iter().filter(|mark| FAILING_MARKS.contains(mark));
        let mut failures: Vec<String> = failing.map(|mark| mark.name().into()).collect();
        // A backlog's window closes early once it is drained. Every other early end has a mark, but this one.
        let is_cut_short = result.drain.is_none()
            && result.measured_seconds * 1e3 + 1.0 < result.settings.duration_ms as f64;
        if is_cut_short && failures.is_empty() {
            failures.push(format!("--max-bytes ended it after {:.1} s", result.measured_seconds));
        }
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
        }
    }

    pub(super) fn line(&self) -> String {
        let remarks: Vec<String> = self
            .marks
            .iter()
            .filter(|mark| !FAILING_MARKS.contains(mark))
            .map(|mark| mark.name().into())
            .collect();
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
