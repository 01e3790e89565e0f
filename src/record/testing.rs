//! Batches for tests, made by an encoder that shares no code with this module.

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

use crate::types::ProducerId;

/// One uncompressed batch of `(timestamp in ms, value)`, from `(producer, epoch, base sequence)` if given.
pub(crate) fn batch(records: &[(i64, &[u8])], producer: Option<(ProducerId, i16, i32)>) -> BytesMut {
    encode(&self::records(records, producer), Compression::None)
}

pub(super) fn records(records: &[(i64, &[u8])], producer: Option<(ProducerId, i16, i32)>) -> Vec<Record> {
    let (id, producer_epoch, base_sequence) = producer.unwrap_or((ProducerId(-1), -1, -1));
    let record = |(index, &(timestamp, value)): (i32, &(i64, &[u8]))| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: id.0,
        producer_epoch,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        sequence: base_sequence.wrapping_add(index),
        timestamp,
        key: None,
        value: Some(Bytes::copy_from_slice(value)),
        headers: Default::default(),
    };
    (0..).zip(records).map(record).collect()
}

pub(super) fn encode(records: &[Record], compression: Compression) -> BytesMut {
    let mut batch = BytesMut::new();
    RecordBatchEncoder::encode(&mut batch, records, &RecordEncodeOptions { version: 2, compression })
        .unwrap();
    batch
}

/// One batch of `(timestamp in ms, key, value)`.
pub(crate) fn keyed(
    contents: Vec<(i64, Option<Bytes>, Option<Bytes>)>,
    producer: Option<(ProducerId, i16, i32)>,
    compression: Compression,
) -> BytesMut {
    let times: Vec<(i64, &[u8])> = contents.iter().map(|content| (content.0, &[][..])).collect();
    let fill = |(record, (_, key, value))| Record { key, value, ..record };
    encode(&records(&times, producer).into_iter().zip(contents).map(fill).collect::<Vec<_>>(), compression)
}
