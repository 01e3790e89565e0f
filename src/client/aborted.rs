//! Which of a partition's fetched batches belong to aborted transactions, by the list that comes with them.

use std::cmp::Reverse;
use std::collections::HashSet;

use kafka_protocol::messages::fetch_response::AbortedTransaction;

use crate::record::{Header, Marker};

pub(crate) struct Aborted {
    /// The next one last.
    upcoming: Vec<AbortedTransaction>,
    /// The producers whose abort marker is still to come.
    under_way: HashSet<i64>,
}

impl Aborted {
    pub(super) fn new(mut upcoming: Vec<AbortedTransaction>) -> Self {
        upcoming.sort_unstable_by_key(|aborted| Reverse(aborted.first_offset));
        Self { upcoming, under_way: HashSet::new() }
    }

    /// It must be shown every batch, in order.
    pub(crate) fn covers(&mut self, header: &Header, batch: &[u8]) -> bool {
        while let Some(begun) = self.upcoming.pop_if(|next| next.first_offset < header.next_offset().0) {
            self.under_way.insert(begun.producer_id.0);
        }
        let Some(producer) = header.producer_id() else { return false };
        if Marker::parse(batch).is_some_and(|marker| !marker.commit) {
            return self.under_way.remove(&producer.0);
        }
        header.is_transactional() && self.under_way.contains(&producer.0)
    }
}
