//! Fetches batches from another replica for a repair, and gives them to one.

use crate::env::Env;
use crate::metadata::{BrokerState, Replica};
use crate::protocol::courier::{Answer, Call, Loan};
use crate::shard::Shard;
use crate::types::{Offset, PartitionId};

impl<E: Env> Shard<E> {
    /// `None` if that replica gives no answer.
    pub(in crate::shard) async fn borrow_from(
        &self,
        to: Replica,
        id: PartitionId,
        from: Offset,
    ) -> Option<Loan> {
        self.mailbox.image().standing(to.0).filter(|&(_, state)| state == BrokerState::Live)?;
        let Answer::Lent(loan) = self.call(to, Call::Lend(id, from)).await? else { return None };
        loan
    }

    pub(super) async fn lend(&self, id: PartitionId, from: Offset) -> Option<Loan> {
        let replica = self.replicas.get(id)?;
        self.stores.of(&replica).lend(&replica.log, from).await.ok()
    }
}
