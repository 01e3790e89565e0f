//! What the controller can be asked, and what it answers.

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use crate::metadata::{Registration, Topic};
use crate::types::{BrokerId, TopicId};

/// Messages quote clients' text, and must fit the protocol's shortest string type.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Debug)]
pub(crate) enum Command {
    Register(Registration),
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
}

/// A topic as a client asks for it: nothing here has been checked.
#[derive(Debug)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    pub(crate) layout: Layout,
    pub(crate) settings: Vec<(String, Option<String>)>,
}

#[derive(Debug)]
pub(crate) enum Layout {
    Counts {
        partitions: i32,
        replication_factor: i16,
    },
    /// Partition indexes, each with the ids of its brokers.
    Manual(Vec<(i32, Vec<i32>)>),
}

#[derive(Debug)]
pub(crate) struct Growth {
    pub(crate) name: String,
    /// The number of partitions that the topic is to have in all.
    pub(crate) count: i32,
    /// The broker ids for each added partition.
    pub(crate) assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Debug)]
pub(crate) enum TopicKey {
    Name(String),
    Id(TopicId),
}

/// Something that has settings.
#[derive(Clone, Debug)]
pub(crate) enum Resource {
    Topic(String),
    /// None stands for every broker.
    Broker(Option<BrokerId>),
}

#[derive(Clone, Debug)]
pub(crate) struct Alteration {
    pub(crate) resource: Resource,
    /// Whether the settings that `edits` does not name are deleted.
    pub(crate) replaces_all: bool,
    pub(crate) edits: Vec<(String, Edit)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Edit {
    Set(String),
    Delete,
    /// Adds these comma-separated items to a list.
    Append(String),
    Subtract(String),
}

/// The topic as it was created, grown or deleted.
pub(crate) type Outcome = Result<Arc<Topic>, Refusal>;

#[derive(Debug, PartialEq)]
pub(crate) enum Reply {
    Registered,
    /// One for each topic of the command, in its order.
    Topics(Vec<Outcome>),
    /// One for each resource of the command, in its order.
    Settings(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
    /// The command as a whole could not be carried out.
    Refused(Refusal),
}

impl Reply {
    /// The reply to a command that named `count` topics.
    pub(crate) fn into_topics(self, count: usize) -> Vec<Outcome> {
        match self {
            Self::Topics(outcomes) => outcomes,
            Self::Refused(refusal) => vec![Err(refusal); count],
            other => unreachable!("{other:?} in reply to a command about topics"),
        }
    }

    pub(crate) fn into_settings(self, count: usize) -> Vec<Result<(), Refusal>> {
        match self {
            Self::Settings(outcomes) => outcomes,
            Self::Refused(refusal) => vec![Err(refusal); count],
            other => unreachable!("{other:?} in reply to a command about settings"),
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
            message = format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        }
        Self { error, message }
    }

    pub(crate) fn unknown_topic(name: &str) -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, format!("There is no topic named {name:?}."))
    }
}
