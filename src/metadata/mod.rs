//! What the cluster knows about itself: brokers, topics, where each partition lives, users, ACLs and quotas.
//!
//! An [`Image`] is that knowledge at one moment, and replaying a [`Record`] is the only way to change it.
//! The borsh layout of these types is the quorum's stored format: changing one needs a new format version.

mod image;
pub(crate) mod name;
mod partition;
mod totals;

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::auth::acl::Acl;
use crate::auth::quota::{Entity, Rates};
use crate::auth::users::User;
use crate::types::{BrokerEpoch, BrokerId, TopicId};
pub(crate) use image::Image;
pub(crate) use partition::{Move, Partition, PartitionChange, Replica};
pub(crate) use totals::Load;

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
    /// That of the first partition, once any move is complete.
    pub(crate) fn replication_factor(&self) -> usize {
        self.partitions[0].target().len()
    }

    pub(crate) fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}

/// The length of the names and values in `overrides`.
pub(crate) fn settings_bytes(overrides: &BTreeMap<String, String>) -> usize {
    overrides.iter().map(|(name, value)| name.len() + value.len()).sum()
}

/// What a broker says about itself each time it starts.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct Registration {
    pub(crate) id: BrokerId,
    pub(crate) rack: Option<String>,
    pub(crate) shards: u16,
    pub(crate) endpoints: Vec<Endpoint>,
    /// Random for each process.
    pub(crate) incarnation: u64,
    /// The ids of its data directories. Its data is intact if those of its last registration are all here.
    pub(crate) directories: Vec<String>,
    /// Whether it runs with `durability=sync`.
    pub(crate) synced: bool,
    /// The name of the endpoint that followers connect to.
    pub(crate) replication_listener: String,
}

impl Registration {
    pub(crate) fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum BrokerState {
    /// Starting, or out of touch with the controller.
    Fenced,
    /// The only state in which a broker leads or is in sync.
    Live,
    Stopping,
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
    /// A broker started, and is fenced.
    BrokerRegistered(Registration, BrokerEpoch),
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
    BrokerStateSet(BrokerId, BrokerState),
    /// Its settings go with it.
    BrokerUnregistered(BrokerId),
    PartitionsChanged {
        topic: TopicId,
        changes: Vec<PartitionChange>,
    },
    AclCreated(Acl),
    AclDeleted(Acl),
    /// All of a user's credentials. One with none is deleted.
    UserSet(String, User),
    /// All of an entity's quotas.
    QuotasSet(Entity, Rates),
}
