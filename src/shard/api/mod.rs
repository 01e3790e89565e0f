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
mod mutations;
mod offset_for_leader_epoch;
pub(super) mod produce;
mod remove_raft_voter;
mod security;
mod txn;
mod unregister_broker;
mod write_txn_markers;

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;

use super::Shard;
use super::input::SMALL_BYTES;
use super::link::{Link, Use};
use crate::auth::quota::Kind;
use crate::env::Env;
use crate::protocol::{self, Malformed, Output, Request};
use admin::Admin;
pub(super) use admin::ProducerIds;
pub(super) use describe_log_dirs::holdings;
pub(super) use groups::offset_commit;
use mutations::Mutations;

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
        AlterClientQuotas | AlterUserScramCredentials | CreateAcls | DeleteAcls => true,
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
    let (version, rights) = (request.version, shard.rights(link));
    let quota = mutations::is_refusable(&request)
        .and_then(|_| shard.metered(link, Kind::Mutations, request.client_id));
    let admin = &Admin {
        mutations: Mutations::new(quota.as_ref(), &request),
        config: &shard.config_in_force(),
        cluster_id: &shard.cluster_id,
        listener: &link.listener,
        mailbox: &shard.mailbox,
        producer_ids: &shard.producer_ids,
        rights,
    };
    macro_rules! reply {
        (throttled $response:expr) => {
            reply!($response.with_throttle_time_ms(admin.mutations.settle(quota.as_ref())))
        };
        ($response:expr) => {
            shard.tally.reply(&request, &$response)
        };
    }
    match request.api {
        ApiKey::AlterConfigs => reply!(alter_configs::handle(admin, request.decode()?).await),
        ApiKey::AlterReplicaLogDirs => {
            reply!(alter_replica_log_dirs::handle(shard, rights, request.decode()?))
        }
        ApiKey::ApiVersions => protocol::api_versions(&request),
        ApiKey::CreatePartitions => {
            reply!(throttled create_partitions::handle(admin, request.decode()?, version).await)
        }
        ApiKey::CreateTopics => {
            reply!(throttled create_topics::handle(admin, request.decode()?, version).await)
        }
        ApiKey::DeleteRecords => reply!(delete_records::handle(shard, rights, request.decode()?).await),
        ApiKey::DeleteTopics => {
            reply!(throttled delete_topics::handle(admin, request.decode()?, version).await)
        }
        ApiKey::DescribeCluster => reply!(describe_cluster::handle(admin, request.decode()?, version)),
        ApiKey::DescribeConfigs => reply!(describe_configs::handle(admin, request.decode()?, version)),
        ApiKey::DescribeLogDirs => reply!(describe_log_dirs::handle(shard, link, request.decode()?).await),
        ApiKey::DescribeProducers => {
            reply!(describe_producers::handle(shard, rights, request.decode()?).await)
        }
        ApiKey::DescribeTopicPartitions => {
            reply!(describe_topic_partitions::handle(admin, request.decode()?, version))
        }
        ApiKey::IncrementalAlterConfigs => {
            reply!(alter_configs::handle_incremental(admin, request.decode()?).await)
        }
        ApiKey::ListOffsets => reply!(list_offsets::handle(shard, rights, request.decode()?, version).await),
        ApiKey::Metadata => {
            let response = metadata::handle(admin, request.decode()?, version).await;
            admin.mutations.charge(quota.as_ref());
            reply!(response)
        }
        ApiKey::OffsetForLeaderEpoch => {
            reply!(offset_for_leader_epoch::handle(shard, rights, request.decode()?).await)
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
        ApiKey::SaslAuthenticate | ApiKey::SaslHandshake => super::login::refuse_out_of_turn(&request),
        ApiKey::WriteTxnMarkers => reply!(write_txn_markers::handle(shard, rights, request.decode()?).await),
        ApiKey::CreateAcls => reply!(security::acls::create(admin, request.decode()?).await),
        ApiKey::DeleteAcls => reply!(security::acls::delete(admin, request.decode()?).await),
        ApiKey::DescribeAcls => reply!(security::acls::describe(admin, request.decode()?)),
        ApiKey::AlterUserScramCredentials => {
            reply!(security::users::alter(admin, &shard.guards, request.decode()?).await)
        }
        ApiKey::DescribeUserScramCredentials => reply!(security::users::describe(admin, request.decode()?)),
        ApiKey::AlterClientQuotas => reply!(security::quotas::alter(admin, request.decode()?).await),
        ApiKey::DescribeClientQuotas => reply!(security::quotas::describe(admin, request.decode()?)),
        ApiKey::AddOffsetsToTxn
        | ApiKey::AddPartitionsToTxn
        | ApiKey::DescribeTransactions
        | ApiKey::EndTxn
        | ApiKey::InitProducerId
        | ApiKey::ListTransactions => txn::handle(shard, link, admin, request).await,
        _ => groups::handle(shard, link, admin, request).await,
    }
}
