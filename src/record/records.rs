//! One pass over the records of a batch, which checks their framing and skips their content.

use std::ops::ControlFlow;

use super::codec::Decompressed;
use super::{Damage, HEADER_BYTES, Header, verify};
use crate::types::Offset;

/// What the broker needs to know of a record.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) offset_delta: i32,
    pub(super) timestamp_ms: i64,
    pub(super) has_key: bool,
}

/// The bytes of a batch's records, in order.
pub(super) trait Source {
    fn byte(&mut self) -> Result<u8, Damage>;
    fn skip(&mut self, count: usize) -> Result<(), Damage>;
    /// How many bytes have been read or skipped.
    fn position(&self) -> usize;
    fn is_exhausted(&mut self) -> Result<bool, Damage>;
    /// The next bytes that are at hand: at least one, and at most `max_bytes`.
    fn take(&mut self, max_bytes: usize) -> Result<&[u8], Damage>;

    /// Hands the next `count` bytes to `sink`.
    fn copy(&mut self, mut count: usize, mut sink: impl FnMut(&[u8])) -> Result<(), Damage> {
        while count > 0 {
            let part = self.take(count)?;
            count -= part.len();
            sink(part);
        }
        Ok(())
    }
}

pub(super) struct Plain<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Plain<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub(super) fn slice(&mut self, count: usize) -> Option<&'a [u8]> {
        let slice = self.bytes.get(self.position..)?.get(..count)?;
        self.position += count;
        Some(slice)
    }
}

impl Source for Plain<'_> {
    #[inline]
    fn byte(&mut self) -> Result<u8, Damage> {
        let byte = *self.bytes.get(self.position).ok_or(Damage::MissingRecords)?;
        self.position += 1;
        Ok(byte)
    }

    #[inline]
    fn skip(&mut self, count: usize) -> Result<(), Damage> {
        self.position += count;
        if self.position > self.bytes.len() { Err(Damage::MissingRecords) } else { Ok(()) }
    }

    fn position(&self) -> usize {
        self.position
    }

    fn is_exhausted(&mut self) -> Result<bool, Damage> {
        Ok(self.position == self.bytes.len())
    }

    fn take(&mut self, max_bytes: usize) -> Result<&[u8], Damage> {
        let left_bytes = self.bytes.len().saturating_sub(self.position);
        self.slice(max_bytes.min(left_bytes).max(1)).ok_or(Damage::MissingRecords)
    }
}

/// Either source, for readers that stop between records.
pub(super) enum Payload<'a> {
    Plain(Plain<'a>),
    Compressed(Box<Decompressed<'a>>),
}

impl<'a> Payload<'a> {
    /// The records of the batch at the front of `bytes`.
    pub(super) fn open(header: &Header, bytes: &'a [u8]) -> Result<Self, Damage> {
        let payload = bytes.get(HEADER_BYTES..header.size_bytes()).ok_or(Damage::Incomplete)?;
        Ok(match header.codec()? {
            None => Self::Plain(Plain::new(payload)),
            Some(codec) => Self::Compressed(Box::new(Decompressed::open(codec, payload)?)),
        })
    }

    /// For a batch in the log. It was within the limit on output when it was admitted, and has only lost
    /// records since. The limit follows the compressed size, so it may have fallen further than the output.
    pub(super) fn open_stored(header: &Header, bytes: &'a [u8]) -> Result<Self, Damage> {
        let mut payload = Self::open(header, bytes)?;
        if let Self::Compressed(source) = &mut payload {
            source.output_limit_bytes = usize::MAX;
        }
        Ok(payload)
    }
}

macro_rules! either {
    ($payload:expr, $method:ident($($argument:expr)?)) => {
        match $payload {
            Payload::Plain(source) => source.$method($($argument)?),
            Payload::Compressed(source) => source.$method($($argument)?),
        }
    };
}

impl Source for Payload<'_> {
    #[inline]
    fn byte(&mut self) -> Result<u8, Damage> {
        either!(self, byte())
    }

    fn skip(&mut self, count: usize) -> Result<(), Damage> {
        either!(self, skip(count))
    }

    fn position(&self) -> usize {
        either!(self, position())
    }

    fn is_exhausted(&mut self) -> Result<bool, Damage> {
        either!(self, is_exhausted())
    }

    fn take(&mut self, max_bytes: usize) -> Result<&[u8], Damage> {
        either!(self, take(max_bytes))
    }
}

