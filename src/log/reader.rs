//! Reads by offset: from the tail if it has the batch, and otherwise through the indexes.
//!
//! Every batch from the disk is checked before it is served: its checksum, and the base offset, length
//! and leader epoch that the checksum leaves out. A bad batch is an error.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::aborts::AbortCache;
use super::cache::cost_bytes;
use super::error::{Error, Result};
use super::index::Mark;
use super::marks::IndexCache;
use super::options::Options;
use super::partition::{Partition, header};
use super::read_ahead::ReadAhead;
use super::scan::{Bounds, Scanner};
use super::state::Segment;
use super::store::Store;
use super::tail::within;
use super::ward::Suspect;
use crate::env::wait::Gate;
use crate::env::{Access, Env};
use crate::types::Offset;

/// More would make commits queue behind reads.
const READS_IN_FLIGHT: u32 = 4;
/// Clients retry a failed read at once, so errors are logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Reader {
    ahead: ReadAhead,
    reads: Gate,
    pub(super) indexes: IndexCache,
    pub(super) aborts: AbortCache,
    last_logged: RefCell<(Duration, String)>,
}

impl Reader {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            ahead: ReadAhead::new(options.read_ahead_bytes),
            reads: Gate::new(READS_IN_FLIGHT),
            indexes: IndexCache::new(),
            aborts: AbortCache::new(options),
            last_logged: RefCell::default(),
        }
    }
}

impl<E: Env> Store<E> {
    /// Committed batches from the one that holds `from`, or the next that has records: as many as fit in
    /// `max_bytes` or fewer, but at least one if there is one. A batch is empty only if nothing follows it.
    pub(crate) async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        self.read_up_to(partition, from, Partition::committed_offset, max_bytes).await
    }

    pub(super) async fn read_up_to(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        from: Offset,
        end: impl Fn(&Partition) -> Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let mut offset = from;
        loop {
            let mut batches = self.read_range(partition, offset..end(partition), max_bytes).await?;
            if from < partition.start_offset() {
                return Err(Error::OutOfRange);
            }
            let has_records = |batch: &Bytes| !header(batch).is_empty();
            if batches.iter().any(has_records) {
                batches.retain(has_records);
                return Ok(batches);
            }
            let Some(last) = batches.pop() else { return Ok(batches) };
            offset = header(&last).next_offset();
            if offset >= end(partition) {
                return Ok(vec![last]);
            }
        }
    }

    /// As `read`, for a copy of the log: it leaves out no empty batch, and goes on to the last one appended.
    pub(crate) async fn read_copy(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        self.read_range(partition, from..partition.appended_offset(), max_bytes).await
    }

    async fn read_range(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        self.requests.update(|count| count + 1);
        partition.inner.borrow().usable()?;
        if let Some(batches) = partition.read_cached(offsets.clone(), max_bytes) {
            self.count(|it| it.cache_hits += 1);
            return Ok(batches);
        }
        if offsets.is_empty() {
            return Ok(Vec::new());
        }
        self.count(|it| it.cache_misses += 1);
        let batches = Box::pin(self.read_cold(partition, offsets.start, max_bytes)).await;
        // Whatever was read, or went wrong, no longer counts if the start has passed it.
        if offsets.start < partition.start_offset() {
            return Err(Error::OutOfRange);
        }
        let mut batches = batches.inspect_err(|error| self.log(error))?;
        batches.retain(|batch| header(batch).base_offset() < offsets.end);
        Ok(batches)
    }

    async fn read_cold(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let (ahead, transfer_bytes) = (&self.reader.ahead, self.segments.options.transfer_bytes);
        let window_bytes = max_bytes.clamp(transfer_bytes / 8, transfer_bytes);
        let edition = partition.inner.borrow().edition;
        let mut batches = ahead.take((partition.id, edition, offset)).await;
        if batches.is_empty() {
            batches = self.read_window(partition, offset, window_bytes).await?;
        }
        self.segments.cache.grow(batches.iter().map(|batch| cost_bytes(batch.len())).sum());
        let rest = batches.split_off(batches.iter().take_while(within(max_bytes)).count());
        let next = header(batches.last().expect("a window has a batch")).next_offset();
        let (key, now) = ((partition.id, edition, next), self.segments.env.now());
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

    /// Reads batches of one segment from the disk, starting with the one that holds `offset`.
    async fn read_window(
        &self,
        partition: &Partition,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>> {
        let _reading = partition.begin_read().await?;
        if !(partition.start_offset()..partition.appended_offset()).contains(&offset) {
            return Err(Error::OutOfRange);
        }
        let (segment, end) = partition.inner.borrow().state.segment_of(offset);
        let end = end.min(partition.inner.borrow().tail_start());
        let mark = self.last_mark(partition, &segment, |mark| mark.offset <= offset).await?;
        let mark = self.ward.way_to(Suspect { id: partition.id, name: segment.name() }, mark, offset);
        let _pass = self.reader.reads.enter().await;
        let step_bytes = max_bytes + segment.mark_interval_bytes as usize;
        let mut scanner = self.scanner(partition, &segment, mark, step_bytes).await?;
        let (mut batches, mut total_bytes) = (Vec::new(), 0);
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
                batches.push(scanner.next_in(partition.epoch_at(scanner.offset)).await?);
            }
            Ok(())
        }
        .await;
        // The batches before a damaged one are served, and the next read reports it.
        if batches.is_empty() { scanned.map(|()| batches) } else { Ok(batches) }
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
    pub(super) async fn scanner(
        &self,
        partition: &Partition,
        segment: &Segment,
        from: Mark,
        step_bytes: usize,
    ) -> Result<Scanner<E>> {
        partition.inner.borrow().usable()?;
        let suspect = Suspect { id: partition.id, name: segment.name() };
        let file = self.segments.file(partition.id, segment.name(), Access::Read).await;
        if file.as_ref().is_err_and(Error::is_fault) {
            self.ward.admit(suspect, from.position);
        }
        let largest_batch_bytes = segment.largest_batch_bytes as usize;
        let bounds = Bounds { end_bytes: segment.size_bytes, largest_batch_bytes, step_bytes };
        let mut scanner = Scanner::new(file?, from.position, from.offset, bounds);
        scanner.ward = Some((self.ward.clone(), suspect));
        Ok(scanner)
    }

    pub(super) fn log(&self, error: &Error) {
        let (now, message) = (self.segments.env.now(), error.to_string());
        let mut last = self.reader.last_logged.borrow_mut();
        if !matches!(error, Error::Deleted | Error::Stopping | Error::OutOfRange)
            && (last.1 != message || now >= last.0 + LOG_INTERVAL)
        {
            tracing::error!("{message}");
            *last = (now, message);
        }
    }
}
