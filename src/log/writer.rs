//! The segment writer: moves a partition's tail into its segment and index files.
//!
//! One task at a time writes a partition, in order. A segment is cut to size and synced before the next
//! one is created, so only a partition's last file can have a torn end. Any step can be repeated after
//! the disk ran full, since nothing leaves memory before it is written.

use std::rc::Rc;

use bytes::Bytes;

use super::error::{Context, Error, Result};
use super::files::{self, Handle, block_start};
use super::index;
use super::last_blocks::Ticket;
use super::partition::{Partition, header};
use super::segments::Segments;
use crate::env::{Access, BLOCK_BYTES, Env};
use crate::types::{Durability, Offset};

const MAX_PREALLOCATION_BYTES: u64 = 16 << 20;

/// How far a partition's files have come.
#[derive(Default)]
pub(super) struct Cursor {
    /// The last segment that exists on the disk.
    segment: Option<Offset>,
    size_bytes: u64,
    allocated_bytes: u64,
    last_block: Option<Ticket>,
    pub(super) written: Offset,
    /// Up to here the segments alone keep the promise that `durability` makes.
    pub(super) safe: Offset,
    file_synced: bool,
    dir_synced: bool,
    /// Whether the entry for the partition's directory is known to be durable.
    parent_synced: bool,
}

impl Cursor {
    /// Whether the partition has no file yet.
    pub(super) fn is_new(&self) -> bool {
        self.segment.is_none()
    }

    pub(super) fn is_synced(&self) -> bool {
        self.file_synced
    }

    /// At the end of a segment that is synced and cut to size.
    pub(super) fn at_end(segment: Offset, size_bytes: u64, end: Offset) -> Self {
        Self {
            segment: Some(segment),
            size_bytes,
            allocated_bytes: size_bytes,
            written: end,
            safe: end,
            file_synced: true,
            ..Self::default()
        }
    }
}

/// How far to take a partition's appended batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Written,
    Synced,
}

impl<E: Env> Segments<E> {
    /// Takes everything appended before this call to `goal`.
    pub(super) async fn flush(&self, partition: &Partition, goal: Goal) -> Result<()> {
        self.exclusively(partition, async {
            self.write_tail(partition).await?;
            if goal == Goal::Synced { self.sync(partition).await } else { Ok(()) }
        })
        .await
    }

    /// Syncs what has been written, and writes nothing more.
    pub(super) async fn sync_written(&self, partition: &Partition) -> Result<()> {
        self.exclusively(partition, self.sync(partition)).await
    }

    /// Brings the partition to rest: its own directory then holds all of it, and no file stays open.
    /// Returns the offset up to which that is so.
    pub(super) async fn park(&self, partition: &Partition) -> Result<Offset> {
        self.exclusively(partition, self.store_state(partition)).await
    }

    /// As `park`, for a caller that holds `partition.writing`.
    pub(super) async fn store_state(&self, partition: &Partition) -> Result<Offset> {
        let (state, end) = {
            let state = &mut partition.inner.borrow_mut().state;
            (state.snapshot(), state.next_offset)
        };
        self.write_tail(partition).await?;
        if partition.inner.borrow().cursor.segment.is_some() {
            self.finish_file(partition).await?;
            files::save(&self.env, &self.dir(partition.id), files::STATE, &state).await?;
        }
        Ok(end)
    }

    async fn exclusively<T>(
        &self,
        partition: &Partition,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _writing = partition.writing.enter().await;
        self.healthy()?;
        partition.inner.borrow().usable()?;
        self.report(work.await)
    }

    async fn write_tail(&self, partition: &Partition) -> Result<()> {
        let end = partition.appended_offset();
        while partition.inner.borrow().cursor.written < end {
            let (run, new_segment) = self.next_run(partition)?;
            if let Some(base) = new_segment {
                self.start_segment(partition, base).await?;
            }
            self.write_run(partition, &run).await?;
            self.env.yield_if_needed().await;
        }
        if let Some(base) = self.uncreated_segment(partition) {
            self.start_segment(partition, base).await?;
        }
        self.write_blocks(partition).await
    }

