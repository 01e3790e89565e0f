use std::io::IoSlice;

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, FetchResponse, ProduceRequest, ProduceResponse, TopicName};
use kafka_protocol::protocol::{Decodable, StrBytes};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use uuid::Uuid;

use super::{CORRELATION_ID, encoded, reply, request, versions};
use crate::protocol::fetch::{self, Fetched};
use crate::protocol::produce::{self, Outcome, Produce};
use crate::protocol::{MAX_ELEMENTS, Malformed, Output, TopicRef, encode_response};

type Topic = (TopicName, Uuid);

fn any_topic() -> impl Strategy<Value = Topic> {
    ("[a-zé]{0,150}", any::<u128>()).prop_map(|(name, id)| (TopicName(name.into()), Uuid::from_u128(id)))
}

fn topic_ref(name: &TopicName, id: Uuid, version: i16) -> TopicRef {
    if version >= 13 { TopicRef::Id(id.into()) } else { TopicRef::Name(name.as_str().into()) }
}

fn any_error() -> impl Strategy<Value = Option<ResponseError>> {
    prop_oneof![Just(0), -1..100i16].prop_map(ResponseError::try_from_code)
}

fn code(error: Option<ResponseError>) -> i16 {
    error.map_or(0, |error| error.code())
}

fn any_produce() -> impl Strategy<Value = ProduceRequest> {
    let tags = || prop::collection::btree_map(0..300i32, Just(Bytes::from_static(b"tag")), 0..2);
    let records = option::of(vec(any::<u8>(), 0..200).prop_map(Bytes::from));
    let partition = (any::<i32>(), records, tags()).prop_map(|(index, records, tags)| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(records)
            .with_unknown_tagged_fields(tags)
    });
    let topic = (any_topic(), vec(partition, 0..4), tags()).prop_map(|((name, id), partitions, tags)| {
        let topic = TopicProduceData::default().with_name(name).with_topic_id(id);
        topic.with_partition_data(partitions).with_unknown_tagged_fields(tags)
    });
    (option::of("[a-z]{0,3}"), any::<i16>(), vec(topic, 0..4), tags()).prop_map(|(id, acks, topics, tags)| {
        let request = ProduceRequest::default().with_acks(acks).with_unknown_tagged_fields(tags);
        request.with_transactional_id(id.map(|id| StrBytes::from(id).into())).with_topic_data(topics)
    })
}

fn any_outcome() -> impl Strategy<Value = Outcome> {
    (any::<(i32, i64, i64, i64)>(), any_error(), option::of(".{0,150}")).prop_map(
        |((index, base_offset, log_append_time_ms, log_start_offset), error, message)| Outcome {
            leader: None,
            index,
            error,
            message,
            base_offset,
            log_append_time_ms,
            log_start_offset,
        },
    )
}

/// The test fills in the topic.
fn any_fetched() -> impl Strategy<Value = Fetched> {
    let records = (prop_oneof![0..200usize, 4000..20_000usize], any::<u8>());
    let records = vec(records.prop_map(|(size, byte)| Bytes::from(vec![byte; size])), 0..3);
    let aborted = proptest::option::of(vec(any::<(i64, i64)>(), 0..4));
    (any::<(i32, i64, i64, i64)>(), aborted, any_error(), records).prop_map(
        |((index, high_watermark, last_stable_offset, log_start_offset), aborted, error, records)| Fetched {
            leader: None,
            index,
            error,
            high_watermark,
            last_stable_offset,
            log_start_offset,
            aborted,
            ..fetched("", records)
        },
    )
}

fn fetched(topic: &str, records: Vec<Bytes>) -> Fetched {
    let topic = TopicRef::Name(topic.into());
    Fetched {
        leader: None,
        topic,
        index: 0,
        error: None,
        high_watermark: 0,
        last_stable_offset: 0,
        log_start_offset: 0,
        aborted: None,
        records,
    }
}

fn slices(output: &Output) -> Vec<IoSlice<'_>> {
    let mut slices = vec![IoSlice::new(&[]); 100];
    let filled = output.io_slices(&mut slices);
    slices.truncate(filled);
    slices
}

fn flattened(output: &Output) -> Vec<u8> {
    slices(output).iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat()
}

fn decode(body: &[u8], version: i16) -> Result<Produce, Malformed> {
    produce::decode(&request(ApiKey::Produce, version, body))
}

fn assert_same(ours: &Produce, body: &[u8], version: i16) {
    let theirs = ProduceRequest::decode(&mut &*body, version).unwrap();
    assert_eq!(ours.acks, theirs.acks);
    let id = ours.transactional_id.clone().map(|range| &body[range]);
    assert_eq!(id, theirs.transactional_id.as_ref().map(|id| id.as_str().as_bytes()));
    let topics = theirs.topic_data.iter();
    let counted = topics.clone().map(|t| (topic_ref(&t.name, t.topic_id, version), t.partition_data.len()));
    assert_eq!(ours.topics[..], counted.collect::<Vec<_>>());
    let partitions = topics.flat_map(|topic| &topic.partition_data);
    let expected = partitions.map(|partition| (partition.index, partition.records.as_deref().unwrap_or(&[])));
    assert!(ours.partitions.iter().map(|(index, range)| (*index, &body[range.clone()])).eq(expected));
}

