//! Reads a whole segment, and goes on beyond damage: where a `Scanner` stops, it finds the next sound batch.
//!
//! It has the file to itself and needs no index, so it also works without a store.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::chores::Pacer;
use super::error::{Error, Result};
use super::files::{self, Handle, block_start};
use super::index::Mark;
use super::partition::{Partition, header};
use super::scan::{Bounds, Scanner};
use super::state::{Segment, epoch_at};
use super::store::Store;
use crate::env::{Access, BLOCK_BYTES, Env, File};
use crate::record::{HEADER_BYTES, Header};
use crate::types::{LeaderEpoch, Offset};

/// For the end of a last segment whose state is lost.
pub(crate) const UNKNOWN_END: Offset = Offset(i64::MAX);

/// What lies between two sound batches, or between one and an end of the segment.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub(crate) offsets: Range<Offset>,
    pub(crate) bytes: Range<u64>,
    /// Names the file.
    pub(crate) cause: String,
    /// Whether the length at its front leads to its end.
    pub(super) is_one_batch: bool,
}

pub(crate) enum Found {
    Batch(Bytes),
    Gap(Gap),
}

pub(super) struct Walk<E: Env> {
    env: E,
    /// Or why it cannot be opened.
    file: Result<Rc<Handle<E>>>,
    segment: Segment,
    end: Offset,
    /// As in `State`. Without any, leader epochs are not checked.
    epochs: Vec<(LeaderEpoch, Offset)>,
    step_bytes: usize,
    scanner: Option<Scanner<E>>,
    /// Where the next batch or gap starts, and its first offset.
    pub(super) position: u64,
    pub(super) offset: Offset,
}

impl<E: Env> Store<E> {
    /// The segment, which ends at `end`, is in its file.
    pub(super) async fn walk(&self, partition: &Partition, segment: Segment, end: Offset) -> Walk<E> {
        let options = &self.segments.options;
        let path = files::segment_file(&options.root, partition.id, segment.name(), files::SEGMENT);
        let epochs = partition.inner.borrow().state.epochs.clone();
        Walk::open(&self.segments.env, path, (segment, end), epochs, options.transfer_bytes / 4).await
    }
}

impl<E: Env> Walk<E> {
    pub(super) async fn open(
        env: &E,
        path: PathBuf,
        (segment, end): (Segment, Offset),
        epochs: Vec<(LeaderEpoch, Offset)>,
        step_bytes: usize,
    ) -> Self {
        let file = Handle::open(env, path, Access::Read).await.map(Rc::new);
        let (position, offset) = (0, segment.base);
        Self { env: env.clone(), file, segment, end, epochs, step_bytes, scanner: None, position, offset }
    }

    pub(super) fn go_to(&mut self, mark: Mark) {
        (self.position, self.offset, self.scanner) = (mark.position, mark.offset, None);
    }

    pub(super) fn is_done(&self) -> bool {
        self.position >= self.segment.size_bytes
    }

    /// The next batch. After an error the walk stays where it is.
    pub(super) async fn batch(&mut self) -> Result<Bytes> {
        self.env.yield_if_needed().await;
        let mut scanner = match self.scanner.take() {
            Some(scanner) => scanner,
            None => self.scanner_at(self.position, self.offset, self.step_bytes)?,
        };
        let batch = self.read(&mut scanner).await?;
        (self.position, self.offset, self.scanner) = (scanner.position, scanner.offset, Some(scanner));
        Ok(batch)
    }

    /// The next batch or gap. The walk is not done.
    pub(super) async fn next(&mut self, mut pacer: Option<&mut Pacer<'_, E>>) -> Result<Found> {
        if let Some(pacer) = &mut pacer {
            pacer.step().await?;
        }
        let mut outcome = self.batch().await;
        if outcome.as_ref().is_err_and(Error::is_fault) {
            // One bad sector fails a long read, though the batches before it are sound.
            self.scanner = self.scanner_at(self.position, self.offset, BLOCK_BYTES).ok();
            outcome = self.batch().await;
        }
        let cause = match outcome {
            Ok(batch) => return Ok(Found::Batch(batch)),
            Err(error) if error.is_fault() => error.to_string(),
            Err(error) => return Err(error),
        };
        let claim = self
            .header_at(self.position)
            .await
            .map(|head| (self.position + head.size_bytes() as u64, head.next_offset()));
        let (position, offset) = match claim {
            Some(claim) if self.goes_on_at(claim).await => claim,
            _ => self.search(pacer).await?.unwrap_or((self.segment.size_bytes, self.end)),
        };
        let is_one_batch = claim.is_some_and(|(claimed, _)| claimed == position);
        let gap = Gap { offsets: self.offset..offset, bytes: self.position..position, cause, is_one_batch };
        (self.position, self.offset) = (position, offset);
        Ok(Found::Gap(gap))
    }

