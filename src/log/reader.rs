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
use super::files::SegmentName;
use super::index::{self, Block, MARKS_PER_BLOCK, Mark};
use super::options::Options;
use super::partition::{Partition, header};
use super::read_ahead::ReadAhead;
use super::scan::{Bounds, Scanner};
use super::state::Segment;
use super::store::Store;
use crate::env::wait::{Gate, race};
use crate::env::{Access, Env};
use crate::record;
use crate::types::{Offset, PartitionId};

/// More would make commits queue behind reads.
const READS_IN_FLIGHT: u32 = 4;
/// Clients retry a failed read at once, so errors are logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

type SegmentKey = (PartitionId, SegmentName);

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
    /// Durable batches from the one that holds `offset`, or the next that has records: as many as fit in
    /// `max_bytes` or fewer, but at least one if there is one. A batch is empty only if nothing follows it.
    pub(crate) async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        self.requests.update(|count| count + 1);
        let mut offset = from;
        loop {
            {
                let inner = partition.inner.borrow();
                inner.usable()?;
                if let Some(cached) = inner.cached_from(offset) {
                    return Ok(cached.take_while(within(max_bytes)).cloned().collect());
                }
            }
            let batches = Box::pin(self.read_cold(partition, offset, max_bytes)).await;
            // Whatever was read, or went wrong, no longer counts if the start has passed it.
            if from < partition.start_offset() {
                return Err(Error::OutOfRange);
            }
            let batches = batches.inspect_err(|error| self.log(error))?;
            offset = header(&batches[0]).next_offset();
            if !header(&batches[0]).is_empty() || offset >= partition.durable_offset() {
                return Ok(batches);
            }
        }
    }

    /// The first durable record with a timestamp of `at_least_ms` or later, and that timestamp.
    pub(crate) async fn find_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        at_least_ms: i64,
    ) -> Result<Option<(Offset, i64)>> {
        let mut offset = Offset(0);
        while let Some((from, end)) = self.stretch_reaching(partition, offset, at_least_ms).await? {
            offset = from;
            while offset < end {
                let step_bytes = self.segments.options.index_interval_bytes as usize;
                let batches = match self.read(partition, offset, step_bytes).await {
                    Err(Error::OutOfRange) => break,
                    batches => batches?,
                };
                for batch in batches {
                    let found = record::find_timestamp(&batch, partition.start_offset(), at_least_ms);
                    let found = found.map_err(|damage| {
                        Error::Damaged(format!("the batch at offset {offset} of {}: {damage}", partition.id))
                    })?;
                    if found.is_some() {
                        return Ok(found);
                    }
                    offset = header(&batch).next_offset();
                }
            }
        }
        Ok(None)
    }

    /// The first durable offsets from `from` on that the time index does not rule out.
    async fn stretch_reaching(
        &self,
        partition: &Partition,
        from: Offset,
        at_least_ms: i64,
    ) -> Result<Option<(Offset, Offset)>> {
        let _reading = partition.begin_read().await;
        let (from, durable) = (from.max(partition.start_offset()), partition.durable_offset());
        let reaches = |&(segment, end): &(&Segment, Offset)| {
            end.min(durable) > from && segment.max_timestamp_ms >= at_least_ms
        };
        let span = partition.inner.borrow().state.spans().find(reaches).map(|(segment, end)| (*segment, end));
        let Some((segment, end)) = span else { return Ok(None) };
        let mark =
            self.last_mark(partition, &segment, |mark| mark.earlier_timestamp_ms < at_least_ms).await?;
        Ok(Some((mark.offset.max(from), end.min(durable))))
    }

    /// The first record with the greatest timestamp, and that timestamp.
    pub(crate) async fn find_max_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
    ) -> Result<Option<(Offset, i64)>> {
        let (mut max_ms, mut partly_deleted) = (-1, None);
        {
            let state = &partition.inner.borrow().state;
            for (segment, end) in state.spans().filter(|&(_, end)| end > state.start) {
                if segment.base < state.start {
                    partly_deleted = Some((segment.max_timestamp_ms, end));
                } else {
                    max_ms = max_ms.max(segment.max_timestamp_ms);
                }
            }
        }
        let end = partition.appended_offset();
        let full =
            || self.segments.space.is_stuck().then(|| Err(Error::Exhausted("the disk is full".to_owned())));
        race(poll_fn(|cx| partition.poll_durable(end, cx)), self.segments.progress.wait_for(full)).await?;
        if let Some((claimed_ms, end)) = partly_deleted.filter(|&(claimed_ms, _)| claimed_ms > max_ms) {
            if let Some(found) = self.find_time(partition, claimed_ms).await? {
                return Ok(Some(found));
            }
            max_ms = max_ms.max(self.max_time_before(partition, end).await?);
        }
        self.find_time(partition, max_ms).await
    }

    /// Reads from the start to `end`, for when a segment's greatest timestamp is on a deleted record.
    async fn max_time_before(self: &Rc<Self>, partition: &Rc<Partition>, end: Offset) -> Result<i64> {
        let (mut offset, mut max_ms) = (partition.start_offset(), -1);
        while offset < end {
            for batch in self.read(partition, offset, self.segments.options.transfer_bytes).await? {
                let found = record::max_timestamp(&batch, offset).map_err(|damage| {
                    Error::Damaged(format!("the batch at offset {offset} of {}: {damage}", partition.id))
                })?;
                (offset, max_ms) = (header(&batch).next_offset(), max_ms.max(found));
            }
            self.segments.env.yield_if_needed().await;
        }
        Ok(max_ms)
    }

    async fn read_cold(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let (ahead, transfer_bytes) = (&self.reader.ahead, self.segments.options.transfer_bytes);
        let window_bytes = max_bytes.clamp(transfer_bytes / 8, transfer_bytes);
        let rewrites = partition.inner.borrow().rewrites;
        let mut batches = ahead.take((partition.id, rewrites, offset)).await;
        if batches.is_empty() {
            batches = self.read_window(partition, offset, window_bytes).await?;
        }
        self.segments.cache.grow(batches.iter().map(|batch| cost_bytes(batch.len())).sum());
        let rest = batches.split_off(batches.iter().take_while(within(max_bytes)).count());
        let next = header(batches.last().expect("a window has a batch")).next_offset();
        let (key, now) = ((partition.id, rewrites, next), self.segments.env.now());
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

    /// Reads batches with records from the disk, starting with the one that holds `offset`. If the rest of the
    /// segment has none, gives its last empty batch alone.
    async fn read_window(
        &self,
        partition: &Partition,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let _reading = partition.begin_read().await;
        if offset < partition.start_offset() {
            return Err(Error::OutOfRange);
        }
        let (segment, end) = partition.inner.borrow().state.segment_of(offset);
        let end = end.min(partition.inner.borrow().tail_start());
        let mark = self.last_mark(partition, &segment, |mark| mark.offset <= offset).await?;
        let _pass = self.reader.reads.enter().await;
        let step_bytes = max_bytes + segment.mark_interval_bytes as usize;
        let mut scanner = self.scanner(partition, &segment, mark, step_bytes).await?;
        let (mut batches, mut empty, mut total_bytes) = (Vec::new(), None, 0);
        let scanned: Result<()> = async {
            while scanner.offset <= offset || scanner.offset < end {
                let head = scanner.peek().await?;
                if (scanner.offset + 1..=offset).contains(&header(&head).next_offset()) {
                    scanner.skip(&head);
                    continue;
                }
                total_bytes += header(&head).size_bytes();
                if total_bytes > max_bytes && !batches.is_empty() {
                    break;
                }
                let batch = scanner.next_in(partition.epoch_at(scanner.offset)).await?;
                if header(&batch).is_empty() { empty = Some(batch) } else { batches.push(batch) }
            }
            Ok(())
        }
        .await;
        // The batches before a damaged one are served, and the next read reports it.
        if batches.is_empty() { scanned.map(|()| Vec::from_iter(empty)) } else { Ok(batches) }
    }

    /// For a chore, which holds `partition.tidying`. Its short reads go past the caches.
    pub(super) async fn chore_scanner(
        &self,
        partition: &Partition,
        segment: &Segment,
        from: Mark,
    ) -> Result<Scanner<E>> {
        self.scanner(partition, segment, from, self.segments.options.transfer_bytes / 4).await
    }

    /// The caller has called `partition.begin_read`, or is a chore.
    async fn scanner(
        &self,
        partition: &Partition,
        segment: &Segment,
        from: Mark,
        step_bytes: usize,
    ) -> Result<Scanner<E>> {
        partition.inner.borrow().usable()?;
        let file = self.segments.file(partition.id, segment.name(), Access::Read).await?;
        let largest_batch_bytes = segment.largest_batch_bytes as usize;
        let bounds = Bounds { end_bytes: segment.size_bytes, largest_batch_bytes, step_bytes };
        Ok(Scanner::new(file, from.position, from.offset, bounds))
    }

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

    async fn stored_marks(
        &self,
        partition: &Partition,
        segment: &Segment,
        count: usize,
    ) -> Result<Rc<[Mark]>> {
        let (reader, key) = (&self.reader, (partition.id, segment.name()));
        let cached = || reader.indexes.borrow_mut().get(&key).filter(|marks| marks.len() >= count).cloned();
        if let Some(marks) = cached() {
            return Ok(marks);
        }
        let _pass = reader.index_loads.enter().await;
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
            let block = Block { segment: segment.name(), number, marks: marks.to_vec() };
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