fn produce_of(partition_count: usize) -> ProduceRequest {
    let topic = TopicProduceData::default().with_name(TopicName("orders".into()));
    let topic = topic.with_partition_data(vec![PartitionProduceData::default(); partition_count]);
    ProduceRequest::default().with_topic_data(vec![topic])
}

#[test]
fn a_small_produce_request_stays_off_the_heap() {
    let produce = decode(&encoded(&produce_of(4), 9), 9).unwrap();
    assert!(!produce.topics.spilled() && !produce.partitions.spilled());
}

#[test]
fn a_produce_request_has_the_same_element_limit_as_others() {
    assert!(decode(&encoded(&produce_of(MAX_ELEMENTS - 1), 9), 9).is_ok());
    assert_eq!(decode(&encoded(&produce_of(MAX_ELEMENTS), 9), 9).unwrap_err(), Malformed::TooManyElements);
}

#[test]
fn an_error_message_is_cut_to_fit_a_string() {
    let outcome = Outcome {
        leader: None,
        index: 0,
        error: Some(ResponseError::InvalidRecord),
        message: Some("é".repeat(20_000)),
        base_offset: -1,
        log_append_time_ms: -1,
        log_start_offset: -1,
    };
    let mut frame = BytesMut::new();
    produce::encode(&mut frame, CORRELATION_ID, 8, &[(TopicRef::Name("t".into()), 1)], &[outcome], 0);
    let response: ProduceResponse = reply(&frame, 8);
    assert_eq!(response.responses[0].partition_responses[0].error_message.as_ref().unwrap().len(), 32_766);
}

#[test]
fn a_fetch_reply_refers_to_large_records_and_copies_small_ones() {
    let large = Bytes::from(vec![1; 128 << 10]);
    let output = fetch::encode(CORRELATION_ID, 12, None, 0, vec![fetched("t", vec![large.clone()])], 0);
    assert!(slices(&output).iter().any(|slice| slice.as_ptr_range() == large.as_ptr_range()));
    let output =
        fetch::encode(CORRELATION_ID, 12, None, 0, vec![fetched("t", vec![large.slice(..150); 50])], 0);
    assert_eq!(slices(&output).len(), 1);
}

#[test]
fn a_fetch_reply_keeps_its_order_when_a_topic_comes_back() {
    let partitions = ["a", "a", "b", "a"].map(|topic| fetched(topic, Vec::new()));
    let output = fetch::encode(CORRELATION_ID, 12, None, 0, partitions.into(), 0);
    let response: FetchResponse = reply(&flattened(&output), 12);
    let groups = response.responses.iter().map(|topic| (topic.topic.as_str(), topic.partitions.len()));
    assert_eq!(groups.collect::<Vec<_>>(), [("a", 2), ("b", 1), ("a", 1)]);
}

#[test]
fn replies_name_the_new_leader_in_the_versions_that_can() {
    use crate::types::{BrokerId, LeaderEpoch, ShardIndex, WireNodeId};

    let (node, epoch) = (WireNodeId::new(BrokerId(2), ShardIndex(1)), LeaderEpoch(7));
    let hint =
        crate::protocol::LeaderHint { node, epoch, host: "b".into(), port: 9192, rack: Some("r".into()) };
    let (leader, error) = (Some(Box::new(hint)), Some(ResponseError::NotLeaderOrFollower));
    let expected =
        |has_hints| if has_hints { ((10_002, 7), vec![(10_002, "b", 9192)]) } else { ((-1, -1), vec![]) };
    for version in versions(ApiKey::Produce) {
        let outcome = Outcome {
            index: 0,
            error,
            message: None,
            base_offset: -1,
            log_append_time_ms: -1,
            log_start_offset: -1,
            leader: leader.clone(),
        };
        let (mut out, topics) = (BytesMut::new(), [(TopicRef::Name("a".into()), 2)]);
        produce::encode(&mut out, CORRELATION_ID, version, &topics, &[outcome.clone(), outcome], 0);
        let response: ProduceResponse = reply(&out, version);
        let named = &response.responses[0].partition_responses[1].current_leader;
        let nodes =
            response.node_endpoints.iter().map(|node| (node.node_id.0, node.host.as_str(), node.port));
        assert_eq!(((named.leader_id.0, named.leader_epoch), nodes.collect()), expected(version >= 10));
    }
    for version in versions(ApiKey::Fetch) {
        let partitions = vec![Fetched { error, leader: leader.clone(), ..fetched("a", Vec::new()) }; 2];
        let output = fetch::encode(CORRELATION_ID, version, None, 0, partitions, 0);
        let response: FetchResponse = reply(&flattened(&output), version);
        let named = &response.responses[0].partitions[1].current_leader;
        let nodes =
            response.node_endpoints.iter().map(|node| (node.node_id.0, node.host.as_str(), node.port));
        assert_eq!(((named.leader_id.0, named.leader_epoch), nodes.collect()), expected(version >= 16));
    }
}

