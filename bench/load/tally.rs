//! The counts and latencies of a run. Each thread keeps its own, and they are added up at the end.
//!
//! A latency belongs to the window if its request was due in it, however late the answer comes. Throughput
//! counts what arrived in the window.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::series::{DIGITS, Series};
use crate::settings::Settings;

/// Beyond this a run's histograms of each second lose a digit, which makes them a third the size.
const LONG_RUN_MS: u64 = 300_000;
const SECONDS_PER_LAG_INTERVAL: usize = 10;

/// Records over the whole run, and within the window.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) total: u64,
    pub(crate) in_window: u64,
    after_window: u64,
}

impl Count {
    pub(super) fn add(&mut self, records: u64, window_ns: &Range<u64>, now_ns: u64) {
        self.total += records;
        if window_ns.contains(&now_ns) {
            self.in_window += records;
        } else if now_ns >= window_ns.end {
            self.after_window += records;
        }
    }

    fn add_count(&mut self, other: Self) {
        self.total += other.total;
        self.in_window += other.in_window;
        self.after_window += other.after_window;
    }

    pub(crate) fn until_window_end(&self) -> u64 {
        self.total - self.after_window
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Records {
    pub(crate) acknowledged: Count,
    /// Only counted with transactions.
    pub(super) committed: Count,
    /// By all the consumers together, as is `expired`.
    pub(crate) read: Count,
    /// Deleted by the broker before they were read.
    pub(crate) expired: u64,
}

impl Records {
    /// Those that each consumer should get.
    pub(crate) fn readable(&self, settings: &Settings) -> Count {
        if settings.transactions.is_some() { self.committed } else { self.acknowledged }
    }

    fn add(&mut self, other: &Self) {
        self.acknowledged.add_count(other.acknowledged);
        self.committed.add_count(other.committed);
        self.read.add_count(other.read);
        self.expired += other.expired;
    }
}

/// The longest that a partition had a batch due from some producer, and acknowledged none of that producer's.
#[derive(Default)]
pub(crate) struct Gap {
    pub(crate) partition: u32,
    pub(crate) span_ns: Range<u64>,
}

impl Gap {
    pub(crate) fn length_ns(&self) -> u64 {
        self.span_ns.end - self.span_ns.start
    }

    /// A wait counts from the start of the window at the earliest, and to its own end however late that is.
    pub(super) fn widen(&mut self, partition: u32, wait_ns: Range<u64>, window_ns: &Range<u64>) {
        let start_ns = wait_ns.start.max(window_ns.start);
        if wait_ns.end.saturating_sub(start_ns) > self.length_ns() && start_ns < window_ns.end {
            *self = Self { partition, span_ns: start_ns..wait_ns.end };
        }
    }
}

/// The failures that were tried again, over the whole run. Each attempt counts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retries {
    /// By error.
    pub(crate) batches: BTreeMap<String, u64>,
    pub(crate) fetched_partitions: BTreeMap<String, u64>,
    #[serde(default)]
    pub(crate) coordinator_requests: BTreeMap<String, u64>,
    /// Closed, refused, or silent for too long.
    pub(crate) failed_connections: u64,
    /// In flight on those connections.
    pub(crate) unanswered_batches: u64,
}

impl Retries {
    pub(crate) fn add(&mut self, other: Self) {
        add_counts(&mut self.batches, other.batches);
        add_counts(&mut self.fetched_partitions, other.fetched_partitions);
        add_counts(&mut self.coordinator_requests, other.coordinator_requests);
        self.failed_connections += other.failed_connections;
        self.unanswered_batches += other.unanswered_batches;
    }
}

pub(crate) fn add_counts<K: Ord>(counts: &mut BTreeMap<K, u64>, others: BTreeMap<K, u64>) {
    others.into_iter().for_each(|(key, count)| *counts.entry(key).or_default() += count);
}

/// What the consumer groups went through, all together.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct GroupEvents {
    /// After the groups had settled.
    pub(crate) rebalances: u64,
    pub(crate) commits: u64,
    pub(crate) coordinator_changes: u64,
    /// Read again from the same offset after a rebalance, which Kafka allows. They count nowhere else.
    pub(crate) reread_records: u64,
}

