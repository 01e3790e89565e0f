//! Identifiers and offsets. Each is a type of its own so that one cannot be passed for another.

pub(crate) mod duration;

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use borsh::{BorshDeserialize, BorshSerialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(BorshSerialize, BorshDeserialize)]
        pub(crate) struct $name(pub(crate) $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// A record's place in its partition.
    Offset(i64)
);
number!(
    /// Rises whenever a partition's leader changes or restarts.
    LeaderEpoch(i32)
);
number!(
    /// A process: its `node.id`.
    BrokerId(i32)
);
number!(
    /// One run of a broker. Rises with each registration.
    BrokerEpoch(i64)
);
number!(
    /// A core within a process.
    ShardIndex(u16)
);
number!(
    /// An idempotent producer.
    ProducerId(i64)
);

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

/// The id under which clients know one shard of one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WireNodeId(i32);

impl WireNodeId {
    /// Broker ids stay below this, and each shard adds it once more.
    pub(crate) const SHARD_STEP: i32 = 10_000;

    pub(crate) fn new(broker: BrokerId, shard: ShardIndex) -> Self {
        Self(broker.0 + Self::SHARD_STEP * i32::from(shard.0))
    }

    /// The broker and shard that a client means by `id`.
    pub(crate) fn split(id: i32) -> Option<(BrokerId, ShardIndex)> {
        let shard = u16::try_from(id / Self::SHARD_STEP).ok().filter(|_| id >= 0)?;
        Some((BrokerId(id % Self::SHARD_STEP), ShardIndex(shard)))
    }

    pub(crate) fn get(self) -> i32 {
        self.0
    }
}

/// Names one life of a topic: a name can be used again, an id cannot. Prints as Kafka prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct TopicId(pub(crate) [u8; 16]);

impl From<uuid::Uuid> for TopicId {
    fn from(id: uuid::Uuid) -> Self {
        Self(id.into_bytes())
    }
}

impl From<TopicId> for uuid::Uuid {
    fn from(id: TopicId) -> Self {
        Self::from_bytes(id.0)
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

/// One partition of one topic. Prints as the name of its directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct PartitionId {
    pub(crate) topic: TopicId,
    pub(crate) index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

impl FromStr for PartitionId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (topic, index) = text.rsplit_once('-').ok_or(())?;
        let topic = URL_SAFE_NO_PAD.decode(topic).map_err(drop)?.try_into().map_err(drop)?;
        Ok(Self { topic: TopicId(topic), index: index.parse().map_err(drop)? })
    }
}

/// What an acknowledgement promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// The record is on stable storage.
    Sync,
    /// The kernel has the record: it survives the process, but not a power cut.
    Write,
}
