//! Versions, framing, pipelining and acknowledgement modes.

use std::io::Write;

use bytes::Buf;
use kafka_protocol::ResponseError::{InvalidRequiredAcks, UnsupportedVersion};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;

use crate::common::broker::Broker;
use crate::common::programs::{command, installed, output};
use crate::common::wait_until;
use crate::wire::batch::{Batch, CRC};
use crate::wire::{Connection, FETCH, OK, PRODUCE, Server, Topic, frame, name, request_bytes};

/// The served APIs, each with the lowest version that Kafka 4.1 advertises.
const MINIMUMS: &[(ApiKey, i16)] = &[
    (ApiKey::Produce, 0),
    (ApiKey::Fetch, 4),
    (ApiKey::ListOffsets, 1),
    (ApiKey::Metadata, 0),
    (ApiKey::OffsetCommit, 2),
    (ApiKey::OffsetFetch, 1),
    (ApiKey::FindCoordinator, 0),
    (ApiKey::JoinGroup, 0),
    (ApiKey::Heartbeat, 0),
    (ApiKey::LeaveGroup, 0),
    (ApiKey::SyncGroup, 0),
    (ApiKey::DescribeGroups, 0),
    (ApiKey::ListGroups, 0),
    (ApiKey::DeleteGroups, 0),
    (ApiKey::OffsetDelete, 0),
    (ApiKey::ConsumerGroupHeartbeat, 0),
    (ApiKey::ConsumerGroupDescribe, 0),
    (ApiKey::ApiVersions, 0),
    (ApiKey::CreateTopics, 2),
    (ApiKey::DeleteTopics, 1),
    (ApiKey::DeleteRecords, 0),
    (ApiKey::InitProducerId, 0),
    (ApiKey::OffsetForLeaderEpoch, 2),
    (ApiKey::AddPartitionsToTxn, 0),
    (ApiKey::AddOffsetsToTxn, 0),
    (ApiKey::EndTxn, 0),
    (ApiKey::WriteTxnMarkers, 1),
    (ApiKey::TxnOffsetCommit, 0),
    (ApiKey::DescribeProducers, 0),
    (ApiKey::DescribeTransactions, 0),
    (ApiKey::ListTransactions, 0),
    (ApiKey::DescribeConfigs, 1),
    (ApiKey::CreatePartitions, 0),
    (ApiKey::DescribeCluster, 0),
    (ApiKey::DescribeTopicPartitions, 0),
    (ApiKey::ElectLeaders, 0),
    (ApiKey::AlterPartitionReassignments, 0),
    (ApiKey::ListPartitionReassignments, 0),
    (ApiKey::AlterReplicaLogDirs, 1),
    (ApiKey::DescribeQuorum, 0),
    (ApiKey::UnregisterBroker, 0),
    (ApiKey::RemoveRaftVoter, 0),
];

#[test]
fn versions_start_at_kafkas_minimums() {
    let server = Server::start();
    let advertised = server.connect().call(0, &ApiVersionsRequest::default()).api_keys;
    for &(key, minimum) in MINIMUMS {
        let api = advertised.iter().find(|api| api.api_key == key as i16);
        assert_eq!(api.map(|api| api.min_version), Some(minimum), "{key:?}");
    }
}

#[test]
fn every_advertised_version_answers_success_and_failure_to_an_independent_codec() {
    let broker = Broker::start(&["group.initial.rebalance.delay.ms=0"]);
    let mut advertised = Connection::open(&broker.address()).call(0, &ApiVersionsRequest::default()).api_keys;
    let keys = advertised.iter().map(|api| api.api_key.to_string());
    let checked = output(command(installed("go-clients")).args(["versions", &broker.address()]).args(keys));

    advertised.iter_mut().find(|api| api.api_key == ApiKey::Produce as i16).unwrap().min_version = 3;
    let expected = advertised.iter().flat_map(|api| {
        (api.min_version..=api.max_version).map(|version| format!("{} {version}\n", api.api_key))
    });
    assert_eq!(checked, expected.collect::<String>());
}

#[test]
fn produce_before_v3_is_advertised_but_refused() {
    let server = Server::start();
    let mut partition = server.partition();
    for version in 0..3 {
        let v3 = request_bytes(3, 1, &partition.produce_request(&Batch::of("old")));
        // The older layout lacks the transactional id, which follows the header's 14 bytes.
        let old = frame(&[&[0, 0, 0, version], &v3[8..18], &v3[20..]]);
        let mut connection = partition.topic.partition(0).connection;
        connection.stream.write_all(&old).unwrap();
        assert!(connection.closes_without_reply(), "v{version}");
    }
    assert_eq!(partition.end_offset(), 0);
}

#[test]
fn api_versions_from_the_future_gets_our_range_in_the_v0_layout() {
    let server = Server::start();
    let mut connection = server.connect();
    connection.stream.write_all(&frame(&[&[0, 18, 0, 99, 0, 0, 0, 7, 0, 1, b'c', 0], b"future"])).unwrap();
    let mut bytes = connection.read_frame().unwrap();
    assert_eq!(bytes.get_i32(), 7);
    let refusal = ApiVersionsResponse::decode(&mut bytes, 0).unwrap();
    assert_eq!((refusal.error_code, bytes.len()), (UnsupportedVersion.code(), 0));

    let range =
        |reply: ApiVersionsResponse| reply.api_keys.into_iter().find(|api| api.api_key == 18).unwrap();
    assert_eq!(range(refusal), range(connection.call(0, &ApiVersionsRequest::default())));
}

