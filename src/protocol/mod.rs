//! Kafka's requests and replies as bytes: the versions served, and how each is read and written.
//!
//! Produce requests and the replies to Produce and Fetch have codecs of their own, which copy no large
//! records. Everything else goes through the kafka-protocol crate, once `shape` has found it safe to. No
//! frame makes anything here panic, or allocate for more than it really holds.

mod apis;
pub(crate) mod courier;
pub(crate) mod delegation;
pub(crate) mod explain;
pub(crate) mod fetch;
mod first_error;
mod hint;
pub(crate) mod layout;
mod output;
pub(crate) mod peer;
pub(crate) mod produce;
mod reader;
pub(crate) mod replication;
mod request;
mod response;
mod shape;
pub(crate) mod stored;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod topic;
mod writer;

pub(crate) use first_error::FirstError;
pub(crate) use hint::LeaderHint;
use kafka_protocol::messages::ApiKey;
pub(crate) use output::Output;
pub(crate) use reader::Reader;
pub(crate) use request::Request;
pub(crate) use response::{api_versions, encode_response};
pub(crate) use topic::TopicRef;
pub(crate) use writer::Writer;

/// The largest body of any request but Produce.
const MAX_BODY_BYTES: usize = 32 << 20;
/// The most array elements in one request, at all depths together. One byte on the wire can be an element,
/// which takes up to about a hundred once decoded.
pub(crate) const MAX_ELEMENTS: usize = 250_000;

/// Kafka's name for a request, or corelog's for one of its own.
pub(crate) fn api_name(key: i16) -> String {
    use layout::Call;
    match key {
        explain::API_KEY => "ExplainRetention".to_owned(),
        layout::DescribeLayout::API_KEY => "DescribeLayout".to_owned(),
        layout::MoveReplicas::API_KEY => "MoveReplicas".to_owned(),
        _ => ApiKey::try_from(key).map_or_else(|_| key.to_string(), |api| format!("{api:?}")),
    }
}

/// Why a request cannot be answered. Its connection closes, as it does in Kafka.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("API key {0} is not served")]
    Api(i16),
    #[error("{api:?} version {version} is not served: use a client that speaks one from {min} to {max}")]
    Version { api: ApiKey, version: i16, min: i16, max: i16 },
    #[error("the request ends before its fields do")]
    Truncated,
    #[error("the request has {0}")]
    Field(&'static str),
    #[error("the request has {0} bytes, and only Produce may exceed {MAX_BODY_BYTES}: split it")]
    TooLarge(usize),
    #[error("the request lists more than {MAX_ELEMENTS} topics, partitions and other elements: split it")]
    TooManyElements,
    #[error("the request cannot be decoded: {0}")]
    Decode(String),
    #[error("the reply cannot be encoded: {0}")]
    Encode(String),
}
