//! The fixed fields at the front of a batch, and the checksum that guards the rest.

use std::mem::offset_of;

use zerocopy::big_endian::{I16, I32, I64, U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Damage;
use super::codec::Codec;
use crate::types::{LeaderEpoch, Offset, ProducerId};

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

pub(super) const MAGIC: i8 = 2;
/// Every format, old ones included, has its version here.
pub(super) const MAGIC_AT: usize = offset_of!(Header, magic);
/// The length field counts the bytes from here on.
pub(super) const LENGTH_FROM: usize = offset_of!(Header, leader_epoch);
const CRC_FROM: usize = offset_of!(Header, attributes);

pub(super) const CODEC_MASK: u16 = 0b111;
pub(super) const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;
/// The base timestamp is the time from which compaction may remove the batch.
pub(super) const DELETE_HORIZON: u16 = 1 << 6;

#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    pub(super) base_offset: I64,
    pub(super) length: I32,
    pub(super) leader_epoch: I32,
    pub(super) magic: i8,
    pub(super) crc: U32,
    pub(super) attributes: U16,
    pub(super) last_offset_delta: I32,
    pub(super) base_timestamp: I64,
    pub(super) max_timestamp: I64,
    pub(super) producer_id: I64,
    pub(super) producer_epoch: I16,
    pub(super) base_sequence: I32,
    pub(super) record_count: I32,
}

impl Header {
    /// Views the front of `bytes` as a header. Checks only that there are enough of them.
    pub(crate) fn parse(bytes: &[u8]) -> Option<&Header> {
        Header::ref_from_prefix(bytes).ok().map(|(header, _)| header)
    }

    /// That of a batch with no records, no times and no producer.
    pub(super) fn blank() -> Header {
        Header {
            leader_epoch: I32::new(-1),
            magic: MAGIC,
            base_timestamp: I64::new(-1),
            max_timestamp: I64::new(-1),
            producer_id: I64::new(-1),
            producer_epoch: I16::new(-1),
            base_sequence: I32::new(-1),
            ..Header::new_zeroed()
        }
    }

    /// For batches whose size has been checked.
    pub(super) fn edit(batch: &mut [u8]) -> &mut Header {
        Header::mut_from_prefix(batch).expect("a checked batch has a whole header").0
    }

    pub(crate) fn base_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    /// Wraps, because the checksum does not cover the base offset and a damaged one can be anything.
    pub(crate) fn next_offset(&self) -> Offset {
        Offset(self.base_offset.get().wrapping_add(i64::from(self.last_offset_delta()) + 1))
    }

    /// The size of the whole batch, or 0 if its length is negative.
    pub(crate) fn size_bytes(&self) -> usize {
        usize::try_from(self.length.get()).map_or(0, |length| LENGTH_FROM + length)
    }

