//! The shapes of the requests about groups.

use super::{BOOL, INT8, INT32, INT64, PARTITIONS, UUID};
use crate::protocol::shape::Kind::{self, Array, Bytes, Struct, Text};
use crate::protocol::shape::{Field, field};

/// Names, each with its bytes.
const BLOBS: Kind = Array(&Struct(&[field(Text), field(Bytes)]));

pub(super) const FIND_COORDINATOR: &[Field] = &[
    field(Text).until(3),         // key
    field(INT8).since(1),         // key_type
    field(Array(&Text)).since(4), // coordinator_keys
];

pub(super) const JOIN_GROUP: &[Field] = &[
    field(Text),           // group_id
    field(INT32),          // session_timeout_ms
    field(INT32).since(1), // rebalance_timeout_ms
    field(Text),           // member_id
    field(Text).since(5),  // group_instance_id
    field(Text),           // protocol_type
    field(BLOBS),          // protocols
    field(Text).since(8),  // reason
];

pub(super) const SYNC_GROUP: &[Field] = &[
    field(Text),          // group_id
    field(INT32),         // generation_id
    field(Text),          // member_id
    field(Text).since(3), // group_instance_id
    field(Text).since(5), // protocol_type
    field(Text).since(5), // protocol_name
    field(BLOBS),         // assignments
];

pub(super) const HEARTBEAT: &[Field] = &[
    field(Text),          // group_id
    field(INT32),         // generation_id
    field(Text),          // member_id
    field(Text).since(3), // group_instance_id
];

pub(super) const LEAVE_GROUP: &[Field] = &[
    field(Text),                                    // group_id
    field(Text).until(2),                           // member_id
    field(Array(&Struct(LEAVING_MEMBER))).since(3), // members
];
const LEAVING_MEMBER: &[Field] = &[
    field(Text),          // member_id
    field(Text),          // group_instance_id
    field(Text).since(5), // reason
];

pub(super) const OFFSET_COMMIT: &[Field] = &[
    field(Text),           // group_id
    field(INT32),          // generation_id_or_member_epoch
    field(Text),           // member_id
    field(Text).since(7),  // group_instance_id
    field(INT64).until(4), // retention_time_ms
    field(Array(&Struct(&[field(Text), field(Array(&Struct(COMMITTED_PARTITION)))]))),
];
const COMMITTED_PARTITION: &[Field] = &[
    field(INT32),          // partition_index
    field(INT64),          // committed_offset
    field(INT32).since(6), // committed_leader_epoch
    field(Text),           // committed_metadata
];

pub(super) const OFFSET_FETCH: &[Field] = &[
    field(Text).until(7),                          // group_id
    field(PARTITIONS).until(7),                    // topics
    field(Array(&Struct(FETCHED_GROUP))).since(8), // groups
    field(BOOL).since(7),                          // require_stable
];
const FETCHED_GROUP: &[Field] = &[
    field(Text),           // group_id
    field(Text).since(9),  // member_id
    field(INT32).since(9), // member_epoch
    field(PARTITIONS),     // topics
];

pub(super) const OFFSET_DELETE: &[Field] = &[
    field(Text),       // group_id
    field(PARTITIONS), // topics
];

pub(super) const LIST_GROUPS: &[Field] = &[
    field(Array(&Text)).since(4), // states_filter
    field(Array(&Text)).since(5), // types_filter
];

pub(super) const DESCRIBE_GROUPS: &[Field] = &[
    field(Array(&Text)),  // groups
    field(BOOL).since(3), // include_authorized_operations
];

pub(super) const DELETE_GROUPS: &[Field] = &[field(Array(&Text))];

pub(super) const CONSUMER_GROUP_HEARTBEAT: &[Field] = &[
    field(Text),          // group_id
    field(Text),          // member_id
    field(INT32),         // member_epoch
    field(Text),          // instance_id
    field(Text),          // rack_id
    field(INT32),         // rebalance_timeout_ms
    field(Array(&Text)),  // subscribed_topic_names
    field(Text).since(1), // subscribed_topic_regex
    field(Text),          // server_assignor
    field(Array(&Struct(&[field(UUID), field(Array(&INT32))]))),
];

pub(super) const CONSUMER_GROUP_DESCRIBE: &[Field] = &[
    field(Array(&Text)), // group_ids
    field(BOOL),         // include_authorized_operations
];
