//! Fetch requests for one topic within an incremental session, and their replies.
//!
//! The waits and sizes are the Java consumer's defaults.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use bytes::BufMut;
use kafka_protocol::ResponseError::{FetchSessionIdNotFound, InvalidFetchSessionEpoch};
use kafka_protocol::messages::ApiKey;

use super::{Reader, begin_request, error_name, put_string, seal_request};

pub(crate) const VERSIONS: RangeInclusive<i16> = 7..=11;
pub(crate) const MAX_WAIT_MS: u32 = 500;
const MIN_BYTES: i32 = 1;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub(crate) struct Session {
    version: i16,
    topic: String,
    correlation_id: i32,
    /// Zero until the broker grants a session, which it need not do.
    id: i32,
    epoch: i32,
}

/// One partition's part of a reply.
pub(crate) struct Fetched<'a> {
    pub(crate) partition: u32,
    pub(crate) error_code: i16,
    pub(crate) high_watermark: i64,
    pub(crate) records: &'a [u8],
}

impl Session {
    pub(crate) fn new(version: i16, topic: &str) -> Self {
        Self { version, topic: topic.into(), correlation_id: 0, id: 0, epoch: 0 }
    }

    /// Whether the next request may leave out the partitions whose offset has not moved.
    pub(crate) fn is_incremental(&self) -> bool {
        self.id != 0
    }

    /// Appends a request for these partitions and offsets.
    pub(crate) fn encode(&mut self, out: &mut Vec<u8>, offsets: impl ExactSizeIterator<Item = (u32, i64)>) {
        let start = out.len();
        begin_request(out, ApiKey::Fetch, self.version);
        out.put_i32(-1); // not a replica
        out.put_u32(MAX_WAIT_MS);
        out.put_i32(MIN_BYTES);
        out.put_i32(MAX_BYTES);
        out.put_i8(0); // read uncommitted
        out.put_i32(self.id);
        out.put_i32(self.epoch);
        out.put_i32((offsets.len() > 0).into());
        if offsets.len() > 0 {
            put_string(out, &self.topic);
            out.put_i32(offsets.len() as i32);
        }
        for (partition, offset) in offsets {
            out.put_u32(partition);
            if self.version >= 9 {
                out.put_i32(-1); // any leader epoch
            }
            out.put_i64(offset);
            out.put_i64(-1); // log start offset
            out.put_i32(PARTITION_MAX_BYTES);
        }
        out.put_i32(0); // forgotten topics
        if self.version >= 11 {
            put_string(out, ""); // rack
        }
        self.correlation_id = self.correlation_id.wrapping_add(1);
        seal_request(&mut out[start..], self.correlation_id);
    }

    /// Reads the reply to the last request. If the broker has dropped the session, the next one starts anew.
    pub(crate) fn decode(
        &mut self,
        frame: &[u8],
        mut visit: impl FnMut(Fetched) -> Result<()>,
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

        for _topic in 0..reply.length()? {
            reply.skip_string()?;
            for _partition in 0..reply.length()? {
                visit(self.fetched(&mut reply)?)?;
            }
        }
        Ok(())
    }

    fn fetched<'a>(&self, reply: &mut Reader<'a>) -> Result<Fetched<'a>> {
        let (partition, error_code, high_watermark) = (reply.i32()? as u32, reply.i16()?, reply.i64()?);
        reply.take(16)?; // last stable offset, log start offset
        let aborted_transactions = reply.length()?;
        reply.take(16 * aborted_transactions)?;
        if self.version >= 11 {
            reply.i32()?; // preferred read replica
        }
        let size = reply.length()?;
        Ok(Fetched { partition, error_code, high_watermark, records: reply.take(size)? })
    }
}
