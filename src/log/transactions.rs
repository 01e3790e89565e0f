//! Which transactions are open in a partition, and how far back they hold the stable offset.

use std::collections::{BTreeMap, VecDeque};

use borsh::{BorshDeserialize, BorshSerialize};

use super::index::Abort;
use super::partition::header;
use crate::record::Marker;
use crate::types::{Offset, ProducerId};

/// When `Transactions::ended` has more, its oldest two become one.
pub(super) const MAX_ENDED: usize = 1024;

/// The transactions that have records and no marker, after the batches that it has been shown.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Open {
    /// The first offset of each, and its producer epoch.
    by_producer: BTreeMap<ProducerId, (Offset, i16)>,
    by_first: BTreeMap<Offset, ProducerId>,
}

/// What a marker has ended.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Ended {
    pub(super) marker: Marker,
    /// The marker's offset.
    last: Offset,
    /// The same as `last` if the transaction has no records.
    first: Offset,
    /// That of the records.
    epoch: i16,
    /// No transaction that ends here or later begins before this.
    stable: Offset,
}

/// Part of the state of a partition that has seen a transaction.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Transactions {
    pub(super) open: Open,
    /// Those with records whose markers are not committed, in the order of the markers.
    ended: VecDeque<Ended>,
    /// `ended` is exact for the markers from here on.
    exact_from: Offset,
    /// The open segment's aborts that do not fill an index block yet.
    pub(super) open_aborts: Vec<Abort>,
}

impl Ended {
    /// Every abort marker has an entry, so that a segment's count of them depends on no other segment.
    pub(super) fn abort(&self) -> Option<Abort> {
        let Self { marker, first, last, stable, .. } = *self;
        (!marker.commit).then_some(Abort { producer: marker.producer, first, last, stable })
    }
}

impl Open {
    /// Takes note of the next batch, of any kind.
    pub(super) fn note(&mut self, batch: &[u8]) -> Option<Ended> {
        let head = header(batch);
        // What compaction has emptied may outlast its marker.
        let producer = head.producer_id().filter(|_| head.is_transactional() && !head.is_empty())?;
        if !head.is_control() {
            let first = self.first_of(producer).unwrap_or(head.base_offset());
            self.insert(producer, first, head.producer_epoch());
            return None;
        }
        let (marker, last) = (Marker::parse(batch)?, head.base_offset());
        let stable = self.stable_at(last);
        let (first, epoch) = self.by_producer.remove(&producer).unwrap_or((last, marker.epoch));
        self.by_first.remove(&first);
        Some(Ended { marker, last, first, epoch, stable })
    }

    fn insert(&mut self, producer: ProducerId, first: Offset, epoch: i16) {
        self.by_producer.insert(producer, (first, epoch));
        self.by_first.insert(first, producer);
    }

    pub(super) fn first_of(&self, producer: ProducerId) -> Option<Offset> {
        self.by_producer.get(&producer).map(|&(first, _)| first)
    }

    pub(super) fn earliest(&self) -> Option<(Offset, ProducerId)> {
        self.by_first.first_key_value().map(|(&first, &producer)| (first, producer))
    }

    /// The stable offset of a log that is committed up to its `end`.
    pub(super) fn stable_at(&self, end: Offset) -> Offset {
        self.earliest().map_or(end, |(first, _)| first.min(end))
    }

    pub(super) fn epochs(&self) -> impl Iterator<Item = (ProducerId, i16)> {
        self.by_producer.iter().map(|(&producer, &(_, epoch))| (producer, epoch))
    }
}

impl Transactions {
    /// For a reading of the log that has seen the start of every transaction that ends at `offset` or later.
    pub(super) fn exact_from(offset: Offset) -> Self {
        Self { exact_from: offset, ..Self::default() }
    }

    pub(super) fn note(&mut self, batch: &[u8]) -> Option<Ended> {
        let ended = self.open.note(batch)?;
        if ended.first < ended.last && ended.last >= self.exact_from {
            self.ended.push_back(ended);
        }
        if self.ended.len() > MAX_ENDED {
            self.ended[1].stable = self.ended[0].stable;
            self.exact_from = self.ended[1].last + 1;
            self.ended.pop_front();
        }
        Some(ended)
    }

    pub(super) fn stable(&self, committed: Offset) -> Offset {
        match self.ended.iter().find(|ended| ended.last >= committed) {
            Some(ended) => ended.stable.min(committed),
            None => self.open.stable_at(committed),
        }
    }

    /// Whether every transaction has begun, and every marker is, in the log that has this `end`.
    pub(super) fn are_sound_until(&self, end: Offset) -> bool {
        let markers = self.ended.iter().map(|ended| &ended.last);
        let Open { by_producer, by_first } = &self.open;
        by_first.keys().chain(markers).all(|offset| (Offset(0)..end).contains(offset))
            && by_producer.len() == by_first.len()
            && by_producer.iter().all(|(id, (first, _))| by_first.get(first) == Some(id))
    }

    /// Forgets the transactions whose markers are committed.
    pub(super) fn settle(&mut self, committed: Offset) {
        while let Some(last) = self.ended.front().map(|ended| ended.last).filter(|&last| last < committed) {
            self.exact_from = self.exact_from.max(last + 1);
            self.ended.pop_front();
        }
        if self.ended.len() <= self.ended.capacity() / 4 {
            self.ended.shrink_to((self.ended.len() * 2).max(8));
        }
    }

    /// How things stood at `end`, but for `open_aborts`. `None` if only the log can tell.
    pub(super) fn before(&self, end: Offset) -> Option<Self> {
        if end < self.exact_from {
            return None;
        }
        let mut earlier = self.clone();
        earlier.open.by_producer.retain(|_, (first, _)| *first < end);
        earlier.open.by_first.retain(|first, _| *first < end);
        earlier.ended.retain(|ended| ended.last < end);
        #[cfg(test)]
        if crate::replica::sabotage::is(crate::replica::sabotage::Sabotage::CutLeavesClosed) {
            return Some(earlier);
        }
        for ended in self.ended.iter().filter(|ended| ended.first < end && ended.last >= end) {
            earlier.open.insert(ended.marker.producer, ended.first, ended.epoch);
        }
        Some(earlier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_transactions_are_sound_only_if_both_maps_agree() {
        let is_sound_after = |mistake: fn(&mut Open)| {
            let mut transactions = Transactions::default();
            transactions.open.insert(ProducerId(1), Offset(3), 0);
            mistake(&mut transactions.open);
            transactions.are_sound_until(Offset(10))
        };
        assert!(is_sound_after(|_| ()));
        assert!(!is_sound_after(|open| open.by_first.clear()));
        assert!(!is_sound_after(|open| open.by_producer.clear()));
        assert!(!is_sound_after(|open| open.by_first = [(Offset(4), ProducerId(1))].into()));
        assert!(!is_sound_after(|open| open.by_first = [(Offset(3), ProducerId(2))].into()));
    }
}
