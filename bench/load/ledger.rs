//! The check that each consumer reads every acknowledged record exactly once, in the order in which it was sent.
//!
//! Each producer numbers its records in each partition: a stream. Each consumer has an account for each
//! partition, under a lock of its own, since a group's partitions move between threads. A number that is skipped
//! is reordered if it comes later, and lost if it never does, unless the broker did not acknowledge it or has
//! deleted it. What was sent is only set against the accounts at the end, so producers never touch them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::lock;

const MAX_ACCOUNTS: u64 = 1 << 22;
const MAX_COUNTERS: u64 = 1 << 26;
/// For the unacknowledged batches, and again for the gaps in all accounts together.
const MAX_RANGES: usize = 1 << 20;

#[derive(Clone, Copy, Default, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Integrity {
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) reordered: u64,
    /// Batches that fail their CRC, and records that no producer sent.
    pub(crate) corrupt: u64,
    /// Records of aborted transactions that a consumer was given.
    #[serde(default)]
    pub(crate) aborted_but_read: u64,
}

/// Disjoint ranges of sequence numbers: from stream and start to end.
type Ranges = BTreeMap<(usize, u64), u64>;

/// What one consumer has seen of one partition.
#[derive(Default)]
pub(super) struct Account {
    pub(super) next_offset: i64,
    /// The highest offset that any reply has vouched for.
    pub(super) end_offset: i64,
    pub(super) reread: u64,
    /// By producer.
    expected: Box<[u64]>,
    skipped: Ranges,
    max_ranges: usize,
    /// Skipped, and no longer known by number.
    forgotten: u64,
    expired: u64,
    has_backlog: bool,
    found: Integrity,
}

/// By partition, then producer.
struct Sent {
    counts: Vec<u64>,
    unacknowledged: Ranges,
}

pub(super) struct Ledger {
    partitions: usize,
    /// Of one partition.
    producers: usize,
    /// By consumer, then partition.
    accounts: Vec<Mutex<Account>>,
    sent: Mutex<Sent>,
    with_backlog: AtomicUsize,
}

impl Account {
    pub(super) fn read(&mut self, producer: u32, sequence: u64) {
        let stream = producer as usize;
        let Some(expected) = self.expected.get_mut(stream) else { return self.read_corrupt() };
        if sequence < *expected {
            return self.read_late(stream, sequence);
        }
        let skipped_from = std::mem::replace(expected, sequence.saturating_add(1));
        if sequence > skipped_from {
            self.skip(stream, skipped_from..sequence);
        }
    }

    pub(super) fn read_corrupt(&mut self) {
        self.found.corrupt += 1;
    }

    pub(super) fn read_aborted(&mut self) {
        self.found.aborted_but_read += 1;
    }

    /// For records that are known to be gone by their offsets.
    pub(super) fn lose(&mut self, records: u64) {
        self.found.lost += records;
    }

    /// Whether a batch is new to a reader at `position`, and was read under another assignment. Only a rebalance
    /// puts a reader behind its group.
    pub(super) fn is_reread(&self, position: i64, batch_end: i64) -> bool {
        position < batch_end && batch_end <= self.next_offset
    }

    #[cold]
    fn skip(&mut self, stream: usize, sequences: Range<u64>) {
        if self.skipped.len() >= self.max_ranges {
            let ranges = std::mem::take(&mut self.skipped).into_iter();
            self.forgotten += ranges.map(|((_, start), end)| end - start).sum::<u64>();
        }
        self.skipped.insert((stream, sequences.start), sequences.end);
    }

    #[cold]
    fn read_late(&mut self, stream: usize, sequence: u64) {
        match self.skipped.range((stream, 0)..=(stream, sequence)).next_back() {
            Some((&(_, start), &end)) if sequence < end => {
                self.found.reordered += 1;
                self.skipped.remove(&(stream, start));
                let rest = [start..sequence, sequence + 1..end].into_iter().filter(|part| !part.is_empty());
                rest.for_each(|part| self.skip(stream, part));
            }
            _ => self.found.duplicated += 1,
        }
    }