pub(crate) struct TransactionTally {
    /// For each that commits, from its first EndTxn to the reply. One interval, as has `whole`.
    pub(crate) commit: Series,
    /// From when its first request was due to that reply.
    pub(crate) whole: Series,
    pub(crate) commits: Count,
    pub(crate) aborts: u64,
    pub(crate) aborted_records: u64,
    /// In the window. No consumer times their records.
    pub(crate) aborted_requests_due: u64,
    pub(crate) concurrent_retries: u64,
}

impl TransactionTally {
    fn new() -> Self {
        Self {
            commit: Series::new(DIGITS),
            whole: Series::new(DIGITS),
            commits: Count::default(),
            aborts: 0,
            aborted_records: 0,
            aborted_requests_due: 0,
            concurrent_retries: 0,
        }
    }

    fn add(&mut self, other: &Self) -> Result<()> {
        self.commits.add_count(other.commits);
        self.aborts += other.aborts;
        self.aborted_records += other.aborted_records;
        self.aborted_requests_due += other.aborted_requests_due;
        self.concurrent_retries += other.concurrent_retries;
        self.commit.add(&other.commit)?;
        self.whole.add(&other.whole)
    }
}

pub(crate) struct Tally {
    /// For each request, from its intended send to its reply.
    pub(crate) ack: Series,
    /// For each record, from its intended send to a consumer having it.
    pub(crate) e2e: Series,
    /// From the intended to the actual send. An interval for each ten of `ack`'s.
    pub(crate) lag: Series,
    /// From the actual send to the reply. One interval.
    pub(crate) service: Series,
    pub(crate) records: Records,
    /// `records` as each interval ended.
    pub(crate) history: Vec<Records>,
    /// Of the batches, as they first went on the wire.
    pub(crate) sent_bytes: u64,
    /// Batches by error code.
    pub(crate) refused: BTreeMap<i16, u64>,
    pub(crate) unanswered: u64,
    pub(crate) gap: Gap,
    pub(crate) retries: Retries,
    pub(crate) transactions: TransactionTally,
}

impl Tally {
    pub(super) fn new(duration_ms: u64) -> Self {
        let digits = if duration_ms > LONG_RUN_MS { DIGITS - 1 } else { DIGITS };
        Self {
            ack: Series::new(digits),
            e2e: Series::new(digits),
            lag: Series::new(DIGITS),
            service: Series::new(DIGITS),
            records: Records::default(),
            history: Vec::new(),
            sent_bytes: 0,
            refused: BTreeMap::new(),
            unanswered: 0,
            gap: Gap::default(),
            retries: Retries::default(),
            transactions: TransactionTally::new(),
        }
    }

    /// Requests that were never sent have no service time.
    pub(super) fn time_requests(
        &mut self,
        intended_ns: u64,
        sent_ns: Option<u64>,
        ended_ns: u64,
        count: u64,
    ) {
        self.ack.record(ended_ns - intended_ns, count);
        self.lag.record(sent_ns.unwrap_or(ended_ns) - intended_ns, count);
        if let Some(sent_ns) = sent_ns {
            self.service.record(ended_ns - sent_ns, count);
        }
    }

    /// Times requests that were never answered or never sent by their wait so far, the least they would take.
    pub(super) fn time_abandoned(
        &mut self,
        settings: &Settings,
        intended_ns: u64,
        sent_ns: Option<u64>,
        now_ns: u64,
        count: u64,
    ) {
        self.time_requests(intended_ns, sent_ns, now_ns, count);
        if settings.consumers > 0 {
            self.e2e.record(
                now_ns - intended_ns,
                count * settings.records_per_request() * u64::from(settings.consumers),
            );
        }
    }

