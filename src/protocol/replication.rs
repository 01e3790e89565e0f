//! What a follower's shard and its leader's shard say to each other.
//!
//! The follower opens with a frame that starts like a Kafka request, with corelog's own key and the newest
//! version that it speaks. The leader answers with the version that both will use. From then on either side
//! sends whenever it has something: each message is a frame of Borsh, and batches follow a `Records` in its frame.

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::{BufMut, Bytes};

use super::Output;
use super::writer::{PREFIX_BYTES, prefix};
use crate::types::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId};

pub(crate) const API_KEY: i16 = 10_001;
pub(crate) const OLDEST_VERSION: i16 = 0;
pub(crate) const NEWEST_VERSION: i16 = 0;

/// The follower's name for one subscription on one connection.
pub(crate) type Ticket = u32;

/// Later versions may add to its end.
#[derive(Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Hello {
    pub(crate) oldest_version: i16,
    pub(crate) cluster_id: String,
    pub(crate) leader: BrokerId,
    pub(crate) follower: BrokerId,
    pub(crate) run: BrokerEpoch,
}

/// The version to use, or why the leader refuses. Its layout never changes.
pub(crate) type Welcome = Result<i16, String>;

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

impl Hello {
    pub(crate) fn encode(&self, output: &mut Output) {
        encode(output, &(API_KEY.to_be_bytes(), NEWEST_VERSION.to_be_bytes(), self), Vec::new());
    }

    /// Reads a frame without its length prefix. Returns the follower's newest version too.
    pub(crate) fn decode(frame: &[u8]) -> Option<(i16, Self)> {
        let ((_key, version, hello), _) = decode::<([u8; 2], [u8; 2], Self)>(frame)?;
        Some((i16::from_be_bytes(version), hello))
    }
}

pub(crate) fn encode(output: &mut Output, message: &impl BorshSerialize, batches: Vec<Bytes>) {
    let out = output.buffer();
    let start = out.len();
    out.put_slice(&[0; PREFIX_BYTES]);
    message.serialize(&mut out.writer()).expect("writing to memory cannot fail");
    let frame_bytes = out.len() - start + batches.iter().map(Bytes::len).sum::<usize>();
    out[start..][..PREFIX_BYTES].copy_from_slice(&prefix(frame_bytes));
    batches.into_iter().for_each(|batch| output.push(batch));
}

/// The message at the front of a frame, and how many bytes it takes.
pub(crate) fn decode<T: BorshDeserialize>(frame: &[u8]) -> Option<(T, usize)> {
    let mut rest = frame;
    Some((T::deserialize(&mut rest).ok()?, frame.len() - rest.len()))
}
