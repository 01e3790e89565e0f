//! The one table of the APIs served: their versions, and the shapes of their requests.

mod cluster;
mod groups;
mod security;
mod transactions;

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use super::shape::Kind::{Array, Fixed, Optional, Struct, Text};
use super::shape::{Field, Kind, field};

pub(super) struct Api {
    pub(super) key: ApiKey,
    pub(super) versions: RangeInclusive<i16>,
    /// Absent if the crate never decodes the request.
    pub(super) shape: Option<&'static [Field]>,
}

/// The busiest come first, because a look-up is a scan.
pub(super) static APIS: &[Api] = &[
    Api { key: ApiKey::Produce, versions: 3..=13, shape: None },
    Api { key: ApiKey::Fetch, versions: 4..=18, shape: Some(FETCH) },
    Api { key: ApiKey::OffsetCommit, versions: 2..=9, shape: Some(groups::OFFSET_COMMIT) },
    Api { key: ApiKey::EndTxn, versions: 0..=5, shape: Some(transactions::END_TXN) },
    Api {
        key: ApiKey::AddPartitionsToTxn,
        versions: 0..=5,
        shape: Some(transactions::ADD_PARTITIONS_TO_TXN),
    },
    Api { key: ApiKey::AddOffsetsToTxn, versions: 0..=4, shape: Some(transactions::ADD_OFFSETS_TO_TXN) },
    Api { key: ApiKey::TxnOffsetCommit, versions: 0..=5, shape: Some(transactions::TXN_OFFSET_COMMIT) },
    Api { key: ApiKey::ListOffsets, versions: 1..=10, shape: Some(LIST_OFFSETS) },
    Api { key: ApiKey::Metadata, versions: 0..=13, shape: Some(METADATA) },
    Api { key: ApiKey::ApiVersions, versions: 0..=4, shape: Some(API_VERSIONS) },
    Api { key: ApiKey::OffsetFetch, versions: 1..=9, shape: Some(groups::OFFSET_FETCH) },
    Api { key: ApiKey::FindCoordinator, versions: 0..=6, shape: Some(groups::FIND_COORDINATOR) },
    Api { key: ApiKey::JoinGroup, versions: 0..=9, shape: Some(groups::JOIN_GROUP) },
    Api { key: ApiKey::Heartbeat, versions: 0..=4, shape: Some(groups::HEARTBEAT) },
    Api { key: ApiKey::LeaveGroup, versions: 0..=5, shape: Some(groups::LEAVE_GROUP) },
    Api { key: ApiKey::SyncGroup, versions: 0..=5, shape: Some(groups::SYNC_GROUP) },
    Api { key: ApiKey::DescribeGroups, versions: 0..=6, shape: Some(groups::DESCRIBE_GROUPS) },
    Api { key: ApiKey::ListGroups, versions: 0..=5, shape: Some(groups::LIST_GROUPS) },
    Api { key: ApiKey::DeleteGroups, versions: 0..=2, shape: Some(groups::DELETE_GROUPS) },
    Api { key: ApiKey::OffsetDelete, versions: 0..=0, shape: Some(groups::OFFSET_DELETE) },
    Api {
        key: ApiKey::ConsumerGroupHeartbeat,
        versions: 0..=1,
        shape: Some(groups::CONSUMER_GROUP_HEARTBEAT),
    },
    Api { key: ApiKey::ConsumerGroupDescribe, versions: 0..=1, shape: Some(groups::CONSUMER_GROUP_DESCRIBE) },
    Api { key: ApiKey::CreateTopics, versions: 2..=7, shape: Some(CREATE_TOPICS) },
    Api { key: ApiKey::DeleteTopics, versions: 1..=6, shape: Some(DELETE_TOPICS) },
    Api { key: ApiKey::DeleteRecords, versions: 0..=2, shape: Some(DELETE_RECORDS) },
    Api { key: ApiKey::InitProducerId, versions: 0..=5, shape: Some(transactions::INIT_PRODUCER_ID) },
    Api { key: ApiKey::WriteTxnMarkers, versions: 1..=1, shape: Some(transactions::WRITE_TXN_MARKERS) },
    Api { key: ApiKey::DescribeProducers, versions: 0..=0, shape: Some(transactions::DESCRIBE_PRODUCERS) },
    Api {
        key: ApiKey::DescribeTransactions,
        versions: 0..=0,
        shape: Some(transactions::DESCRIBE_TRANSACTIONS),
    },
    Api { key: ApiKey::ListTransactions, versions: 0..=2, shape: Some(transactions::LIST_TRANSACTIONS) },
    Api { key: ApiKey::OffsetForLeaderEpoch, versions: 2..=4, shape: Some(OFFSET_FOR_LEADER_EPOCH) },
    Api { key: ApiKey::DescribeConfigs, versions: 1..=4, shape: Some(DESCRIBE_CONFIGS) },
    Api { key: ApiKey::AlterConfigs, versions: 0..=2, shape: Some(ALTER_CONFIGS) },
    Api { key: ApiKey::IncrementalAlterConfigs, versions: 0..=1, shape: Some(INCREMENTAL_ALTER_CONFIGS) },
    Api { key: ApiKey::DescribeLogDirs, versions: 1..=4, shape: Some(DESCRIBE_LOG_DIRS) },
    Api { key: ApiKey::CreatePartitions, versions: 0..=3, shape: Some(CREATE_PARTITIONS) },
    Api { key: ApiKey::DescribeCluster, versions: 0..=2, shape: Some(DESCRIBE_CLUSTER) },
    Api { key: ApiKey::DescribeTopicPartitions, versions: 0..=0, shape: Some(DESCRIBE_TOPIC_PARTITIONS) },
    Api { key: ApiKey::ElectLeaders, versions: 0..=2, shape: Some(cluster::ELECT_LEADERS) },
    Api {
        key: ApiKey::AlterPartitionReassignments,
        versions: 0..=1,
        shape: Some(cluster::ALTER_PARTITION_REASSIGNMENTS),
    },
    Api {
        key: ApiKey::ListPartitionReassignments,
        versions: 0..=0,
        shape: Some(cluster::LIST_PARTITION_REASSIGNMENTS),
    },
    Api { key: ApiKey::AlterReplicaLogDirs, versions: 1..=2, shape: Some(cluster::ALTER_REPLICA_LOG_DIRS) },
    Api { key: ApiKey::DescribeQuorum, versions: 0..=2, shape: Some(cluster::DESCRIBE_QUORUM) },
    Api { key: ApiKey::UnregisterBroker, versions: 0..=0, shape: Some(cluster::UNREGISTER_BROKER) },
    Api { key: ApiKey::SaslHandshake, versions: 0..=1, shape: Some(&[field(Text)]) },
    Api { key: ApiKey::SaslAuthenticate, versions: 0..=2, shape: Some(&[field(Kind::Bytes)]) },
    Api { key: ApiKey::RemoveRaftVoter, versions: 0..=0, shape: Some(cluster::REMOVE_RAFT_VOTER) },
    Api { key: ApiKey::DescribeAcls, versions: 1..=3, shape: Some(security::ACL) },
    Api { key: ApiKey::CreateAcls, versions: 1..=3, shape: Some(security::ACLS) },
    Api { key: ApiKey::DeleteAcls, versions: 1..=3, shape: Some(security::ACLS) },
    Api { key: ApiKey::DescribeClientQuotas, versions: 0..=1, shape: Some(security::DESCRIBE_QUOTAS) },
    Api { key: ApiKey::AlterClientQuotas, versions: 0..=1, shape: Some(security::ALTER_QUOTAS) },
    Api { key: ApiKey::DescribeUserScramCredentials, versions: 0..=0, shape: Some(security::DESCRIBE_USERS) },
    Api { key: ApiKey::AlterUserScramCredentials, versions: 0..=0, shape: Some(security::ALTER_USERS) },
];

