//! Fetch: limits, long polls and incremental sessions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{FetchSessionIdNotFound, InvalidFetchSessionEpoch, OffsetOutOfRange};
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::wire::batch::{BASE_OFFSET, Batch, noise};
use crate::wire::{Connection, FETCH, OK, Server, Topic, name};

const LONG_WAIT_MS: i32 = 30_000;

/// The base offsets of the batches that a reply holds for each partition that it names.
fn offsets(reply: &FetchResponse) -> BTreeMap<i32, Vec<i64>> {
    assert_eq!(reply.error_code, OK);
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    let entries = partitions.map(|partition| {
        assert_eq!(partition.error_code, OK);
        let batches = Batch::split(partition.records.as_ref().unwrap());
        (partition.partition_index, batches.iter().map(|batch| batch.get(BASE_OFFSET)).collect())
    });
    entries.collect()
}

struct Session {
    connection: Connection,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    /// Opens a session on partitions at offset 0, and gives the first reply.
    fn open(topic: &Topic, version: i16, partitions: &[i32], max_bytes: i32) -> (Session, FetchResponse) {
        let mut session = Session { connection: topic.partition(0).connection, version, id: 0, epoch: 0 };
        let positions: Vec<_> = partitions.iter().map(|&index| (index, 0)).collect();
        let reply = session.call(topic.fetch_request(&positions).with_max_bytes(max_bytes));
        session.id = reply.session_id;
        assert_ne!(session.id, 0);
        (session, reply)
    }

    fn send(&mut self, request: FetchRequest) {
        self.connection.send(self.version, &request.with_session_id(self.id).with_session_epoch(self.epoch));
        self.epoch += 1;
    }

    fn call(&mut self, request: FetchRequest) -> FetchResponse {
        self.send(request);
        self.connection.receive::<FetchRequest>(self.version)
    }
}

#[test]
fn a_fetch_inside_a_batch_returns_the_whole_batch() {
    let server = Server::start();
    let mut partition = server.partition();
    let second = Batch::at(&[4, 5, 6]);
    partition.append(&Batch::at(&[1, 2, 3]));
    partition.append(&second);
    for offset in 3..6 {
        let reply = partition.fetch(offset);
        assert_eq!((reply.log_start_offset, reply.last_stable_offset, reply.high_watermark), (0, 6, 6));
        assert_eq!(reply.preferred_read_replica, -1);
        let batch = Batch(reply.records.unwrap().into());
        assert_eq!((batch.get(BASE_OFFSET), batch.unstamped()), (3, second.clone()));
    }
}

#[test]
fn records_are_empty_and_never_null_at_the_end_and_beside_an_error() {
    let server = Server::start();
    let mut partition = server.partition();
    partition.append(&Batch::of("only"));
    for (offset, error) in [(1, OK), (2, OffsetOutOfRange.code()), (-1, OffsetOutOfRange.code())] {
        let reply = partition.fetch(offset);
        assert_eq!((reply.error_code, reply.records.as_deref()), (error, Some(&[][..])), "offset {offset}");
    }
}

#[test]
fn read_committed_sees_plain_records() {
    let server = Server::start();
    let mut partition = server.partition();
    partition.append(&Batch::of("plain"));
    let reply = partition.connection.call(FETCH, &partition.fetch_request(0).with_isolation_level(1));
    assert_eq!(offsets(&reply)[&0], [0]);
    assert_eq!(reply.responses[0].partitions[0].aborted_transactions, Some(Vec::new()));
}

#[test]
fn only_the_first_batch_of_a_reply_may_exceed_the_limits() {
    let server = Server::start();
    let topic = server.topic(4, &[]);
    let (a, b) = (topic.neighbours()[0], topic.neighbours()[1]);
    for index in [a, a, a, b] {
        topic.partition(index).append(&Batch::of(noise(1, 1000)));
    }
    let fetch = |reply_bytes, partition_bytes| {
        let mut request = topic.fetch_request(&[(a, 0), (b, 0)]).with_max_bytes(reply_bytes);
        request.topics[0].partitions.iter_mut().for_each(|p| p.partition_max_bytes = partition_bytes);
        Vec::from_iter(offsets(&topic.partition(a).connection.call(FETCH, &request)).into_values())
    };
    assert_eq!(fetch(1, 10_000), [vec![0], vec![]]);
    assert_eq!(fetch(10_000, 1), [vec![0], vec![]]);
    assert_eq!(fetch(10_000, 2500), [vec![0, 1], vec![0]]);
    assert_eq!(fetch(2500, 10_000), [vec![0, 1], vec![]]);
}

#[test]
fn a_long_poll_with_no_data_lasts_its_whole_wait() {
    let server = Server::start();
    let mut partition = server.partition();
    let start = Instant::now();
    let request = partition.fetch_request(0).with_min_bytes(1).with_max_wait_ms(300);
    assert_eq!(offsets(&partition.connection.call(FETCH, &request))[&0], [0; 0]);
    // Kafka's timer counts whole milliseconds.
    assert!(start.elapsed() >= Duration::from_millis(298));
}

