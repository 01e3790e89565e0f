//! Counts over all partitions, kept up to date so that no decision has to visit every topic.

use imbl::OrdMap;

use super::{Partition, Replica, name};

/// What one shard holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) replicas: usize,
    /// Those of them that are their partition's preferred leader.
    pub(crate) leaders: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) by_shard: OrdMap<Replica, Load>,
    pub(super) partitions: usize,
    pub(super) user_replicas: usize,
}

impl Totals {
    pub(super) fn add(&mut self, topic: &str, partition: &Partition) {
        self.partitions += 1;
        self.user_replicas += if name::is_internal(topic) { 0 } else { partition.target().len() };
        for (position, &replica) in partition.replicas.iter().enumerate() {
            let load = self.by_shard.entry(replica).or_default();
            load.replicas += 1;
            load.leaders += usize::from(position == 0);
        }
    }

    pub(super) fn remove(&mut self, topic: &str, partition: &Partition) {
        self.partitions -= 1;
        self.user_replicas -= if name::is_internal(topic) { 0 } else { partition.target().len() };
        for (position, &replica) in partition.replicas.iter().enumerate() {
            let load = self.by_shard.entry(replica).or_default();
            load.replicas -= 1;
            load.leaders -= usize::from(position == 0);
            if load.replicas == 0 {
                self.by_shard.remove(&replica);
            }
        }
    }
}
