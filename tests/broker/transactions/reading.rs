//! What consumers and operators see of transactions: the last stable offset, the aborted lists, and the producers.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::PartitionResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;

use super::{NOTHING, SETTINGS};
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::retention::{COMPACTED, EAGER, content, delete_before, keyed, served};
use crate::wire::batch::{BASE_OFFSET, Batch, COUNT, noise, now_ms};
use crate::wire::{Connection, EARLIEST, FETCH, OK, Partition, Producer, Server, Topic, Versions, name};

const READ_COMMITTED: i8 = 1;
const MAX_TIMESTAMP: i64 = -3;
const LONG_WAIT_MS: i32 = 20_000;
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

fn offsets(reply: &PartitionData) -> Vec<i64> {
    Batch::split(reply.records.as_ref().unwrap()).iter().map(|batch| batch.get(BASE_OFFSET)).collect()
}

/// Producer ids and first offsets, sorted.
fn aborted(reply: &PartitionData) -> Vec<(i64, i64)> {
    let listed = reply.aborted_transactions.iter().flatten();
    let mut listed = Vec::from_iter(listed.map(|it| (it.producer_id.0, it.first_offset)));
    listed.sort();
    listed
}

fn describe(server: &str, topic: &str, indexes: &[i32]) -> Vec<PartitionResponse> {
    let topic = TopicRequest::default().with_name(name(topic)).with_partition_indexes(indexes.to_vec());
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    Connection::open(server).call(0, &request).topics.remove(0).partitions
}

/// The producer id and first offset of each open transaction, as the broker at `server` has them.
#[track_caller]
pub(super) fn open_transactions(server: &str, topic: &str, index: i32) -> Vec<(i64, i64)> {
    let reply = describe(server, topic, &[index]).remove(0);
    assert_eq!(reply.error_code, OK, "{reply:?}");
    let all = reply.active_producers.iter().map(|it| (it.producer_id.0, it.current_txn_start_offset));
    all.filter(|&(_, first)| first >= 0).collect()
}

/// Aborts as an operator does.
fn write_marker(partition: &mut Partition, id: i64, epoch: i16, coordinator_epoch: i32) -> i16 {
    let topic = WritableTxnMarkerTopic::default().with_name(name(&partition.topic.name));
    let marker = WritableTxnMarker::default()
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
        .with_coordinator_epoch(coordinator_epoch)
        .with_topics(vec![topic.with_partition_indexes(vec![partition.index])]);
    let reply = partition.connection.call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
    reply.markers[0].topics[0].partitions[0].error_code
}

#[test]
fn the_earliest_open_transaction_holds_back_all_that_follows_it_at_every_fetch_version() {
    let server = Server::with(SETTINGS);
    let mut partition = server.partition();
    let [mut early, mut late] = Versions::BOTH.map(|versions| Producer::new(&server.address, versions));
    partition.append(&Batch::of("before"));
    early.write(&mut partition, "early");
    late.write(&mut partition, "late");
    partition.append(&Batch::of("after"));
    late.commit();
    assert_eq!((partition.stable_offset(), partition.end_offset()), (1, 5));
    let fetch = |partition: &mut Partition, version, level, offset| {
        let request = partition.fetch_request(offset).with_isolation_level(level);
        partition.connection.call(version, &request).responses.remove(0).partitions.remove(0)
    };
    for version in 4..=17 {
        for (level, offset, expected) in
            [(1, 0, &[0][..]), (1, 1, &[]), (1, 3, &[]), (0, 0, &[0, 1, 2, 3, 4])]
        {
            let reply = fetch(&mut partition, version, level, offset);
            assert_eq!((reply.error_code, reply.last_stable_offset, reply.high_watermark), (OK, 1, 5));
            assert_eq!(offsets(&reply), expected, "version {version}, level {level}, offset {offset}");
        }
    }

    early.abort();
    assert_eq!(partition.settled(), ["before", "late", "after"]);
    for version in 4..=17 {
        assert_eq!(aborted(&fetch(&mut partition, version, READ_COMMITTED, 0)), [(early.id, 1)]);
        assert_eq!(fetch(&mut partition, version, 0, 0).aborted_transactions, None);
    }
}

