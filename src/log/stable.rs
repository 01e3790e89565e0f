//! What a consumer is given that reads only committed transactions.

use std::rc::Rc;

use bytes::Bytes;

use super::error::{Error, Result};
use super::partition::{Partition, header};
use super::store::Store;
use crate::env::Env;
use crate::types::{Offset, ProducerId};

/// A consumer drops this producer's transactional batches from `first` to its next abort marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer: ProducerId,
    pub(crate) first: Offset,
}

impl Partition {
    /// The committed offset, or the start of the earliest transaction whose marker is not committed. It is never
    /// before the start offset, and moves only when one of those two does.
    pub(crate) fn stable_offset(&self) -> Offset {
        self.inner.borrow().state.stable()
    }

    /// As `readable_bytes`, up to the stable offset.
    pub(crate) fn stable_bytes(&self, offset: Offset) -> usize {
        self.bytes_in(offset..self.stable_offset())
    }

    /// As of the appended offset.
    pub(crate) fn has_open_transaction(&self) -> bool {
        self.inner.borrow().state.open().is_some_and(|open| open.earliest().is_some())
    }
}

impl<E: Env> Store<E> {
    /// As `read`, up to the stable offset, and with the aborted transactions among the batches.
    pub(crate) async fn read_stable(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Vec<Bytes>, Vec<Aborted>)> {
        loop {
            let edition = partition.inner.borrow().edition;
            let batches = self.read_up_to(partition, from, Partition::stable_offset, max_bytes).await?;
            let Some(last) = batches.iter().rfind(|batch| header(batch).is_transactional()) else {
                return Ok((batches, Vec::new()));
            };
            let aborts = Box::pin(self.aborts(partition, from..header(last).next_offset())).await;
            // Retention and compaction take entries away that these batches may need.
            if from < partition.start_offset() {
                return Err(Error::OutOfRange);
            }
            if edition == partition.inner.borrow().edition {
                let aborts = aborts.inspect_err(|error| self.log(error))?.into_iter();
                return Ok((
                    batches,
                    aborts.map(|it| Aborted { producer: it.producer, first: it.first }).collect(),
                ));
            }
        }
    }
}
