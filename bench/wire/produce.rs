//! Produce requests for one topic, and their replies.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use bytes::BufMut;
use kafka_protocol::messages::ApiKey;

use super::batch::{ProducerId, Stamp, Templates};
use super::{Reader, begin_request, patch, put_string, seal_request};

pub(crate) const VERSIONS: RangeInclusive<i16> = 3..=8;

pub(crate) struct Codec {
    version: i16,
    /// Everything that comes before the first partition.
    head: Vec<u8>,
    producer: Option<ProducerId>,
}

/// What became of one partition's batch.
pub(crate) struct Outcome {
    pub(crate) partition: u32,
    pub(crate) error_code: i16,
    pub(crate) base_offset: i64,
}

impl Codec {
    pub(crate) fn new(
        version: i16,
        topic: &str,
        acks: i16,
        timeout: Duration,
        producer: Option<ProducerId>,
    ) -> Self {
        let mut head = Vec::new();
        begin_request(&mut head, ApiKey::Produce, version);
        head.put_i16(-1); // no transactional id
        head.put_i16(acks);
        head.put_i32(timeout.as_millis() as i32);
        head.put_i32(1);
        put_string(&mut head, topic);
        head.put_u32(0); // partitions
        Self { version, head, producer }
    }

    /// Appends a request with a batch for each of these first stamps, and says how many they were.
    pub(crate) fn encode(
        &self,
        out: &mut Vec<u8>,
        correlation_id: i32,
        templates: &mut Templates,
        timestamp_ms: i64,
        batches: impl Iterator<Item = Stamp>,
    ) -> usize {
        let start = out.len();
        out.extend_from_slice(&self.head);
        let mut count = 0u32;
        for first in batches {
            count += 1;
            out.extend_from_slice(&first.partition.to_be_bytes());
            out.extend_from_slice(&(templates.batch_bytes() as u32).to_be_bytes());
            templates.append(out, first, timestamp_ms, self.producer);
        }
        patch(out, start + self.head.len() - 4, count.to_be_bytes());
        seal_request(&mut out[start..], correlation_id);
        count as usize
    }

    pub(crate) fn decode(
        &self,
        frame: &[u8],
        correlation_id: i32,
        mut visit: impl FnMut(Outcome) -> Result<()>,
    ) -> Result<()> {
        let mut reply = Reader::reply(frame, correlation_id)?;
        for _topic in 0..reply.length()? {
            reply.skip_string()?;
            for _partition in 0..reply.length()? {
                visit(self.outcome(&mut reply)?)?;
            }
        }
        Ok(())
    }

    fn outcome(&self, reply: &mut Reader) -> Result<Outcome> {
        let outcome =
            Outcome { partition: reply.i32()? as u32, error_code: reply.i16()?, base_offset: reply.i64()? };
        reply.take(if self.version >= 5 { 16 } else { 8 })?; // log append time, log start offset
        if self.version >= 8 {
            for _record_error in 0..reply.length()? {
                reply.i32()?;
                reply.skip_string()?;
            }
            reply.skip_string()?; // error message
        }
        Ok(outcome)
    }
}
