//! What a partition remembers of idempotent producers, so that a resent batch is stored once and a fenced
//! producer or coordinator is refused.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};

use super::error::Refusal;
use super::partition::header;
use super::transactions::Open;
use crate::record::{Header, Marker};
use crate::types::{Offset, ProducerId};

/// Kafka's clients keep at most this many batches in flight.
const REMEMBERED: usize = 5;
/// The memory that one producer takes in one partition.
pub(super) const COST_BYTES: usize = 288;
const NO_MARKER: Offset = Offset(-1);

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Producers(BTreeMap<ProducerId, Producer>);

#[derive(BorshSerialize, BorshDeserialize)]
struct Producer {
    epoch: i16,
    /// That of `batches` and `next_sequence`. A marker raises only `epoch`, so that a cut can undo it.
    batch_epoch: i16,
    seen_ms: i64,
    next_sequence: i32,
    /// Oldest first.
    batches: Vec<Stored>,
    coordinator_epoch: i32,
    last_marker: Offset,
}

/// A producer as of the partition's appended offset. A number that it does not have is -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProducerState {
    pub(crate) id: ProducerId,
    pub(crate) epoch: i16,
    pub(crate) last_sequence: i32,
    /// Where its next batch of this epoch has to begin.
    pub(crate) next_sequence: i32,
    pub(crate) last_timestamp_ms: i64,
    pub(crate) coordinator_epoch: i32,
    /// The first offset of its open transaction.
    pub(crate) open_from: Option<Offset>,
    pub(crate) last_marker: Option<Offset>,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Stored {
    first_sequence: i32,
    last_sequence: i32,
    pub(super) base: Offset,
    pub(super) next: Offset,
    pub(super) timestamp_ms: i64,
}

pub(super) enum Verdict {
    Append,
    /// The batch may be appended, and its producer is new to the partition.
    Newcomer,
    Duplicate(Stored),
}

impl Producer {
    fn last_batch(&self) -> Option<&Stored> {
        self.batches.last().filter(|_| self.batch_epoch == self.epoch)
    }

    fn next_sequence_in(&self, epoch: i16) -> i32 {
        if epoch == self.batch_epoch { self.next_sequence } else { 0 }
    }

    fn write_in(&mut self, epoch: i16) {
        if self.batch_epoch != epoch {
            self.batches.clear();
            self.next_sequence = 0;
        }
        (self.epoch, self.batch_epoch) = (epoch, epoch);
    }

    fn describe(&self, id: ProducerId, open: Option<&Open>) -> ProducerState {
        let newest = self.last_batch().filter(|last| last.base > self.last_marker);
        ProducerState {
            id,
            epoch: self.epoch,
            last_sequence: self.last_batch().map_or(-1, |last| last.last_sequence),
            next_sequence: self.next_sequence_in(self.epoch),
            last_timestamp_ms: newest.map_or(self.seen_ms, |last| last.timestamp_ms),
            coordinator_epoch: self.coordinator_epoch,
            open_from: open.and_then(|open| open.first_of(id)),
            last_marker: Some(self.last_marker).filter(|&offset| offset != NO_MARKER),
        }
    }
}

impl Producers {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn check(&self, bytes: &[u8], open: Option<&Open>) -> Result<Verdict, Refusal> {
        let batch = header(bytes);
        let Some(id) = batch.producer_id() else { return Ok(Verdict::Append) };
        let Some(producer) = self.0.get(&id) else { return Ok(Verdict::Newcomer) };
        let (epoch, got) = (batch.producer_epoch(), batch.base_sequence());
        if epoch < producer.epoch {
            return Err(Refusal::StaleProducerEpoch { current: producer.epoch, got: epoch });
        }
        // Only coordinators write without a sequence.
        if got < 0 {
            let current = producer.coordinator_epoch;
            return match Marker::parse(bytes).map(|marker| marker.coordinator_epoch) {
                Some(got) if got < current => Err(Refusal::StaleCoordinator { current, got }),
                _ => Ok(Verdict::Append),
            };
        }
        let goes_on = epoch == producer.batch_epoch;
        let is_same =
            |stored: &&Stored| (stored.first_sequence, stored.last_sequence) == (got, batch.last_sequence());
        // After an abort librdkafka may use the sequence of an unanswered batch again, for other records.
        let is_ended = |stored: &&Stored| batch.is_transactional() && stored.base < producer.last_marker;
        if let Some(stored) = producer.batches.iter().find(is_same).filter(|it| goes_on && !is_ended(it)) {
            return Ok(Verdict::Duplicate(*stored));
        }
        let expected = producer.next_sequence_in(epoch);
        if got != expected {
            return Err(Refusal::OutOfSequence { expected, got });
        }
        match open.filter(|_| !batch.is_transactional()).and_then(|open| open.first_of(id)) {
            Some(first) => Err(Refusal::InTransaction { first }),
            None => Ok(Verdict::Append),
        }
    }

