//! What a consumer says on its connection: Fetch within an incremental session, and ListOffsets to learn
//! where a log begins once retention has overtaken it.
//!
//! The waits and sizes are the Java consumer's defaults.

use std::ops::{Range, RangeInclusive};

use anyhow::{Result, bail};
use bytes::BufMut;
use kafka_protocol::ResponseError::{FetchSessionIdNotFound, InvalidFetchSessionEpoch};
use kafka_protocol::messages::ApiKey;

use super::aborted::Aborted;
use super::names::Names;
use super::{Reader, begin_request, error_name, put_string, seal_request};

pub(crate) const VERSIONS: RangeInclusive<i16> = 7..=11;
pub(crate) const FIRST_WITH_ZSTD: i16 = 10;
pub(crate) const LIST_OFFSETS_VERSION: i16 = 2;
pub(crate) const MAX_WAIT_MS: u32 = 500;
const MIN_BYTES: i32 = 1;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const EARLIEST_OFFSET: i64 = -2;

pub(crate) struct Session {
    version: i16,
    reads_committed: bool,
    correlation_id: i32,
    /// Zero until the broker grants a session, which it need not do.
    id: i32,
    epoch: i32,
}

/// One partition's part of a reply.
pub(crate) struct Fetched {
    pub(crate) partition: u32,
    pub(crate) error_code: i16,
    /// How far this consumer may read: the high watermark, or the last stable offset.
    pub(crate) end_offset: i64,
    pub(crate) aborted: Option<Box<Aborted>>,
    /// Where its batches lie in the reply.
    pub(crate) records: Range<usize>,
}

pub(crate) struct LogStart {
    pub(crate) partition: u32,
    pub(crate) error_code: i16,
    pub(crate) offset: i64,
}

impl Session {
    pub(crate) fn new(version: i16, reads_committed: bool) -> Self {
        Self { version, reads_committed, correlation_id: 0, id: 0, epoch: 0 }
    }

    /// Whether the next request may leave out the partitions whose offset has not moved.
    pub(crate) fn is_incremental(&self) -> bool {
        self.id != 0
    }

    /// Appends a request for these partitions, which come in order, and offsets.
    pub(crate) fn encode(
        &mut self,
        out: &mut Vec<u8>,
        names: &Names,
        offsets: impl Iterator<Item = (u32, i64)>,
    ) -> Result<()> {
        let start = out.len();
        begin_request(out, ApiKey::Fetch, self.version);
        out.put_i32(-1); // not a replica
        out.put_u32(MAX_WAIT_MS);
        out.put_i32(MIN_BYTES);
        out.put_i32(MAX_BYTES);
        out.put_i8(self.reads_committed.into());
        out.put_i32(self.id);
        out.put_i32(self.epoch);
        names.put_partitions(out, offsets, |out, offset| {
            if self.version >= 9 {
                out.put_i32(-1); // any leader epoch
            }
            out.put_i64(offset);
            out.put_i64(-1); // log start offset
            out.put_i32(PARTITION_MAX_BYTES);
            Ok(())
        })?;
        out.put_i32(0); // forgotten topics
        if self.version >= 11 {
            put_string(out, ""); // rack
        }
        self.seal(&mut out[start..]);
        Ok(())
    }

    /// Reads the reply to the last request. If the broker has dropped the session, the next one starts anew.
    pub(crate) fn decode(
        &mut self,
        frame: &[u8],
        names: &Names,
        mut visit: impl FnMut(Fetched),
    ) -> Result<()> {
        let mut reply = Reader::reply(frame, self.correlation_id)?;
        reply.i32()?; // throttle time
        let (error_code, id) = (reply.i16()?, reply.i32()?);
        let dropped = [FetchSessionIdNotFound.code(), InvalidFetchSessionEpoch.code()].contains(&error_code);
        if error_code != 0 && !dropped {
            bail!("a fetch failed with {}", error_name(error_code));
        }
        (self.id, self.epoch) =
            if dropped || id == 0 { (0, 0) } else { (id, self.epoch.checked_add(1).unwrap_or(1)) };

        names.read_partitions(&mut reply, |partition, reply| {
            let (error_code, high_watermark, stable_offset) = (reply.i16()?, reply.i64()?, reply.i64()?);
            let end_offset = if self.reads_committed { stable_offset } else { high_watermark };
            reply.take(8)?; // log start offset
            let aborted = match reply.length()? {
                0 => None,
                count => Some(read_aborted(reply, count)?),
            };
            if self.version >= 11 {
                reply.i32()?; // preferred read replica
            }
            let size = reply.length()?;
            let start = frame.len() - reply.0.len();
            reply.take(size)?;
            visit(Fetched { partition, error_code, end_offset, aborted, records: start..start + size });
            Ok(())
        })
    }

    /// Appends a request for the first offsets of these partitions, which come in order.
    pub(crate) fn encode_log_starts(
        &mut self,
        out: &mut Vec<u8>,
        names: &Names,
        partitions: &[u32],
    ) -> Result<()> {
        let start = out.len();
        begin_request(out, ApiKey::ListOffsets, LIST_OFFSETS_VERSION);
        out.put_i32(-1); // not a replica
        out.put_i8(0); // read uncommitted
        names.put_partitions(out, partitions.iter().map(|&partition| (partition, ())), |out, ()| {
            out.put_i64(EARLIEST_OFFSET);
            Ok(())
        })?;
        self.seal(&mut out[start..]);
        Ok(())
    }

    pub(crate) fn decode_log_starts(&self, frame: &[u8], names: &Names) -> Result<Vec<LogStart>> {
        let (mut reply, mut starts) = (Reader::reply(frame, self.correlation_id)?, Vec::new());
        reply.i32()?; // throttle time
        names.read_partitions(&mut reply, |partition, reply| {
            let (error_code, _timestamp, offset) = (reply.i16()?, reply.i64()?, reply.i64()?);
            starts.push(LogStart { partition, error_code, offset });
            Ok(())
        })?;
        Ok(starts)
    }

    fn seal(&mut self, frame: &mut [u8]) {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        seal_request(frame, self.correlation_id);
    }
}

fn read_aborted(reply: &mut Reader, count: usize) -> Result<Box<Aborted>> {
    let listed = (0..count).map(|_| {
        let (producer, first_offset) = (reply.i64()?, reply.i64()?);
        Ok((first_offset, producer))
    });
    Ok(Box::new(Aborted::new(listed.collect::<Result<_>>()?)))
}
