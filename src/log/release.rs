//! Gives up a partition whose topic lives on: to another shard, or for good.
//!
//! After a crash every journal is replayed at once, so two must never know the same partition. Hence the
//! order: `let_go`, `clear_journal`, and only then another store's `load`, or `remove`.

use std::time::Duration;

use super::error::{Context, Error, Result};
use super::files::{self, Handle};
use super::partition::Partition;
use super::store::Store;
use super::ward::Suspect;
use crate::env::{Access, Env};
use crate::types::PartitionId;

const POLL: Duration = Duration::from_millis(2);

impl<E: Env> Store<E> {
    /// Brings the partition to rest and takes it out of the store. It can be repeated after an error.
    pub(crate) async fn let_go(&self, partition: &Partition) -> Result<()> {
        if self.stopping.get() {
            return Err(Error::Stopping);
        }
        partition.call_off_chore();
        let _passes = (self.chores.enter().await, partition.tidying.enter().await);
        partition.is_shut.set(true);
        if partition.is_online() && !partition.inner.borrow().state.segments.is_empty() {
            self.save(partition).await?;
        }
        self.take_out(partition.id);
        partition.writing.emptied().await;
        partition.earlier_reads_done().await;
        self.forget_files(partition);
        Ok(())
    }

    /// Completes when a replay would not touch the partitions that have been let go.
    pub(crate) async fn clear_journal(&self) -> Result<()> {
        let entries = self.journal.added_entries();
        self.poll_until(|| self.journal.durable_entries() >= entries).await?;
        let begun = self.schedule.begun.get();
        self.schedule.request();
        self.poll_until(|| self.schedule.completed.get() > begun).await
    }

    async fn poll_until(&self, is_done: impl Fn() -> bool) -> Result<()> {
        while !is_done() {
            self.segments.healthy()?;
            if self.stopping.get() {
                return Err(Error::Stopping);
            }
            self.segments.env.sleep(POLL).await;
        }
        Ok(())
    }

    /// Removes the files of a partition that no store has. It may come back, so a mark goes in first, and
    /// tells a later load that whatever is left counts for nothing.
    pub(crate) async fn remove(&self, id: PartitionId) -> Result<()> {
        if self.stopping.get() {
            return Err(Error::Stopping);
        }
        let _pass = self.chores.enter().await;
        let (env, dir) = (&self.segments.env, self.segments.dir(id));
        let Some(names) = files::list(env, &dir).await? else { return Ok(()) };
        Handle::open(env, dir.join(files::REMOVED), Access::Direct).await?;
        self.sync_dir(id).await?;
        for name in names.iter().filter(|name| *name != files::REMOVED) {
            self.discard(id, name).await?;
        }
        files::finish_removal(env, &dir).await?;
        env.remove_dir(&dir).await.at("remove", &dir)?;
        files::sync_dir(env, &files::partitions_dir(&self.segments.options.root)).await
    }

    /// Drops what is cached under the names of the partition's segments, which are about to change.
    pub(super) fn forget_files(&self, partition: &Partition) {
        for segment in &partition.inner.borrow().state.segments {
            self.segments.close_file(partition.id, segment.name());
            self.reader.indexes.forget(partition.id, segment.name());
            self.ward.forget(Suspect { id: partition.id, name: segment.name() });
        }
    }
}
