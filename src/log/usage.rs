//! How much a store holds and how much more it can take, found without loading a partition, and what it has done.

use super::files;
use super::partition::Status;
use super::state::State;
use super::store::Store;
use crate::env::Env;
use crate::metrics::{Memory, Storage};
use crate::types::PartitionId;

impl<E: Env> Store<E> {
    /// The size of the partition's batches, whether they have reached their segments or not.
    pub(crate) async fn stored_bytes(&self, id: PartitionId) -> u64 {
        if let Some(partition) = self.in_memory(id).filter(|partition| partition.is_online()) {
            return partition.size_bytes();
        }
        // It is at rest, so its state file is exact. Loading it is what reports a damaged one.
        let state = files::restore(&self.segments.env, self.segments.dir(id).join(files::STATE)).await;
        state.as_ref().map_or(0, State::size_bytes)
    }

    /// Whether an append of this size would find room on the disk.
    pub(crate) fn has_space_for(&self, size_bytes: usize) -> bool {
        self.admit_bytes(size_bytes, self.segments.env.wall_ms()).is_ok()
    }

    /// The free space that appends may use.
    pub(crate) fn spare_bytes(&self) -> u64 {
        let options = &self.segments.options;
        self.segments.env.free_bytes(&options.root).unwrap_or(0).saturating_sub(options.reserve_bytes)
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Storage)) {
        change(&mut self.segments.counts.borrow_mut());
    }

    pub(crate) fn cache_memory(&self) -> Memory {
        Memory {
            used_bytes: self.segments.cache.used_bytes(),
            limit_bytes: self.segments.options.cache_bytes,
        }
    }

    pub(crate) fn report(&self) -> Storage {
        let mut offline = self.offline.borrow_mut();
        offline.retain(|&id| {
            self.in_memory(id).is_some_and(|it| matches!(it.inner.borrow().status, Status::Gone(_)))
        });
        Storage {
            appended_bytes: self.appended_bytes.get(),
            damaged_segments: self.ward.damaged_segments() as u64,
            offline_replicas: offline.len(),
            refuses_writes: !self.has_space_for(1),
            ..*self.segments.counts.borrow()
        }
    }
}
