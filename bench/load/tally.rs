//! The counts and latencies of a run.
//!
//! A latency belongs to the window if its request was due in it, however late the answer comes. Throughput
//! counts what arrived in the window.

use std::collections::BTreeMap;
use std::ops::Range;

use hdrhistogram::Histogram;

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
        }
    }

    pub(super) fn time_requests(&mut self, intended_ns: u64, sent_ns: u64, ended_ns: u64, count: u64) {
        self.ack.record(ended_ns - intended_ns, count);
        self.lag.saturating_record_n(sent_ns - intended_ns, count);
        self.service.saturating_record_n(ended_ns - sent_ns, count);
    }
}
