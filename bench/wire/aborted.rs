//! Which of a partition's fetched batches belong to aborted transactions, by the list that comes with them.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::batch::Batch;

pub(crate) struct Aborted {
    /// First offset and producer id, the next one last.
    upcoming: Vec<(i64, i64)>,
    /// The producers whose abort marker is still to come.
    under_way: HashSet<i64>,
}

impl Aborted {
    pub(super) fn new(mut upcoming: Vec<(i64, i64)>) -> Self {
        upcoming.sort_unstable_by_key(|&(first_offset, _)| Reverse(first_offset));
        Self { upcoming, under_way: HashSet::default() }
    }

    /// It must be shown every batch, in order.
    pub(crate) fn covers(&mut self, batch: &Batch) -> bool {
        while let Some((_, producer)) = self.upcoming.pop_if(|(first, _)| *first < batch.next_offset()) {
            self.under_way.insert(producer);
        }
        if batch.is_abort_marker() {
            return self.under_way.remove(&batch.producer_id());
        }
        batch.is_transactional() && self.under_way.contains(&batch.producer_id())
    }
}
