//! Removes the files of deleted partitions, one at a time. What a crash leaves behind is found again by
//! `survey` at the next start.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::files;
use super::partition::Partition;
use super::store::Store;
use crate::env::Env;
use crate::env::wait::Signal;
use crate::types::PartitionId;

#[derive(Default)]
pub(super) struct Janitor {
    queue: RefCell<VecDeque<(PartitionId, Option<Rc<Partition>>)>>,
    pub(super) signal: Signal,
}

impl Janitor {
    pub(super) fn add(&self, id: PartitionId, in_memory: Option<Rc<Partition>>) {
        self.queue.borrow_mut().push_back((id, in_memory));
        self.signal.notify();
    }
}

impl<E: Env> Store<E> {
    pub(super) async fn run_janitor(&self) {
        let next = || {
            if self.stopping.get() {
                Some(None)
            } else {
                self.janitor.queue.borrow_mut().pop_front().map(Some)
            }
        };
        while let Some((id, in_memory)) = self.janitor.signal.wait_for(next).await {
            if let Some(partition) = in_memory {
                partition.writing.emptied().await;
                partition.reading.emptied().await;
                for segment in &partition.inner.borrow().state.segments {
                    self.segments.close_file(id, segment.base);
                }
            }
            if let Err(error) = files::remove_dir(&self.segments.env, &self.segments.dir(id)).await {
                tracing::warn!("{error}: it belongs to a deleted topic, and the next start tries again");
            }
        }
    }
}
