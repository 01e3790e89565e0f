//! What a partition remembers of idempotent producers, so that a resent batch is stored once.

use std::collections::{BTreeMap, VecDeque};

use borsh::{BorshDeserialize, BorshSerialize};

use super::error::Refusal;
use crate::record::Header;
use crate::types::{Offset, ProducerId};

/// Kafka's clients keep at most this many batches in flight.
const REMEMBERED: usize = 5;
/// The memory that one producer takes in one partition.
pub(super) const COST_BYTES: usize = 288;

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Producers(BTreeMap<ProducerId, Producer>);

#[derive(BorshSerialize, BorshDeserialize)]
struct Producer {
    epoch: i16,
    seen_ms: i64,
    next_sequence: i32,
    /// Oldest first.
    batches: VecDeque<Stored>,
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

impl Producers {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn check(&self, batch: &Header) -> Result<Verdict, Refusal> {
        let Some(id) = batch.producer_id() else { return Ok(Verdict::Append) };
        let Some(producer) = self.0.get(&id) else { return Ok(Verdict::Newcomer) };
        let (epoch, got) = (batch.producer_epoch(), batch.base_sequence());
        if epoch < producer.epoch {
            return Err(Refusal::StaleProducerEpoch { current: producer.epoch, got: epoch });
        }
        let expected = if epoch == producer.epoch { producer.next_sequence } else { 0 };
        let is_same =
            |stored: &&Stored| (stored.first_sequence, stored.last_sequence) == (got, batch.last_sequence());
        if let Some(stored) = producer.batches.iter().find(is_same).filter(|_| epoch == producer.epoch) {
            return Ok(Verdict::Duplicate(*stored));
        }
        if got == expected { Ok(Verdict::Append) } else { Err(Refusal::OutOfSequence { expected, got }) }
    }

    /// Whether `batch` is the newest of a producer that is still remembered.
    pub(super) fn is_last(&self, batch: &Header) -> bool {
        let last = batch.producer_id().and_then(|id| self.0.get(&id)?.batches.back());
        last.is_some_and(|last| last.base == batch.base_offset())
    }

    /// Takes note of a batch that has its offsets.
    pub(super) fn note(&mut self, batch: &Header, now_ms: i64) {
        let Some(id) = batch.producer_id() else { return };
        let epoch = batch.producer_epoch();
        let producer = self.0.entry(id).or_insert_with(|| Producer {
            epoch,
            seen_ms: now_ms,
            next_sequence: 0,
            batches: VecDeque::with_capacity(REMEMBERED),
        });
        if producer.epoch != epoch {
            producer.batches.clear();
        } else if producer.batches.len() == REMEMBERED {
            producer.batches.pop_front();
        }
        producer.epoch = epoch;
        producer.seen_ms = now_ms;
        producer.next_sequence = batch.last_sequence().checked_add(1).unwrap_or(0);
        producer.batches.push_back(Stored {
            first_sequence: batch.base_sequence(),
            last_sequence: batch.last_sequence(),
            base: batch.base_offset(),
            next: batch.next_offset(),
            timestamp_ms: batch.max_timestamp(),
        });
    }

    /// Forgets the batches from `end` on. None of them was acknowledged, so their producer has sent no more
    /// than are remembered, and will send the first of them next.
    pub(super) fn cut(&mut self, end: Offset) {
        for producer in self.0.values_mut() {
            while let Some(last) = producer.batches.back().filter(|last| last.next > end) {
                producer.next_sequence = last.first_sequence;
                producer.batches.pop_back();
            }
        }
    }

    pub(super) fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    /// Forgets the producers last seen before `before_ms`, and returns how many they were.
    pub(super) fn expire(&mut self, before_ms: i64) -> usize {
        let known = self.0.len();
        self.0.retain(|_, producer| producer.seen_ms >= before_ms);
        known - self.0.len()
    }
}
