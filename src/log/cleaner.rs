//! Compaction: takes the records that a later one with the same key has superseded out of closed segments.
//!
//! A pass reads the dirty records into a `KeyTable` until that is full, and then rewrites the log up to there.
//! Passes follow each other until the backlog is done, so the table's size bounds the memory, not the keys.
//! A tombstone goes only in a later pass than the one that took away the records before it.
//! Passes end before the stable offset, so every transaction that they meet has an outcome.

use bytes::{Bytes, BytesMut};

use super::chores::{Chore, Pacer};
use super::draft::Draft;
use super::error::{Error, Result};
use super::index::Mark;
use super::key_table::KeyTable;
use super::outcomes::{MarkerExpiry, Outcomes};
use super::partition::{Partition, header};
use super::policy::{Compaction, Policy};
use super::scan::Scanner;
use super::state::Segment;
use super::store::Store;
use super::transactions::Open;
use crate::env::Env;
use crate::record::sieve::{self, Keys, Sieve};
use crate::record::{Damage, Header, Marker};
use crate::types::Offset;

const RECORDS_PER_STEP: usize = 128;

impl<E: Env> Store<E> {
    /// Compacts the partition if it is online and `policy` says that it is due. After an error the partition
    /// is left alone for a while.
    pub(crate) async fn compact(&self, partition: &Partition, policy: &Policy) -> Result<()> {
        let Some(rules) = &policy.compaction else {
            partition.inner.borrow_mut().troubles[Chore::Compaction as usize] = None;
            return Ok(());
        };
        let due_up_to = || {
            let (inner, now_ms) = (partition.inner.borrow(), self.segments.env.wall_ms());
            let backlog = rules.backlog(&inner.state, now_ms);
            rules.is_due(&inner.state, &backlog, inner.replicated.everywhere, now_ms).then_some(backlog.end)
        };
        if !partition.is_online()
            || !self.has_loose_ends(partition, policy, Chore::Compaction) && due_up_to().is_none()
        {
            return Ok(());
        }
        let work = async {
            self.expire(partition, policy).await?;
            let Some(end) = due_up_to() else { return Ok(()) };
            self.expire_producers(partition, self.segments.options.producer_expiry_ms);
            while Pass::prepare(self, partition, policy, rules, end).await?.run().await? < end {}
            Ok(())
        };
        self.chore(partition, Chore::Compaction, work).await
    }
}

struct Pass<'a, E: Env> {
    store: &'a Store<E>,
    partition: &'a Partition,
    policy: &'a Policy,
    pacer: Pacer<'a, E>,
    /// The closed segments, each with its end.
    segments: Vec<(Segment, Offset)>,
    start: Offset,
    /// The offsets whose keys are in the table. Until it is filled, those that should be.
    dirty: std::ops::Range<Offset>,
    table: KeyTable,
    /// How many of the state's stretches of tombstones have had their time, and where the others begin.
    expired_stretches: usize,
    young_tombstones: Offset,
    /// The log's last record stays whatever it is. Without it a consumer at the end would be sent nothing but
    /// an empty batch, which old clients cannot take.
    last_record: Offset,
    outcomes: Outcomes,
    /// The transactions that keep records in the segments done so far, and end in later ones.
    open: Open,
    marker_expiry: MarkerExpiry,
    /// Whether a marker stays only until its horizon.
    has_expiring_marker: bool,
}

/// What becomes of a batch.
enum Fate {
    Stays,
    /// Whether each record stays.
    Shrinks(Vec<bool>),
    /// It is the last of a producer that may come back.
    Empties,
    /// It is a marker, and gets another horizon.
    Becomes(BytesMut),
    Goes,
}

impl<'a, E: Env> Pass<'a, E> {
    async fn prepare(
        store: &'a Store<E>,
        partition: &'a Partition,
        policy: &'a Policy,
        rules: &Compaction,
        end: Offset,
    ) -> Result<Self> {
        let mut pass = {
            let inner = partition.inner.borrow();
            let (state, first_dirty) = (&inner.state, inner.state.first_dirty());
            let now_ms = store.segments.env.wall_ms();
            let expired_stretches = rules.expired_tombstones(state, inner.replicated.everywhere, now_ms);
            let closed = state.closed_spans().take_while(|&(_, end)| end <= state.committed);
            Self {
                store,
                partition,
                policy,
                pacer: Pacer::new(store, partition),
                segments: closed.map(|(segment, end)| (*segment, end)).collect(),
                start: state.start,
                dirty: first_dirty..end.max(first_dirty),
                table: KeyTable::new(
                    first_dirty,
                    end,
                    rules.table_bytes.min(store.segments.options.cleaner_bytes),
                ),
                expired_stretches,
                young_tombstones: state
                    .tombstones
                    .get(expired_stretches)
                    .map_or(first_dirty, |&(from, _)| from),
                last_record: state.committed + -1,
                outcomes: Outcomes::default(),
                open: Open::default(),
                marker_expiry: MarkerExpiry {
                    now_ms,
                    delete_retention_ms: rules.delete_retention_ms,
                    purged: Offset(0),
                },
                has_expiring_marker: false,
            }
        };
        if pass.expired_stretches > 0 {
            let purged = &mut partition.inner.borrow_mut().state.purged;
            *purged = pass.young_tombstones.max(*purged);
            pass.marker_expiry.purged = pass.young_tombstones;
        }
        // The writer is done with those segments after this, and a crash finds them closed.
        store.save(partition).await?;
        while pass.table.grow() {
            pass.pacer.step().await?;
        }
        Ok(pass)
    }

