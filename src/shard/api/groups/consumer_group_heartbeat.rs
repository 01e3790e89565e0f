//! ConsumerGroupHeartbeat: all that a member of the KIP-848 protocol has to say.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::Client;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
    client: Client,
) -> ConsumerGroupHeartbeatResponse {
    let response = async {
        rights.group(Operation::Read, &request.group_id)?;
        let mut names = request.subscribed_topic_names.iter().flatten();
        names.try_for_each(|name| rights.topic(Operation::Describe, name))?;
        let client = Client { viewer: rights.viewer(), ..client };
        let host = shard.host_of(&request.group_id).await?;
        let (response, written) =
            host.step(|groups, cx| groups.consumer_heartbeat(cx, &request, version, client)).await?;
        written.committed().await.map(|()| response)
    };
    let refused =
        |error: ResponseError| ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
    response.await.unwrap_or_else(refused)
}
