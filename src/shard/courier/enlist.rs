//! Lets a transactional write into a partition only while its coordinator is bound to send a marker there (KIP-890).
//!
//! The coordinator is asked before the write that opens the transaction in the partition. The transaction may end
//! while the answer is on its way, so the partition is looked at both before and at the append.

use kafka_protocol::ResponseError;

use super::{Enlistment, MAX_PARTITIONS_PER_CALL};
use crate::env::Env;
use crate::log::ProducerState;
use crate::metadata::name::{self, TRANSACTIONS_TOPIC};
use crate::protocol::courier::{Answer, Call};
use crate::shard::Shard;
use crate::types::Offset;

/// What a partition knew of a producer before the coordinator was asked.
#[derive(Clone, Copy)]
pub(in crate::shard) struct Admission {
    /// That of the write.
    epoch: i16,
    is_v2: bool,
    open_epoch: Option<i16>,
    last_marker: Option<Offset>,
    /// That of the last marker, or -1.
    pub(in crate::shard) coordinator_epoch: i32,
}

impl Admission {
    pub(in crate::shard) fn new(
        epoch: i16,
        is_v2: bool,
        known: Option<ProducerState>,
    ) -> Result<Self, ResponseError> {
        if known.is_some_and(|known| known.epoch > epoch) {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        Ok(Self {
            epoch,
            is_v2,
            open_epoch: known.filter(|known| known.open_from.is_some()).map(|known| known.epoch),
            last_marker: known.and_then(|known| known.last_marker),
            coordinator_epoch: known.map_or(-1, |known| known.coordinator_epoch),
        })
    }

    /// A transaction that is open in the partition has been enlisted by its first write.
    pub(in crate::shard) fn must_enlist(&self) -> bool {
        self.open_epoch != Some(self.epoch)
    }

    /// To be called in the same term, with no wait between it and the append.
    pub(in crate::shard) fn recheck(&self, known: Option<ProducerState>) -> Result<(), ResponseError> {
        let is_older = known.is_some_and(|known| known.epoch < self.epoch);
        let now = Self::new(self.epoch, self.is_v2, known)?;
        if !now.must_enlist() {
            return Ok(());
        }
        #[cfg(test)]
        if crate::replica::sabotage::is(crate::replica::sabotage::Sabotage::SkipRecheck) {
            return Ok(());
        }
        if !self.must_enlist() {
            return Err(ResponseError::InvalidTxnState);
        }
        if now.last_marker <= self.last_marker || is_older {
            return Ok(());
        }
        match (self.is_v2, self.open_epoch) {
            // The marker of the transaction before, which has the epoch that the next one begins with.
            (true, Some(_)) => Ok(()),
            // Most likely the same, for a transaction that wrote nothing here. The next attempt will tell.
            (true, None) => Err(ResponseError::ConcurrentTransactions),
            (false, _) => Err(ResponseError::InvalidTxnState),
        }
    }
}

impl<E: Env> Shard<E> {
    /// As `enlist_each`, with `TransactionAbortable` if the transaction lacks any of them.
    pub(in crate::shard) async fn enlist(
        &self,
        enlistment: Enlistment,
        coordinator_epoch: i32,
    ) -> Result<(), ResponseError> {
        let found = self.enlist_each(enlistment, coordinator_epoch).await?;
        if found.contains(&false) { Err(ResponseError::TransactionAbortable) } else { Ok(()) }
    }

    /// Has the id's coordinator add the partitions to the transaction, or only look, and tells of each whether it
    /// is in it. The coordinator's errors come back as they are, but that a fenced producer gets
    /// `InvalidProducerEpoch`. `NetworkException` means that there was no answer.
    ///
    /// `coordinator_epoch` is the greatest of the partitions' admissions. An earlier coordinator is not asked,
    /// since it may take for open what its successor has ended.
    pub(in crate::shard) async fn enlist_each(
        &self,
        mut enlistment: Enlistment,
        coordinator_epoch: i32,
    ) -> Result<Vec<bool>, ResponseError> {
        if enlistment.verify_only && !self.config_in_force().transactions.verify_partitions {
            return Ok(vec![true; enlistment.partitions.len()]);
        }
        let coordinator = self.mailbox.image().topic_by_name(TRANSACTIONS_TOPIC).and_then(|topic| {
            let index = name::partition_for(&enlistment.transactional_id, topic.partitions.len());
            topic.partition(index).filter(|assigned| assigned.leader_epoch.0 >= coordinator_epoch)?.leader()
        });
        let coordinator = coordinator.ok_or(ResponseError::CoordinatorNotAvailable)?;
        let mut rest = std::mem::take(&mut enlistment.partitions).into_iter();
        let mut found = Vec::with_capacity(rest.len());
        while rest.len() > 0 {
            let partitions = rest.by_ref().take(MAX_PARTITIONS_PER_CALL).collect();
            let call = Call::Enlist(Enlistment { partitions, ..enlistment.clone() });
            let Some(Answer::Enlisted(answer)) = self.call(coordinator, call).await else {
                return Err(ResponseError::NetworkException);
            };
            found.extend(answer.map_err(|code| match ResponseError::try_from_code(code) {
                Some(ResponseError::ProducerFenced) => ResponseError::InvalidProducerEpoch,
                error => error.unwrap_or(ResponseError::NetworkException),
            })?);
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use ResponseError::{ConcurrentTransactions, InvalidProducerEpoch, InvalidTxnState};

    use super::*;
    use crate::types::ProducerId;

    fn state(epoch: i16, open_from: Option<i64>, last_marker: Option<i64>) -> Option<ProducerState> {
        Some(ProducerState {
            id: ProducerId(7),
            epoch,
            last_sequence: 0,
            next_sequence: 1,
            last_timestamp_ms: 0,
            coordinator_epoch: 0,
            open_from: open_from.map(Offset),
            last_marker: last_marker.map(Offset),
        })
    }

    #[test]
    fn a_marker_that_lands_during_an_enlistment_stops_the_write_unless_it_is_the_last_transactions() {
        let closed = |epoch, marker| state(epoch, None, Some(marker));
        let open = |epoch| state(epoch, Some(2), Some(1));
        let cases = [
            ("nothing happens", false, None, None, Ok(())),
            ("nothing happens after a marker", false, closed(5, 1), closed(5, 1), Ok(())),
            ("the producer expires", false, closed(5, 1), None, Ok(())),
            ("another write opens it", false, closed(5, 1), open(5), Ok(())),
            ("it is aborted", false, closed(5, 1), closed(5, 9), Err(InvalidTxnState)),
            ("it is aborted before any write", false, None, closed(5, 9), Err(InvalidTxnState)),
            ("it was open, and ends", false, open(5), closed(5, 9), Err(InvalidTxnState)),
            ("an older epoch's ends", false, open(4), closed(4, 9), Ok(())),
            ("it is fenced", false, None, closed(6, 9), Err(InvalidProducerEpoch)),
            ("the last one ends", true, open(4), closed(5, 9), Ok(())),
            ("the last one and this one end", true, open(4), closed(6, 9), Err(InvalidProducerEpoch)),
            ("one without records ends", true, closed(4, 1), closed(5, 9), Err(ConcurrentTransactions)),
        ];
        for (case, is_v2, before, after, expected) in cases {
            assert_eq!(Admission::new(5, is_v2, before).unwrap().recheck(after), expected, "{case}");
        }
    }
}
