//! What compaction does to batches: looks at their keys, takes records out, and stands in for whole ones.
//!
//! Records stream through, so none is ever held whole. One that stays is copied byte for byte, and its batch
//! keeps its offset range, producer, sequence numbers and codec.

use super::compress::Compressor;
use super::records::{Payload, Plain, Source, length, varint, varlong};
use super::{Damage, Header};
use crate::types::{LeaderEpoch, Offset};

/// What decides whether a record stays, apart from its key.
#[derive(Clone, Copy)]
pub(crate) struct Outline {
    pub(crate) offset: Offset,
    pub(crate) has_key: bool,
    pub(crate) is_tombstone: bool,
}

/// A pass over the keys of a stored batch whose checksum has been verified.
pub(crate) struct Keys<'a> {
    header: &'a Header,
    source: Payload<'a>,
    left: i32,
}

impl<'a> Keys<'a> {
    pub(crate) fn open(batch: &'a [u8]) -> Result<Self, Damage> {
        let header = Header::parse(batch).ok_or(Damage::Incomplete)?;
        Ok(Self { header, source: Payload::open_stored(header, batch)?, left: header.record_count.get() })
    }

    /// Moves past the next record, and hands its key to `key` in any number of parts.
    pub(crate) fn next(&mut self, key: impl FnMut(&[u8])) -> Result<Option<Outline>, Damage> {
        if self.left <= 0 {
            return Ok(None);
        }
        self.left -= 1;
        let source = &mut self.source;
        let end = length(source)? + source.position();
        let (_attributes, _time_delta) = (source.byte()?, varlong(source)?);
        let offset = self.header.offset_at(varint(source)?);
        let key_bytes = usize::try_from(varint(source)?).ok();
        source.copy(key_bytes.unwrap_or(0), key)?;
        let is_tombstone = varint(source)? < 0;
        source.skip(end.checked_sub(source.position()).ok_or(Damage::Framing)?)?;
        Ok(Some(Outline { offset, has_key: key_bytes.is_some(), is_tombstone }))
    }
}

/// Makes a stored batch anew with some of its records.
pub(crate) struct Sieve<'a> {
    header: Header,
    source: Payload<'a>,
    kept: Compressor,
    kept_count: i32,
    max_timestamp_ms: i64,
}

impl<'a> Sieve<'a> {
    pub(crate) fn open(batch: &'a [u8]) -> Result<Self, Damage> {
        let header = Header::parse(batch).ok_or(Damage::Incomplete)?;
        let (source, kept) = (Payload::open_stored(header, batch)?, Compressor::new(header.codec()?, None));
        Ok(Self { header: header.clone(), source, kept, kept_count: 0, max_timestamp_ms: -1 })
    }

    /// Moves past the next record.
    pub(crate) fn pass(&mut self, keep: bool) -> Result<(), Damage> {
        let size_bytes = length(&mut self.source)?;
        if !keep {
            return self.source.skip(size_bytes);
        }
        self.kept.write_varint(size_bytes as i64);
        // The attributes and the longest timestamp.
        let (mut front, mut front_bytes) = ([0; 11], 0);
        self.source.copy(size_bytes, |part| {
            front_bytes += std::io::Write::write(&mut &mut front[front_bytes..], part).unwrap_or(0);
            self.kept.write(part);
        })?;
        let time_delta = varlong(&mut Plain::new(&front[1..]))?;
        self.max_timestamp_ms = self.max_timestamp_ms.max(self.header.timestamp_at(time_delta));
        self.kept_count += 1;
        Ok(())
    }

    /// At least one record has been kept.
    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.header.record_count.set(self.kept_count);
        self.header.max_timestamp.set(self.max_timestamp_ms);
        self.kept.finish(&self.header)
    }
}

/// A batch without its records, which still tells of its producer's sequence numbers.
pub(crate) fn emptied(batch: &Header) -> Vec<u8> {
    let mut header = batch.clone();
    header.record_count.set(0);
    header.base_timestamp.set(-1);
    header.max_timestamp.set(-1);
    Compressor::new(None, None).finish(&header)
}

/// An empty batch that covers `offsets` offsets from `base`.
pub(crate) fn filler(base: Offset, offsets: i32, epoch: LeaderEpoch) -> Vec<u8> {
    let mut header = Header::blank();
    header.base_offset.set(base.0);
    header.last_offset_delta.set(offsets - 1);
    header.leader_epoch.set(epoch.0);
    Compressor::new(None, None).finish(&header)
}
