//! Everything said to the brokers apart from the load: versions, the topic, producer ids, and who leads what.
//!
//! These calls block, each on a connection of its own. None is on the measured path.

mod node;
pub(crate) mod watcher;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiKey, BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    InitProducerIdRequest, ListOffsetsRequest, MetadataResponse, TopicName,
};

use self::node::{Node, address_of};
use self::watcher::Watcher;
use crate::interrupt;
use crate::settings::Settings;
use crate::wire::batch::ProducerId;
use crate::wire::{self, error_name, is_retriable};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Kafka refuses a request that would write over 10,000 metadata records.
const PARTITIONS_PER_STEP: u32 = 5_000;
const LATEST_OFFSET: i64 = -1;

/// A node that leads some of the topic's partitions. Each corelog shard is one.
pub(crate) struct Leader {
    pub(crate) address: SocketAddr,
    pub(crate) partitions: Vec<u32>,
    versions: Versions,
}

#[derive(Clone, Copy)]
pub(crate) struct Versions {
    pub(crate) produce: i16,
    pub(crate) fetch: i16,
}

impl Versions {
    /// The newest that all the leaders serve, since a partition may move to any of them.
    pub(crate) fn common_to(leaders: &[Leader]) -> Self {
        let newest = Self { produce: i16::MAX, fetch: i16::MAX };
        leaders.iter().fold(newest, |common, Leader { versions, .. }| Self {
            produce: common.produce.min(versions.produce),
            fetch: common.fetch.min(versions.fetch),
        })
    }
}

/// The run's topic.
pub(crate) struct Topic<'a> {
    pub(crate) name: String,
    /// The bootstrap servers, then the nodes that the first of them named.
    addresses: Vec<String>,
    created_partitions: u32,
    settings: &'a Settings,
}

/// The answer to a question that may just have been asked too early.
enum Readiness<T> {
    Ready(T),
    NotYet(String),
}

impl<'a> Topic<'a> {
    /// Creates a topic under a random name, so that no run can touch a topic that it did not make.
    pub(crate) fn create(bootstrap: &str, settings: &'a Settings) -> Result<Self> {
        let name = format!("corelog-bench-{:012x}", fastrand::u64(..1 << 48));
        let addresses = bootstrap.split(',').map(Into::into).collect();
        let mut topic = Self { name, addresses, created_partitions: settings.partitions, settings };
        let brokers = topic.any_node()?.metadata(None)?.brokers;
        topic.addresses.extend(brokers.iter().map(address_of));

        let mut refusal = topic.ask_to_create()?;
        if refusal.as_ref().is_some_and(|(code, _)| *code == PolicyViolation.code())
            && settings.partitions > PARTITIONS_PER_STEP
        {
            topic.created_partitions = PARTITIONS_PER_STEP;
            refusal = topic.ask_to_create()?;
        }
        if let Some((code, message)) = refusal {
            bail!("the broker refused to create the topic: {} {message:?}", error_name(code));
        }
        Ok(topic)
    }

    /// The error code and message, if the broker refuses.
    fn ask_to_create(&self) -> Result<Option<(i16, String)>> {
        let configs = self.settings.topic_config.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(self.wire_name())
            .with_num_partitions(self.created_partitions as i32)
            .with_replication_factor(self.settings.replication_factor)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(self.settings.timeout_ms as i32);
        let reply = self.controller()?.call(&request, 2..=7)?;
        let refused = reply.topics.iter().find(|result| result.error_code != 0);
        Ok(refused
            .map(|result| (result.error_code, result.error_message.as_deref().unwrap_or_default().into())))
    }

    /// Adds the partitions that the broker would not create at once.
    fn grow(&self) -> Result<()> {
        let partitions = self.settings.partitions;
        for present in (self.created_partitions..partitions).step_by(PARTITIONS_PER_STEP as usize) {
            interrupt::check()?;
            let wanted = CreatePartitionsTopic::default()
                .with_name(self.wire_name())
                .with_count(partitions.min(present + PARTITIONS_PER_STEP) as i32)
                .with_assignments(None);
            let request = CreatePartitionsRequest::default()
                .with_topics(vec![wanted])
                .with_timeout_ms(self.settings.timeout_ms as i32);
            let reply = self.controller()?.call(&request, 0..=3)?;
            if let Some(refused) = reply.results.iter().find(|result| result.error_code != 0) {
                let message = refused.error_message.as_deref().unwrap_or_default();
                bail!("the broker refused to add partitions: {} {message:?}", error_name(refused.error_code));
            }
        }
        Ok(())
    }

