//! The record batches that are sent. They are built once, and each use copies one and fills in what differs.
//!
//! Every record's value opens with a `Stamp`. Random bytes follow, and then zeros if `--random-fraction` asks.

use anyhow::Result;
use bytes::BufMut;
use crc_fast::crc32_iscsi;

use super::batch::{
    ATTRIBUTES_AT, BASE_SEQUENCE_AT, COUNT_AT, CRC_AT, FIRST_TIMESTAMP_AT, HEADER_BYTES,
    LAST_OFFSET_DELTA_AT, LENGTH_AT, LENGTH_END, MAX_TIMESTAMP_AT, PRODUCER_EPOCH_AT, PRODUCER_ID_AT,
    ProducerId, STAMP_BYTES, Stamp, TRANSACTIONAL,
};
use super::compress::Compressor;
use super::keys::{KEY_BYTES, KeyTable};
use super::patch;
use crate::settings::Settings;

/// The payloads repeat after this much, unless keys make batches so uneven that it would take over the maximum.
const POOL_BYTES: usize = 1 << 20;
const MAX_POOL_BYTES: usize = 16 << 20;

/// A batch to be made. Its records count up from the first.
pub(crate) struct Draft {
    pub(crate) first: Stamp,
    pub(crate) records: u32,
    pub(crate) timestamp_ms: i64,
    pub(crate) producer: Option<ProducerId>,
    /// The protocol's, which only transactions set apart from the stamp's.
    pub(crate) base_sequence: u64,
}

/// Where a record's parts begin in its batch.
struct Layout {
    key_at: usize,
    value_at: usize,
    end: usize,
}

/// Batches of the largest size that a run sends, handed out in turn. A smaller one is the front of one.
pub(crate) struct Templates<'a> {
    pool: Vec<u8>,
    next_at: usize,
    layouts: Vec<Layout>,
    keys: Option<&'a KeyTable>,
    random: fastrand::Rng,
    compressor: Option<Compressor>,
    packed: Vec<u8>,
}

impl<'a> Templates<'a> {
    pub(crate) fn new(settings: &Settings, keys: Option<&'a KeyTable>) -> Result<Self> {
        let most =
            if keys.is_some() { settings.records_per_request() } else { settings.records_per_batch.into() };
        let (batch, layouts) = blank_batch(settings, most, keys.is_some());
        let usual_bytes = layouts[settings.records_per_batch as usize - 1].end;
        let mut pool =
            batch.repeat(POOL_BYTES.div_ceil(usual_bytes).min(MAX_POOL_BYTES / batch.len()).max(2));
        let random_bytes = (f64::from(settings.record_bytes) * settings.random_fraction).round() as usize;
        let mut random = fastrand::Rng::new();
        for copy in pool.chunks_exact_mut(batch.len()) {
            layouts.iter().for_each(|layout| random.fill(&mut copy[layout.value_at..][..random_bytes]));
        }
        let compressor = Compressor::new(settings.compression)?;
        Ok(Self { pool, next_at: 0, layouts, keys, random, compressor, packed: Vec::new() })
    }

    /// Of a request's batches, before any compression and with no two joined.
    pub(crate) fn request_bytes(settings: &Settings, has_keys: bool) -> u64 {
        let (batch, _) = blank_batch(settings, settings.records_per_batch.into(), has_keys);
        batch.len() as u64 * u64::from(settings.batches_per_request)
    }

    pub(super) fn append(&mut self, out: &mut Vec<u8>, draft: &Draft) -> Result<()> {
        let (start, layouts) = (out.len(), &self.layouts[..draft.records as usize]);
        out.extend_from_slice(&self.pool[self.next_at..][..layouts[layouts.len() - 1].end]);
        self.next_at += self.layouts[self.layouts.len() - 1].end;
        if self.next_at == self.pool.len() {
            self.next_at = 0;
        }

        let (batch, first) = (&mut out[start..], &draft.first);
        for (sequence, layout) in (first.sequence..).zip(layouts) {
            let value = &mut batch[layout.value_at..][..STAMP_BYTES];
            patch(value, 0, first.producer.to_be_bytes());
            patch(value, 4, sequence.to_be_bytes());
            patch(value, 12, first.intended_ns.to_be_bytes());
            patch(value, 20, first.partition.to_be_bytes());
            if let Some(keys) = self.keys {
                patch(batch, layout.key_at, keys.draw(first.partition, sequence, &mut self.random));
            }
        }
        if let Some(compressor) = &mut self.compressor {
            compressor.compress(&batch[HEADER_BYTES..], &mut self.packed)?;
            out.truncate(start + HEADER_BYTES);
            out.extend_from_slice(&self.packed);
        }
        seal(&mut out[start..], draft);
        Ok(())
    }
}

fn seal(batch: &mut [u8], draft: &Draft) {
    let length = (batch.len() - LENGTH_END) as u32;
    patch(batch, LENGTH_AT, length.to_be_bytes());
    patch(batch, LAST_OFFSET_DELTA_AT, (draft.records - 1).to_be_bytes());
    patch(batch, FIRST_TIMESTAMP_AT, draft.timestamp_ms.to_be_bytes());
    patch(batch, MAX_TIMESTAMP_AT, draft.timestamp_ms.to_be_bytes());
    if let Some(ProducerId { id, epoch }) = draft.producer {
        patch(batch, PRODUCER_ID_AT, id.to_be_bytes());
        patch(batch, PRODUCER_EPOCH_AT, epoch.to_be_bytes());
        // The protocol's sequence numbers start again at zero after `i32::MAX`.
        patch(batch, BASE_SEQUENCE_AT, (draft.base_sequence as i32 & i32::MAX).to_be_bytes());
    }
    patch(batch, COUNT_AT, draft.records.to_be_bytes());
    let crc = crc32_iscsi(&batch[ATTRIBUTES_AT..]);
    patch(batch, CRC_AT, crc.to_be_bytes());
}

/// A batch with zeroed keys and values.
fn blank_batch(settings: &Settings, records: u64, has_keys: bool) -> (Vec<u8>, Vec<Layout>) {
    let mut batch = Vec::new();
    batch.put_bytes(0, 8 + 4); // base offset, length
    batch.put_i32(-1); // leader epoch
    batch.put_i8(2); // magic
    batch.put_u32(0); // CRC
    batch.put_i16(settings.compression as i16 | settings.transactions.map_or(0, |_| TRANSACTIONAL));
    batch.put_bytes(0, 4 + 8 + 8); // last offset delta, first and greatest timestamp
    batch.put_bytes(0xff, 8 + 2 + 4); // no producer id, epoch or sequence
    batch.put_u32(0); // records

    let (mut layouts, mut head) = (Vec::new(), Vec::new());
    for offset_delta in 0..records as i64 {
        head.clear();
        head.put_bytes(0, 2); // attributes, timestamp delta
        put_varint(&mut head, offset_delta);
        put_varint(&mut head, if has_keys { KEY_BYTES as i64 } else { -1 });
        let key_in_head = head.len();
        head.put_bytes(0, if has_keys { KEY_BYTES } else { 0 });
        put_varint(&mut head, settings.record_bytes.into());
        put_varint(&mut batch, head.len() as i64 + i64::from(settings.record_bytes) + 1);
        let (key_at, value_at) = (batch.len() + key_in_head, batch.len() + head.len());
        batch.put_slice(&head);
        batch.put_bytes(0, settings.record_bytes as usize + 1); // the value, no headers
        layouts.push(Layout { key_at, value_at, end: batch.len() });
    }
    (batch, layouts)
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
