//! Works out which replicas to move. A plan depends on the layout alone.
//!
//! A partition that is moving counts as where it is going, so a plan that is made again while it is carried
//! out is empty. Balance is by numbers of replicas and leaders, and not by their bytes or traffic.

mod level;
mod rebalance;
mod replace;
#[cfg(test)]
mod tests;

pub(crate) use rebalance::rebalance;
pub(crate) use replace::{drain, set_replication};

use crate::protocol::layout::{Broker, Layout, Partition, State, Target};
use crate::types::BrokerId;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan<'a> {
    /// In the order of the layout.
    pub(crate) changes: Vec<Change<'a>>,
    /// Partitions that should change, but have no leader to copy from. Each is with its topic's name.
    pub(crate) leaderless: Vec<(&'a str, &'a Partition)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Change<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: &'a Partition,
    pub(crate) target: Target,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Impossible {
    #[error("replication factor {factor} needs {factor} brokers that are up, and the cluster has {up}")]
    TooFewBrokers { factor: usize, up: usize },
    #[error(
        "topic {topic:?} has replication factor {factor}, and no other broker that is up can take partition \
         {index}: start a broker, or lower the factor with `corelog topic set-replication`"
    )]
    NowhereToGo { topic: String, index: i32, factor: usize },
    #[error("broker {0} has replicas and is not up: start it, or run `corelog broker drain {0}` first")]
    BrokerIsDown(BrokerId),
}

/// The brokers that can take replicas. Within this module, a broker is known by its place among them.
struct Hosts<'a> {
    brokers: Vec<&'a Broker>,
    /// By host: the place of the first host of its rack. Those without a rack share one.
    racks: Vec<usize>,
}

impl<'a> Hosts<'a> {
    fn new(layout: &'a Layout, except: Option<BrokerId>) -> Self {
        let up =
            layout.brokers.iter().filter(|broker| broker.state == State::Up && Some(broker.id) != except);
        let brokers = Vec::from_iter(up);
        let first_of_rack = |broker: &&Broker| brokers.iter().take_while(|b| b.rack != broker.rack).count();
        Self { racks: brokers.iter().map(first_of_rack).collect(), brokers }
    }

    fn len(&self) -> usize {
        self.brokers.len()
    }

    fn find(&self, id: BrokerId) -> Option<usize> {
        self.brokers.binary_search_by_key(&id, |broker| broker.id).ok()
    }

    /// How many of `holders` are in the rack of `host`.
    fn rack_mates(&self, holders: &[usize], host: usize) -> usize {
        holders.iter().filter(|&&holder| self.racks[holder] == self.racks[host]).count()
    }

    /// By host, how many replicas of these partitions it has.
    fn count<'p>(&self, partitions: impl IntoIterator<Item = &'p Partition>) -> Vec<usize> {
        let mut counts = vec![0; self.len()];
        let replicas = partitions.into_iter().flat_map(Partition::destination);
        replicas.filter_map(|(broker, _)| self.find(broker)).for_each(|host| counts[host] += 1);
        counts
    }
}
