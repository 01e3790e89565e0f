//! A shard's journal: one group commit for the small appends of all its partitions.
//!
//! There is no linger timer. Whatever has gathered when a write slot is free goes out as one frame, and
//! only the contiguous run of completed frames counts as durable.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::path::PathBuf;
use std::rc::Rc;
use std::task::Poll;

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};

use super::error::{Context, Result};
use super::files::{self, Handle};
use super::frame::{self, ENTRY_HEAD_BYTES, HEAD_BYTES, Label};
use super::options::Options;
use super::partition::Partition;
use super::segments::Segments;
use crate::env::wait::Signal;
use crate::env::{Access, BLOCK_BYTES, Env, File};
use crate::types::Durability;

const WRITES_IN_FLIGHT: usize = 3;
/// A commit may queue behind this much, or four times as much once the file is about to be needed.
const ZEROS_AT_ONCE_BYTES: usize = 64 << 10;

/// Where a frame goes, unless it does not fit there and opens the next file.
#[derive(Clone, Copy, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Place {
    pub(super) sequence: u64,
    pub(super) file: u32,
    pub(super) position: u64,
}

pub(super) struct Journal<E: Env> {
    pub(super) id: u64,
    pub(super) dir: PathBuf,
    inner: RefCell<Inner<E>>,
    /// Notified when the writer may be able to go on.
    work: Signal,
}

struct Inner<E: Env> {
    /// By number.
    files: Vec<Rc<Handle<E>>>,
    free: Vec<u32>,
    /// Full files, oldest first, each with the sequence number that follows its last frame.
    full: VecDeque<(u32, u64)>,
    next: Place,
    pending: VecDeque<Pending>,
    added_entries: u64,
    durable_entries: u64,
    /// Of the batches between those two counts.
    undurable_bytes: usize,
    durable_frames: u64,
    written_bytes: u64,
    closed: bool,
}

struct Pending {
    partition: Rc<Partition>,
    batch: Bytes,
    cuts: u32,
    starts_segment: bool,
}

impl<E: Env> Journal<E> {
    /// Starts an empty journal in `dir`.
    pub(super) async fn create(segments: &Segments<E>, dir: PathBuf) -> Result<Self> {
        segments.env.create_dir(&dir).await.at("create", &dir)?;
        files::sync_dir(&segments.env, &files::journals_dir(&segments.options.root)).await?;
        let inner = Inner {
            files: Vec::new(),
            free: Vec::new(),
            full: VecDeque::new(),
            next: Place::default(),
            pending: VecDeque::new(),
            added_entries: 0,
            durable_entries: 0,
            undurable_bytes: 0,
            durable_frames: 0,
            written_bytes: 0,
            closed: false,
        };
        let journal =
            Self { id: segments.env.random(), dir, inner: RefCell::new(inner), work: Signal::default() };
        journal.add_file(segments).await?;
        journal.inner.borrow_mut().free.clear();
        // With the space for a second file, the journal can always go on after a checkpoint, even on a full disk.
        // Only a file system that cannot reserve space leaves that open.
        journal.reserve_file(segments).await?;
        Ok(journal)
    }

    /// Queues a batch, and returns how many entries must be durable for it to be.
    pub(super) fn add(&self, partition: &Rc<Partition>, batch: Bytes, starts_segment: bool) -> u64 {
        let mut inner = self.inner.borrow_mut();
        let cuts = partition.inner.borrow().state.cuts;
        inner.undurable_bytes += batch.len();
        inner.pending.push_back(Pending { partition: partition.clone(), batch, cuts, starts_segment });
        inner.added_entries += 1;
        self.work.notify();
        inner.added_entries
    }

    pub(super) fn added_entries(&self) -> u64 {
        self.inner.borrow().added_entries
    }

    pub(super) fn durable_entries(&self) -> u64 {
        self.inner.borrow().durable_entries
    }

    pub(super) fn undurable_bytes(&self) -> usize {
        self.inner.borrow().undurable_bytes
    }

    pub(super) fn written_bytes(&self) -> u64 {
        self.inner.borrow().written_bytes
    }

    /// Every batch that is added from now on lands at or after this place.
    pub(super) fn next_place(&self) -> Place {
        self.inner.borrow().next
    }

    /// Frees the files that end before `place`, which a durable checkpoint names.
    pub(super) fn release(&self, place: Place) {
        let inner = &mut *self.inner.borrow_mut();
        // A file that a write is still on its way to cannot be written again yet.
        let limit = place.sequence.min(inner.durable_frames);
        while let Some(&(file, _)) =
            inner.full.front().filter(|&&(file, end)| end <= limit && file != place.file)
        {
            inner.full.pop_front();
            inner.free.push(file);
        }
        self.work.notify();
    }

    /// The number of files, if none is ready to follow the current one.
    pub(super) fn files_without_spare(&self) -> Option<usize> {
        let inner = self.inner.borrow();
        inner.free.is_empty().then_some(inner.files.len())
    }

    async fn reserve_file(&self, segments: &Segments<E>) -> Result<Handle<E>> {
        let number = self.inner.borrow().files.len() as u32;
        let access = match segments.options.durability {
            Durability::Sync => Access::DirectSynced,
            Durability::Write => Access::Buffered,
        };
        let file = Handle::open(&segments.env, files::journal_file(&self.dir, number), access).await?;
        file.allocate(segments.options.journal_file_bytes as u64).await?;
        Ok(file)
    }

