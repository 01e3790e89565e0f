//! Loads a partition: takes its newest stored state, and scans its segments from there.
//!
//! Damage after that state is the torn end of a write that nobody was promised, and is cut off. Nothing
//! before it is ever cut: if it is missing, the partition does not load.

use super::error::{Error, Result};
use super::files::{self, SegmentName};
use super::index;
use super::partition::{Partition, Status, header};
use super::scan::{Bounds, Scanner};
use super::segments::Segments;
use super::state::State;
use super::writer::Cursor;
use crate::env::{Access, Env};
use crate::types::{Offset, PartitionId};

/// For `torn_from`: the partition was at rest, so nothing may be cut.
const NEVER_TORN: Offset = Offset(i64::MAX);
/// A scan leaves this many index blocks to the writer, and writes any more itself.
const MAX_UNWRITTEN_BLOCKS: usize = 256;

/// What to scan on from when the state file is damaged. That file may have been newer than the checkpoint,
/// which is of no use if segments have been removed or rewritten since.
fn basis_of_rebuild(checkpointed: Option<State>, found: &[SegmentName]) -> State {
    let state = checkpointed.unwrap_or_default();
    let is_current = !state.segments.is_empty()
        && state.segments.iter().all(|segment| found.binary_search(&segment.name()).is_ok())
        && found.iter().all(|name| name.revision == 0 || state.has(*name));
    if is_current {
        return state;
    }
    let start = found.first().map_or(Offset(0), |first| first.base);
    State {
        generation: state.generation + 1,
        cuts: state.cuts,
        start,
        next_offset: start,
        ..State::default()
    }
}

impl<E: Env> Segments<E> {
    /// Puts the partition online, given its state in the shard's checkpoint if it has one there. Returns
    /// whether it is now ahead of its state file. The caller holds `partition.writing`.
    pub(super) async fn load(&self, partition: &Partition, mut checkpointed: Option<State>) -> Result<bool> {
        let (id, dir) = (partition.id, self.dir(partition.id));
        let mut names = files::list(&self.env, &dir).await?.unwrap_or_default();
        if names.iter().any(|name| name == files::REMOVED) {
            files::finish_removal(&self.env, &dir).await?;
            names.clear();
        }
        let mut found = files::segments_among(&names);
        let (mut parked, mut torn_from, mut is_rebuilt) = (State::default(), Offset(0), false);
        if names.iter().any(|name| name == files::STATE) {
            match files::restore(&self.env, dir.join(files::STATE)).await {
                Ok(state) => parked = state,
                Err(Error::Damaged(cause)) => {
                    tracing::warn!("{cause}: rebuilding it from the segments");
                    torn_from = checkpointed.as_ref().map_or(NEVER_TORN, |state| state.next_offset);
                    checkpointed = Some(basis_of_rebuild(checkpointed, &found));
                    is_rebuilt = true;
                }
                Err(error) => return Err(error),
            }
        }
        let at_rest = (parked.generation, parked.next_offset, parked.segments.len());
        let mut state = checkpointed.filter(|state| state.generation > parked.generation).unwrap_or(parked);
        let was_cut = std::mem::take(&mut state.is_cut);
        if let Some((open, closed)) = state.segments.split_last().filter(|_| was_cut) {
            self.cut_files(id, closed, open).await?;
            found = vec![open.name()];
        }
        self.scan_end(id, &mut state, &found, torn_from).await?;
        if torn_from != NEVER_TORN && state.next_offset < torn_from {
            return Err(self.missing(id, state.next_offset));
        }

        if is_rebuilt {
            // A rewritten segment may lack tombstones and markers, and followers have to hear of that.
            let rewritten =
                state.spans().filter(|(segment, _)| segment.revision > 0).last().map(|(_, end)| end);
            state.purged = state.purged.max(rewritten.unwrap_or_default());
        }

        let ahead = at_rest != (state.generation, state.next_offset, state.segments.len());
        if let Some(open) = state.segments.last() {
            partition.inner.borrow_mut().cursor =
                Cursor::at_end(open.base, open.size_bytes, state.next_offset);
            self.close_file(id, open.base);
        }
        if ahead {
            // A killed process leaves directory entries that a power cut could still take away.
            self.sync(partition).await?;
        }
        partition.inner.borrow_mut().state = state;
        if is_rebuilt || was_cut {
            // Before any append: beside a damaged state a torn end would pass for corruption, and beside a
            // cut one new batches would be cut too.
            self.store_state(partition).await?;
        }
        let mut inner = partition.inner.borrow_mut();
        inner.usable()?;
        (inner.durable, inner.saved_start) = (inner.state.next_offset, inner.state.start);
        inner.state.committed = inner.state.committed.max(inner.state.start);
        inner.commit();
        inner.untidy = names.iter().any(|name| inner.state.is_leftover(name));
        inner.status = Status::Online;
        Ok(ahead)
    }

