//! What the cluster knows about itself: brokers, topics and where each partition lives.
//!
//! An [`Image`] is that knowledge at one moment, and replaying a [`Record`] is the only way to change it.
//! The borsh layout of these types is the quorum's stored format: changing one needs a new format version.

mod image;
pub(crate) mod name;

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::types::{BrokerId, LeaderEpoch, ShardIndex, TopicId};
pub(crate) use image::Image;

/// Where one copy of a partition lives.
pub(crate) type Replica = (BrokerId, ShardIndex);

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Partition {
    /// At most one on each broker.
    pub(crate) replicas: Box<[Replica]>,
    pub(crate) isr: Box<[BrokerId]>,
    /// Always holds one of the replicas.
    pub(crate) leader_broker: BrokerId,
    pub(crate) leader_epoch: LeaderEpoch,
}

impl Partition {
    /// A new partition, led by its first replica and with every replica in sync.
    pub(crate) fn new(replicas: Box<[Replica]>) -> Self {
        Self {
            isr: replicas.iter().map(|&(broker, _)| broker).collect(),
            leader_broker: replicas[0].0,
            leader_epoch: LeaderEpoch(0),
            replicas,
        }
    }

    pub(crate) fn leader(&self) -> Replica {
        let leader = self.replicas.iter().find(|(broker, _)| *broker == self.leader_broker);
        *leader.expect("a partition's leader is one of its replicas")
    }

    /// The brokers that hold a replica.
    pub(crate) fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().map(|&(broker, _)| broker)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: String,
    /// The settings given for this topic. All others follow the broker's.
    pub(crate) overrides: BTreeMap<String, String>,
    /// By partition index, and never empty.
    pub(crate) partitions: Vec<Partition>,
}

impl Topic {
    pub(crate) fn replication_factor(&self) -> usize {
        self.partitions[0].replicas.len()
    }
}

/// The length of the names and values in `overrides`.
pub(crate) fn settings_bytes(overrides: &BTreeMap<String, String>) -> usize {
    overrides.iter().map(|(name, value)| name.len() + value.len()).sum()
}

/// What a broker says about itself each time it starts.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Registration {
    pub(crate) id: BrokerId,
    pub(crate) rack: Option<String>,
    pub(crate) shards: u16,
    pub(crate) endpoints: Vec<Endpoint>,
}

impl Registration {
    pub(crate) fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

/// The address that clients of one listener are told to use.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Endpoint {
    pub(crate) listener: String,
    pub(crate) host: String,
    /// By shard.
    pub(crate) ports: Vec<u16>,
}

/// One change to the image. A variant's position is its stored tag, so new ones go last.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Record {
    /// A broker started. Every partition that it leads enters a new leader epoch.
    BrokerRegistered(Registration),
    /// A new topic, or the whole new state of the topic with this id.
    TopicSet(Topic),
    PartitionsAdded {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    TopicDeleted(TopicId),
    /// Every producer id below `end` is taken.
    ProducerIdsIssued {
        end: i64,
    },
    /// All of a topic's own settings.
    TopicSettingsSet {
        topic: TopicId,
        overrides: BTreeMap<String, String>,
    },
    /// All that is set at run time for one broker, or for every broker.
    BrokerSettingsSet {
        broker: Option<BrokerId>,
        settings: BTreeMap<String, String>,
    },
}