#[test]
fn a_search_by_time_finds_nothing_beyond_the_stable_offset() {
    let server = Server::with(SETTINGS);
    let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, Versions::V2));
    // Later than the marker's will be.
    let time_ms = now_ms() + 600_000;
    partition.append(&Batch::at(&[time_ms]));
    producer.write_batch(&mut partition, Batch::at(&[time_ms + 10]));
    let search = |partition: &mut Partition, level| {
        [EARLIEST, time_ms, time_ms + 1, MAX_TIMESTAMP].map(|time_ms| {
            let request = partition.list_offsets_request(time_ms).with_isolation_level(level);
            let reply = partition.connection.call(7, &request).topics.remove(0).partitions.remove(0);
            assert_eq!(reply.error_code, OK);
            reply.offset
        })
    };
    assert_eq!(search(&mut partition, 0), [0, 0, 1, 1]);
    assert_eq!(search(&mut partition, READ_COMMITTED), [0, 0, -1, -1]);
    producer.commit();
    assert_eq!(search(&mut partition, READ_COMMITTED), [0, 0, 1, 1]);
}

#[test]
fn a_waiting_fetch_sleeps_through_a_transactions_records_and_wakes_at_its_marker() {
    let server = Server::with(SETTINGS);
    for (versions, commit) in Versions::BOTH.into_iter().zip([true, false]) {
        let (mut writer, mut producer) = (server.partition(), Producer::new(&server.address, versions));
        let (mut reader, start) = (writer.topic.partition(0), Instant::now());
        let request = reader.fetch_request(0).with_isolation_level(READ_COMMITTED);
        reader.connection.send(FETCH, &request.with_min_bytes(1).with_max_wait_ms(LONG_WAIT_MS));
        producer.write(&mut writer, "a");
        producer.write(&mut writer, "b");
        assert_eq!(producer.end(commit), OK);
        let reply = reader.fetched();
        assert_eq!((offsets(&reply), reply.last_stable_offset), (vec![0, 1, 2], 3));
        assert_eq!(aborted(&reply), Vec::from_iter((!commit).then_some((producer.id, 0))));
        assert!(start.elapsed().as_millis() < LONG_WAIT_MS as u128, "the fetch ran into its timeout");
    }
}

#[test]
fn a_session_reports_a_partition_when_its_stable_offset_moves_or_the_isolation_level_does() {
    let server = Server::with(SETTINGS);
    let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, Versions::V2));
    let (topic, mut reader) = (partition.topic.clone(), partition.topic.partition(0).connection);
    producer.write(&mut partition, "a");
    let (mut id, mut epoch) = (0, 0);
    let mut fetch = |positions: &[(i32, i64)], level| {
        let request = topic.fetch_request(positions).with_isolation_level(level);
        let reply = reader.call(FETCH, &request.with_session_id(id).with_session_epoch(epoch));
        assert!(reply.error_code == OK && reply.session_id != 0, "{reply:?}");
        (id, epoch) = (reply.session_id, epoch + 1);
        let reported = reply.responses.first().map(|topic| &topic.partitions[0]);
        reported.map(|reply| (reply.last_stable_offset, offsets(reply)))
    };
    assert_eq!(fetch(&[(0, 0)], READ_COMMITTED), Some((0, vec![])));
    assert_eq!(fetch(&[], READ_COMMITTED), None);
    assert_eq!(fetch(&[], 0), Some((0, vec![0])));
    assert_eq!(fetch(&[], READ_COMMITTED), None);
    producer.commit();
    assert_eq!(fetch(&[], READ_COMMITTED), Some((2, vec![0, 1])));
}

