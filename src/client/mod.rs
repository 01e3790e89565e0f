//! A small blocking Kafka client, for the command line and the HTTP server. It works against any Kafka broker.
//!
//! [`Client`] keeps one connection to each node that it has needed. Every operation finds its own node,
//! and tries again after errors that may pass until the timeout is over. The files beside this one add the
//! operations.

mod aborted;
mod acls;
mod apis;
mod assignment;
mod cluster;
mod configs;
mod connection;
mod error;
mod explain;
mod fetcher;
mod groups;
mod layout;
mod member;
mod offsets;
mod open_writes;
mod own;
mod partitioner;
mod partitions;
mod producer;
mod quorum;
mod quotas;
mod receipts;
mod routing;
mod topics;
mod transactions;
mod users;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(crate) use aborted::Aborted;
use apis::Spoken;
pub(crate) use cluster::Endpoint;
pub(crate) use configs::{Resource, Setting, Source};
use connection::{Connection, Patience};
pub(crate) use connection::{Dial, Way};
pub(crate) use error::{Error, Result, upper_snake_case};
pub(crate) use fetcher::{Fetched, Fetcher};
pub(crate) use groups::{Group, GroupMember};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{GroupId, SaslHandshakeRequest, TopicName};
pub(crate) use layout::{Reassigning, Sizes};
pub(crate) use member::Member;
pub(crate) use offsets::Place;
pub(crate) use open_writes::OpenWrite;
use partitions::by_topic;
pub(crate) use partitions::{Offsets, Partition, Topic, TopicPartition};
pub(crate) use producer::{Outgoing, Producer};
pub(crate) use quorum::{Peer, Quorum};
pub(crate) use quotas::Entity;
pub(crate) use receipts::Receipt;
use routing::Routes;
pub(crate) use topics::NewTopic;
pub(crate) use transactions::{Fate, Transaction};
pub(crate) use users::User;

use crate::secure::Credentials;

const CLIENT_ID: &str = "corelog";
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a node may take over a request before others are asked. A broker that waits for a quorum gives up
/// sooner.
const FIRST_SILENCE: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    bootstrap: Vec<String>,
    credentials: Credentials,
    /// It takes the place of the credentials.
    dialer: Option<Box<dyn Dial>>,
    timeout: Duration,
    /// The end of the operation under way.
    deadline: Option<Instant>,
    /// How long to wait for one node. It doubles each time that it runs out in an operation.
    silence: Duration,
    interrupt: Arc<AtomicBool>,
    /// By address. None has a request under way.
    connections: HashMap<String, Connection>,
    has_connected: bool,
    /// Whether a broker has answered more than ApiVersions, which needs no login.
    is_admitted: bool,
    /// Whether a broker has answered one of corelog's own requests.
    is_corelog: bool,
    /// The newest that a broker has shown.
    layout_version: u64,
    routes: Routes,
    reads_committed: bool,
    /// For [`Client::write`], which would fill the brokers with producers if each call were a new one.
    sequences: Option<producer::Sequences>,
}

impl Client {
    /// Connects only when first used. Addresses are `HOST:PORT`.
    pub(crate) fn new(bootstrap: Vec<String>, credentials: Credentials, timeout: Duration) -> Client {
        Client {
            bootstrap,
            credentials,
            dialer: None,
            timeout,
            deadline: None,
            silence: FIRST_SILENCE,
            interrupt: Arc::default(),
            connections: HashMap::new(),
            has_connected: false,
            is_admitted: false,
            is_corelog: false,
            layout_version: 0,
            routes: Routes::default(),
            reads_committed: false,
            sequences: None,
        }
    }

    /// For a corelog node's own use. It has no timeout until `reset`.
    pub(crate) fn dialling(bootstrap: String, dialer: Box<dyn Dial>) -> Client {
        let client = Client::new(vec![bootstrap], Credentials::default(), Duration::ZERO);
        Client { dialer: Some(dialer), is_admitted: true, is_corelog: true, ..client }
    }

    /// Readies it for other work. It keeps its connections, but for those that their broker has closed.
    pub(crate) fn reset(&mut self, timeout: Duration) {
        self.connections.retain(|_, connection| connection.is_open());
        (self.timeout, self.routes, self.reads_committed) = (timeout, Routes::default(), false);
    }

    /// While `flag` is set, an operation that has to wait ends with [`Error::Interrupted`].
    pub(crate) fn interrupt_on(&mut self, flag: Arc<AtomicBool>) {
        self.interrupt = flag;
    }

    /// From now on a partition ends at its first open transaction, fetches say what is aborted, and a group's
    /// offsets are read only once no transaction is about to change them.
    pub(crate) fn read_committed(&mut self) {
        self.reads_committed = true;
    }

