//! Finds a place in a segment through its index, which is cached, and rebuilt if it is bad.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hashlink::LruCache;

use super::error::{Error, Result};
use super::files::SegmentName;
use super::index::{self, Block, Entries, MARKS_PER_BLOCK, Mark};
use super::partition::{Partition, header};
use super::state::Segment;
use super::store::Store;
use crate::env::Env;
use crate::env::wait::Gate;
use crate::types::PartitionId;

type SegmentKey = (PartitionId, SegmentName);

pub(super) struct IndexCache {
    marks: RefCell<LruCache<SegmentKey, Rc<[Mark]>>>,
    used_bytes: Cell<usize>,
    /// One index is loaded at a time, so two readers never rebuild the same file.
    loads: Gate,
}

fn cost_bytes(marks: &[Mark]) -> usize {
    size_of_val(marks) + 128
}

impl IndexCache {
    pub(super) fn new() -> Self {
        Self { marks: RefCell::new(LruCache::new_unbounded()), used_bytes: Cell::new(0), loads: Gate::new(1) }
    }

    pub(super) fn forget(&self, id: PartitionId, segment: SegmentName) {
        if let Some(marks) = self.marks.borrow_mut().remove(&(id, segment)) {
            self.used_bytes.update(|bytes| bytes - cost_bytes(&marks));
        }
    }

    fn insert(&self, key: SegmentKey, marks: Rc<[Mark]>, limit_bytes: usize) {
        self.forget(key.0, key.1);
        self.used_bytes.update(|bytes| bytes + cost_bytes(&marks));
        let mut cached = self.marks.borrow_mut();
        cached.insert(key, marks);
        while self.used_bytes.get() > limit_bytes
            && let Some((_, evicted)) = cached.remove_lru()
        {
            self.used_bytes.update(|bytes| bytes - cost_bytes(&evicted));
        }
    }
}

impl<E: Env> Store<E> {
    /// The last mark of `segment` that is `before` what is sought, or the segment's start. The segment is as
    /// the state has it now, and the caller is as for `scanner`.
    pub(super) async fn last_mark(
        &self,
        partition: &Partition,
        segment: &Segment,
        before: impl Fn(&Mark) -> bool,
    ) -> Result<Mark> {
        let stored = {
            let state = &partition.inner.borrow().state;
            if let Some(mark) = state.marks_in_memory(segment.name()).take_while(|mark| before(mark)).last() {
                return Ok(*mark);
            }
            segment.marks as usize - state.marks_in_memory(segment.name()).count()
        };
        let marks =
            if stored == 0 { Rc::default() } else { self.stored_marks(partition, segment, stored).await? };
        Ok(marks[..marks.partition_point(before)].last().copied().unwrap_or(Mark::start_of(segment.base)))
    }

    /// As for `last_mark`, of a partition that takes no appends.
    pub(super) async fn all_marks(&self, partition: &Partition, segment: &Segment) -> Result<Vec<Mark>> {
        let newest = Vec::from_iter(partition.inner.borrow().state.marks_in_memory(segment.name()).copied());
        match segment.marks as usize - newest.len() {
            0 => Ok(newest),
            stored => Ok([&self.stored_marks(partition, segment, stored).await?[..stored], &newest].concat()),
        }
    }

    async fn stored_marks(
        &self,
        partition: &Partition,
        segment: &Segment,
        count: usize,
    ) -> Result<Rc<[Mark]>> {
        let (cache, key) = (&self.reader.indexes, (partition.id, segment.name()));
        let cached = || cache.marks.borrow_mut().get(&key).filter(|marks| marks.len() >= count).cloned();
        if let Some(marks) = cached() {
            return Ok(marks);
        }
        let _pass = cache.loads.enter().await;
        if let Some(marks) = cached() {
            return Ok(marks);
        }
        partition.inner.borrow().usable()?;
        let (env, options) = (&self.segments.env, &self.segments.options);
        let marks: Rc<[Mark]> =
            match index::read(env, &options.root, partition.id, segment.name(), count).await {
                Ok(marks) => marks.into(),
                Err(error @ Error::Exhausted(_)) => return Err(error),
                Err(cause) => self.rebuild_index(partition, segment, count, &cause).await?.into(),
            };
        cache.insert(key, marks.clone(), options.index_cache_bytes);
        Ok(marks)
    }

    async fn rebuild_index(
        &self,
        partition: &Partition,
        segment: &Segment,
        count: usize,
        cause: &Error,
    ) -> Result<Vec<Mark>> {
        let (env, options) = (&self.segments.env, &self.segments.options);
        let mut scanner =
            self.scanner(partition, segment, Mark::start_of(segment.base), options.transfer_bytes).await?;
        let mut rebuilt = Segment::new(segment.base, segment.created_ms, segment.mark_interval_bytes);
        let mut marks = Vec::with_capacity(count);
        while marks.len() < count {
            // A mark can be on the disk before its batch is.
            if scanner.offset >= partition.inner.borrow().cursor.written {
                return Ok(marks);
            }
            match scanner.next().await {
                Ok(batch) => marks.extend(rebuilt.note(header(&batch))),
                Err(damage @ Error::Damaged(_)) => {
                    // What lies before the damage can still be found. Repeating the last mark lets the
                    // result be cached, where otherwise every read would scan the segment again.
                    self.log(&damage);
                    marks.resize(count, marks.last().copied().unwrap_or(Mark::start_of(segment.base)));
                    return Ok(marks);
                }
                Err(error) => return Err(error),
            }
            env.yield_if_needed().await;
        }
        for (number, marks) in (0..).zip(marks.chunks(MARKS_PER_BLOCK)) {
            let block = Block { segment: segment.name(), number, entries: Entries::Marks(marks.to_vec()) };
            if let Err(error) = index::write(env, &options.root, partition.id, &block).await {
                self.log(&error);
            }
        }
        tracing::warn!("{cause}: rebuilt the index from its segment");
        Ok(marks)
    }
}
