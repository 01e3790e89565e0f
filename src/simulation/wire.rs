//! A client's connection: Kafka's frames over the simulated network, and finding the node to send them to.

use std::future::poll_fn;
use std::io::IoSlice;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::cluster::Cluster;
use super::node::Node;
use super::process::FIRST_PORT;
use crate::env::sim::{Sim, SimStream};
use crate::env::wait::race;
use crate::env::{Clock, Env, Stream};
use crate::types::PartitionId;

/// Shorter than some faults and longer than others.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);
const READ_BYTES: usize = 4096;

/// In the order of FindCoordinator's key types.
#[derive(Clone, Copy)]
pub(super) enum Coordinator {
    Group,
    Transaction,
}

/// Each method gives `None` if the connection has failed or timed out, and it is then of no more use.
pub(super) struct Connection {
    sim: Sim,
    stream: SimStream,
    pub(super) host: String,
    port: i32,
    input: BytesMut,
    sent: i32,
    received: i32,
}

pub(super) async fn within<T>(
    sim: &Sim,
    limit: Duration,
    work: impl Future<Output = Option<T>>,
) -> Option<T> {
    let late = async {
        sim.sleep(limit).await;
        None
    };
    race(work, late).await
}

impl Connection {
    pub(super) async fn open(sim: &Sim, host: &str, port: i32) -> Option<Self> {
        let stream =
            within(sim, REQUEST_TIMEOUT / 3, async { sim.connect(host, port as u16).await.ok() }).await?;
        Some(Self {
            sim: sim.clone(),
            stream,
            host: host.to_owned(),
            port,
            input: BytesMut::new(),
            sent: 0,
            received: 0,
        })
    }

    pub(super) async fn to_any_broker(cluster: &Cluster) -> Option<Self> {
        Self::open(&cluster.sim, &cluster.any_node().host, FIRST_PORT.into()).await
    }

    /// Connects to whichever shard some broker calls the leader, unless its news is older than `epoch`.
    pub(super) async fn to_leader(cluster: &Cluster, id: PartitionId, epoch: &mut i32) -> Option<Self> {
        let topic = MetadataRequestTopic::default().with_topic_id(id.topic.into()).with_name(None);
        let request =
            MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let metadata = Self::to_any_broker(cluster).await?.call(&request, 12).await?;
        let partitions = &metadata.topics.first()?.partitions;
        let partition = partitions.iter().find(|partition| partition.partition_index == id.index)?;
        let leader = metadata.brokers.iter().find(|node| node.node_id == partition.leader_id)?;
        if partition.leader_epoch < *epoch {
            return None;
        }
        *epoch = partition.leader_epoch;
        Self::open(&cluster.sim, &leader.host, leader.port).await
    }

    pub(super) async fn to_coordinator(
        cluster: &Cluster,
        whom: Coordinator,
        key: &'static str,
    ) -> Option<Self> {
        let request = FindCoordinatorRequest::default()
            .with_key(StrBytes::from_static_str(key))
            .with_key_type(whom as i8);
        let found = Self::to_any_broker(cluster).await?.call(&request, 3).await;
        let found = found.filter(|found| found.error_code == 0)?;
        Self::open(&cluster.sim, &found.host, found.port).await
    }

    pub(super) fn address(&self) -> (String, i32) {
        (self.host.clone(), self.port)
    }

    pub(super) fn node<'a>(&self, cluster: &'a Cluster) -> &'a Node {
        cluster.nodes.iter().find(|node| node.host == self.host).expect("a broker's host")
    }

    pub(super) async fn call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        self.send(request, version).await?;
        self.receive::<R>(version).await
    }

    pub(super) async fn send<R: Request>(&mut self, request: &R, version: i16) -> Option<()> {
        self.sent += 1;
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let mut frame = BytesMut::with_capacity(256);
        frame.put_i32(0);
        header.with_correlation_id(self.sent).encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        let size_bytes = frame.len() as i32 - 4;
        frame[..4].copy_from_slice(&size_bytes.to_be_bytes());
        let write = async {
            while !frame.is_empty() {
                let len_bytes =
                    poll_fn(|cx| self.stream.poll_write(cx, &[IoSlice::new(&frame)])).await.ok()?;
                frame.advance(len_bytes);
            }
            Some(())
        };
        within(&self.sim, REQUEST_TIMEOUT, write).await
    }

    pub(super) async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let read = async {
            loop {
                let size_bytes = self.input.first_chunk().map(|&size| 4 + u32::from_be_bytes(size) as usize);
                if let Some(size_bytes) = size_bytes.filter(|&size_bytes| size_bytes <= self.input.len()) {
                    return Some(self.input.split_to(size_bytes).freeze().slice(4..));
                }
                self.input.reserve(READ_BYTES);
                poll_fn(|cx| self.stream.poll_read(cx, &mut self.input))
                    .await
                    .ok()
                    .filter(|&read| read > 0)?;
            }
        };
        let mut frame = within(&self.sim, REQUEST_TIMEOUT, read).await?;
        self.received += 1;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, self.received, "replies come in the order of their requests");
        Some(R::Response::decode(&mut frame, version).unwrap())
    }
}
