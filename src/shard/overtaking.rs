//! Keeps an idempotent producer's batch from overtaking one that was refused before it on the same connection.
//!
//! A partition takes any first sequence from a producer that it does not know. So if the first batch is refused
//! for a passing reason, such as a leadership that has yet to begin, the second must not get in.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::log::Partition;
use crate::protocol::TopicRef;
use crate::record::Header;

const MAX_REMEMBERED: usize = 1024;
/// Well above the two minutes for which clients retry a batch by default.
const REMEMBERED_MS: i64 = 10 * 60 * 1000;

/// The least refused sequence and when it was, by a hash of producer, producer epoch and partition.
#[derive(Default)]
pub(super) struct Refused(RefCell<BTreeMap<u64, (i32, i64)>>);

fn key(topic: &TopicRef, index: i32, batch: &Header) -> u64 {
    FixedState::default().hash_one((topic, index, batch.producer_id(), batch.producer_epoch()))
}

impl Refused {
    /// Returns false if there is no room, and the connection has to end.
    pub(super) fn note(&self, topic: &TopicRef, index: i32, batch: &Header, now_ms: i64) -> bool {
        let mut refused = self.0.borrow_mut();
        if refused.len() == MAX_REMEMBERED {
            return false;
        }
        let (least, _) = refused.entry(key(topic, index, batch)).or_insert((i32::MAX, now_ms));
        *least = batch.base_sequence().min(*least);
        true
    }

    /// The sequence that has to come before `batch`, if any.
    pub(super) fn ahead_of(
        &self,
        topic: &TopicRef,
        index: i32,
        batch: &Header,
        log: &Partition,
        now_ms: i64,
    ) -> Option<i32> {
        let mut refused = self.0.borrow_mut();
        if refused.is_empty() {
            return None;
        }
        let key = key(topic, index, batch);
        let (least, at_ms) = *refused.get(&key)?;
        if now_ms - at_ms < REMEMBERED_MS
            && least < batch.base_sequence()
            && !log.knows_producer(batch.producer_id()?)
        {
            return Some(least);
        }
        refused.remove(&key);
        None
    }
}
