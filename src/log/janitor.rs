//! Removes the files of deleted partitions, one at a time. What a crash leaves behind is found again by
//! `survey` at the next start.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::error::{Context, Error, Result};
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
        // Deleting can outrun the disk, so only a partition that has to be waited for stays in memory.
        self.queue.borrow_mut().push_back((id, in_memory.filter(|it| it.has_files_in_use())));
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
                let _tidying = partition.tidying.enter().await;
                partition.writing.emptied().await;
                partition.earlier_reads_done().await;
            }
            match self.remove_partition(id).await {
                Ok(()) | Err(Error::Stopping) => {}
                Err(error) => {
                    tracing::warn!("{error}: it belongs to a deleted topic, and the next start tries again")
                }
            }
        }
    }

    async fn remove_partition(&self, id: PartitionId) -> Result<()> {
        let (env, dir) = (&self.segments.env, self.segments.dir(id));
        let Some(names) = files::list(env, &dir).await? else { return Ok(()) };
        for name in &names {
            self.discard(id, name).await?;
        }
        env.remove_dir(&dir).await.at("remove", &dir)
    }
}
