//! A two-node broker in memory that can be told to misbehave. It speaks through kafka-protocol, so it also
//! holds the generator's hand-written messages against an independent codec.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use kafka_protocol::records::RecordBatchDecoder;

const NODES: i32 = 2;

/// What happens to the second batch of partition 0, unless said otherwise.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    None,
    Lose,
    /// Acknowledges it and all after it, and stores none.
    LoseTail,
    Duplicate,
    /// Stores it after the third.
    Reorder,
    Corrupt,
    Refuse,
    Disconnect,
    /// Answers no Produce at all.
    Hang,
    /// Forgets a fetch session at its third request.
    DropSessions,
    /// Grants no fetch session.
    NoSessions,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) topic: Option<TopicName>,
    pub(crate) topic_configs: Vec<(String, String)>,
    pub(crate) values: Vec<Bytes>,
    pub(crate) incremental_fetches: usize,
    partitions: Vec<Partition>,
    /// The nodes that have said once that they do not lead yet, as Kafka's do just after a creation.
    opened: BTreeSet<i32>,
}

#[derive(Default)]
struct Partition {
    batches: BTreeMap<i64, Bytes>,
    end: i64,
    received: usize,
    held: Option<Bytes>,
}

pub(crate) struct FakeBroker {
    ports: Vec<u16>,
    fault: Fault,
    produce_version: i16,
    fetch_version: i16,
    state: Mutex<State>,
    appended: Condvar,
}

#[derive(Default)]
struct Session {
    epoch: i32,
    offsets: BTreeMap<i32, i64>,
}

impl FakeBroker {
    pub(crate) fn start(fault: Fault) -> Arc<Self> {
        Self::with_versions(fault, 13, 18)
    }

    /// Serves Produce and Fetch up to these versions.
    pub(crate) fn with_versions(fault: Fault, produce_version: i16, fetch_version: i16) -> Arc<Self> {
        let listeners: Vec<_> = (0..NODES).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let ports = listeners.iter().map(|listener| listener.local_addr().unwrap().port()).collect();
        let (state, appended) = Default::default();
        let broker = Arc::new(Self { ports, fault, produce_version, fetch_version, state, appended });
        for (node, listener) in (0..).zip(listeners) {
            let broker = broker.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let broker = broker.clone();
                    thread::spawn(move || broker.serve(node, stream));
                }
            });
        }
        broker
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn serve(&self, node: i32, mut stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).unwrap();
        let mut session = Session::default();
        loop {
            let mut size = [0; 4];
            stream.read_exact(&mut size).ok()?;
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            stream.read_exact(&mut frame).ok()?;
            let frame = Bytes::from(frame);
            let reply = match ApiKey::try_from(frame.clone().get_i16()).unwrap() {
                ApiKey::ApiVersions => answer(frame, |_: ApiVersionsRequest| self.api_versions()),
                ApiKey::Metadata => answer(frame, |_: MetadataRequest| self.metadata()),
                ApiKey::CreateTopics => answer(frame, |request| self.create(request)),
                ApiKey::DeleteTopics => answer(frame, |request| self.delete(request)),
                ApiKey::ListOffsets => answer(frame, |_: ListOffsetsRequest| self.list_offsets(node)),
                ApiKey::Produce if self.fault == Fault::Hang => continue,
                ApiKey::Produce
                    if self.fault == Fault::Disconnect && self.state().partitions[0].received > 0 =>
                {
                    return None;
                }
                ApiKey::Produce => answer(frame, |request| self.produce(node, request)),
                ApiKey::Fetch => answer(frame, |request| self.fetch(node, &mut session, request)),
                other => panic!("the generator sent {other:?}"),
            };
            stream.write_all(&reply).ok()?;
        }
    }

    fn api_versions(&self) -> ApiVersionsResponse {
        let served = [
            (ApiKey::Produce, self.produce_version),
            (ApiKey::Fetch, self.fetch_version),
            (ApiKey::ListOffsets, 4),
            (ApiKey::Metadata, 8),
            (ApiKey::CreateTopics, 5),
            (ApiKey::DeleteTopics, 4),
        ];
        let keys =
            served.map(|(api, max)| ApiVersion::default().with_api_key(api as i16).with_max_version(max));
        ApiVersionsResponse::default().with_api_keys(keys.into())
    }

    fn metadata(&self) -> MetadataResponse {
        let brokers = (0..).zip(&self.ports).map(|(node, &port)| {
            let broker = MetadataResponseBroker::default().with_node_id(BrokerId(node));
            broker.with_host("127.0.0.1".into()).with_port(port.into())
        });
        let state = self.state();
        let partitions = (0..state.partitions.len() as i32).map(|index| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(index % NODES))
        });
        let topic = MetadataResponseTopic::default().with_partitions(partitions.collect());
        let topics = state.topic.iter().map(|name| topic.clone().with_name(Some(name.clone())));
        MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics.collect())
    }

    fn create(&self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let (mut state, topic) = (self.state(), &request.topics[0]);
        state.topic = Some(topic.name.clone());
        state.partitions.resize_with(topic.num_partitions as usize, Partition::default);
        let configs =
            topic.configs.iter().map(|c| (c.name.to_string(), c.value.as_ref().unwrap().to_string()));
        state.topic_configs = configs.collect();
        CreateTopicsResponse::default()
    }

    fn delete(&self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        self.state().topic.take_if(|name| request.topic_names.contains(name));
        DeleteTopicsResponse::default()
    }

    fn list_offsets(&self, node: i32) -> ListOffsetsResponse {
        let error =
            if self.state().opened.insert(node) { ResponseError::NotLeaderOrFollower.code() } else { 0 };
        let partition = ListOffsetsPartitionResponse::default().with_error_code(error);
        let topic = ListOffsetsTopicResponse::default().with_partitions(vec![partition]);
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    fn produce(&self, node: i32, request: ProduceRequest) -> ProduceResponse {
        let (mut state, topic) = (self.state(), &request.topic_data[0]);
        let mut outcomes = Vec::new();
        // Kafka too answers a request's partitions in an order of its own.
        for data in topic.partition_data.iter().rev() {
            assert_eq!(data.index % NODES, node, "a Produce came to the wrong node");
            let batch = data.records.clone().unwrap();
            let records = RecordBatchDecoder::decode(&mut batch.clone()).unwrap().records;
            state.values.extend(records.into_iter().map(|record| record.value.unwrap()));
            let fault = if data.index == 0 { self.fault } else { Fault::None };
            let outcome = state.partitions[data.index as usize].receive(batch, fault);
            outcomes.push(outcome.with_index(data.index));
        }
        self.appended.notify_all();
        let topic =
            TopicProduceResponse::default().with_name(topic.name.clone()).with_partition_responses(outcomes);
        ProduceResponse::default().with_responses(vec![topic])
    }

    fn fetch(&self, node: i32, session: &mut Session, request: FetchRequest) -> FetchResponse {
        assert_eq!(request.session_epoch, session.epoch);
        if self.fault == Fault::DropSessions && session.epoch == 2 {
            *session = Session::default();
            return FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
        }
        if request.session_id == 0 {
            session.offsets.clear();
        }
        for wanted in request.topics.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(wanted.partition % NODES, node, "a Fetch came to the wrong node");
            session.offsets.insert(wanted.partition, wanted.fetch_offset);
        }
        let granted = i32::from(self.fault != Fault::NoSessions);
        session.epoch += granted;

        let is_idle = |state: &mut State| {
            session.offsets.iter().all(|(&index, &offset)| state.partitions[index as usize].end <= offset)
        };
        let wait = Duration::from_millis(request.max_wait_ms as u64);
        let (mut state, _) = self.appended.wait_timeout_while(self.state(), wait, is_idle).unwrap();
        state.incremental_fetches += usize::from(request.session_id != 0);
        let partitions = session.offsets.iter().map(|(&index, &offset)| {
            state.partitions[index as usize].read(offset).with_partition_index(index)
        });
        let topic = FetchableTopicResponse::default()
            .with_topic(state.topic.clone().unwrap_or_default())
            .with_partitions(partitions.collect());
        FetchResponse::default().with_session_id(granted).with_responses(vec![topic])
    }
}

