//! Takes the end off a follower's log, or all of it, where its leader's log differs.
//!
//! The shorter state is stored first, marked as cut, so a load after a crash finishes the work and does not
//! scan the old end back in. It also counts one more cut, which makes the journal's older entries void.
//!
//! A replica can be elected right after a cut, so a cut at or after the committed offset keeps every committed record.

use super::checkpoint::RETRY;
use super::error::{Context, Error, Result};
use super::files::{self, SegmentName};
use super::index::{MARKS_PER_BLOCK, Mark};
use super::partition::{Partition, header};
use super::segments::Segments;
use super::state::Segment;
use super::store::Store;
use super::transactions::Transactions;
use super::walk::Found;
use super::ward::Suspect;
use super::writer::{Cursor, Goal};
use crate::env::{Access, Env};
use crate::types::{Offset, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    /// Keeps the batches that end at this offset or before. Of a segment that is rewritten and all committed it
    /// keeps all or nothing: only a leader that lacks committed records cuts there, and compaction may have counted
    /// on what goes.
    From(Offset),
    /// Keeps nothing, and goes on at this offset.
    RestartAt(Offset),
}

/// How the log ends after a cut.
struct End {
    /// How many closed segments stay.
    closed: usize,
    /// If it is a rewritten one, which takes no appends, an empty one will follow it.
    open: Segment,
    open_marks: Vec<Mark>,
    offset: Offset,
}

impl End {
    fn keeps_nothing(&self) -> bool {
        self.closed == 0 && self.open.size_bytes == 0
    }
}

impl<E: Env> Store<E> {
    /// Durable once it returns. From this call until then the partition takes no append and `load` waits.
    pub(crate) async fn cut(&self, partition: &Partition, cut: Cut) -> Result<()> {
        if self.stopping.get() || !partition.is_open() {
            return Err(Error::Stopping);
        }
        partition.is_shut.set(true);
        partition.inner.borrow_mut().is_being_cut = true;
        partition.call_off_chore();
        let _passes = (self.chores.enter().await, partition.tidying.enter().await);
        let outcome = async {
            partition.earlier_reads_done().await;
            self.flush(partition, Goal::Synced).await?;
            let mut end = self.find_end(partition, cut).await?;
            let transactions = self.transactions_at(partition, &mut end).await?;
            let _writing = partition.writing.enter().await;
            partition.inner.borrow().usable()?;
            self.forget_files(partition);
            self.shorten(partition, end, transactions);
            loop {
                match self.segments.report(self.segments.store_cut(partition).await) {
                    Err(Error::Exhausted(_)) if !self.stopping.get() => {
                        self.schedule.request();
                        self.segments.env.sleep(RETRY).await;
                    }
                    // Its files hold the log as it was or as it is to be, and nothing more may touch them.
                    Err(error) => {
                        partition.inner.borrow_mut().close(Error::Deleted);
                        return Err(error);
                    }
                    Ok(()) => return Ok(()),
                }
            }
        };
        let outcome = Box::pin(outcome).await;
        partition.is_shut.set(false);
        let mut inner = partition.inner.borrow_mut();
        inner.is_being_cut = false;
        inner.commit();
        outcome
    }

    async fn find_end(&self, partition: &Partition, cut: Cut) -> Result<End> {
        let (now_ms, options) = (self.segments.env.wall_ms(), &self.segments.options);
        let empty = |closed, offset| End {
            closed,
            open: Segment::new(offset, now_ms, options.index_interval_bytes),
            open_marks: Vec::new(),
            offset,
        };
        let (target, closed, (segment, end)) = {
            let state = &partition.inner.borrow().state;
            let target = match cut {
                Cut::RestartAt(offset) => return Ok(empty(0, offset)),
                Cut::From(offset) => offset.min(state.next_offset),
            };
            match state.segments.partition_point(|segment| segment.base <= target).checked_sub(1) {
                Some(closed) => (target, closed, state.segment_of(target)),
                None => return Ok(empty(0, target)),
            }
        };
        if segment.base == target || segment.revision > 0 && end <= partition.committed_offset() {
            return Ok(empty(closed, segment.base));
        }
        let mut marks = self.all_marks(partition, &segment).await?;
        marks.retain(|mark| mark.offset <= target);
        // An index that was rebuilt up to damage repeats its last mark.
        marks.dedup();
        let from = marks.pop().unwrap_or(Mark::start_of(segment.base));
        let mut open = Segment {
            size_bytes: from.position,
            max_timestamp_ms: from.earlier_timestamp_ms,
            marks: marks.len() as u32,
            ..segment
        };
        let (mut walk, mut offset) = (self.walk(partition, segment, end).await, from.offset);
        walk.go_to(from);
        while offset < target {
            match walk.next(None).await? {
                Found::Batch(batch) if header(&batch).next_offset() > target => break,
                Found::Batch(batch) => marks.extend(open.note(header(&batch))),
                // Its offsets before the cut stay: if this replica were elected without them, the others would
                // drop their good copies. Where they end among its bytes is not known, so those all stay.
                Found::Gap(gap) => {
                    self.ward.admit(Suspect { id: partition.id, name: segment.name() }, gap.bytes.start);
                    (open.size_bytes, open.max_timestamp_ms) = (gap.bytes.end, segment.max_timestamp_ms);
                }
            }
            offset = walk.offset.min(target);
        }
        if open.size_bytes == 0 {
            return Ok(empty(closed, segment.base));
        }
        let open_marks = marks.split_off(marks.len() - marks.len() % MARKS_PER_BLOCK);
        Ok(End { closed, open, open_marks, offset })
    }