proptest! {
    #[test]
    fn produce_requests_decode_as_in_the_crate_unless_they_are_cut(sent in any_produce(), cut: Index) {
        for version in versions(ApiKey::Produce) {
            let body = encoded(&sent, version);
            assert_same(&decode(&body, version).unwrap(), &body, version);
            let part = &body[..cut.index(body.len())];
            prop_assert_eq!(decode(part, version).unwrap_err(), Malformed::Truncated);
        }
    }

    #[test]
    fn a_mangled_produce_request_is_refused_or_decodes_as_in_the_crate(
        sent in any_produce(), at: Index, noise in vec(prop_oneof![Just(0xff), 0..3u8, any::<u8>()], 1..40),
    ) {
        for version in versions(ApiKey::Produce) {
            let mut body = encoded(&sent, version);
            let at = at.index(body.len());
            body.splice(at..=at, noise.iter().copied());
            for body in [&body, &noise] {
                // The crate also wants a transactional id to be UTF-8, which the codec leaves to its caller.
                let null: &[u8] = if version >= 9 { &[0] } else { &[0xff, 0xff] };
                if let Ok(ours) = decode(body, version) && body.starts_with(null) {
                    assert_same(&ours, body, version);
                }
            }
        }
    }

    #[test]
    fn produce_replies_are_the_crates_bytes(topics in vec((any_topic(), vec(any_outcome(), 0..4)), 0..4)) {
        let partition = |outcome: &Outcome| {
            PartitionProduceResponse::default()
                .with_index(outcome.index)
                .with_error_code(code(outcome.error))
                .with_error_message(outcome.message.clone().map(Into::into))
                .with_base_offset(outcome.error.map_or(outcome.base_offset, |_| -1))
                .with_log_append_time_ms(outcome.log_append_time_ms)
                .with_log_start_offset(outcome.log_start_offset)
        };
        let responses = topics.iter().map(|((name, id), outcomes)| {
            let topic = TopicProduceResponse::default().with_name(name.clone()).with_topic_id(*id);
            topic.with_partition_responses(outcomes.iter().map(partition).collect())
        });
        let expected = ProduceResponse::default().with_responses(responses.collect());
        let outcomes: Vec<_> = topics.iter().flat_map(|(_, outcomes)| outcomes.clone()).collect();
        let mut out = BytesMut::new();
        for version in versions(ApiKey::Produce) {
            let counted: Vec<_> =
                topics.iter().map(|((name, id), own)| (topic_ref(name, *id, version), own.len())).collect();
            let start = out.len();
            produce::encode(&mut out, CORRELATION_ID, version, &counted, &outcomes, 0);
            prop_assert_eq!(&out[start..], encode_response(CORRELATION_ID, version, &expected).unwrap());
        }
    }

    #[test]
    fn fetch_replies_are_the_crates_bytes(
        mut topics in vec((any_topic(), vec(any_fetched(), 1..4)), 0..4),
        error in any_error(),
        session_id: i32,
    ) {
        topics.dedup_by(|(one, _), (other, _)| one.0 == other.0 || one.1 == other.1);
        let aborted = |&(id, first): &(i64, i64)| {
            AbortedTransaction::default().with_producer_id(id.into()).with_first_offset(first)
        };
        let partition = |fetched: &Fetched| {
            PartitionData::default()
                .with_partition_index(fetched.index)
                .with_error_code(code(fetched.error))
                .with_high_watermark(fetched.high_watermark)
                .with_last_stable_offset(fetched.last_stable_offset)
                .with_log_start_offset(fetched.log_start_offset)
                .with_aborted_transactions(fetched.aborted.as_ref().map(|all| all.iter().map(aborted).collect()))
                .with_records(Some(fetched.records.concat().into()))
        };
        let responses = topics.iter().map(|((name, id), own)| {
            let topic = FetchableTopicResponse::default().with_topic(name.clone()).with_topic_id(*id);
            topic.with_partitions(own.iter().map(partition).collect())
        });
        let mut expected =
            FetchResponse::default().with_error_code(code(error)).with_responses(responses.collect());
        for version in versions(ApiKey::Fetch) {
            expected.session_id = if version >= 7 { session_id } else { 0 };
            let partitions = topics.iter().flat_map(|((name, id), own)| {
                own.iter().map(|one| Fetched { topic: topic_ref(name, *id, version), ..one.clone() })
            });
            let output = fetch::encode(CORRELATION_ID, version, error, session_id, partitions.collect(), 0);
            let theirs = encode_response(CORRELATION_ID, version, &expected).unwrap();
            prop_assert!(flattened(&output) == theirs, "version {}", version);
        }
    }
}
