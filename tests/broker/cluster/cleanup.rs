//! DeleteRecords, retention and compaction across replicas.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::records::RecordBatchDecoder;

use super::*;
use crate::retention::{COMPACTED, EAGER, content, delete_before, keyed, served};
use crate::wire::EARLIEST;
use crate::wire::admin::Resource;
use crate::wire::batch::now_ms;

const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

fn put(partition: &mut Partition, key: &str, value: Option<&str>) {
    partition.append(&keyed(&[content(key, value, &[])]));
}

/// The offset, key and value of every record that is served.
fn records(partition: &mut Partition) -> Vec<(i64, String, Option<String>)> {
    let text = |bytes: Bytes| String::from_utf8(bytes.into()).unwrap();
    let batches = served(partition).into_iter();
    let records =
        batches.flat_map(|batch| RecordBatchDecoder::decode(&mut Bytes::from(batch.0)).unwrap().records);
    records.map(|record| (record.offset, text(record.key.unwrap()), record.value.map(text))).collect()
}

fn values_of(partition: &mut Partition, key: &str) -> Vec<Option<String>> {
    records(partition).into_iter().filter(|record| record.1 == key).map(|record| record.2).collect()
}

/// Brings broker 2 back and adds broker 3. Then each restarts, and is checked as the leader.
fn check_returning_and_new_replica(cluster: &mut Cluster, check: impl Fn(Partition)) {
    cluster.restart(2);
    cluster.relocate("t", 0, &[1, 2, 3]);
    for broker in [2, 3] {
        cluster.kill(broker);
        cluster.restart(broker);
        cluster.wait_until_in_sync("t");
        cluster.hand_over("t", 0, broker);
        check(cluster.leader("t", 0));
    }
}

#[test]
fn deleted_records_are_gone_from_the_followers_when_the_reply_comes() {
    let mut cluster = steady(2, EAGER);
    let topic = cluster.create("t", &[&[1, 2]], &[SMALL_SEGMENTS]);
    let mut leader = topic.partition(0);
    fill(&mut leader, 200);
    wait_until("the follower's segments", || segments(&cluster, 2, &topic, 0).len() >= 3);
    assert_eq!(delete_before(&mut leader, 190), (OK, 190));
    cluster.kill(1);
    let mut leader = cluster.leader("t", 0);
    assert_eq!((leader.look_up(EARLIEST).0, leader.fetch(189).error_code), (190, OffsetOutOfRange.code()));
    assert_eq!(leader.read_from(190).len(), 10);
    wait_until("the space to be freed", || segments(&cluster, 2, &topic, 0).len() <= 2);
}

#[test]
fn retention_frees_a_followers_disk_and_expired_records_stay_away_after_failover() {
    let mut cluster = steady(2, EAGER);
    let by_size = cluster.create("size", &[&[1, 2]], &[SMALL_SEGMENTS]);
    let by_time = cluster.create("time", &[&[1, 2]], &[]);
    fill(&mut by_size.partition(0), 300);
    fill(&mut by_time.partition(0), 10);
    cluster.set(Resource::Topic("size"), "retention.bytes", "1048576");
    cluster.set(Resource::Topic("time"), "retention.ms", "100");
    wait_until("both brokers to free the space", || {
        (1..=2).all(|id| cluster.size_bytes(id, "size") < 2_200_000 && cluster.size_bytes(id, "time") == 0)
    });
    cluster.set(Resource::Topic("size"), "retention.bytes", "-1");
    cluster.set(Resource::Topic("time"), "retention.ms", "-1");
    // The follower hears of the leader's start no later than of this record.
    write(&mut by_size.partition(0), &["last"]);
    let start = by_size.partition(0).look_up(EARLIEST).0;

    cluster.kill(1);
    let mut leader = cluster.leader("size", 0);
    assert_eq!(leader.look_up(EARLIEST).0, start);
    assert_eq!(leader.read_from(start).len() as i64, 301 - start);
    let mut leader = cluster.leader("time", 0);
    assert_eq!((leader.look_up(EARLIEST).0, leader.append(&Batch::of("next"))), (10, 10));
}

