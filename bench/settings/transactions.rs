//! The keys that put a load in transactions.

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

use super::values::fraction;

#[derive(Args)]
#[group(skip)]
pub(super) struct TransactionOptions {
    /// Write in transactions of this many records, and read only what is committed; with 0 there are none
    #[arg(long, value_name = "RECORDS", default_value_t = 0)]
    commit_every: u32,
    /// The share of the transactions that are aborted instead
    #[arg(long, value_name = "0..1", default_value_t = 0.0, value_parser = fraction)]
    abort_share: f64,
    /// 1 for the original protocol, or 2 for that of KIP-890 [default: 2 if the broker offers it]
    #[arg(long, value_name = "1|2", value_parser = value_parser!(u8).range(1..=2))]
    transaction_protocol: Option<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// Records: a whole number of requests.
    pub(crate) commit_every: u32,
    pub(crate) abort_share: f64,
    /// `None` leaves it to the broker.
    pub(crate) protocol: Option<u8>,
}

impl TransactionOptions {
    pub(super) fn settings(&self, records_per_request: u64) -> Result<Option<Transactions>> {
        let &Self { commit_every, abort_share, transaction_protocol: protocol } = self;
        ensure!(
            commit_every > 0 || (abort_share == 0.0 && protocol.is_none()),
            "--abort-share and --transaction-protocol need transactions: give --commit-every"
        );
        ensure!(
            u64::from(commit_every).is_multiple_of(records_per_request),
            "a transaction of {commit_every} records is not a whole number of requests of \
             {records_per_request}: change --commit-every, --records-per-batch or --batches-per-request"
        );
        Ok((commit_every > 0).then_some(Transactions { commit_every, abort_share, protocol }))
    }
}

impl Transactions {
    /// Whether a producer aborts its transaction of this number. The aborts are evenly spaced.
    pub(crate) fn aborts(&self, number: u64) -> bool {
        let among_first = |count: u64| (count as f64 * self.abort_share) as u64;
        among_first(number + 1) > among_first(number)
    }
}