    fn scanner_at(&self, position: u64, offset: Offset, step_bytes: usize) -> Result<Scanner<E>> {
        let largest_batch_bytes = self.segment.largest_batch_bytes as usize;
        let bounds = Bounds { end_bytes: self.segment.size_bytes, largest_batch_bytes, step_bytes };
        Ok(Scanner::new(self.file.clone()?, position, offset, bounds))
    }

    async fn read(&self, scanner: &mut Scanner<E>) -> Result<Bytes> {
        let batch = match epoch_at(&self.epochs, scanner.offset) {
            None => scanner.next().await?,
            epoch => scanner.next_in(epoch).await?,
        };
        if header(&batch).next_offset() > self.end {
            return Err(scanner.damaged("the batch before it ends after its segment"));
        }
        Ok(batch)
    }

    /// What can be read of the block at `start`, with enough of the next for a header that begins in it.
    async fn block(&self, start: u64) -> Option<<E::File as File>::Data> {
        let file = self.file.as_ref().ok()?;
        match file.read(start, 2 * BLOCK_BYTES).await {
            Ok(data) => Some(data),
            Err(_) => file.read(start, BLOCK_BYTES).await.ok(),
        }
    }

    /// Nothing in it is checked.
    async fn header_at(&self, position: u64) -> Option<Header> {
        let data = self.block(block_start(position)).await?;
        Header::parse(data.get((position - block_start(position)) as usize..)?).cloned()
    }

    /// Whether the segment ends so, or has a later batch there that is sound.
    async fn goes_on_at(&self, (position, offset): (u64, Offset)) -> bool {
        if position >= self.segment.size_bytes || !(self.offset + 1..self.end).contains(&offset) {
            return (position, offset) == (self.segment.size_bytes, self.end);
        }
        let Ok(mut scanner) = self.scanner_at(position, offset, BLOCK_BYTES) else { return false };
        position > self.position && self.read(&mut scanner).await.is_ok()
    }

    /// Looks byte by byte for a sound batch that the headers after it agree with.
    async fn search(&self, mut pacer: Option<&mut Pacer<'_, E>>) -> Result<Option<(u64, Offset)>> {
        let Ok(file) = &self.file else { return Ok(None) };
        let (mut from, size_bytes) = (self.position + HEADER_BYTES as u64, self.segment.size_bytes);
        let starts = block_start(from)..size_bytes.min(file.size().await?);
        for start in starts.step_by(BLOCK_BYTES) {
            if let Some(pacer) = &mut pacer {
                pacer.step().await?;
            }
            let Some(data) = self.block(start).await else { continue };
            for position in start..start + BLOCK_BYTES as u64 {
                let Some(head) = data.get((position - start) as usize..).and_then(Header::parse) else {
                    break;
                };
                let (base, next_position) = (head.base_offset(), position + head.size_bytes() as u64);
                let is_likely = position >= from
                    && (self.offset + 1..self.end).contains(&base)
                    && (position + HEADER_BYTES as u64..=size_bytes).contains(&next_position)
                    && head.size_bytes() <= self.segment.largest_batch_bytes as usize;
                if !is_likely {
                    continue;
                }
                match self.breaks_off(position, head.clone(), pacer.as_deref_mut()).await? {
                    // The headers up to there would all lead to the same break.
                    Some(last) => from = last,
                    None if self.goes_on_at((position, base)).await => return Ok(Some((position, base))),
                    None => {}
                }
            }
        }
        Ok(None)
    }

    /// Follows the headers from the one at `position`, and gives the place of the last if they end too soon.
    /// The checksum leaves out the base offset, and a record's value can hold whole batches too. So they have
    /// to lead to the segment's end, or beyond any batch that could enclose the first.
    async fn breaks_off(
        &self,
        mut position: u64,
        mut head: Header,
        mut pacer: Option<&mut Pacer<'_, E>>,
    ) -> Result<Option<u64>> {
        let enclosed_to = position + u64::from(self.segment.largest_batch_bytes) - HEADER_BYTES as u64;
        while position <= enclosed_to {
            if let Some(pacer) = &mut pacer {
                pacer.step().await?;
            }
            let (next, offset) = (position + head.size_bytes() as u64, head.next_offset());
            if next == self.segment.size_bytes && (offset == self.end || self.end == UNKNOWN_END) {
                break;
            }
            let is_inside = (position + HEADER_BYTES as u64..self.segment.size_bytes).contains(&next);
            match self.header_at(next).await.filter(|it| is_inside && it.base_offset() == offset) {
                Some(following) => (position, head) = (next, following),
                None => return Ok(Some(position)),
            }
        }
        Ok(None)
    }
}
