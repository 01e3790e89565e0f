//! DescribeProducers: what a partition remembers of its producers, and where their open transactions begin.
//!
//! Kafka's tools ask a broker about all its replicas at once, so any shard answers for the whole broker.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::admin::text;
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::metadata::name;
use crate::protocol::MAX_ELEMENTS;
use crate::protocol::courier::Producer;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (mut response, mut room) = (DescribeProducersResponse::default(), Some(MAX_ELEMENTS));
    for topic in request.topics {
        let allowed = match name::check(&topic.name) {
            Ok(()) => rights.topic(Operation::Read, &topic.name),
            Err(_) => Err(ResponseError::InvalidTopicException),
        };
        let mut partitions = Vec::with_capacity(topic.partition_indexes.len());
        for index in topic.partition_indexes {
            let found = match (allowed, room) {
                (Err(error), _) => Err(error),
                (_, Some(_)) => shard.producers_of(&topic.name, index).await,
                (_, None) => Ok(Vec::new()),
            };
            room = room.and_then(|room| room.checked_sub(found.as_ref().map_or(0, Vec::len)));
            let answer = PartitionResponse::default().with_partition_index(index).with_error_message(None);
            partitions.push(match found {
                Ok(_) if room.is_none() => {
                    let message =
                        format!("A reply lists {MAX_ELEMENTS} producers: ask for fewer partitions.");
                    let answer = answer.with_error_code(ResponseError::InvalidRequest.code());
                    answer.with_error_message(Some(text(&message)))
                }
                Ok(producers) => answer.with_active_producers(producers.into_iter().map(describe).collect()),
                Err(error) => answer.with_error_code(error.code()),
            });
            shard.env.yield_if_needed().await;
        }
        response.topics.push(TopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    response
}

fn describe(producer: Producer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp_ms)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.open_from.map_or(-1, |offset| offset.0))
}
