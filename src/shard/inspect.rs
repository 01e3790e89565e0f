//! What the cluster simulation sees of a shard's replicas.

use std::fmt;

use bytes::Bytes;

use super::Shard;
use super::replica::Replica;
use crate::env::Env;
use crate::log::{Aborted, Error};
use crate::record::Header;
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// Small enough for transactions to span replies.
const REPLY_BYTES: usize = 4 << 10;

pub(crate) struct Inspected<'a>(&'a Replica);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    pub(crate) elected_in: Option<LeaderEpoch>,
    /// It is being cut.
    pub(crate) is_shut: bool,
    pub(crate) start: Offset,
    pub(crate) stable: Offset,
    pub(crate) watermark: Offset,
    pub(crate) durable: Offset,
    pub(crate) appended: Offset,
}

/// All that a replica holds.
#[derive(Default)]
pub(crate) struct Contents {
    /// From before anything was read, but for the start, from which `batches` are complete.
    pub(crate) offsets: Offsets,
    pub(crate) batches: Vec<Bytes>,
    /// What it would give a consumer of committed transactions, read by read. This is older than `batches`.
    pub(crate) replies: Vec<(Vec<Bytes>, Vec<Aborted>)>,
}

impl Offsets {
    /// One that is elected during a cut serves neither clients nor followers until the cut has ended.
    pub(crate) fn leads_in(self) -> Option<LeaderEpoch> {
        self.elected_in.filter(|_| !self.is_shut)
    }
}

impl fmt::Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elected_in, is_shut, start, stable, watermark, durable, appended } = self;
        write!(
            f,
            "start {start}, stable {stable}, watermark {watermark}, durable {durable}, appended {appended}"
        )?;
        f.write_str(if *is_shut { ", being cut" } else { "" })?;
        elected_in.map_or(Ok(()), |epoch| write!(f, ", elected in epoch {epoch}"))
    }
}

impl Inspected<'_> {
    pub(crate) fn id(&self) -> PartitionId {
        self.0.log.id()
    }

    pub(crate) fn offsets(&self) -> Offsets {
        let log = &self.0.log;
        Offsets {
            elected_in: self.0.leader_epoch(),
            is_shut: log.is_online() && !log.is_open(),
            start: log.start_offset(),
            stable: log.stable_offset(),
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
            let Offsets { elected_in, is_shut, start, stable, watermark, durable, appended } =
                Inspected(replica).offsets();
            let role = elected_in.map_or(1, |epoch| 2 + i64::from(epoch.0)) << 1 | i64::from(is_shut);
            let print = role << 55
                ^ start.0 << 44
                ^ stable.0 << 33
                ^ watermark.0 << 22
                ^ durable.0 << 11
                ^ appended.0;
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

    /// Visits the batches that are not durable yet. Each is among them after the step that appends it.
    pub(crate) fn inspect_appends(&self, mut visit: impl FnMut(PartitionId, &[u8])) {
        let (open, leaving) = (self.replicas.open.borrow(), self.replicas.leaving.borrow());
        let logs = open.values().chain(&*leaving).map(|replica| &replica.log);
        let mut growing: smallvec::SmallVec<[_; 8]> =
            logs.filter(|log| log.is_online() && log.durable_offset() < log.appended_offset()).collect();
        growing.sort_by_key(|log| log.id());
        for log in growing {
            let batches = log.read_cached(log.durable_offset()..log.appended_offset(), usize::MAX);
            batches.iter().flatten().for_each(|batch| visit(log.id(), batch));
        }
    }

    /// `None` if this shard does not have it.
    pub(crate) async fn read_replica(&self, id: PartitionId) -> Option<Contents> {
        let replica = self.replicas.get(id)?;
        let (store, log) = (self.stores.of(&replica), &replica.log);
        store.load(log).await.expect("a replica loads");
        let offsets = Inspected(&replica).offsets();
        let after = |from: Offset, read: Result<&[Bytes], &Error>| match read {
            Ok(read) => {
                Header::parse(read.last().expect("there is a batch")).map_or(from, Header::next_offset)
            }
            Err(_) if from < log.start_offset() => log.start_offset(),
            Err(error) => panic!("a replica cannot be read at {from}: {error}"),
        };
        let (mut next, mut replies) = (log.start_offset(), Vec::new());
        while next < offsets.stable {
            let read = store.read_stable(log, next, REPLY_BYTES).await;
            next = after(next, read.as_ref().map(|(batches, _)| &batches[..])).max(log.start_offset());
            replies.extend(read);
        }
        let (mut next, mut batches) = (log.start_offset(), Vec::new());
        while next < log.appended_offset() {
            let read = store.read_copy(log, next, usize::MAX).await;
            next = after(next, read.as_deref()).max(log.start_offset());
            batches.extend(read.unwrap_or_default());
        }
        Some(Contents { offsets: Offsets { start: log.start_offset(), ..offsets }, batches, replies })
    }
}
