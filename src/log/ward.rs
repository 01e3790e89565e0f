//! The segments in which a read has failed, what is known of their damage, and when each is seen to next.
//!
//! None of this is stored. After a restart a reader or the scrub finds the damage again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::files::SegmentName;
use super::index::Mark;
use super::store::Store;
use super::walk::Gap;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::types::{Offset, PartitionId};

/// A segment in which a read has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Suspect {
    pub(crate) id: PartitionId,
    pub(super) name: SegmentName,
}

#[derive(Default)]
pub(super) struct Case {
    /// In order.
    pub(super) gaps: Rc<[Gap]>,
    /// Whether there is no reason to think that `gaps` has changed.
    pub(super) is_current: bool,
    pub(super) attempts: u32,
    pub(super) due_at: Duration,
    /// The last thing that was logged of it.
    pub(super) said: String,
}

impl Case {
    pub(super) fn is_cleared(&self) -> bool {
        self.is_current && self.gaps.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Ward {
    pub(super) cases: RefCell<BTreeMap<Suspect, Case>>,
    admitted: Signal,
}

impl Ward {
    /// A read has failed at `position`.
    pub(super) fn admit(&self, suspect: Suspect, position: u64) {
        let mut cases = self.cases.borrow_mut();
        let case = cases.entry(suspect).or_default();
        case.is_current &= case.gaps.iter().any(|gap| gap.bytes.contains(&position));
        self.admitted.notify();
    }

    /// Has the segment read again before its next repair, if it is here.
    pub(super) fn doubt(&self, suspect: Suspect) {
        self.cases.borrow_mut().entry(suspect).and_modify(|case| case.is_current = false);
    }

    /// What is known of the segment no longer holds.
    pub(super) fn forget(&self, suspect: Suspect) {
        self.cases.borrow_mut().entry(suspect).and_modify(|case| *case = Case::default());
    }

    /// The last known gap that begins at `offset` or before.
    pub(super) fn gap_from(&self, suspect: Suspect, offset: Offset) -> Option<Gap> {
        self.cases.borrow().get(&suspect)?.gaps.iter().rfind(|gap| gap.offsets.start <= offset).cloned()
    }

    /// Where to scan from for `offset`: at `mark`, unless a gap is in the way.
    pub(super) fn way_to(&self, suspect: Suspect, mark: Mark, offset: Offset) -> Mark {
        match self.gap_from(suspect, offset) {
            Some(gap) if (mark.offset..=offset).contains(&gap.offsets.end) => {
                Mark { offset: gap.offsets.end, position: gap.bytes.end, ..mark }
            }
            _ => mark,
        }
    }

    pub(super) fn damaged_segments(&self) -> usize {
        self.cases.borrow().values().filter(|case| !case.gaps.is_empty()).count()
    }
}

impl<E: Env> Store<E> {
    /// For a segment whose topic is gone.
    pub(crate) fn dismiss(&self, suspect: Suspect) {
        self.ward.cases.borrow_mut().remove(&suspect);
    }

    /// Waits until a segment is due for `repair`.
    pub(crate) async fn next_suspect(&self) -> Suspect {
        let (Ward { cases, admitted }, env) = (&*self.ward, &self.segments.env);
        let first = || cases.borrow().iter().map(|(suspect, case)| (case.due_at, *suspect)).min();
        loop {
            let (due_at, suspect) = admitted.wait_for(first).await;
            if due_at <= env.now() {
                return suspect;
            }
            let count = cases.borrow().len();
            race(env.sleep_until(due_at), admitted.wait_until(|| cases.borrow().len() != count)).await;
        }
    }
}