#[test]
fn aborted_lists_cover_transactions_that_span_segments_also_after_a_stop_and_a_crash() {
    let mut broker = Broker::start(SETTINGS);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[SMALL_SEGMENTS]).partition(0);
    let [mut long, mut short] = Versions::BOTH.map(|versions| Producer::new(&broker.address(), versions));
    // Each round fills a segment, and so a reply.
    let mut kept = Vec::new();
    for round in 0..4 {
        long.write_batch(&mut partition, Batch::of(noise(round, 600_000)));
        short.write(&mut partition, "dropped");
        short.abort();
        kept.push((short.write(&mut partition, &format!("kept {round}")), format!("kept {round}")));
        short.commit();
    }
    long.abort();
    kept.push((long.write(&mut partition, "last"), "last".to_owned()));
    long.commit();
    let check = |broker: &Broker| {
        let mut partition = Topic::find(&broker.address(), "t").partition(0);
        assert_eq!(partition.stable_offset(), 23);
        for from in 0..=23 {
            let expected = kept.iter().filter(|(offset, _)| *offset >= from).map(|(_, value)| value.clone());
            assert!(partition.visible_from(from) == Vec::from_iter(expected), "from offset {from}");
        }
        // The long one's first record and its marker are in other segments.
        assert!(aborted(&partition.fetch_committed(10)).contains(&(long.id, 0)));
        assert_eq!(aborted(&partition.fetch_committed(21)), []);
    };
    check(&broker);
    broker.kill();
    broker.restart(&[]);
    check(&broker);
    broker.stop();
    broker.restart(&[]);
    check(&broker);
}

#[test]
fn an_aborted_list_takes_no_room_from_the_next_partition() {
    let server = Server::with(&[SETTINGS, &["shards=1"]].concat());
    let (mut first, mut second) = (server.partition(), server.partition());
    let mut producer = Producer::new(&server.address, Versions::V2);
    producer.write(&mut first, "x");
    producer.abort();
    assert!(first.settled().is_empty());
    second.append(&Batch::of("plain"));
    let mut request = first.fetch_request(0).with_isolation_level(READ_COMMITTED);
    request.topics.extend(second.fetch_request(0).topics);
    let reply = first.connection.call(FETCH, &request);
    assert_eq!(
        Vec::from_iter(reply.responses.iter().map(|it| offsets(&it.partitions[0]))),
        [vec![0, 1], vec![0]]
    );
}

#[test]
fn a_transaction_whose_first_records_are_deleted_still_holds_back_and_hides_the_rest() {
    let server = Server::with(SETTINGS);
    let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, Versions::V2));
    ["a", "b", "c"].into_iter().for_each(|value| _ = producer.write(&mut partition, value));
    partition.append(&Batch::of("plain"));
    assert_eq!(delete_before(&mut partition, 1), (OK, 1));
    assert_eq!((partition.stable_offset(), partition.visible()), (1, vec![]));
    producer.abort();
    assert_eq!(delete_before(&mut partition, 2), (OK, 2));
    assert_eq!(partition.settled(), ["plain"]);
}

#[test]
fn retention_that_takes_the_start_of_an_aborted_transaction_shows_none_of_its_rest() {
    let broker = Broker::start(&[SETTINGS, EAGER].concat());
    let settings = [SMALL_SEGMENTS, ("retention.bytes", "1000000")];
    let mut partition = Topic::create(&broker.address(), "t", 1, &settings).partition(0);
    let mut producer = Producer::new(&broker.address(), Versions::V1);
    (0..4).for_each(|seed| _ = producer.write_batch(&mut partition, Batch::of(noise(seed, 600_000))));
    producer.abort();
    producer.write(&mut partition, "kept");
    producer.commit();
    wait_until("retention", || partition.look_up(EARLIEST).0 == 2);
    assert!(partition.settled() == ["kept"]);
}

#[test]
fn compaction_stops_at_an_open_transaction_and_an_aborted_record_replaces_none() {
    let broker = Broker::start(&[SETTINGS, EAGER].concat());
    let mut partition = Topic::create(&broker.address(), "t", 1, COMPACTED).partition(0);
    let [mut one, mut other] = Versions::BOTH.map(|versions| Producer::new(&broker.address(), versions));
    let record = |key, value| keyed(&[content(key, Some(value), &[])]);
    one.write_batch(&mut partition, record("k", "replaced"));
    one.write_batch(&mut partition, record("k", "committed"));
    one.commit();
    other.write_batch(&mut partition, record("k", "aborted"));
    other.abort();
    // Past segment.ms, so that the transaction begins a segment. Compaction takes whole ones.
    std::thread::sleep(Duration::from_millis(150));
    let open_from = one.write_batch(&mut partition, record("k", "open"));
    other.write_batch(&mut partition, record("j", "first"));
    other.write_batch(&mut partition, record("j", "second"));
    other.commit();
    let left_of = |partition: &mut Partition, offsets: &[i64]| -> i64 {
        let batches = served(partition).into_iter().filter(|batch| offsets.contains(&batch.get(BASE_OFFSET)));
        batches.map(|batch| batch.get(COUNT)).sum()
    };
    // Only closed segments are compacted, and it takes an append to close one.
    let wait_until_gone = |partition: &mut Partition, offsets: &[i64]| {
        wait_until("compaction", || {
            partition.append(&record("filler", ""));
            left_of(partition, offsets) == 0
        });
    };
    wait_until_gone(&mut partition, &[0, 3]);
    assert_eq!((partition.stable_offset(), partition.visible()), (open_from, vec!["committed".to_owned()]));
    assert_eq!(left_of(&mut partition, &[open_from, open_from + 1]), 2);

    one.abort();
    wait_until_gone(&mut partition, &[open_from, open_from + 1]);
    let mut values = partition.settled();
    values.retain(|value| !value.is_empty());
    assert_eq!(values, ["committed", "second"]);
}

