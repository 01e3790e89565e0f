//! OffsetDelete, for topics that no member of the group reads.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::error_code;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    mut request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let deleted = async {
        rights.group(Operation::Delete, &request.group_id)?;
        let unreadable =
            request.topics.extract_if(.., |topic| rights.topic(Operation::Read, &topic.name).is_err());
        let unreadable = Vec::from_iter(unreadable.map(refused));
        if request.topics.is_empty() && !unreadable.is_empty() {
            return Ok(unreadable);
        }
        let host = shard.host_of(&request.group_id).await?;
        let (mut topics, written) = host.propose(|groups, cx| groups.delete_offsets(cx, &request)).await?;
        written.committed().await?;
        topics.iter().for_each(|topic| audit(rights, &request.group_id, topic));
        topics.extend(unreadable);
        Ok::<_, ResponseError>(topics)
    };
    let topics = deleted.await;
    OffsetDeleteResponse::default()
        .with_error_code(error_code(&topics))
        .with_topics(topics.unwrap_or_default())
}

fn refused(topic: OffsetDeleteRequestTopic) -> OffsetDeleteResponseTopic {
    let partitions = topic.partitions.iter().map(|asked| {
        OffsetDeleteResponsePartition::default()
            .with_partition_index(asked.partition_index)
            .with_error_code(ResponseError::TopicAuthorizationFailed.code())
    });
    OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}

fn audit(rights: Rights<'_>, group: &str, topic: &OffsetDeleteResponseTopic) {
    let (count, name) =
        (topic.partitions.iter().filter(|one| one.error_code == 0).count(), topic.name.as_str());
    if count > 0 {
        rights.audit_change(format_args!("deleted {count} offset(s) of group {group:?} for topic {name:?}"));
    }
}