    /// Notes that the log now begins here, and gives the number of records that went unread.
    pub(super) fn expire(&mut self, log_start: i64) -> u64 {
        let records = log_start.saturating_sub(self.next_offset).max(0);
        self.next_offset += records;
        self.expired += records as u64;
        records as u64
    }

    fn is_at_end(&self) -> bool {
        self.next_offset >= self.end_offset
    }

    /// Deleted records are known by offset and not by number, so once there are some, only counts are compared.
    fn lost(&self, sent: &Sent, first_stream: usize, drained: bool) -> u64 {
        let gaps = self.skipped.iter().map(|(&(stream, start), &end)| (stream, start..end));
        let counts = &sent.counts[first_stream..];
        let tails = self.expected.iter().zip(counts).map(|(&expected, &count)| expected..count).enumerate();
        let missing = gaps
            .chain(tails.filter(|_| drained))
            .map(|(stream, range)| (first_stream + stream, range.start..range.end.min(counts[stream])))
            .filter(|(_, range)| !range.is_empty());
        if self.forgotten == 0 && self.expired == 0 {
            return missing
                .map(|(stream, range)| range.end - range.start - sent.excused(stream, range))
                .sum();
        }
        let streams = first_stream..first_stream + self.expected.len();
        let excused: u64 = streams.map(|stream| sent.excused(stream, 0..u64::MAX)).sum();
        let missing: u64 = missing.map(|(_, range)| range.end - range.start).sum();
        (self.forgotten + missing).saturating_sub(self.expired + excused)
    }
}

impl Sent {
    fn excused(&self, stream: usize, range: Range<u64>) -> u64 {
        let earlier = self.unacknowledged.range((stream, 0)..(stream, range.end)).rev();
        let overlapping = earlier.take_while(|&(_, &end)| end > range.start);
        overlapping.map(|(&(_, start), &end)| end.min(range.end) - start.max(range.start)).sum()
    }
}

impl Ledger {
    pub(super) fn new(consumers: u32, partitions: u32, producers: u32) -> Result<Self> {
        let accounts = u64::from(consumers.max(1)) * u64::from(partitions);
        ensure!(
            accounts <= MAX_ACCOUNTS && accounts * u64::from(producers) <= MAX_COUNTERS,
            "checking allows {MAX_ACCOUNTS} for --consumers times all partitions, and {MAX_COUNTERS} for that \
             times the producers of a topic: lower one of them"
        );
        let (partitions, producers) = (partitions as usize, producers as usize);
        let max_ranges = (MAX_RANGES / accounts as usize).max(1);
        let account = |_| Account { expected: vec![0; producers].into(), max_ranges, ..Account::default() };
        Ok(Self {
            partitions,
            producers,
            accounts: (0..consumers as usize * partitions).map(account).map(Mutex::new).collect(),
            sent: Mutex::new(Sent { counts: vec![0; partitions * producers], unacknowledged: Ranges::new() }),
            with_backlog: AtomicUsize::new(0),
        })
    }

