//! JoinGroup, which is answered when the group's next generation begins.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::{Answer, Client, refused_join};
use crate::shard::Shard;
use crate::shard::link::Link;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    request: JoinGroupRequest,
    version: i16,
    client: Client,
) -> JoinGroupResponse {
    let (group, member) = (request.group_id.clone(), request.member_id.clone());
    let answer = async {
        shard.rights(link).group(Operation::Read, &group)?;
        let host = shard.host_of(&group).await?;
        host.ask(link, |groups, cx, ticket| groups.join(cx, ticket, request, version, client)).await
    };
    let response = match answer.await {
        Ok(Answer::Join(response)) => response,
        Ok(other) => unreachable!("{other:?} in answer to JoinGroup"),
        Err(error) => refused_join(member, error),
    };
    if response.error_code == ResponseError::GroupMaxSizeReached.code() {
        shard.warn_of_group_limit(&group);
    }
    response
}