    /// Runs one operation. Inside another, it makes one attempt and leaves the rest to that one.
    ///
    /// Until some broker has answered nothing is tried again, so that a wrong address fails at once.
    fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Client) -> Result<T>) -> Result<T> {
        if self.deadline.is_some() {
            return attempt(self);
        }
        (self.deadline, self.silence) = (Some(Instant::now() + self.timeout), FIRST_SILENCE);
        let (mut pause, mut refusal) = (FIRST_PAUSE, None);
        let outcome = loop {
            let last = match attempt(self) {
                Err(error) if error.may_pass() && self.has_connected => error,
                outcome => break outcome,
            };
            self.routes.forget();
            if self.interrupt.load(Ordering::Relaxed) {
                break Err(Error::Interrupted);
            }
            if Instant::now() + pause >= self.deadline() {
                // The deadline may have cut short a broker that was about to refuse again, which says more.
                let last = refusal.filter(|_| matches!(last, Error::Silent { .. })).unwrap_or(last);
                break Err(Error::TimedOut { timeout: self.timeout, last: Box::new(last) });
            }
            refusal = if last.code().is_some() { Some(last) } else { refusal };
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        };
        self.deadline = None;
        outcome
    }

    fn deadline(&self) -> Instant {
        self.deadline.expect("requests are sent inside `retry`")
    }

    fn patience(&self) -> Patience<'_> {
        Patience { deadline: self.deadline().min(Instant::now() + self.silence), interrupt: &self.interrupt }
    }

    /// Takes note of a node that does not answer. It may be only slow, so the next wait is longer.
    fn heed<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let Err(Error::Silent { address }) = &outcome {
            self.routes.shun(address);
            self.silence = (self.silence * 2).min(self.timeout.max(FIRST_SILENCE));
        }
        if let Err(Error::Closed { address }) = &outcome
            && !self.is_admitted
            && let Some(cause) = self.missing_login(address)
        {
            return Err(Error::Denied { address: address.clone(), cause });
        }
        outcome
    }

    /// A listener with SASL hangs up on a client that has not logged in, but names its mechanisms if asked.
    fn missing_login(&self, address: &str) -> Option<String> {
        self.credentials.sasl.is_none().then_some(())?;
        let mut connection = Connection::open(address, &self.credentials, self.patience()).ok()?;
        connection.send(&SaslHandshakeRequest::default(), self.patience()).ok()?;
        let reply = connection.receive::<SaslHandshakeRequest>(self.patience()).ok()?;
        let mechanisms = Vec::from_iter(reply.mechanisms.iter().map(|name| name.as_str())).join(", ");
        let protocol = if self.credentials.protocol.has_tls() { "SASL_SSL" } else { "SASL_PLAINTEXT" };
        (reply.error_code == ResponseError::UnsupportedSaslMechanism.code()).then(|| {
            format!(
                "it wants a login ({mechanisms}): give --command-config a file with \
                 security.protocol={protocol}, sasl.mechanism and sasl.jaas.config"
            )
        })
    }

    /// The timeout, for the requests that tell the broker of it.
    fn timeout_ms(&self) -> i32 {
        self.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// The caller puts the connection back only after a whole exchange, so a broken one is dropped.
    fn take_connection(&mut self, address: &str) -> Result<Connection> {
        let connection = match self.connections.remove(address).filter(|open| !open.is_expiring()) {
            Some(connection) => connection,
            None => {
                let opened = match &self.dialer {
                    Some(dialer) => Connection::open_by(&**dialer, address, self.patience()),
                    None => Connection::open(address, &self.credentials, self.patience()),
                };
                self.heed(opened)?
            }
        };
        self.has_connected = true;
        Ok(connection)
    }

    fn serves<R: Spoken>(&mut self, address: &str) -> Result<bool> {
        let connection = self.take_connection(address)?;
        let served = connection.version::<R>().is_ok();
        self.connections.insert(address.into(), connection);
        Ok(served)
    }

    fn call<R: Spoken>(&mut self, address: &str, request: &R) -> Result<R::Response> {
        let connection = self.send(address, request)?;
        self.receive::<R>(address, connection)
    }

    fn call_any<R: Spoken>(&mut self, request: &R) -> Result<R::Response> {
        let address = self.any_node()?;
        self.call(&address, request)
    }

    fn call_controller<R: Spoken>(&mut self, request: &R) -> Result<R::Response> {
        let (_, address) = self.controller()?;
        self.call(&address, request)
    }

    /// Sends every request before it waits for a reply, so that the nodes work at the same time.
    fn call_each<R: Spoken>(&mut self, requests: &[(String, R)]) -> Vec<Result<R::Response>> {
        let sent: Vec<_> = requests.iter().map(|(address, request)| self.send(address, request)).collect();
        sent.into_iter().zip(requests).map(|(sent, (address, _))| self.receive::<R>(address, sent?)).collect()
    }

    fn send<R: Spoken>(&mut self, address: &str, request: &R) -> Result<Connection> {
        let mut connection = self.take_connection(address)?;
        let sent = connection.send(request, self.patience());
        self.heed(sent).map(|()| connection)
    }

    fn receive<R: Spoken>(&mut self, address: &str, mut connection: Connection) -> Result<R::Response> {
        let (patience, since) = (self.patience(), Instant::now());
        let reply =
            connection.receive::<R>(Patience { deadline: patience.deadline + R::HELD_FOR, ..patience });
        self.deadline = Some(self.deadline() + since.elapsed().min(R::HELD_FOR));
        if reply.is_ok() {
            self.is_admitted = true;
            self.connections.insert(address.into(), connection);
        }
        self.heed(reply)
    }
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

fn group_id(name: &str) -> GroupId {
    GroupId(name.to_owned().into())
}
