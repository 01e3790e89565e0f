//! Produce requests, and their replies.

use std::ops::RangeInclusive;

use anyhow::Result;
use bytes::BufMut;
use kafka_protocol::messages::ApiKey;

use super::names::Names;
use super::templates::{Draft, Templates};
use super::{Reader, begin_request, patch, seal_request};
use crate::settings::Settings;

pub(crate) const VERSIONS: RangeInclusive<i16> = 3..=8;
pub(crate) const FIRST_WITH_ZSTD: i16 = 7;

pub(crate) struct Encoder<'a> {
    pub(super) names: &'a Names,
    /// Everything that comes before the topics.
    head: Vec<u8>,
    pub(super) templates: Templates<'a>,
}

/// The batches of one request.
#[derive(Default)]
pub(crate) struct Encoded {
    pub(crate) batches: usize,
    pub(crate) bytes: u64,
}

/// What became of one partition's batch.
pub(crate) struct Outcome {
    pub(crate) partition: u32,
    pub(crate) error_code: i16,
    pub(crate) base_offset: i64,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(version: i16, settings: &Settings, names: &'a Names, templates: Templates<'a>) -> Self {
        let mut head = Vec::new();
        begin_request(&mut head, ApiKey::Produce, version);
        head.put_i16(-1); // no transactional id
        head.put_i16(settings.acks as i16);
        head.put_i32(settings.timeout_ms as i32);
        Self { names, head, templates }
    }

    /// Appends a request with these batches, which come in the order of their partitions.
    pub(crate) fn encode(
        &mut self,
        out: &mut Vec<u8>,
        correlation_id: i32,
        drafts: impl Iterator<Item = Draft>,
    ) -> Result<Encoded> {
        let (start, mut encoded) = (out.len(), Encoded::default());
        out.extend_from_slice(&self.head);
        self.names.put_partitions(
            out,
            drafts.map(|draft| (draft.first.partition, draft)),
            |out, draft| {
                out.extend_from_slice(&[0; 4]);
                let batch_at = out.len();
                self.templates.append(out, &draft)?;
                let size = (out.len() - batch_at) as u32;
                patch(out, batch_at - 4, size.to_be_bytes());
                encoded.batches += 1;
                encoded.bytes += u64::from(size);
                Ok(())
            },
        )?;
        seal_request(&mut out[start..], correlation_id);
        Ok(encoded)
    }
}

pub(crate) fn decode(
    version: i16,
    names: &Names,
    frame: &[u8],
    correlation_id: i32,
    mut visit: impl FnMut(Outcome) -> Result<()>,
) -> Result<()> {
    names.read_partitions(&mut Reader::reply(frame, correlation_id)?, |partition, reply| {
        let outcome = Outcome { partition, error_code: reply.i16()?, base_offset: reply.i64()? };
        reply.take(if version >= 5 { 16 } else { 8 })?; // log append time, log start offset
        if version >= 8 {
            for _record_error in 0..reply.length()? {
                reply.i32()?;
                reply.string()?;
            }
            reply.string()?; // error message
        }
        visit(outcome)
    })
}
