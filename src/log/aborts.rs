//! Finds the aborted transactions in a range of offsets, through an index that is rebuilt if it is bad.
//!
//! An entry belongs to the segment that has its marker, and comes and goes with that marker. The index is read
//! a block at a time, so its size costs no memory.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hashlink::LruCache;

use super::error::{Error, Result};
use super::files::SegmentName;
use super::index::{self, ABORTS_PER_BLOCK, Abort, Block, Entries, Mark};
use super::options::Options;
use super::partition::Partition;
use super::state::Segment;
use super::store::Store;
use super::transactions::Transactions;
use super::writer::Goal;
use crate::env::wait::Gate;
use crate::env::{BLOCK_BYTES, Env};
use crate::types::{Offset, PartitionId};

/// A partition, its edition, a segment and a block's number. What is under such a key never changes.
type BlockKey = (PartitionId, u64, SegmentName, usize);

pub(super) struct AbortCache {
    blocks: RefCell<LruCache<BlockKey, Rc<[Abort]>>>,
    rebuilds: Gate,
}

impl AbortCache {
    pub(super) fn new(options: &Options) -> Self {
        let blocks = LruCache::new((options.index_cache_bytes / 4 / BLOCK_BYTES).max(2));
        Self { blocks: RefCell::new(blocks), rebuilds: Gate::new(1) }
    }
}

impl<E: Env> Store<E> {
    /// Every aborted transaction that has its marker in `offsets` or records there, and perhaps others that
    /// span them, in the order of their markers.
    pub(super) async fn aborts(&self, partition: &Partition, offsets: Range<Offset>) -> Result<Vec<Abort>> {
        let _reading = partition.begin_read().await?;
        let segments: Vec<Segment> = {
            let all = &partition.inner.borrow().state.segments;
            let first = all.partition_point(|segment| segment.base <= offsets.start).saturating_sub(1);
            let reaching = all[first..].iter().take_while(|segment| segment.stable < offsets.end);
            reaching.filter(|segment| segment.aborts > 0).copied().collect()
        };
        let mut found = Vec::new();
        for segment in &segments {
            let first = self.abort_block_of(partition, segment, offsets.start).await?;
            for number in first..(segment.aborts as usize).div_ceil(ABORTS_PER_BLOCK) {
                let block = self.abort_block(partition, segment, number).await?;
                for abort in &block[block.partition_point(|abort| abort.last < offsets.start)..] {
                    if abort.stable >= offsets.end {
                        return Ok(found);
                    }
                    if abort.first < offsets.end.min(abort.last) {
                        found.push(*abort);
                    }
                }
                self.segments.env.yield_if_needed().await;
            }
        }
        Ok(found)
    }

    /// How many aborts `segment` has before `end`, and the last of them that do not fill a block.
    pub(super) async fn aborts_before(
        &self,
        partition: &Partition,
        segment: &Segment,
        end: Offset,
    ) -> Result<(u32, Vec<Abort>)> {
        if segment.aborts == 0 {
            return Ok((0, Vec::new()));
        }
        let number = self.abort_block_of(partition, segment, end).await?;
        let block = self.abort_block(partition, segment, number).await?;
        let count = block.partition_point(|abort| abort.last < end);
        Ok(((number * ABORTS_PER_BLOCK + count) as u32, block[..count % ABORTS_PER_BLOCK].to_vec()))
    }

    /// The last block that begins before `offset`, or the first. The segment has aborts.
    async fn abort_block_of(
        &self,
        partition: &Partition,
        segment: &Segment,
        offset: Offset,
    ) -> Result<usize> {
        let (mut low, mut high) = (0, (segment.aborts as usize - 1) / ABORTS_PER_BLOCK);
        // Most readers are near the end, whose block is in memory.
        let mut probe = high;
        while low < high && offset > segment.base {
            if self.abort_block(partition, segment, probe).await?[0].last < offset {
                low = probe;
            } else {
                high = probe - 1;
            }
            probe = (low + high).div_ceil(2);
        }
        Ok(low)
    }

