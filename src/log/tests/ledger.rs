//! The model for transactions: every record and marker by offset, and a consumer that works as Java's does.
//! It keeps no state about transactions, and finds each answer by searching the whole list.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::history::{Content, decode};
use crate::log::Aborted;
use crate::log::partition::header;
use crate::types::ProducerId;

pub(super) struct Entry {
    /// The offset of its batch.
    pub(super) base: usize,
    /// `None` outside a transaction.
    pub(super) producer: Option<ProducerId>,
    pub(super) kind: Kind,
    /// Whether compaction has been seen to have removed it.
    pub(super) is_gone: bool,
}

pub(super) enum Kind {
    Record(Content),
    Marker { commit: bool },
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) entries: Vec<Entry>,
    pub(super) compacts: bool,
    pub(super) durable: usize,
    /// The greatest that these have been. A crash can take the log's own back.
    pub(super) start: usize,
    pub(super) committed: usize,
    pub(super) everywhere: usize,
}

/// The records of a `read_committed` reply, each with whether the application gets it.
pub(super) fn consume(batches: &[Bytes], aborted: &[Aborted]) -> Vec<(usize, Content, bool)> {
    let (mut listed, mut dropping, mut records) = (aborted.to_vec(), BTreeSet::new(), Vec::new());
    for batch in batches {
        let (head, contents) = (header(batch), decode(std::slice::from_ref(batch)));
        dropping.extend(listed.extract_if(.., |it| it.first < head.next_offset()).map(|it| it.producer));
        let producer = head.producer_id().filter(|_| head.is_transactional());
        if head.is_control() && contents[0].1.key.as_deref() == Some(&[0; 4][..]) {
            dropping.remove(&producer.unwrap());
        }
        let is_delivered = !head.is_control() && !producer.is_some_and(|id| dropping.contains(&id));
        records.extend(contents.into_iter().map(|(offset, content)| (offset, content, is_delivered)));
    }
    records
}

impl Ledger {
    pub(super) fn truncate(&mut self, end: usize) {
        self.entries.truncate(end);
        self.durable = end;
        for offset in [&mut self.start, &mut self.committed, &mut self.everywhere] {
            *offset = end.min(*offset);
        }
    }

    /// The marker that follows a transactional record, and whether it commits.
    fn marker_of(&self, offset: usize) -> Option<(usize, bool)> {
        let producer = self.entries[offset].producer;
        self.entries.iter().enumerate().skip(offset).find_map(|(at, entry)| match entry.kind {
            Kind::Marker { commit } if entry.producer == producer => Some((at, commit)),
            _ => None,
        })
    }

    pub(super) fn is_delivered(&self, offset: usize) -> bool {
        let entry = &self.entries[offset];
        matches!(entry.kind, Kind::Record(_))
            && (entry.producer.is_none() || self.marker_of(offset).is_some_and(|(_, commit)| commit))
    }

    fn is_undecided(&self, offset: usize, committed: usize) -> bool {
        self.entries[offset].producer.is_some()
            && self.marker_of(offset).is_none_or(|(at, _)| at >= committed)
    }

    pub(super) fn stable(&self, start: usize, committed: usize) -> usize {
        let holds = |&offset: &usize| !self.entries[offset].is_gone && self.is_undecided(offset, committed);
        (start..committed).find(holds).map_or(committed, |offset| self.entries[offset].base.max(start))
    }

    pub(super) fn check_stable(&self, found: usize, start: usize, committed: usize) {
        // The log may or may not remember a transaction that began before its start.
        let may_be_held = found == start && (0..start).any(|offset| self.is_undecided(offset, committed));
        let expected = self.stable(start, committed);
        assert!(
            found == expected || may_be_held,
            "stable at {found}, not {expected}, in {start}..{committed}"
        );
    }

    /// Whether the transaction that the marker at `offset` ends has a record left from `start` on.
    pub(super) fn has_records(&self, offset: usize, start: usize) -> bool {
        let own = self.entries[start..offset]
            .iter()
            .rev()
            .filter(|it| it.producer == self.entries[offset].producer);
        own.take_while(|it| matches!(it.kind, Kind::Record(_))).any(|it| !it.is_gone)
    }

    /// Checks that compaction was free to remove what the log lacks, given the `stable` offset.
    pub(super) fn check_absent(&self, offset: usize, stable: usize) {
        let may_go = match &self.entries[offset].kind {
            Kind::Marker { .. } => offset < self.everywhere,
            Kind::Record(content) => {
                let supersedes = |later: usize| {
                    matches!(&self.entries[later].kind, Kind::Record(it) if it.key == content.key)
                        && self.is_delivered(later)
                };
                !self.is_delivered(offset) || content.value.is_none() || (offset + 1..stable).any(supersedes)
            }
        };
        let is_excused = offset < self.start || self.entries[offset].is_gone;
        assert!(is_excused || self.compacts && offset < stable && may_go, "offset {offset} is lost");
    }
}