    /// Scans on from the open segment of `state`. The last segment may be torn from `torn_from` on.
    async fn scan_end(
        &self,
        id: PartitionId,
        state: &mut State,
        found: &[SegmentName],
        torn_from: Offset,
    ) -> Result<()> {
        let torn_in = |name: SegmentName| if found.last() == Some(&name) { torn_from } else { NEVER_TORN };
        let open = state.segments.last().map(|open| open.base);
        if let Some(open) = open {
            found.binary_search(&open.into()).map_err(|_| self.missing(id, open))?;
            self.scan_segment(id, state, torn_in(open.into())).await?;
        }
        let later = &found[found.partition_point(|name| Some(name.base) <= open)..];
        let is_rewritten = |state: &State| state.segments.last().is_some_and(|last| last.revision > 0);
        for name in files::last_revisions(later) {
            // A crash can leave a rewritten segment beside those that it was made from.
            if name.base < state.next_offset && (name.revision > 0 || is_rewritten(state)) {
                continue;
            }
            if name.base != state.next_offset {
                return Err(self.missing(id, state.next_offset));
            }
            state.roll(self.env.wall_ms(), self.options.index_interval_bytes);
            state.segments.last_mut().expect("a segment is open").revision = name.revision;
            self.scan_segment(id, state, torn_in(name)).await?;
        }
        if is_rewritten(state) { Err(self.missing(id, state.next_offset)) } else { Ok(()) }
    }

    fn missing(&self, id: PartitionId, base: Offset) -> Error {
        let path = files::segment_file(&self.options.root, id, base, files::SEGMENT);
        Error::Damaged(format!("{} is missing", path.display()))
    }

    /// Notes the batches that the open segment has beyond `state`, and leaves the file ending with them.
    async fn scan_segment(&self, id: PartitionId, state: &mut State, torn_from: Offset) -> Result<()> {
        let open = *state.segments.last().expect("a segment is open");
        let file = self.file(id, open.name(), Access::Direct).await?;
        let file_bytes = file.size().await?;
        if file_bytes < open.size_bytes {
            let (path, size_bytes) = (file.path.display(), open.size_bytes);
            return Err(Error::Damaged(format!("{path} has {file_bytes} of the {size_bytes} bytes it had")));
        }
        let step_bytes = self.options.transfer_bytes / 4;
        let bounds = Bounds { end_bytes: file_bytes, largest_batch_bytes: usize::MAX, step_bytes };
        let mut scanner = Scanner::new(file.clone(), open.size_bytes, state.next_offset, bounds);
        let (mut end_bytes, now_ms) = (open.size_bytes, self.env.wall_ms());
        while end_bytes < file_bytes {
            let batch = scanner.next().await.and_then(|batch| match state.epochs.last() {
                Some(&(last, _)) if header(&batch).leader_epoch() < last => {
                    Err(scanner.damaged("the leader epoch before it goes back"))
                }
                _ => Ok(batch),
            });
            match batch {
                Ok(batch) => {
                    state.note(&batch, now_ms);
                    end_bytes += batch.len() as u64;
                }
                Err(Error::Damaged(_)) if state.next_offset >= torn_from => break,
                Err(error) => return Err(error),
            }
            while state.unwritten_blocks.len() > MAX_UNWRITTEN_BLOCKS
                && let Some(block) = state.unwritten_blocks.pop_front()
            {
                index::write(&self.env, &self.options.root, id, &block).await?;
            }
            self.env.yield_if_needed().await;
        }
        // Whole batches may lie behind a torn one, and must not come back after the next crash. The sync is
        // needed even if nothing is cut, since a killed process may have cut it and come no further.
        if end_bytes < file_bytes {
            file.truncate(end_bytes).await?;
        }
        file.sync().await
    }
}