    /// Returns the offset up to which the log is clean.
    async fn run(mut self) -> Result<Offset> {
        let saw_tombstone = self.fill_table().await?;
        self.segments.retain(|(segment, _)| segment.base < self.dirty.end);
        let mut index = 0;
        while index < self.segments.len() {
            index += self.rewrite_from(index).await?;
        }
        {
            let state = &mut self.partition.inner.borrow_mut().state;
            state.cleaned = self.dirty.end;
            state.tombstones.drain(..self.expired_stretches);
            if saw_tombstone || self.has_expiring_marker {
                state.note_tombstones(self.dirty.start, self.store.segments.env.wall_ms());
            }
        }
        self.store.save(self.partition).await?;
        self.store.count(|it| it.compaction_passes += 1);
        Ok(self.dirty.end)
    }

    /// Cuts `dirty` down to what fits. Returns whether that has a tombstone.
    async fn fill_table(&mut self) -> Result<bool> {
        let (dirty, mut saw_tombstone) = (self.dirty.clone(), false);
        let overlaps = |&(segment, end): &(Segment, Offset)| end > dirty.start && segment.base < dirty.end;
        for (segment, end) in self.segments.clone().into_iter().filter(overlaps) {
            let mark =
                self.store.last_mark(self.partition, &segment, |mark| mark.offset <= dirty.start).await?;
            let mut scanner = self.store.chore_scanner(self.partition, &segment, mark).await?;
            while scanner.offset < end.min(dirty.end) {
                let batch = self.next_batch(&mut scanner).await?;
                if header(&batch).is_control() || self.is_aborted(&batch).await? {
                    continue;
                }
                let damaged = self.damaged(&batch);
                let mut keys = Keys::open(&batch).map_err(&damaged)?;
                for count in 1.. {
                    let mut key = self.table.digester();
                    let Some(record) = keys.next(|part| key.write(part)).map_err(&damaged)? else { break };
                    if record.has_key && record.offset >= dirty.start {
                        if !self.table.insert(key.finish(), record.offset) {
                            self.dirty.end = record.offset;
                            return Ok(saw_tombstone);
                        }
                        saw_tombstone |= record.is_tombstone;
                    }
                    if count % RECORDS_PER_STEP == 0 {
                        self.pacer.step().await?;
                    }
                }
            }
        }
        Ok(saw_tombstone)
    }

    /// Replaces the segment at `index`, and as many after it as fit, by one. Returns how many they were.
    async fn rewrite_from(&mut self, index: usize) -> Result<usize> {
        let (first, mut end) = self.segments[index];
        let may_join = |pass: &Self, merged: &Segment, count: usize| {
            pass.segments.get(index + count).copied().filter(|(next, _)| pass.policy.may_merge(merged, next))
        };
        if may_join(self, &first, 1).is_none() && !self.would_change(&first, end).await? {
            return Ok(1);
        }
        let mut draft =
            Draft::create(self.store, self.partition, &first, first.base, self.open.clone()).await?;
        self.copy(&first, end, &mut draft).await?;
        let mut count = 1;
        while let Some((next, next_end)) = may_join(self, &draft.segment, count) {
            self.copy(&next, next_end, &mut draft).await?;
            draft.segment.appended_ms = draft.segment.appended_ms.max(next.appended_ms);
            (count, end) = (count + 1, next_end);
        }
        self.open = draft.open.clone();
        let old_bytes: u64 = self.segments[index..index + count].iter().map(|(old, _)| old.size_bytes).sum();
        let freed_bytes = old_bytes.saturating_sub(draft.segment.size_bytes);
        draft.commit(first.base..end).await?;
        self.store.count(|it| it.compacted_bytes += freed_bytes);
        Ok(count)
    }

