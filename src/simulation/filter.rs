//! How a client drops aborted records from what it has fetched, and the checks of what is then left.

use std::collections::{BTreeMap, BTreeSet};

use super::history::Fate;
use super::ledger::{Ledger, batches, for_each_record};
use crate::record::Header;
use crate::shard::inspect::{Contents, Offsets};
use crate::types::{BrokerId, Offset, ProducerId};

/// For the batches of one reply, in order.
pub(super) struct Filter {
    /// The aborted transactions that are yet to come, each with its first offset.
    ahead: Vec<(ProducerId, Offset)>,
    aborting: BTreeSet<ProducerId>,
}

/// `None` if compaction has emptied it.
pub(super) fn marker_commits(batch: &[u8]) -> Option<bool> {
    let mut commits = None;
    for_each_record(batch, |record| {
        commits = match record.key {
            Some([0, 0, 0, kind @ (0 | 1)]) => Some(*kind == 1),
            key => panic!("a marker has the key {key:?}"),
        };
    });
    commits
}

/// Whether it has records for an application, aborted or not.
fn has_data(header: &Header) -> bool {
    !header.is_control() && !header.is_empty()
}

impl Filter {
    pub(super) fn new(aborted: Vec<(ProducerId, Offset)>) -> Self {
        Self { ahead: aborted, aborting: BTreeSet::new() }
    }

    fn judge(&mut self, header: &Header, batch: &[u8]) -> Fate {
        let Some(producer) = header.producer_id() else { return Fate::Shown };
        let begun = self.ahead.extract_if(.., |&mut (_, first)| first < header.next_offset());
        self.aborting.extend(begun.map(|(producer, _)| producer));
        if header.is_control() && marker_commits(batch) == Some(false) {
            self.aborting.remove(&producer);
        }
        if header.is_transactional() && self.aborting.contains(&producer) {
            Fate::Hidden
        } else {
            Fate::Shown
        }
    }

    /// Checks a batch that a consumer has been given, and gives whether the consumer drops it.
    pub(super) fn check(&mut self, ledger: &Ledger, header: &Header, batch: &[u8]) -> bool {
        let (name, base, found) = (&ledger.name, header.base_offset(), self.judge(header, batch));
        if has_data(header) && !ledger.is_forfeit {
            let (stable, fate) = (ledger.highest_stable_offset(), ledger.history.fate(base));
            assert!(
                base < stable,
                "{name}: a consumer reads {base}, past an undecided transaction at {stable}"
            );
            assert!(
                found == fate,
                "{name}: the batch at {base} is {fate:?}, but for a consumer it is {found:?}"
            );
        }
        has_data(header) && found == Fate::Hidden
    }
}

/// A replica's last stable offset and its list of aborted transactions follow from its own batches. That holds after
/// an unclean election too.
pub(super) fn check_replica(ledger: &Ledger, broker: BrokerId, contents: &Contents) {
    let (name, Offsets { start, stable, watermark, .. }) = (&ledger.name, contents.offsets);
    let mut all = Vec::from_iter(contents.batches.iter().flat_map(|bytes| batches(bytes)));
    all.retain(|(header, _)| header.base_offset() < watermark);
    let (mut judged, mut has_cause) = (BTreeMap::new(), false);
    for (read, aborted) in &contents.replies {
        let mut filter = Filter::new(aborted.iter().map(|it| (it.producer, it.first)).collect());
        let read = read.iter().flat_map(|bytes| batches(bytes));
        judged.extend(read.map(|(header, batch)| (header.base_offset(), filter.judge(header, batch))));
    }
    for (place, &(header, _)) in all.iter().enumerate() {
        let (base, found) = (header.base_offset(), judged.get(&header.base_offset()));
        if !header.is_transactional() || !has_data(header) || header.next_offset() <= start {
            continue;
        }
        let marker = all[place..]
            .iter()
            .find(|(later, _)| later.is_control() && later.producer_id() == header.producer_id());
        let fate = match marker.and_then(|&(_, marker)| marker_commits(marker)) {
            Some(true) => Fate::Shown,
            Some(false) => Fate::Hidden,
            None => Fate::Undecided,
        };
        has_cause |= base == stable && fate == Fate::Undecided;
        assert!(
            found == Some(&fate) || header.next_offset() > stable,
            "{name}: the batch at {base} is {fate:?} on broker {broker}, but for a consumer it would be {found:?}"
        );
    }
    // The transaction may have begun before the start, or with a batch that was compacted before its marker was lost.
    let is_excused = stable <= start || ledger.is_compacted && ledger.is_forfeit;
    assert!(
        stable == watermark || has_cause || is_excused,
        "{name}: broker {broker} has {}, and no open transaction there",
        contents.offsets
    );
}
