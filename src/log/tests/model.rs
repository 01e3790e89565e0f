//! What one partition must hold: a list of batches, and how many of them were promised to someone.

use std::collections::VecDeque;

use bytes::BytesMut;

use crate::log::Appended;
use crate::log::partition::header;
use crate::record;
use crate::types::{Durability, LeaderEpoch, Offset, PartitionId, ProducerId};

pub(super) struct Model {
    pub(super) id: PartitionId,
    pub(super) deleted: bool,
    /// Whether the running process has loaded the partition, so that `batches` is exact.
    pub(super) loaded: bool,
    pub(super) batches: Vec<Batch>,
    /// Everything before this was acknowledged or read.
    promised: Offset,
    /// The part of that which must outlast a power cut too.
    synced: Offset,
    /// Whether a promise may have been broken, as `Durability::Write` allows.
    shaken: bool,
    pub(super) producers: [Producer; 2],
}

#[derive(Clone)]
pub(super) struct Batch {
    pub(super) bytes: BytesMut,
    pub(super) timestamps_ms: Vec<i64>,
}

#[derive(Default)]
pub(super) struct Producer {
    /// `None` until it has sent something, and for a producer that is not idempotent.
    pub(super) identity: Option<(ProducerId, i16, i32)>,
    /// Oldest first, each with its place if the log has it.
    pub(super) unacknowledged: VecDeque<(Batch, Option<Appended>)>,
}

impl Model {
    pub(super) fn new(id: PartitionId) -> Self {
        Self {
            id,
            deleted: false,
            loaded: false,
            batches: Vec::new(),
            promised: Offset(0),
            synced: Offset(0),
            shaken: false,
            producers: Default::default(),
        }
    }

    pub(super) fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |batch| header(&batch.bytes).next_offset())
    }

    pub(super) fn append(&mut self, mut batch: Batch, epoch: LeaderEpoch) -> Appended {
        let base = self.end();
        record::stamp(&mut batch.bytes, base, epoch);
        let timestamp_ms = header(&batch.bytes).max_timestamp();
        self.batches.push(batch);
        Appended { base, next: self.end(), timestamp_ms }
    }

    pub(super) fn promise(&mut self, offset: Offset, durability: Durability) {
        self.promised = self.promised.max(offset);
        if durability == Durability::Sync {
            self.synced = self.synced.max(offset);
        }
    }

    /// After a clean stop everything that was appended is on stable storage.
    pub(super) fn stop_cleanly(&mut self) {
        if self.loaded {
            self.promise(self.end(), Durability::Sync);
        }
    }

    pub(super) fn lose_unsynced(&mut self) {
        self.shaken |= self.synced < self.promised;
        self.promised = self.synced;
    }

    /// Takes in where a new process found the log to end.
    pub(super) fn reload(&mut self, end: Offset) {
        assert!(end >= self.promised, "{} lost offsets {end} to {}", self.id, self.promised);
        self.batches.truncate(self.index_of(end));
        assert_eq!(self.end(), end, "{} holds what was never appended", self.id);
        self.promise(end, Durability::Sync);
        self.loaded = true;
        for producer in &mut self.producers {
            if self.shaken || producer.identity.is_none() {
                *producer = Producer::default();
            }
            for (_, place) in &mut producer.unacknowledged {
                place.take_if(|place| place.next > end);
            }
        }
        self.shaken = false;
    }

    fn index_of(&self, offset: Offset) -> usize {
        self.batches.partition_point(|batch| header(&batch.bytes).next_offset() <= offset)
    }

    /// Checks the result of a read at `offset`, and returns where it ends.
    pub(super) fn check_read(&self, offset: Offset, read: &[impl AsRef<[u8]>]) -> Offset {
        let expected = &self.batches[self.index_of(offset)..];
        let same = read.len() <= expected.len()
            && read.iter().zip(expected).all(|(got, batch)| got.as_ref() == &batch.bytes[..]);
        assert!(same, "{} has changed at or after offset {offset}", self.id);
        read.last().map_or(offset, |batch| header(batch.as_ref()).next_offset())
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (Offset, i64)> {
        (0..).map(Offset).zip(self.batches.iter().flat_map(|batch| batch.timestamps_ms.iter().copied()))
    }

    pub(super) fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        header(&self.batches[self.index_of(offset)].bytes).leader_epoch()
    }
}
