//! Makes batches from records.

use bytes::{Bytes, BytesMut};

use super::Header;
use super::codec::Codec;
use super::compress::{Compressor, varint};
use super::header::{DELETE_HORIZON, TRANSACTIONAL};
use crate::types::ProducerId;

/// Gathers records into a batch that has no offsets yet.
pub(crate) struct Builder {
    pub(super) header: Header,
    records: Compressor,
    records_bytes: usize,
}

impl Builder {
    pub(crate) fn new(codec: Option<Codec>) -> Self {
        Self { header: Header::blank(), records: Compressor::new(codec, None), records_bytes: 0 }
    }

    /// For records that a coordinator adds to a producer's transaction. They have no sequence.
    pub(crate) fn transactional(codec: Option<Codec>, producer: ProducerId, epoch: i16) -> Self {
        let mut builder = Self::new(codec);
        builder.header.set(TRANSACTIONAL);
        builder.header.producer_id.set(producer.0);
        builder.header.producer_epoch.set(epoch);
        builder
    }

    pub(crate) fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) {
        let index = self.header.record_count.get();
        if index == 0 && !self.header.has(DELETE_HORIZON) {
            self.header.base_timestamp.set(timestamp_ms);
        }
        self.header.max_timestamp.set(self.header.max_timestamp().max(timestamp_ms));
        self.header.last_offset_delta.set(index);
        self.header.record_count.set(index + 1);

        // Every field is a number and the bytes that it counts, if any.
        fn sized(bytes: Option<&[u8]>) -> (i64, &[u8]) {
            bytes.map_or((-1, &[]), |bytes| (bytes.len() as i64, bytes))
        }
        let number = |number: i64| (number, &[][..]);
        let (attributes, time_delta) = (0, timestamp_ms.wrapping_sub(self.header.base_timestamp.get()));
        let fields = [attributes, time_delta, index.into()].map(number).into_iter();
        let fields = fields.chain([sized(key), sized(value), number(headers.len() as i64)]);
        let fields =
            fields.chain(headers.iter().flat_map(|&(name, value)| [sized(Some(name)), sized(value)]));
        let size_bytes: usize = fields.clone().map(|(number, bytes)| varint(number).1 + bytes.len()).sum();
        self.records.write_varint(size_bytes as i64);
        for (number, bytes) in fields {
            self.records.write_varint(number);
            self.records.write(bytes);
        }
        self.records_bytes += varint(size_bytes as i64).1 + size_bytes;
    }

    /// The size of the records so far, before compression.
    pub(crate) fn records_bytes(&self) -> usize {
        self.records_bytes
    }

    /// At least one record has been pushed.
    pub(crate) fn finish(self) -> BytesMut {
        Bytes::from(self.records.finish(&self.header)).into()
    }
}
