//! AlterPartitionReassignments: starts, replaces and cancels moves. The reply does not wait for their end.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::admin::{Admin, by_topic, checked_name, status};
use crate::controller::{Command, Reassignment, Refusal};
use crate::metadata::Image;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: AlterPartitionReassignmentsRequest,
    _version: i16,
) -> AlterPartitionReassignmentsResponse {
    let (image, may_resize) = (&cx.mailbox.image(), request.allow_replication_factor_change);
    let partitions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let checked = if may_resize { Ok(()) } else { check_factor(image, &topic.name, partition) };
            let reassignment = checked.and_then(|()| checked_name(&topic.name)).map(|topic| Reassignment {
                topic,
                index: partition.partition_index,
                target: partition.replicas.as_ref().map(|ids| ids.iter().map(|id| (id.0, None)).collect()),
                bytes_per_second: None,
            });
            ((topic.name.clone(), partition.partition_index), reassignment)
        })
    });
    let outcomes = cx.change_partitions(partitions, Command::Reassign).await;
    let results = outcomes.into_iter().map(|((name, index), outcome)| {
        let (code, message) = status(&outcome);
        let result = ReassignablePartitionResponse::default().with_partition_index(index);
        (name, result.with_error_code(code).with_error_message(message))
    });
    let topics = by_topic(results)
        .map(|(name, results)| ReassignableTopicResponse::default().with_name(name).with_partitions(results));
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_message(None)
        .with_responses(topics.collect())
}

fn check_factor(image: &Image, name: &str, asked: &ReassignablePartition) -> Result<(), Refusal> {
    let partition = image.topic_by_name(name).and_then(|topic| topic.partition(asked.partition_index));
    match (partition.map(|partition| partition.target().len()), asked.replicas.as_ref().map(Vec::len)) {
        (Some(before), Some(after)) if before != after => Err(Refusal::new(
            ResponseError::InvalidReplicationFactor,
            format!(
                "The replication factor would change from {before} to {after}, which the request forbids."
            ),
        )),
        _ => Ok(()),
    }
}