    /// Writes the index blocks that wait. The caller holds `partition.writing`.
    pub(super) async fn write_blocks(&self, partition: &Partition) -> Result<()> {
        loop {
            let block = partition.inner.borrow().state.unwritten_blocks.front().cloned();
            let Some(block) = block else { return Ok(()) };
            index::write(&self.env, &self.options.root, partition.id, &block).await?;
            let mut inner = partition.inner.borrow_mut();
            inner.state.unwritten_blocks.pop_front();
            inner.cursor.dir_synced &= block.number > 0;
        }
    }

    /// A segment that was opened without a batch, by retention or compaction, needs its file all the same.
    fn uncreated_segment(&self, partition: &Partition) -> Option<Offset> {
        let inner = partition.inner.borrow();
        let base = inner.cursor.written;
        (inner.cursor.segment != Some(base) && inner.state.has(base.into())).then_some(base)
    }

    /// The next batches to write together, and the segment to create for them, if any.
    fn next_run(&self, partition: &Partition) -> Result<(Vec<Bytes>, Option<Offset>)> {
        let inner = partition.inner.borrow();
        inner.usable()?;
        let mut unwritten = inner.tail.range(inner.tail.len() - inner.unwritten..);
        let first = unwritten.next().expect("a batch is unwritten");
        let mut size_bytes = BLOCK_BYTES + first.bytes.len();
        let rest = unwritten.take_while(|batch| {
            size_bytes += batch.bytes.len();
            !batch.starts_segment && size_bytes <= self.options.transfer_bytes
        });
        let run = std::iter::once(first).chain(rest).map(|batch| batch.bytes.clone()).collect();
        let base = inner.cursor.written;
        Ok((run, (first.starts_segment && inner.cursor.segment != Some(base)).then_some(base)))
    }

    async fn start_segment(&self, partition: &Partition, base: Offset) -> Result<()> {
        if partition.inner.borrow().cursor.segment.is_some() {
            self.finish_file(partition).await?;
        } else {
            let dir = self.dir(partition.id);
            self.env.create_dir(&dir).await.at("create", &dir)?;
        }
        self.file(partition.id, base, Access::Direct).await?;
        let cursor = &mut partition.inner.borrow_mut().cursor;
        *cursor = Cursor { parent_synced: cursor.parent_synced, ..Cursor::at_end(base, 0, base) };
        Ok(())
    }

    /// Gives back the current file's preallocation, syncs it and closes it.
    async fn finish_file(&self, partition: &Partition) -> Result<()> {
        let (file, base) = self.current_file(partition).await?;
        let size_bytes = partition.inner.borrow().cursor.size_bytes;
        // A reservation that failed may have grown the file beyond what the cursor knows.
        if file.size().await? != size_bytes {
            file.truncate(size_bytes).await?;
            let cursor = &mut partition.inner.borrow_mut().cursor;
            (cursor.allocated_bytes, cursor.file_synced) = (size_bytes, false);
        }
        self.sync(partition).await?;
        self.last_blocks.take(&mut partition.inner.borrow_mut().cursor.last_block);
        self.close_file(partition.id, base);
        Ok(())
    }

    async fn current_file(&self, partition: &Partition) -> Result<(Rc<Handle<E>>, Offset)> {
        let base = partition.inner.borrow().cursor.segment.expect("a segment exists");
        Ok((self.file(partition.id, base, Access::Direct).await?, base))
    }

