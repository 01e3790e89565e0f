//! Frames from clients and from other nodes, without their length prefix.

use std::io::IoSlice;

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::Target;
use crate::controller::{self, Command, NewTopic};
use crate::protocol::courier::{self, Answer, Call, Enlistment, Loan};
use crate::protocol::delegation::{self, Delegation};
use crate::protocol::explain::{ExplainRequest, ExplainResponse, Explained};
use crate::protocol::fetch::{self, Fetched};
use crate::protocol::layout::{self, DescribeLayout, Envelope, MoveReplicas, Order};
use crate::protocol::peer::{self, Hello, Welcome};
use crate::protocol::produce::{self, Outcome};
use crate::protocol::replication::{self, Follow, ToFollower, ToLeader};
use crate::protocol::testing::{Sampler, assert_agreement, shaped_versions, with_type};
use crate::protocol::{self, Output, Request, TopicRef};
use crate::types::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, ProducerId, ShardIndex, TopicId,
};

pub(super) const REQUEST: Target = Target { run: request, seeds: requests, memory_mib: 4 };
pub(super) const PEER: Target = Target { run: peer_frame, seeds: peer_frames, memory_mib: 4 };

fn request(frame: &[u8]) {
    let Ok(request) = Request::parse(frame) else { return };
    match request.api {
        ApiKey::Produce => check_produce(request),
        ApiKey::ApiVersions => drop(protocol::api_versions(&request)),
        api => with_type!(api, assert_agreement(request)),
    }
    if request.api == ApiKey::Fetch {
        check_fetch(request);
    }
}

fn topic(name: &TopicName, id: uuid::Uuid, version: i16) -> TopicRef {
    if version >= 13 { TopicRef::Id(id.into()) } else { TopicRef::Name(name.as_str().into()) }
}

/// The crate's reading of a reply, which has no byte to spare.
fn reply<T: Decodable + HeaderVersion>(mut frame: &[u8], request: Request<'_>) -> T {
    assert_eq!(frame.get_i32() as usize, frame.len());
    let header = ResponseHeader::decode(&mut frame, T::header_version(request.version)).unwrap();
    let response = T::decode(&mut frame, request.version).unwrap();
    assert_eq!((header.correlation_id, frame.len()), (request.correlation_id, 0));
    response
}

/// The crate reads the same from the request, and the same partitions from the reply.
fn check_produce(request: Request<'_>) {
    let (body, version) = (request.body, request.version);
    let Ok(ours) = produce::decode(&request) else { return };
    let Ok(id) = ours.transactional_id.map(|id| str::from_utf8(&body[id])).transpose() else { return };
    let theirs = ProduceRequest::decode(&mut &*body, version).unwrap();
    assert_eq!(theirs.transactional_id.as_ref().map(|id| id.as_str()), id);
    assert_eq!((theirs.acks, theirs.timeout_ms), (ours.acks, ours.timeout_ms));
    let topics =
        theirs.topic_data.iter().map(|it| (topic(&it.name, it.topic_id, version), it.partition_data.len()));
    assert_eq!(Vec::from_iter(topics), ours.topics[..]);
    let partitions = theirs.topic_data.iter().flat_map(|it| &it.partition_data);
    let partitions = partitions.map(|it| (it.index, it.records.as_deref().unwrap_or_default()));
    assert!(partitions.eq(ours.partitions.iter().map(|(index, records)| (*index, &body[records.clone()]))));

    let outcome = |&(index, _): &(i32, _)| Outcome {
        index,
        error: ResponseError::try_from_code(index as i16),
        message: id.map(str::to_owned),
        base_offset: 0,
        log_append_time_ms: -1,
        log_start_offset: 0,
        leader: None,
    };
    let (outcomes, mut frame) = (Vec::from_iter(ours.partitions.iter().map(outcome)), BytesMut::new());
    produce::encode(&mut frame, request.correlation_id, version, &ours.topics, &outcomes, 0);
    let answered = reply::<ProduceResponse>(&frame, request).responses;
    let indexes = answered.iter().flat_map(|it| &it.partition_responses).map(|it| it.index);
    assert!(indexes.eq(outcomes.iter().map(|it| it.index)));
}

/// The crate finds each partition that was asked for in the reply, with its records.
fn check_fetch(request: Request<'_>) {
    let Ok(asked) = request.decode::<FetchRequest>() else { return };
    let mut fetched = Vec::new();
    for wanted in &asked.topics {
        fetched.extend(wanted.partitions.iter().map(|partition| Fetched {
            topic: topic(&wanted.topic, wanted.topic_id, request.version),
            index: partition.partition,
            error: None,
            high_watermark: partition.fetch_offset,
            last_stable_offset: 0,
            log_start_offset: 0,
            aborted: (asked.isolation_level == 1).then(|| vec![(1, partition.fetch_offset)]),
            records: vec![
                Bytes::from_static(&[7; 8192]).slice(..partition.partition_max_bytes as usize % 8192),
            ],
            leader: None,
        }));
    }
    let expected =
        Vec::from_iter(fetched.iter().map(|it| (it.topic.clone(), it.index, it.records[0].clone())));
    let frame = flat(fetch::encode(request.correlation_id, request.version, None, 0, fetched, 0));
    let mut found = Vec::new();
    for answered in reply::<FetchResponse>(&frame, request).responses {
        let topic = topic(&answered.topic, answered.topic_id, request.version);
        let partitions = answered.partitions.into_iter();
        found.extend(partitions.map(|it| (topic.clone(), it.partition_index, it.records.unwrap())));
    }
    assert_eq!(found, expected);
}

