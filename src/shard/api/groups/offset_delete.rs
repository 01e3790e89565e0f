//! OffsetDelete, for topics that no member of the group reads.

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use crate::env::Env;
use crate::group::error_code;
use crate::shard::Shard;

pub(super) async fn handle<E: Env>(shard: &Shard<E>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let deleted = async {
        let host = shard.host_of(&request.group_id).await?;
        let (topics, written) = host.propose(|groups, cx| groups.delete_offsets(cx, &request)).await?;
        written.committed().await.map(|()| topics)
    };
    let topics = deleted.await;
    OffsetDeleteResponse::default()
        .with_error_code(error_code(&topics))
        .with_topics(topics.unwrap_or_default())
}
