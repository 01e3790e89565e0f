//! Retention, DeleteRecords and compaction, through the protocol, stock clients and Kafka's tools.

use std::io::Write;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError::{
    InvalidRecord, InvalidTopicException, OffsetOutOfRange, PolicyViolation, UnknownTopicOrPartition,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use crate::clients::tool;
use crate::common::broker::{Broker, MEMORY_BYTES};
use crate::common::programs::{command, installed, kafka, output, python, run, source};
use crate::common::{temp_dir, wait_for, wait_until};
use crate::storage::files_of;
use crate::wire::batch::*;
use crate::wire::{Connection, EARLIEST, OK, Partition, Server, Topic, frame, name};

pub(crate) const EAGER: &[&str] = &["log.retention.check.interval.ms=20", "log.cleaner.backoff.ms=20"];
pub(crate) const COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "100"),
];

fn create(broker: &Broker, topic: &str, settings: &[(&str, &str)]) -> Partition {
    Topic::create(&broker.address(), topic, 1, settings).partition(0)
}

fn sized(text: Option<&str>) -> Vec<u8> {
    text.map_or(zigzag(-1), |text| [zigzag(text.len() as i64), text.into()].concat())
}

/// A record's key, value and headers.
pub(crate) fn content(key: &str, value: Option<&str>, headers: &[(&str, Option<&str>)]) -> Vec<u8> {
    let each = headers.iter().flat_map(|&(name, value)| [sized(Some(name)), sized(value)].concat());
    [sized(Some(key)), sized(value), zigzag(headers.len() as i64), each.collect()].concat()
}

fn record(offset_delta: usize, content: &[u8]) -> Vec<u8> {
    let body = [&[0, 0][..], &zigzag(offset_delta as i64), content].concat();
    [zigzag(body.len() as i64), body].concat()
}

pub(crate) fn keyed(contents: &[Vec<u8>]) -> Batch {
    let records: Vec<u8> = contents.iter().enumerate().flat_map(|(index, it)| record(index, it)).collect();
    let count = contents.len() as i64;
    Batch::of("")
        .with_payload(Codec::None, &records)
        .with_fields(&[(COUNT, count), (LAST_OFFSET_DELTA, count - 1)])
}

/// Every batch that is served, from the start to the end.
pub(crate) fn served(partition: &mut Partition) -> Vec<Batch> {
    let (mut batches, mut offset, end) = (Vec::new(), partition.look_up(EARLIEST).0, partition.end_offset());
    while offset < end {
        batches.extend(Batch::split(&partition.fetch(offset).records.unwrap()));
        offset = batches.last().unwrap().next_offset();
    }
    batches
}

fn wait_for_records(partition: &mut Partition, count: i64) {
    wait_until("compaction", || served(partition).iter().map(|batch| batch.get(COUNT)).sum::<i64>() == count);
}

