//! What the cluster simulation sees of a shard's replicas.

use std::fmt;

use bytes::Bytes;

use super::Shard;
use super::replica::Replica;
use crate::env::Env;
use crate::record::Header;
use crate::types::{LeaderEpoch, Offset, PartitionId};

pub(crate) struct Inspected<'a>(&'a Replica);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offsets {
    pub(crate) leads_in: Option<LeaderEpoch>,
    pub(crate) start: Offset,
    pub(crate) watermark: Offset,
    pub(crate) durable: Offset,
    pub(crate) appended: Offset,
}

impl fmt::Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { leads_in, start, watermark, durable, appended } = self;
        write!(f, "start {start}, watermark {watermark}, durable {durable}, appended {appended}")?;
        leads_in.map_or(Ok(()), |epoch| write!(f, ", leading in epoch {epoch}"))
    }
}

impl Inspected<'_> {
    pub(crate) fn id(&self) -> PartitionId {
        self.0.log.id()
    }

    pub(crate) fn offsets(&self) -> Offsets {
        let log = &self.0.log;
        // One that is elected during a cut serves neither clients nor followers until the cut has ended.
        let is_being_cut = log.is_online() && !log.is_open();
        Offsets {
            leads_in: self.0.leader_epoch().filter(|_| !is_being_cut),
            start: log.start_offset(),
            watermark: log.committed_offset(),
            durable: log.durable_offset(),
            appended: log.appended_offset(),
        }
    }

    pub(crate) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.log.epoch_at(offset)
    }
}

impl<E: Env> Shard<E> {
    /// Changes whenever what `inspect` shows does, and costs much less.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut sum = 0u64;
        for replica in self.replicas.open.borrow().values() {
            let Offsets { leads_in, start, watermark, durable, appended } = Inspected(replica).offsets();
            let role = match leads_in {
                Some(epoch) => 2 + i64::from(epoch.0),
                None => 1,
            };
            let print = role << 52 ^ start.0 << 39 ^ watermark.0 << 26 ^ durable.0 << 13 ^ appended.0;
            sum = sum.wrapping_add(if replica.log.is_online() { print as u64 } else { 0 });
        }
        sum
    }

    /// Visits the loaded replicas, in the order of their ids.
    pub(crate) fn inspect(&self, mut visit: impl FnMut(&Inspected<'_>)) {
        let open = self.replicas.open.borrow();
        let mut loaded: smallvec::SmallVec<[_; 8]> =
            open.iter().filter(|(_, replica)| replica.log.is_online()).collect();
        loaded.sort_unstable_by_key(|&(id, _)| id);
        loaded.into_iter().for_each(|(_, replica)| visit(&Inspected(replica)));
    }

    /// Its batches, and a start offset from which they are complete. `None` if this shard does not have it.
    pub(crate) async fn read_replica(&self, id: PartitionId) -> Option<(Offset, Vec<Bytes>)> {
        let replica = self.replicas.get(id)?;
        let (store, log) = (self.stores.of(&replica), &replica.log);
        store.load(log).await.expect("a replica loads");
        let (mut next, mut batches) = (log.start_offset(), Vec::<Bytes>::new());
        while next < log.appended_offset() {
            match store.read_copy(log, next, usize::MAX).await {
                Ok(read) => batches.extend(read),
                Err(error) => {
                    assert!(next < log.start_offset(), "a replica cannot be read at {next}: {error}")
                }
            }
            let last = batches.last().and_then(|batch| Header::parse(batch));
            next = last.map_or(next, Header::next_offset).max(log.start_offset());
        }
        Some((log.start_offset(), batches))
    }
}
