//! Under a load that stays the same, the broker's memory and descriptors do too.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;

use super::{accepted, create};
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::batch::Batch;
use crate::wire::{Connection, FETCH, OK, PRODUCE, Partition, Topic, creatable, request_bytes};

/// For the allocator's spare pages.
const SLACK_PERCENT: u64 = 5;
/// For files that are open for a moment.
const SLACK_DESCRIPTORS: u64 = 32;

/// Runs the rounds, at most one in each `pace`, and samples after each. The first third fills the caches, and
/// the highest figures of the last third are held to those of the second.
#[track_caller]
fn holds_steady(broker: &Broker, rounds: usize, pace: Duration, mut work: impl FnMut(usize)) {
    let began = Instant::now();
    let samples = Vec::from_iter((0..rounds).map(|round| {
        let end = Instant::now() + pace;
        work(round);
        std::thread::sleep(end.saturating_duration_since(Instant::now()));
        [broker.rss_bytes() >> 10, broker.descriptors()]
    }));
    let [memory, descriptors] = [0, 1].map(|figure| {
        let highest = |third: &[[u64; 2]]| third.iter().map(|sample| sample[figure]).max().unwrap();
        Vec::from_iter(samples.chunks(rounds / 3).map(highest))
    });
    println!(
        "{rounds} rounds in {:.0?}, by thirds: {memory:?} KiB, {descriptors:?} descriptors",
        began.elapsed()
    );
    assert!(memory[2] <= memory[1] + memory[1] * SLACK_PERCENT / 100, "memory grows: {samples:?}");
    assert!(descriptors[2] <= descriptors[1] + SLACK_DESCRIPTORS, "descriptors grow: {samples:?}");
}

/// Each writes a record and reads it back. All write at once.
fn write_and_read(clients: &mut [Partition]) {
    let batch = Batch::of([0; 100]);
    clients.iter_mut().for_each(|it| it.connection.send(PRODUCE, &it.produce_request(&batch)));
    for client in clients.iter_mut() {
        let written = client.produced();
        assert_eq!(written.error_code, OK);
        let mut request = client.fetch_request(written.base_offset);
        request.topics[0].partitions[0].partition_max_bytes = 1;
        client.connection.send(FETCH, &request);
    }
    for client in clients {
        assert_eq!(Batch::split(&client.fetched().records.unwrap()).remove(0).unstamped(), batch);
    }
}

#[test]
#[ignore = "for tests/limits/run"]
fn ten_thousand_connections_work_while_waves_of_others_come_and_go() {
    let broker = Broker::start(&["memory=512M"]);
    let topic = Topic::create(&broker.address(), "t", 8, &[]);
    let connect = |count: i32| Vec::from_iter((0..count).map(|n| topic.partition(n % 8)));
    let idle = broker.descriptors() + SLACK_DESCRIPTORS;
    let mut staying = connect(10_000);
    holds_steady(&broker, 150, Duration::from_secs(4), |_| {
        write_and_read(&mut staying);
        let mut wave = connect(2000);
        write_and_read(&mut wave);
        // They leave idle, with a reply unread, in the middle of a request, or while a Fetch waits.
        for (n, mut client) in wave.into_iter().enumerate() {
            let waiting = client.fetch_request(0).with_min_bytes(i32::MAX).with_max_wait_ms(500);
            let last = match n % 4 {
                0 => Vec::new(),
                1 => request_bytes(0, 1, &ApiVersionsRequest::default()),
                2 => vec![0, 0, 1, 0, 0],
                _ => request_bytes(FETCH, 1, &waiting),
            };
            client.connection.write_all(&last).unwrap();
        }
        wait_until("the wave to be gone", || broker.descriptors() < idle + 10_000);
    });
    drop(staying);
    wait_until("all to be gone", || broker.descriptors() < idle);
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_hundred_thousand_partitions_are_written_to_while_their_topics_come_and_go() {
    let broker = Broker::start(&["memory=1G"]);
    let create = |n: usize| {
        accepted(create(&broker, [creatable(&n.to_string(), 1000, &[])]));
        Topic::find(&broker.address(), &n.to_string())
    };
    let mut topics = Vec::from_iter((0..100).map(create));
    let (batch, mut written) = (Batch::of([0; 100]), [0; 100]);
    holds_steady(&broker, 45, Duration::from_secs(30), |round| {
        for n in round * 10 % 100..round * 10 % 100 + 10 {
            topics[n].delete();
            (topics[n], written[n]) = (create(n), 0);
        }
        for (topic, written) in topics.iter().zip(&mut written) {
            let mut by_shard = BTreeMap::<&str, Vec<_>>::new();
            for (index, leader) in (0..).zip(&topic.leaders) {
                by_shard.entry(&leader.address).or_default().push((index, &batch));
            }
            for (address, batches) in by_shard {
                let request = topic.produce_request(&batches);
                for reply in
                    &Connection::open(address).call(PRODUCE, &request).responses[0].partition_responses
                {
                    assert_eq!((reply.error_code, reply.base_offset), (OK, *written));
                }
            }
            *written += 1;
        }
    });
    for (topic, written) in topics.iter().zip(written) {
        assert_eq!(topic.partition(999).contents(), vec![batch.clone(); written as usize]);
    }
}
