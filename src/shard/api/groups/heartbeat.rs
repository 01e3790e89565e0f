//! Heartbeat, from members that speak the classic protocol. It is served while the disk is full.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::error_code;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let outcome = async {
        rights.group(Operation::Read, &request.group_id)?;
        shard.host_of(&request.group_id).await?.read(|groups, cx| groups.heartbeat(cx, &request)).await?
    };
    HeartbeatResponse::default().with_error_code(error_code(&outcome.await))
}
