//! Reads by offset and by time: from the tail if it has the batch, and otherwise through the indexes.
//!
//! Every batch from the disk is checked before it is served: its checksum, and the base offset, length
//! and leader epoch that the checksum leaves out. A bad index is rebuilt; a bad batch is an error.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LruCache;

use super::cache::cost_bytes;
use super::error::{Error, Result};
use super::index::{self, Block, MARKS_PER_BLOCK, Mark};
use super::options::Options;
use super::partition::{Partition, header};
use super::read_ahead::ReadAhead;
use super::scan::{Bounds, Scanner};
use super::state::Segment;
use super::store::Store;
use crate::env::wait::Gate;
use crate::env::{Access, Env};
use crate::record;
use crate::types::{Offset, PartitionId};

/// More would make commits queue behind reads.
const READS_IN_FLIGHT: u32 = 4;
/// Clients retry a failed read at once, so errors are logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

type SegmentKey = (PartitionId, Offset);

pub(super) struct Reader {
    ahead: ReadAhead,
    reads: Gate,
    indexes: RefCell<LruCache<SegmentKey, Rc<[Mark]>>>,
    index_bytes: Cell<usize>,
    /// One index is loaded at a time, so two readers never rebuild the same file.
    index_loads: Gate,
    last_logged: RefCell<(Duration, String)>,
}

impl Reader {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            ahead: ReadAhead::new(options.read_ahead_bytes),
            reads: Gate::new(READS_IN_FLIGHT),
            indexes: RefCell::new(LruCache::new_unbounded()),
            index_bytes: Cell::new(0),
            index_loads: Gate::new(1),
            last_logged: RefCell::default(),
        }
    }
}

/// Whether each next batch fits in `max_bytes`. The first always does.
fn within(max_bytes: usize) -> impl FnMut(&&Bytes) -> bool {
    let mut total_bytes = 0;
    move |batch| {
        total_bytes += batch.len();
        total_bytes <= max_bytes || total_bytes == batch.len()
    }
}

