//! ConsumerGroupDescribe, for groups of the KIP-848 protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{GROUP_OPERATIONS, distinct};
use crate::env::Env;
use crate::shard::Shard;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut described = Vec::new();
    for id in distinct(request.group_ids) {
        let found =
            async { shard.host_of(&id).await?.read(|groups, cx| groups.describe_consumer(cx, &id)).await };
        let mut group = match found.await {
            Ok(Some(group)) => group,
            Ok(None) => DescribedGroup::default()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some("There is no consumer group with this id.".into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        described.push(group.with_group_id(id));
        shard.env.yield_if_needed().await;
    }
    ConsumerGroupDescribeResponse::default().with_groups(described)
}
