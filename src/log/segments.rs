//! What the code that loads, writes and reads a shard's segments shares: open files, budgets, and the
//! failure that ends all writing. Recovery uses it without a journal.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LruCache;

use super::cache::Cache;
use super::error::{Error, Result};
use super::files::{self, Handle, SegmentName};
use super::last_blocks::LastBlocks;
use super::lull::Lulls;
use super::options::Options;
use super::partition::Partition;
use super::space::Space;
use crate::env::wait::Signal;
use crate::env::{Access, Env};
use crate::metrics::Storage;
use crate::types::PartitionId;

/// A segment, and whether it is open for writing.
type FileKey = (PartitionId, SegmentName, bool);

pub(super) struct Segments<E: Env> {
    pub(super) env: E,
    pub(super) options: Options,
    pub(super) cache: Cache,
    pub(super) last_blocks: LastBlocks,
    pub(super) space: Space,
    pub(super) lulls: Lulls,
    pub(super) counts: RefCell<Storage>,
    /// Notified when batches may have become evictable, or appends have stopped.
    pub(super) progress: Signal,
    open: RefCell<LruCache<FileKey, Rc<Handle<E>>>>,
    failure: OnceCell<Error>,
    failed: Signal,
}

impl<E: Env> Segments<E> {
    pub(super) fn new(env: E, options: Options) -> Self {
        Self {
            env,
            cache: Cache::new(options.cache_bytes),
            last_blocks: LastBlocks::new(options.max_last_blocks),
            space: Space::default(),
            lulls: Lulls::new(),
            counts: RefCell::default(),
            progress: Signal::default(),
            open: RefCell::new(LruCache::new(options.max_open_files)),
            failure: OnceCell::new(),
            failed: Signal::default(),
            options,
        }
    }

    pub(super) fn dir(&self, id: PartitionId) -> PathBuf {
        files::partition_dir(&self.options.root, id)
    }

    pub(super) async fn file(
        &self,
        id: PartitionId,
        name: impl Into<SegmentName>,
        access: Access,
    ) -> Result<Rc<Handle<E>>> {
        let name = name.into();
        let key = (id, name, access != Access::Read);
        if let Some(file) = self.open.borrow_mut().get(&key) {
            return Ok(file.clone());
        }
        let path = files::segment_file(&self.options.root, id, name, files::SEGMENT);
        let file = Rc::new(Handle::open(&self.env, path, access).await?);
        self.open.borrow_mut().insert(key, file.clone());
        Ok(file)
    }

    pub(super) fn close_file(&self, id: PartitionId, name: impl Into<SegmentName>) {
        let name = name.into();
        for writable in [false, true] {
            self.open.borrow_mut().remove(&(id, name, writable));
        }
    }

    /// Adds a batch that has its offsets to the partition's tail.
    pub(super) fn push(&self, partition: &Rc<Partition>, batch: Bytes, journal_entries: u64, now_ms: i64) {
        self.cache.add(partition, batch.len());
        self.space.owed_bytes.update(|bytes| bytes + batch.len() as u64);
        partition.inner.borrow_mut().push(batch, journal_entries, now_ms);
    }

    pub(super) fn note_sync(&self, began: Duration) {
        self.counts.borrow_mut().syncs.record(self.env.now() - began);
    }

    /// Takes in the outcome of a write. Running out of something stops appends for a while, and any other
    /// error stops all writing for good.
    pub(super) fn report<T>(&self, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) | Err(Error::Deleted) => {}
            Err(error @ Error::Exhausted(_)) => self.space.set_stuck(error),
            Err(error) => {
                self.failure.get_or_init(|| error.clone());
                self.failed.notify();
            }
        }
        self.progress.notify();
        result
    }

    pub(super) fn healthy(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) async fn failed(&self) -> Error {
        self.failed.wait_for(|| self.healthy().err()).await
    }
}
