//! ListPartitionReassignments: the moves in progress. As in Kafka, an unknown partition is left out.

use std::collections::HashSet;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::admin::{Admin, broker_ids, status, topic_name};
use crate::auth::acl::Operation;
use crate::metadata::Topic;

pub(crate) fn handle(
    cx: &Admin<'_>,
    request: ListPartitionReassignmentsRequest,
    _version: i16,
) -> ListPartitionReassignmentsResponse {
    if let refused @ Err(_) = cx.rights.require_cluster(Operation::Describe) {
        let (code, message) = status(&refused);
        return ListPartitionReassignmentsResponse::default()
            .with_error_code(code)
            .with_error_message(message);
    }
    let wanted: Option<HashSet<(&str, i32)>> = request.topics.as_ref().map(|topics| {
        let each = topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index)));
        each.collect()
    });
    let list = |topic: &Topic| {
        let moves = (0..).zip(&topic.partitions).filter_map(|(index, partition)| {
            let moving = partition.moving.as_ref()?;
            wanted.as_ref().is_none_or(|wanted| wanted.contains(&(&topic.name, index))).then(|| {
                OngoingPartitionReassignment::default()
                    .with_partition_index(index)
                    .with_replicas(broker_ids(partition.brokers()))
                    .with_adding_replicas(broker_ids(moving.adding.iter().copied()))
                    .with_removing_replicas(broker_ids(moving.removing.iter().copied()))
            })
        });
        let moves = Some(moves.collect::<Vec<_>>()).filter(|moves| !moves.is_empty())?;
        Some(OngoingTopicReassignment::default().with_name(topic_name(&topic.name)).with_partitions(moves))
    };
    let topics = cx.mailbox.image().topics().filter_map(|topic| list(topic)).collect();
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}
