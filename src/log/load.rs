//! Loads a partition: takes its newest stored state, and scans its segments from there.
//!
//! Damage after that state is the torn end of a write that nobody was promised, and is cut off. Nothing
//! before it is ever cut: if it is missing, the partition does not load.

use super::error::{Error, Result};
use super::files;
use super::partition::{Partition, Status, header};
use super::scan::{Bounds, Scanner};
use super::segments::Segments;
use super::state::State;
use super::writer::Cursor;
use crate::env::{Access, Env};
use crate::types::{Offset, PartitionId};

impl<E: Env> Segments<E> {
    /// Puts the partition online, given its state in the shard's checkpoint if it has one there. Returns
    /// whether it is now ahead of its state file. The caller holds `partition.writing`.
    pub(super) async fn load(&self, partition: &Partition, checkpointed: Option<State>) -> Result<bool> {
        let (id, dir) = (partition.id, self.dir(partition.id));
        let names = files::list(&self.env, &dir).await?.unwrap_or_default();
        let bases: Vec<i64> = files::numbered(&names, files::SEGMENT);
        let (mut parked, mut may_be_torn) = (State::default(), true);
        if names.iter().any(|name| name == files::STATE) {
            match files::restore(&self.env, dir.join(files::STATE)).await {
                Ok(state) => parked = state,
                Err(Error::Damaged(cause)) => {
                    tracing::warn!("{cause}: rebuilding it from the segments");
                    may_be_torn = checkpointed.is_some();
                }
                Err(error) => return Err(error),
            }
        }
        let at_rest = (parked.generation, parked.next_offset, parked.segments.len());
        let mut state = checkpointed.filter(|state| state.generation > parked.generation).unwrap_or(parked);
        self.scan_end(id, &mut state, &bases, may_be_torn).await?;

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
        let mut inner = partition.inner.borrow_mut();
        inner.usable()?;
        inner.durable = state.next_offset;
        inner.state = state;
        inner.status = Status::Online;
        Ok(ahead)
    }

    async fn scan_end(
        &self,
        id: PartitionId,
        state: &mut State,
        bases: &[i64],
        may_be_torn: bool,
    ) -> Result<()> {
        let open = state.segments.last().map(|open| open.base.0);
        let mut later = &bases[bases.partition_point(|&base| Some(base) <= open)..];
        let missing = |base| {
            let path = files::segment_file(&self.options.root, id, base, files::SEGMENT);
            Error::Damaged(format!("{} is missing", path.display()))
        };
        if let Some(open) = open {
            bases.binary_search(&open).map_err(|_| missing(Offset(open)))?;
            self.scan_segment(id, state, may_be_torn && later.is_empty()).await?;
        }
        while let Some((&base, rest)) = later.split_first() {
            if base != state.next_offset.0 {
                return Err(missing(state.next_offset));
            }
            later = rest;
            state.roll(self.env.wall_ms(), self.options.index_interval_bytes);
            self.scan_segment(id, state, may_be_torn && later.is_empty()).await?;
        }
        Ok(())
    }

    /// Notes the batches that the open segment has beyond `state`, and leaves the file ending with them.
    async fn scan_segment(&self, id: PartitionId, state: &mut State, may_be_torn: bool) -> Result<()> {
        let open = *state.segments.last().expect("a segment is open");
        let file = self.file(id, open.base, Access::Direct).await?;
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
                    state.note(header(&batch), now_ms);
                    end_bytes += batch.len() as u64;
                }
                Err(Error::Damaged(_)) if may_be_torn => break,
                Err(error) => return Err(error),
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
