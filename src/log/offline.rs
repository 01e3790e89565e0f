//! Reads a stopped broker's partitions without a store, and changes nothing.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::files::{self, Handle};
use super::index::{self, ABORTS_PER_BLOCK};
use super::soundness::Sound;
use super::state::{Segment, State};
use super::walk::{Found, UNKNOWN_END, Walk};
use crate::env::{Access, Env};
use crate::types::{Offset, PartitionId};

const STEP_BYTES: usize = 1 << 20;

/// A partition's directory.
pub(crate) struct Stored {
    pub(crate) id: PartitionId,
    root: PathBuf,
    /// Its encoded state in a journal's checkpoint.
    checkpointed: Option<Vec<u8>>,
    has_journal: bool,
}

/// The partitions in a data directory, and whether it has a journal that the next start replays. A checkpoint
/// that cannot be read goes to `problems`.
pub(crate) async fn find_stored(
    env: &impl Env,
    root: &Path,
    problems: &mut Vec<String>,
) -> Result<(Vec<Stored>, bool)> {
    let (mut checkpointed, mut has_journal) = (BTreeMap::new(), false);
    for name in files::list(env, &files::journals_dir(root)).await?.unwrap_or_default() {
        let dir = files::journals_dir(root).join(&name);
        let names = if name.parse::<u16>().is_ok() { files::list(env, &dir).await? } else { None };
        if names.is_some_and(|names| names.iter().any(|name| name == files::CHECKPOINT)) {
            has_journal = true;
            match files::restore::<_, Checkpoint>(env, dir.join(files::CHECKPOINT)).await {
                Ok(checkpoint) => checkpointed.extend(checkpoint.partitions),
                Err(error) => problems.push(error.to_string()),
            }
        }
    }
    let names = files::list(env, &files::partitions_dir(root)).await?.unwrap_or_default();
    let mut ids: Vec<PartitionId> = names.iter().filter_map(|name| name.parse().ok()).collect();
    ids.sort();
    let stored =
        |id| Stored { id, root: root.to_owned(), checkpointed: checkpointed.remove(&id), has_journal };
    Ok((ids.into_iter().map(stored).collect(), has_journal))
}

impl Stored {
    /// Shows `visit` each batch and gap of the segments that reach beyond `from`, with its file and position.
    /// Damaged files that a broker rebuilds go to `problems`.
    pub(crate) async fn read<E: Env>(
        &self,
        env: &E,
        from: Offset,
        problems: &mut Vec<String>,
        visit: &mut dyn FnMut(&Path, u64, Found) -> ControlFlow<()>,
    ) -> Result<()> {
        let state = self.state(env, problems).await?;
        for (segment, end) in state.spans().filter(|&(_, end)| end > from) {
            if let Err(error) = self.check_indexes(env, &state, segment).await {
                problems.push(format!("{error}: a broker rebuilds it"));
            }
            let path = files::segment_file(&self.root, self.id, segment.name(), files::SEGMENT);
            let mut walk =
                Walk::open(env, path.clone(), (*segment, end), state.epochs.clone(), STEP_BYTES).await;
            while !walk.is_done() {
                let position = walk.position;
                if visit(&path, position, walk.next(None).await?).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The newest that is stored.
    async fn state<E: Env>(&self, env: &E, problems: &mut Vec<String>) -> Result<State> {
        let dir = files::partition_dir(&self.root, self.id);
        let names = files::list(env, &dir).await?.unwrap_or_default();
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        if has(files::REMOVED) {
            return Ok(State::default());
        }
        let checkpointed = self.checkpointed.as_ref().and_then(|bytes| State::decode(bytes).ok());
        if !has(files::STATE) {
            return match checkpointed {
                Some(state) => Ok(state),
                // It is newer than the checkpoint, and may have a torn end.
                None if self.has_journal => Ok(State::default()),
                None => self.guess_state(env, &names).await,
            };
        }
        match files::restore::<_, State>(env, dir.join(files::STATE)).await {
            Ok(parked) => Ok(checkpointed.filter(|it| it.generation > parked.generation).unwrap_or(parked)),
            Err(Error::Damaged(cause)) => {
                problems.push(format!("{cause}: a broker rebuilds it, if the segments are sound"));
                self.guess_state(env, &names).await
            }
            Err(error) => Err(error),
        }
    }

    /// As much of a state as the names and sizes of the segments tell.
    async fn guess_state<E: Env>(&self, env: &E, names: &[String]) -> Result<State> {
        let mut state = State { next_offset: UNKNOWN_END, ..State::default() };
        for name in files::last_revisions(&files::segments_among(names)) {
            let path = files::segment_file(&self.root, self.id, name, files::SEGMENT);
            state.segments.push(Segment {
                revision: name.revision,
                size_bytes: Handle::open(env, path, Access::Read).await?.size().await?,
                largest_batch_bytes: u32::MAX,
                ..Segment::new(name.base, 0, 1)
            });
        }
        Ok(state)
    }

    async fn check_indexes<E: Env>(&self, env: &E, state: &State, segment: &Segment) -> Result<()> {
        let name = segment.name();
        let marks = segment.marks as usize - state.marks_in_memory(name).count();
        if marks > 0 {
            index::read(env, &self.root, self.id, name, marks).await?;
        }
        let in_memory: usize = state.aborts_in_memory(name).map(|(_, aborts)| aborts.len()).sum();
        let aborts = segment.aborts as usize - in_memory;
        for number in 0..aborts.div_ceil(ABORTS_PER_BLOCK) {
            let count = (aborts - number * ABORTS_PER_BLOCK).min(ABORTS_PER_BLOCK);
            index::read_aborts(env, &self.root, self.id, name, number, count).await?;
        }
        Ok(())
    }
}
