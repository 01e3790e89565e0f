//! AlterPartitionReassignments: starts, replaces and cancels moves. The reply does not wait for their end.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::admin::{Admin, by_topic, checked_name, status};
use crate::auth::acl::Operation;
use crate::controller::{Command, Reassignment, Refusal};
use crate::metadata::Image;
use crate::shard::rights::Rights;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: AlterPartitionReassignmentsRequest,
    _version: i16,
) -> AlterPartitionReassignmentsResponse {
    let (image, may_resize) = (&cx.mailbox.image(), request.allow_replication_factor_change);
    let allowed = &cx.rights.require_cluster(Operation::Alter);
    let partitions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let checked = match allowed {
                Ok(()) if !may_resize => check_factor(image, &topic.name, partition),
                _ => allowed.clone(),
            };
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
    let asked = request.topics.iter().flat_map(|topic| &topic.partitions);
    for (asked, ((name, index), outcome)) in asked.zip(&outcomes) {
        let target = asked.replicas.as_ref().map(|ids| ids.iter().map(|id| id.0).collect());
        audit_move(cx.rights, name, *index, target, outcome);
    }
    let results = outcomes.into_iter().map(|((name, index), outcome)| {
        let (code, message) = status(&outcome);
        let result = ReassignablePartitionResponse::default().with_partition_index(index);
        (name, result.with_error_code(code).with_error_message(message))
    });
    let topics = by_topic(results)
        .map(|(name, results)| ReassignableTopicResponse::default().with_name(name).with_partitions(results));
    let (code, message) = status(allowed);
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize || request.topics.is_empty())
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(topics.collect())
}

pub(super) fn audit_move(
    rights: Rights<'_>,
    topic: &str,
    index: i32,
    target: Option<Vec<i32>>,
    outcome: &Result<(), Refusal>,
) {
    let partition = format_args!("partition {index} of {topic:?}");
    match target {
        Some(brokers) => {
            rights.audit_outcome(outcome, format_args!("moved {partition} to brokers {brokers:?}"))
        }
        None => rights.audit_outcome(outcome, format_args!("cancelled the move of {partition}")),
    }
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
