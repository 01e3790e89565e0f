//! What the controller can be asked. Brokers send it over the network, in borsh.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::auth::acl::{Acl, Filter};
use crate::auth::quota::{self, Entity};
use crate::auth::users::{Credential, User};
use crate::metadata::{BrokerState, Registration};
use crate::secure::scram::Hash;
use crate::types::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, ShardIndex, TopicId};

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Command {
    /// Fences the broker's last run. The new one starts fenced too. A repetition changes nothing.
    Register {
        registration: Registration,
        /// The epoch of the run that last stopped cleanly.
        clean_stop: Option<BrokerEpoch>,
    },
    SetBrokerState {
        broker: BrokerId,
        epoch: BrokerEpoch,
        state: BrokerState,
    },
    UnregisterBroker(BrokerId),
    AlterIsr(Vec<IsrChange>),
    /// Hands every partition to its preferred leader, where that is in sync.
    ElectPreferred,
    ElectLeaders {
        election: Election,
        /// Topic names and partition indexes.
        partitions: Vec<(String, i32)>,
    },
    Reassign(Vec<Reassignment>),
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    /// From the broker itself. Clients cannot create, grow or delete such a topic.
    CreateInternalTopic(NewTopic),
    CreatePartitions {
        topics: Vec<Growth>,
        validate_only: bool,
    },
    DeleteTopics(Vec<TopicKey>),
    AlterSettings {
        changes: Vec<Alteration>,
        validate_only: bool,
    },
    AllocateProducerIds,
    /// The quorum answers this one and the next itself.
    DescribeQuorum,
    RemoveVoter {
        id: BrokerId,
        directory: [u8; 16],
    },
    CreateAcls(Vec<Acl>),
    DeleteAcls(Vec<Filter>),
    AlterUsers(Vec<UserChange>),
    /// Refused with DUPLICATE_RESOURCE if the cluster has ever had a user.
    CreateFirstUser(String, User),
    AlterQuotas {
        changes: Vec<QuotaChange>,
        validate_only: bool,
    },
}

/// A leader's proposal. It is ignored unless both numbers match, and a match always raises the version. So
/// the leader needs no reply: the proposal is pending until the version moves.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct IsrChange {
    pub(crate) id: PartitionId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) version: i32,
    /// An addition is dropped unless its broker is live in the given epoch.
    pub(crate) isr: Vec<(BrokerId, BrokerEpoch)>,
}

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Election {
    Preferred,
    /// Gives a partition without a leader any live replica, though committed records may be lost.
    Unclean,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Reassignment {
    pub(crate) topic: String,
    pub(crate) index: i32,
    /// Broker ids, or None to cancel. Without a shard a replica stays on its own, or the controller picks one.
    pub(crate) target: Option<Vec<(i32, Option<ShardIndex>)>>,
    pub(crate) bytes_per_second: Option<u64>,
}

/// A topic as a client asks for it: nothing here has been checked.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    pub(crate) layout: Layout,
    pub(crate) settings: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Layout {
    Counts {
        partitions: i32,
        replication_factor: i16,
    },
    /// Partition indexes, each with the ids of its brokers.
    Manual(Vec<(i32, Vec<i32>)>),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Growth {
    pub(crate) name: String,
    /// The number of partitions that the topic is to have in all.
    pub(crate) count: i32,
    /// The broker ids for each added partition.
    pub(crate) assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum TopicKey {
    Name(String),
    Id(TopicId),
}

/// Something that has settings.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Resource {
    Topic(String),
    /// None stands for every broker.
    Broker(Option<BrokerId>),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Alteration {
    pub(crate) resource: Resource,
    /// Whether the settings that `edits` does not name are deleted.
    pub(crate) replaces_all: bool,
    pub(crate) edits: Vec<(String, Edit)>,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Edit {
    Set(String),
    Delete,
    /// Adds these comma-separated items to a list.
    Append(String),
    Subtract(String),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct UserChange {
    pub(crate) name: String,
    /// None deletes one.
    pub(crate) credentials: Vec<(Hash, Option<Credential>)>,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct QuotaChange {
    pub(crate) entity: Entity,
    /// None removes one.
    pub(crate) rates: Vec<(quota::Kind, Option<f64>)>,
}