    pub(super) async fn add_file(&self, segments: &Segments<E>) -> Result<()> {
        let file = self.reserve_file(segments).await?;
        if segments.options.durability == Durability::Sync {
            self.fill_with_zeros(&file, segments).await?;
        }
        files::sync_dir(&segments.env, &self.dir).await?;
        let mut inner = self.inner.borrow_mut();
        let number = inner.files.len() as u32;
        inner.files.push(Rc::new(file));
        inner.free.push(number);
        self.work.notify();
        Ok(())
    }

    /// The first write to a reserved block also changes the file system's own journal, which doubles the
    /// time of a commit. Zeros take that cost beforehand, for as long as the file is not about to be needed.
    async fn fill_with_zeros(&self, file: &Handle<E>, segments: &Segments<E>) -> Result<()> {
        let Options { journal_file_bytes: file_bytes, transfer_bytes, .. } = segments.options;
        let used_bytes = || self.inner.borrow().next.position as usize;
        let mut position = 0;
        while position < file_bytes && used_bytes() <= file_bytes / 2 && !self.inner.borrow().closed {
            let is_late = || position < 2 * used_bytes() || self.inner.borrow().files.is_empty();
            let lull = segments.lulls.next(&segments.env, is_late).await;
            let step_bytes = ZEROS_AT_ONCE_BYTES * if lull.is_some() { 1 } else { 4 };
            let step_bytes = step_bytes.min(transfer_bytes).min(file_bytes - position);
            let mut zeros = file.file.buffer(step_bytes);
            zeros.as_mut().fill(0);
            file.file.write_at(zeros, position as u64).await.at("write", &file.path)?;
            position += step_bytes;
        }
        Ok(())
    }

    /// Makes `run` return once its writes in flight are done.
    pub(super) fn close(&self) {
        self.inner.borrow_mut().closed = true;
        self.work.notify();
    }

    /// Writes frames until closed or failed, and calls `committed` after each.
    pub(super) async fn run(&self, segments: &Segments<E>, committed: impl Fn()) {
        let mut in_flight = FuturesOrdered::new();
        poll_fn(|cx| {
            loop {
                let open = !self.inner.borrow().closed && segments.healthy().is_ok();
                while open
                    && in_flight.len() < WRITES_IN_FLIGHT
                    && let Some(write) = self.seal(segments)
                {
                    let began = (segments.options.durability == Durability::Sync).then(|| segments.env.now());
                    in_flight.push_back(write.map(move |written| (began, written)));
                }
                match in_flight.poll_next_unpin(cx) {
                    Poll::Ready(Some((began, written))) => {
                        began.into_iter().for_each(|began| segments.note_sync(began));
                        if let Ok(entries) =
                            segments.report(written).and_then(|done| segments.healthy().map(|()| done))
                        {
                            self.commit(&entries);
                            segments.lulls.note_commit();
                            committed();
                        }
                    }
                    Poll::Ready(None) if !open => return Poll::Ready(()),
                    Poll::Ready(None) | Poll::Pending => {
                        self.work.register(cx.waker());
                        return Poll::Pending;
                    }
                }
            }
        })
        .await;
    }

    /// Makes a frame of the oldest pending entries, and returns its write.
    fn seal(&self, segments: &Segments<E>) -> Option<impl Future<Output = Result<Vec<Pending>>> + use<E>> {
        let (inner, options) = (&mut *self.inner.borrow_mut(), &segments.options);
        let (mut count, mut len_bytes) = (0, HEAD_BYTES);
        for entry in &inner.pending {
            let entry_bytes = ENTRY_HEAD_BYTES + entry.batch.len();
            if count > 0 && len_bytes + entry_bytes > options.transfer_bytes {
                break;
            }
            (count, len_bytes) = (count + 1, len_bytes + entry_bytes);
        }
        if count == 0 {
            return None;
        }
        let padded_bytes = len_bytes.next_multiple_of(BLOCK_BYTES);
        if inner.next.position as usize + padded_bytes > options.journal_file_bytes {
            let file = inner.free.pop()?;
            inner.full.push_back((inner.next.file, inner.next.sequence));
            inner.next = Place { file, position: 0, ..inner.next };
        }
        let place = inner.next;
        inner.next =
            Place { sequence: place.sequence + 1, position: place.position + padded_bytes as u64, ..place };
        inner.written_bytes += padded_bytes as u64;

        let file = inner.files[place.file as usize].clone();
        let entries: Vec<Pending> = inner.pending.drain(..count).collect();
        let synced_frames = if options.durability == Durability::Sync { inner.durable_frames } else { 0 };
        let mut buffer = file.file.buffer(padded_bytes);
        let label = Label { journal_id: self.id, sequence: place.sequence, synced_frames };
        frame::encode(buffer.as_mut(), label, entries.iter().map(Pending::entry));
        Some(
            async move { file.file.write_at(buffer, place.position).await.at_sync(&file.path).map(|()| entries) },
        )
    }

    fn commit(&self, entries: &[Pending]) {
        let mut inner = self.inner.borrow_mut();
        inner.durable_frames += 1;
        inner.durable_entries += entries.len() as u64;
        for entry in entries {
            inner.undurable_bytes -= entry.batch.len();
            entry.partition.inner.borrow_mut().settle(inner.durable_entries);
        }
    }
}

impl Pending {
    fn entry(&self) -> frame::Entry<'_> {
        frame::Entry {
            partition: self.partition.id,
            cuts: self.cuts,
            starts_segment: self.starts_segment,
            batch: &self.batch,
        }
    }
}
