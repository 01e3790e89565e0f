//! Everything said to the brokers apart from the load: topics, producer ids, groups, and who leads what.
//!
//! These calls block, each on a connection of its own. None is on the measured path.

mod admin;
pub(crate) mod dialer;
pub(crate) mod membership;
mod node;
mod transactions;
pub(crate) mod watcher;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiKey, BrokerId, InitProducerIdRequest, ListOffsetsRequest, MetadataResponse, TopicName,
};

use self::dialer::Dialer;
use self::membership::Membership;
use self::node::{Node, address_of};
use self::watcher::Watcher;
use crate::interrupt;
use crate::settings::{Compression, Settings};
use crate::wire::batch::ProducerId;
use crate::wire::fetch::LIST_OFFSETS_VERSION;
use crate::wire::names::Names;
use crate::wire::transactions::Dialect;
use crate::wire::{error_name, fetch, is_retriable, produce};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LATEST_OFFSET: i64 = -1;

/// A node that leads some of the run's partitions. Each corelog shard is one.
pub(crate) struct Leader {
    pub(crate) address: SocketAddr,
    /// As Metadata gives it.
    advertised: String,
    /// In order.
    pub(crate) partitions: Vec<u32>,
    versions: Versions,
}

#[derive(Clone, Copy)]
pub(crate) struct Versions {
    pub(crate) produce: i16,
    pub(crate) fetch: i16,
    pub(crate) transactions: Option<Dialect>,
}

impl Versions {
    /// The newest that all the leaders serve, since a partition may move to any of them.
    pub(crate) fn common_to(leaders: &[Leader]) -> Self {
        let newest = Self { produce: i16::MAX, fetch: i16::MAX, transactions: None };
        leaders.iter().fold(newest, |common, Leader { versions, .. }| Self {
            produce: common.produce.min(versions.produce),
            fetch: common.fetch.min(versions.fetch),
            transactions: common
                .transactions
                .into_iter()
                .chain(versions.transactions)
                .reduce(Dialect::common),
        })
    }
}

/// The run's topics, and the cluster that they are on.
pub(crate) struct Topics<'a> {
    pub(crate) names: Arc<Names>,
    pub(crate) dialer: Arc<Dialer>,
    /// The bootstrap servers, then the nodes that the first of them named.
    addresses: Vec<String>,
    created: Vec<TopicName>,
    settings: &'a Settings,
}

/// The answer to a question that may just have been asked too early.
enum Readiness<T> {
    Ready(T),
    NotYet(String),
}

impl<'a> Topics<'a> {
    /// Finds the cluster's nodes. Nothing is created yet.
    pub(crate) fn new(bootstrap: &str, dialer: Arc<Dialer>, settings: &'a Settings) -> Result<Self> {
        let names = Arc::new(Names::random(settings.topics, settings.partitions));
        let addresses = bootstrap.split(',').map(|address| address.trim().into()).collect();
        let mut topics = Self { names, dialer, addresses, created: Vec::new(), settings };
        let mut node =
            topics.any_node().context("no broker answers: start one, or check --bootstrap-server")?;
        topics.addresses.extend(node.metadata(&[])?.brokers.iter().map(address_of));
        Ok(topics)
    }

    /// Waits until every partition has all its replicas in sync, and a leader that answers for it.
    pub(crate) fn await_leaders(&self) -> Result<Vec<Leader>> {
        self.wait_for("the topic", || self.leaders())
    }

    /// One for each producer, or none for each if they are not idempotent.
    pub(crate) fn producer_ids(&self, producers: u32) -> Result<Vec<Option<ProducerId>>> {
        if !self.settings.idempotent {
            return Ok(vec![None; producers as usize]);
        }
        let mut node = self.any_node()?;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let mut ask = || {
            let reply = node.call(&request, 0..=4)?;
            if reply.error_code != 0 {
                return not_yet("InitProducerId", reply.error_code);
            }
            Ok(Readiness::Ready(Some(ProducerId { id: reply.producer_id.0, epoch: reply.producer_epoch })))
        };
        (0..producers).map(|_| self.wait_for("a producer id", &mut ask)).collect()
    }

    pub(crate) fn watch(&self, leaders: &[Leader]) -> Result<Watcher> {
        let (names, dialer) = (self.names.clone(), self.dialer.clone());
        Watcher::start(names, dialer, self.addresses.clone(), leaders, self.settings.reply_timeout())
    }

    pub(crate) fn membership(&self, consumer: u32) -> Result<Membership> {
        Membership::new(
            self.names.group(consumer),
            self.names.clone(),
            self.dialer.clone(),
            self.addresses.clone(),
            self.settings.timeout(),
        )
    }

