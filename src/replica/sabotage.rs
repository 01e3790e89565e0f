//! Classic mistakes that a test can switch on for its thread, to show that the simulator catches them.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    /// A follower cuts its log to its high watermark, where it should compare leader epochs.
    TruncateToWatermark,
    /// A leader commits what only it has.
    AcknowledgeEarly,
    /// A coordinator sends markers once Prepare is appended, where it should wait until that is committed.
    MarkBeforePrepared,
    /// A leader appends an enlisted batch although a marker of its producer has come meanwhile.
    SkipRecheck,
    /// A cut takes a marker away, and leaves its transaction closed.
    CutLeavesClosed,
}

thread_local! {
    static ACTIVE: Cell<Option<Sabotage>> = const { Cell::new(None) };
}

pub(crate) fn set(sabotage: Option<Sabotage>) {
    ACTIVE.set(sabotage);
}

pub(crate) fn is(sabotage: Sabotage) -> bool {
    ACTIVE.get() == Some(sabotage)
}
