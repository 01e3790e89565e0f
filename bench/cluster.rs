//! Everything said to the brokers before and after the load: versions, the topic, and who leads what.
//!
//! These calls block, each on a connection of its own. None is on the measured path.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, BrokerId, CreateTopicsRequest, DeleteTopicsRequest,
    ListOffsetsRequest, MetadataRequest, MetadataResponse, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::interrupt;
use crate::settings::Settings;
use crate::wire::{self, error_name};

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LATEST_OFFSET: i64 = -1;

/// A node that leads some of the topic's partitions. Each corelog shard is one.
pub(crate) struct Leader {
    pub(crate) address: SocketAddr,
    pub(crate) partitions: Vec<u32>,
    pub(crate) produce_version: i16,
    pub(crate) fetch_version: i16,
}

/// The run's topic.
pub(crate) struct Topic<'a> {
    pub(crate) name: String,
    bootstrap: &'a str,
    settings: &'a Settings,
}

/// The answer to a question that may just have been asked too early.
enum Readiness<T> {
    Ready(T),
    NotYet(String),
}

impl<'a> Topic<'a> {
    /// Creates a topic under a random name, so that no run can touch a topic that it did not make.
    pub(crate) fn create(bootstrap: &'a str, settings: &'a Settings) -> Result<Self> {
        let topic =
            Self { name: format!("corelog-bench-{:012x}", fastrand::u64(..1 << 48)), bootstrap, settings };
        let configs = settings.topic_config.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(topic.wire_name())
            .with_num_partitions(settings.partitions as i32)
            .with_replication_factor(settings.replication_factor)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(settings.timeout_ms as i32);
        let reply = topic.controller()?.call(&request, 2..=7)?;
        if let Some(refused) = reply.topics.iter().find(|result| result.error_code != 0) {
            let message = refused.error_message.as_deref().unwrap_or_default();
            bail!("the broker refused to create the topic: {} {message:?}", error_name(refused.error_code));
        }
        Ok(topic)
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

    /// Waits until every partition has a leader that answers for it.
    pub(crate) fn await_leaders(&self) -> Result<Vec<Leader>> {
        let deadline = Instant::now() + self.settings.timeout();
        loop {
            interrupt::check()?;
            match self.leaders()? {
                Readiness::Ready(leaders) => return Ok(leaders),
                Readiness::NotYet(why) if Instant::now() >= deadline => {
                    bail!("the topic is not ready, as {why}: check the broker's log, or raise --timeout")
                }
                Readiness::NotYet(_) => std::thread::sleep(RETRY_PAUSE),
            }
        }
    }

    fn leaders(&self) -> Result<Readiness<Vec<Leader>>> {
        let wanted = MetadataRequestTopic::default().with_name(Some(self.wire_name()));
        let metadata = self.connect(self.bootstrap)?.metadata(vec![wanted])?;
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
            by_node.entry(partition.leader_id).or_default().push(partition.partition_index as u32);
        }
        let mut leaders = Vec::new();
        for (node, partitions) in by_node {
            let Some(address) = address_of(&metadata, node) else {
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
            address: node.stream.peer_addr()?,
            partitions,
            produce_version: node.version(ApiKey::Produce, wire::produce::VERSIONS)?,
            fetch_version: node.version(ApiKey::Fetch, wire::fetch::VERSIONS)?,
        }))
    }

    fn controller(&self) -> Result<Node> {
        let mut node = self.connect(self.bootstrap)?;
        let metadata = node.metadata(Vec::new())?;
        match address_of(&metadata, metadata.controller_id) {
            Some(address) => {
                self.connect(&address).context("the controller's advertised address does not answer")
            }
            None => Ok(node),
        }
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
    match ResponseError::try_from_code(error_code) {
        Some(error) if error.is_retriable() => Ok(Readiness::NotYet(why)),
        _ => bail!("the topic cannot be used, as {why}"),
    }
}

fn address_of(metadata: &MetadataResponse, node: BrokerId) -> Option<String> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == node)?;
    let (host, port) = (broker.host.as_str(), broker.port);
    Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

/// A connection to one node, and the versions that it serves.
struct Node {
    stream: TcpStream,
    served: ApiVersionsResponse,
}

impl Node {
    fn connect(address: &str, timeout: Duration) -> Result<Self> {
        let mut attempt = Err(ErrorKind::AddrNotAvailable.into());
        for candidate in address.to_socket_addrs().context("it is not a HOST:PORT that resolves")? {
            attempt = attempt.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
        }
        let mut node = Self { stream: attempt?, served: ApiVersionsResponse::default() };
        node.stream.set_nodelay(true)?;
        node.stream.set_read_timeout(Some(timeout))?;
        node.stream.set_write_timeout(Some(timeout))?;
        node.served = node.exchange(&ApiVersionsRequest::default(), 0)?;
        Ok(node)
    }

    /// The newest version that both sides speak.
    fn version(&self, api: ApiKey, ours: RangeInclusive<i16>) -> Result<i16> {
        let theirs = self.served.api_keys.iter().find(|served| served.api_key == api as i16);
        let theirs = theirs.with_context(|| format!("the broker does not serve {api:?}"))?;
        let theirs = theirs.min_version..=theirs.max_version;
        ours.clone().rfind(|version| theirs.contains(version)).with_context(|| {
            format!("the broker serves {api:?} versions {theirs:?}, and corelog-bench speaks {ours:?}")
        })
    }

    fn metadata(&mut self, topics: Vec<MetadataRequestTopic>) -> Result<MetadataResponse> {
        let request =
            MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
        self.call(&request, 4..=12)
    }

    fn call<R: Request>(&mut self, request: &R, ours: RangeInclusive<i16>) -> Result<R::Response> {
        let api = ApiKey::try_from(R::KEY).map_err(|()| anyhow!("API {} is unknown", R::KEY))?;
        let version = self.version(api, ours)?;
        self.exchange(request, version).with_context(|| format!("{api:?} failed"))
    }

    fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(StrBytes::from_static_str(wire::CLIENT_ID)))
            .encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        self.stream.write_all(&frame)?;

        let mut prefix = [0; 4];
        self.read(&mut prefix)?;
        let mut reply = vec![0; wire::reply_size(prefix)?];
        self.read(&mut reply)?;
        let mut reply = Bytes::from(reply);
        ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
        R::Response::decode(&mut reply, version)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.stream.read_exact(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => anyhow!("no reply came within --timeout"),
            ErrorKind::UnexpectedEof => {
                anyhow!("the broker closed the connection (TLS and SASL are not spoken)")
            }
            _ => error.into(),
        })
    }
}
