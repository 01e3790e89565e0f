//! What a follower's shard and its leader's shard say to each other.
//!
//! The follower's greeting (`peer`) has its broker epoch. Batches follow a `Records` in its frame.

use borsh::{BorshDeserialize, BorshSerialize};

use super::peer::Protocol;
use crate::types::{LeaderEpoch, Offset, PartitionId};

pub(crate) const PROTOCOL: Protocol = Protocol { key: 10_001, oldest_version: 0, newest_version: 0 };

/// The follower's name for one subscription on one connection.
pub(crate) type Ticket = u32;

#[derive(Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToLeader {
    Ping,
    Follow(Follow),
    Unfollow(Ticket),
    /// What the follower would still have after a crash.
    Ack {
        ticket: Ticket,
        start: Offset,
        durable: Offset,
    },
    /// The metered records are paid for, and the next may be this large.
    Resume {
        max_bytes: u32,
    },
}

/// Asks for all that the leader has or gets from `end` on.
#[derive(Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Follow {
    pub(crate) ticket: Ticket,
    pub(crate) id: PartitionId,
    pub(crate) epoch: LeaderEpoch,
    /// A leader whose metadata is older than this answers when it has caught up.
    pub(crate) image_version: u64,
    pub(crate) end: Offset,
    pub(crate) last_epoch: Option<LeaderEpoch>,
}

/// All but `Records` end their subscription.
#[derive(Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToFollower {
    Ping,
    /// The first also says that the follower's log agrees with the leader's.
    Records(Records),
    /// The leader's newest epoch that is no later than the follower's last, and where it ends.
    Diverged {
        ticket: Ticket,
        epoch: Option<LeaderEpoch>,
        end: Offset,
    },
    Refused(Ticket),
}

#[derive(Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Records {
    pub(crate) ticket: Ticket,
    /// Where the batches begin, or would. It is past the follower's end if the leader has nothing earlier.
    pub(crate) from: Offset,
    pub(crate) marks: Marks,
    /// Whether the leader sends no more throttled records until a `Resume`.
    pub(crate) is_metered: bool,
}

/// The leader's offsets that a follower adopts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Marks {
    pub(crate) start: Offset,
    pub(crate) committed: Offset,
    pub(crate) everywhere: Offset,
    /// Tombstones before this may be gone.
    pub(crate) purged: Offset,
}
