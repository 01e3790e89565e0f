//! The shapes of the requests about transactions.

use super::{BOOL, INT16, INT32, INT64, PARTITIONS};
use crate::protocol::shape::Kind::{Array, Struct, Text};
use crate::protocol::shape::{Field, field};

pub(super) const INIT_PRODUCER_ID: &[Field] = &[
    field(Text),           // transactional_id
    field(INT32),          // transaction_timeout_ms
    field(INT64).since(3), // producer_id
    field(INT16).since(3), // producer_epoch
];

pub(super) const ADD_PARTITIONS_TO_TXN: &[Field] = &[
    field(Array(&Struct(TRANSACTION))).since(4), // transactions
    field(Text).until(3),                        // transactional_id
    field(INT64).until(3),                       // producer_id
    field(INT16).until(3),                       // producer_epoch
    field(PARTITIONS).until(3),                  // topics
];
const TRANSACTION: &[Field] = &[
    field(Text),       // transactional_id
    field(INT64),      // producer_id
    field(INT16),      // producer_epoch
    field(BOOL),       // verify_only
    field(PARTITIONS), // topics
];

pub(super) const ADD_OFFSETS_TO_TXN: &[Field] = &[
    field(Text),  // transactional_id
    field(INT64), // producer_id
    field(INT16), // producer_epoch
    field(Text),  // group_id
];

pub(super) const END_TXN: &[Field] = &[
    field(Text),  // transactional_id
    field(INT64), // producer_id
    field(INT16), // producer_epoch
    field(BOOL),  // committed
];

pub(super) const WRITE_TXN_MARKERS: &[Field] = &[field(Array(&Struct(MARKER)))];
const MARKER: &[Field] = &[
    field(INT64),      // producer_id
    field(INT16),      // producer_epoch
    field(BOOL),       // transaction_result
    field(PARTITIONS), // topics
    field(INT32),      // coordinator_epoch
];

pub(super) const TXN_OFFSET_COMMIT: &[Field] = &[
    field(Text),           // transactional_id
    field(Text),           // group_id
    field(INT64),          // producer_id
    field(INT16),          // producer_epoch
    field(INT32).since(3), // generation_id
    field(Text).since(3),  // member_id
    field(Text).since(3),  // group_instance_id
    field(Array(&Struct(&[field(Text), field(Array(&Struct(COMMITTED_PARTITION)))]))),
];
const COMMITTED_PARTITION: &[Field] = &[
    field(INT32),          // partition_index
    field(INT64),          // committed_offset
    field(INT32).since(2), // committed_leader_epoch
    field(Text),           // committed_metadata
];

pub(super) const DESCRIBE_PRODUCERS: &[Field] = &[field(PARTITIONS)];

pub(super) const DESCRIBE_TRANSACTIONS: &[Field] = &[field(Array(&Text))];

pub(super) const LIST_TRANSACTIONS: &[Field] = &[
    field(Array(&Text)),   // state_filters
    field(Array(&INT64)),  // producer_id_filters
    field(INT64).since(1), // duration_filter
    field(Text).since(2),  // transactional_id_pattern
];
