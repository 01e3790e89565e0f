//! What the cluster has promised about one partition, and the checks of each new sighting against that.

use std::collections::BTreeMap;

use super::history::{Fate, History};
use super::verdicts::Number;
use crate::record::{Header, Record, Records};
use crate::types::{LeaderEpoch, Offset, ProducerId};

const KEYS: u32 = 7;

/// Counts the records made for a partition. It is the record's only header.
pub(super) type Serial = u32;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Holds {
    #[default]
    Records,
    Offsets,
    Transactions,
}

/// The records of each are stored in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Author {
    Idempotent(ProducerId),
    Transaction(Number),
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The topic and the index.
    pub(super) name: String,
    pub(super) holds: Holds,
    pub(super) is_compacted: bool,
    pub(super) has_retention: bool,
    /// It has had a leader that was not known to hold all that was committed, so no promise stands.
    pub(super) is_forfeit: bool,
    /// The highest watermark that any leader has had, and the epoch of the record before it.
    pub(super) committed: (Offset, Option<LeaderEpoch>),
    /// The highest offset that DeleteRecords was given.
    pub(super) deletable: Offset,
    /// The highest offset that DeleteRecords has confirmed.
    pub(super) deleted: Offset,
    /// The highest start offset that any replica has had.
    pub(super) trimmed: Offset,
    /// By serial: who made the record, if its order matters, and where it has been seen.
    made: Vec<(Option<Author>, Option<Offset>)>,
    /// What has been acknowledged under `acks=all`, or read.
    pub(super) records: BTreeMap<Offset, Serial>,
    /// Empty in a seed without transactions.
    pub(super) history: History,
}

pub(super) fn key_of(serial: Serial) -> u8 {
    (serial % KEYS) as u8
}

/// It has no value.
pub(super) fn is_tombstone(serial: Serial) -> bool {
    serial % 5 == 4
}

pub(super) fn serial_of(record: &Record<'_>) -> Serial {
    let bytes = record.headers.iter().next().and_then(|(_, bytes)| bytes?.try_into().ok());
    Serial::from_be_bytes(bytes.expect("the header is a serial"))
}

/// The whole batches at the front of `bytes`.
pub(super) fn batches(mut bytes: &[u8]) -> impl Iterator<Item = (&Header, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes)?;
        Some((header, bytes.split_off(..header.size_bytes())?))
    })
}

pub(super) fn for_each_record(batch: &[u8], mut visit: impl FnMut(&Record<'_>)) {
    let mut records = Records::open(batch).expect("a batch is intact");
    while let Some(record) = records.next().expect("a record is intact") {
        visit(&record);
    }
}

impl Ledger {
    pub(super) fn make_record(&mut self, author: Option<Author>) -> Serial {
        self.made.push((author, None));
        self.made.len() as Serial - 1
    }

    pub(super) fn transaction_of(&self, serial: Serial) -> Option<Number> {
        if let Some(Author::Transaction(number)) = self.made[serial as usize].0 { Some(number) } else { None }
    }

    /// No replica's last stable offset is beyond this.
    pub(super) fn highest_stable_offset(&self) -> Offset {
        *self.history.stable_offsets(self.trimmed, self.committed.0, self.is_compacted).end()
    }

    /// Whether compaction may let the record take the place of earlier ones.
    pub(super) fn may_supersede(&self, offset: Offset) -> bool {
        self.history.fate(offset) == Fate::Shown
    }

    /// Whether a leader may have forgotten a producer's batches, as a Kafka broker may.
    pub(super) fn may_forget_producers(&self) -> bool {
        self.is_forfeit || self.is_compacted || self.trimmed > Offset(0)
    }

    /// Takes note that `witness` was told that the record is at `offset` for good.
    pub(super) fn witness(&mut self, witness: &str, offset: Offset, serial: Serial) {
        if self.is_forfeit {
            return;
        }
        let name = &self.name;
        assert!(
            offset < self.committed.0,
            "{name}: {witness} is told of offset {offset}, which is not committed"
        );
        if let Some(before) = self.records.insert(offset, serial) {
            assert_eq!(
                before, serial,
                "{name}: {witness} finds that the record at offset {offset} has changed"
            );
        }
        if let Some(other) = self.made[serial as usize].1.replace(offset).filter(|&other| other != offset) {
            // A replica that starts behind the first copy has never heard of it.
            let is_excused = other.min(offset) < self.trimmed;
            assert!(is_excused, "{name}: {witness} finds record {serial} doubled, at {other} and {offset}");
        }
    }

    /// Whether a tombstone may have taken the record away, and then have gone itself.
    pub(super) fn may_be_erased(&self, offset: Offset, serial: Serial) -> bool {
        let mut others = (0..).zip(&self.made).filter(|&(other, _)| key_of(other) == key_of(serial));
        others.any(|(other, &(_, seen))| {
            // The scribe sees every committed record of a transaction.
            let may_be_later = seen.map_or(self.transaction_of(other).is_none(), |seen| {
                seen >= offset && self.may_supersede(seen)
            });
            is_tombstone(other) && may_be_later
        })
    }

    /// Each author's records are in the order in which it made them.
    pub(super) fn check_order(&self) {
        let mut last = BTreeMap::new();
        for (offset, &serial) in self.records.range(self.trimmed..).filter(|_| !self.is_forfeit) {
            if let Some(before) = self.made[serial as usize].0.and_then(|author| last.insert(author, serial))
            {
                assert!(
                    before < serial,
                    "{}: record {serial} at {offset} is reordered after {before}",
                    self.name
                );
            }
        }
    }
}
