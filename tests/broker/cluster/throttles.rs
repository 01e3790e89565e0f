//! The four replication throttles.

use std::time::{Duration, Instant};

use super::*;
use crate::wire::admin::Resource;

/// With `fill_for_a_move`, a move takes twenty seconds, so a busy machine may stall it for five.
pub(super) const BYTES_PER_SECOND: u64 = 250_000;
pub(super) const PARTITIONS: i32 = 6;

/// Gives the size of what it wrote.
pub(super) fn fill_for_a_move(topic: &Topic) -> usize {
    let batches = (0..PARTITIONS).flat_map(|index| fill(&mut topic.partition(index), 52));
    batches.map(|batch| batch.0.len()).sum()
}

#[track_caller]
pub(super) fn assert_rate(what: &str, moved_bytes: usize, took: Duration) {
    let share = moved_bytes as f64 / took.as_secs_f64() / BYTES_PER_SECOND as f64;
    println!("{what}: {share:.2} of the rate");
    assert!(
        (0.8..=1.2).contains(&share),
        "{what}: {moved_bytes} bytes in {took:?} are {share:.2} of the rate"
    );
}

/// `side` is `leader` or `follower`.
pub(super) fn throttle(cluster: &Cluster, side: &str, broker: i32, topic: &str, bytes_per_second: u64) {
    let rate = bytes_per_second.to_string();
    cluster.set(Resource::Broker(broker), &format!("{side}.replication.throttled.rate"), &rate);
    cluster.set(Resource::Topic(topic), &format!("{side}.replication.throttled.replicas"), "*");
}

fn move_at_the_rate(side: &str, throttled_broker: i32, shards: &str) {
    let cluster = steady(2, &[shards]);
    let size_bytes = fill_for_a_move(&cluster.create("t", &[&[1][..]; PARTITIONS as usize], &[]));
    throttle(&cluster, side, throttled_broker, "t", BYTES_PER_SECOND);
    let start = Instant::now();
    (0..PARTITIONS).for_each(|index| cluster.reassign("t", index, &[2]));
    wait_until("the end of the move", || cluster.moves("t").is_empty());
    assert_rate(&format!("{side}, {shards}"), size_bytes, start.elapsed());
    assert_eq!(cluster.size_bytes(2, "t"), size_bytes as i64);
}

#[test]
fn a_move_runs_within_a_fifth_of_either_sides_rate_with_one_shard_and_with_several() {
    // Side by side, since each mostly waits.
    std::thread::scope(|scope| {
        for (side, broker) in [("leader", 1), ("follower", 2)] {
            for shards in ["shards=1", "shards=3"] {
                scope.spawn(move || move_at_the_rate(side, broker, shards));
            }
        }
    });
}

#[test]
fn in_sync_and_unlisted_replicas_are_never_throttled_and_a_new_rate_takes_effect_at_once() {
    // At this rate, each of the writes below would take half an hour to copy.
    const CRAWL: u64 = 1000;
    let cluster = steady(3, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]).partition(0);
    fill(&mut leader, 120);
    for (side, broker) in [("leader", 1), ("follower", 2), ("follower", 3)] {
        throttle(&cluster, side, broker, "t", CRAWL);
    }
    cluster.reassign("t", 0, &[1, 2, 3]);
    fill(&mut leader, 120);
    assert_eq!(cluster.placements("t")[0].isr, [1, 2]);

    let listed = [
        ("leader.replication.throttled.replicas", "0:1"),
        ("follower.replication.throttled.replicas", "0:3"),
    ];
    fill(&mut cluster.create("other", &[&[1], &[1]], &listed).partition(1), 120);
    cluster.relocate("other", 1, &[3]);
    assert_eq!(cluster.moves("t").len(), 1);

    throttle(&cluster, "leader", 1, "t", 1 << 30);
    throttle(&cluster, "follower", 3, "t", 1 << 30);
    cluster.wait_for_isr("t", 0, &[1, 2, 3]);
}
