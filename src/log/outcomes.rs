//! What compaction has to know of transactions: which batches were aborted, and when a marker may go.

use std::collections::BTreeMap;
use std::ops::Range;

use super::error::Result;
use super::partition::Partition;
use super::store::Store;
use crate::env::Env;
use crate::record::Header;
use crate::types::{Offset, ProducerId};

/// The aborts of this many offsets are held at a time.
const WINDOW: i64 = 4096;

/// Tells the outcome of batches before the stable offset. It is quick if they come in order.
#[derive(Default)]
pub(super) struct Outcomes {
    window: Range<Offset>,
    /// The first offset of each aborted transaction, by its producer and its marker.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
}

impl Outcomes {
    pub(super) async fn is_aborted<E: Env>(
        &mut self,
        store: &Store<E>,
        partition: &Partition,
        batch: &Header,
    ) -> Result<bool> {
        let producer = batch.producer_id().filter(|_| batch.is_transactional() && !batch.is_empty());
        let (Some(producer), offset) = (producer, batch.base_offset()) else { return Ok(false) };
        if !self.window.contains(&offset) {
            let aborts = store.aborts(partition, offset..offset + WINDOW).await?;
            self.aborted = aborts.iter().map(|abort| ((abort.producer, abort.last), abort.first)).collect();
            self.window = offset..offset + WINDOW;
        }
        let next = self.aborted.range((producer, offset)..).next();
        Ok(next.is_some_and(|(&(owner, _), &first)| owner == producer && first <= offset))
    }
}

/// The rules for markers in one pass. The pass that leaves a marker without records writes a horizon into it,
/// and only a later one removes it. So whoever has read the records has time to find the marker.
pub(super) struct MarkerExpiry {
    pub(super) now_ms: i64,
    pub(super) delete_retention_ms: i64,
    /// Every replica has the markers before this, and the state says that they may be gone.
    pub(super) purged: Offset,
}

impl MarkerExpiry {
    /// The horizon that a marker without records should have, or `None` if it goes now.
    pub(super) fn horizon_ms(&self, marker: &Header) -> Option<i64> {
        let latest_ms = self.now_ms.saturating_add(self.delete_retention_ms);
        match marker.delete_horizon_ms() {
            Some(horizon_ms) if horizon_ms <= self.now_ms && marker.base_offset() < self.purged => None,
            Some(horizon_ms) => Some(horizon_ms.min(latest_ms)),
            None => Some(latest_ms),
        }
    }
}