#[test]
fn a_produce_wakes_every_waiting_fetch() {
    let server = Server::start();
    let mut writer = server.partition();
    let waiting = writer.fetch_request(0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let mut readers: Vec<_> = (0..20).map(|_| writer.topic.partition(0).connection).collect();
    readers.iter_mut().for_each(|reader| reader.send(FETCH, &waiting));
    let start = Instant::now();
    // A reader that has gone is no obstacle.
    readers.truncate(15);
    writer.append(&Batch::of("wake"));
    for reader in &mut readers {
        assert_eq!(offsets(&reader.receive::<FetchRequest>(FETCH))[&0], [0]);
    }
    assert!(start.elapsed().as_millis() < LONG_WAIT_MS as u128 - 1000, "the fetches ran into their timeout");
}

#[test]
fn a_fetch_waits_for_min_bytes_over_all_its_partitions() {
    let server = Server::start();
    let topic = server.topic(4, &[]);
    let (a, b) = (topic.neighbours()[0], topic.neighbours()[1]);
    let mut reader = topic.partition(a).connection;
    let request = topic.fetch_request(&[(a, 0), (b, 0)]).with_min_bytes(3000).with_max_wait_ms(LONG_WAIT_MS);
    reader.send(FETCH, &request);
    for index in [a, b, a] {
        topic.partition(index).append(&Batch::of(noise(1, 1000)));
    }
    assert_eq!(offsets(&reader.receive::<FetchRequest>(FETCH)), [(a, vec![0, 1]), (b, vec![0])].into());
}

#[test]
fn a_fetch_short_of_min_bytes_returns_what_there_is_after_its_wait() {
    let server = Server::start();
    let mut partition = server.partition();
    partition.append(&Batch::of("little"));
    let request = partition.fetch_request(0).with_min_bytes(10_000).with_max_wait_ms(100);
    assert_eq!(offsets(&partition.connection.call(FETCH, &request))[&0], [0]);
}

#[test]
fn deleting_a_topic_fails_the_fetch_that_waits_on_it() {
    let server = Server::start();
    let mut partition = server.partition();
    let start = Instant::now();
    let request = partition.fetch_request(0).with_min_bytes(1).with_max_wait_ms(LONG_WAIT_MS);
    partition.connection.send(FETCH, &request);
    partition.topic.delete();
    assert_ne!(partition.fetched().error_code, OK);
    assert!(start.elapsed().as_millis() < LONG_WAIT_MS as u128, "the fetch ran into its timeout");
}

#[test]
fn a_session_reports_only_the_partitions_that_changed() {
    let server = Server::start();
    for version in [7, 12, 13, 17] {
        let topic = server.topic(6, &[]);
        let [a, b, c] = topic.neighbours()[..3] else { unreachable!() };
        let (mut session, first) = Session::open(&topic, version, &[a, b], i32::MAX);
        assert_eq!(offsets(&first), [(a, vec![]), (b, vec![])].into());
        assert_eq!(offsets(&session.call(topic.fetch_request(&[]))), [].into());

        session.send(topic.fetch_request(&[]).with_min_bytes(1).with_max_wait_ms(LONG_WAIT_MS));
        topic.partition(b).append(&Batch::of("news"));
        assert_eq!(offsets(&session.connection.receive::<FetchRequest>(version)), [(b, vec![0])].into());
        // The position moves only when the client says so.
        assert_eq!(offsets(&session.call(topic.fetch_request(&[]))), [(b, vec![0])].into());
        assert_eq!(offsets(&session.call(topic.fetch_request(&[(b, 1)]))), [].into());

        topic.partition(a).append(&Batch::of("forgotten"));
        topic.partition(c).append(&Batch::of("added"));
        let forgotten = ForgottenTopic::default().with_topic(name(&topic.name)).with_topic_id(topic.id);
        let swap = topic
            .fetch_request(&[(c, 0)])
            .with_forgotten_topics_data(vec![forgotten.with_partitions(vec![a])]);
        assert_eq!(offsets(&session.call(swap)), [(c, vec![0])].into());
    }
}

#[test]
fn a_wrong_session_epoch_or_a_closed_session_is_an_error() {
    let server = Server::start();
    let topic = server.topic(1, &[]);
    let (mut session, _) = Session::open(&topic, FETCH, &[0], i32::MAX);
    session.epoch = 5;
    assert_eq!(session.call(topic.fetch_request(&[])).error_code, InvalidFetchSessionEpoch.code());
    session.epoch = -1;
    let closing = session.call(topic.fetch_request(&[(0, 0)]));
    assert_eq!((closing.session_id, offsets(&closing)), (0, [(0, vec![])].into()));
    session.epoch = 1;
    assert_eq!(session.call(topic.fetch_request(&[])).error_code, FetchSessionIdNotFound.code());
}

#[test]
fn no_backlogged_partition_starves_when_a_reply_has_room_for_one_batch() {
    let server = Server::start();
    let topic = server.topic(8, &[]);
    let partitions = topic.neighbours();
    for &index in &partitions {
        let mut partition = topic.partition(index);
        (0..10).for_each(|n| assert_eq!(partition.append(&Batch::of(noise(1, 1000))), n));
    }
    let (mut session, mut reply) = Session::open(&topic, FETCH, &partitions, 1500);
    let mut positions = BTreeMap::new();
    for _ in 0..3 * partitions.len() {
        let served: Vec<_> = offsets(&reply).into_iter().filter(|(_, batches)| !batches.is_empty()).collect();
        let [(index, batches)] = &served[..] else { panic!("not one partition: {served:?}") };
        positions.insert(*index, batches[0] + 1);
        reply = session.call(topic.fetch_request(&[(*index, batches[0] + 1)]).with_max_bytes(1500));
    }
    assert!(partitions.iter().all(|index| positions.get(index) >= Some(&2)), "{positions:?}");
}