fn flat(mut output: Output) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !output.is_empty() {
        let mut first = [IoSlice::new(&[])];
        output.io_slices(&mut first);
        bytes.extend_from_slice(&first[0]);
        let sent_bytes = first[0].len();
        output.advance(sent_bytes);
    }
    bytes
}

fn requests() -> Vec<Vec<u8>> {
    let frame = |api: ApiKey, version: i16, body: Vec<u8>| {
        let header =
            RequestHeader::default().with_request_api_key(api as i16).with_request_api_version(version);
        let mut frame = Vec::new();
        header.encode(&mut frame, api.request_header_version(version)).unwrap();
        [frame, body].concat()
    };
    let partition = PartitionProduceData::default().with_records(Some(Bytes::from_static(b"records")));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
    let produce = ProduceRequest::default().with_topic_data(vec![topic; 2]);
    let produces = (3..=13).map(|version| {
        let mut body = Vec::new();
        produce.encode(&mut body, version).unwrap();
        frame(ApiKey::Produce, version, body)
    });
    let others = shaped_versions().zip(0..);
    let others = others.map(|((api, version), seed)| frame(api, version, Sampler::body(api, version, seed)));
    produces.chain(others).collect()
}

/// Every decoder gets every frame. What one accepts, it writes again as it was.
fn peer_frame(frame: &[u8]) {
    fn message<T: BorshSerialize + BorshDeserialize>(frame: &[u8]) {
        if let Some((message, size_bytes)) = peer::decode::<T>(frame) {
            assert_eq!(borsh::to_vec(&message).unwrap(), frame[..size_bytes]);
        }
    }
    fn hello<T: BorshSerialize + BorshDeserialize>(frame: &[u8]) {
        if let Some((_, hello)) = Hello::<T>::decode(frame) {
            assert!(frame[4..].starts_with(&borsh::to_vec(&hello).unwrap()));
        }
    }
    fn call<C: layout::Call>(frame: &[u8]) {
        if let Ok(call) = Envelope::open(frame).and_then(|envelope| envelope.decode::<C>()) {
            assert!(frame.ends_with(&borsh::to_vec(&call).unwrap()));
        }
        if let Ok(answer) = layout::decode_reply::<C>(frame) {
            assert_eq!(borsh::to_vec(&answer).unwrap(), frame[4..]);
        }
    }
    hello::<BrokerEpoch>(frame);
    hello::<ShardIndex>(frame);
    message::<Welcome>(frame);
    message::<ToLeader>(frame);
    message::<ToFollower>(frame);
    message::<(courier::Ticket, Call)>(frame);
    message::<(courier::Ticket, Answer)>(frame);
    message::<Command>(frame);
    // A refusal's message is cut to length, so this one need not come out the same.
    drop(peer::decode::<controller::Reply>(frame));
    call::<DescribeLayout>(frame);
    call::<MoveReplicas>(frame);
    if let Some(delegation) = Delegation::decode(frame) {
        assert!(frame[4..].starts_with(&delegation.encode(None)[8..]));
    }
    drop(delegation::decode_verdict(frame));
    if let Ok((id, request)) = ExplainRequest::decode(frame) {
        assert_eq!(ExplainRequest::decode(&request.encode(id, "")[4..]), Ok((id, request)));
    }
    if let Ok((id, response)) = ExplainResponse::decode(frame) {
        assert_eq!(ExplainResponse::decode(&response.encode(id)[4..]), Ok((id, response)));
    }
}

fn peer_frames() -> Vec<Vec<u8>> {
    let (name, id) = (|| "orders".to_owned(), PartitionId { topic: TopicId([7; 16]), index: 1 });
    let (to, from, detail) = (BrokerId(1), BrokerId(2), BrokerEpoch(3));
    let mut hello = Output::default();
    Hello { oldest_version: 0, cluster_id: name(), to, from, detail }.encode(
        replication::PROTOCOL,
        None,
        &mut hello,
    );
    let order = Order { topic: name(), index: 0, target: Some(vec![(to, None)]), bytes_per_second: Some(1) };
    let framed = [
        flat(hello),
        Delegation { principal: "User:a".into(), address: "127.0.0.1".into(), listener: name() }.encode(None),
        ExplainRequest { topic: name(), partitions: vec![0, 1] }.encode(1, "a").to_vec(),
        ExplainResponse { partitions: vec![Explained::default()] }.encode(1).to_vec(),
        layout::encode_request(&DescribeLayout::default(), 1, "a").to_vec(),
        layout::encode_request(&MoveReplicas(vec![order]), 1, "a").to_vec(),
    ];
    let (epoch, end) = (LeaderEpoch(1), Offset(5));
    let follow = Follow { ticket: 1, id, epoch, image_version: 2, end, last_epoch: Some(epoch) };
    let enlistment = Enlistment {
        transactional_id: name(),
        producer: ProducerId(1),
        epoch: 0,
        partitions: vec![(name(), 0)],
        verify_only: false,
    };
    let layout = controller::Layout::Manual(vec![(0, vec![1, 2])]);
    let messages = [
        borsh::to_vec(&ToLeader::Follow(follow)),
        borsh::to_vec(&ToFollower::Diverged { ticket: 1, epoch: Some(epoch), end }),
        borsh::to_vec(&(1u64, Call::Enlist(enlistment))),
        borsh::to_vec(&(1u64, Answer::Lent(Some(Loan { batches: vec![1, 2], cleaned: end, purged: end })))),
        borsh::to_vec(&Command::CreateInternalTopic(NewTopic { name: name(), layout, settings: Vec::new() })),
    ];
    framed.iter().map(|frame| frame[4..].to_vec()).chain(messages.map(Result::unwrap)).collect()
}
