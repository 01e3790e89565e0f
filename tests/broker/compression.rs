//! A topic's `compression.type`.

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::records::RecordBatchDecoder;

use crate::common::broker::{Broker, MEMORY_BYTES};
use crate::wire::batch::{ATTRIBUTES, Batch, Codec, MAX_TIMESTAMP, PRODUCER_ID, noise, now_ms};
use crate::wire::{Server, Topic};

/// Text that compresses better the harder a codec tries.
fn prose(size_bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words = std::iter::repeat_with(|| format!("word{} ", random.u32(..500)));
    words.flat_map(String::into_bytes).take(size_bytes).collect()
}

fn values(batch: &Batch) -> Vec<(i64, Option<Bytes>)> {
    let records = RecordBatchDecoder::decode(&mut Bytes::from(batch.0.clone())).unwrap().records;
    records.into_iter().map(|record| (record.timestamp, record.value)).collect()
}

#[test]
fn a_batch_in_any_codec_is_stored_in_the_topics_with_its_records_and_its_producer() {
    let server = Server::start();
    let (time_ms, value) = (now_ms(), prose(70_000));
    let batch = Batch::new(&[(time_ms, &value), (time_ms - 5, b"second")]);
    for (id, target) in (0..).zip(["uncompressed", "gzip", "snappy", "lz4", "zstd"]) {
        let mut partition = server.topic(1, &[("compression.type", target)]).partition(0);
        let producer = partition.new_producer_id();
        for (offset, codec) in (0..).step_by(2).zip(Codec::ALL) {
            let sent = batch.clone().by(producer, 0, offset).compressed(codec);
            assert_eq!([partition.append(&sent), partition.append(&sent)], [offset; 2]);
            let [stored] = partition.read_from(offset).try_into().unwrap();
            assert_eq!(
                [ATTRIBUTES, PRODUCER_ID, MAX_TIMESTAMP].map(|field| stored.get(field)),
                [id, producer, time_ms]
            );
            assert_eq!(values(&stored), values(&batch));
            assert!(codec.id() != id || stored.unstamped() == sent, "{codec:?} was recompressed");
        }
    }
}

#[test]
fn a_higher_level_stores_fewer_bytes() {
    let server = Server::start();
    let batch = Batch::of(prose(200_000));
    for (codec, levels) in [("gzip", ["1", "9"]), ("zstd", ["-5", "12"])] {
        let [low, high] = levels.map(|level| {
            let settings = [("compression.type", codec), (&format!("compression.{codec}.level"), level)];
            let mut partition = server.topic(1, &settings).partition(0);
            partition.append(&batch);
            partition.contents()[0].0.len()
        });
        assert!(high < low, "{codec}: {high} and {low} bytes");
    }
}

#[test]
fn max_message_bytes_holds_before_and_after_recompression() {
    let server = Server::start();
    let zeros = Batch::of(vec![0; 20_000]);
    for (target, sent) in [("gzip", zeros.clone()), ("uncompressed", zeros.compressed(Codec::Gzip))] {
        let settings = [("compression.type", target), ("max.message.bytes", "10000")];
        let mut partition = server.topic(1, &settings).partition(0);
        assert_eq!((partition.refusal(&sent), partition.end_offset()), (MessageTooLarge.code(), 0));
    }
}

#[test]
fn recompression_stays_within_the_memory_budget() {
    let broker = Broker::start(&[]);
    let idle_bytes = broker.peak_rss_bytes();
    let partition = |name, settings| Topic::create(&broker.address(), name, 1, settings).partition(0);
    let mut plain =
        partition("plain", &[("compression.type", "uncompressed"), ("max.message.bytes", "2000000000")]);
    assert_eq!(plain.refusal(&Batch::of(vec![0; 60 << 20]).compressed(Codec::Zstd)), MessageTooLarge.code());
    let mut dense = partition("dense", &[("compression.type", "zstd"), ("compression.zstd.level", "22")]);
    dense.append(&Batch::of(noise(1, 300_000)));
    let grown_bytes = broker.peak_rss_bytes() - idle_bytes;
    assert!(grown_bytes < MEMORY_BYTES / 4, "{grown_bytes} bytes");
}
