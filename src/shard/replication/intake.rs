//! Appends what a leader has sent to a follower's log, or says where that log has to be cut first.

use bytes::Bytes;

use crate::env::Env;
use crate::log::{Cut, Replicated};
use crate::protocol::replication::Records;
use crate::record::{self, sieve};
use crate::shard::Shard;
use crate::shard::replica::Replica;
use crate::types::{LeaderEpoch, Offset};

/// Why a subscription ends.
pub(super) enum Setback {
    Cut(Cut),
    Failed,
}

/// The replica follows the sender in `epoch`.
pub(super) fn append<E: Env>(
    shard: &Shard<E>,
    replica: &Replica,
    epoch: LeaderEpoch,
    records: &Records,
    mut batches: Bytes,
) -> Result<(), Setback> {
    let log = &replica.log;
    // The leader cannot compare a log that ends before its start, and may have dropped markers there.
    let is_unchecked = log.appended_offset() < records.marks.start;
    if records.from > log.appended_offset() || is_unchecked && log.last_epoch().is_some() {
        return Err(Setback::Cut(Cut::RestartAt(records.from)));
    }
    if log.last_epoch().is_none() {
        log.set_purged_offset(records.marks.purged);
    } else if records.marks.purged > log.appended_offset().max(log.purged_offset()) {
        // It was no replica for a while, or lost its end, and may have keys whose tombstones are gone.
        return Err(Setback::Cut(Cut::RestartAt(Offset(0))));
    } else if replica.copied_in.get() != epoch
        && records.marks.purged > log.appended_offset()
        && log.has_open_transaction()
    {
        // Its copy was broken off inside a transaction, and this leader may never have kept the marker for it.
        return Err(Setback::Cut(Cut::RestartAt(Offset(0))));
    }
    replica.copied_in.set(epoch);
    let how = replica.how_to_append(epoch, shard.env.wall_ms());
    while !batches.is_empty() {
        let head = record::verify(&batches).map_err(|damage| {
            tracing::warn!("a batch for {} arrived damaged, and is asked for again: {damage}", log.id());
            Setback::Failed
        })?;
        let (head, end) = (head.clone(), log.appended_offset());
        let mut batch = batches.split_to(head.size_bytes());
        if head.base_offset() != end {
            // Compaction may have joined batches on both sides of this log's end into one empty one.
            if !head.is_empty() || !(head.base_offset()..head.next_offset()).contains(&end) {
                return Err(Setback::Cut(Cut::From(head.base_offset())));
            }
            batch = sieve::filler(end, (head.next_offset() - end) as i32, head.leader_epoch()).into();
        }
        shard.stores.of(replica).append_copy(log, batch, how).map_err(|_| Setback::Failed)?;
    }
    let marks = records.marks;
    log.set_replicated(Replicated { in_sync: marks.committed, everywhere: marks.everywhere });
    Ok(())
}