    /// Whether `batch` is the newest batch or the newest marker of a producer that is still remembered.
    pub(super) fn is_last(&self, batch: &Header) -> bool {
        let (producer, base) = (batch.producer_id().and_then(|id| self.0.get(&id)), batch.base_offset());
        producer
            .is_some_and(|it| it.last_marker == base || it.last_batch().is_some_and(|last| last.base == base))
    }

    fn entry(&mut self, id: ProducerId, epoch: i16, now_ms: i64) -> &mut Producer {
        let producer = self.0.entry(id).or_insert_with(|| Producer {
            epoch,
            batch_epoch: epoch,
            seen_ms: now_ms,
            next_sequence: 0,
            batches: Vec::with_capacity(REMEMBERED),
            coordinator_epoch: -1,
            last_marker: NO_MARKER,
        });
        producer.seen_ms = now_ms;
        producer
    }

    /// Takes note of a batch that has its offsets, and is no marker.
    pub(super) fn note(&mut self, batch: &Header, now_ms: i64) {
        let Some(id) = batch.producer_id() else { return };
        let producer = self.entry(id, batch.producer_epoch(), now_ms);
        producer.write_in(batch.producer_epoch());
        if batch.base_sequence() < 0 {
            return;
        }
        if producer.batches.len() == REMEMBERED {
            producer.batches.remove(0);
        }
        producer.next_sequence = batch.last_sequence().checked_add(1).unwrap_or(0);
        producer.batches.push(Stored {
            first_sequence: batch.base_sequence(),
            last_sequence: batch.last_sequence(),
            base: batch.base_offset(),
            next: batch.next_offset(),
            timestamp_ms: batch.max_timestamp(),
        });
    }

    pub(super) fn note_marker(&mut self, marker: Marker, offset: Offset, now_ms: i64) {
        let producer = self.entry(marker.producer, marker.epoch, now_ms);
        (producer.epoch, producer.coordinator_epoch) = (marker.epoch, marker.coordinator_epoch);
        producer.last_marker = offset;
    }

    /// Forgets the batches from `end` on. None of them was acknowledged, so their producer has sent no more
    /// than are remembered, and will send the first of them next. `open` is as of `end`.
    pub(super) fn cut(&mut self, end: Offset, open: Option<&Open>, now_ms: i64) {
        for producer in self.0.values_mut() {
            while let Some(last) = producer.batches.last().filter(|last| last.next > end) {
                producer.next_sequence = last.first_sequence;
                producer.batches.pop();
            }
            if producer.last_marker >= end {
                (producer.epoch, producer.last_marker) = (producer.batch_epoch, NO_MARKER);
            }
        }
        // With a later epoch than its transaction's, the marker that comes again would pass for a late one.
        for (id, epoch) in open.into_iter().flat_map(|open| open.epochs()) {
            self.entry(id, epoch, now_ms).write_in(epoch);
        }
    }

    pub(super) fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn describe(&self, id: ProducerId, open: Option<&Open>) -> Option<ProducerState> {
        self.0.get(&id).map(|producer| producer.describe(id, open))
    }

    pub(super) fn describe_all(&self, open: Option<&Open>) -> Vec<ProducerState> {
        self.0.iter().map(|(&id, producer)| producer.describe(id, open)).collect()
    }

    /// Forgets the producers last seen before `before_ms` that have nothing `open`, and returns how many they were.
    pub(super) fn expire(&mut self, before_ms: i64, open: Option<&Open>) -> usize {
        let known = self.0.len();
        let is_open = |id| open.is_some_and(|open| open.first_of(id).is_some());
        self.0.retain(|&id, producer| producer.seen_ms >= before_ms || is_open(id));
        known - self.0.len()
    }
}