    pub(crate) fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.get())
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.max_timestamp.get()
    }

    pub(crate) fn last_offset_delta(&self) -> i32 {
        self.last_offset_delta.get()
    }

    /// Whether it ends after it begins, as even an empty batch in a log does.
    pub(crate) fn has_offsets(&self) -> bool {
        self.last_offset_delta() >= 0
    }

    pub(crate) fn producer_id(&self) -> Option<ProducerId> {
        Some(self.producer_id.get()).filter(|id| *id >= 0).map(ProducerId)
    }

    pub(crate) fn producer_epoch(&self) -> i16 {
        self.producer_epoch.get()
    }

    pub(crate) fn base_sequence(&self) -> i32 {
        self.base_sequence.get()
    }

    /// Sequences go on from `i32::MAX` to 0. A batch without one gives -1.
    pub(crate) fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            ..0 => -1,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    /// How many records a consumer gets out of it.
    pub(crate) fn data_records(&self) -> u64 {
        if self.is_control() { 0 } else { self.record_count.get() as u64 }
    }

    /// Only compaction and repair make batches without records.
    pub(crate) fn is_empty(&self) -> bool {
        self.record_count.get() == 0
    }

    /// Whether it only takes up offsets, and tells nothing of a producer either.
    pub(crate) fn is_filler(&self) -> bool {
        self.is_empty() && self.producer_id().is_none()
    }

    pub(crate) fn is_zstd(&self) -> bool {
        self.codec() == Ok(Some(Codec::Zstd))
    }

    pub(crate) fn is_log_append_time(&self) -> bool {
        self.has(LOG_APPEND_TIME)
    }

    /// Whether it marks the end of a transaction, and holds nothing for applications.
    pub(crate) fn is_control(&self) -> bool {
        self.has(CONTROL)
    }

    /// Whether it is part of a transaction: its records or its marker.
    pub(crate) fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL)
    }

    pub(crate) fn delete_horizon_ms(&self) -> Option<i64> {
        self.has(DELETE_HORIZON).then(|| self.base_timestamp.get())
    }

    pub(super) fn set(&mut self, attribute: u16) {
        self.attributes.set(self.attributes.get() | attribute);
    }

    pub(super) fn has(&self, attribute: u16) -> bool {
        self.attributes.get() & attribute != 0
    }

    pub(crate) fn codec(&self) -> Result<Option<Codec>, Damage> {
        Codec::numbered((self.attributes.get() & CODEC_MASK) as u8)
    }

    pub(super) fn offset_at(&self, delta: i32) -> Offset {
        Offset(self.base_offset.get().wrapping_add(delta.into()))
    }

    /// The timestamp that consumers see on a record with this delta.
    pub(super) fn timestamp_at(&self, delta_ms: i64) -> i64 {
        if self.is_log_append_time() {
            self.max_timestamp()
        } else {
            self.base_timestamp.get().wrapping_add(delta_ms)
        }
    }
}

#[inline]
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    // Unlike `checksum` and `Digest`, this neither selects an algorithm nor copies its parameters.
    crc_fast::crc32_iscsi(bytes)
}

/// Checks the format, length and checksum of the batch at the front of `bytes`, and that it takes up offsets.
/// The checksum leaves out the base offset and the leader epoch, so the caller judges those.
pub(crate) fn verify(bytes: &[u8]) -> Result<&Header, Damage> {
    let header = verify_checksum(bytes)?;
    if header.has_offsets() { Ok(header) } else { Err(Damage::Backwards(header.last_offset_delta())) }
}

pub(super) fn verify_checksum(bytes: &[u8]) -> Result<&Header, Damage> {
    let header = Header::parse(bytes).ok_or(Damage::Incomplete)?;
    if header.magic != MAGIC {
        return Err(Damage::Magic(header.magic));
    }
    if header.size_bytes() < HEADER_BYTES {
        return Err(Damage::Length(header.length.get()));
    }
    let computed = crc32c(bytes.get(CRC_FROM..header.size_bytes()).ok_or(Damage::Incomplete)?);
    let stored = header.crc.get();
    if stored != computed {
        return Err(Damage::Crc { stored, computed });
    }
    Ok(header)
}

/// Gives an admitted batch its place in the log. The checksum stays valid.
pub(crate) fn stamp(batch: &mut [u8], base: Offset, epoch: LeaderEpoch) {
    let header = Header::edit(batch);
    header.base_offset.set(base.0);
    header.leader_epoch.set(epoch.0);
}

/// Makes a finished batch an idempotent producer's.
pub(crate) fn stamp_producer(batch: &mut [u8], id: ProducerId, epoch: i16, base_sequence: i32) {
    let header = Header::edit(batch);
    header.producer_id.set(id.0);
    header.producer_epoch.set(epoch);
    header.base_sequence.set(base_sequence);
    seal(batch);
}

/// As `stamp_producer`, for a batch inside a transaction.
#[cfg(test)]
pub(crate) fn stamp_transactional(batch: &mut [u8], id: ProducerId, epoch: i16, base_sequence: i32) {
    Header::edit(batch).set(TRANSACTIONAL);
    stamp_producer(batch, id, epoch, base_sequence);
}

/// Brings the checksum up to date.
pub(super) fn seal(batch: &mut [u8]) {
    let crc = crc32c(&batch[CRC_FROM..]);
    Header::edit(batch).crc.set(crc);
}
