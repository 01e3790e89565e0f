//! The committed metadata as far as this node knows it. It only moves forward.
//!
//! A voter also keeps its last entries, so that a broker which is no voter seldom needs the whole image.

use std::collections::VecDeque;
use std::sync::Mutex;

use borsh::{BorshDeserialize, BorshSerialize};
use tokio::sync::watch;

use super::node::lock;
use crate::metadata::{Image, Record};

const MAX_RECENT_BYTES: usize = 4 << 20;
/// What an entry counts for beside its records, since keeping or replaying even a tiny one has a cost.
const ENTRY_OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Committed {
    /// The number of log entries that `image` holds.
    pub(super) log_end: u64,
    pub(super) image: Image,
}

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(super) enum Update {
    /// Those after the asker's log end, up to this one.
    Records {
        log_end: u64,
        records: Vec<Record>,
    },
    Whole(Box<Committed>),
}

struct Entry {
    index: u64,
    size_bytes: usize,
    records: Vec<Record>,
}

#[derive(Default)]
struct Recent {
    /// Without gaps.
    entries: VecDeque<Entry>,
    size_bytes: usize,
    /// Of all entries since the process started.
    total_bytes: usize,
}

pub(super) struct Feed {
    committed: watch::Sender<Committed>,
    recent: Mutex<Recent>,
    max_recent_bytes: usize,
}

impl Feed {
    pub(super) fn new(has_observers: bool) -> Self {
        let max_recent_bytes = if has_observers { MAX_RECENT_BYTES } else { 0 };
        Self { committed: watch::Sender::default(), recent: Mutex::default(), max_recent_bytes }
    }

    pub(super) fn latest(&self) -> Committed {
        self.committed.borrow().clone()
    }

    pub(super) fn image(&self) -> Image {
        self.latest().image
    }

    pub(super) fn log_end(&self) -> u64 {
        self.committed.borrow().log_end
    }

    pub(super) fn applied_bytes(&self) -> usize {
        lock(&self.recent).total_bytes
    }

    pub(super) async fn wait_for(&self, holds: impl FnMut(&Committed) -> bool) -> Committed {
        self.committed.subscribe().wait_for(holds).await.expect("the sender is in self").clone()
    }

    pub(super) fn publish(&self, newer: Committed) {
        if newer.log_end > self.log_end() {
            self.committed.send_replace(newer);
        }
    }

    /// Notes a log entry that is about to be published.
    pub(super) fn remember(&self, index: u64, records: &[Record]) {
        let size_bytes = borsh::object_length(records).unwrap_or_default() + ENTRY_OVERHEAD_BYTES;
        let recent = &mut *lock(&self.recent);
        recent.total_bytes += size_bytes;
        let fits = size_bytes <= self.max_recent_bytes;
        if !fits || recent.entries.back().is_some_and(|last| last.index + 1 != index) {
            (recent.entries, recent.size_bytes) = Default::default();
        }
        if fits {
            recent.entries.push_back(Entry { index, size_bytes, records: records.to_vec() });
            recent.size_bytes += size_bytes;
        }
        while recent.size_bytes > self.max_recent_bytes {
            recent.size_bytes -= recent.entries.pop_front().map_or(0, |oldest| oldest.size_bytes);
        }
    }

    /// What takes a copy that ends at `from` to the latest.
    pub(super) fn update_from(&self, from: u64) -> Update {
        let (log_end, recent) = (self.log_end(), lock(&self.recent));
        let wanted = || recent.entries.iter().filter(|entry| (from..log_end).contains(&entry.index));
        if wanted().count() as u64 != log_end.saturating_sub(from) {
            return Update::Whole(Box::new(self.latest()));
        }
        Update::Records {
            log_end,
            records: wanted().flat_map(|entry| entry.records.iter().cloned()).collect(),
        }
    }

    /// Takes the answer to a request from this feed's log end.
    pub(super) fn take(&self, update: Update) -> anyhow::Result<()> {
        match update {
            Update::Whole(committed) => self.publish(*committed),
            Update::Records { log_end, records } => {
                let mut image = self.image();
                records.into_iter().try_for_each(|record| image.replay(record))?;
                self.publish(Committed { log_end, image });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(feed: &Feed, records: Vec<Record>) {
        let Committed { log_end, mut image } = feed.latest();
        feed.remember(log_end, &records);
        records.into_iter().for_each(|record| image.replay(record).unwrap());
        feed.publish(Committed { log_end: log_end + 1, image });
    }

    /// Tells whether it took the whole image.
    fn follow(copy: &Feed, source: &Feed) -> bool {
        let update = source.update_from(copy.log_end());
        let is_whole = matches!(update, Update::Whole(_));
        copy.take(update).unwrap();
        assert_eq!(borsh::to_vec(&copy.latest()).unwrap(), borsh::to_vec(&source.latest()).unwrap());
        is_whole
    }

    #[test]
    fn a_copy_gets_records_while_they_are_kept_and_otherwise_the_image() {
        let (source, near, far) = (Feed::new(true), Feed::new(false), Feed::new(false));
        let settings = [("k".to_owned(), "v".repeat(MAX_RECENT_BYTES / 3))].into();
        let large = Record::BrokerSettingsSet { broker: None, settings };
        for end in 1..=3 {
            commit(&source, Vec::new());
            commit(&source, vec![Record::ProducerIdsIssued { end }, large.clone()]);
            assert!(!follow(&near, &source));
        }
        assert!(follow(&far, &source));
        commit(&source, vec![large; 4]);
        assert!(follow(&near, &source));
    }

    #[test]
    fn a_source_that_is_behind_takes_nothing_back() {
        let (stale, copy) = (Feed::new(true), Feed::new(false));
        commit(&copy, vec![Record::ProducerIdsIssued { end: 5 }]);
        copy.take(stale.update_from(copy.log_end())).unwrap();
        copy.take(Update::Whole(Box::new(stale.latest()))).unwrap();
        assert_eq!((copy.log_end(), copy.image().next_producer_id()), (1, 5));
    }
}
