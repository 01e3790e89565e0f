//! DeleteRecords: moves partitions' start offsets, and answers once that is durable on every replica in sync.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::metadata::name::is_internal;
use crate::protocol::TopicRef;
use crate::shard::Shard;
use crate::shard::rights::Rights;
use crate::types::Offset;

const HIGH_WATERMARK: i64 = -1;
/// Each costs several syncs.
const PARTITIONS_AT_ONCE: usize = 8;
/// For the followers.
const MAX_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deadline = shard.env.now() + Duration::from_millis(request.timeout_ms.max(0) as u64).min(MAX_WAIT);
    let mut response = DeleteRecordsResponse::default();
    for topic in request.topics {
        let allowed = rights.topic(Operation::Delete, &topic.name);
        let answer = async |asked: &DeleteRecordsPartition| {
            let deleted = match allowed {
                Ok(()) => delete(shard, rights, &topic.name, asked, deadline).await,
                Err(error) => Err(error),
            };
            shard.env.yield_if_needed().await;
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(deleted.map_or(-1, |start| start.0))
                .with_error_code(deleted.err().map_or(0, |error| error.code()))
        };
        let answers = stream::iter(&topic.partitions).map(&answer).buffered(PARTITIONS_AT_ONCE);
        let partitions = answers.collect().await;
        response
            .topics
            .push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions));
    }
    response
}

async fn delete<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    topic: &str,
    asked: &DeleteRecordsPartition,
    deadline: Duration,
) -> Result<Offset, ResponseError> {
    if is_internal(topic) {
        return Err(ResponseError::InvalidTopicException);
    }
    let led = shard.route(&TopicRef::Name(topic.into()), asked.partition_index).await?;
    if led.config.compact && !led.config.delete {
        return Err(ResponseError::PolicyViolation);
    }
    let before = match asked.offset {
        HIGH_WATERMARK => led.partition.committed_offset(),
        ..0 => return Err(ResponseError::OffsetOutOfRange),
        offset => Offset(offset),
    };
    let start = led.vouch(led.store.delete_records(&led.partition, before).await)?;
    let index = asked.partition_index;
    rights.audit_change(format_args!(
        "deleted the records before {} of partition {index} of {topic:?}",
        start.0
    ));
    while led.in_sync_start()? < start {
        if shard.env.now() > deadline {
            return Err(ResponseError::RequestTimedOut);
        }
        shard.env.sleep(POLL).await;
    }
    Ok(start)
}
