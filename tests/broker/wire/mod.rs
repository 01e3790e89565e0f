//! A Kafka client that hides nothing: no retries, and any bytes may be sent.

pub(crate) mod admin;
pub(crate) mod batch;
pub(crate) mod cluster;
mod connection;
mod group;
mod isolation;
pub(crate) mod login;
mod topic;
mod txn;

pub(crate) use connection::{Connection, frame, header, request_bytes};
pub(crate) use group::{ClassicMember, Consumer, Group};
pub(crate) use topic::{EARLIEST, FETCH, LATEST, PRODUCE, Partition, Topic, creatable, name, unique};
pub(crate) use txn::{Producer, Versions};

use crate::common::broker::Broker;

pub(crate) const OK: i16 = 0;

/// The server for a test that holds for Apache Kafka too: a fresh corelog, or the single Kafka node
/// at `REFERENCE_KAFKA`, to check the test's expectations.
pub(crate) struct Server {
    pub(crate) address: String,
    _broker: Option<Broker>,
}

impl Server {
    pub(crate) fn start() -> Server {
        Server::with(&[])
    }

    /// A reference Kafka must have been given the same settings.
    pub(crate) fn with(settings: &[&str]) -> Server {
        if let Ok(address) = std::env::var("REFERENCE_KAFKA") {
            return Server { address, _broker: None };
        }
        let broker = Broker::start(settings);
        Server { address: broker.address(), _broker: Some(broker) }
    }

    pub(crate) fn connect(&self) -> Connection {
        Connection::open(&self.address)
    }

    pub(crate) fn topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic::create(&self.address, &unique("t"), partitions, settings)
    }

    /// The only partition of a new topic.
    pub(crate) fn partition(&self) -> Partition {
        self.topic(1, &[]).partition(0)
    }
}
