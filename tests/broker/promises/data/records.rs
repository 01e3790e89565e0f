//! Topics, their settings and their records.

use std::ops::Range;

use kafka_protocol::records::{Record, RecordBatchDecoder};

use super::{corelog, table};
use crate::common::secured::Secured;
use crate::common::wait_until;
use crate::retention::{content, delete_before, keyed, served};
use crate::wire::batch::{ATTRIBUTES, Batch, Codec};
use crate::wire::{EARLIEST, OK, Partition, Topic};

/// One for each partition of `codecs`.
const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::XerialSnappy, Codec::Lz4, Codec::Zstd];
const HEADERS: &[(&str, Option<&str>)] = &[("source", Some("test")), ("null", None)];

/// The records of `segments` fill several of them, and their indexes. Those before its start are deleted.
const LARGE: Range<i64> = 0..40;
const START: i64 = 13;
/// Large enough, together, to skip the journal.
const LARGE_TAIL: Range<i64> = 40..44;

fn time_ms(offset: i64) -> i64 {
    1_700_000_000_000 + offset * 1000
}

fn large(offset: i64) -> String {
    format!("{offset:05}").repeat(20_000)
}

fn partition(broker: &Secured, topic: &str, index: i32) -> Partition {
    Topic::find(&broker.address(), topic).partition(index)
}

fn append_large(partition: &mut Partition, offsets: Range<i64>) {
    for offset in offsets {
        assert_eq!(partition.append(&Batch::new(&[(time_ms(offset), large(offset).as_bytes())])), offset);
    }
}

fn append_with_each_codec(broker: &Secured, key: &str) {
    for (index, codec) in (0..).zip(CODECS) {
        let records = [content(key, Some("one"), HEADERS), content("", None, &[])];
        partition(broker, "codecs", index).append(&keyed(&records).compressed(codec));
    }
}

fn decoded(partition: &mut Partition) -> Vec<Record> {
    let decode = |batch: Batch| RecordBatchDecoder::decode(&mut &batch.0[..]).unwrap().records;
    served(partition).into_iter().flat_map(decode).collect()
}

/// Each record as `OFFSET KEY=VALUE`, and its headers.
fn lines(partition: &mut Partition) -> Vec<String> {
    let text = |bytes: Option<&[u8]>| bytes.map_or("null".into(), String::from_utf8_lossy).into_owned();
    let line = |record: &Record| {
        let headers =
            record.headers.iter().map(|(name, value)| format!(" {name}:{}", text(value.as_deref())));
        let (key, value) = (text(record.key.as_deref()), text(record.value.as_deref()));
        format!("{} {key}={value}{}", record.offset, String::from_iter(headers))
    };
    decoded(partition).iter().map(line).collect()
}

pub(super) fn write(broker: &Secured) {
    let address = broker.address();
    corelog(broker, "config set --cluster log.retention.ms=-1", "");
    corelog(broker, "config set --broker 1 message.max.bytes=2000000", "");
    Topic::create(&address, "empty", 1, &[("delete.protection", "true")]);

    Topic::create(&address, "codecs", 2, &[]);
    corelog(broker, "topic alter codecs --partitions 5 --config max.message.bytes=50000", "");
    append_with_each_codec(broker, "old");

    let deleted = Topic::create(&address, "segments", 2, &[]);
    deleted.partition(0).append(&Batch::of("of a deleted topic"));
    deleted.delete();
    let mut segments = Topic::create(&address, "segments", 1, &[("segment.bytes", "1048576")]).partition(0);
    append_large(&mut segments, LARGE);
    assert_eq!(delete_before(&mut segments, START), (OK, START));

    let settings = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "100")];
    let mut compacted = Topic::create(&address, "compacted", 1, &settings).partition(0);
    let values = [("a", Some("1")), ("b", Some("1")), ("c", Some("1")), ("a", Some("2")), ("c", None)];
    compacted.append(&keyed(&values.map(|(key, value)| content(key, value, &[]))).compressed(Codec::Zstd));
    wait_until("compaction", || lines(&mut compacted).len() == 3);
    let rest =
        "topic alter compacted --delete-config max.compaction.lag.ms --config min.cleanable.dirty.ratio=1";
    corelog(broker, rest, "");
}

pub(super) fn write_tail(broker: &Secured) {
    append_with_each_codec(broker, "new");
    append_large(&mut partition(broker, "segments", 0), LARGE_TAIL);
}

pub(super) fn check(broker: &Secured) {
    let topics = table(&corelog(broker, "topic list --exclude-internal", ""), &["topic", "partitions"]);
    assert_eq!(
        topics,
        ["codecs 5", "compacted 1", "empty 1", "idempotent 1", "segments 1", "transactions 2"]
    );
    check_settings(broker);
    assert_eq!(partition(broker, "empty", 0).end_offset(), 0);
    assert_eq!(lines(&mut partition(broker, "compacted", 0)), ["1 b=1", "3 a=2", "4 c=null"]);

    for (index, codec) in (0..).zip(CODECS) {
        let mut partition = partition(broker, "codecs", index);
        let expected =
            ["0 old=one source:test null:null", "1 =null", "2 new=one source:test null:null", "3 =null"];
        assert_eq!(lines(&mut partition), expected, "{codec:?}");
        assert!(served(&mut partition).iter().all(|batch| batch.get(ATTRIBUTES) == codec.id()));
        assert_eq!(partition.append(&Batch::of("more")), 4);
    }

    let mut segments = partition(broker, "segments", 0);
    assert_eq!((segments.look_up(EARLIEST).0, segments.end_offset()), (START, LARGE_TAIL.end));
    let records = decoded(&mut segments);
    assert_eq!(Vec::from_iter(records.iter().map(|it| it.offset)), Vec::from_iter(START..LARGE_TAIL.end));
    for Record { offset, timestamp, value, .. } in records {
        assert!(value.unwrap() == large(offset), "the value at {offset} differs");
        assert_eq!(timestamp, time_ms(offset));
        assert_eq!(segments.look_up(timestamp - 1), (offset, timestamp));
    }
}

fn check_settings(broker: &Secured) {
    for (resource, source, expected) in [
        ("--cluster", "cluster", &["log.retention.ms -1"][..]),
        ("--broker 1", "broker", &["message.max.bytes 2000000"]),
        ("--topic empty", "topic", &["delete.protection true"]),
        ("--topic codecs", "topic", &["max.message.bytes 50000"]),
        ("--topic transactions", "topic", &["segment.ms 1"]),
        ("--topic segments", "topic", &["segment.bytes 1048576"]),
        ("--topic compacted", "topic", &["cleanup.policy compact", "min.cleanable.dirty.ratio 1"]),
    ] {
        let mut settings = corelog(broker, &format!("config get {resource}"), "");
        settings.as_array_mut().unwrap().retain(|setting| setting["source"] == source);
        assert_eq!(table(&settings, &["key", "value"]), expected, "{resource}");
    }
}
