//! Removes the files that a partition's state no longer names, and does so gently.
//!
//! Whatever a crash leaves half done is such a file too, so the next sweep finishes it.

use std::time::Duration;

use super::error::{Context, Error, Result};
use super::files::{self, Handle, SegmentName};
use super::partition::Partition;
use super::store::Store;
use crate::env::{Access, Env};
use crate::types::PartitionId;

/// A step of removing a large file grows while it takes half of this. The pause after it is no shorter than either.
const STEP_TIME: Duration = Duration::from_millis(1);
/// How many times larger the largest step is than the least.
const STEP_RANGE: u64 = 32;
/// After this long without an append, no commit is likely to wait for a step.
const IDLE_MS: u64 = 1000;

impl<E: Env> Store<E> {
    /// Stores the state, and removes what is left over. The caller holds `partition.tidying`.
    pub(super) async fn sweep(&self, partition: &Partition) -> Result<()> {
        self.save(partition).await?;
        partition.earlier_reads_done().await;
        let (env, dir) = (&self.segments.env, self.segments.dir(partition.id));
        let mut names = files::list(env, &dir).await?.unwrap_or_default();
        names.retain(|name| partition.inner.borrow().state.is_leftover(name));
        names.sort();
        let first = partition.inner.borrow().state.segments.first().map(|first| first.base);
        for name in &names {
            self.discard(partition.id, name).await?;
            // Expired segments go strictly oldest first, so that those left are a whole log even without the state.
            if SegmentName::parse(name)
                .is_some_and(|(name, kind)| kind == files::SEGMENT && Some(name.base) < first)
            {
                self.sync_dir(partition.id).await?;
            }
        }
        if !names.is_empty() {
            self.sync_dir(partition.id).await?;
        }
        partition.inner.borrow_mut().untidy = false;
        Ok(())
    }

    /// The writer relies on the same directory, so a failure here is the store's.
    pub(super) async fn sync_dir(&self, id: PartitionId) -> Result<()> {
        match files::sync_dir(&self.segments.env, &self.segments.dir(id)).await {
            Err(error @ Error::Io(_)) => self.segments.report(Err(error)),
            outcome => outcome,
        }
    }

    /// Removes a file that nobody uses. Freeing a large one at once would stall the file system's journal,
    /// and every commit behind it, so it shrinks in steps first.
    pub(super) async fn discard(&self, id: PartitionId, name: &str) -> Result<()> {
        if self.stopping.get() {
            return Err(Error::Stopping);
        }
        let env = &self.segments.env;
        let mut path = self.segments.dir(id).join(name);
        if let Some((segment, kind @ (files::SEGMENT | files::DRAFT | files::DISCARDED))) =
            SegmentName::parse(name)
        {
            self.segments.close_file(id, segment);
            self.reader.indexes.forget(id, segment);
            let size_bytes = Handle::open(env, path.clone(), Access::Read).await?.size().await?;
            let most_bytes = self.segments.options.discard_step_bytes;
            let at_once_bytes =
                if self.steps_behind() > 0 { most_bytes } else { 2 * most_bytes / STEP_RANGE };
            self.round.freed_bytes.update(|bytes| bytes + size_bytes);
            if size_bytes > at_once_bytes {
                if kind == files::SEGMENT {
                    // A part of a segment must never pass for a whole one.
                    let scrap = path.with_extension(files::DISCARDED);
                    env.rename(&path, &scrap).await.at("rename", &path)?;
                    self.sync_dir(id).await?;
                    path = scrap;
                }
                self.shrink(id, &Handle::open(env, path.clone(), Access::Direct).await?, size_bytes).await?;
            }
        }
        env.remove_file(&path).await.at("remove", &path)
    }

    /// Steps are as large as the disk frees quickly, but free more than is appended meanwhile. They are the
    /// largest if no producer would notice, retention is behind, or a cut or a handover waits.
    async fn shrink(&self, id: PartitionId, file: &Handle<E>, mut size_bytes: u64) -> Result<()> {
        let (env, most_bytes) = (&self.segments.env, self.segments.options.discard_step_bytes);
        let mut step_bytes = most_bytes / STEP_RANGE;
        while size_bytes > step_bytes {
            let (began, appended_bytes) = (env.now(), self.appended_bytes.get());
            size_bytes -= step_bytes;
            file.truncate(size_bytes).await?;
            let took = env.now() - began;
            env.sleep(took.max(STEP_TIME)).await;
            if self.stopping.get() {
                return Err(Error::Stopping);
            }
            let quick_bytes = if took < STEP_TIME / 2 { step_bytes * 2 } else { step_bytes / 2 };
            let is_hurried = env.wall_ms().abs_diff(self.appended_ms.get()) >= IDLE_MS
                || self.steps_behind() > 0
                || self.in_memory(id).is_some_and(|partition| partition.called_off.get());
            let needed_bytes =
                if is_hurried { most_bytes } else { 8 * (self.appended_bytes.get() - appended_bytes) };
            step_bytes = quick_bytes.max(needed_bytes).clamp(most_bytes / STEP_RANGE, most_bytes);
        }
        Ok(())
    }
}
