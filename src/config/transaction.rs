//! The settings of transactions and of the topic that stores their state.

use super::given::Given;

#[derive(Clone, Debug)]
pub(crate) struct TransactionConfig {
    pub(crate) max_timeout_ms: i32,
    pub(crate) id_expiration_ms: i64,
    /// Whether a write in the original protocol is checked with the coordinator.
    pub(crate) verify_partitions: bool,
    pub(crate) topic_partitions: i32,
    /// None leaves it to the size of the cluster.
    pub(crate) topic_replication_factor: Option<i16>,
    pub(crate) topic_min_isr: i32,
    pub(crate) topic_segment_bytes: u64,
}

impl TransactionConfig {
    pub(super) fn read(given: &Given) -> Self {
        Self {
            max_timeout_ms: given.parsed("transaction.max.timeout.ms"),
            id_expiration_ms: given.parsed("transactional.id.expiration.ms"),
            verify_partitions: given.parsed("transaction.partition.verification.enable"),
            topic_partitions: given.parsed("transaction.state.log.num.partitions"),
            topic_replication_factor: given.text("transaction.state.log.replication.factor").parse().ok(),
            topic_min_isr: given.parsed("transaction.state.log.min.isr"),
            topic_segment_bytes: given.parsed("transaction.state.log.segment.bytes"),
        }
    }
}
