//! The little that a process's shards share beside the metadata: which of them has a partition's files, where
//! they reach each other, the budgets of throttled copies and of quotas, and the counts of limited connections.
//! The locks are taken when a partition or a connection comes or goes, when a connection looks up its quotas,
//! and for throttled traffic, never for a record in sync.
//!
//! A partition stays in the directory where its files were found at the start. One without files gets a
//! directory when it is first asked for. Nothing records that choice but the files themselves, so they may be
//! moved between starts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::admission::Seats;
use super::quota::Accounts;
use crate::replica::Bucket;
use crate::types::{PartitionId, ShardIndex};

pub(crate) struct Commons {
    homes: Mutex<Homes>,
    /// By shard.
    addresses: Vec<SocketAddr>,
    sent: Mutex<Bucket>,
    received: Mutex<Bucket>,
    accounts: Mutex<Accounts>,
    seats: Mutex<Seats>,
}

pub(super) struct Homes {
    by_partition: BTreeMap<PartitionId, Home>,
    /// By directory.
    counts: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Home {
    /// A place in `log.dirs`.
    pub(super) directory: usize,
    pub(super) may_have_files: bool,
    is_held: bool,
    /// That of the metadata by which it was last opened.
    image_version: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Commons {
    /// `found` gives the directory of each partition that has files.
    pub(crate) fn new(directories: usize, found: impl IntoIterator<Item = (PartitionId, usize)>) -> Self {
        let mut homes = Homes { by_partition: BTreeMap::new(), counts: vec![0; directories] };
        for (id, directory) in found {
            let home = Home { directory, may_have_files: true, is_held: false, image_version: 0 };
            homes.by_partition.insert(id, home);
            homes.counts[directory] += 1;
        }
        let (sent, received, accounts, seats) = Default::default();
        Self { homes: Mutex::new(homes), addresses: Vec::new(), sent, received, accounts, seats }
    }

    /// Without these the shards reach each other at the addresses that they advertise.
    pub(crate) fn with_addresses(self, addresses: Vec<SocketAddr>) -> Self {
        Self { addresses, ..self }
    }

    pub(super) fn address_of(&self, shard: ShardIndex) -> Option<SocketAddr> {
        self.addresses.get(usize::from(shard.0)).copied()
    }

    pub(super) fn homes(&self) -> MutexGuard<'_, Homes> {
        lock(&self.homes)
    }

    pub(super) fn sent(&self) -> MutexGuard<'_, Bucket> {
        lock(&self.sent)
    }

    pub(super) fn received(&self) -> MutexGuard<'_, Bucket> {
        lock(&self.received)
    }

    pub(super) fn accounts(&self) -> MutexGuard<'_, Accounts> {
        lock(&self.accounts)
    }

    pub(super) fn seats(&self) -> MutexGuard<'_, Seats> {
        lock(&self.seats)
    }
}

impl Homes {
    /// `spare_bytes` gives each directory's free space.
    pub(super) fn place(&mut self, id: PartitionId, spare_bytes: impl Fn(usize) -> u64) -> &mut Home {
        self.by_partition.entry(id).or_insert_with(|| {
            let directory = match self.counts.len() {
                1 => 0,
                count => choose(&Vec::from_iter((0..count).map(spare_bytes)), &self.counts),
            };
            self.counts[directory] += 1;
            Home { directory, may_have_files: false, is_held: false, image_version: 0 }
        })
    }

    pub(super) fn may_have_files(&self, id: PartitionId) -> bool {
        self.by_partition.get(&id).is_some_and(|home| home.may_have_files)
    }

    pub(super) fn is_held(&self, id: PartitionId) -> bool {
        self.by_partition.get(&id).is_some_and(|home| home.is_held)
    }

    pub(super) fn all(&self) -> Vec<PartitionId> {
        self.by_partition.keys().copied().collect()
    }

    /// Takes the partition for removal, unless a shard has it or has opened it by newer metadata.
    pub(super) fn take_unwanted(&mut self, id: PartitionId, image_version: u64) -> Option<usize> {
        self.by_partition.get_mut(&id).filter(|home| home.image_version < image_version)?.take(image_version)
    }

    pub(super) fn put_back(&mut self, id: PartitionId) {
        self.by_partition.entry(id).and_modify(|home| home.is_held = false);
    }

    pub(super) fn forget(&mut self, id: PartitionId) {
        if let Some(home) = self.by_partition.remove(&id) {
            self.counts[home.directory] -= 1;
        }
    }
}

impl Home {
    /// Gives the directory, unless a shard has the partition. It is the caller's until `put_back` or `forget`.
    pub(super) fn take(&mut self, image_version: u64) -> Option<usize> {
        if std::mem::replace(&mut self.is_held, true) {
            return None;
        }
        (self.may_have_files, self.image_version) = (true, self.image_version.max(image_version));
        Some(self.directory)
    }
}

/// The directory that would have the most free space for each of its partitions. Taking the emptiest disk
/// instead would put all of a new topic there, since new partitions take no space yet.
fn choose(spare_bytes: &[u64], counts: &[u64]) -> usize {
    let most_bytes = spare_bytes.iter().copied().max().unwrap_or(0);
    let share = |&directory: &usize| {
        let is_alike = spare_bytes[directory] >= most_bytes - most_bytes / 16;
        (if is_alike { most_bytes } else { spare_bytes[directory] }) / (counts[directory] + 1)
    };
    // Of equals the first wins.
    (0..counts.len()).rev().max_by_key(share).expect("there is a data directory")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::TopicId;

    const GIB: u64 = 1 << 30;

    fn id(index: i32) -> PartitionId {
        PartitionId { topic: TopicId([1; 16]), index }
    }

    fn spread(spare_bytes: &[u64], partitions: i32) -> Vec<u64> {
        let commons = Commons::new(spare_bytes.len(), []);
        let mut homes = commons.homes();
        for index in 0..partitions {
            homes.place(id(index), |directory| spare_bytes[directory]);
        }
        homes.counts.clone()
    }

    #[test]
    fn partitions_spread_evenly_over_disks_that_are_alike_and_by_free_space_over_others() {
        assert_eq!(spread(&[100 * GIB, 97 * GIB, 99 * GIB], 300), [100, 100, 100]);
        assert_eq!(spread(&[100 * GIB, 300 * GIB], 100), [25, 75]);
        assert_eq!(spread(&[0, GIB], 10_000), [0, 10_000]);
    }

    #[test]
    fn one_shard_has_a_partition_at_a_time_and_older_metadata_cannot_remove_it() {
        let commons = Commons::new(2, [(id(0), 1)]);
        let mut homes = commons.homes();
        assert_eq!(homes.place(id(0), |_| GIB).take(7), Some(1));
        assert_eq!((homes.place(id(0), |_| GIB).take(8), homes.take_unwanted(id(0), 8)), (None, None));
        homes.put_back(id(0));
        assert_eq!((homes.take_unwanted(id(0), 6), homes.take_unwanted(id(0), 8)), (None, Some(1)));
    }
}
