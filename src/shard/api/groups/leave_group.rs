//! LeaveGroup, for the member that sends it or, from version 3, for a list of members.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{GroupId, LeaveGroupRequest, LeaveGroupResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::{check_group_id, error_code};
use crate::shard::Shard;
use crate::shard::rights::Rights;

const FIRST_WITH_MANY_MEMBERS: i16 = 3;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let is_list = version >= FIRST_WITH_MANY_MEMBERS;
    let members = if is_list {
        request.members
    } else {
        vec![MemberIdentity::default().with_member_id(request.member_id)]
    };
    let response = LeaveGroupResponse::default();
    match leave(shard, rights, &request.group_id, members).await {
        Err(error) => response.with_error_code(error.code()),
        Ok(members) if is_list => response.with_members(members),
        Ok(members) => response.with_error_code(members[0].error_code),
    }
}

async fn leave<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    group: &GroupId,
    members: Vec<MemberIdentity>,
) -> Result<Vec<MemberResponse>, ResponseError> {
    rights.group(Operation::Read, group)?;
    check_group_id(group)?;
    let (host, mut responses) = (shard.host_of(group).await?, Vec::new());
    for MemberIdentity { member_id, group_instance_id, .. } in members {
        let (left, _) =
            host.step(|groups, cx| groups.leave(cx, group, &member_id, group_instance_id.as_ref())).await?;
        let response =
            MemberResponse::default().with_member_id(member_id).with_group_instance_id(group_instance_id);
        responses.push(response.with_error_code(error_code(&left)));
        shard.env.yield_if_needed().await;
    }
    host.read(|_, _| responses).await
}
