//! What each request of the benchmark's workloads costs before and after storage, with warm caches.

use bytes::{Bytes, BytesMut};
use divan::counter::BytesCount;
use divan::{Bencher, black_box};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader, TopicName};
use kafka_protocol::protocol::Encodable;

use crate::protocol::fetch::{self, Fetched};
use crate::protocol::produce::{self, Outcome};
use crate::protocol::{Request, TopicRef};
use crate::record::{self, Builder, Codec, Rules};

const TOPIC: &str = "orders";
const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;
const RULES: Rules = Rules {
    max_bytes: 1 << 20,
    now_ms: 0,
    log_append_time: false,
    before_max_ms: 0,
    after_max_ms: 0,
    allow_zstd: true,
    needs_keys: false,
};

/// A workload's request.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Small,
    Keyed,
    Latency,
    Bulk,
}

const SHAPES: [Shape; 4] = [Shape::Small, Shape::Keyed, Shape::Latency, Shape::Bulk];

impl Shape {
    fn partitions(self) -> std::ops::Range<i32> {
        0..if matches!(self, Self::Keyed) { 32 } else { 1 }
    }

    /// Its values are half as large once compressed.
    fn batch(self, codec: Option<Codec>) -> BytesMut {
        let (records, value_bytes) = match self {
            Self::Small => (1, 100),
            Self::Keyed => (1, 1024),
            Self::Latency => (8, 1024),
            Self::Bulk => (128, 1024),
        };
        let (mut builder, mut random) = (Builder::new(codec), fastrand::Rng::with_seed(0));
        let mut value = vec![0; value_bytes];
        for _ in 0..records {
            random.fill(&mut value[..value_bytes / 2]);
            builder.push(0, None, Some(&value), &[]);
        }
        builder.finish()
    }

    fn frame(self) -> BytesMut {
        let records = Some(self.batch(None).freeze());
        let partition =
            |index| PartitionProduceData::default().with_index(index).with_records(records.clone());
        let topic = TopicProduceData::default()
            .with_name(TopicName(TOPIC.into()))
            .with_partition_data(self.partitions().map(partition).collect());
        let mut frame = BytesMut::new();
        let header = RequestHeader::default().with_request_api_version(PRODUCE_VERSION);
        header.encode(&mut frame, ApiKey::Produce.request_header_version(PRODUCE_VERSION)).unwrap();
        ProduceRequest::default().with_topic_data(vec![topic]).encode(&mut frame, PRODUCE_VERSION).unwrap();
        frame
    }
}

#[divan::bench(args = SHAPES)]
fn decode_produce(bencher: Bencher, shape: Shape) {
    let frame = shape.frame();
    bencher.bench_local(|| produce::decode(&Request::parse(black_box(&frame)).unwrap()).unwrap());
}

#[divan::bench(args = SHAPES)]
fn checksum_batch(bencher: Bencher, shape: Shape) {
    let batch = shape.batch(None);
    bencher.counter(BytesCount::of_slice(&batch)).bench_local(|| record::crc32c(black_box(&batch)));
}

#[divan::bench(args = SHAPES)]
fn admit_batch(bencher: Bencher, shape: Shape) {
    admit(bencher, shape.batch(None));
}

#[divan::bench(args = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd])]
fn admit_compressed_bulk_batch(bencher: Bencher, codec: Codec) {
    admit(bencher, Shape::Bulk.batch(Some(codec)));
}

fn admit(bencher: Bencher, mut batch: BytesMut) {
    let bencher = bencher.counter(BytesCount::of_slice(&batch));
    bencher.bench_local(|| record::admit(black_box(&mut batch), &RULES).unwrap());
}

#[divan::bench(args = SHAPES)]
fn encode_produce_reply(bencher: Bencher, shape: Shape) {
    let outcome = |index| Outcome {
        index,
        error: None,
        message: None,
        base_offset: 0,
        log_append_time_ms: -1,
        log_start_offset: 0,
        leader: None,
    };
    let outcomes = Vec::from_iter(shape.partitions().map(outcome));
    let (topics, mut out) = ([(TopicRef::Name(TOPIC.into()), outcomes.len())], BytesMut::new());
    bencher.bench_local(|| {
        out.clear();
        produce::encode(black_box(&mut out), 0, PRODUCE_VERSION, &topics, black_box(&outcomes), 0);
    });
}

#[divan::bench(args = SHAPES)]
fn encode_fetch_reply(bencher: Bencher, shape: Shape) {
    let batch: Bytes = shape.batch(None).freeze();
    let fetched = |index| Fetched {
        topic: TopicRef::Name(TOPIC.into()),
        index,
        error: None,
        high_watermark: 0,
        log_start_offset: 0,
        last_stable_offset: 0,
        aborted: None,
        records: vec![batch.clone()],
        leader: None,
    };
    bencher
        .with_inputs(|| Vec::from_iter(shape.partitions().map(fetched)))
        .bench_local_values(|partitions| fetch::encode(0, FETCH_VERSION, None, 0, partitions, 0));
}
