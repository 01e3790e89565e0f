//! Record batches: prebuilt ones to send, and a view of fetched ones.
//!
//! Every record's value opens with a `Stamp`. The rest is random, and repeats only after a megabyte or more.

use anyhow::{Result, ensure};
use bytes::BufMut;
use crc_fast::crc32_iscsi;

use super::{Reader, patch};

pub(crate) const STAMP_BYTES: usize = 24;
const POOL_BYTES: usize = 1 << 20;

const LENGTH_AT: usize = 8;
const LENGTH_END: usize = 12;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const LAST_OFFSET_DELTA_AT: usize = 23;
const FIRST_TIMESTAMP_AT: usize = 27;
const MAX_TIMESTAMP_AT: usize = 35;
const PRODUCER_ID_AT: usize = 43;
const PRODUCER_EPOCH_AT: usize = 51;
const BASE_SEQUENCE_AT: usize = 53;
const HEADER_BYTES: usize = 61;
const CODEC_MASK: i16 = 0b111;

/// Who sent a record, its place among that producer's records in its partition, when it was due, and
/// where it was sent.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) producer: u32,
    pub(crate) sequence: u64,
    pub(crate) intended_ns: u64,
    pub(crate) partition: u32,
}

/// What a broker knows an idempotent producer by.
#[derive(Clone, Copy)]
pub(crate) struct ProducerId {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

/// Batches of one shape with different payloads, handed out in turn.
pub(crate) struct Templates {
    pool: Vec<u8>,
    batch_bytes: usize,
    value_positions: Vec<usize>,
    next_at: usize,
}

impl Templates {
    pub(crate) fn new(records: u32, record_bytes: u32) -> Self {
        let (batch, value_positions) = blank_batch(records, record_bytes);
        let mut pool = batch.repeat(POOL_BYTES.div_ceil(batch.len()).max(2));
        let mut random = fastrand::Rng::new();
        for copy in pool.chunks_exact_mut(batch.len()) {
            for &at in &value_positions {
                random.fill(&mut copy[at..at + record_bytes as usize]);
            }
        }
        Self { pool, batch_bytes: batch.len(), value_positions, next_at: 0 }
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Appends a batch whose records count up from `first`.
    pub(super) fn append(
        &mut self,
        out: &mut Vec<u8>,
        first: Stamp,
        timestamp_ms: i64,
        producer: Option<ProducerId>,
    ) {
        let start = out.len();
        out.extend_from_slice(&self.pool[self.next_at..][..self.batch_bytes]);
        self.next_at = (self.next_at + self.batch_bytes) % self.pool.len();

        let batch = &mut out[start..];
        patch(batch, FIRST_TIMESTAMP_AT, timestamp_ms.to_be_bytes());
        patch(batch, MAX_TIMESTAMP_AT, timestamp_ms.to_be_bytes());
        if let Some(ProducerId { id, epoch }) = producer {
            patch(batch, PRODUCER_ID_AT, id.to_be_bytes());
            patch(batch, PRODUCER_EPOCH_AT, epoch.to_be_bytes());
            // The protocol's sequence numbers start again at zero after `i32::MAX`.
            patch(batch, BASE_SEQUENCE_AT, (first.sequence as i32 & i32::MAX).to_be_bytes());
        }
        for (sequence, &at) in (first.sequence..).zip(&self.value_positions) {
            let value = &mut batch[at..at + STAMP_BYTES];
            patch(value, 0, first.producer.to_be_bytes());
            patch(value, 4, sequence.to_be_bytes());
            patch(value, 12, first.intended_ns.to_be_bytes());
            patch(value, 20, first.partition.to_be_bytes());
        }
        let crc = crc32_iscsi(&batch[ATTRIBUTES_AT..]);
        patch(batch, CRC_AT, crc.to_be_bytes());
    }
}

/// A batch with zeroed values, and where each value starts.
fn blank_batch(records: u32, record_bytes: u32) -> (Vec<u8>, Vec<usize>) {
    let mut batch = Vec::new();
    batch.put_i64(0); // base offset
    batch.put_i32(0); // length
    batch.put_i32(-1); // leader epoch
    batch.put_i8(2); // magic
    batch.put_bytes(0, 4 + 2); // CRC, attributes
    batch.put_u32(records - 1);
    batch.put_bytes(0, 8 + 8); // first and greatest timestamp
    batch.put_bytes(0xff, 8 + 2 + 4); // no producer id, epoch or sequence
    batch.put_u32(records);

    let mut value_positions = Vec::new();
    for offset_delta in 0..records {
        let mut head = vec![0, 0]; // attributes, timestamp delta
        put_varint(&mut head, offset_delta.into());
        put_varint(&mut head, -1); // no key
        put_varint(&mut head, record_bytes.into());
        put_varint(&mut batch, head.len() as i64 + i64::from(record_bytes) + 1);
        batch.put_slice(&head);
        value_positions.push(batch.len());
        batch.put_bytes(0, record_bytes as usize + 1); // the value, no headers
    }
    let length = (batch.len() - LENGTH_END) as i32;
    patch(&mut batch, LENGTH_AT, length.to_be_bytes());
    (batch, value_positions)
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// One whole batch inside a Fetch reply.
pub(crate) struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// Takes the batch at the front of `records`. A broker may cut the last one short, which gives `None`.
    pub(crate) fn split_off(records: &mut &'a [u8]) -> Result<Option<Self>> {
        let Some(length) = records.get(LENGTH_AT..LENGTH_END) else { return Ok(None) };
        let size = LENGTH_END + Reader(length).length()?;
        ensure!(size >= HEADER_BYTES, "a fetched batch has {size} bytes, fewer than its header");
        Ok(records.split_off(..size).map(Self))
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    pub(crate) fn next_offset(&self) -> i64 {
        let last_delta = i32::from_be_bytes(self.field(LAST_OFFSET_DELTA_AT));
        i64::from_be_bytes(self.field(0)).saturating_add(i64::from(last_delta) + 1)
    }

    pub(crate) fn crc_matches(&self) -> bool {
        u32::from_be_bytes(self.field(CRC_AT)) == crc32_iscsi(&self.0[ATTRIBUTES_AT..])
    }

    pub(crate) fn is_compressed(&self) -> bool {
        i16::from_be_bytes(self.field(ATTRIBUTES_AT)) & CODEC_MASK != 0
    }

    /// Visits each record's stamp. Fails at the first record that the generator cannot have written.
    pub(crate) fn stamps(&self, record_bytes: u32, mut visit: impl FnMut(Stamp)) -> Result<()> {
        let mut records = Reader(&self.0[HEADER_BYTES..]);
        while !records.0.is_empty() {
            let mut record = Reader(records.varint_bytes()?);
            record.take(1)?; // attributes
            record.varint()?; // timestamp delta
            record.varint()?; // offset delta
            record.varint_bytes()?; // key
            let mut value = Reader(record.varint_bytes()?);
            ensure!(value.0.len() == record_bytes as usize, "a record has the wrong size");
            visit(Stamp {
                producer: value.i32()? as u32,
                sequence: value.i64()? as u64,
                intended_ns: value.i64()? as u64,
                partition: value.i32()? as u32,
            });
        }
        Ok(())
    }
}
