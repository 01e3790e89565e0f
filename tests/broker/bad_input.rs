//! Whatever one client sends or fails to read, the others go on and memory stays within its budget.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRecord, MessageTooLarge};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::common::broker::{Broker, MEMORY_BYTES};
use crate::common::wait_until;
use crate::wire::batch::{Batch, Codec, noise, record_prefix};
use crate::wire::{
    Connection, FETCH, OK, PRODUCE, Partition, Topic, creatable, frame, header, name, request_bytes,
};

/// A broker, and a well-behaved client of the shard that the test mistreats.
struct Scene {
    broker: Broker,
    topic: Topic,
    bystander: Partition,
}

impl Scene {
    fn new(settings: &[&str]) -> Scene {
        let broker = Broker::start(settings);
        let topic = Topic::create(&broker.address(), "t", 4, &[]);
        let bystander = topic.partition(topic.neighbours()[1]);
        Scene { broker, topic, bystander }
    }

    fn connect(&self) -> Connection {
        self.topic.partition(0).connection
    }

    /// Sends as much as the broker takes before it closes the connection or stops reading.
    fn push(&self, bytes: &[u8]) -> Connection {
        let mut connection = self.connect();
        connection.stream.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
        let _ = connection.stream.write_all(bytes);
        connection
    }

    #[track_caller]
    fn check_health(&mut self) {
        for size in [10, 900_000] {
            let batch = Batch::of(noise(1, size));
            let offset = self.bystander.append(&batch);
            assert_eq!(self.bystander.read_from(offset).remove(0).unstamped(), batch);
        }
        assert_eq!(self.connect().call(0, &ApiVersionsRequest::default()).error_code, OK);
        let peak = self.broker.peak_rss_bytes();
        assert!(peak <= MEMORY_BYTES + MEMORY_BYTES / 10, "resident memory reached {} MiB", peak >> 20);
    }
}