impl Api {
    pub(super) fn find(key: i16) -> Option<&'static Api> {
        APIS.iter().find(|api| api.key as i16 == key)
    }

    /// Like Kafka, claims Produce from version 0: librdkafka up to 2.11 otherwise stops compressing.
    pub(super) fn advertised_min(&self) -> i16 {
        if self.key == ApiKey::Produce { 0 } else { *self.versions.start() }
    }
}

const BOOL: Kind = Fixed(1);
const INT8: Kind = Fixed(1);
const INT16: Kind = Fixed(2);
const INT32: Kind = Fixed(4);
const INT64: Kind = Fixed(8);
const UUID: Kind = Fixed(16);
/// Topic names, each with its partitions.
const PARTITIONS: Kind = Array(&Struct(&[field(Text), field(Array(&INT32))]));

const FETCH: &[Field] = &[
    field(INT32).until(14),                    // replica_id
    field(INT32),                              // max_wait_ms
    field(INT32),                              // min_bytes
    field(INT32),                              // max_bytes
    field(INT8),                               // isolation_level
    field(INT32).since(7),                     // session_id
    field(INT32).since(7),                     // session_epoch
    field(Array(&Struct(FETCH_TOPIC))),        // topics
    field(Array(&Struct(FORGOTTEN))).since(7), // forgotten_topics_data
    field(Text).since(11),                     // rack_id
    field(Text).since(12).tagged(0),           // cluster_id
    field(Struct(REPLICA_STATE)).since(15).tagged(1),
];
const FETCH_TOPIC: &[Field] = &[
    field(Text).until(12), // topic
    field(UUID).since(13), // topic_id
    field(Array(&Struct(FETCH_PARTITION))),
];
const FETCH_PARTITION: &[Field] = &[
    field(INT32),                     // partition
    field(INT32).since(9),            // current_leader_epoch
    field(INT64),                     // fetch_offset
    field(INT32).since(12),           // last_fetched_epoch
    field(INT64).since(5),            // log_start_offset
    field(INT32),                     // partition_max_bytes
    field(UUID).since(17).tagged(0),  // replica_directory_id
    field(INT64).since(18).tagged(1), // high_watermark
];
const FORGOTTEN: &[Field] = &[
    field(Text).until(12), // topic
    field(UUID).since(13), // topic_id
    field(Array(&INT32)),  // partitions
];
const REPLICA_STATE: &[Field] = &[
    field(INT32), // replica_id
    field(INT64), // replica_epoch
];

