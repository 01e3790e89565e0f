//! The rules of replication, without I/O or a clock. `docs/replication.md` has the whole picture.

mod leader;
#[cfg(test)]
pub(crate) mod sabotage;
#[cfg(test)]
mod tests;
mod throttle;

pub(crate) use leader::{Ends, Leadership};
pub(crate) use throttle::{Bucket, Throttles};

use crate::types::{LeaderEpoch, Offset};

/// Whether a follower's log, which ends at `end` in `last_epoch`, has records that the leader's lacks.
/// `leaders` is the leader's newest epoch that is no later than that one, and where it ends.
pub(crate) fn diverges(
    (last_epoch, end): (Option<LeaderEpoch>, Offset),
    leaders: (Option<LeaderEpoch>, Offset),
) -> bool {
    #[cfg(test)]
    if sabotage::is(sabotage::Sabotage::TruncateToWatermark) {
        return end > leaders.1;
    }
    end > leaders.1 || leaders.0.is_some_and(|epoch| Some(epoch) != last_epoch)
}