impl Partition {
    fn receive(&mut self, batch: Bytes, fault: Fault) -> PartitionProduceResponse {
        self.received += 1;
        let outcome = PartitionProduceResponse::default().with_base_offset(self.end);
        let stored = match (fault, self.received) {
            (Fault::Refuse, 2) => {
                let refusal = outcome.with_error_code(ResponseError::KafkaStorageError.code());
                return refusal.with_base_offset(-1).with_error_message(Some("the disk is full".into()));
            }
            (Fault::Lose, 2) | (Fault::LoseTail, 2..) => vec![],
            (Fault::Duplicate, 2) => vec![batch.clone(), batch],
            (Fault::Reorder, 2) => {
                self.held = Some(batch);
                vec![]
            }
            (Fault::Corrupt, 2) => {
                let mut damaged = BytesMut::from(batch);
                damaged[100] ^= 1;
                vec![damaged.freeze()]
            }
            _ => [batch].into_iter().chain(self.held.take()).collect(),
        };
        for batch in stored {
            let (mut batch, base) = (BytesMut::from(batch), self.end);
            batch[..8].copy_from_slice(&base.to_be_bytes());
            self.end += i64::from((&batch[57..]).get_i32());
            self.batches.insert(base, batch.freeze());
        }
        outcome
    }

    /// Three batches and, as Kafka does at its size limit, the beginning of a fourth.
    fn read(&self, offset: i64) -> PartitionData {
        let batches = self.batches.range(offset..).take(4).enumerate();
        let parts: Vec<&[u8]> =
            batches.map(|(n, (_, batch))| if n < 3 { batch } else { &batch[..70] }).collect();
        PartitionData::default().with_high_watermark(self.end).with_records(Some(parts.concat().into()))
    }
}

fn answer<R: Request>(mut frame: Bytes, handle: impl FnOnce(R) -> R::Response) -> Vec<u8> {
    let version = frame.slice(2..).get_i16();
    let header = RequestHeader::decode(&mut frame, R::header_version(version)).unwrap();
    let request = R::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty(), "a request has bytes left over");

    let mut reply = Vec::new();
    let header = ResponseHeader::default().with_correlation_id(header.correlation_id);
    header.encode(&mut reply, R::Response::header_version(version)).unwrap();
    handle(request).encode(&mut reply, version).unwrap();
    [&(reply.len() as u32).to_be_bytes(), reply.as_slice()].concat()
}
