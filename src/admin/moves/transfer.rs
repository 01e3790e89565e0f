//! One partition's move, and how far some moves have come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Throttle;
use crate::client::{Sizes, TopicPartition};
use crate::protocol::layout::{Layout, Replica, Target};
use crate::types::BrokerId;

pub(crate) struct Transfer {
    pub(crate) partition: TopicPartition,
    pub(crate) from: Vec<Replica>,
    pub(crate) to: Target,
    pub(crate) throttle: Throttle,
    /// If the same move is under way, the throttle that it has.
    pub(crate) under_way: Option<Throttle>,
    /// The leader's, when it was last measured.
    pub(crate) size_bytes: u64,
    /// The brokers that get a replica, each with the bytes that it has.
    pub(crate) copies: Vec<(BrokerId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Moving,
    /// Or the topic was deleted.
    Arrived,
    /// The partition is, or is going, somewhere else.
    Diverted,
}

impl Transfer {
    pub(crate) fn origin(&self) -> Target {
        self.from.iter().map(|&(broker, shard)| (broker, Some(shard))).collect()
    }

    /// With the shards of the replicas that stay.
    pub(crate) fn destination(&self) -> Target {
        let present = |broker: BrokerId| self.from.iter().find(|old| old.0 == broker).map(|old| old.1);
        self.to.iter().map(|&(broker, shard)| (broker, shard.or(present(broker)))).collect()
    }

    /// Once the move has been ordered.
    pub(crate) fn stage(&self, layout: &Layout) -> Stage {
        let Some(partition) = layout.partition(&self.partition.topic, self.partition.index) else {
            return Stage::Arrived;
        };
        match partition.moving {
            _ if !partition.destination().map(|now| now.0).eq(self.to.iter().map(|to| to.0)) => {
                Stage::Diverted
            }
            Some(_) => Stage::Moving,
            None => Stage::Arrived,
        }
    }

    pub(crate) fn leader(&self, layout: &Layout) -> Option<BrokerId> {
        layout.partition(&self.partition.topic, self.partition.index)?.leader
    }

    /// What `sizes` lacks stays as it was.
    pub(crate) fn measure(&mut self, layout: &Layout, sizes: &Sizes) {
        let size_on = |broker| sizes.get(broker, &self.partition.topic, self.partition.index);
        self.size_bytes = self.leader(layout).and_then(size_on).unwrap_or(self.size_bytes);
        for (broker, copied_bytes) in &mut self.copies {
            *copied_bytes = size_on(*broker).unwrap_or(*copied_bytes).min(self.size_bytes);
        }
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.size_bytes * self.copies.len() as u64
    }

    pub(crate) fn bytes_left(&self) -> u64 {
        self.copies.iter().map(|(_, copied_bytes)| self.size_bytes - copied_bytes).sum()
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub(crate) moves: usize,
    pub(crate) ended: usize,
    pub(crate) total_bytes: u64,
    pub(crate) left_bytes: u64,
    /// How long the throttles make the busiest broker take over what is left.
    pub(crate) least_time: Duration,
    /// The brokers that a move needs, and that are not up.
    pub(crate) missing: BTreeSet<BrokerId>,
}

impl Tally {
    /// Of moves that have been ordered.
    pub(crate) fn of(transfers: &[Transfer], layout: &Layout) -> Tally {
        Tally::count(transfers, layout, |transfer| transfer.stage(layout) == Stage::Moving)
    }

    pub(crate) fn planned(transfers: &[Transfer], layout: &Layout) -> Tally {
        Tally::count(transfers, layout, |_| true)
    }

    pub(crate) fn least_seconds(&self) -> u64 {
        self.least_time.as_secs_f64().ceil() as u64
    }

    fn count(transfers: &[Transfer], layout: &Layout, is_open: impl Fn(&Transfer) -> bool) -> Tally {
        let mut tally = Tally { moves: transfers.len(), ..Tally::default() };
        let (mut seconds_in, mut seconds_out) = (BTreeMap::new(), BTreeMap::new());
        for transfer in transfers {
            tally.total_bytes += transfer.total_bytes();
            if !is_open(transfer) {
                tally.ended += 1;
                continue;
            }
            tally.left_bytes += transfer.bytes_left();
            let leader = transfer.leader(layout);
            let sources = transfer.from.iter().map(|replica| replica.0).filter(|_| leader.is_none());
            // A move does not end while it would leave too few replicas in sync.
            let targets = transfer.to.iter().map(|replica| replica.0);
            let now = layout.partition(&transfer.partition.topic, transfer.partition.index);
            let up = targets.clone().filter(|&broker| layout.is_up(broker)).count();
            let is_short = now.is_some_and(|now| up < now.min_isr as usize);
            let needed =
                transfer.copies.iter().map(|copy| copy.0).chain(sources).chain(targets.filter(|_| is_short));
            tally.missing.extend(needed.filter(|&broker| !layout.is_up(broker)));
            for &(broker, copied_bytes) in &transfer.copies {
                let left_bytes = (transfer.size_bytes - copied_bytes) as f64;
                let seconds = transfer.throttle.0.map_or(0.0, |rate| left_bytes / rate.max(1) as f64);
                *seconds_in.entry(broker).or_insert(0.0) += seconds;
                *seconds_out.entry(leader).or_insert(0.0) += seconds;
            }
        }
        let seconds = seconds_in.into_values().chain(seconds_out.into_values()).fold(0.0, f64::max);
        Tally { least_time: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX), ..tally }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::layout::{Broker, Move, Partition, State, Topic};
    use crate::types::ShardIndex;

    #[test]
    fn the_busiest_broker_sets_the_time_and_one_that_is_down_is_named() {
        let ids = [1, 2, 3].map(BrokerId);
        let replicas = ids.map(|id| (id, ShardIndex(0)));
        let moving = Move { adding: ids[1..].into(), removing: Vec::new(), bytes_per_second: Some(100) };
        let partition = Partition {
            index: 0,
            replicas: replicas.into(),
            leader: Some(ids[0]),
            isr: ids[..1].into(),
            eligible: Vec::new(),
            min_isr: 1,
            moving: Some(moving),
        };
        let mut layout = Layout {
            brokers: ids.map(|id| Broker { id, rack: None, shards: 1, state: State::Up }).into(),
            topics: vec![Topic { name: "a".into(), partitions: vec![partition] }],
        };
        layout.brokers[2].state = State::Down;
        let mut transfers = [Transfer {
            partition: TopicPartition::new("a", 0),
            from: replicas[..1].into(),
            to: ids.map(|id| (id, None)).into(),
            throttle: Throttle(Some(100)),
            under_way: None,
            size_bytes: 0,
            copies: vec![(ids[1], 0), (ids[2], 0)],
        }];
        let mut sizes = Sizes::default();
        sizes.set(ids[0], "a", 0, 1000);
        sizes.set(ids[1], "a", 0, 400);
        transfers[0].measure(&layout, &sizes);
        let expected = Tally {
            moves: 1,
            ended: 0,
            total_bytes: 2000,
            left_bytes: 1600,
            least_time: Duration::from_secs(16),
            missing: [ids[2]].into(),
        };
        assert_eq!(Tally::of(&transfers, &layout), expected);

        layout.topics[0].partitions[0].moving = None;
        assert_eq!(
            Tally::of(&transfers, &layout),
            Tally { moves: 1, ended: 1, total_bytes: 2000, ..Tally::default() }
        );
        layout.topics[0].partitions[0].replicas.truncate(1);
        assert_eq!(transfers[0].stage(&layout), Stage::Diverted);
    }
}
