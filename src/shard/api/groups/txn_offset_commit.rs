//! TxnOffsetCommit: a commit that counts once its transaction does. Like any transactional write, it first checks
//! with the transaction's coordinator, and from version 5 that adds the group's partition to the transaction.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::offset_commit::{screen, warn_if_too_large};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::{Commit, check_group_id, commit_response};
use crate::metadata::name::OFFSETS_TOPIC;
use crate::shard::Shard;
use crate::shard::courier::{Admission, Enlistment};
use crate::shard::rights::Rights;
use crate::types::ProducerId;

const FIRST_WITH_LOAD_IN_PROGRESS: i16 = 2;
const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_THAT_ADDS: i16 = 5;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let (producer, epoch) = (ProducerId(request.producer_id.0), request.producer_epoch);
    let (transactional_id, is_v2) = (request.transactional_id.to_string(), version >= FIRST_THAT_ADDS);
    let mut commit = OffsetCommitRequest::default()
        .with_group_id(request.group_id)
        .with_generation_id_or_member_epoch(request.generation_id)
        .with_member_id(request.member_id)
        .with_group_instance_id(request.group_instance_id)
        .with_topics(request.topics.into_iter().map(plain_topic).collect());
    let mut refused = Vec::new();
    let allowed = rights.transaction(Operation::Write, &transactional_id);
    let allowed = allowed.and_then(|()| screen(rights, &mut commit, &mut refused));
    let image = shard.mailbox.image();
    let exists = |name: &str, asked: &OffsetCommitRequestPartition| {
        image.topic_by_name(name).is_some_and(|topic| topic.partition(asked.partition_index).is_some())
    };
    let committed = async {
        allowed?;
        let mut topics = commit.topics.iter();
        if !topics.any(|topic| topic.partitions.iter().any(|asked| exists(&topic.name, asked))) {
            return Err(UnknownTopicOrPartition);
        }
        check_group_id(&commit.group_id)?;
        let host = shard.host_of(&commit.group_id).await?;
        if producer.0 < 0 {
            return Err(InvalidProducerIdMapping);
        }
        let admission = Admission::new(epoch, is_v2, host.producer(producer))?;
        if admission.must_enlist() {
            let partitions = vec![(OFFSETS_TOPIC.to_owned(), host.index())];
            let enlistment =
                Enlistment { transactional_id, producer, epoch, partitions, verify_only: !is_v2 };
            let enlisted = shard.enlist(enlistment, admission.coordinator_epoch).await;
            enlisted.map_err(|error| from_enlistment(error, version))?;
        }
        let proposed = host.propose_pending(producer, epoch, |groups, cx| {
            admission.recheck(host.producer(producer)).map_err(|error| from_enlistment(error, version))?;
            Ok(groups.commit(cx, &commit, Commit::Transactional))
        });
        let (response, written) = proposed.await?;
        written.committed().await.map(|()| response)
    };
    let mut response = committed.await.unwrap_or_else(|error| {
        commit_response(&commit, |name, asked| {
            allowed.and(Err(if exists(name, asked) { error } else { UnknownTopicOrPartition }))
        })
    });
    warn_if_too_large(shard, &commit.group_id, &response);
    response.topics.append(&mut refused);
    transactional_response(response)
}

/// Trouble at the transaction's coordinator must not send the client looking for the group's.
fn from_enlistment(error: ResponseError, version: i16) -> ResponseError {
    match error {
        TransactionAbortable if version < FIRST_WITH_ABORTABLE => InvalidTxnState,
        error if !error.is_retriable() && error != ConcurrentTransactions => error,
        _ if version < FIRST_WITH_LOAD_IN_PROGRESS => CoordinatorNotAvailable,
        _ => CoordinatorLoadInProgress,
    }
}

fn plain_topic(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_committed_metadata(partition.committed_metadata)
    });
    OffsetCommitRequestTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

fn transactional_response(response: OffsetCommitResponse) -> TxnOffsetCommitResponse {
    let topics = response.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(partition.error_code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
