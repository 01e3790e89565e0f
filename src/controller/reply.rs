//! What the controller answers. It goes over the network in borsh.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use kafka_protocol::ResponseError;

use crate::auth::acl::Acl;
use crate::metadata::Topic;
use crate::types::{BrokerEpoch, BrokerId};

/// Messages quote clients' text, and must fit the protocol's shortest string type.
const MAX_MESSAGE_BYTES: usize = 1000;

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