impl<E: Env> Store<E> {
    /// Durable batches from the one that holds `offset`: as many as fit in `max_bytes` or fewer, but at
    /// least one if there is one. `offset` is not before the partition's start.
    pub(crate) async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        {
            let inner = partition.inner.borrow();
            inner.usable()?;
            if let Some(cached) = inner.cached_from(offset) {
                return Ok(cached.take_while(within(max_bytes)).cloned().collect());
            }
        }
        Box::pin(self.read_cold(partition, offset, max_bytes)).await.inspect_err(|error| self.log(error))
    }

    /// The first durable record with a timestamp of `at_least_ms` or later, and that timestamp.
    pub(crate) async fn find_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        at_least_ms: i64,
    ) -> Result<Option<(Offset, i64)>> {
        let reaches = |segment: &&Segment| segment.max_timestamp_ms >= at_least_ms;
        let segment = partition.inner.borrow().state.segments.iter().find(reaches).copied();
        let Some(segment) = segment else { return Ok(None) };
        let mark =
            self.last_mark(partition, segment.base, |mark| mark.earlier_timestamp_ms < at_least_ms).await?;
        let mut offset = mark.offset;
        while offset < partition.durable_offset() {
            for batch in self.read(partition, offset, segment.mark_interval_bytes as usize).await? {
                if header(&batch).max_timestamp() >= at_least_ms {
                    let found = record::find_timestamp(&batch, at_least_ms).map_err(|damage| {
                        Error::Damaged(format!("the batch at offset {offset} of {}: {damage}", partition.id))
                    })?;
                    if found.is_some() {
                        return Ok(found);
                    }
                }
                offset = header(&batch).next_offset();
            }
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp, and that timestamp.
    pub(crate) async fn find_max_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
    ) -> Result<Option<(Offset, i64)>> {
        let max_ms =
            partition.inner.borrow().state.segments.iter().map(|segment| segment.max_timestamp_ms).max();
        let Some(max_ms) = max_ms else { return Ok(None) };
        let end = partition.appended_offset();
        poll_fn(|cx| partition.poll_durable(end, cx)).await?;
        self.find_time(partition, max_ms).await
    }

    async fn read_cold(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let (ahead, transfer_bytes) = (&self.reader.ahead, self.segments.options.transfer_bytes);
        let window_bytes = max_bytes.clamp(transfer_bytes / 8, transfer_bytes);
        let mut batches = ahead.take((partition.id, offset)).await;
        if batches.is_empty() {
            batches = self.read_window(partition, offset, window_bytes).await?;
        }
        self.segments.cache.grow(batches.iter().map(|batch| cost_bytes(batch.len())).sum());
        let rest = batches.split_off(batches.iter().take_while(within(max_bytes)).count());
        let next = header(batches.last().expect("a window has a batch")).next_offset();
        let (key, now) = ((partition.id, next), self.segments.env.now());
        let is_cold = next < partition.inner.borrow().tail_start();
        if is_cold && !self.stopping.get() && ahead.reserve(key, cost_bytes(window_bytes), now) {
            if rest.is_empty() {
                let partition = partition.clone();
                self.spawn(async move |store| {
                    // An error is left for the reader to meet.
                    let batches = store.read_window(&partition, next, window_bytes).await.unwrap_or_default();
                    store.reader.ahead.fill(key, batches);
                });
            } else {
                ahead.fill(key, rest);
            }
        }
        Ok(batches)
    }

    /// Reads one batch or more from the disk, starting with the one that holds `offset`.
    async fn read_window(
        &self,
        partition: &Partition,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let (segment, end) = partition.inner.borrow().state.segment_of(offset);
        let end = end.min(partition.inner.borrow().tail_start());
        let mark = self.last_mark(partition, segment.base, |mark| mark.offset <= offset).await?;
        let _passes = (partition.reading.enter().await, self.reader.reads.enter().await);
        let step_bytes = max_bytes + segment.mark_interval_bytes as usize;
        let mut scanner = self.scanner(partition, &segment, mark, step_bytes).await?;
        let (mut batches, mut total_bytes) = (Vec::new(), 0);
        let scanned: Result<()> = async {
            while batches.is_empty() || scanner.offset < end {
                let head = scanner.peek().await?;
                if (scanner.offset + 1..=offset).contains(&header(&head).next_offset()) {
                    scanner.skip(&head);
                    continue;
                }
                total_bytes += header(&head).size_bytes();
                if total_bytes > max_bytes && !batches.is_empty() {
                    break;
                }
                if partition.epoch_at(scanner.offset) != Some(header(&head).leader_epoch()) {
                    return Err(scanner.damaged("its leader epoch is wrong"));
                }
                batches.push(scanner.next().await?);
            }
            Ok(())
        }
        .await;
        // The batches before a damaged one are served, and the next read reports it.
        if batches.is_empty() { scanned.map(|()| batches) } else { Ok(batches) }
    }

    /// The caller holds `partition.reading`.
    async fn scanner(
        &self,
        partition: &Partition,
        segment: &Segment,
        from: Mark,
        step_bytes: usize,
    ) -> Result<Scanner<E>> {
        partition.inner.borrow().usable()?;
        let file = self.segments.file(partition.id, segment.base, Access::Read).await?;
        let largest_batch_bytes = segment.largest_batch_bytes as usize;
        let bounds = Bounds { end_bytes: segment.size_bytes, largest_batch_bytes, step_bytes };
        Ok(Scanner::new(file, from.position, from.offset, bounds))
    }

    /// The last mark of the segment at `base` that is `before` what is sought, or the segment's start.
    async fn last_mark(
        &self,
        partition: &Partition,
        base: Offset,
        before: impl Fn(&Mark) -> bool,
    ) -> Result<Mark> {
        let (segment, stored) = {
            let state = &partition.inner.borrow().state;
            if let Some(mark) = state.marks_in_memory(base).take_while(|mark| before(mark)).last() {
                return Ok(*mark);
            }
            let (segment, _) = state.segment_of(base);
            (segment, segment.marks as usize - state.marks_in_memory(base).count())
        };
        let marks =
            if stored == 0 { Rc::default() } else { self.stored_marks(partition, &segment, stored).await? };
        Ok(marks[..marks.partition_point(before)].last().copied().unwrap_or(Mark::start_of(base)))
    }

    async fn stored_marks(
        &self,
        partition: &Partition,
        segment: &Segment,
        count: usize,
    ) -> Result<Rc<[Mark]>> {
        let (reader, key) = (&self.reader, (partition.id, segment.base));
        let cached = || reader.indexes.borrow_mut().get(&key).filter(|marks| marks.len() >= count).cloned();
        if let Some(marks) = cached() {
            return Ok(marks);
        }
        let _passes = (partition.reading.enter().await, reader.index_loads.enter().await);
        if let Some(marks) = cached() {
            return Ok(marks);
        }
        partition.inner.borrow().usable()?;
        let (env, options) = (&self.segments.env, &self.segments.options);
        let marks: Rc<[Mark]> = match index::read(env, &options.root, partition.id, segment.base, count).await
        {
            Ok(marks) => marks.into(),
            Err(error @ Error::Exhausted(_)) => return Err(error),
            Err(cause) => self.rebuild_index(partition, segment, count, &cause).await?.into(),
        };
        let size = |marks: &[Mark]| size_of_val(marks) + 128;
        let mut indexes = reader.indexes.borrow_mut();
        let replaced_bytes = indexes.insert(key, marks.clone()).map_or(0, |old| size(&old));
        reader.index_bytes.update(|bytes| bytes + size(&marks) - replaced_bytes);
        while reader.index_bytes.get() > options.index_cache_bytes
            && let Some((_, evicted)) = indexes.remove_lru()
        {
            reader.index_bytes.update(|bytes| bytes - size(&evicted));
        }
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
            let block = Block { segment: segment.base, number, marks: marks.to_vec() };
            if let Err(error) = index::write(env, &options.root, partition.id, &block).await {
                self.log(&error);
            }
        }
        tracing::warn!("{cause}: rebuilt the index from its segment");
        Ok(marks)
    }

    fn log(&self, error: &Error) {
        let (now, message) = (self.segments.env.now(), error.to_string());
        let mut last = self.reader.last_logged.borrow_mut();
        if !matches!(error, Error::Deleted) && (last.1 != message || now >= last.0 + LOG_INTERVAL) {
            tracing::error!("{message}");
            *last = (now, message);
        }
    }
}
