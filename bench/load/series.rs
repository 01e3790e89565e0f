//! Latency histograms in nanoseconds, kept interval by interval.

use std::ops::Range;

use anyhow::{Result, anyhow};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};

/// Longer times are recorded as this one.
const HIGHEST_NS: u64 = 3_600_000_000_000;
/// Significant digits, unless a long run needs fewer to stay small.
pub(crate) const DIGITS: u8 = 3;

pub(crate) fn histogram() -> Histogram<u64> {
    with_digits(DIGITS)
}

fn with_digits(digits: u8) -> Histogram<u64> {
    Histogram::new_with_bounds(1, HIGHEST_NS, digits).expect("the bounds are valid")
}

pub(crate) struct Series {
    current: Histogram<u64>,
    /// Each finished interval in the uncompressed encoding: a few KB, and quick enough to make under load.
    finished: Vec<(Range<u64>, Vec<u8>)>,
}

impl Series {
    pub(crate) fn new(digits: u8) -> Self {
        Self { current: with_digits(digits), finished: Vec::new() }
    }

    pub(super) fn record(&mut self, latency_ns: u64, count: u64) {
        self.current.saturating_record_n(latency_ns, count);
    }

    /// Ends the current interval at `end_ns`, counted from the start of the first.
    pub(super) fn finish_interval(&mut self, end_ns: u64) -> Result<()> {
        let start_ns = self.finished.last().map_or(0, |(span_ns, _)| span_ns.end);
        self.finished.push((start_ns..end_ns.max(start_ns), encode(&self.current)?));
        self.current.reset();
        Ok(())
    }

    /// Appends a finished interval.
    pub(crate) fn push(&mut self, span_ns: Range<u64>, histogram: &Histogram<u64>) -> Result<()> {
        self.finished.push((span_ns, encode(histogram)?));
        Ok(())
    }

    /// Adds another's intervals to these, the first to the first.
    pub(crate) fn add(&mut self, other: &Self) -> Result<()> {
        for (index, interval) in other.intervals().enumerate() {
            let (span_ns, histogram) = interval?;
            let Some((own_ns, encoded)) = self.finished.get_mut(index) else {
                self.push(span_ns, &histogram)?;
                continue;
            };
            let mut sum = decode(encoded)?;
            sum.add(histogram)?;
            (own_ns.end, *encoded) = (own_ns.end.max(span_ns.end), encode(&sum)?);
        }
        Ok(())
    }

    pub(crate) fn intervals(&self) -> impl Iterator<Item = Result<(Range<u64>, Histogram<u64>)>> {
        self.finished.iter().map(|(span_ns, encoded)| Ok((span_ns.clone(), decode(encoded)?)))
    }

    pub(crate) fn total(&self) -> Result<Histogram<u64>> {
        self.intervals().try_fold(Histogram::new_from(&self.current), |mut total, interval| {
            total.add(interval?.1)?;
            Ok(total)
        })
    }
}

fn encode(histogram: &Histogram<u64>) -> Result<Vec<u8>> {
    let mut encoded = Vec::new();
    V2Serializer::new().serialize(histogram, &mut encoded).map_err(|error| anyhow!("{error}"))?;
    Ok(encoded)
}

fn decode(mut encoded: &[u8]) -> Result<Histogram<u64>> {
    Ok(Deserializer::new().deserialize(&mut encoded)?)
}
