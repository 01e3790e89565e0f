//! Latency histograms in nanoseconds, to three significant digits, kept second by second.

use std::ops::Range;

use anyhow::{Result, anyhow};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};

/// Longer times are recorded as this one.
const HIGHEST_NS: u64 = 3_600_000_000_000;

pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, HIGHEST_NS, 3).expect("the bounds are valid")
}

pub(crate) struct Series {
    current: Histogram<u64>,
    /// Each finished interval in the uncompressed encoding: a few KB, and quick enough to make under load.
    finished: Vec<(Range<u64>, Vec<u8>)>,
}

impl Series {
    pub(super) fn new() -> Self {
        Self { current: histogram(), finished: Vec::new() }
    }

    pub(super) fn record(&mut self, latency_ns: u64, count: u64) {
        self.current.saturating_record_n(latency_ns, count);
    }

    /// Ends the current interval at `end_ns`, counted from the start of the first.
    pub(super) fn finish_interval(&mut self, end_ns: u64) -> Result<()> {
        let mut encoded = Vec::new();
        V2Serializer::new().serialize(&self.current, &mut encoded).map_err(|error| anyhow!("{error}"))?;
        self.current.reset();
        let start_ns = self.finished.last().map_or(0, |(span_ns, _)| span_ns.end);
        self.finished.push((start_ns..end_ns.max(start_ns), encoded));
        Ok(())
    }

    pub(crate) fn intervals(&self) -> impl Iterator<Item = Result<(Range<u64>, Histogram<u64>)>> {
        self.finished.iter().map(|(span_ns, encoded)| {
            Ok((span_ns.clone(), Deserializer::new().deserialize(&mut encoded.as_slice())?))
        })
    }

    pub(crate) fn total(&self) -> Result<Histogram<u64>> {
        self.intervals().try_fold(histogram(), |mut total, interval| {
            total.add(interval?.1)?;
            Ok(total)
        })
    }
}