    /// It may have grown since `segment` was copied from the state. The caller is as for `scanner`.
    async fn abort_block(
        &self,
        partition: &Partition,
        segment: &Segment,
        number: usize,
    ) -> Result<Rc<[Abort]>> {
        let (cache, name) = (&self.reader.aborts, segment.name());
        let key = {
            let inner = partition.inner.borrow();
            inner.usable()?;
            if let Some((_, aborts)) = inner.state.aborts_in_memory(name).find(|&(at, _)| at == number) {
                return Ok(aborts.into());
            }
            (partition.id, inner.edition, name, number)
        };
        if let Some(block) = cache.blocks.borrow_mut().get(&key) {
            return Ok(block.clone());
        }
        let (env, root) = (&self.segments.env, &self.segments.options.root);
        let count = (segment.aborts as usize - number * ABORTS_PER_BLOCK).min(ABORTS_PER_BLOCK);
        let read = || index::read_aborts(env, root, partition.id, name, number, count);
        let block: Rc<[Abort]> = match read().await {
            Ok(aborts) => aborts.into(),
            Err(error @ Error::Exhausted(_)) => return Err(error),
            Err(_) => {
                let _pass = cache.rebuilds.enter().await;
                match read().await {
                    Ok(aborts) => aborts.into(),
                    Err(cause) => {
                        Box::pin(self.rebuild_aborts(partition, segment, number, &cause)).await?.into()
                    }
                }
            }
        };
        cache.blocks.borrow_mut().insert(key, block.clone());
        Ok(block)
    }

    /// Writes the blocks of `segment` that are not in memory anew, and returns the `wanted` one.
    async fn rebuild_aborts(
        &self,
        partition: &Partition,
        segment: &Segment,
        wanted: usize,
        cause: &Error,
    ) -> Result<Vec<Abort>> {
        let (env, options, name) = (&self.segments.env, &self.segments.options, segment.name());
        let (segment, stored, is_written) = {
            let inner = partition.inner.borrow();
            let segment = *inner.state.segments.iter().find(|now| now.name() == name).unwrap_or(segment);
            let in_memory: usize = inner.state.aborts_in_memory(name).map(|(_, aborts)| aborts.len()).sum();
            (segment, segment.aborts as usize - in_memory, inner.unwritten == 0)
        };
        if !is_written {
            // An entry can be on the disk before its marker is.
            self.flush(partition, Goal::Written).await?;
        }
        let mut open = self.replay(partition, segment.stable, segment.base..segment.base).await?.open;
        let mut scanner =
            self.scanner(partition, &segment, Mark::start_of(segment.base), options.transfer_bytes).await?;
        let mut found = None;
        for number in 0..stored.div_ceil(ABORTS_PER_BLOCK) {
            let mut aborts = Vec::new();
            while aborts.len() < (stored - number * ABORTS_PER_BLOCK).min(ABORTS_PER_BLOCK) {
                match scanner.next().await {
                    Ok(batch) => aborts.extend(open.note(&batch).and_then(|ended| ended.abort())),
                    // What lies before the damage can still be found.
                    Err(error) => return found.ok_or(error),
                }
                env.yield_if_needed().await;
            }
            if number == wanted {
                found = Some(aborts.clone());
            }
            let block = Block { segment: name, number: number as u32, entries: Entries::Aborts(aborts) };
            if let Err(error) = index::write(env, &options.root, partition.id, &block).await {
                self.log(&error);
            }
        }
        tracing::warn!("{cause}: rebuilt the index from its segment");
        found.ok_or_else(|| cause.clone())
    }

    /// Reads from the log how transactions stood at the end of `uncommitted`. None that was open at its start
    /// began before `from`. The batches are in their segments, and the caller is as for `scanner`.
    pub(super) async fn replay(
        &self,
        partition: &Partition,
        from: Offset,
        uncommitted: Range<Offset>,
    ) -> Result<Transactions> {
        let (mut transactions, until) = (Transactions::exact_from(uncommitted.start), uncommitted.end);
        let overlaps = |&(segment, end): &(&Segment, Offset)| from.max(segment.base) < until.min(end);
        let spans: Vec<(Segment, Offset)> = partition
            .inner
            .borrow()
            .state
            .spans()
            .filter(overlaps)
            .map(|(segment, end)| (*segment, end))
            .collect();
        for (segment, end) in spans {
            let mark = if from > segment.base {
                self.last_mark(partition, &segment, |mark| mark.offset <= from).await?
            } else {
                Mark::start_of(segment.base)
            };
            let mut scanner =
                self.scanner(partition, &segment, mark, self.segments.options.transfer_bytes).await?;
            while scanner.offset < until.min(end) {
                transactions.note(&scanner.next().await?);
                self.segments.env.yield_if_needed().await;
            }
        }
        Ok(transactions)
    }
}
