//! OffsetForLeaderEpoch: where an epoch ended. Consumers ask after a change of leader, to see that what they have
//! read is still there.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::protocol::TopicRef;
use crate::shard::Shard;
use crate::shard::rights::Rights;
use crate::types::LeaderEpoch;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    let is_broker = rights.has_on_cluster(Operation::ClusterAction);
    for topic in request.topics {
        let allowed = if is_broker { Ok(()) } else { rights.topic(Operation::Describe, &topic.topic) };
        let topic_ref = TopicRef::Name(topic.topic.as_str().into());
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        for asked in &topic.partitions {
            let found = match allowed {
                Ok(()) => find(shard, &topic_ref, asked).await,
                Err(error) => Err(error),
            };
            let answer =
                found.unwrap_or_else(|error| EpochEndOffset::default().with_error_code(error.code()));
            partitions.push(answer.with_partition(asked.partition));
            shard.env.yield_if_needed().await;
        }
        response
            .topics
            .push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    response
}

async fn find<E: Env>(
    shard: &Shard<E>,
    topic: &TopicRef,
    asked: &OffsetForLeaderPartition,
) -> Result<EpochEndOffset, ResponseError> {
    let led = shard.route(topic, asked.partition).await?.check_epoch(asked.current_leader_epoch)?;
    let epoch = LeaderEpoch(asked.leader_epoch);
    // The defaults say that the epoch is unknown.
    let answer = EpochEndOffset::default();
    if !(LeaderEpoch(0)..=led.epoch).contains(&epoch) {
        return Ok(answer);
    }
    let (with_records, end) = led.partition.end_of_epoch(epoch);
    let ended = with_records.filter(|_| epoch < led.epoch).unwrap_or(epoch);
    Ok(answer.with_leader_epoch(ended.0).with_end_offset(end.0))
}