/// The offset and time of the first record from `from` on that is no older than `at_least_ms`, in a stored
/// batch.
pub(crate) fn find_timestamp(
    batch: &[u8],
    from: Offset,
    at_least_ms: i64,
) -> Result<Option<(Offset, i64)>, Damage> {
    if Header::parse(batch).is_some_and(|header| header.max_timestamp() < at_least_ms) {
        return Ok(None);
    }
    walk_times(batch, |offset, time_ms| {
        if offset >= from && time_ms >= at_least_ms {
            ControlFlow::Break((offset, time_ms))
        } else {
            ControlFlow::Continue(())
        }
    })
}

/// The greatest timestamp from `from` on in a stored batch, or -1.
pub(crate) fn max_timestamp(batch: &[u8], from: Offset) -> Result<i64, Damage> {
    if let Some(header) = Header::parse(batch).filter(|header| header.base_offset() >= from) {
        return Ok(header.max_timestamp());
    }
    let mut max_ms = -1;
    walk_times::<()>(batch, |offset, time_ms| {
        max_ms = if offset >= from { max_ms.max(time_ms) } else { max_ms };
        ControlFlow::Continue(())
    })?;
    Ok(max_ms)
}

fn walk_times<B>(
    batch: &[u8],
    mut visit: impl FnMut(Offset, i64) -> ControlFlow<B>,
) -> Result<Option<B>, Damage> {
    let header = verify(batch)?;
    walk_source(header, Payload::open_stored(header, batch)?, |record| {
        let time_ms = if header.is_log_append_time() { header.max_timestamp() } else { record.timestamp_ms };
        visit(header.offset_at(record.offset_delta), time_ms)
    })
}

/// Shows each record to `visit` until it breaks. If it never does, `payload` has been found to hold
/// exactly the records that `header` counts.
pub(super) fn walk<B>(
    header: &Header,
    payload: &[u8],
    visit: impl FnMut(Record) -> ControlFlow<B>,
) -> Result<Option<B>, Damage> {
    match header.codec()? {
        None => walk_source(header, Plain::new(payload), visit),
        Some(codec) => walk_source(header, Decompressed::open(codec, payload)?, visit),
    }
}

fn walk_source<B>(
    header: &Header,
    mut source: impl Source,
    mut visit: impl FnMut(Record) -> ControlFlow<B>,
) -> Result<Option<B>, Damage> {
    let base_timestamp_ms = header.base_timestamp.get();
    for _ in 0..header.record_count.get() {
        if let ControlFlow::Break(found) = visit(read_record(&mut source, base_timestamp_ms)?) {
            return Ok(Some(found));
        }
    }
    if source.is_exhausted()? { Ok(None) } else { Err(Damage::ExtraBytes) }
}

#[inline(always)]
fn read_record(source: &mut impl Source, base_timestamp_ms: i64) -> Result<Record, Damage> {
    let size_bytes = length(source)?;
    let end = source.position() + size_bytes;
    let _attributes = source.byte()?;
    let timestamp_ms = base_timestamp_ms.wrapping_add(varlong(source)?);
    let offset_delta = varint(source)?;
    let has_key = skip_nullable(source)?;
    skip_nullable(source)?; // Value.
    for _ in 0..length(source)? {
        let name_bytes = length(source)?;
        source.skip(name_bytes)?;
        skip_nullable(source)?;
    }
    if source.position() != end {
        return Err(Damage::Framing);
    }
    Ok(Record { offset_delta, timestamp_ms, has_key })
}

/// False for null.
#[inline(always)]
fn skip_nullable(source: &mut impl Source) -> Result<bool, Damage> {
    match varint(source)? {
        -1 => Ok(false),
        size => source.skip(usize::try_from(size).map_err(|_| Damage::Framing)?).map(|()| true),
    }
}

#[inline(always)]
pub(super) fn length(source: &mut impl Source) -> Result<usize, Damage> {
    usize::try_from(varint(source)?).map_err(|_| Damage::Framing)
}

#[inline(always)]
pub(super) fn varint(source: &mut impl Source) -> Result<i32, Damage> {
    i32::try_from(zigzag::<5>(source)?).map_err(|_| Damage::Framing)
}

#[inline(always)]
pub(super) fn varlong(source: &mut impl Source) -> Result<i64, Damage> {
    zigzag::<10>(source)
}

#[inline(always)]
fn zigzag<const MAX_BYTES: u32>(source: &mut impl Source) -> Result<i64, Damage> {
    let mut bits = 0;
    for index in 0..MAX_BYTES {
        let byte = source.byte()?;
        bits |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    Err(Damage::Framing)
}