const LIST_OFFSETS: &[Field] = &[
    field(INT32),         // replica_id
    field(INT8).since(2), // isolation_level
    field(Array(&Struct(&[field(Text), field(Array(&Struct(LIST_OFFSETS_PARTITION)))]))),
    field(INT32).since(10), // timeout_ms
];
const LIST_OFFSETS_PARTITION: &[Field] = &[
    field(INT32),          // partition_index
    field(INT32).since(4), // current_leader_epoch
    field(INT64),          // timestamp
];

const METADATA: &[Field] = &[
    field(Array(&Struct(&[field(UUID).since(10), field(Text)]))), // topics
    field(BOOL).since(4),                                         // allow_auto_topic_creation
    field(BOOL).since(8).until(10),                               // include_cluster_authorized_operations
    field(BOOL).since(8),                                         // include_topic_authorized_operations
];

const API_VERSIONS: &[Field] = &[
    field(Text).since(3), // client_software_name
    field(Text).since(3), // client_software_version
];

const CREATE_TOPICS: &[Field] = &[
    field(Array(&Struct(CREATABLE_TOPIC))), // topics
    field(INT32),                           // timeout_ms
    field(BOOL),                            // validate_only
];
const CREATABLE_TOPIC: &[Field] = &[
    field(Text),                                                  // name
    field(INT32),                                                 // num_partitions
    field(INT16),                                                 // replication_factor
    field(Array(&Struct(&[field(INT32), field(Array(&INT32))]))), // assignments
    field(Array(&Struct(&[field(Text), field(Text)]))),           // configs
];

const DELETE_TOPICS: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(UUID)]))).since(6), // topics
    field(Array(&Text)).until(5),                                // topic_names
    field(INT32),                                                // timeout_ms
];

const DELETE_RECORDS: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(Array(&Struct(&[field(INT32), field(INT64)])))]))), // topics
    field(INT32),                                                                                // timeout_ms
];

const OFFSET_FOR_LEADER_EPOCH: &[Field] = &[
    field(INT32).since(3), // replica_id
    field(Array(&Struct(&[field(Text), field(Array(&Struct(EPOCH_PARTITION)))]))),
];
const EPOCH_PARTITION: &[Field] = &[
    field(INT32), // partition
    field(INT32), // current_leader_epoch
    field(INT32), // leader_epoch
];

const DESCRIBE_CONFIGS: &[Field] = &[
    field(Array(&Struct(CONFIG_RESOURCE))), // resources
    field(BOOL),                            // include_synonyms
    field(BOOL).since(3),                   // include_documentation
];
const CONFIG_RESOURCE: &[Field] = &[
    field(INT8),         // resource_type
    field(Text),         // resource_name
    field(Array(&Text)), // configuration_keys
];

const ALTER_CONFIGS: &[Field] = &[
    field(Array(&Struct(REPLACED_RESOURCE))), // resources
    field(BOOL),                              // validate_only
];
const REPLACED_RESOURCE: &[Field] = &[
    field(INT8),                                        // resource_type
    field(Text),                                        // resource_name
    field(Array(&Struct(&[field(Text), field(Text)]))), // configs
];

const INCREMENTAL_ALTER_CONFIGS: &[Field] = &[
    field(Array(&Struct(EDITED_RESOURCE))), // resources
    field(BOOL),                            // validate_only
];
const EDITED_RESOURCE: &[Field] = &[
    field(INT8),                                                     // resource_type
    field(Text),                                                     // resource_name
    field(Array(&Struct(&[field(Text), field(INT8), field(Text)]))), // configs
];

const DESCRIBE_LOG_DIRS: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(Array(&INT32))]))), // topics
];

const CREATE_PARTITIONS: &[Field] = &[
    field(Array(&Struct(GROWING_TOPIC))), // topics
    field(INT32),                         // timeout_ms
    field(BOOL),                          // validate_only
];
const GROWING_TOPIC: &[Field] = &[
    field(Text),                                    // name
    field(INT32),                                   // count
    field(Array(&Struct(&[field(Array(&INT32))]))), // assignments
];

const DESCRIBE_CLUSTER: &[Field] = &[
    field(BOOL),          // include_cluster_authorized_operations
    field(INT8).since(1), // endpoint_type
    field(BOOL).since(2), // include_fenced_brokers
];

const DESCRIBE_TOPIC_PARTITIONS: &[Field] = &[
    field(Array(&Struct(&[field(Text)]))),         // topics
    field(INT32),                                  // response_partition_limit
    field(Optional(&[field(Text), field(INT32)])), // cursor
];
