//! Keeps an idempotent producer's batch from overtaking one that was refused before it on the same connection.
//!
//! A partition takes any first sequence from a producer that it does not know. So if the first batch is refused
//! for a passing reason, such as a leadership that has yet to begin, the second must not get in.
//!
//! The second gets the first one's error. OUT_OF_ORDER_SEQUENCE_NUMBER would make librdkafka take a new epoch, in
//! which it writes its unanswered batches of every partition again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use kafka_protocol::ResponseError;

use crate::protocol::TopicRef;
use crate::record::Header;

const MAX_REMEMBERED: usize = 1024;
/// Well above the two minutes for which clients retry a batch by default.
const REMEMBERED_MS: i64 = 10 * 60 * 1000;

/// The earliest refused sequence, when it was and why, by a hash of producer, producer epoch and partition.
#[derive(Default)]
pub(super) struct Refused(RefCell<BTreeMap<u64, (i32, i64, ResponseError)>>);

fn key(topic: &TopicRef, index: i32, batch: &Header) -> u64 {
    FixedState::default().hash_one((topic, index, batch.producer_id(), batch.producer_epoch()))
}

/// Whether a refusal is recent, and of a batch before `batch`. Sequences wrap around to 0.
fn holds_back((sequence, at_ms, _): (i32, i64, ResponseError), batch: &Header, now_ms: i64) -> bool {
    let distance = batch.base_sequence().wrapping_sub(sequence) & i32::MAX;
    now_ms - at_ms < REMEMBERED_MS && (1..1 << 30).contains(&distance)
}

impl Refused {
    /// Returns false if there is no room, and the connection has to end.
    pub(super) fn note(
        &self,
        topic: &TopicRef,
        index: i32,
        batch: &Header,
        error: ResponseError,
        now_ms: i64,
    ) -> bool {
        let mut refused = self.0.borrow_mut();
        if refused.len() == MAX_REMEMBERED {
            return false;
        }
        let noted = (batch.base_sequence(), now_ms, error);
        let entry = refused.entry(key(topic, index, batch)).or_insert(noted);
        // A gap may be one that this broker saw as a deposed leader. It must not stand in for an error to retry.
        let is_gap = |error| error == ResponseError::OutOfOrderSequenceNumber;
        if !holds_back(*entry, batch, now_ms) || is_gap(entry.2) && !is_gap(error) {
            *entry = noted;
        }
        true
    }

    /// The error of a batch that has to come before `batch`, if any.
    pub(super) fn ahead_of(
        &self,
        topic: &TopicRef,
        index: i32,
        batch: &Header,
        now_ms: i64,
    ) -> Option<ResponseError> {
        let mut refused = self.0.borrow_mut();
        if refused.is_empty() {
            return None;
        }
        let key = key(topic, index, batch);
        let entry @ (.., error) = *refused.get(&key)?;
        if holds_back(entry, batch, now_ms) {
            return Some(error);
        }
        refused.remove(&key);
        None
    }

    /// For when `batch` is in sequence after all, as when those before it came another way.
    pub(super) fn forget(&self, topic: &TopicRef, index: i32, batch: &Header) {
        self.0.borrow_mut().remove(&key(topic, index, batch));
    }
}

#[cfg(test)]
mod tests {
    use ResponseError::{NotLeaderOrFollower, OutOfOrderSequenceNumber, RequestTimedOut};

    use super::*;
    use crate::record::testing::batch;
    use crate::types::ProducerId;

    #[test]
    fn the_earliest_refusal_holds_later_batches_back_unless_it_was_a_gap() {
        let topic = TopicRef::Name("t".into());
        let batches = [5, 20, 21].map(|sequence| batch(&[(0, b"x")], Some((ProducerId(7), 0, sequence))));
        let [first, second, third] = batches.each_ref().map(|batch| Header::parse(batch).unwrap());
        for (first_error, second_error, expected) in [
            (RequestTimedOut, NotLeaderOrFollower, RequestTimedOut),
            (RequestTimedOut, OutOfOrderSequenceNumber, RequestTimedOut),
            (OutOfOrderSequenceNumber, NotLeaderOrFollower, NotLeaderOrFollower),
        ] {
            let refused = Refused::default();
            assert!(refused.note(&topic, 0, first, first_error, 0));
            assert!(refused.note(&topic, 0, second, second_error, 0));
            assert_eq!(refused.ahead_of(&topic, 0, third, 0), Some(expected));
        }
    }
}
