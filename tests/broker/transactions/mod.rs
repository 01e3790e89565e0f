//! Transactions at the wire, in both protocols and at every version.

mod between_shards;
mod coordinator;
mod ending;
mod fencing;
mod moves;
mod offsets;
mod reading;
mod timeouts;

use crate::wire::{Partition, Server};

/// So that no test waits for what it does not test. A reference Kafka needs them too, and one test at a time:
/// it verifies writes in batches, and words every refusal for the request version of the first.
const SETTINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "offsets.topic.num.partitions=4",
    "transaction.state.log.num.partitions=4",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=100",
];

const NOTHING: [&str; 0] = [];

/// The partitions of a new topic. In corelog one is on each shard, so just one shares a coordinator's.
fn two_partitions(server: &Server) -> [Partition; 2] {
    let topic = server.topic(2, &[]);
    [0, 1].map(|index| topic.partition(index))
}
