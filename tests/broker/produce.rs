//! What Produce stores and refuses, and how records are found by time.

use kafka_protocol::ResponseError::*;
use uuid::Uuid;

use crate::wire::batch::*;
use crate::wire::{EARLIEST, LATEST, OK, PRODUCE, Server, unique};

const MAX_TIME: i64 = -3;

#[test]
fn batches_come_back_byte_for_byte_but_for_offset_and_epoch() {
    let server = Server::start();
    let mut partition = server.partition();
    let large = noise(1, 100_000);
    let plain = Batch::new(&[(now_ms(), b""), (now_ms(), &large), (now_ms(), b"last")]);
    let sent = Codec::ALL.map(|codec| plain.clone().compressed(codec));
    for (n, batch) in (0..).zip(&sent) {
        assert_eq!(partition.append(&batch.clone().overwrite(LEADER_EPOCH, 77)), 3 * n);
    }
    assert_eq!(partition.contents(), sent);
    let epoch = i64::from(partition.topic.leaders[0].epoch);
    assert!(partition.read_from(0).iter().all(|batch| batch.get(LEADER_EPOCH) == epoch));
}

#[test]
fn each_partition_of_a_request_succeeds_or_fails_alone() {
    let server = Server::start();
    let topic = server.topic(6, &[]);
    let (good, bad) = (Batch::of("good"), Batch::of("bad").overwrite(CRC, 0));
    let near = topic.neighbours();
    let request = topic.produce_request(&[(near[0], &good), (near[1], &bad), (99, &good), (near[2], &good)]);
    let reply = topic.partition(0).connection.call(PRODUCE, &request).responses.remove(0);
    let mut results: Vec<_> =
        reply.partition_responses.iter().map(|p| (p.index, p.error_code, p.base_offset)).collect();
    results.sort();
    let unknown = (99, UnknownTopicOrPartition.code(), -1);
    assert_eq!(results, [(near[0], OK, 0), (near[1], CorruptMessage.code(), -1), (near[2], OK, 0), unknown]);
}

#[test]
fn produce_and_fetch_name_an_unknown_topic_or_id() {
    let server = Server::start();
    let mut partition = server.partition();
    partition.topic.name = unique("absent");
    partition.topic.id = Uuid::new_v4();
    assert_eq!(partition.refusal(&Batch::of("x")), UnknownTopicOrPartition.code());
    assert_eq!(partition.fetch(0).error_code, UnknownTopicOrPartition.code());
    assert_eq!(partition.list_offset(LATEST).error_code, UnknownTopicOrPartition.code());

    let produced = partition.connection.call(13, &partition.produce_request(&Batch::of("x")));
    assert_eq!(produced.responses[0].partition_responses[0].error_code, UnknownTopicId.code());
    let fetched = partition.connection.call(13, &partition.fetch_request(0));
    assert_eq!(fetched.responses[0].partitions[0].error_code, UnknownTopicId.code());
}

#[test]
fn a_batch_that_lies_gets_kafkas_error_and_is_not_stored() {
    let server = Server::start();
    let mut partition = server.partition();
    let two = || Batch::at(&[now_ms(), now_ms()]);
    let counted = |count: i64| two().with_fields(&[(COUNT, count), (LAST_OFFSET_DELTA, count - 1)]);
    let cases = [
        ("bad CRC", two().overwrite(CRC, 1), CorruptMessage),
        ("length too small", two().overwrite(LENGTH, 5), CorruptMessage),
        ("negative length", two().overwrite(LENGTH, -1), CorruptMessage),
        ("length past the end", two().overwrite(LENGTH, 5000), InvalidRecord),
        ("no bytes", Batch(Vec::new()), InvalidRecord),
        ("two batches", Batch([two().0, two().0].concat()), InvalidRecord),
        ("count against offset delta", two().with(COUNT, 3), InvalidRecord),
        ("no records", counted(0), InvalidRecord),
        ("count too low", counted(1), InvalidRecord),
        ("count too high", counted(3), InvalidRecord),
        ("count of two billion", counted(2_000_000_000), InvalidRecord),
        ("compressed count too low", counted(1).compressed(Codec::Lz4), InvalidRecord),
        ("control batch", two().with(ATTRIBUTES, 0x20), InvalidRecord),
        ("producer without a sequence", two().by(5, 0, -1), InvalidRecord),
        ("far future", Batch::at(&[now_ms() + 86_400_000]), InvalidTimestamp),
        ("above max.message.bytes", Batch::of(vec![0; 1_100_000]), MessageTooLarge),
    ];
    let got = cases.each_ref().map(|(what, batch, _)| (*what, partition.refusal(batch)));
    assert_eq!(got, cases.map(|(what, _, error)| (what, error.code())));
    assert_eq!(partition.append(&two()), 0);
}

