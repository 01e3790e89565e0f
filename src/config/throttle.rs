//! Which replicas of a topic the replication throttles apply to.

use super::kind::items;
use crate::types::BrokerId;

/// The value of `leader.replication.throttled.replicas` or of its twin for followers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThrottledReplicas {
    all: bool,
    /// Sorted.
    listed: Vec<(i32, BrokerId)>,
}

impl ThrottledReplicas {
    /// `value` has passed the setting's check.
    pub(crate) fn parse(value: &str) -> Self {
        let pair = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, BrokerId(broker.parse().ok()?)))
        };
        let mut listed: Vec<_> = items(value).filter_map(pair).collect();
        listed.sort_unstable();
        Self { all: value.trim() == "*", listed }
    }

    pub(crate) fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        self.all || self.listed.binary_search(&(partition, broker)).is_ok()
    }
}