/// The error code and the new start.
pub(crate) fn delete_before(partition: &mut Partition, offset: i64) -> (i16, i64) {
    let asked = DeleteRecordsPartition::default().with_partition_index(partition.index).with_offset(offset);
    let topic =
        DeleteRecordsTopic::default().with_name(name(&partition.topic.name)).with_partitions(vec![asked]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    let reply = partition.connection.call(2, &request).topics.remove(0).partitions.remove(0);
    (reply.error_code, reply.low_watermark)
}

#[derive(Debug)]
struct Explained {
    /// The start, the end and the size in bytes.
    numbers: [i64; 3],
    goes_at_ms: i64,
    reason: String,
    trouble: String,
}

/// Speaks ExplainRetention as docs/retention.md lays it out.
fn explain(partition: &mut Partition) -> Result<Explained, i16> {
    let (topic, index) = (partition.topic.name.as_bytes(), partition.index.to_be_bytes());
    let header = [&10_000i16.to_be_bytes()[..], &[0, 0], &[0, 0, 0, 9], &[0xff, 0xff]].concat();
    let request = frame(&[&header, &[0, topic.len() as u8], topic, &[0, 0, 0, 1], &index]);
    partition.connection.stream.write_all(&request).unwrap();
    let mut reply = partition.connection.read_frame().unwrap();
    assert_eq!([(); 3].map(|()| reply.get_i32()), [9, 1, partition.index]);
    let (error, numbers) = (reply.get_i16(), [(); 3].map(|()| reply.get_i64()));
    let (_segments, goes_at_ms) = (reply.get_i32(), reply.get_i64());
    let [reason, trouble] = [(); 2].map(|()| {
        let size = reply.get_i16().max(0) as usize;
        String::from_utf8(reply.split_to(size).into()).unwrap()
    });
    assert_eq!(reply, Bytes::new());
    if error == OK { Ok(Explained { numbers, goes_at_ms, reason, trouble }) } else { Err(error) }
}

#[test]
fn delete_records_moves_the_start_even_into_a_batch_and_refuses_what_kafka_refuses() {
    let server = Server::start();
    let mut partition = server.partition();
    let time_ms = now_ms();
    partition.append(&Batch::at(&[time_ms, time_ms + 1]));
    partition.append(&Batch::at(&[time_ms + 2, time_ms + 3]));
    assert_eq!(delete_before(&mut partition, 3), (OK, 3));
    assert_eq!(delete_before(&mut partition, 1), (OK, 3));
    assert_eq!(partition.fetch(2).error_code, OffsetOutOfRange.code());
    assert_eq!(partition.fetch(3).log_start_offset, 3);
    assert_eq!(partition.look_up(0), (3, time_ms + 3));
    for outside in [5, -2] {
        assert_eq!(delete_before(&mut partition, outside), (OffsetOutOfRange.code(), -1));
    }
    assert_eq!(delete_before(&mut partition, -1), (OK, 4));
    partition.index = 1;
    assert_eq!(delete_before(&mut partition, 0), (UnknownTopicOrPartition.code(), -1));

    for (policy, answer) in [("compact", (PolicyViolation.code(), -1)), ("compact,delete", (OK, 0))] {
        let mut partition = server.topic(1, &[("cleanup.policy", policy)]).partition(0);
        assert_eq!(delete_before(&mut partition, 0), answer);
        assert_eq!(partition.refusal(&Batch::of("no key")), InvalidRecord.code());
    }
}

#[test]
fn what_kafka_delete_records_has_deleted_stays_deleted_after_kill_9_and_frees_its_segments() {
    let mut broker = Broker::start(&[]);
    let mut partition = create(&broker, "t", &[("segment.bytes", "1048576")]);
    (0..3).for_each(|seed| _ = partition.append(&Batch::of(noise(seed, 600_000))));
    let dir = temp_dir();
    let plan = dir.path().join("plan.json");
    std::fs::write(&plan, r#"{"version":1,"partitions":[{"topic":"t","partition":0,"offset":2}]}"#).unwrap();
    let printed = output(tool(&broker.address(), "delete-records --offset-json-file").arg(plan));
    assert!(printed.contains("low_watermark: 2"), "{printed}");
    broker.kill();
    broker.restart(EAGER);
    wait_until("two segments to go", || files_of(&broker, "log").len() == 1);
    assert_eq!(Topic::find(&broker.address(), "t").partition(0).look_up(EARLIEST).0, 2);
}

#[test]
fn retention_by_time_and_by_size_holds_in_a_quiet_open_segment_and_offsets_carry_on() {
    let broker = Broker::start(EAGER);
    let mut by_time =
        create(&broker, "time", &[("retention.ms", "200"), ("message.timestamp.after.max.ms", "9000000000")]);
    let mut by_size = create(&broker, "size", &[]);
    by_time.append(&Batch::at(&[now_ms(), now_ms() + 8_000_000_000]));
    (0..100).for_each(|seed| _ = by_size.append(&Batch::of(noise(seed, 10_000))));
    output(&mut tool(&broker.address(), "configs --alter --topic size --add-config retention.bytes=100000"));
    wait_until("both to expire", || by_time.look_up(EARLIEST).0 > 0 && by_size.look_up(EARLIEST).0 > 0);
    let printed = output(&mut tool(&broker.address(), "get-offsets --time earliest"));
    assert_eq!(printed, "size:0:90\ntime:0:2\n");
    let size_bytes =
        || files_of(&broker, "log").iter().flat_map(|path| path.metadata()).map(|it| it.len()).sum::<u64>();
    wait_until("the space to be freed", || size_bytes() < 110_000);
    assert_eq!((by_time.append(&Batch::of("next")), by_size.read_from(90).len()), (2, 10));
}

#[test]
fn a_partition_that_nobody_asks_for_after_a_restart_expires_too() {
    let mut broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 6, &[]);
    (0..4).for_each(|index| _ = topic.partition(index).append(&Batch::of("old")));
    broker.kill();
    broker.restart(&[EAGER, &["log.retention.ms=1"]].concat());
    let is_fresh = |path: &std::path::PathBuf| path.ends_with("00000000000000000001.log");
    wait_until("all four to expire", || {
        Vec::from_iter(files_of(&broker, "log").iter().map(is_fresh)) == [true; 4]
    });
}

#[test]
fn log_append_time_reaches_the_console_consumer_in_place_of_the_producers_time() {
    let server = Server::start();
    let topic = server.topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    let time_ms = topic.partition(0).produce(&Batch::at(&[1000])).log_append_time_ms;
    let line = "console-consumer --partition 0 --offset 0 --max-messages 1 --formatter-property print.timestamp=true --topic";
    assert_eq!(
        output(tool(&server.address, line).arg(&topic.name)),
        format!("LogAppendTime:{time_ms}\tvalue\n")
    );
}

#[test]
fn a_compacted_topic_keeps_each_keys_last_value_for_kafkas_tools_and_refuses_a_record_without_a_key() {
    let broker = Broker::start(EAGER);
    let mut partition = create(&broker, "t", COMPACTED);
    let line = "console-producer --topic t --reader-property parse.key=true --reader-property key.separator=: \
                --reader-property null.marker=null";
    let produced = run(&mut tool(&broker.address(), line), b"a:1\nb:1\nc:1\na:2\nb:null\nd:1\n");
    assert!(produced.status.success(), "{produced:?}");
    let refused = run(&mut tool(&broker.address(), "console-producer --topic t"), b"no key\n");
    assert!(refused.stderr.contains("InvalidRecordException"), "{refused:?}");
    wait_for_records(&mut partition, 3);
    let line = "console-consumer --topic t --partition 0 --offset earliest --max-messages 3 \
                --formatter-property print.offset=true --formatter-property print.key=true";
    assert_eq!(
        output(&mut tool(&broker.address(), line)),
        "Offset:2\tc\t1\nOffset:3\ta\t2\nOffset:5\td\t1\n"
    );
}

#[test]
fn clients_read_over_gaps_and_through_rewritten_batches_of_every_codec_to_the_end() {
    let mut broker = Broker::start(EAGER);
    // The old client has no zstd.
    let expected = [("all", &Codec::ALL[..]), ("old", &Codec::ALL[..5])].map(|(topic, codecs)| {
        let (mut partition, mut lines) = (create(&broker, topic, COMPACTED), String::new());
        let (gone, producer) = (content("gone", Some("value"), &[]), partition.new_producer_id());
        partition.append(&keyed(std::slice::from_ref(&gone)).by(producer, 0, 0));
        for codec in codecs {
            let stays = content(&format!("{codec:?}"), Some("value"), &[]);
            let base = partition.append(&keyed(&[gone.clone(), stays, gone.clone()]).compressed(*codec));
            partition.append(&keyed(std::slice::from_ref(&gone)));
            lines += &format!("{} {codec:?}\n", base + 1);
        }
        lines += &format!("{} gone\n", partition.append(&keyed(&[content("gone", None, &[])])));
        wait_for_records(&mut partition, codecs.len() as i64 + 1);
        let kept: Vec<i64> = served(&mut partition).iter().map(|batch| batch.get(ATTRIBUTES)).collect();
        assert_eq!(kept, Vec::from_iter(codecs.iter().map(|codec| codec.id()).chain([0])));
        lines
    });
    let (server, script) = (broker.address(), source("tests/clients/read_to_end.py"));
    assert_eq!(
        output(command("kcat").args(["-b", &server, "-C", "-t", "all", "-e", "-f", "%o %k\n"])),
        expected[0]
    );
    assert_eq!(output(python().arg(&script).args([&server, "all"])), expected[0]);
    assert_eq!(
        output(command(installed("python-old/bin/python")).arg(&script).args([&server, "old"])),
        expected[1]
    );

    broker.stop();
    let files = Vec::from_iter(files_of(&broker, "log").iter().map(|path| path.display().to_string()));
    let dump = output(kafka("dump-log").args(["--print-data-log", "--files", &files.join(",")]));
    assert!(dump.contains("key: Zstd payload: value") && !dump.contains("isvalid: false"), "{dump}");
}

#[test]
fn compaction_keeps_repeated_header_names_and_tells_null_from_empty() {
    let broker = Broker::start(EAGER);
    let mut partition = create(&broker, "t", COMPACTED);
    let headers = [("h", Some("1")), ("h", None), ("h", Some("")), ("", Some("2"))];
    let contents =
        [content("", Some("old"), &[]), content("a", Some(""), &headers), content("", Some(""), &[])];
    partition.append(&keyed(&contents));
    partition.append(&keyed(&[content("tombstone", None, &[]), content("last", Some("v"), &[])]));
    wait_for_records(&mut partition, 3);
    assert_eq!(
        served(&mut partition)[0].0[HEADER_BYTES..],
        [record(1, &contents[1]), record(2, &contents[2])].concat()
    );
}

#[test]
fn more_keys_than_the_cleaners_memory_holds_are_compacted_in_passes() {
    const KEYS: usize = 60_000;
    let mut broker = Broker::start(&["log.cleaner.enable=false"]);
    let mut partition = create(&broker, "t", COMPACTED);
    for first in (0..2 * KEYS).step_by(5000) {
        let contents =
            (first..first + 5000).map(|n| content(&(n * 7 % KEYS).to_string(), Some("value"), &[]));
        partition.append(&keyed(&Vec::from_iter(contents)));
    }
    assert!(explain(&mut partition).unwrap().reason.contains("log.cleaner.enable=false"));
    broker.kill();
    broker.restart(&[EAGER, &["log.cleaner.enable=true", "log.cleaner.dedupe.buffer.size=1M"]].concat());
    let mut partition = Topic::find(&broker.address(), "t").partition(0);
    wait_until("compaction", || explain(&mut partition).unwrap().reason.contains("nothing left to do"));
    let batches = served(&mut partition);
    assert_eq!((batches[0].get(BASE_OFFSET), batches.len()), (KEYS as i64, KEYS / 5000));
    assert!(batches.iter().all(|batch| batch.get(COUNT) == 5000));
    assert!(broker.peak_rss_bytes() < MEMORY_BYTES);
}

#[test]
fn explain_says_what_holds_the_oldest_data_and_what_troubles_the_cleaner() {
    let mut broker = Broker::start(&["log.cleaner.enable=false"]);
    let mut partition = create(&broker, "t", &[COMPACTED, &[("retention.ms", "3600000")]].concat()[1..]);
    let batch = keyed(&[content("a", Some("value"), &[])]);
    partition.append(&batch);
    let explained = explain(&mut partition).unwrap();
    assert_eq!(explained.numbers, [0, 1, batch.0.len() as i64]);
    assert_eq!(explained.goes_at_ms, batch.get(MAX_TIMESTAMP) + 3_600_000);
    assert!(explained.reason.starts_with("retention.ms=3600000 keeps the oldest segment"), "{explained:?}");
    partition.index = 1;
    assert_eq!(explain(&mut partition).unwrap_err(), UnknownTopicOrPartition.code());

    broker.stop();
    let segment = files_of(&broker, "log").remove(0);
    std::fs::write(&segment, vec![1; batch.0.len()]).unwrap();
    broker.restart(&[EAGER, &["log.cleaner.enable=true", "log.cleanup.policy=compact"]].concat());
    let mut partition = Topic::find(&broker.address(), "t").partition(0);
    let trouble =
        wait_for("a report", || Some(explain(&mut partition).unwrap().trouble).filter(|it| !it.is_empty()));
    assert!(trouble.contains(segment.to_str().unwrap()), "{trouble}");
    assert!(broker.log().contains(r#"compaction sets partition 0 of "t" aside"#), "{}", broker.log());
}

#[test]
fn committed_offsets_outlast_the_compaction_of_their_topic_and_a_restart() {
    let mut broker = Broker::start(&[EAGER, &["offsets.topic.num.partitions=1", "log.roll.ms=50"]].concat());
    create(&broker, "t", &[]);
    let coordinator = |broker: &Broker| {
        let request = FindCoordinatorRequest::default().with_key("g".into());
        wait_until("the coordinator", || {
            Connection::open(&broker.address()).call(2, &request).error_code == OK
        });
        Topic::find(&broker.address(), "__consumer_offsets").partition(0)
    };
    let mut offsets = coordinator(&broker);
    for (group, offset) in (1..=20).flat_map(|offset| [("a", offset), ("b", 2 * offset)]) {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(name("t")).with_partitions(vec![partition]);
        let request =
            OffsetCommitRequest::default().with_group_id(GroupId(group.into())).with_topics(vec![topic]);
        wait_until("a commit", || {
            offsets.connection.call(8, &request).topics[0].partitions[0].error_code == OK
        });
    }
    assert_eq!(delete_before(&mut offsets, -1), (InvalidTopicException.code(), -1));
    wait_until("compaction", || served(&mut offsets).len() < 40);
    broker.kill();
    broker.restart(&[]);
    let mut offsets = coordinator(&broker);
    for (group, offset) in [("a", 20), ("b", 40)] {
        let request = OffsetFetchRequest::default().with_group_id(GroupId(group.into())).with_topics(None);
        let reply = wait_for("the offsets", || {
            Some(offsets.connection.call(7, &request)).filter(|it| it.error_code == OK)
        });
        assert_eq!(reply.topics[0].partitions[0].committed_offset, offset);
    }
}