#[test]
fn a_payload_that_does_not_decompress_is_refused() {
    let server = Server::start();
    let mut partition = server.partition();
    for codec in Codec::ALL {
        let whole = Batch::of(noise(1, 1000)).compressed(codec);
        let payload = &whole.0[HEADER_BYTES..];
        for broken in [&payload[..payload.len() / 2], &noise(2, 100)] {
            assert_ne!(partition.refusal(&whole.clone().with_payload(codec, broken)), OK, "{codec:?}");
        }
    }
    assert_eq!(partition.end_offset(), 0);
}

#[test]
fn zstd_needs_produce_v7() {
    let server = Server::start();
    let mut partition = server.partition();
    let request = partition.produce_request(&Batch::of("z").compressed(Codec::Zstd));
    for (version, error) in [(6, UnsupportedCompressionType.code()), (7, OK)] {
        let reply = partition.connection.call(version, &request);
        assert_eq!(reply.responses[0].partition_responses[0].error_code, error);
    }
}

#[test]
fn a_topic_may_raise_its_limit_on_batch_size() {
    let server = Server::start();
    let mut partition = server.topic(1, &[("max.message.bytes", "5000000")]).partition(0);
    let large = Batch::of(noise(1, 4_900_000));
    assert_eq!(partition.append(&large), 0);
    assert_eq!(partition.refusal(&Batch::of(noise(2, 5_000_000))), MessageTooLarge.code());
    assert_eq!(partition.contents(), [large]);
}

#[test]
fn a_missing_max_timestamp_is_filled_in() {
    let server = Server::start();
    for codec in Codec::ALL {
        let mut partition = server.partition();
        let right = Batch::at(&[1000, 3000, 2000]).compressed(codec);
        partition.append(&right.clone().with(MAX_TIMESTAMP, -1));
        assert_eq!(partition.contents(), [right], "{codec:?}");
        assert_eq!(partition.look_up(MAX_TIME), (1, 3000), "{codec:?}");
    }
}

#[test]
fn a_time_lookup_looks_inside_batches() {
    let server = Server::start();
    for codec in Codec::ALL {
        let mut partition = server.partition();
        partition.append(&Batch::at(&[100, 200, 300]).compressed(codec));
        let found = [0, 100, 150, 300, 301].map(|time_ms| partition.look_up(time_ms));
        assert_eq!(found, [(0, 100), (0, 100), (1, 200), (2, 300), (-1, -1)], "{codec:?}");
    }
}

#[test]
fn a_time_lookup_finds_the_first_match_among_unordered_times_in_several_segments() {
    let server = Server::start();
    let mut partition = server.topic(1, &[("segment.bytes", "1048576")]).partition(0);
    let (mut random, start_ms) = (fastrand::Rng::with_seed(1), now_ms() - 100_000);
    let times: Vec<i64> = (0..600).map(|n| start_ms + 10 * n + random.i64(0..500)).collect();
    let value = noise(1, 6000);
    for chunk in times.chunks(3) {
        partition.append(&Batch::new(&chunk.iter().map(|&time| (time, &value[..])).collect::<Vec<_>>()));
    }
    for query in (start_ms..start_ms + 6600).step_by(37) {
        let first = (0..).zip(times.iter().copied()).find(|&(_, time)| time >= query);
        assert_eq!(partition.look_up(query), first.unwrap_or((-1, -1)));
    }
    let latest = *times.iter().max().unwrap();
    assert_eq!(partition.look_up(MAX_TIME), partition.look_up(latest));
}

#[test]
fn earliest_and_latest_bound_the_log() {
    let server = Server::start();
    let mut partition = server.partition();
    let queries = [EARLIEST, LATEST, MAX_TIME, 0];
    assert_eq!(queries.map(|query| partition.look_up(query)), [(0, -1), (0, -1), (-1, -1), (-1, -1)]);
    partition.append(&Batch::at(&[5, 6]));
    assert_eq!(queries.map(|query| partition.look_up(query)), [(0, -1), (2, -1), (1, 6), (0, 5)]);
}

#[test]
fn log_append_time_replaces_the_producers_times() {
    let server = Server::start();
    assert_eq!(server.partition().produce(&Batch::of("create time")).log_append_time_ms, -1);
    for codec in [Codec::None, Codec::Gzip] {
        let mut partition = server.topic(1, &[("message.timestamp.type", "LogAppendTime")]).partition(0);
        let before_ms = now_ms();
        let batch = Batch::at(&[100, before_ms + 86_400_000]).compressed(codec);
        let time_ms = partition.produce(&batch).log_append_time_ms;
        assert!((before_ms..=now_ms()).contains(&time_ms), "{time_ms}");
        let stamped = batch.with_fields(&[(ATTRIBUTES, codec.id() | 8), (MAX_TIMESTAMP, time_ms)]);
        assert_eq!(partition.contents(), [stamped]);
        assert_eq!([partition.look_up(200), partition.look_up(time_ms + 1)], [(0, time_ms), (-1, -1)]);
    }
}
