//! AddPartitionsToTxn. Producers of the original protocol send versions up to 3. The later ones, with which Kafka's
//! brokers enlist and verify, carry several transactions.

use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, OperationNotAttempted, TransactionAbortable, UnknownTopicOrPartition,
};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction as Transaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{for_version, producer};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::metadata::name::is_internal;
use crate::shard::Shard;
use crate::shard::rights::Rights;

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_WITH_MANY: i16 = 4;
/// Each transaction may wait, so those that a request has not come to by then are to be sent again.
const LONGEST_REQUEST: Duration = Duration::from_secs(5);

/// For each partition, in the order of the request.
type Errors = Vec<Option<ResponseError>>;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if version < FIRST_WITH_MANY {
        let only = Transaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        let errors = match rights.transaction(Operation::Write, &only.transactional_id) {
            Ok(()) => add(shard, &only, version, |topic| may_write(rights, topic)).await,
            Err(error) => for_all(&only, Some(error)),
        };
        return response.with_results_by_topic_v3_and_below(results(&only, errors));
    }
    if let Err(error) = rights.cluster(Operation::ClusterAction) {
        return response.with_error_code(error.code());
    }
    let deadline = shard.env.now() + LONGEST_REQUEST;
    for transaction in request.transactions {
        let errors = match shard.env.now() < deadline {
            true => add(shard, &transaction, version, |_| Ok(())).await,
            false => for_all(&transaction, Some(ResponseError::CoordinatorNotAvailable)),
        };
        let result = AddPartitionsToTxnResult::default().with_topic_results(results(&transaction, errors));
        response.results_by_transaction.push(result.with_transactional_id(transaction.transactional_id));
        shard.env.yield_if_needed().await;
    }
    response
}

/// No ACL lets a producer write to an internal topic.
fn may_write(rights: Rights<'_>, topic: &str) -> Result<(), ResponseError> {
    match rights.is_enforced() && is_internal(topic) {
        true => Err(ResponseError::TopicAuthorizationFailed),
        false => rights.topic(Operation::Write, topic),
    }
}

async fn add<E: Env>(
    shard: &Shard<E>,
    transaction: &Transaction,
    version: i16,
    may_write: impl Fn(&str) -> Result<(), ResponseError>,
) -> Errors {
    let (id, image) = (transaction.transactional_id.as_str(), shard.mailbox.image());
    let fault = |(topic, index): (&str, i32)| {
        let exists = image.topic_by_name(topic).is_some_and(|topic| topic.partition(index).is_some());
        may_write(topic).err().or((!exists).then_some(UnknownTopicOrPartition))
    };
    let faults: Errors = partitions(transaction).map(fault).collect();
    if faults.iter().any(Option::is_some) {
        return faults.into_iter().map(|fault| fault.or(Some(OperationNotAttempted))).collect();
    }
    let producer = producer(transaction.producer_id, transaction.producer_epoch);
    let outcome = if transaction.verify_only {
        let found = shard.transact(id, |all, _, _| all.verify(id, producer, partitions(transaction))).await;
        found.map(|found| found.into_iter().map(|is_in| (!is_in).then_some(TransactionAbortable)).collect())
    } else {
        let is_v2 = version >= FIRST_WITH_MANY;
        let added =
            shard.transact(id, |all, cx, _| all.add(cx, id, producer, partitions(transaction), is_v2));
        added.await.map(|()| for_all(transaction, None))
    };
    outcome.unwrap_or_else(|error| for_all(transaction, Some(for_version(error, version, FIRST_WITH_FENCED))))
}

fn partitions(transaction: &Transaction) -> impl Iterator<Item = (&str, i32)> {
    let topics = transaction.topics.iter();
    topics.flat_map(|topic| topic.partitions.iter().map(move |&index| (topic.name.as_str(), index)))
}

fn for_all(transaction: &Transaction, error: Option<ResponseError>) -> Errors {
    partitions(transaction).map(|_| error).collect()
}

fn results(transaction: &Transaction, errors: Errors) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut errors = errors.into_iter();
    let topics = transaction.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(errors.by_ref()).map(|(&index, error)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error.map_or(0, |error| error.code()))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