    pub(super) fn account(&self, consumer: u32, partition: u32) -> MutexGuard<'_, Account> {
        lock(&self.accounts[consumer as usize * self.partitions + partition as usize])
    }

    fn stream(&self, producer: u32, partition: u32) -> usize {
        partition as usize * self.producers + producer as usize
    }

    /// Notes how many records a producer has sent to each of its partitions in all.
    pub(super) fn note_sent(&self, producer: u32, counts: impl Iterator<Item = (u32, u64)>) {
        let mut sent = lock(&self.sent);
        counts.for_each(|(partition, count)| sent.counts[self.stream(producer, partition)] = count);
    }

    /// Notes records that were refused or never answered. They may be in the log or not.
    pub(super) fn excuse(&self, producer: u32, partition: u32, sequences: Range<u64>) {
        let stream = self.stream(producer, partition);
        lock(&self.sent).unacknowledged.insert((stream, sequences.start), sequences.end);
    }

    pub(super) fn check_size(&self) -> Result<()> {
        ensure!(
            lock(&self.sent).unacknowledged.len() <= MAX_RANGES,
            "over {MAX_RANGES} batches were refused"
        );
        Ok(())
    }

    /// Notes how far each partition is known to reach.
    pub(super) fn note_ends(&self, end_offsets: &[i64]) {
        for (account, &end) in self.accounts.iter().zip(end_offsets.iter().cycle()) {
            let mut account = lock(account);
            account.end_offset = account.end_offset.max(end);
        }
    }

    /// Takes what has been written so far as the backlog.
    pub(super) fn begin_backlog(&self) {
        for mut account in self.accounts.iter().map(lock).filter(|account| !account.is_at_end()) {
            account.has_backlog = true;
            self.with_backlog.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// True once: when the last account with a backlog first reaches the end of its log.
    pub(super) fn ends_backlog(&self, account: &mut Account) -> bool {
        if !account.has_backlog || !account.is_at_end() {
            return false;
        }
        account.has_backlog = false;
        self.with_backlog.fetch_sub(1, Ordering::Relaxed) == 1
    }

    /// Whether every consumer is at the end of every log. `checked` keeps the accounts known to be.
    pub(super) fn is_all_read(&self, checked: &mut usize) -> bool {
        *checked += self.accounts[*checked..].iter().take_while(|account| lock(account).is_at_end()).count();
        *checked == self.accounts.len()
    }

    pub(super) fn reread_records(&self) -> u64 {
        self.accounts.iter().map(|account| lock(account).reread).sum()
    }

    /// The verdict over all consumers. Records at a stream's end count as lost only if the run `drained`.
    pub(super) fn close(&self, drained: bool) -> Integrity {
        let (sent, mut total) = (lock(&self.sent), Integrity::default());
        for (index, account) in self.accounts.iter().map(lock).enumerate() {
            let first_stream = index % self.partitions * self.producers;
            let streams = account.expected.iter().zip(&sent.counts[first_stream..]);
            total.lost += account.found.lost + account.lost(&sent, first_stream, drained);
            total.duplicated += account.found.duplicated;
            total.reordered += account.found.reordered;
            total.aborted_but_read += account.found.aborted_but_read;
            total.corrupt +=
                account.found.corrupt + streams.filter(|(read, sent)| read > sent).count() as u64;
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_sending_six_and_reading(sequences: &[u64]) -> Ledger {
        let ledger = Ledger::new(1, 2, 2).unwrap();
        ledger.note_sent(1, [(1, 6)].into_iter());
        sequences.iter().for_each(|&sequence| ledger.account(0, 1).read(1, sequence));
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
            (&[0, 5, 2, 2, 9], Integrity { lost: 3, duplicated: 1, reordered: 1, corrupt: 1, ..clean }),
        ] {
            assert_eq!(after_sending_six_and_reading(sequences).close(true), expected, "{sequences:?}");
        }
    }

    #[test]
    fn only_acknowledged_records_can_be_lost() {
        let ledger = after_sending_six_and_reading(&[0, 4]);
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
        let ledger = after_sending_six_and_reading(&[]);
        ledger.account(0, 1).read(u32::MAX, 0);
        assert_eq!(ledger.close(false).corrupt, 1);
    }

    #[test]
    fn deleted_records_do_not_hide_a_lost_one() {
        let ledger = after_sending_six_and_reading(&[]);
        assert_eq!(ledger.account(0, 1).expire(2), 2);
        [2, 3, 5].into_iter().for_each(|sequence| ledger.account(0, 1).read(1, sequence));
        assert_eq!(ledger.close(true).lost, 1);
    }

    #[test]
    fn only_a_reader_that_is_behind_its_group_may_read_an_offset_again() {
        let account = Account { next_offset: 6, ..Account::default() };
        assert!(account.is_reread(3, 6));
        assert!(!account.is_reread(6, 6) && !account.is_reread(6, 9));
    }

    #[test]
    fn gaps_beyond_the_limit_are_still_counted() {
        let ledger = after_sending_six_and_reading(&[]);
        ledger.account(0, 1).max_ranges = 1;
        [1, 3, 5].into_iter().for_each(|sequence| ledger.account(0, 1).read(1, sequence));
        assert_eq!(ledger.account(0, 1).skipped.len(), 1);
        assert_eq!(ledger.close(true).lost, 3);
    }
}