    /// Whether over 1% of a window's requests went unacknowledged in it. One short stall at its end does not
    /// count: they must be over a second's worth, or the two whole seconds before must have ended as far behind.
    pub(super) fn fell_short(&self, due_requests: u64, records_per_request: u64, seconds: f64) -> bool {
        let rate = due_requests as f64 / seconds;
        let owed = |records: &Records, at: f64| {
            (rate * at).floor() - (records.acknowledged.in_window / records_per_request) as f64
        };
        let is_behind = |records: &Records, at: f64| owed(records, at) > (rate * at / 100.0).max(1.0);
        let earlier = &self.history[..self.history.len().min((seconds as usize).saturating_sub(1))];
        let mut latest = earlier.iter().enumerate().rev().take(2);
        let has_lasted =
            !earlier.is_empty() && latest.all(|(index, records)| is_behind(records, (index + 1) as f64));
        is_behind(&self.records, seconds) && (has_lasted || owed(&self.records, seconds) > rate)
    }

    /// `end_ns` counts from the start of the window.
    pub(super) fn finish_interval(&mut self, end_ns: u64) -> Result<()> {
        self.history.push(self.records);
        if self.history.len().is_multiple_of(SECONDS_PER_LAG_INTERVAL) {
            self.lag.finish_interval(end_ns)?;
        }
        self.ack.finish_interval(end_ns)?;
        self.e2e.finish_interval(end_ns)
    }

    pub(super) fn finish(&mut self, end_ns: u64) -> Result<()> {
        self.finish_interval(end_ns)?;
        self.lag.finish_interval(end_ns)?;
        self.transactions.commit.finish_interval(end_ns)?;
        self.transactions.whole.finish_interval(end_ns)?;
        self.service.finish_interval(end_ns)
    }

    /// Adds another thread's, once both are finished.
    pub(super) fn add(&mut self, other: Self) -> Result<()> {
        self.ack.add(&other.ack)?;
        self.e2e.add(&other.e2e)?;
        self.lag.add(&other.lag)?;
        self.service.add(&other.service)?;
        self.transactions.add(&other.transactions)?;
        self.history.resize(self.history.len().max(other.history.len()), self.records);
        let others = other.history.iter().chain(std::iter::repeat(&other.records));
        self.history.iter_mut().zip(others).for_each(|(own, other)| own.add(other));
        self.records.add(&other.records);
        self.sent_bytes += other.sent_bytes;
        add_counts(&mut self.refused, other.refused);
        self.unanswered += other.unanswered;
        if other.gap.length_ns() > self.gap.length_ns() {
            self.gap = other.gap;
        }
        self.retries.add(other.retries);
        Ok(())
    }

    /// Adds the writing of a backlog, which counts in the totals and was not timed.
    pub(super) fn add_earlier(&mut self, fill: Self) {
        for records in self.history.iter_mut().chain([&mut self.records]) {
            records.acknowledged.total += fill.records.acknowledged.total;
            records.committed.total += fill.records.acknowledged.total;
        }
        self.sent_bytes += fill.sent_bytes;
        self.retries.add(fill.retries);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn falls_short_of_1000_a_second(acknowledged: [u64; 5]) -> bool {
        let mut tally = Tally::new(5000);
        for requests in acknowledged {
            tally.records.acknowledged.add(requests * 3, &(0..1), 0);
            tally.finish_interval(0).unwrap();
        }
        tally.fell_short(5000, 3, 5.0)
    }

    #[test]
    fn a_slow_broker_falls_short_and_one_brief_stall_does_not() {
        assert!(falls_short_of_1000_a_second([950; 5]));
        assert!(falls_short_of_1000_a_second([1000, 1000, 1000, 500, 0]));
        assert!(!falls_short_of_1000_a_second([1000, 1000, 1000, 1000, 600]));
        assert!(!falls_short_of_1000_a_second([900, 900, 900, 900, 1400]));
    }

    #[test]
    fn the_count_at_the_windows_end_leaves_out_the_drain() {
        let mut count = Count::default();
        [5, 15, 20].into_iter().for_each(|now_ns| count.add(1, &(10..20), now_ns));
        assert_eq!((count.in_window, count.until_window_end(), count.total), (1, 2, 3));
    }
}
