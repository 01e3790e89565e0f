//! CreatePartitions. The partitions that exist stay on their shards.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::admin::{Admin, once_each, status};
use crate::auth::acl::{Operation, ResourceType};
use crate::controller::{Command, Growth};

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: CreatePartitionsRequest,
    _version: i16,
) -> CreatePartitionsResponse {
    let validate_only = request.validate_only;
    let topics = once_each(request.topics.into_iter().map(|topic| {
        let allowed = cx.rights.require(Operation::Alter, ResourceType::Topic, &topic.name);
        (topic.name.clone(), allowed.map(|()| growth(topic)))
    }));
    let outcomes = cx
        .mutate_topics(topics, validate_only, |topics| Command::CreatePartitions { topics, validate_only })
        .await;
    let results = outcomes.into_iter().map(|(name, outcome)| {
        if !validate_only {
            cx.rights.audit_outcome(&outcome, format_args!("added partitions to topic {:?}", name.as_str()));
        }
        let (code, message) = status(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn growth(topic: CreatePartitionsTopic) -> Growth {
    let ids = |assignment: &CreatePartitionsAssignment| assignment.broker_ids.iter().map(|id| id.0).collect();
    let assignments = topic.assignments.map(|assignments| assignments.iter().map(ids).collect());
    Growth { name: topic.name.to_string(), count: topic.count, assignments }
}
