//! Start-up: replays each journal into its partitions, parks them, and removes the journal.
//!
//! After that no data is tied to a shard, so the shard count is free to change. Every step can be repeated,
//! so a crash during recovery does no harm.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::checkpoint::{Checkpoint, PARTITIONS_AT_ONCE_OFFLINE, for_each};
use super::error::{Context, Error, Result};
use super::files;
use super::frame::{self, Entry};
use super::journal_reader::Frames;
use super::options::Options;
use super::partition::{Partition, header};
use super::segments::Segments;
use super::soundness::Sound;
use super::state::State;
use super::tail::NOT_JOURNALLED;
use super::writer::Goal;
use crate::env::Env;
use crate::types::PartitionId;

/// What a data directory holds.
pub(crate) struct Survey {
    /// Each must go through `recover`, on any thread, before any store starts.
    pub(crate) journals: Vec<PathBuf>,
    pub(crate) partitions: Vec<PartitionId>,
}

/// Looks through the data directory, and creates what storage needs in it.
pub(crate) async fn survey(env: &impl Env, root: &Path) -> Result<Survey> {
    let names = async |dir: PathBuf| {
        env.create_dir(&dir).await.at("create", &dir)?;
        let mut names = env.list(&dir).await.at("list", &dir)?;
        names.sort();
        Ok(names.into_iter())
    };
    let journals = names(files::journals_dir(root)).await?.filter(|name| name.parse::<u16>().is_ok());
    let journals = journals.map(|name| files::journals_dir(root).join(name)).collect();
    let partitions = names(files::partitions_dir(root)).await?.filter_map(|name| name.parse().ok()).collect();
    files::sync_dir(env, root).await?;
    Ok(Survey { journals, partitions })
}

/// Recovers the journal in `dir`, leaving out the partitions that no longer `exist`.
pub(crate) async fn recover<E: Env>(
    env: &E,
    options: &Options,
    dir: &Path,
    exists: &dyn Fn(PartitionId) -> bool,
) -> Result<()> {
    let names = files::list(env, dir).await?.unwrap_or_default();
    // A journal takes no batch before its first checkpoint, and loses its checkpoint only when replayed.
    if names.iter().any(|name| name == files::CHECKPOINT) {
        let checkpoint: Checkpoint =
            files::restore(env, dir.join(files::CHECKPOINT)).await.map_err(|error| match error {
                Error::Damaged(cause) => Error::Damaged(format!(
                    "{cause}. To start without the records that are only in that journal, remove {}",
                    dir.display()
                )),
                other => other,
            })?;
        let segments = Segments::new(env.clone(), options.clone());
        let mut replay =
            Replay { segments, exists, partitions: BTreeMap::new(), checkpointed: BTreeMap::new() };
        let mut frames = Frames::open(env, dir, &names, &checkpoint).await?;
        replay.checkpointed = checkpoint.partitions.into_iter().filter(|(id, _)| exists(*id)).collect();
        replay.load_checkpointed().await?;
        while let Some(frame) = frames.next().await? {
            for entry in frame::decode(&frame).expect("the frame was checked") {
                replay.apply(entry).await?;
            }
        }
        let segments = &replay.segments;
        for_each(replay.partitions.values(), PARTITIONS_AT_ONCE_OFFLINE, async |partition| {
            segments.park(partition).await
        })
        .await?;
        frames.check_nothing_is_lost(dir).await?;
    }
    discard_journal(env, dir).await
}

/// Removes a journal whose partitions are all parked.
pub(super) async fn discard_journal(env: &impl Env, dir: &Path) -> Result<()> {
    if files::list(env, dir).await?.is_some_and(|names| names.iter().any(|name| name == files::CHECKPOINT)) {
        let checkpoint = dir.join(files::CHECKPOINT);
        env.remove_file(&checkpoint).await.at("remove", &checkpoint)?;
    }
    // If the checkpoint came back after a power cut, its old frames would be replayed among newer batches.
    files::sync_dir(env, dir).await?;
    files::remove_dir(env, dir).await
}

struct Replay<'a, E: Env> {
    segments: Segments<E>,
    exists: &'a dyn Fn(PartitionId) -> bool,
    partitions: BTreeMap<PartitionId, Rc<Partition>>,
    checkpointed: BTreeMap<PartitionId, Vec<u8>>,
}

impl<E: Env> Replay<'_, E> {
    async fn load_checkpointed(&mut self) -> Result<()> {
        let ids: Vec<PartitionId> = self.checkpointed.keys().copied().collect();
        let loaded = for_each(&ids, PARTITIONS_AT_ONCE_OFFLINE, async |id| self.load(*id).await).await?;
        self.partitions = loaded.into_iter().map(|partition| (partition.id, partition)).collect();
        Ok(())
    }

    async fn load(&self, id: PartitionId) -> Result<Rc<Partition>> {
        let state = self.checkpointed.get(&id).map(|bytes| State::decode(bytes)).transpose();
        let state =
            state.map_err(|error| Error::Damaged(format!("the checkpoint of {id} is damaged: {error}")))?;
        let partition = Partition::new(id, 0);
        self.segments.load(&partition, state).await?;
        Ok(partition)
    }

    async fn apply(&mut self, entry: Entry<'_>) -> Result<()> {
        if !self.partitions.contains_key(&entry.partition) {
            if !(self.exists)(entry.partition) {
                return Ok(());
            }
            self.partitions.insert(entry.partition, self.load(entry.partition).await?);
        }
        let (segments, partition) = (&self.segments, &self.partitions[&entry.partition]);
        // An earlier batch is in its segment already. A later one follows a batch that skipped the journal
        // and did not reach the disk, so neither was acknowledged.
        if header(entry.batch).base_offset() != partition.appended_offset()
            || entry.cuts < partition.inner.borrow().state.cuts
        {
            return Ok(());
        }
        let now_ms = segments.env.wall_ms();
        if entry.starts_segment || partition.inner.borrow().state.segments.is_empty() {
            partition.inner.borrow_mut().state.roll(now_ms, segments.options.index_interval_bytes);
        }
        segments.push(partition, Bytes::copy_from_slice(entry.batch), NOT_JOURNALLED, now_ms);
        // Nobody waits for an acknowledgement, so a batch may be evicted as soon as it is written.
        partition.inner.borrow_mut().settle(NOT_JOURNALLED);
        if !segments.cache.trim() {
            let flush = async |partition: &Rc<Partition>| segments.flush(partition, Goal::Written).await;
            for_each(self.partitions.values(), PARTITIONS_AT_ONCE_OFFLINE, flush).await?;
        }
        Ok(())
    }
}