#[test]
fn a_malformed_frame_closes_its_connection_only() {
    let mut scene = Scene::new(&[]);
    let huge = i32::MAX.to_be_bytes();
    let cases = [
        ("empty frame", frame(&[])),
        ("negative length", vec![0xff; 8]),
        ("length of 2 GiB", huge.to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", vec![0x16, 3, 1, 2, 0, 1, 0, 1]),
        ("short header", frame(&[&[0, 3, 0]])),
        ("client id past the end", frame(&[&[0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff]])),
        ("unknown API", frame(&[&header(9999, 0)])),
        ("negative API", frame(&[&header(-1, 0)])),
        ("unknown version", frame(&[&header(3, 99), &[0; 9]])),
        ("negative version", frame(&[&header(3, -1), &[0; 9]])),
        ("no body", frame(&[&header(3, 1)])),
        ("Metadata count", frame(&[&header(3, 1), &huge])),
        ("Metadata compact count", frame(&[&header(3, 12), &[0, 0xff, 0xff, 0xff, 0xff, 7]])),
        ("endless varint", frame(&[&header(3, 12), &[0xff; 30]])),
        ("CreateTopics count", frame(&[&header(19, 2), &huge])),
        ("Fetch count", frame(&[&header(1, 4), &[0; 17], &huge])),
        ("Produce count", frame(&[&header(0, 3), &[0xff, 0xff, 0, 1, 0, 0, 0, 0], &huge])),
        (
            "Produce nested count",
            frame(&[&header(0, 3), &[0xff, 0xff, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, b't'], &huge]),
        ),
    ];
    for (what, bytes) in cases {
        assert!(scene.push(&bytes).closes_without_reply(), "{what}");
    }
    scene.check_health();
}

#[test]
fn requests_with_random_damage_never_stop_the_broker() {
    let mut scene = Scene::new(&["auto.create.topics.enable=false"]);
    let partition = scene.topic.partition(0);
    let batch = Batch::at(&[1, 2]).by(1, 0, 0);
    let named = MetadataRequestTopic::default().with_name(Some(name("t")));
    let metadata = MetadataRequest::default().with_topics(Some(vec![named]));
    let create = CreateTopicsRequest::default().with_topics(vec![creatable("t", 1, &[("segment.ms", "9")])]);
    let valid = [
        [3, 9, 13].map(|version| request_bytes(version, 1, &partition.produce_request(&batch))),
        [4, 12, 17].map(|version| request_bytes(version, 1, &partition.fetch_request(0))),
        [1, 4, 7].map(|version| request_bytes(version, 1, &partition.list_offsets_request(1))),
        [0, 8, 12].map(|version| request_bytes(version, 1, &metadata)),
        [2, 5, 7].map(|version| request_bytes(version, 1, &create.clone().with_validate_only(true))),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for request in valid.iter().flatten().cycle().take(3000) {
        let mut payload = request[4..].to_vec();
        let at = random.usize(2..payload.len());
        match random.u8(..4) {
            0 => payload.truncate(at),
            1 => payload[at] = random.u8(..),
            2 => payload[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            _ => payload[at..].iter_mut().zip([0x7f, 0xff, 0xff, 0xff]).for_each(|(byte, new)| *byte = new),
        }
        let mut connection = scene.push(&frame(&[&payload]));
        let _ = connection.stream.shutdown(Shutdown::Write);
        // A reply, a close or a long poll: all are fine, once the broker has had the request.
        connection.stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let _ = connection.stream.read(&mut [0]);
    }
    scene.check_health();
}

#[test]
fn a_request_above_the_size_limit_closes_its_connection() {
    let mut scene = Scene::new(&["socket.request.max.bytes=1000000"]);
    let request = scene.topic.produce_request(&[(0, &Batch::of(vec![0; 1_000_000]))]);
    assert!(scene.push(&request_bytes(PRODUCE, 1, &request)).closes_without_reply());
    assert_eq!(scene.topic.partition(0).end_offset(), 0);
    scene.check_health();
}

#[test]
fn a_request_within_the_size_limit_but_too_large_for_memory_closes_its_connection() {
    let mut scene = Scene::new(&[]);
    assert!(scene.push(&frame(&[&header(0, 3), &vec![0; 90 << 20]])).closes_without_reply());
    scene.check_health();
}

#[test]
fn requests_of_very_many_tiny_elements_stay_within_memory() {
    let mut scene = Scene::new(&["auto.create.topics.enable=false"]);
    let empty = Batch(Vec::new());
    for count in [5_000, 50_000, 400_000] {
        let names = (0..count).map(|n| MetadataRequestTopic::default().with_name(Some(name(&n.to_string()))));
        let described = describe_configs_request::DescribeConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name("t".into())
            .with_configuration_keys(None);
        let describe = DescribeConfigsRequest::default().with_resources(vec![described; count as usize]);
        let requests = [
            request_bytes(12, 1, &MetadataRequest::default().with_topics(Some(names.collect()))),
            request_bytes(4, 1, &describe.with_include_documentation(true).with_include_synonyms(true)),
            request_bytes(4, 1, &scene.topic.fetch_request(&Vec::from_iter((0..count).map(|n| (n, 0))))),
            request_bytes(
                9,
                1,
                &scene.topic.produce_request(&Vec::from_iter((0..count).map(|n| (n, &empty)))),
            ),
        ];
        for request in requests {
            println!("API {} with {count} elements", request[5]);
            let mut connection = scene.connect();
            let _ = connection.stream.write_all(&request).and_then(|()| connection.read_frame());
            scene.check_health();
        }
    }
}

/// A valid record of so many MiB of zeros, made of compressed pieces that the codec lets one join.
fn bomb(codec: Codec, mebibytes: usize) -> Batch {
    let zeros = codec.compress(&vec![0; 1 << 20]).repeat(mebibytes);
    let prefix = codec.compress(&record_prefix(0, 0, mebibytes << 20));
    Batch::of("").with_payload(codec, &[prefix, zeros, codec.compress(&[0])].concat())
}

#[test]
fn a_compression_bomb_is_refused() {
    let mut scene = Scene::new(&["message.max.bytes=8000000"]);
    let claims_4_gib = [0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    let xerial = [Codec::XerialSnappy.compress(&[]), frame(&[&claims_4_gib])].concat();
    let zstd_window_of_2_gib = [0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 1, 0, 0];
    let zeros = Batch::of(vec![0; 150 << 20]);
    let bombs = [
        (bomb(Codec::Gzip, 2000), MessageTooLarge),
        (bomb(Codec::Zstd, 2000), MessageTooLarge),
        (zeros.clone().compressed(Codec::Lz4), MessageTooLarge),
        (zeros.clone().compressed(Codec::RawSnappy), MessageTooLarge),
        (zeros.compressed(Codec::XerialSnappy), MessageTooLarge),
        (Batch::of("").with_payload(Codec::RawSnappy, &claims_4_gib), InvalidRecord),
        (Batch::of("").with_payload(Codec::XerialSnappy, &xerial), InvalidRecord),
        (Batch::of("").with_payload(Codec::Zstd, &zstd_window_of_2_gib), InvalidRecord),
    ];
    let mut partition = scene.topic.partition(0);
    for (bomb, error) in &bombs {
        assert_eq!(partition.refusal(bomb), error.code(), "{bomb:?}");
        scene.check_health();
    }
    assert_eq!(partition.end_offset(), 0);
}

#[test]
fn clients_that_never_read_their_fetches_starve_nobody() {
    let mut scene = Scene::new(&[]);
    let mut partition = scene.topic.partition(0);
    // More than the cache holds, so that replies come from both the disk and memory.
    (0..80).for_each(|n| assert_eq!(partition.append(&Batch::of(noise(1, 1_000_000))), n));
    let fetches = |first: i64| {
        let request = |n: i64| {
            let mut request = partition.fetch_request((first + 8 * n) % 80);
            request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
            request_bytes(FETCH, 1, &request)
        };
        (0..50).flat_map(request).collect::<Vec<u8>>()
    };
    let _deaf: Vec<Connection> = (0..40).map(|n| scene.push(&fetches(2 * n))).collect();
    (0..5).for_each(|_| scene.check_health());
}

#[test]
fn clients_that_never_read_their_small_replies_starve_nobody() {
    let mut scene = Scene::new(&[]);
    Topic::create(&scene.broker.address(), "wide", 300, &[]);
    let metadata = request_bytes(12, 1, &MetadataRequest::default().with_topics(None));
    let produce = request_bytes(PRODUCE, 1, &scene.topic.produce_request(&[(0, &Batch::of("x"))]));
    let floods = [metadata.repeat(50_000), produce.repeat(50_000)];
    let _deaf: Vec<Connection> = floods.iter().cycle().take(10).map(|flood| scene.push(flood)).collect();
    (0..5).for_each(|_| scene.check_health());
}

#[test]
fn clients_that_send_half_a_frame_and_wait_starve_nobody() {
    let mut scene = Scene::new(&[]);
    let whole = frame(&[&header(0, 3), &vec![0; 6 << 20]]);
    let parts = [&whole[..2], &whole[..4], &whole[..100], &whole[..5 << 20]];
    let _stalled: Vec<Connection> = parts.iter().cycle().take(160).map(|part| scene.push(part)).collect();
    (0..5).for_each(|_| scene.check_health());
}

#[test]
fn many_fast_producers_are_slowed_and_not_dropped() {
    let mut scene = Scene::new(&[]);
    let request = scene.topic.produce_request(&[(0, &Batch::of(noise(1, 1_000_000)))]);
    std::thread::scope(|scope| {
        for mut partition in (0..40).map(|_| scene.topic.partition(0)) {
            let request = &request;
            scope.spawn(move || {
                (0..6).for_each(|_| partition.connection.send(PRODUCE, request));
                (0..6).for_each(|_| assert_eq!(partition.produced().error_code, OK));
            });
        }
    });
    assert_eq!(scene.topic.partition(0).end_offset(), 240);
    scene.check_health();
}

#[test]
fn an_idle_connection_is_closed() {
    let broker = Broker::start(&["connections.max.idle.ms=1000"]);
    let [mut silent, mut half] = [(); 2].map(|()| Connection::open(&broker.address()));
    half.stream.write_all(&[0, 0, 0, 50, 0]).unwrap();
    assert!(silent.closes_without_reply() && half.closes_without_reply());
}

#[test]
fn thousands_of_busy_partitions_stay_within_memory_and_survive_a_crash() {
    let mut scene = Scene::new(&[]);
    let request = CreateTopicsRequest::default().with_topics(vec![creatable("wide", 2000, &[])]);
    assert_eq!(scene.connect().call(7, &request).topics[0].error_code, OK);
    let wide = Topic::find(&scene.broker.address(), "wide");
    let (mut writer, batch) = (wide.partition(0), Batch::of(noise(1, 10_000)));
    let indexes = wide.neighbours();
    for some in indexes.chunks(100).cycle().take(100) {
        let request = wide.produce_request(&Vec::from_iter(some.iter().map(|&index| (index, &batch))));
        let reply = writer.connection.call(PRODUCE, &request).responses.remove(0);
        assert!(reply.partition_responses.iter().all(|partition| partition.error_code == OK));
    }
    scene.check_health();

    scene.broker.kill();
    scene.broker.restart(&[]);
    let mut reader = wide.partition(0);
    for index in indexes {
        reader.index = index;
        assert_eq!(reader.contents(), vec![batch.clone(); 10]);
    }
    scene.bystander = scene.topic.partition(scene.bystander.index);
    scene.check_health();
}

#[test]
fn connections_beyond_the_limit_are_served_once_others_leave() {
    let mut scene = Scene::new(&["max.connections=20"]);
    let crowd: Vec<Connection> = (0..100).map(|_| scene.connect()).collect();
    scene.bystander.append(&Batch::of("still served"));
    drop(crowd);
    let request = ApiVersionsRequest::default();
    wait_until("a new connection to be served", || {
        let mut connection = scene.connect();
        connection.try_send(0, &request).and_then(|()| connection.read_frame()).is_ok()
    });
}

#[test]
fn a_fetch_cannot_multiply_a_long_topic_name_by_its_partitions() {
    let broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let mut request = topic.fetch_request(&(0..200_000).map(|index| (index, 0)).collect::<Vec<_>>());
    request.topics[0].topic = crate::wire::name(&"t".repeat(32_000));
    let mut connection = Connection::open(&broker.address());
    connection.send(4, &request);
    assert!(connection.closes_without_reply());
    assert!(broker.log().contains("a topic name of more than 249 bytes"));
}
