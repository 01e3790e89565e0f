//! ConsumerGroupDescribe, for groups of the KIP-848 protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::distinct;
use crate::auth::acl::{Operation, ResourceType};
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut described = Vec::new();
    for id in distinct(request.group_ids) {
        let found = async {
            rights.group(Operation::Describe, &id)?;
            if id.is_empty() {
                return Err(ResponseError::InvalidGroupId);
            }
            shard.host_of(&id).await?.read(|groups, cx| groups.describe_consumer(cx, &id)).await
        };
        let mut group = match found.await {
            Ok(Some(group)) if has_hidden_topic(rights, &group) => DescribedGroup::default()
                .with_error_code(ResponseError::TopicAuthorizationFailed.code())
                .with_error_message(Some("The group reads a topic that you may not describe.".into())),
            Ok(Some(group)) => group,
            Ok(None) => DescribedGroup::default()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some("There is no consumer group with this id.".into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = rights.group_operations(&id);
        }
        described.push(group.with_group_id(id));
        shard.env.yield_if_needed().await;
    }
    ConsumerGroupDescribeResponse::default().with_groups(described)
}

fn has_hidden_topic(rights: Rights<'_>, group: &DescribedGroup) -> bool {
    let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    let mut topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
    topics.any(|topic| !rights.may_see(ResourceType::Topic, &topic.topic_name))
}
