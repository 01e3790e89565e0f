//! Counts the partitions at risk. That takes only the metadata, so no shard has to go through its replicas.

use crate::config::BrokerConfig;
use crate::metadata::Image;

#[derive(Clone, Copy, Default)]
pub(crate) struct Partitions {
    /// Those with a replica on this broker.
    pub(crate) replicas: usize,
    /// Those that this broker leads. The next three are parts of these, so they add up over a cluster.
    pub(crate) led: usize,
    /// A replica is out of sync, other than one that a move is adding.
    pub(crate) under_replicated: usize,
    /// Fewer are in sync than `min.insync.replicas`, so writes with `acks=all` are refused.
    pub(crate) under_min_isr: usize,
    pub(crate) moving: usize,
    /// Those of the whole cluster that have no leader.
    pub(crate) offline: usize,
}

impl Partitions {
    pub(super) fn count(image: &Image, started: &BrokerConfig) -> Self {
        let (mut counts, config) = (Self::default(), image.config_in_force(started));
        for topic in image.topics() {
            let mut min_isr = None;
            for partition in &topic.partitions {
                counts.replicas += usize::from(partition.replica_on(config.node_id).is_some());
                counts.offline += usize::from(partition.leader_broker.is_none());
                if partition.leader_broker != Some(config.node_id) {
                    continue;
                }
                counts.led += 1;
                counts.moving += usize::from(partition.moving.is_some());
                let in_sync = partition.isr.len();
                if in_sync < partition.replicas.len() {
                    let adding = partition.moving.as_ref().map_or(0, |moving| moving.adding.len());
                    let min_isr = *min_isr
                        .get_or_insert_with(|| config.topic_config(&topic.overrides).min_insync_replicas);
                    counts.under_replicated += usize::from(in_sync + adding < partition.replicas.len());
                    counts.under_min_isr += usize::from(in_sync < partition.min_isr(min_isr));
                }
            }
        }
        counts
    }
}
