//! What shards ask of each other for transactions and repairs.
//!
//! After the greeting (`peer`), which names the caller's shard, the caller sends `(Ticket, Call)` and the other
//! side `(Ticket, Answer)`, in the order in which the answers are ready.

use borsh::{BorshDeserialize, BorshSerialize};

use super::peer::Protocol;
use crate::record::Marker;
use crate::types::{LeaderEpoch, Offset, PartitionId, ProducerId};

pub(crate) const PROTOCOL: Protocol = Protocol { key: 10_004, oldest_version: 0, newest_version: 0 };

/// The caller's name for one call on one connection.
pub(crate) type Ticket = u64;

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Call {
    /// To a transaction's coordinator.
    Enlist(Enlistment),
    /// To the partitions' leader, each with the leader epoch that the caller knows.
    Mark { marker: Marker, is_v2: bool, partitions: Vec<(PartitionId, LeaderEpoch)> },
    /// To the shard that has a replica.
    ListProducers(PartitionId),
    /// To the same, for its batches from an offset on.
    Lend(PartitionId, Offset),
}

/// Errors are Kafka's codes, and 0 is none.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Answer {
    /// By partition, whether it is in the transaction.
    Enlisted(Result<Vec<bool>, i16>),
    /// By partition.
    Marked(Vec<i16>),
    Producers(Result<Vec<Producer>, i16>),
    /// `None` if the replica cannot be read now.
    Lent(Option<Loan>),
}

/// But for a single larger batch.
pub(crate) const MAX_LOAN_BYTES: usize = 256 << 10;

/// Sound batches of one replica, for another whose own are damaged.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Loan {
    pub(crate) batches: Vec<u8>,
    /// The lender had compacted its log at least up to here.
    pub(crate) cleaned: Offset,
    /// Its tombstones and markers before this may be gone.
    pub(crate) purged: Offset,
}

/// Asks that partitions become part of a producer's transaction, or whether they are.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Enlistment {
    pub(crate) transactional_id: String,
    pub(crate) producer: ProducerId,
    pub(crate) epoch: i16,
    /// Each a topic's name and an index.
    pub(crate) partitions: Vec<(String, i32)>,
    pub(crate) verify_only: bool,
}

/// What DescribeProducers tells of one.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Producer {
    pub(crate) id: ProducerId,
    pub(crate) epoch: i16,
    pub(crate) last_sequence: i32,
    pub(crate) last_timestamp_ms: i64,
    pub(crate) coordinator_epoch: i32,
    pub(crate) open_from: Option<Offset>,
}
