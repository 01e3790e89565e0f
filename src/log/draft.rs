//! Writes a closed segment anew, under the next revision of its name, and puts it in the place of old ones.
//!
//! Offsets stay contiguous: an empty filler batch covers each gap. So the scanner can still check every base
//! offset, which the checksum leaves out.

use std::ops::Range;

use super::error::{Context, Error, Result};
use super::files::{self, Handle};
use super::index::{self, ABORTS_PER_BLOCK, Abort, Entries, MARKS_PER_BLOCK, Mark};
use super::partition::{Partition, header};
use super::state::Segment;
use super::store::Store;
use super::transactions::Open;
use crate::env::{Access, BLOCK_BYTES, Env};
use crate::record::sieve;
use crate::types::{LeaderEpoch, Offset};

pub(super) struct Draft<'a, E: Env> {
    store: &'a Store<E>,
    partition: &'a Partition,
    file: Handle<E>,
    pub(super) segment: Segment,
    /// Where the next batch or gap starts.
    next: Offset,
    /// The offsets before `next` that still need a filler.
    gap: Option<(Offset, LeaderEpoch)>,
    /// What follows the whole blocks that are written.
    unwritten: Vec<u8>,
    written_bytes: u64,
    /// Those that do not fill an index block yet.
    marks: Vec<Mark>,
    aborts: Vec<Abort>,
    /// As of `next`, in the log as it will be.
    pub(super) open: Open,
}

impl<'a, E: Env> Draft<'a, E> {
    /// Starts what replaces `old` from the batch at `base` on, where `open` is as given. The partition has
    /// been swept, so no file has the new name.
    pub(super) async fn create(
        store: &'a Store<E>,
        partition: &'a Partition,
        old: &Segment,
        base: Offset,
        open: Open,
    ) -> Result<Self> {
        let (env, options) = (&store.segments.env, &store.segments.options);
        let segment = Segment {
            revision: old.revision + 1,
            appended_ms: old.appended_ms,
            stable: open.stable_at(base),
            ..Segment::new(base, old.created_ms, options.index_interval_bytes)
        };
        partition.inner.borrow_mut().untidy = true;
        let path = files::segment_file(&options.root, partition.id, segment.name(), files::DRAFT);
        let file = Handle::open(env, path, Access::Direct).await?;
        let (unwritten, marks) = (Vec::new(), Vec::new());
        Ok(Self {
            store,
            partition,
            file,
            segment,
            next: base,
            gap: None,
            unwritten,
            written_bytes: 0,
            marks,
            aborts: Vec::new(),
            open,
        })
    }

    /// Adds the next batch.
    pub(super) async fn add(&mut self, batch: &[u8]) -> Result<()> {
        assert_eq!(header(batch).base_offset(), self.next, "a draft takes batches in order");
        self.fill_gap().await?;
        self.next = header(batch).next_offset();
        if let Some(abort) = self.open.note(batch).and_then(|ended| ended.abort()) {
            self.segment.aborts += 1;
            self.aborts.push(abort);
            if self.aborts.len() == ABORTS_PER_BLOCK {
                self.write_aborts().await?;
            }
        }
        self.write(batch).await
    }

    /// Leaves out the next batch.
    pub(super) async fn omit(&mut self, batch: &[u8]) -> Result<()> {
        let (next, epoch) = (header(batch).next_offset(), header(batch).leader_epoch());
        if self.gap.is_some_and(|(base, gap_epoch)| gap_epoch != epoch || next - base > i32::MAX.into()) {
            self.fill_gap().await?;
        }
        self.gap.get_or_insert((self.next, epoch));
        self.next = next;
        Ok(())
    }

    async fn fill_gap(&mut self) -> Result<()> {
        let Some((base, epoch)) = self.gap.take() else { return Ok(()) };
        self.write(&sieve::filler(base, (self.next - base) as i32, epoch)).await
    }

    async fn write(&mut self, batch: &[u8]) -> Result<()> {
        self.marks.extend(self.segment.note(header(batch)));
        if self.segment.is_too_large() {
            let (path, size_bytes) = (self.file.path.display(), self.segment.size_bytes);
            return Err(Error::Exhausted(format!(
                "cannot write {path}: {size_bytes} bytes are too many for a segment"
            )));
        }
        if self.marks.len() == MARKS_PER_BLOCK {
            self.write_marks().await?;
        }
        // Short writes keep commits from queueing behind them.
        let step_bytes = (self.store.segments.options.transfer_bytes / 4).next_multiple_of(BLOCK_BYTES);
        for part in batch.chunks(step_bytes) {
            self.unwritten.extend_from_slice(part);
            if self.unwritten.len() >= step_bytes {
                self.write_out(step_bytes).await?;
            }
        }
        Ok(())
    }

    async fn write_out(&mut self, len_bytes: usize) -> Result<()> {
        let segments = &self.store.segments;
        // A draft stops well before producers would have to. Its first step may use the reserve, so that a
        // full disk can be freed of segments with next to nothing left in them.
        let needed_bytes = len_bytes + segments.options.reserve_bytes as usize;
        if self.written_bytes > 0
            && !segments.space.admit(&segments.env, &segments.options, needed_bytes, segments.env.wall_ms())
        {
            return Err(Error::Exhausted(format!(
                "cannot write {}: the disk is full",
                self.file.path.display()
            )));
        }
        self.file.write(self.written_bytes, [&self.unwritten[..]].into_iter(), len_bytes, len_bytes).await?;
        self.unwritten.drain(..len_bytes);
        self.written_bytes += len_bytes as u64;
        Ok(())
    }

    async fn write_marks(&mut self) -> Result<()> {
        let marks = std::mem::take(&mut self.marks);
        self.write_block(Entries::Marks(marks)).await
    }

    async fn write_aborts(&mut self) -> Result<()> {
        let aborts = std::mem::take(&mut self.aborts);
        self.write_block(Entries::Aborts(aborts)).await
    }

    async fn write_block(&self, entries: Entries) -> Result<()> {
        let (segments, block) = (&self.store.segments, self.segment.last_block(entries));
        index::write(&segments.env, &segments.options.root, self.partition.id, &block).await
    }

    /// Takes the place of the segments whose bases are in `replaced`, durably, and removes their files.
    pub(super) async fn commit(mut self, replaced: Range<Offset>) -> Result<()> {
        assert_eq!(self.next, replaced.end, "a draft ends where the segments that it replaces do");
        self.fill_gap().await?;
        self.write_out(self.unwritten.len()).await?;
        if !self.marks.is_empty() {
            self.write_marks().await?;
        }
        if !self.aborts.is_empty() {
            self.write_aborts().await?;
        }
        let Self { store, partition, file, segment, .. } = self;
        file.truncate(segment.size_bytes).await?;
        file.sync().await?;
        let Handle { path, file } = file;
        drop(file);
        store.segments.env.rename(&path, &path.with_extension(files::SEGMENT)).await.at("rename", &path)?;
        store.sync_dir(partition.id).await?;
        partition.inner.borrow_mut().replace(replaced, Some(segment));
        store.sweep(partition).await
    }
}
