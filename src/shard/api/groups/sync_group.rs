//! SyncGroup, which is answered when the leader's assignment is durable.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::{Answer, refused_sync};
use crate::shard::Shard;
use crate::shard::link::Link;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    request: SyncGroupRequest,
) -> SyncGroupResponse {
    let group = request.group_id.clone();
    let answer = async {
        shard.rights(link).group(Operation::Read, &group)?;
        shard
            .host_of(&group)
            .await?
            .ask(link, move |groups, cx, ticket| groups.sync(cx, ticket, &request))
            .await
    };
    let response = match answer.await {
        Ok(Answer::Sync(response)) => response,
        Ok(other) => unreachable!("{other:?} in answer to SyncGroup"),
        Err(error) => refused_sync(error),
    };
    if response.error_code == ResponseError::GroupMaxSizeReached.code() {
        shard.warn_of_group_limit(&group);
    }
    response
}
