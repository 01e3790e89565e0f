//! The model for retention and compaction: every record ever appended, and what may become of each.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use crate::log::Policy;
use crate::log::partition::header;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    pub(super) key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
    pub(super) timestamp_ms: i64,
}

pub(super) struct Entry {
    pub(super) content: Content,
    pub(super) appended_ms: i64,
    /// The size of its batch if it is the first there, and otherwise zero.
    pub(super) batch_bytes: usize,
}

pub(super) struct History {
    pub(super) policy: Policy,
    /// By offset.
    pub(super) entries: Vec<Entry>,
    pub(super) acknowledged: usize,
    /// The greatest offset that DeleteRecords was given, and the greatest that it has confirmed.
    pub(super) deletion_asked: usize,
    pub(super) deletion_confirmed: usize,
}

/// The records in `batches` by offset, through a decoder that is not ours.
pub(super) fn decode(batches: &[Bytes]) -> Vec<(usize, Content)> {
    let full = batches.iter().filter(|batch| !header(batch).is_empty());
    let records = full.flat_map(|batch| RecordBatchDecoder::decode(&mut batch.clone()).unwrap().records);
    records
        .map(|it| (it.offset as usize, Content { key: it.key, value: it.value, timestamp_ms: it.timestamp }))
        .collect()
}

impl History {
    pub(super) fn new(policy: Policy) -> Self {
        Self { policy, entries: Vec::new(), acknowledged: 0, deletion_asked: 0, deletion_confirmed: 0 }
    }

    /// Whether a later record before `end` has the same key.
    pub(super) fn is_superseded(&self, offset: usize, end: usize) -> bool {
        let key = &self.entries[offset].content.key;
        self.entries[..end].iter().skip(offset + 1).any(|later| later.content.key == *key)
    }

    pub(super) fn check_absent(&self, offset: usize, durable: usize, now_ms: i64) {
        let Entry { content, appended_ms, .. } = &self.entries[offset];
        let may_go = self.policy.compaction.is_some_and(|rules| {
            let is_old_tombstone =
                content.value.is_none() && now_ms >= appended_ms + rules.delete_retention_ms;
            let is_dead = content.key.is_none() || is_old_tombstone || self.is_superseded(offset, durable);
            is_dead && offset + 1 < durable && now_ms >= self.age_from_ms(offset) + rules.min_lag_ms
        });
        assert!(may_go || offset < self.deletion_asked, "the live record at {offset} is lost");
    }

    fn age_from_ms(&self, offset: usize) -> i64 {
        self.entries[offset].content.timestamp_ms.min(self.entries[offset].appended_ms)
    }

    pub(super) fn check_start(&self, start: usize, now_ms: i64) {
        assert!(start >= self.deletion_confirmed, "deleted records are back: the log starts at {start}");
        let left_bytes: usize = self.entries[start..].iter().map(|entry| entry.batch_bytes).sum();
        let is_by_size = self.policy.retention_bytes.is_some_and(|bytes| left_bytes as u64 >= bytes);
        for offset in self.deletion_asked..start {
            let is_by_time =
                self.policy.retention_ms.is_some_and(|ms| now_ms > self.age_from_ms(offset) + ms);
            // Whatever follows a record that compaction has removed can expire without regard to it.
            let is_dead = self.policy.compaction.is_some()
                && (self.entries[offset].content.key.is_none()
                    || self.entries[offset].content.value.is_none()
                    || self.is_superseded(offset, self.entries.len()));
            assert!(is_by_size || is_by_time || is_dead, "the record at {offset} is lost to retention");
        }
    }

    /// Checks that reading the whole log gives no key a value that a tombstone had ended.
    pub(super) fn check_nothing_is_revived(&self, present: &BTreeSet<usize>) {
        for &offset in present.range(self.deletion_asked..) {
            let key = &self.entries[offset].content.key;
            let last = self.entries.iter().rposition(|entry| entry.content.key == *key).unwrap();
            assert!(
                key.is_none() || present.contains(&last),
                "the record at {offset} outlives that at {last}"
            );
        }
    }
}