    async fn write_run(&self, partition: &Partition, run: &[Bytes]) -> Result<()> {
        let (file, _) = self.current_file(partition).await?;
        let run_bytes: usize = run.iter().map(Bytes::len).sum();
        let start = partition.inner.borrow().cursor.size_bytes;
        let end = start + run_bytes as u64;
        let mut prefix = self.take_last_block(partition, &file).await?;
        self.preallocate(partition, &file, end).await?;

        partition.inner.borrow_mut().cursor.file_synced = false;
        let parts = std::iter::once(&prefix[..]).chain(run.iter().map(|batch| &batch[..]));
        file.write(block_start(start), parts, prefix.len() + run_bytes, self.options.transfer_bytes).await?;
        keep_last(&mut prefix, run, (end - block_start(end)) as usize);

        let mut inner = partition.inner.borrow_mut();
        inner.usable()?;
        inner.unwritten -= run.len();
        inner.unwritten_bytes -= run_bytes;
        self.space.owed_bytes.update(|bytes| bytes - run_bytes as u64);
        inner.cursor.size_bytes = end;
        inner.cursor.last_block = Some(self.last_blocks.keep(prefix));
        inner.cursor.written = header(run.last().expect("a run has a batch")).next_offset();
        if self.options.durability == Durability::Write {
            inner.cursor.safe = inner.cursor.written;
        }
        Ok(())
    }

    /// What the segment has of its last block.
    async fn take_last_block(&self, partition: &Partition, file: &Handle<E>) -> Result<Vec<u8>> {
        if let Some(kept) = self.last_blocks.take(&mut partition.inner.borrow_mut().cursor.last_block) {
            return Ok(kept);
        }
        let size_bytes = partition.inner.borrow().cursor.size_bytes;
        let len_bytes = (size_bytes - block_start(size_bytes)) as usize;
        let mut start = Vec::with_capacity(BLOCK_BYTES);
        if len_bytes > 0 {
            let block = file.read(block_start(size_bytes), BLOCK_BYTES).await?;
            let short = || Error::Damaged(format!("{} has become shorter", file.path.display()));
            start.extend_from_slice(block.get(..len_bytes).ok_or_else(short)?);
        }
        Ok(start)
    }

    async fn preallocate(&self, partition: &Partition, file: &Handle<E>, end: u64) -> Result<()> {
        if end.next_multiple_of(BLOCK_BYTES as u64) <= partition.inner.borrow().cursor.allocated_bytes {
            return Ok(());
        }
        let ahead_bytes = end.min(MAX_PREALLOCATION_BYTES).min(self.space.preallocation_bytes());
        let size_bytes = (end + ahead_bytes).next_multiple_of(BLOCK_BYTES as u64);
        file.allocate(size_bytes).await?;
        partition.inner.borrow_mut().cursor.allocated_bytes = size_bytes;
        Ok(())
    }

    /// Makes what is written durable, with the directory entries that lead to it.
    pub(super) async fn sync(&self, partition: &Partition) -> Result<()> {
        let Cursor { segment, file_synced, dir_synced, parent_synced, .. } = partition.inner.borrow().cursor;
        if segment.is_none() {
            return Ok(());
        }
        if !file_synced {
            let (file, began) = (self.current_file(partition).await?.0, self.env.now());
            file.sync().await?;
            self.note_sync(began);
        }
        if !dir_synced {
            files::sync_dir(&self.env, &self.dir(partition.id)).await?;
        }
        if !parent_synced {
            files::sync_dir(&self.env, &files::partitions_dir(&self.options.root)).await?;
        }
        let cursor = &mut partition.inner.borrow_mut().cursor;
        (cursor.file_synced, cursor.dir_synced, cursor.parent_synced) = (true, true, true);
        cursor.safe = cursor.written;
        Ok(())
    }
}

/// Makes `prefix` the last `len_bytes` of itself followed by `run`.
fn keep_last(prefix: &mut Vec<u8>, run: &[Bytes], len_bytes: usize) {
    let mut skip_bytes = prefix.len() + run.iter().map(Bytes::len).sum::<usize>() - len_bytes;
    let dropped = skip_bytes.min(prefix.len());
    prefix.drain(..dropped);
    skip_bytes -= dropped;
    for batch in run {
        let skipped = skip_bytes.min(batch.len());
        prefix.extend_from_slice(&batch[skipped..]);
        skip_bytes -= skipped;
    }
}
