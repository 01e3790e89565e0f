//! Starts storage on the simulated disk, for the tests and the fuzzer.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::error::Result;
use super::{Options, Partition, Replicated, Store, recover, survey};
use crate::env::sim::Sim;
use crate::types::{Durability, Offset, PartitionId, ShardIndex, TopicId};

pub(super) const KIB: usize = 1024;

/// Small enough for a few dozen batches to reach every path.
pub(super) fn tiny_options() -> Options {
    Options {
        cache_bytes: 24 * KIB,
        read_ahead_bytes: 32 * KIB,
        index_cache_bytes: 2 * KIB,
        bypass_bytes: 2 * KIB,
        flush_bytes: 4 * KIB,
        transfer_bytes: 8 * KIB,
        journal_file_bytes: 16 * KIB,
        checkpoint_bytes: 16 * KIB,
        checkpoint_interval: Duration::from_secs(24 * 60 * 60),
        index_interval_bytes: 512,
        reserve_bytes: 64 * KIB as u64,
        discard_step_bytes: 8 * KIB as u64,
        max_open_files: 4,
        max_last_blocks: 4,
        ..Options::new(Sim::root().to_owned(), Durability::Sync, 32 << 20)
    }
}

pub(super) fn partition_id(number: usize) -> PartitionId {
    PartitionId { topic: TopicId([7; 16]), index: number as i32 }
}

/// Starts storage as a broker does.
pub(super) async fn boot(
    sim: &Sim,
    options: &Options,
    shards: usize,
    exists: &dyn Fn(PartitionId) -> bool,
) -> Result<Vec<Rc<Store<Sim>>>> {
    let found = survey(sim, &options.root).await?;
    let recoveries = found.journals.iter().map(|dir| recover(sim, options, dir, exists));
    join_all(recoveries).await.into_iter().collect::<Result<()>>()?;
    let starts =
        (0..shards).map(|shard| Store::start(sim.clone(), options.clone(), ShardIndex(shard as u16)));
    let stores = join_all(starts).await.into_iter().collect::<Result<Vec<_>>>()?;
    found.partitions.into_iter().filter(|id| !exists(*id)).for_each(|id| stores[0].delete(id));
    Ok(stores)
}

/// A partition that has no other replica.
pub(super) fn alone(store: &Store<Sim>, id: PartitionId) -> Rc<Partition> {
    let partition = store.partition(id);
    partition.set_replicated(Replicated { in_sync: Offset(i64::MAX), everywhere: Offset(i64::MAX) });
    partition
}

pub(super) async fn durable(partition: &Partition, offset: Offset) -> Result<()> {
    poll_fn(|cx| partition.poll_durable(offset, cx)).await
}