#[test]
fn any_shard_describes_the_producers_of_all_the_brokers_partitions() {
    let server = Server::with(SETTINGS);
    let (topic, mut producer) = (server.topic(2, &[]), Producer::new(&server.address, Versions::V2));
    let (time_ms, mut partitions) = (now_ms() - 5000, [0, 1].map(|index| topic.partition(index)));
    partitions[1].append(&Batch::of("plain"));
    for partition in &mut partitions {
        producer.write_batch(partition, Batch::at(&[time_ms - 1, time_ms]));
    }
    let described = |server: &str, index| {
        let reply = describe(server, &topic.name, &[index]).remove(0);
        let [it] = &reply.active_producers[..] else { panic!("{reply:?}") };
        let numbers = (it.producer_id.0, it.producer_epoch, it.last_sequence, it.current_txn_start_offset);
        (numbers, it.coordinator_epoch, it.last_timestamp)
    };
    for leader in &topic.leaders {
        for index in [0, 1] {
            let open = (producer.id, i32::from(producer.epoch), 1, i64::from(index));
            assert_eq!(described(&leader.address, index), (open, -1, time_ms));
        }
    }
    producer.commit();
    let (closed, coordinator_epoch, _) = described(&server.address, 1);
    assert_eq!(closed, (producer.id, i32::from(producer.epoch), -1, -1));
    assert!(coordinator_epoch >= 0);

    for (topic, index, error) in [
        (topic.name.as_str(), 2, UnknownTopicOrPartition),
        ("missing", 0, UnknownTopicOrPartition),
        ("no name", 0, InvalidTopicException),
    ] {
        assert_eq!(describe(&server.address, topic, &[index])[0].error_code, error.code(), "{topic}");
    }
}

#[test]
fn an_operators_marker_ends_a_hanging_transaction_unless_its_epochs_are_stale() {
    let broker = Broker::start(&[SETTINGS, &["transaction.partition.verification.enable=false"]].concat());
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    let mut producer = Producer::new(&broker.address(), Versions::V1).successor();
    let (id, epoch) = (producer.id, producer.epoch);
    assert_eq!(producer.produce(&mut partition, Batch::of("never added")), Ok(0));
    assert_eq!(open_transactions(&broker.address(), "t", 0), [(id, 0)]);

    assert_eq!(write_marker(&mut partition, id, epoch - 1, 5), InvalidProducerEpoch.code());
    assert_eq!(write_marker(&mut partition, id + 1, epoch, 5), OK);
    assert_eq!((partition.stable_offset(), partition.end_offset()), (0, 1));
    assert_eq!(write_marker(&mut partition, id, epoch, 5), OK);
    assert_eq!(partition.settled(), NOTHING);
    assert_eq!(write_marker(&mut partition, id, epoch, -1), TransactionCoordinatorFenced.code());
    // The coordinator's own epoch is below the one that the operator gave.
    producer.write(&mut partition, "kept");
    producer.commit();
    assert_eq!(partition.settled(), ["kept"]);

    partition.index = 1;
    assert_eq!(write_marker(&mut partition, id, epoch, 5), UnknownTopicOrPartition.code());
    let mut states = Topic::find(&broker.address(), "__transaction_state").partition(0);
    assert_eq!(write_marker(&mut states, id, epoch, 5), InvalidTopicException.code());
}
