//! DescribeTopicPartitions: describes topics a page at a time, in order of name. All its ids are brokers'.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as ResponsePartition,
    DescribeTopicPartitionsResponseTopic as ResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::admin::{Admin, broker_ids, missing_topic, offline_replicas, topic_name};
use crate::auth::acl::{Operation, ResourceType};
use crate::metadata::{Image, Topic, name};

pub(crate) fn handle(
    cx: &Admin<'_>,
    request: DescribeTopicPartitionsRequest,
    _version: i16,
) -> DescribeTopicPartitionsResponse {
    let names: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let start = match &request.cursor {
        None => ("", 0),
        Some(cursor) => match (cursor.topic_name.as_str(), usize::try_from(cursor.partition_index)) {
            (name, Ok(index)) if names.is_empty() || names.contains(name) => (name, index),
            _ => {
                let topics = names.iter().map(|name| failed(name, ResponseError::InvalidRequest));
                return DescribeTopicPartitionsResponse::default().with_topics(topics.collect());
            }
        },
    };
    let limit = request.response_partition_limit.min(cx.config.max_request_partition_size_limit).max(1);
    let image = cx.mailbox.image();
    if names.is_empty() {
        let all = image.topics_from(start.0).map(|topic| topic.name.as_str());
        let visible = all.filter(|name| cx.rights.may_see(ResourceType::Topic, name));
        page(cx, &image, visible, start, limit as usize)
    } else {
        page(cx, &image, names.range(start.0..).copied(), start, limit as usize)
    }
}

/// Describes up to `room` partitions, and says where the next page begins.
fn page<'a>(
    cx: &Admin<'_>,
    image: &Image,
    names: impl Iterator<Item = &'a str>,
    (first_name, first_index): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let cursor = |name, index: usize| {
        Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index as i32))
    };
    for name in names {
        if room == 0 {
            return response.with_next_cursor(cursor(name, 0));
        }
        if let Err(error) = cx.rights.topic(Operation::Describe, name) {
            response.topics.push(failed(name, error));
            continue;
        }
        let Some(topic) = image.topic_by_name(name) else {
            response.topics.push(failed(name, missing_topic(name).error));
            continue;
        };
        let count = topic.partitions.len();
        let start = if name == first_name { first_index.min(count) } else { 0 };
        let end = count.min(start + room);
        let operations = cx.rights.topic_operations(name);
        response.topics.push(describe(image, topic, start..end).with_topic_authorized_operations(operations));
        if end < count {
            return response.with_next_cursor(cursor(name, end));
        }
        room -= end - start;
    }
    response
}

fn describe(image: &Image, topic: &Topic, indexes: Range<usize>) -> ResponseTopic {
    let describe_partition = |index: usize| {
        let partition = &topic.partitions[index];
        ResponsePartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(partition.leader_broker.map_or(-1, |leader| leader.0).into())
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(partition.brokers()))
            .with_isr_nodes(broker_ids(partition.isr.iter().copied()))
            .with_eligible_leader_replicas(Some(broker_ids(partition.eligible.iter().copied())))
            .with_last_known_elr(Some(broker_ids(partition.last_leader)))
            .with_offline_replicas(offline_replicas(image, partition))
    };
    ResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.into())
        .with_is_internal(name::is_internal(&topic.name))
        .with_partitions(indexes.map(describe_partition).collect())
}

fn failed(name: &str, error: ResponseError) -> ResponseTopic {
    ResponseTopic::default().with_name(Some(topic_name(name))).with_error_code(error.code())
}
