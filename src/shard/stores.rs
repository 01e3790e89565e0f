//! A shard's stores, one for each data directory, and which of them holds a partition.
//!
//! A partition stays where its files were found at the start. One without files gets a directory when it is
//! first asked for. Nothing records that choice but the files themselves, so they may be moved between starts.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use futures_util::future::{join_all, select_all};

use crate::env::Env;
use crate::log::{self, Store};
use crate::types::{PartitionId, ShardIndex};

pub(crate) struct Stores<E: Env> {
    /// In the order of `log.dirs`.
    stores: Vec<Rc<Store<E>>>,
    shard: ShardIndex,
    homes: RefCell<Homes>,
}

struct Homes {
    by_partition: HashMap<PartitionId, Home>,
    /// By directory.
    counts: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Home {
    directory: usize,
    /// Otherwise it is known to be empty.
    may_have_records: bool,
}

impl<E: Env> Stores<E> {
    /// `found` gives the directory of each of the shard's partitions that has files.
    pub(crate) fn new(
        shard: ShardIndex,
        stores: Vec<Rc<Store<E>>>,
        found: impl IntoIterator<Item = (PartitionId, usize)>,
    ) -> Self {
        let mut homes = Homes { by_partition: HashMap::default(), counts: vec![0; stores.len()] };
        for (id, directory) in found {
            homes.by_partition.insert(id, Home { directory, may_have_records: true });
            homes.counts[directory] += 1;
            // Upkeep goes round the partitions that the stores know.
            stores[directory].partition(id);
        }
        Self { stores, shard, homes: RefCell::new(homes) }
    }

    /// The store that holds the partition, or is to hold it from now on. It loads nothing.
    pub(super) fn place(&self, id: PartitionId) -> &Rc<Store<E>> {
        &self.stores[self.home(id, true).directory]
    }

    /// The partition's place in `log.dirs`, and the size of its records. It loads nothing.
    pub(super) async fn measure(&self, id: PartitionId) -> (usize, u64) {
        let Home { directory, may_have_records } = self.home(id, false);
        (directory, if may_have_records { self.stores[directory].stored_bytes(id).await } else { 0 })
    }

    fn home(&self, id: PartitionId, is_used: bool) -> Home {
        let Homes { by_partition, counts } = &mut *self.homes.borrow_mut();
        let home = by_partition.entry(id).or_insert_with(|| {
            let directory = match &self.stores[..] {
                [_] => 0,
                stores => {
                    let spare_bytes: Vec<u64> = stores.iter().map(|store| store.spare_bytes()).collect();
                    choose(&spare_bytes, counts, self.shard)
                }
            };
            counts[directory] += 1;
            Home { directory, may_have_records: false }
        });
        home.may_have_records |= is_used;
        *home
    }

    pub(super) fn all(&self) -> &[Rc<Store<E>>] {
        &self.stores
    }

    pub(super) fn delete(&self, id: PartitionId) {
        let home = self.homes.borrow_mut().by_partition.remove(&id);
        if let Some(Home { directory, .. }) = home {
            self.homes.borrow_mut().counts[directory] -= 1;
            self.stores[directory].delete(id);
        }
    }

    pub(super) async fn stop(&self) -> Result<(), log::Error> {
        join_all(self.stores.iter().map(|store| store.stop())).await.into_iter().collect()
    }

    /// Completes if a disk fails.
    pub(super) async fn failed(&self) -> log::Error {
        select_all(self.stores.iter().map(|store| Box::pin(store.failed()))).await.0
    }
}

/// The directory that would have the most free space for each of its partitions. Taking the emptiest disk
/// instead would put all of a new topic there, since new partitions take no space yet.
fn choose(spare_bytes: &[u64], counts: &[u64], shard: ShardIndex) -> usize {
    let most_bytes = spare_bytes.iter().copied().max().unwrap_or(0);
    let share = |&directory: &usize| {
        let is_alike = spare_bytes[directory] >= most_bytes - most_bytes / 16;
        (if is_alike { most_bytes } else { spare_bytes[directory] }) / (counts[directory] + 1)
    };
    // Of equals the first wins, and each shard begins elsewhere.
    let in_turn = (0..counts.len()).map(|step| (usize::from(shard.0) + step) % counts.len());
    in_turn.rev().max_by_key(share).expect("there is a data directory")
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn spread(spare_bytes: &[u64], partitions: usize) -> Vec<u64> {
        let mut counts = vec![0; spare_bytes.len()];
        for _ in 0..partitions {
            let directory = choose(spare_bytes, &counts, ShardIndex(0));
            counts[directory] += 1;
        }
        counts
    }

    #[test]
    fn partitions_spread_evenly_over_disks_that_are_alike_and_by_free_space_over_others() {
        assert_eq!(spread(&[100 * GIB, 97 * GIB, 99 * GIB], 300), [100, 100, 100]);
        assert_eq!(spread(&[100 * GIB, 300 * GIB], 100), [25, 75]);
        assert_eq!(spread(&[0, GIB], 10_000), [0, 10_000]);
    }

    #[test]
    fn the_shards_first_partitions_go_to_different_disks() {
        let first = |shard| choose(&[GIB, GIB + 4096, GIB], &[0; 3], ShardIndex(shard));
        assert_eq!([0, 1, 2, 3].map(first), [0, 1, 2, 0]);
    }
}
