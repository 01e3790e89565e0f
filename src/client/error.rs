//! Why a call to the brokers failed, in words for the person who made it.

use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::ResponseError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

const NO_TOPIC: &str = "there is no topic";

/// The text may quote a broker or another client, so it can hold control characters.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot reach a broker at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("cannot reach a broker at {address}: it does not answer")]
    Silent { address: String },
    /// The broker ended a working connection instead of answering.
    #[error("the broker at {address} closed the connection")]
    Closed { address: String },
    /// TLS or SASL failed in a way that another attempt would too.
    #[error("cannot connect to the broker at {address}: {cause}")]
    Denied { address: String, cause: String },
    #[error("cannot {action}: {cause} ({})", name_of(*.error))]
    Refused { action: String, cause: String, error: ResponseError },
    /// A topic, partition, group, transactional id, broker, user or ACL does not exist.
    #[error("{0}")]
    Missing(String),
    /// The broker lacks a request or a version, or sent something that cannot be read.
    #[error("{0}")]
    Protocol(String),
    /// A name or a value is too long for its request.
    #[error("{0}")]
    Unfit(String),
    #[error("gave up after {} (--timeout): {last}", humantime::format_duration(*.timeout))]
    TimedOut { timeout: Duration, last: Box<Error> },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn refused(action: impl Display, error: ResponseError, message: Option<&str>) -> Error {
        let cause = message.filter(|message| !message.is_empty()).unwrap_or_else(|| usual_cause(error));
        Error::Refused { action: action.to_string(), cause: cause.trim_end_matches('.').into(), error }
    }

    pub(crate) fn missing_topic(name: &str) -> Error {
        Error::Missing(format!("{NO_TOPIC} {name:?}: `corelog topic list` shows those that exist"))
    }

    pub(crate) fn is_missing_topic(&self) -> bool {
        matches!(self, Error::Missing(message) if message.starts_with(NO_TOPIC))
    }

    pub(crate) fn missing_group(name: &str) -> Error {
        Error::Missing(format!("there is no group {name:?}: `corelog group list` shows those that exist"))
    }

    /// The broker's error code, if it gave one.
    pub(crate) fn code(&self) -> Option<ResponseError> {
        match self {
            Error::Refused { error, .. } => Some(*error),
            _ => None,
        }
    }

    /// Whether the same call may succeed later.
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Error::Unreachable { .. } | Error::Silent { .. } | Error::Closed { .. } => true,
            Error::Refused { error: ResponseError::ConcurrentTransactions, .. } => true,
            Error::Refused { error, .. } => error.is_retriable() && *error != ResponseError::CorruptMessage,
            _ => false,
        }
    }
}

/// Turns a reply's error code into a refusal of `action`, which completes "cannot ...".
pub(super) fn check(code: i16, message: Option<&str>, action: impl Display) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(Error::refused(action, error, message)))
}

/// The failure that matters most among those of one attempt: one that will not pass, if there is one.
pub(super) fn worst(failures: Vec<Error>) -> Result<()> {
    failures.into_iter().min_by_key(Error::may_pass).map_or(Ok(()), Err)
}

/// For the replies that have no field for a message.
fn usual_cause(error: ResponseError) -> &'static str {
    match error {
        ResponseError::NonEmptyGroup => "it has members: stop its consumers first",
        ResponseError::UnknownMemberId => "the group has members, and this client is not one of them",
        ResponseError::InconsistentGroupProtocol => "its members do not offer the range assignor",
        ResponseError::InvalidGroupId => "that is not a legal group id",
        ResponseError::InvalidTopicException => "that is not a legal name for a topic of yours",
        ResponseError::CoordinatorNotAvailable => {
            "it has no coordinator: check the broker's log, and offsets.topic.replication.factor for a group or \
             transaction.state.log.replication.factor for a transaction"
        }
        ResponseError::ConcurrentTransactions => "its transaction is still ending",
        ResponseError::UnstableOffsetCommit => "an open transaction has offsets of the group",
        ResponseError::LeaderNotAvailable => "it has no leader",
        ResponseError::NotLeaderOrFollower => "its leader has changed",
        ResponseError::OffsetNotAvailable => "its new leader waits for the other replicas",
        ResponseError::NotEnoughReplicas | ResponseError::NotEnoughReplicasAfterAppend => {
            "fewer replicas are in sync than min.insync.replicas asks for"
        }
        ResponseError::CorruptMessage => "the data is damaged: see the broker's log",
        ResponseError::KafkaStorageError => "the broker's disk is full or failing",
        ResponseError::TopicDeletionDisabled => "the broker has delete.topic.enable=false",
        ResponseError::TopicAuthorizationFailed => "the ACLs of the topic do not allow it",
        ResponseError::GroupAuthorizationFailed => "the ACLs of the group do not allow it",
        ResponseError::TransactionalIdAuthorizationFailed => {
            "the ACLs of the transactional id do not allow it"
        }
        ResponseError::ClusterAuthorizationFailed => "the ACLs of the cluster do not allow it",
        _ => "the broker refused",
    }
}

/// The name under which Kafka's documentation lists an error.
fn name_of(error: ResponseError) -> String {
    if let ResponseError::Unknown(code) = error {
        return format!("error code {code}");
    }
    upper_snake_case(&error.to_string())
}

/// `DescribeConfigs` as `DESCRIBE_CONFIGS`.
pub(crate) fn upper_snake_case(camel_case: &str) -> String {
    let mut name = String::new();
    for letter in camel_case.chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}
