//! The counts that lie off the usual way of a record.

use std::fs;
use std::io::Write;

use kafka_protocol::messages::CreateTopicsRequest;

use super::scrape::Scrape;
use crate::common::broker::Broker;
use crate::common::{files_under, wait_until};
use crate::http::Http;
use crate::retention::{COMPACTED, EAGER, content, keyed};
use crate::wire::batch::Batch;
use crate::wire::{Connection, Group, OK, PRODUCE, Topic, creatable, frame};

#[test]
fn failed_unanswered_and_malformed_requests_are_counted() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    let (http, topic) = (Http::of(&broker), Topic::create(&broker.address(), "t", 1, &[]));
    let (mut partition, group) = (topic.partition(0), Group::find(&broker.address(), "g"));
    let unanswered = partition.produce_request(&Batch::of("x")).with_acks(0);
    partition.connection.send_one_way(PRODUCE, &unanswered);
    assert_ne!(partition.fetch(99).error_code, OK);
    assert_ne!(group.commit(&topic, 7, 0), OK);
    assert_ne!(group.delete(), OK);
    let mut connection = Connection::open(&broker.address());
    let topics = ["new", "t"].map(|name| creatable(name, 1, &[]));
    connection.call(7, &CreateTopicsRequest::default().with_topics(topics.into()));
    connection.write_all(&frame(&[&[0x7f; 16]])).unwrap();
    assert!(connection.closes_without_reply());

    let scrape = Scrape::of(&http);
    for (api, error) in [
        ("Fetch", "OffsetOutOfRange"),
        ("OffsetCommit", "UnknownTopicOrPartition"),
        ("DeleteGroups", "GroupIdNotFound"),
        ("CreateTopics", "TopicAlreadyExists"),
    ] {
        assert_eq!(scrape.sum("request_errors_total", &format!("api={api:?},error={error:?}")), 1.0);
    }
    assert_eq!(scrape.sum("request_duration_seconds_count", r#"api="Produce""#), 1.0);
    assert_eq!(scrape.sum("malformed_requests_total", ""), 1.0);
}

#[test]
fn the_cleaners_work_reads_from_disk_and_replicas_that_do_not_load_are_counted() {
    let mut broker = Broker::start(EAGER);
    let create = |name, settings| Topic::create(&broker.address(), name, 1, settings).partition(0);
    let (http, batch) = (Http::of(&broker), keyed(&[content("key", Some(&"v".repeat(1000)), &[])]));
    let (mut compacted, bytes) = (create("compacted", COMPACTED), batch.0.len() as f64);
    create("brief", &[("retention.ms", "1")]).append(&batch);
    compacted.append(&batch);
    compacted.append(&batch);
    wait_until("both to lose a batch", || {
        let scrape = Scrape::of(&http);
        scrape.sum("retention_removed_bytes_total", "") == bytes
            // An empty batch takes the place of the first.
            && (1000.0..=bytes).contains(&scrape.sum("compaction_removed_bytes_total", ""))
            && scrape.sum("compaction_passes_total", "") > 0.0
    });

    broker.stop();
    broker.restart(&[]);
    let topic = Topic::find(&broker.address(), "compacted");
    topic.partition(0).fetch(1);
    assert_eq!(Scrape::of(&http).sum("cache_misses_total", ""), 1.0);

    broker.stop();
    let files = files_under(&broker.data_dir().join("partitions"));
    for unreadable in files.iter().filter(|path| path.ends_with("state")) {
        fs::remove_file(unreadable).and_then(|()| fs::create_dir(unreadable)).unwrap();
    }
    broker.restart(&[]);
    wait_until("both to be offline", || Scrape::of(&http).sum("offline_replicas", "") == 2.0);
    topic.delete();
    wait_until("one to be gone", || Scrape::of(&http).sum("offline_replicas", "") == 1.0);
}
