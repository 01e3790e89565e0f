//! Transactional ids and their transactions, as a state machine for each partition of `__transaction_state`.
//!
//! Nothing here has a clock, I/O or randomness. The state changes only by the replay of a [`Record`], live as
//! when loading. A request makes a [`Decision`], whose record the caller replays once the log has taken it, and no
//! reply may be sent before all records so far are committed.
//!
//! ```text
//! Empty, Complete* ── a partition is added ──► Ongoing ── EndTxn, a timeout, a new producer ──► Prepare*
//!        ▲                                                                                         │
//!        └───────────────────────── every partition has its marker ────────────────────────────────┘
//! ```

mod admin;
#[cfg(feature = "fuzz")]
#[path = "../../tests/fuzz/transactions.rs"]
pub(crate) mod fuzz;
mod layout;
mod requests;
mod state;
#[cfg(test)]
mod tests;
mod transactions;

use kafka_protocol::ResponseError;

use crate::config::TransactionConfig;
use crate::metadata::Image;
use crate::types::ProducerId;
pub(crate) use admin::Filter;
pub(crate) use state::Record;
pub(crate) use transactions::Transactions;

const MAX_ID_BYTES: usize = 1024;
/// Of one transaction. They keep its record, which lists them all, under 1 MB.
const MAX_TOPICS: usize = 2000;
const MAX_PARTITIONS: usize = 20_000;
/// The highest epoch that a producer is given. One more is kept for the markers that fence it.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// The world as an operation sees it.
pub(crate) struct Context<'a> {
    pub(crate) config: &'a TransactionConfig,
    pub(crate) image: &'a Image,
    /// Monotonic, for deadlines.
    pub(crate) now_ms: i64,
    /// Since the Unix epoch, for what is stored.
    pub(crate) wall_ms: i64,
    /// The memory that the shard's transactional ids take, and may take.
    pub(crate) used_bytes: usize,
    pub(crate) limit_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Producer {
    pub(crate) id: ProducerId,
    pub(crate) epoch: i16,
}

/// What comes of a request.
pub(crate) struct Decision<T> {
    pub(crate) outcome: Result<T, Halt>,
    pub(crate) record: Option<Record>,
}

/// Why a request does not succeed, or not yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    Refused(ResponseError),
    Limit(Limit),
    /// Ask again when the transaction is complete.
    Completing,
    /// Ask again with a producer id that has never been used.
    NeedsProducerId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Limit {
    #[error("a transaction has at most {MAX_PARTITIONS} partitions of {MAX_TOPICS} topics")]
    Partitions,
    #[error(
        "the shard's transactional ids take {used_bytes} of {limit_bytes} bytes, and new ones may fill three \
         quarters: raise `memory`, reuse ids, or lower transactional.id.expiration.ms"
    )]
    Memory { used_bytes: usize, limit_bytes: usize },
}

/// A transaction that is decided, and whose partitions are to be given markers.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ending {
    pub(crate) id: String,
    /// With the epoch of the markers.
    pub(crate) producer: Producer,
    pub(crate) commit: bool,
    /// Whether that is above the epoch of the transaction's records.
    pub(crate) is_v2: bool,
    pub(crate) partitions: Vec<(String, i32)>,
}

impl From<ResponseError> for Halt {
    fn from(error: ResponseError) -> Self {
        Self::Refused(error)
    }
}

pub(crate) fn check_id(id: &str) -> Result<(), ResponseError> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) { Ok(()) } else { Err(ResponseError::InvalidRequest) }
}