#[test]
fn a_follower_behind_the_leaders_start_and_a_new_replica_begin_there_even_inside_a_batch() {
    let mut cluster = steady(3, EAGER);
    let mut leader = cluster.create("t", &[&[1, 2]], &[SMALL_SEGMENTS]).partition(0);
    write(&mut leader, &["old"]);
    cluster.kill(2);
    fill(&mut leader, 150);
    let first = leader.append(&Batch::at(&[now_ms(); 4]));
    write(&mut leader, &["last"]);
    assert_eq!(delete_before(&mut leader, first + 2), (OK, first + 2));
    let expected = served(&mut leader);
    assert_eq!(expected.len(), 2);

    check_returning_and_new_replica(&mut cluster, |mut leader| {
        assert_eq!((leader.look_up(EARLIEST).0, &served(&mut leader)), (first + 2, &expected));
    });
}

#[test]
fn a_new_replica_and_a_returning_one_copy_a_compacted_topic_with_its_gaps() {
    let mut cluster = steady(3, EAGER);
    let mut leader = cluster.create("t", &[&[1, 2]], COMPACTED).partition(0);
    let mut last = BTreeMap::new();
    for n in 0..200 {
        if n == 50 {
            cluster.kill(2);
        }
        let (key, value) = (if n % 30 == 7 { n } else { n % 3 }.to_string(), n.to_string());
        put(&mut leader, &key, Some(&value));
        last.insert(key, (n, value));
    }
    let mut expected =
        Vec::from_iter(last.into_iter().map(|(key, (offset, value))| (offset, key, Some(value))));
    expected.sort();
    wait_until("compaction", || records(&mut leader) == expected);

    check_returning_and_new_replica(&mut cluster, |mut leader| {
        wait_until("the same records from the new leader", || records(&mut leader) == expected);
    });
    assert_eq!(cluster.leader("t", 0).append(&keyed(&[content("next", Some("v"), &[])])), 200);
}

#[test]
fn a_tombstone_expires_only_after_every_replica_has_it() {
    let mut cluster = steady(2, EAGER);
    let mut leader = cluster.create("t", &[&[1, 2]], COMPACTED).partition(0);
    put(&mut leader, "k", Some("v"));
    cluster.stop(2);
    put(&mut leader, "k", None);
    put(&mut leader, "other", Some("v"));
    wait_until("the value to be compacted away", || !values_of(&mut leader, "k").contains(&Some("v".into())));
    // A younger tombstone that has no follower to wait for shows that the time is up.
    let mut clock = cluster.create("clock", &[&[1]], COMPACTED).partition(0);
    for _ in 0..2 {
        put(&mut clock, "k", None);
        put(&mut clock, "other", Some("v"));
        wait_until("a tombstone to expire", || values_of(&mut clock, "k").is_empty());
    }
    assert_eq!(values_of(&mut leader, "k"), [None]);

    cluster.restart(2);
    cluster.wait_until_in_sync("t");
    for broker in [2, 1] {
        cluster.hand_over("t", 0, broker);
        let mut leader = cluster.leader("t", 0);
        assert_eq!(values_of(&mut leader, "k").pop().flatten(), None, "broker {broker}");
        wait_until("the tombstone to expire", || values_of(&mut leader, "k").is_empty());
    }
}

#[test]
fn a_replica_that_missed_an_expired_tombstone_while_it_was_none_copies_the_log_anew() {
    let mut cluster = steady(2, EAGER);
    let mut leader = cluster.create("t", &[&[1, 2]], COMPACTED).partition(0);
    put(&mut leader, "k", Some("v"));
    cluster.stop(2);
    cluster.relocate("t", 0, &[1]);
    let mut leader = cluster.leader("t", 0);
    put(&mut leader, "k", None);
    put(&mut leader, "other", Some("v"));
    wait_until("the tombstone to expire", || values_of(&mut leader, "k").is_empty());

    cluster.reassign("t", 0, &[1, 2]);
    cluster.restart(2);
    cluster.wait_until_in_sync("t");
    cluster.hand_over("t", 0, 2);
    assert_eq!(records(&mut cluster.leader("t", 0)), [(2, "other".to_owned(), Some("v".to_owned()))]);
}