    pub(crate) fn delete(&self) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![self.wire_name()])
            .with_timeout_ms(self.settings.timeout_ms as i32);
        let reply = self.controller()?.call(&request, 1..=5)?;
        match reply.responses.iter().find(|result| result.error_code != 0) {
            Some(refused) => bail!("the broker answered {}", error_name(refused.error_code)),
            None => Ok(()),
        }
    }

    /// Waits until every partition has all its replicas in sync, and a leader that answers for it.
    pub(crate) fn await_leaders(&self) -> Result<Vec<Leader>> {
        self.grow()?;
        self.wait_for("the topic", || self.leaders())
    }

    /// One for each producer, or none for each if they are not idempotent.
    pub(crate) fn producer_ids(&self) -> Result<Vec<Option<ProducerId>>> {
        if !self.settings.idempotent {
            return Ok(vec![None; self.settings.producers as usize]);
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
        (0..self.settings.producers).map(|_| self.wait_for("a producer id", &mut ask)).collect()
    }

    pub(crate) fn watch(&self) -> Result<Watcher> {
        Watcher::start(self.wire_name(), self.addresses.clone(), self.settings.reply_timeout())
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
        let metadata = self.any_node()?.metadata(Some(self.wire_name()))?;
        let topic = metadata.topics.first().context("the Metadata reply leaves out the topic")?;
        if topic.error_code != 0 {
            return not_yet("Metadata", topic.error_code);
        }
        let mut listed: Vec<_> = topic.partitions.iter().map(|partition| partition.partition_index).collect();
        listed.sort_unstable();
        if !listed.into_iter().eq(0..self.settings.partitions as i32) {
            return Ok(Readiness::NotYet("Metadata does not list all its partitions".into()));
        }
        let mut by_node = BTreeMap::<BrokerId, Vec<u32>>::new();
        for partition in &topic.partitions {
            if partition.isr_nodes.len() < partition.replica_nodes.len() {
                let index = partition.partition_index;
                return Ok(Readiness::NotYet(format!("partition {index} has a replica out of sync")));
            }
            by_node.entry(partition.leader_id).or_default().push(partition.partition_index as u32);
        }
        let mut leaders = Vec::new();
        for (node, partitions) in by_node {
            let Some(address) = address_in(&metadata, node) else {
                return Ok(Readiness::NotYet(format!("partition {} has no leader", partitions[0])));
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
        let ends = partitions.iter().map(|&index| {
            ListOffsetsPartition::default().with_partition_index(index as i32).with_timestamp(LATEST_OFFSET)
        });
        let topic = ListOffsetsTopic::default().with_name(self.wire_name()).with_partitions(ends.collect());
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let reply = node.call(&request, 1..=7)?;
        let mut answers = reply.topics.iter().flat_map(|topic| &topic.partitions);
        if let Some(failed) = answers.find(|answer| answer.error_code != 0) {
            return not_yet(&format!("partition {}", failed.partition_index), failed.error_code);
        }
        Ok(Readiness::Ready(Leader {
            address: node.peer()?,
            partitions,
            versions: Versions {
                produce: node.version(ApiKey::Produce, wire::produce::VERSIONS)?,
                fetch: node.version(ApiKey::Fetch, wire::fetch::VERSIONS)?,
            },
        }))
    }

    /// Metadata may name a controller that has just died. Then the node that named it is asked.
    fn controller(&self) -> Result<Node> {
        let mut node = self.any_node()?;
        let metadata = node.metadata(None)?;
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
        Node::connect(address, self.settings.timeout())
            .with_context(|| format!("cannot reach a broker at {address:?}"))
    }

    fn wire_name(&self) -> TopicName {
        TopicName(self.name.clone().into())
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
