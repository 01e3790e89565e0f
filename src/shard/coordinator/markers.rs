//! Sees decided transactions to their end: waits until Prepare is committed, sends markers until every partition
//! has one, and appends Complete.
//!
//! Each transaction goes at its own pace, so a partition without a leader holds up only those that wrote to it.
//! When the term ends the work is dropped, and the next leader finds Prepare in the log.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError::{
    self, InvalidProducerEpoch, InvalidTopicException, NotCoordinator, UnknownTopicOrPartition,
};

use crate::env::Env;
use crate::env::wait::Signal;
use crate::record::Marker;
use crate::shard::Shard;
use crate::shard::replica::Term;
use crate::txn::Ending;

const FIRST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// A failover takes less, and is no cause for a warning.
const PATIENCE: Duration = Duration::from_secs(30);

/// Transactions that have yet to be taken up, each with the index and the term of its partition.
#[derive(Default)]
pub(super) struct Queue {
    endings: RefCell<Vec<(i32, Term, Ending)>>,
    pub(super) changed: Signal,
}

impl Queue {
    pub(super) fn push(&self, index: i32, term: Term, ending: Ending) {
        self.endings.borrow_mut().push((index, term, ending));
        self.changed.notify();
    }
}

impl<E: Env> Shard<E> {
    /// Runs until `Coordinator::stop`, and then lets the attempts under way finish.
    pub(super) async fn end_transactions(&self) {
        let (queue, mut under_way) = (&self.coordinator.decided, FuturesUnordered::new());
        poll_fn(|cx| {
            queue.changed.register(cx.waker());
            for (index, term, ending) in queue.endings.take() {
                under_way.push(self.end_transaction(index, term, ending));
            }
            while let Poll::Ready(Some(())) = under_way.poll_next_unpin(cx) {}
            if self.coordinator.stopping.get() && under_way.is_empty() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    async fn end_transaction(&self, index: i32, term: Term, mut ending: Ending) {
        let (began, mut rest) = (self.env.now(), FIRST_REST);
        while term.holds() && !self.coordinator.stopping.get() {
            let Err(error) = self.try_to_end(index, &term, &mut ending).await else { return };
            if self.env.now() > began + PATIENCE
                && let Some((topic, partition)) = ending.partitions.first()
            {
                self.warn_at_times(format_args!(
                    "the transaction of {:?} cannot end yet ({error:?}): {} partition(s) lack its marker, such as \
                     {topic}-{partition}",
                    ending.id,
                    ending.partitions.len()
                ));
            }
            self.env.sleep(rest).await;
            rest = LONGEST_REST.min(2 * rest);
        }
    }

    /// Leaves in `ending` the partitions that still lack a marker.
    async fn try_to_end(&self, index: i32, term: &Term, ending: &mut Ending) -> Result<(), ResponseError> {
        let host = self.transactions(index).await?;
        if !host.led.term.is(term) {
            return Err(NotCoordinator);
        }
        if !ending.partitions.is_empty() {
            // This fails while Prepare is among the records that the log has refused.
            let ((), prepared) = host.propose_now(None, |_, _| Ok(((), Vec::new())))?;
            #[cfg(test)]
            let is_hasty =
                crate::replica::sabotage::is(crate::replica::sabotage::Sabotage::MarkBeforePrepared);
            #[cfg(not(test))]
            let is_hasty = false;
            if !is_hasty {
                prepared.committed().await?;
            }
            let (producer, epoch) = (ending.producer.id, ending.producer.epoch);
            let marker =
                Marker { producer, epoch, commit: ending.commit, coordinator_epoch: host.led.epoch.0 };
            let mut outcomes = self.send_marker(marker, ending.is_v2, &ending.partitions).await.into_iter();
            let mut failure = Ok(());
            ending.partitions.retain(|_| match outcomes.next().expect("each partition has an outcome") {
                // The topic is deleted or takes no transactions, or the partition has gone on to a later one.
                Ok(()) | Err(UnknownTopicOrPartition | InvalidTopicException | InvalidProducerEpoch) => false,
                Err(error) => {
                    failure = Err(error);
                    true
                }
            });
            failure?;
        }
        let completed = host.propose(|transactions, cx| {
            // Before the append wakes the journal, so that one write takes Complete and what waited for it.
            host.slot.progress.notify();
            Ok(((), Vec::from_iter(transactions.complete(cx, &ending.id))))
        });
        completed.await.map(drop)
    }
}