#[test]
fn api_versions_and_metadata_v0_in_one_packet_are_both_answered() {
    let server = Server::start();
    let mut connection = server.connect();
    let metadata = MetadataRequest::default().with_topics(Some(Vec::new()));
    let both = [request_bytes(0, 1, &ApiVersionsRequest::default()), request_bytes(0, 2, &metadata)];
    connection.stream.write_all(&both.concat()).unwrap();
    assert_eq!(connection.receive::<ApiVersionsRequest>(0).error_code, OK);
    assert!(!connection.receive::<MetadataRequest>(0).brokers.is_empty());
}

#[test]
fn an_empty_topic_list_means_all_in_metadata_v0_and_none_later() {
    let server = Server::start();
    let topic = Some(name(&server.topic(1, &[]).name));
    let list =
        |version, topics| server.connect().call(version, &MetadataRequest::default().with_topics(topics));
    assert!(list(0, Some(Vec::new())).topics.iter().any(|listed| listed.name == topic));
    for version in 1..=12 {
        assert_eq!(list(version, Some(Vec::new())).topics, []);
        assert!(list(version, None).topics.iter().any(|listed| listed.name == topic));
    }
}

#[test]
fn a_request_that_arrives_a_byte_at_a_time_is_served() {
    let server = Server::start();
    let mut partition = server.partition();
    let batch = Batch::of("slow");
    for byte in request_bytes(PRODUCE, 1, &partition.produce_request(&batch)) {
        partition.connection.stream.write_all(&[byte]).unwrap();
        std::thread::yield_now();
    }
    assert_eq!(partition.produced().error_code, OK);
    assert_eq!(partition.topic.partition(0).contents(), [batch]);
}

#[test]
fn replies_keep_request_order_behind_a_waiting_fetch() {
    let server = Server::start();
    let mut partition = server.partition();
    let waiting = partition.fetch_request(0).with_min_bytes(1 << 20).with_max_wait_ms(500);
    partition.connection.send(FETCH, &waiting);
    partition.connection.send(12, &MetadataRequest::default());
    partition.connection.send(PRODUCE, &partition.produce_request(&Batch::of("third")));

    assert_eq!(partition.fetched().error_code, OK);
    assert!(!partition.connection.receive::<MetadataRequest>(12).brokers.is_empty());
    assert_eq!(partition.produced().base_offset, 0);
}

#[test]
fn pipelined_produces_are_appended_in_arrival_order() {
    let server = Server::start();
    let mut partition = server.partition();
    // Large batches take another way to the disk, and must not be overtaken.
    let size = |n| if n % 50 == 7 { 300_000 } else { 20 };
    let batches: Vec<Batch> = (0..250).map(|n| Batch::of(vec![n; size(n)])).collect();
    for batch in &batches {
        partition.connection.send(PRODUCE, &partition.produce_request(batch));
    }
    for offset in 0..250 {
        assert_eq!(partition.produced().base_offset, offset);
    }
    assert_eq!(partition.contents(), batches);
}

#[test]
fn pipelined_produces_share_commits() {
    let broker = Broker::start(&[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    let request = partition.produce_request(&Batch::of("x"));
    partition.append(&Batch::of("opens the partition"));
    let blocks = Vec::from_iter((0..8).map(|burst| {
        let (offsets, written_before) = (1000 * burst + 1..=1000 * burst + 1000, broker.written_bytes());
        let requests = offsets.clone().flat_map(|offset| request_bytes(PRODUCE, offset + 1, &request));
        partition.connection.stream.write_all(&requests.collect::<Vec<u8>>()).unwrap();
        offsets.for_each(|offset| assert_eq!(partition.produced().base_offset, i64::from(offset)));
        (broker.written_bytes() - written_before) / 4096
    }));
    // A commit writes at least one block, so a broker that awaited each would write 1000 in every burst. The first
    // ones also count the zeros of spare journal files.
    assert!(blocks.iter().any(|blocks| (1..500).contains(blocks)), "{blocks:?} blocks were written");
}

#[test]
fn acks_0_is_stored_and_gets_no_reply() {
    let server = Server::start();
    let mut partition = server.partition();
    let batch = Batch::of("unanswered");
    partition.connection.send_one_way(PRODUCE, &partition.produce_request(&batch).with_acks(0));
    assert_eq!(partition.append(&batch), 1);
    assert_eq!(partition.contents(), [batch.clone(), batch]);
}

#[test]
fn acks_0_is_stored_though_the_client_hangs_up_at_once() {
    let server = Server::start();
    let mut reader = server.partition();
    let mut writer = reader.topic.partition(0);
    for _ in 0..100 {
        writer.connection.send_one_way(PRODUCE, &writer.produce_request(&Batch::of("bye")).with_acks(0));
    }
    drop(writer);
    wait_until("the records to arrive", || reader.end_offset() == 100);
}

#[test]
fn a_failed_acks_0_closes_the_connection() {
    let server = Server::start();
    let mut partition = server.partition();
    let request = partition.produce_request(&Batch::of("bad").overwrite(CRC, 0)).with_acks(0);
    partition.connection.send_one_way(PRODUCE, &request);
    assert!(partition.connection.closes_without_reply());
}

#[test]
fn only_acks_0_1_and_all_are_valid() {
    let server = Server::start();
    let mut partition = server.partition();
    let invalid = (InvalidRequiredAcks.code(), -1);
    for (acks, expected) in [(2, invalid), (-2, invalid), (1, (OK, 0)), (-1, (OK, 1))] {
        partition.connection.send(PRODUCE, &partition.produce_request(&Batch::of("x")).with_acks(acks));
        let reply = partition.produced();
        assert_eq!((reply.error_code, reply.base_offset), expected, "acks={acks}");
    }
}
