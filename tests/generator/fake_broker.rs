//! A two-node broker in memory that can be told to misbehave. It speaks through kafka-protocol, so it also
//! holds the generator's hand-written messages against an independent codec.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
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

use super::fake_coordinator::Coordinator;
use super::fake_partition::Partition;

const NODES: i32 = 2;
/// Kafka's limit is a little lower.
const MOST_NEW_PARTITIONS: i32 = 9_999;
pub(crate) const OUTAGE: Duration = Duration::from_millis(300);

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
    /// Retention deletes the first batch before it can be read, and the third is lost.
    ExpireAndLose,
    /// Fetches are out of range, though the log begins at 0.
    Truncate,
    Refuse,
    Disconnect,
    /// Answers no Produce at all.
    Hang,
    /// Forgets a fetch session at its third request.
    DropSessions,
    /// Grants no fetch session.
    NoSessions,
    /// Node 0 stores it and dies without an answer. After `OUTAGE`, node 1 leads everything.
    Crash,
    /// As `Crash`, and node 1 does not recognise a batch that comes again.
    CrashAndForgetProducers,
    /// As `Crash`, and node 1 expects the first batch again.
    CrashAndForgetBatches,
    /// After it, node 1 leads partition 0. Node 0 refuses it, but its Metadata never shows the change.
    HandOver,
    /// Refuses it, and all after it for `OUTAGE`.
    TooFewReplicas,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) topic: Option<TopicName>,
    pub(crate) topic_configs: Vec<(String, String)>,
    pub(crate) replication_factor: i16,
    pub(crate) producer_ids: i64,
    pub(crate) values: Vec<Bytes>,
    /// Each record's that had one, with its partition.
    pub(crate) keys: Vec<(i32, Bytes)>,
    pub(crate) incremental_fetches: usize,
    partitions: Vec<Partition>,
    coordinator: Coordinator,
    /// When partition 0 got its second batch.
    struck_at: Option<Instant>,
    /// The nodes that have said once that they do not lead yet, as Kafka's do just after a creation.
    opened: BTreeSet<i32>,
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
            self.is_alive(node).then_some(())?;
            let reply = match ApiKey::try_from(frame.clone().get_i16()).unwrap() {
                ApiKey::ApiVersions => answer(frame, |_: ApiVersionsRequest| self.api_versions()),
                ApiKey::Metadata => answer(frame, |_: MetadataRequest| self.metadata(node)),
                ApiKey::InitProducerId => answer(frame, |_: InitProducerIdRequest| self.init_producer_id()),
                ApiKey::FindCoordinator => answer(frame, |_: FindCoordinatorRequest| self.find_coordinator()),
                ApiKey::AddPartitionsToTxn => answer(frame, |request| self.state().coordinator.add(request)),
                ApiKey::EndTxn => answer(frame, |_: EndTxnRequest| self.state().coordinator.end()),
                ApiKey::CreatePartitions => answer(frame, |request| self.grow(request)),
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
            self.is_alive(node).then_some(())?;
            stream.write_all(&reply).ok()?;
        }
    }

    fn crashes(&self) -> bool {
        matches!(self.fault, Fault::Crash | Fault::CrashAndForgetProducers | Fault::CrashAndForgetBatches)
    }

    fn is_alive(&self, node: i32) -> bool {
        node != 0 || !self.crashes() || self.state().struck_at.is_none()
    }

    /// With its epoch. Node -1 is none.
    fn leader(&self, state: &State, partition: i32) -> (i32, i32) {
        match state.struck_at {
            Some(at) if self.crashes() && partition % NODES == 0 => {
                if at.elapsed() < OUTAGE {
                    (-1, 1)
                } else {
                    (1, 2)
                }
            }
            Some(_) if self.fault == Fault::HandOver && partition == 0 => (1, 1),
            _ => (partition % NODES, 0),
        }
    }

    fn leads(&self, state: &State, node: i32, partition: i32) -> bool {
        let (leader, epoch) = self.leader(state, partition);
        assert!(leader == node || epoch > 0, "a request came to a node that never led its partition");
        leader == node
    }

    fn init_producer_id(&self) -> InitProducerIdResponse {
        let mut state = self.state();
        state.producer_ids += 1;
        InitProducerIdResponse::default().with_producer_id(ProducerId(state.producer_ids))
    }

    /// It is whoever leads partition 0.
    fn find_coordinator(&self) -> FindCoordinatorResponse {
        let found = FindCoordinatorResponse::default().with_host("127.0.0.1".into());
        match self.leader(&self.state(), 0) {
            (-1, _) => found.with_error_code(ResponseError::CoordinatorNotAvailable.code()),
            (node, _) => found.with_port(self.ports[node as usize].into()),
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
            (ApiKey::CreatePartitions, 3),
            (ApiKey::InitProducerId, 4),
            (ApiKey::FindCoordinator, 3),
            (ApiKey::AddPartitionsToTxn, 3),
            (ApiKey::EndTxn, 3),
        ];
        let keys =
            served.map(|(api, max)| ApiVersion::default().with_api_key(api as i16).with_max_version(max));
        ApiVersionsResponse::default().with_api_keys(keys.into())
    }

    fn metadata(&self, asked: i32) -> MetadataResponse {
        let brokers = (0..).zip(&self.ports).map(|(node, &port)| {
            let broker = MetadataResponseBroker::default().with_node_id(BrokerId(node));
            broker.with_host("127.0.0.1".into()).with_port(port.into())
        });
        let state = self.state();
        let partitions = (0..state.partitions.len() as i32).map(|index| {
            let is_behind = self.fault == Fault::HandOver && asked == 0;
            let (leader, epoch) = if is_behind { (index % NODES, 0) } else { self.leader(&state, index) };
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(leader))
                .with_leader_epoch(epoch)
        });
        let topic = MetadataResponseTopic::default().with_partitions(partitions.collect());
        let topics = state.topic.iter().map(|name| topic.clone().with_name(Some(name.clone())));
        MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics.collect())
    }

    fn create(&self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let (mut state, topic) = (self.state(), &request.topics[0]);
        if topic.num_partitions > MOST_NEW_PARTITIONS {
            let refusal =
                CreatableTopicResult::default().with_error_code(ResponseError::PolicyViolation.code());
            return CreateTopicsResponse::default().with_topics(vec![refusal]);
        }
        (state.topic, state.replication_factor) = (Some(topic.name.clone()), topic.replication_factor);
        state.partitions.resize_with(topic.num_partitions as usize, Partition::default);
        let configs =
            topic.configs.iter().map(|c| (c.name.to_string(), c.value.as_ref().unwrap().to_string()));
        state.topic_configs = configs.collect();
        CreateTopicsResponse::default()
    }

    fn grow(&self, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
        self.state().partitions.resize_with(request.topics[0].count as usize, Partition::default);
        CreatePartitionsResponse::default()
    }

    fn delete(&self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        self.state().topic.take_if(|name| request.topic_names.contains(name));
        DeleteTopicsResponse::default()
    }

    fn list_offsets(&self, node: i32) -> ListOffsetsResponse {
        let error =
            if self.state().opened.insert(node) { ResponseError::NotLeaderOrFollower.code() } else { 0 };
        let start = self.state().partitions[0].start;
        let partition = ListOffsetsPartitionResponse::default().with_error_code(error).with_offset(start);
        let topic = ListOffsetsTopicResponse::default().with_partitions(vec![partition]);
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    fn produce(&self, node: i32, request: ProduceRequest) -> ProduceResponse {
        let (mut state, topic) = (self.state(), &request.topic_data[0]);
        let mut outcomes = Vec::new();
        // Kafka too answers a request's partitions in an order of its own.
        for data in topic.partition_data.iter().rev() {
            if let Some(error) = self.refusal(&mut state, node, data.index) {
                let outcome = PartitionProduceResponse::default().with_index(data.index);
                outcomes.push(outcome.with_error_code(error.code()));
                continue;
            }
            assert!(request.transactional_id.is_none() || state.coordinator.partitions.contains(&data.index));
            let batch = data.records.clone().unwrap();
            let records = RecordBatchDecoder::decode(&mut batch.clone()).unwrap().records;
            state.keys.extend(records.iter().filter_map(|record| Some((data.index, record.key.clone()?))));
            state.values.extend(records.into_iter().map(|record| record.value.unwrap()));
            let fault = if data.index == 0 { self.fault } else { Fault::None };
            let outcome = state.partitions[data.index as usize].receive(batch, fault);
            outcomes.push(outcome.with_index(data.index));
            if data.index == 0 && state.partitions[0].received == 2 {
                self.strike(&mut state);
            }
        }
        self.appended.notify_all();
        let topic =
            TopicProduceResponse::default().with_name(topic.name.clone()).with_partition_responses(outcomes);
        ProduceResponse::default().with_responses(vec![topic])
    }

    fn refusal(&self, state: &mut State, node: i32, partition: i32) -> Option<ResponseError> {
        if !self.leads(state, node, partition) {
            return Some(ResponseError::NotLeaderOrFollower);
        }
        let is_out = (self.fault, partition, state.partitions[0].received) == (Fault::TooFewReplicas, 0, 1)
            && state.struck_at.get_or_insert_with(Instant::now).elapsed() < OUTAGE;
        is_out.then_some(ResponseError::NotEnoughReplicas)
    }

    fn strike(&self, state: &mut State) {
        state.struck_at = Some(Instant::now());
        let producers = &mut state.partitions[0].producers;
        match self.fault {
            Fault::CrashAndForgetProducers => producers.clear(),
            Fault::CrashAndForgetBatches => producers.values_mut().for_each(|next| *next = 0),
            _ => {}
        }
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
            let is_cut = (self.fault, index) == (Fault::Truncate, 0) && offset > 0;
            let read = if is_cut || offset < state.partitions[index as usize].start {
                PartitionData::default().with_error_code(ResponseError::OffsetOutOfRange.code())
            } else if self.leads(&state, node, index) {
                state.partitions[index as usize].read(offset)
            } else {
                PartitionData::default().with_error_code(ResponseError::NotLeaderOrFollower.code())
            };
            read.with_partition_index(index)
        });
        let topic = FetchableTopicResponse::default()
            .with_topic(state.topic.clone().unwrap_or_default())
            .with_partitions(partitions.collect());
        FetchResponse::default().with_session_id(granted).with_responses(vec![topic])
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
