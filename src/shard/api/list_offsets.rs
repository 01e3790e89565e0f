//! ListOffsets: a partition's start, its end, or the first record at or after a time. Under read_committed the
//! partition ends at its last stable offset.

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::fetch::{READ_COMMITTED, visible_end};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::protocol::TopicRef;
use crate::shard::Shard;
use crate::shard::rights::Rights;
use crate::shard::routes::Led;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let mut mentions = HashMap::<_, usize>::default();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.partition_index)).or_default() += 1;
        }
    }
    let read_committed = request.isolation_level == READ_COMMITTED;
    let mut response = ListOffsetsResponse::default();
    for topic in &request.topics {
        let topic_ref = TopicRef::Name(topic.name.as_str().into());
        let allowed = rights.topic(Operation::Describe, &topic.name);
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        for asked in &topic.partitions {
            let found = match (allowed, mentions[&(&topic.name, asked.partition_index)]) {
                (Err(error), _) => Err(error),
                (_, 1) => find(shard, &topic_ref, asked, read_committed, version).await,
                _ => Err(ResponseError::InvalidRequest),
            };
            let answer = found.unwrap_or_else(|error| {
                ListOffsetsPartitionResponse::default().with_error_code(error.code())
            });
            partitions.push(answer.with_partition_index(asked.partition_index));
            shard.env.yield_if_needed().await;
        }
        response.topics.push(
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions),
        );
    }
    response
}

async fn find<E: Env>(
    shard: &Shard<E>,
    topic: &TopicRef,
    asked: &ListOffsetsPartition,
    read_committed: bool,
    version: i16,
) -> Result<ListOffsetsPartitionResponse, ResponseError> {
    let first_version = match asked.timestamp {
        EARLIEST.. => 0,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        _ => i16::MAX,
    };
    if version < first_version {
        return Err(ResponseError::UnsupportedVersion);
    }
    let led = shard.route(topic, asked.partition_index).await?.check_epoch(asked.current_leader_epoch)?;
    let Led { store, partition, epoch, .. } = &led;
    // Until then the last leader may have shown a higher watermark than this one has (KIP-207).
    let ends = led.term.replica.ends(*epoch);
    let is_unsure = ends.committed < ends.epoch_start;
    let unsure =
        if version >= 5 { ResponseError::OffsetNotAvailable } else { ResponseError::LeaderNotAvailable };
    let found = match asked.timestamp {
        LATEST | MAX_TIMESTAMP if is_unsure => return Err(unsure),
        LATEST => Ok(Some((visible_end(partition, read_committed), -1))),
        EARLIEST | EARLIEST_LOCAL => Ok(Some((partition.start_offset(), -1))),
        MAX_TIMESTAMP => store.find_max_time(partition).await,
        LATEST_TIERED => Ok(None),
        time_ms => store.find_time(partition, time_ms).await,
    };
    let is_search = asked.timestamp >= 0 || asked.timestamp == MAX_TIMESTAMP;
    let found = led
        .vouch(found)?
        .filter(|&(offset, _)| !is_search || offset < visible_end(partition, read_committed));
    if found.is_none() && asked.timestamp >= 0 && is_unsure {
        return Err(unsure);
    }
    // The defaults say that nothing was found.
    let mut answer = ListOffsetsPartitionResponse::default();
    if let Some((offset, timestamp_ms)) = found {
        (answer.offset, answer.timestamp) = (offset.0, timestamp_ms);
        if version >= 4 {
            let has_record = offset < partition.appended_offset();
            answer.leader_epoch = partition.epoch_at(offset).filter(|_| has_record).unwrap_or(*epoch).0;
        }
    }
    Ok(answer)
}
