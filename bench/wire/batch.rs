//! The layout of a record batch and of the stamp that opens each value, and a view of fetched batches.

use anyhow::{Result, ensure};
use crc_fast::crc32_iscsi;

use super::compress::Decompressor;
use super::{MAX_REPLY_BYTES, Reader};

pub(crate) const STAMP_BYTES: usize = 24;
/// More than a record of the generator's has beside its value.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 40;

pub(super) const LENGTH_AT: usize = 8;
pub(super) const LENGTH_END: usize = 12;
pub(super) const CRC_AT: usize = 17;
pub(super) const ATTRIBUTES_AT: usize = 21;
pub(super) const LAST_OFFSET_DELTA_AT: usize = 23;
pub(super) const FIRST_TIMESTAMP_AT: usize = 27;
pub(super) const MAX_TIMESTAMP_AT: usize = 35;
pub(super) const PRODUCER_ID_AT: usize = 43;
pub(super) const PRODUCER_EPOCH_AT: usize = 51;
pub(super) const BASE_SEQUENCE_AT: usize = 53;
pub(super) const COUNT_AT: usize = 57;
pub(super) const HEADER_BYTES: usize = 61;
const CODEC_MASK: i16 = 0b111;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
/// In the key of a marker, after its version.
const ABORT_TYPE: [u8; 2] = [0, 0];

/// Who sent a record, its place among that producer's records in its partition, when it was due, and
/// where it was sent.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    /// Among the producers of its topic.
    pub(crate) producer: u32,
    pub(crate) sequence: u64,
    pub(crate) intended_ns: u64,
    pub(crate) partition: u32,
}

impl Stamp {
    /// Stands for the producer in the records of a transaction that is to be aborted.
    pub(crate) const ABORTED: u32 = u32::from_be_bytes(*b"ABRT");
}

/// What a broker knows an idempotent producer by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ProducerId {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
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

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(ATTRIBUTES_AT))
    }

    pub(super) fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.field(PRODUCER_ID_AT))
    }

    pub(super) fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    pub(crate) fn is_marker(&self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub(super) fn is_abort_marker(&self) -> bool {
        self.is_marker()
            && next_record(&mut Reader(&self.0[HEADER_BYTES..]))
                .is_ok_and(|(key, _)| key.get(2..4) == Some(&ABORT_TYPE))
    }

    /// As its header claims.
    pub(crate) fn records(&self) -> usize {
        u32::from_be_bytes(self.field(COUNT_AT)) as usize
    }

    /// Visits each record's stamp. Fails for a wrong CRC, and at the first record that the generator cannot
    /// have written.
    pub(crate) fn stamps(
        &self,
        record_bytes: u32,
        decompressor: &mut Decompressor,
        mut visit: impl FnMut(Stamp),
    ) -> Result<()> {
        ensure!(u32::from_be_bytes(self.field(CRC_AT)) == crc32_iscsi(&self.0[ATTRIBUTES_AT..]));
        let mut records = Reader(&self.0[HEADER_BYTES..]);
        if let codec @ 1.. = self.attributes() & CODEC_MASK {
            let max_bytes = self.records() * (record_bytes as usize + RECORD_OVERHEAD_BYTES);
            records.0 = decompressor.decompress(codec, records.0, max_bytes.min(2 * MAX_REPLY_BYTES))?;
        }
        while !records.0.is_empty() {
            let mut value = Reader(next_record(&mut records)?.1);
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

/// Its key and value.
#[inline(always)]
fn next_record<'a>(records: &mut Reader<'a>) -> Result<(&'a [u8], &'a [u8])> {
    let mut record = Reader(records.varint_bytes()?);
    record.take(1)?; // attributes
    record.varint()?; // timestamp delta
    record.varint()?; // offset delta
    Ok((record.varint_bytes()?, record.varint_bytes()?))
}
