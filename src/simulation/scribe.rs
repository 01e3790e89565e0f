//! Reads each batch as a leader appends it, and adds it to the partition's `history` once it is committed.
//!
//! That holds every partition to its coordinator: records come only while their transaction is stored as under way,
//! and markers only between the commits of Prepare and Complete.

use bytes::Buf;

use super::cluster::Cluster;
use super::faults::Moment;
use super::filter::marker_commits;
use super::history::{Entry, Span};
use super::ledger::{Holds, Ledger, for_each_record, serial_of};
use super::verdicts::{Number, Stage};
use crate::metadata::Replica;
use crate::record::Header;
use crate::shard::inspect::Inspected;
use crate::types::{BrokerId, Offset, PartitionId, ProducerId};

impl Cluster {
    /// The same batch may come any number of times.
    pub(super) fn note_append(&self, broker: BrokerId, id: PartitionId, batch: &[u8]) {
        let (ledger, header) = (&mut *self.ledger(id), Header::parse(batch).expect("a whole batch"));
        let key = (header.base_offset(), header.leader_epoch());
        if ledger.is_forfeit || key.0 < ledger.history.end || ledger.history.appended.contains_key(&key) {
            return;
        }
        let entry = read_entry(ledger, header, batch);
        match &entry {
            Entry::Marker { .. } => self.meet(Moment::Marker, broker),
            Entry::Stages(stages) if stages.iter().any(|it| matches!(it.1, Stage::Prepared { .. })) => {
                self.meet(Moment::Prepare, broker);
            }
            _ => {}
        }
        ledger.history.appended.insert(key, (header.next_offset(), entry));
    }

    /// `replica` leads, and its watermark is the highest so far.
    pub(super) fn note_commits(&self, leader: Replica, replica: &Inspected<'_>) {
        let ledger = &mut *self.ledger(replica.id());
        // A coordinator passes over a deleted topic, whose leader may not have heard of that yet.
        let exists = self.quorum.image().topic_by_id(replica.id().topic).is_some();
        let is_bound = exists && !self.verdicts.is_forfeit.get();
        while !ledger.is_forfeit && ledger.history.end < ledger.committed.0 {
            let base = ledger.history.end;
            let appended =
                replica.epoch_at(base).and_then(|epoch| ledger.history.appended.remove(&(base, epoch)));
            let (end, entry) =
                appended.unwrap_or_else(|| panic!("{}: nobody has appended offset {base}", ledger.name));
            ledger.history.end = end;
            match entry {
                Entry::Plain => {}
                Entry::Transactional { producer, number, serials } => {
                    self.trace(format_args!("{}: {base} is of transaction {number}", ledger.name));
                    if is_bound {
                        self.check_write(ledger, base, producer, number);
                    }
                    match ledger.history.open_span(producer) {
                        Some(span) => span.batches.push(base..end),
                        None => {
                            let batches = Vec::from([base..end]);
                            ledger.history.spans.push(Span { producer, number, batches, marker: None });
                        }
                    }
                    for (offset, serial) in (base.0..).zip(serials) {
                        ledger.witness("the log", Offset(offset), serial);
                    }
                }
                Entry::Marker { producer, commit } => {
                    let name = &ledger.name;
                    self.trace(format_args!(
                        "{name}: {base} is a marker of producer {producer}, commit {commit}"
                    ));
                    let Some(span) = ledger.history.open_span(producer) else { continue };
                    span.marker = Some((base, commit));
                    if is_bound {
                        let (number, stage) = (span.number, self.verdicts.stage(producer));
                        assert!(
                            stage == Stage::Prepared { commit },
                            "{name}: the marker at {base} ends transaction {number}, which is not prepared for it \
                             but {stage:?}"
                        );
                        self.verdicts.witness("a marker", number, commit);
                        self.verdicts.note_marker(number, leader);
                    }
                }
                Entry::Stages(stages) => {
                    self.trace(format_args!("{}: {base} has {stages:?}", ledger.name));
                    self.verdicts.stages.borrow_mut().extend(stages);
                }
            }
        }
    }

    fn check_write(&self, ledger: &Ledger, base: Offset, producer: ProducerId, number: Number) {
        let name = &ledger.name;
        let last = ledger.history.spans.iter().rfind(|span| span.producer == producer);
        let has_ended = last.is_some_and(|last| last.number == number && last.marker.is_some());
        assert!(
            !has_ended && self.verdicts.stage(producer) != Stage::Idle,
            "{name}: the batch at {base} is outside its transaction {number}"
        );
        if let Some(other) = last.filter(|last| last.marker.is_none() && last.number != number) {
            panic!(
                "{name}: the batch at {base} of transaction {number} is inside transaction {}",
                other.number
            );
        }
    }
}

/// It knows Kafka's layouts by itself, so that it shares no mistake with the coordinators.
fn read_entry(ledger: &Ledger, header: &Header, batch: &[u8]) -> Entry {
    if ledger.holds == Holds::Transactions {
        let mut stages = Vec::new();
        for_each_record(batch, |record| stages.extend(record.value.map(read_stage)));
        return Entry::Stages(stages);
    }
    let Some(producer) = header.producer_id().filter(|_| header.is_transactional()) else {
        return Entry::Plain;
    };
    if header.is_control() {
        return Entry::Marker { producer, commit: marker_commits(batch).expect("a new marker has a record") };
    }
    let (mut number, mut serials) = (None, Vec::new());
    for_each_record(batch, |record| {
        if ledger.holds == Holds::Offsets {
            number = record.value.map(|value| (&value[2..]).get_i64() as Number);
        } else {
            serials.push(serial_of(record));
            number = ledger.transaction_of(serial_of(record));
        }
    });
    Entry::Transactional {
        producer,
        number: number.expect("only a transaction writes such a batch"),
        serials,
    }
}

fn read_stage(mut value: &[u8]) -> (ProducerId, Stage) {
    let (_version, producer, _epoch, _timeout) =
        (value.get_i16(), value.get_i64(), value.get_i16(), value.get_i32());
    let stage = match value.get_i8() {
        1 => Stage::Ongoing,
        2 => Stage::Prepared { commit: true },
        3 => Stage::Prepared { commit: false },
        0 | 4..=6 => Stage::Idle,
        status => panic!("a coordinator stores the status {status}"),
    };
    (ProducerId(producer), stage)
}
