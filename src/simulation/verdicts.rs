//! Every transaction that a client has begun, and how it ended. All who learn of that must learn the same.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use crate::metadata::Replica;
use crate::types::ProducerId;

/// Counts a seed's transactions. It is also the offset that the transaction commits for its group.
pub(super) type Number = usize;

/// What a coordinator has stored of a producer's transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Idle,
    Ongoing,
    Prepared { commit: bool },
}

#[derive(Default)]
pub(super) struct Verdicts {
    /// A coordinator may have lost committed state, so no transaction need be whole or ever end.
    pub(super) is_forfeit: Cell<bool>,
    /// As committed.
    pub(super) stages: RefCell<BTreeMap<ProducerId, Stage>>,
    transactions: RefCell<Vec<Transaction>>,
}

#[derive(Default)]
struct Transaction {
    id: &'static str,
    is_v2: bool,
    /// Its client has asked for that.
    may_commit: bool,
    /// Whether it is committed, and who was the first to say.
    verdict: Option<(bool, &'static str)>,
    /// The version of the agreed metadata when its offsets were acknowledged.
    offsets_at: Option<u64>,
    /// The leaders that have ended its records.
    markers: BTreeSet<Replica>,
}

impl Verdicts {
    pub(super) fn begin(&self, id: &'static str, is_v2: bool) -> Number {
        let all = &mut *self.transactions.borrow_mut();
        all.push(Transaction { id, is_v2, ..Transaction::default() });
        all.len() - 1
    }

    pub(super) fn allow_commit(&self, number: Number) {
        self.transactions.borrow_mut()[number].may_commit = true;
    }

    pub(super) fn note_offsets(&self, number: Number, image_version: u64) {
        self.transactions.borrow_mut()[number].offsets_at = Some(image_version);
    }

    pub(super) fn note_marker(&self, number: Number, leader: Replica) {
        self.transactions.borrow_mut()[number].markers.insert(leader);
    }

    /// Takes note that `witness` says how the transaction has ended.
    pub(super) fn witness(&self, witness: &'static str, number: Number, commit: bool) {
        if self.is_forfeit.get() {
            return;
        }
        let transaction = &mut self.transactions.borrow_mut()[number];
        assert!(
            transaction.may_commit || !commit,
            "{witness} says that transaction {number} is committed, which its client has not asked for"
        );
        let (before, first) = *transaction.verdict.get_or_insert((commit, witness));
        let [then, now] = [before, commit].map(|commit| if commit { "committed" } else { "aborted" });
        assert!(before == commit, "transaction {number} is torn: {then} by {first}, and {now} by {witness}");
    }

    /// `id` has a new epoch, so it is too late to ask for the commit of an earlier transaction.
    pub(super) fn fence(&self, id: &str) {
        for transaction in
            self.transactions.borrow_mut().iter_mut().filter(|it| it.id == id && !it.may_commit)
        {
            transaction.verdict.get_or_insert((false, "InitProducerId"));
        }
    }

    /// The last transaction of `id` that is known to have committed offsets, with its `offsets_at`.
    pub(super) fn last_offsets(&self, id: &str) -> Option<(Number, u64)> {
        let all = self.transactions.borrow();
        let mut committed =
            all.iter().enumerate().filter(|(_, it)| it.id == id && matches!(it.verdict, Some((true, _))));
        committed
            .rfind(|(_, it)| it.offsets_at.is_some())
            .and_then(|(number, it)| Some((number, it.offsets_at?)))
    }

    pub(super) fn stage(&self, producer: ProducerId) -> Stage {
        self.stages.borrow().get(&producer).copied().unwrap_or(Stage::Idle)
    }

    /// Names what is notable about each transaction that has ended in a log.
    pub(super) fn tally(&self, mut count: impl FnMut(&'static str)) {
        for transaction in self.transactions.borrow().iter().filter(|it| !it.markers.is_empty()) {
            let Some((commit, _)) = transaction.verdict else { continue };
            let brokers = BTreeSet::from_iter(transaction.markers.iter().map(|&(broker, _)| broker)).len();
            let traits = [
                (!transaction.is_v2, ["aborts in the old protocol", "commits in the old protocol"]),
                (transaction.is_v2, ["aborts in the new protocol", "commits in the new protocol"]),
                (brokers > 1, ["aborts across brokers", "commits across brokers"]),
                (brokers < transaction.markers.len(), ["aborts across shards", "commits across shards"]),
                (transaction.offsets_at.is_some(), ["aborts with offsets", "commits with offsets"]),
            ];
            traits.iter().filter(|(has, _)| *has).for_each(|(_, names)| count(names[usize::from(commit)]));
        }
    }
}