    /// If it would not, the segment is done.
    async fn would_change(&mut self, segment: &Segment, end: Offset) -> Result<bool> {
        let mut open = self.open.clone();
        let mut scanner =
            self.store.chore_scanner(self.partition, segment, Mark::start_of(segment.base)).await?;
        while scanner.offset < end.min(self.dirty.end) {
            let batch = self.next_batch(&mut scanner).await?;
            if !header(&batch).is_filler() && !matches!(self.judge(&batch, &open).await?, Fate::Stays) {
                return Ok(true);
            }
            open.note(&batch);
        }
        self.open = open;
        Ok(false)
    }

    async fn copy(&mut self, segment: &Segment, end: Offset, draft: &mut Draft<'a, E>) -> Result<()> {
        let mut scanner =
            self.store.chore_scanner(self.partition, segment, Mark::start_of(segment.base)).await?;
        while scanner.offset < end {
            let batch = self.next_batch(&mut scanner).await?;
            let fate = self.judge(&batch, &draft.open).await?;
            match fate {
                Fate::Stays => draft.add(&batch).await?,
                Fate::Shrinks(stays) => draft.add(&self.shrink(&batch, &stays).await?).await?,
                Fate::Empties => draft.add(&sieve::emptied(header(&batch))).await?,
                Fate::Becomes(marker) => draft.add(&marker).await?,
                Fate::Goes => draft.omit(&batch).await?,
            }
        }
        Ok(())
    }

    /// `open` has been shown what stays of the batches before this one.
    async fn judge(&mut self, batch: &[u8], open: &Open) -> Result<Fate> {
        if header(batch).base_offset() >= self.dirty.end {
            return Ok(Fate::Stays);
        }
        if let Some(marker) = Marker::parse(batch) {
            return Ok(self.judge_marker(marker, header(batch), open));
        }
        if header(batch).next_offset() <= self.dirty.end && self.is_aborted(batch).await? {
            return Ok(if self.is_producers_last(header(batch)) { Fate::Empties } else { Fate::Goes });
        }
        let damaged = self.damaged(batch);
        let (mut keys, mut stays) = (Keys::open(batch).map_err(&damaged)?, Vec::new());
        loop {
            let mut key = self.table.digester();
            let Some(record) = keys.next(|part| key.write(part)).map_err(&damaged)? else { break };
            let is_dead = !record.has_key
                || record.is_tombstone && record.offset < self.young_tombstones
                || self.table.has_later(key.finish(), record.offset);
            let is_spared = record.offset >= self.dirty.end || record.offset == self.last_record;
            stays.push(record.offset >= self.start && (is_spared || !is_dead));
            if stays.len() % RECORDS_PER_STEP == 0 {
                self.pacer.step().await?;
            }
        }
        Ok(match (stays.contains(&true), stays.contains(&false)) {
            (true, true) => Fate::Shrinks(stays),
            (false, _) if !self.is_producers_last(header(batch)) => Fate::Goes,
            (false, true) => Fate::Empties,
            (_, false) => Fate::Stays,
        })
    }

    fn judge_marker(&mut self, marker: Marker, head: &Header, open: &Open) -> Fate {
        let horizon_ms = if open.first_of(marker.producer).is_some() {
            // A copy can come with the horizon of a replica that has lost the records sooner.
            None
        } else if head.base_offset() < self.start {
            return Fate::Goes;
        } else if head.base_offset() == self.last_record || self.is_producers_last(head) {
            return Fate::Stays;
        } else {
            let Some(horizon_ms) = self.marker_expiry.horizon_ms(head) else { return Fate::Goes };
            self.has_expiring_marker = true;
            Some(horizon_ms)
        };
        if horizon_ms == head.delete_horizon_ms() {
            Fate::Stays
        } else {
            Fate::Becomes(marker.with_horizon(head, horizon_ms))
        }
    }

    fn is_producers_last(&self, batch: &Header) -> bool {
        self.partition.inner.borrow().state.producers.is_last(batch)
    }

    async fn is_aborted(&mut self, batch: &[u8]) -> Result<bool> {
        self.outcomes.is_aborted(self.store, self.partition, header(batch)).await
    }

    async fn shrink(&mut self, batch: &[u8], stays: &[bool]) -> Result<Vec<u8>> {
        let damaged = self.damaged(batch);
        let mut sieve = Sieve::open(batch).map_err(&damaged)?;
        // Compressing is slow, so the steps are smaller here.
        for step in stays.chunks(RECORDS_PER_STEP / 8) {
            step.iter().try_for_each(|&keep| sieve.pass(keep)).map_err(&damaged)?;
            self.pacer.step().await?;
        }
        Ok(sieve.finish())
    }

    async fn next_batch(&mut self, scanner: &mut Scanner<E>) -> Result<Bytes> {
        self.pacer.step().await?;
        scanner.next_in(self.partition.epoch_at(scanner.offset)).await
    }

    fn damaged(&self, batch: &[u8]) -> impl Fn(Damage) -> Error + use<E> {
        Error::in_batch(self.partition.id, header(batch).base_offset())
    }
}