    /// Opens the transactions again whose markers are cut off, and brings `end.open` into line.
    async fn transactions_at(
        &self,
        partition: &Partition,
        end: &mut End,
    ) -> Result<Option<Box<Transactions>>> {
        let (count, newest) = self.aborts_before(partition, &end.open, end.offset).await?;
        end.open.aborts = count;
        let (remembered, committed, from) = {
            let state = &partition.inner.borrow().state;
            let Some(now) = state.transactions.as_ref().filter(|_| !end.keeps_nothing()) else {
                return Ok(None);
            };
            let committed = state.committed.min(end.offset);
            (now.before(end.offset), committed, state.segment_of(committed).0.stable)
        };
        let mut transactions = match remembered {
            Some(transactions) => transactions,
            None => self.replay(partition, from, committed..end.offset).await?,
        };
        transactions.open_aborts = newest;
        if end.open.size_bytes == 0 {
            end.open.stable = transactions.open.stable_at(end.offset);
        }
        Ok(Some(Box::new(transactions)))
    }

    /// Changes the partition in memory, in one step.
    fn shorten(&self, partition: &Partition, end: End, transactions: Option<Box<Transactions>>) {
        let mut inner = partition.inner.borrow_mut();
        let (state, offset) = (&mut inner.state, end.offset);
        let known_producers = state.producers.len();
        state.transactions = transactions;
        if end.keeps_nothing() {
            (state.start, state.committed, state.cleaned, state.purged) = (offset, offset, offset, offset);
            state.epochs.clear();
            state.tombstones.clear();
            state.producers.expire(i64::MAX, None);
        } else {
            for kept in [&mut state.start, &mut state.committed, &mut state.cleaned, &mut state.purged] {
                *kept = offset.min(*kept);
            }
            state.epochs.retain(|&(_, first)| first < offset);
            // What is open again may yet be aborted.
            let cleaned = state.cleaned.min(state.stable());
            state.cleaned = cleaned;
            state.tombstones.retain(|&(first, _)| first < cleaned);
            let open = state.transactions.as_ref().map(|transactions| &transactions.open);
            state.producers.cut(offset, open, self.segments.env.wall_ms());
        }
        self.producers.update(|count| count - known_producers + state.producers.len());
        state.segments.truncate(end.closed);
        state.segments.push(end.open);
        (state.next_offset, state.open_marks) = (offset, end.open_marks);
        if end.open.revision > 0 {
            state.roll(self.segments.env.wall_ms(), self.segments.options.index_interval_bytes);
        }
        (state.cuts, state.is_cut) = (state.cuts.wrapping_add(1), true);
        inner.note_cut();
    }
}

impl<E: Env> Segments<E> {
    /// The caller holds `partition.writing`. It can be repeated.
    async fn store_cut(&self, partition: &Partition) -> Result<()> {
        let dir = self.dir(partition.id);
        let save = async |is_cut| {
            let state = {
                let state = &mut partition.inner.borrow_mut().state;
                state.is_cut = is_cut;
                state.snapshot()
            };
            files::save(&self.env, &dir, files::STATE, &state).await
        };
        if partition.inner.borrow().cursor.is_new() {
            self.env.create_dir(&dir).await.at("create", &dir)?;
            files::sync_dir(&self.env, &files::partitions_dir(&self.options.root)).await?;
        }
        // Beside the old state a shortened index block counts as damaged, and is rebuilt. Beside the new state
        // the old block would tell of aborts that are cut off.
        self.write_blocks(partition).await?;
        save(true).await?;
        let kept = partition.inner.borrow().state.segments.clone();
        let (open, closed) = kept.split_last().expect("a cut leaves an open segment");
        self.cut_files(partition.id, closed, open).await?;
        save(false).await?;
        let inner = &mut *partition.inner.borrow_mut();
        inner.cursor = Cursor::at_end(open.base, open.size_bytes, inner.state.next_offset);
        Ok(())
    }

    /// Makes the files end where `open` does, durably. The cut may have fallen in the last of `closed`, if that is a
    /// rewritten one. Files before `open` that are of no more use wait for a sweep.
    pub(super) async fn cut_files(&self, id: PartitionId, closed: &[Segment], open: &Segment) -> Result<()> {
        let dir = self.dir(id);
        for name in files::list(&self.env, &dir).await?.unwrap_or_default() {
            if SegmentName::parse(&name).is_some_and(|(segment, _)| segment > open.name()) {
                let path = dir.join(name);
                self.env.remove_file(&path).await.at("remove", &path)?;
            }
        }
        for segment in closed.last().filter(|last| last.revision > 0).into_iter().chain([open]) {
            let file = self.file(id, segment.name(), Access::Direct).await?;
            // One that is damaged may be too short.
            if file.size().await? != segment.size_bytes {
                file.truncate(segment.size_bytes).await?;
            }
            file.sync().await?;
            self.close_file(id, segment.name());
        }
        files::sync_dir(&self.env, &dir).await
    }
}
