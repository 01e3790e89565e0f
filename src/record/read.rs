//! Reads the records of a batch with their content, one at a time.

use super::records::{Payload, Plain, Source, length, varint, varlong};
use super::{Damage, Header, verify};
use crate::types::Offset;

pub(crate) struct Record<'a> {
    pub(crate) offset: Offset,
    pub(crate) timestamp_ms: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Headers<'a>,
}

/// Decoded only as they are read, because a list of empty ones would take 16 times their bytes.
pub(crate) struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// In order. A name may repeat.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut source = Plain::new(self.0);
        std::iter::from_fn(move || next_header(&mut source).ok())
    }
}

/// Holds one record in memory. A compacted batch has gaps in its offsets, and may have no record at all.
pub(crate) struct Records<'a> {
    header: &'a Header,
    source: Payload<'a>,
    left: i32,
    record: Vec<u8>,
}

impl<'a> Records<'a> {
    /// Verifies the batch at the front of `bytes`.
    pub(crate) fn open(bytes: &'a [u8]) -> Result<Self, Damage> {
        let header = verify(bytes)?;
        let left = header.record_count.get();
        Ok(Self { header, source: Payload::open(header, bytes)?, left, record: Vec::new() })
    }

    pub(crate) fn next(&mut self) -> Result<Option<Record<'_>>, Damage> {
        if self.left <= 0 {
            return Ok(None);
        }
        self.left -= 1;
        self.record.clear();
        let size_bytes = length(&mut self.source)?;
        self.source.copy(size_bytes, |part| self.record.extend_from_slice(part))?;

        let source = &mut Plain::new(&self.record);
        let _attributes = source.byte()?;
        let timestamp_ms = self.header.timestamp_at(varlong(source)?);
        let offset = self.header.offset_at(varint(source)?);
        let (key, value) = (nullable(source)?, nullable(source)?);
        let count = length(source)?;
        let headers = Headers(&self.record[source.position()..]);
        (0..count).try_for_each(|_| next_header(source).map(drop))?;
        if !source.is_exhausted()? {
            return Err(Damage::Framing);
        }
        Ok(Some(Record { offset, timestamp_ms, key, value, headers }))
    }
}

fn next_header<'a>(source: &mut Plain<'a>) -> Result<(&'a [u8], Option<&'a [u8]>), Damage> {
    Ok((nullable(source)?.ok_or(Damage::Framing)?, nullable(source)?))
}

fn nullable<'a>(source: &mut Plain<'a>) -> Result<Option<&'a [u8]>, Damage> {
    match varint(source)? {
        -1 => Ok(None),
        size => {
            usize::try_from(size).ok().and_then(|size| source.slice(size)).map(Some).ok_or(Damage::Framing)
        }
    }
}
