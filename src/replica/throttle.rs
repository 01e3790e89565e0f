//! Which copies are throttled, to what rate, and the budget that they share.

use std::time::Duration;

use crate::config::{BrokerConfig, ThrottledReplicas};
use crate::metadata::Partition;
use crate::types::BrokerId;

/// How much unused time may be made up for, since no sleep ends exactly on time.
const BURST: Duration = Duration::from_millis(100);
/// A throttled copy goes in steps of about this long.
const STEP: Duration = Duration::from_millis(50);

/// One partition's throttles. They apply to followers that are not in sync.
#[derive(Default)]
pub(crate) struct Throttles {
    /// The brokers that the topic's two lists name for this partition.
    leaders: Vec<BrokerId>,
    followers: Vec<BrokerId>,
    /// The brokers that a move is adding, each with the move's rate.
    added: Vec<(BrokerId, u64)>,
}

impl Throttles {
    /// `None` if nothing is throttled.
    pub(crate) fn of(index: i32, assigned: &Partition, lists: &[ThrottledReplicas; 2]) -> Option<Self> {
        let [leaders, followers] = lists
            .each_ref()
            .map(|list| Vec::from_iter(assigned.brokers().filter(|&id| list.contains(index, id))));
        let moving = assigned.moving.iter().filter_map(|it| Some((&it.adding, it.bytes_per_second?)));
        let added =
            Vec::from_iter(moving.flat_map(|(adding, rate)| adding.iter().map(move |&id| (id, rate))));
        (leaders.len() + followers.len() + added.len() > 0).then_some(Self { leaders, followers, added })
    }

    /// The bytes a second at which this broker, as leader, sends to `follower`.
    pub(crate) fn sending_rate(&self, config: &BrokerConfig, follower: BrokerId) -> Option<u64> {
        let set = config.leader_throttle.filter(|_| self.leaders.contains(&config.node_id));
        set.into_iter().chain(self.move_rate(follower)).min()
    }

    /// The bytes a second at which this broker, as follower, receives.
    pub(crate) fn receiving_rate(&self, config: &BrokerConfig) -> Option<u64> {
        let set = config.follower_throttle.filter(|_| self.followers.contains(&config.node_id));
        set.into_iter().chain(self.move_rate(config.node_id)).min()
    }

    /// Whether `follower` may have a receiving rate.
    pub(crate) fn is_metered(&self, follower: BrokerId) -> bool {
        self.followers.contains(&follower) || self.move_rate(follower).is_some()
    }

    fn move_rate(&self, follower: BrokerId) -> Option<u64> {
        self.added.iter().find(|(id, _)| *id == follower).map(|&(_, rate)| rate)
    }
}

/// A process's budget in one direction. It holds a debt in bytes, so a new rate applies to it at once.
#[derive(Default)]
pub(crate) struct Bucket {
    debt_bytes: f64,
    at: Duration,
}

impl Bucket {
    /// How long until the debt is paid.
    pub(crate) fn delay(&mut self, bytes_per_second: u64, now: Duration) -> Duration {
        let rate = bytes_per_second.max(1) as f64;
        let paid_bytes = rate * now.saturating_sub(self.at).as_secs_f64();
        self.debt_bytes = (self.debt_bytes - paid_bytes).max(-rate * BURST.as_secs_f64());
        self.at = self.at.max(now);
        Duration::from_secs_f64(self.debt_bytes.max(0.0) / rate)
    }

    pub(crate) fn charge(&mut self, bytes: usize, bytes_per_second: u64, now: Duration) {
        self.delay(bytes_per_second, now);
        self.debt_bytes += bytes as f64;
    }

    /// How much to copy at a time.
    pub(crate) fn step_bytes(bytes_per_second: Option<u64>) -> usize {
        bytes_per_second.map_or(usize::MAX, |rate| (rate as f64 * STEP.as_secs_f64()) as usize)
    }
}
