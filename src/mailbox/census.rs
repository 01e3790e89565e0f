//! Lets shard 0 ask every shard where its partitions are and how large.
//!
//! Questions are numbered, and an answer serves all that were asked before it was begun. So nothing queues,
//! however many clients ask.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Mailbox;
use crate::types::PartitionId;

pub(crate) struct Holding {
    pub(crate) id: PartitionId,
    /// A place in `log.dirs`.
    pub(crate) directory: usize,
    pub(crate) size_bytes: u64,
}

/// The last question that it serves, and the shard's partitions.
type Answer = (u64, Arc<Vec<Holding>>);

pub(super) struct Census {
    asked: AtomicU64,
    /// By shard.
    answers: Mutex<Vec<Answer>>,
}

impl Census {
    pub(super) fn new(shards: usize) -> Self {
        Self { asked: 0.into(), answers: Mutex::new(vec![Answer::default(); shards]) }
    }

    fn answers(&self) -> MutexGuard<'_, Vec<Answer>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Mailbox {
    /// Every shard's partitions, as of some time after this call. It never completes if a shard has stopped.
    pub(crate) async fn take_census(&self) -> Vec<Arc<Vec<Holding>>> {
        assert_eq!(self.link.shard, 0, "answers ring only shard 0");
        let shared = &self.link.shared;
        let question = shared.census.asked.fetch_add(1, Ordering::AcqRel) + 1;
        shared.ring_all();
        let answered = || {
            let answers = shared.census.answers();
            answers.iter().map(|(serves, holdings)| (*serves >= question).then(|| holdings.clone())).collect()
        };
        self.rung.wait_for(answered).await
    }

    /// Answers each census with what `count` gives, for as long as it is polled.
    pub(crate) async fn answer_censuses(&self, count: impl AsyncFn() -> Vec<Holding>) {
        let (shared, mut served) = (&self.link.shared, 0);
        loop {
            let asked = || Some(shared.census.asked.load(Ordering::Acquire)).filter(|&asked| asked > served);
            served = self.rung.wait_for(asked).await;
            let answer = (served, Arc::new(count().await));
            shared.census.answers()[self.link.shard] = answer;
            shared.ring(0);
        }
    }
}
