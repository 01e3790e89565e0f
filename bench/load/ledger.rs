//! The check that every acknowledged record is read exactly once, in the order in which it was sent.
//!
//! Each producer numbers its records in each partition: a stream. A healthy stream costs two counters. A
//! number that is skipped is reordered if it comes later, and lost if it never does, unless the broker did
//! not acknowledge it.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const MAX_RANGES: usize = 1 << 20;

#[derive(Clone, Copy, Default, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Integrity {
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) reordered: u64,
    /// Batches that fail their CRC, and records that no producer sent.
    pub(crate) corrupt: u64,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    sent: u64,
    expected: u64,
}

/// Disjoint ranges of sequence numbers: from stream and start to end.
type Ranges = BTreeMap<(usize, u64), u64>;

pub(super) struct Ledger {
    producers: u32,
    streams: Vec<Stream>,
    skipped: Ranges,
    unacknowledged: Ranges,
    found: Integrity,
}

impl Ledger {
    pub(super) fn new(producers: u32, partitions: u32) -> Self {
        let streams = vec![Stream::default(); producers as usize * partitions as usize];
        Self {
            producers,
            streams,
            skipped: Ranges::new(),
            unacknowledged: Ranges::new(),
            found: Integrity::default(),
        }
    }

    fn index(&self, producer: u32, partition: u32) -> usize {
        partition as usize * self.producers as usize + producer as usize
    }

    /// Numbers `count` new records, and gives the first number.
    pub(super) fn send(&mut self, producer: u32, partition: u32, count: u32) -> u64 {
        let index = self.index(producer, partition);
        self.streams[index].sent += u64::from(count);
        self.streams[index].sent - u64::from(count)
    }

    /// Notes records that were refused or never answered. They may be in the log or not.
    pub(super) fn excuse(&mut self, producer: u32, partition: u32, sequences: Range<u64>) {
        self.unacknowledged.insert((self.index(producer, partition), sequences.start), sequences.end);
    }

    pub(super) fn read(&mut self, producer: u32, partition: u32, sequence: u64) {
        let index = self.index(producer, partition);
        if producer >= self.producers || sequence >= self.streams[index].sent {
            return self.read_corrupt();
        }
        let stream = &mut self.streams[index];
        if sequence < stream.expected {
            return self.read_late(index, sequence);
        }
        if sequence > stream.expected {
            self.skipped.insert((index, stream.expected), sequence);
        }
        stream.expected = sequence + 1;
    }

    pub(super) fn read_corrupt(&mut self) {
        self.found.corrupt += 1;
    }

    #[cold]
    fn read_late(&mut self, index: usize, sequence: u64) {
        match self.skipped.range((index, 0)..=(index, sequence)).next_back() {
            Some((&(_, start), &end)) if sequence < end => {
                self.found.reordered += 1;
                self.skipped.remove(&(index, start));
                let rest = [start..sequence, sequence + 1..end].into_iter().filter(|part| !part.is_empty());
                self.skipped.extend(rest.map(|part| ((index, part.start), part.end)));
            }
            _ => self.found.duplicated += 1,
        }
    }

    pub(super) fn check_size(&self) -> Result<()> {
        ensure!(
            self.skipped.len() + self.unacknowledged.len() <= MAX_RANGES,
            "over {MAX_RANGES} batches were refused or are missing"
        );
        Ok(())
    }

    /// The verdict. Records at a stream's end count as lost only if the consumer `drained` the topic.
    pub(super) fn close(&self, drained: bool) -> Integrity {
        let gaps = self.skipped.iter().map(|(&(index, start), &end)| (index, start..end));
        let tails = self.streams.iter().map(|stream| stream.expected..stream.sent).enumerate();
        let missing = gaps.chain(tails.filter(|(_, tail)| drained && !tail.is_empty()));
        Integrity { lost: missing.map(|(index, range)| self.acknowledged(index, range)).sum(), ..self.found }
    }

    fn acknowledged(&self, index: usize, range: Range<u64>) -> u64 {
        let earlier = self.unacknowledged.range((index, 0)..(index, range.end)).rev();
        let overlapping = earlier.take_while(|&(_, &end)| end > range.start);
        let excused: u64 =
            overlapping.map(|(&(_, start), &end)| end.min(range.end) - start.max(range.start)).sum();
        range.end - range.start - excused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_sending_six_and_reading(sequences: &[u64]) -> Ledger {
        let mut ledger = Ledger::new(2, 2);
        ledger.send(1, 1, 6);
        sequences.iter().for_each(|&sequence| ledger.read(1, 1, sequence));
        ledger
    }

    #[test]
    fn each_fault_is_counted_under_its_own_name() {
        let clean = Integrity::default();
        for (sequences, expected) in [
            (&[0, 1, 2, 3, 4, 5][..], clean),
            (&[0, 3, 4], Integrity { lost: 3, ..clean }),
            (&[0, 1, 2, 1, 2, 3, 4, 5], Integrity { duplicated: 2, ..clean }),
            (&[0, 4, 2, 1, 3, 5], Integrity { reordered: 3, ..clean }),
            (&[0, 5, 2, 2, 6], Integrity { lost: 3, duplicated: 1, reordered: 1, corrupt: 1 }),
        ] {
            assert_eq!(after_sending_six_and_reading(sequences).close(true), expected, "{sequences:?}");
        }
    }

    #[test]
    fn only_acknowledged_records_can_be_lost() {
        let mut ledger = after_sending_six_and_reading(&[0, 4]);
        ledger.excuse(1, 1, 0..2);
        ledger.excuse(1, 1, 3..6);
        assert_eq!(ledger.close(true).lost, 1);
    }

    #[test]
    fn records_that_the_consumer_never_reached_are_not_called_lost() {
        assert_eq!(after_sending_six_and_reading(&[0, 2]).close(false).lost, 1);
    }

    #[test]
    fn a_record_of_an_unknown_producer_is_corrupt() {
        let mut ledger = Ledger::new(2, 2);
        ledger.read(u32::MAX, 1, 0);
        assert_eq!(ledger.close(true).corrupt, 1);
    }
}
