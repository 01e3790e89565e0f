//! What a comparison keeps of one latency log: all of its samples, and the p99 of each interval.

use hdrhistogram::Histogram;

use super::hlog::Interval;
use crate::load::series::histogram;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
pub(crate) enum Kind {
    /// Until the acknowledgement
    #[serde(rename = "ack")]
    Ack,
    /// Until a consumer has the record
    #[serde(rename = "e2e")]
    #[value(name = "e2e")]
    EndToEnd,
}

impl Kind {
    pub(super) const BOTH: [Self; 2] = [Self::Ack, Self::EndToEnd];

    pub(super) fn id(self) -> &'static str {
        ["ack", "e2e"][self as usize]
    }

    pub(super) fn name(self) -> &'static str {
        ["Acknowledged", "End to end"][self as usize]
    }
}

pub(super) struct Moment {
    pub(super) start_seconds: f64,
    pub(super) length_seconds: f64,
    pub(super) p99_ms: Option<f64>,
}

pub(super) struct Latency {
    pub(super) total_ns: Histogram<u64>,
    pub(super) moments: Vec<Moment>,
}

impl Latency {
    pub(super) fn new() -> Self {
        Self { total_ns: histogram(), moments: Vec::new() }
    }

    pub(super) fn add(&mut self, interval: &Interval, unit_ns: f64) {
        let (samples, scale) = (&interval.histogram, interval.scale * unit_ns);
        let is_like_ours = scale == 1.0 && samples.sigfig() == self.total_ns.sigfig() && samples.low() == 1;
        // Adding is the quick way, and changes nothing if it fails for a value that is out of range.
        if !is_like_ours || self.total_ns.add(samples).is_err() {
            for step in samples.iter_recorded() {
                let value_ns = (step.value_iterated_to() as f64 * scale).round() as u64;
                self.total_ns.saturating_record_n(value_ns, step.count_at_value());
            }
        }
        self.moments.push(Moment {
            start_seconds: interval.start_seconds,
            length_seconds: interval.length_seconds,
            p99_ms: milliseconds_at(samples, 0.99).map(|p99| p99 * scale),
        });
    }
}

pub(super) fn milliseconds_at(histogram_ns: &Histogram<u64>, quantile: f64) -> Option<f64> {
    (!histogram_ns.is_empty()).then(|| histogram_ns.value_at_quantile(quantile) as f64 / 1e6)
}
