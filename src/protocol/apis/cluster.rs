//! The shapes of the requests that administer a cluster.

use super::{BOOL, INT8, INT32, PARTITIONS, UUID};
use crate::protocol::shape::Kind::{Array, Struct, Text};
use crate::protocol::shape::{Field, field};

pub(super) const ELECT_LEADERS: &[Field] = &[
    field(INT8).since(1), // election_type
    field(PARTITIONS),    // topic_partitions
    field(INT32),         // timeout_ms
];

pub(super) const ALTER_PARTITION_REASSIGNMENTS: &[Field] = &[
    field(INT32),         // timeout_ms
    field(BOOL).since(1), // allow_replication_factor_change
    field(Array(&Struct(&[field(Text), field(Array(&Struct(REASSIGNED_PARTITION)))]))),
];
const REASSIGNED_PARTITION: &[Field] = &[
    field(INT32),         // partition_index
    field(Array(&INT32)), // replicas
];

pub(super) const LIST_PARTITION_REASSIGNMENTS: &[Field] = &[
    field(INT32),      // timeout_ms
    field(PARTITIONS), // topics
];

pub(super) const ALTER_REPLICA_LOG_DIRS: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(PARTITIONS)]))), // dirs
];

pub(super) const DESCRIBE_QUORUM: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(Array(&Struct(&[field(INT32)])))]))), // topics
];

pub(super) const UNREGISTER_BROKER: &[Field] = &[
    field(INT32), // broker_id
];

pub(super) const REMOVE_RAFT_VOTER: &[Field] = &[
    field(Text),  // cluster_id
    field(INT32), // voter_id
    field(UUID),  // voter_directory_id
];
