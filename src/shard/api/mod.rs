//! The requests, one to a file, and the dispatch to all but Produce and OffsetCommit, which `connection` pipelines.

mod admin;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
pub(super) mod explain;
mod fetch;
mod groups;
mod init_producer_id;
pub(super) mod layout;
mod list_offsets;
mod list_partition_reassignments;
mod metadata;
mod offset_for_leader_epoch;
pub(super) mod produce;
mod remove_raft_voter;
mod txn;
mod unregister_broker;
mod write_txn_markers;

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;

use super::Shard;
use super::input::SMALL_BYTES;
use super::link::{Link, Use};
use crate::env::Env;
use crate::protocol::{self, Malformed, Output, Request};
use admin::Admin;
pub(super) use admin::ProducerIds;
pub(super) use describe_log_dirs::holdings;
pub(super) use groups::offset_commit;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    request: Request<'_>,
) -> Result<Output, Malformed> {
    if request.api == ApiKey::Fetch {
        return fetch::handle(shard, link, request).await;
    }
    let _turn = if is_heavy(&request) { Some(shard.heavy_requests.enter().await) } else { None };
    let mut output = Output::default();
    // Boxed, or every connection would carry room for the largest of these futures.
    output.push(Box::pin(handle_rare(shard, link, request)).await?.freeze());
    Ok(output)
}

/// Whether the request may hold much more memory than its frame while it waits for the controller or the disk.
fn is_heavy(request: &Request<'_>) -> bool {
    use ApiKey::*;
    match request.api {
        AlterConfigs | CreatePartitions | CreateTopics | DeleteTopics | IncrementalAlterConfigs => true,
        AlterPartitionReassignments | DescribeProducers | ElectLeaders => true,
        WriteTxnMarkers => request.body.len() > SMALL_BYTES,
        DeleteRecords | ListOffsets | Metadata | OffsetForLeaderEpoch => request.body.len() > SMALL_BYTES,
        _ => false,
    }
}

/// Counts the memory of a request that stays decoded while it waits for the disk.
fn hold_decoded(link: &Link, request: &Request<'_>) {
    /// One byte of a request can be an element of a list, which takes this much with its part of the reply.
    const DECODED_BYTES_PER_BYTE: usize = 128;
    link.hold(Use::Work, request.body.len().min(protocol::MAX_ELEMENTS) * DECODED_BYTES_PER_BYTE);
}

async fn handle_rare<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    request: Request<'_>,
) -> Result<BytesMut, Malformed> {
    let version = request.version;
    let admin = &Admin {
        config: &shard.config_in_force(),
        cluster_id: &shard.cluster_id,
        listener: &link.listener,
        mailbox: &shard.mailbox,
        producer_ids: &shard.producer_ids,
    };
    macro_rules! reply {
        ($response:expr) => {
            protocol::encode_response(request.correlation_id, version, &$response)
        };
    }
    match request.api {
        ApiKey::AlterConfigs => reply!(alter_configs::handle(admin, request.decode()?).await),
        ApiKey::AlterReplicaLogDirs => reply!(alter_replica_log_dirs::handle(shard, request.decode()?)),
        ApiKey::ApiVersions => protocol::api_versions(&request),
        ApiKey::CreatePartitions => {
            reply!(create_partitions::handle(admin, request.decode()?, version).await)
        }
        ApiKey::CreateTopics => reply!(create_topics::handle(admin, request.decode()?, version).await),
        ApiKey::DeleteRecords => reply!(delete_records::handle(shard, request.decode()?).await),
        ApiKey::DeleteTopics => reply!(delete_topics::handle(admin, request.decode()?, version).await),
        ApiKey::DescribeCluster => reply!(describe_cluster::handle(admin, request.decode()?, version)),
        ApiKey::DescribeConfigs => reply!(describe_configs::handle(admin, request.decode()?, version)),
        ApiKey::DescribeLogDirs => reply!(describe_log_dirs::handle(shard, link, request.decode()?).await),
        ApiKey::DescribeProducers => reply!(describe_producers::handle(shard, request.decode()?).await),
        ApiKey::DescribeTopicPartitions => {
            reply!(describe_topic_partitions::handle(admin, request.decode()?, version))
        }
        ApiKey::IncrementalAlterConfigs => {
            reply!(alter_configs::handle_incremental(admin, request.decode()?).await)
        }
        ApiKey::ListOffsets => reply!(list_offsets::handle(shard, request.decode()?, version).await),
        ApiKey::Metadata => reply!(metadata::handle(admin, request.decode()?, version).await),
        ApiKey::OffsetForLeaderEpoch => {
            reply!(offset_for_leader_epoch::handle(shard, request.decode()?).await)
        }
        ApiKey::ElectLeaders => reply!(elect_leaders::handle(admin, request.decode()?, version).await),
        ApiKey::AlterPartitionReassignments => {
            reply!(alter_partition_reassignments::handle(admin, request.decode()?, version).await)
        }
        ApiKey::ListPartitionReassignments => {
            reply!(list_partition_reassignments::handle(admin, request.decode()?, version))
        }
        ApiKey::DescribeQuorum => reply!(describe_quorum::handle(admin, request.decode()?, version).await),
        ApiKey::UnregisterBroker => {
            reply!(unregister_broker::handle(admin, request.decode()?, version).await)
        }
        ApiKey::RemoveRaftVoter => reply!(remove_raft_voter::handle(admin, request.decode()?, version).await),
        ApiKey::WriteTxnMarkers => reply!(write_txn_markers::handle(shard, request.decode()?).await),
        ApiKey::AddOffsetsToTxn
        | ApiKey::AddPartitionsToTxn
        | ApiKey::DescribeTransactions
        | ApiKey::EndTxn
        | ApiKey::InitProducerId
        | ApiKey::ListTransactions => txn::handle(shard, link, admin, request).await,
        _ => groups::handle(shard, link, admin, request).await,
    }
}