    fn wait_for<T>(&self, what: &str, mut ask: impl FnMut() -> Result<Readiness<T>>) -> Result<T> {
        let deadline = Instant::now() + self.settings.timeout();
        loop {
            interrupt::check()?;
            let start = Instant::now();
            match ask()? {
                Readiness::Ready(answer) => return Ok(answer),
                Readiness::NotYet(why) if Instant::now() >= deadline => {
                    bail!("{what} is not ready, as {why}: check the broker's log, or raise --timeout")
                }
                // A broker that is slow to answer is busy with what is awaited.
                Readiness::NotYet(_) => {
                    std::thread::sleep((start.elapsed() * 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                }
            }
        }
    }

    fn leaders(&self) -> Result<Readiness<Vec<Leader>>> {
        let metadata = self.any_node()?.metadata(&self.names.topics)?;
        let mut led = Vec::new();
        for topic in &metadata.topics {
            if topic.error_code != 0 {
                return not_yet("Metadata", topic.error_code);
            }
            for partition in &topic.partitions {
                let number =
                    topic.name.as_ref().and_then(|name| self.names.number(name, partition.partition_index));
                let number = number.context("Metadata names an unknown partition")?;
                if partition.isr_nodes.len() < partition.replica_nodes.len() {
                    let why = format!("{} has a replica out of sync", self.names.describe(number));
                    return Ok(Readiness::NotYet(why));
                }
                led.push((number, partition.leader_id));
            }
        }
        led.sort_unstable();
        if !led.iter().map(|&(number, _)| number).eq(0..self.names.partitions()) {
            return Ok(Readiness::NotYet("Metadata does not list all its partitions".into()));
        }
        let mut by_node = BTreeMap::<BrokerId, Vec<u32>>::new();
        led.into_iter().for_each(|(number, node)| by_node.entry(node).or_default().push(number));
        let mut leaders = Vec::new();
        for (node, partitions) in by_node {
            let Some(address) = address_in(&metadata, node) else {
                return Ok(Readiness::NotYet(format!(
                    "{} has no leader",
                    self.names.describe(partitions[0])
                )));
            };
            match self.confirm(&address, partitions)? {
                Readiness::Ready(leader) => leaders.push(leader),
                Readiness::NotYet(why) => return Ok(Readiness::NotYet(why)),
            }
        }
        Ok(Readiness::Ready(leaders))
    }

    /// Metadata names a leader before that node has opened the partition, so ask the node itself.
    fn confirm(&self, address: &str, partitions: Vec<u32>) -> Result<Readiness<Leader>> {
        let mut node = self.connect(address).context("a leader's advertised address does not answer")?;
        let topics = self.names.by_topic(&partitions).into_iter().map(|(name, indexes)| {
            let ends = indexes.into_iter().map(|(index, _)| {
                ListOffsetsPartition::default().with_partition_index(index).with_timestamp(LATEST_OFFSET)
            });
            ListOffsetsTopic::default().with_name(name).with_partitions(ends.collect())
        });
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics.collect());
        let reply = node.call(&request, LIST_OFFSETS_VERSION..=LIST_OFFSETS_VERSION)?;
        let mut answers = reply.topics.iter().flat_map(|topic| &topic.partitions);
        if let Some(failed) = answers.find(|answer| answer.error_code != 0) {
            return not_yet(&format!("partition {}", failed.partition_index), failed.error_code);
        }
        Ok(Readiness::Ready(Leader {
            address: node.peer()?,
            advertised: address.into(),
            partitions,
            versions: self.versions(&mut node)?,
        }))
    }

    fn versions(&self, node: &mut Node) -> Result<Versions> {
        let (mut produce, mut fetch) = (produce::VERSIONS, fetch::VERSIONS);
        if self.settings.compression == Compression::Zstd {
            (produce, fetch) =
                (produce::FIRST_WITH_ZSTD..=*produce.end(), fetch::FIRST_WITH_ZSTD..=*fetch.end());
        }
        let dialect = |wanted| transactions::dialect(node, wanted, *produce.start());
        Ok(Versions {
            transactions: self.settings.transactions.map(dialect).transpose()?,
            produce: node.version(ApiKey::Produce, produce)?,
            fetch: node.version(ApiKey::Fetch, fetch)?,
        })
    }

    /// Metadata may name a controller that has just died. Then the node that named it is asked.
    fn controller(&self) -> Result<Node> {
        let mut node = self.any_node()?;
        let metadata = node.metadata(&[])?;
        let controller = address_in(&metadata, metadata.controller_id);
        Ok(controller.and_then(|address| self.connect(&address).ok()).unwrap_or(node))
    }

    /// The first that answers, or else the first one's error.
    fn any_node(&self) -> Result<Node> {
        let mut first_error = None;
        for address in &self.addresses {
            match self.connect(address) {
                Ok(node) => return Ok(node),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| anyhow!("--bootstrap-server is empty")))
    }

    fn connect(&self, address: &str) -> Result<Node> {
        Node::reach(&self.dialer, address, self.settings.timeout())
    }
}

fn not_yet<T>(what: &str, error_code: i16) -> Result<Readiness<T>> {
    let why = format!("{what} gives {}", error_name(error_code));
    if !is_retriable(error_code) {
        bail!("the run cannot start, as {why}");
    }
    Ok(Readiness::NotYet(why))
}

fn address_in(metadata: &MetadataResponse, node: BrokerId) -> Option<String> {
    metadata.brokers.iter().find(|broker| broker.node_id == node).map(address_of)
}
