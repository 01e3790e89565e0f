//! The counts and latencies of a run.
//!
//! A latency belongs to the window if its request was due in it, however late the answer comes. Throughput
//! counts what arrived in the window.

use std::collections::BTreeMap;
use std::ops::Range;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::series::{Series, histogram};

/// Records over the whole run, and within the window.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) total: u64,
    pub(crate) in_window: u64,
}

impl Count {
    pub(super) fn add(&mut self, records: u64, window_ns: &Range<u64>, now_ns: u64) {
        self.total += records;
        if window_ns.contains(&now_ns) {
            self.in_window += records;
        }
    }
}

/// The longest that a partition had a batch due from some producer, and acknowledged none of that producer's.
#[derive(Default)]
pub(crate) struct Gap {
    pub(crate) partition: u32,
    pub(crate) span_ns: Range<u64>,
}

impl Gap {
    /// A wait counts from the start of the window at the earliest, and to its own end however late that is.
    pub(super) fn widen(&mut self, partition: u32, wait_ns: Range<u64>, window_ns: &Range<u64>) {
        let start_ns = wait_ns.start.max(window_ns.start);
        if wait_ns.end.saturating_sub(start_ns) > self.span_ns.end - self.span_ns.start
            && start_ns < window_ns.end
        {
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
    /// Closed, refused, or silent for too long.
    pub(crate) failed_connections: u64,
    /// In flight on those connections.
    pub(crate) unanswered_batches: u64,
}

pub(crate) struct Tally {
    /// For each request, from its intended send to its reply.
    pub(crate) ack: Series,
    /// For each record, from its intended send to the consumer having it.
    pub(crate) e2e: Series,
    /// From the intended to the actual send.
    pub(crate) lag: Histogram<u64>,
    /// From the actual send to the reply.
    pub(crate) service: Histogram<u64>,
    pub(crate) acknowledged: Count,
    pub(crate) read: Count,
    /// Batches by error code.
    pub(crate) refused: BTreeMap<i16, u64>,
    pub(crate) unanswered: u64,
    pub(crate) gap: Gap,
    pub(crate) retries: Retries,
}

impl Tally {
    pub(super) fn new() -> Self {
        Self {
            ack: Series::new(),
            e2e: Series::new(),
            lag: histogram(),
            service: histogram(),
            acknowledged: Count::default(),
            read: Count::default(),
            refused: BTreeMap::new(),
            unanswered: 0,
            gap: Gap::default(),
            retries: Retries::default(),
        }
    }

    pub(super) fn time_requests(&mut self, intended_ns: u64, sent_ns: u64, ended_ns: u64, count: u64) {
        self.ack.record(ended_ns - intended_ns, count);
        self.lag.saturating_record_n(sent_ns - intended_ns, count);
        self.service.saturating_record_n(ended_ns - sent_ns, count);
    }
}
