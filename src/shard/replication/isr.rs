//! Reviews the followers of the partitions that the shard leads, and sends the controller the ISRs that result.

use std::time::Duration;

use crate::controller::Command;
use crate::env::Env;
use crate::env::wait::race;
use crate::metadata::BrokerState;
use crate::shard::Shard;
use crate::shard::replica::Replica;
use crate::types::{BrokerEpoch, BrokerId, Offset};

/// Also how late a write that waits for its followers may time out.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_CHANGES_PER_COMMAND: usize = 10_000;
/// Lets proposals gather, so that a broker's return is a few commits and not thousands.
const GATHER: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(100);

impl<E: Env> Shard<E> {
    /// Takes in a follower's report, if there is one: its broker's id and epoch, its start and its durable end.
    pub(super) fn review(&self, replica: &Replica, report: Option<(BrokerId, BrokerEpoch, Offset, Offset)>) {
        let is_live = |id, run| self.mailbox.image().standing(id) == Some((run, BrokerState::Live));
        let (now, max_lag) = (self.env.now(), self.config.cluster.replica_lag_max);
        let reviewed = replica.lead(|leadership| {
            let before = leadership.awaited_count();
            if let Some((follower, run, start, durable)) = report {
                leadership.report(follower, run, start, durable);
            }
            let has_proposed = leadership.review(replica.ends(leadership.epoch()), now, max_lag, is_live);
            (has_proposed, leadership.awaited_count() > before)
        });
        let Some((has_proposed, awaits_more)) = reviewed else { return };
        if has_proposed {
            self.replication.proposals.borrow_mut().insert(replica.log.id());
            self.replication.proposed.notify();
        }
        if awaits_more {
            // Its feed has to stop throttling it.
            replica.log.wake_all();
        }
    }

    pub(super) async fn check_followers(&self) {
        let leading = &self.replicas.leading;
        let interval = CHECK_INTERVAL.min(self.config.cluster.replica_lag_max / 4);
        while self.has_work(|| !leading.borrow().is_empty()).await {
            race(self.env.sleep(interval), async { _ = self.has_work(|| false).await }).await;
            let replicas = Vec::from_iter(leading.borrow().values().cloned());
            for some in replicas.chunks(64) {
                for replica in some {
                    self.review(replica, None);
                    replica.note_time(self.env.now());
                }
                self.env.yield_if_needed().await;
            }
        }
    }

    /// The reply says nothing that the metadata does not, so a proposal is sent until that has changed.
    pub(super) async fn propose_isrs(&self) {
        let proposals = &self.replication.proposals;
        let pending = |id| self.replicas.get(id)?.leading(|leadership| leadership.proposal(id))?;
        let propose = async {
            loop {
                self.replication.proposed.wait_until(|| !proposals.borrow().is_empty()).await;
                self.env.sleep(GATHER).await;
                proposals.borrow_mut().retain(|&id| pending(id).is_some());
                let changes: Vec<_> = proposals
                    .borrow()
                    .iter()
                    .filter_map(|&id| pending(id))
                    .take(MAX_CHANGES_PER_COMMAND)
                    .collect();
                if !changes.is_empty() {
                    let version = self.reconcile();
                    self.mailbox.call(Command::AlterIsr(changes)).await;
                    if self.reconcile() == version {
                        self.env.sleep(RETRY).await;
                    }
                }
            }
        };
        race(propose, async { _ = self.has_work(|| false).await }).await;
    }
}
