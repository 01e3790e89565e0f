//! DescribeGroups, for classic groups. Clients turn to it when ConsumerGroupDescribe finds nothing.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::distinct;
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::rights::Rights;

/// Before this version a group that does not exist is shown as dead, with no error.
const FIRST_WITH_NOT_FOUND: i16 = 6;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let mut described = Vec::new();
    for id in distinct(request.groups) {
        let found = async {
            rights.group(Operation::Describe, &id)?;
            shard.host_of(&id).await?.read(|groups, _| groups.describe_classic(&id)).await
        };
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let mut group = match found.await {
            Ok(Some(group)) => group,
            Ok(None) if version < FIRST_WITH_NOT_FOUND => dead,
            Ok(None) => dead
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some("There is no classic group with this id.".into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = rights.group_operations(&id);
        }
        described.push(group.with_group_id(id));
        shard.env.yield_if_needed().await;
    }
    DescribeGroupsResponse::default().with_groups(described)
}
