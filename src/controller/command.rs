//! What the controller can be asked, and what it answers. Brokers send both over the network, in borsh.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use kafka_protocol::ResponseError;

use crate::auth::acl::{Acl, Filter};
use crate::auth::quota::{self, Entity};
use crate::auth::users::{Credential, User};
use crate::metadata::{BrokerState, Registration, Topic};
use crate::secure::scram::Hash;
use crate::types::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, ShardIndex, TopicId};

/// Messages quote clients' text, and must fit the protocol's shortest string type.
const MAX_MESSAGE_BYTES: usize = 1000;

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

/// The topic as it was created, grown or deleted.
pub(crate) type Outcome = Result<Arc<Topic>, Refusal>;

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Reply {
    Done,
    Registered(BrokerEpoch),
    /// One for each topic of the command, in its order.
    Topics(#[borsh(serialize_with = "write_topics", deserialize_with = "read_topics")] Vec<Outcome>),
    /// One for each resource or partition of the command, in its order.
    Outcomes(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
    Quorum(QuorumStatus),
    /// The command as a whole could not be carried out.
    Refused(Refusal),
    /// What each filter of the command matched, in its order.
    Acls(Vec<Vec<Acl>>),
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct QuorumStatus {
    pub(crate) leader: BrokerId,
    pub(crate) term: u64,
    pub(crate) committed: u64,
    pub(crate) voters: Vec<Peer>,
    pub(crate) observers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Peer {
    pub(crate) id: BrokerId,
    pub(crate) directory: [u8; 16],
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) log_end: Option<u64>,
    /// Since the Unix epoch.
    pub(crate) last_heard_ms: Option<i64>,
}

fn write_topics(outcomes: &[Outcome], writer: &mut impl Write) -> io::Result<()> {
    outcomes.iter().map(Result::as_deref).collect::<Vec<_>>().serialize(writer)
}

fn read_topics(reader: &mut impl Read) -> io::Result<Vec<Outcome>> {
    let outcomes = Vec::<Result<Topic, Refusal>>::deserialize_reader(reader)?;
    Ok(outcomes.into_iter().map(|outcome| outcome.map(Arc::new)).collect())
}

impl Reply {
    pub(crate) fn into_done(self) -> Result<(), Refusal> {
        match self {
            Self::Done => Ok(()),
            Self::Refused(refusal) => Err(refusal),
            other => unreachable!("{other:?} in reply to a command that returns nothing"),
        }
    }

    pub(crate) fn into_quorum(self) -> Result<QuorumStatus, Refusal> {
        match self {
            Self::Quorum(status) => Ok(status),
            Self::Refused(refusal) => Err(refusal),
            other => unreachable!("{other:?} in reply to a question about the quorum"),
        }
    }

    /// The reply to a command that named `count` topics.
    pub(crate) fn into_topics(self, count: usize) -> Vec<Outcome> {
        match self {
            Self::Topics(outcomes) => outcomes,
            Self::Refused(refusal) => vec![Err(refusal); count],
            other => unreachable!("{other:?} in reply to a command about topics"),
        }
    }

    pub(crate) fn into_outcomes(self, count: usize) -> Vec<Result<(), Refusal>> {
        match self {
            Self::Outcomes(outcomes) => outcomes,
            Self::Refused(refusal) => vec![Err(refusal); count],
            other => unreachable!("{other:?} in reply to a command about settings or partitions"),
        }
    }

    pub(crate) fn into_acls(self, count: usize) -> Vec<Result<Vec<Acl>, Refusal>> {
        match self {
            Self::Acls(matches) => matches.into_iter().map(Ok).collect(),
            Self::Refused(refusal) => vec![Err(refusal); count],
            other => unreachable!("{other:?} in reply to a deletion of ACLs"),
        }
    }

    pub(crate) fn into_producer_ids(self) -> Result<Range<i64>, Refusal> {
        match self {
            Self::ProducerIds(block) => Ok(block),
            Self::Refused(refusal) => Err(refusal),
            other => unreachable!("{other:?} in reply to a request for producer ids"),
        }
    }
}

/// Kafka's error code, with a message for the user.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) error: ResponseError,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message = format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES - 3)]);
        }
        Self { error, message }
    }

    pub(crate) fn unknown_topic(name: &str) -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, format!("There is no topic named {name:?}."))
    }
}

impl BorshSerialize for Refusal {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        (self.error.code(), &self.message).serialize(writer)
    }
}

impl BorshDeserialize for Refusal {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (code, message) = <(i16, String)>::deserialize_reader(reader)?;
        Ok(Self::new(
            ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError),
            message,
        ))
    }
}
