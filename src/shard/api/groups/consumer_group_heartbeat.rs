//! ConsumerGroupHeartbeat: all that a member of the KIP-848 protocol has to say.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use crate::env::Env;
use crate::group::Client;
use crate::shard::Shard;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
    client: Client,
) -> ConsumerGroupHeartbeatResponse {
    let response = async {
        let host = shard.host_of(&request.group_id).await?;
        let (response, written) =
            host.step(|groups, cx| groups.consumer_heartbeat(cx, &request, version, client)).await?;
        written.committed().await.map(|()| response)
    };
    let refused =
        |error: ResponseError| ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
    response.await.unwrap_or_else(refused)
}
