//! Durations in fixed buckets, which are the same everywhere so that any two histograms add up.

use std::time::Duration;

const BOUNDS_US: [u32; 22] = [
    25, 50, 100, 150, 250, 400, 600, 1_000, 1_500, 2_500, 4_000, 6_000, 10_000, 25_000, 50_000, 100_000,
    250_000, 500_000, 1_000_000, 2_500_000, 10_000_000, 30_000_000,
];

/// The longest duration of each bucket but the last, which has no bound.
pub(crate) const BOUNDS: [Duration; BOUNDS_US.len()] = {
    let (mut bounds, mut at) = ([Duration::ZERO; BOUNDS_US.len()], 0);
    while at < bounds.len() {
        bounds[at] = Duration::from_micros(BOUNDS_US[at] as u64);
        at += 1;
    }
    bounds
};

#[derive(Clone, Copy, Default)]
pub(crate) struct Histogram {
    /// Each duration is in one bucket only.
    pub(crate) counts: [u64; BOUNDS.len() + 1],
    pub(crate) sum: Duration,
}

impl Histogram {
    pub(crate) fn record(&mut self, duration: Duration) {
        self.counts[BOUNDS.partition_point(|&bound| bound < duration)] += 1;
        self.sum += duration;
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }
}
