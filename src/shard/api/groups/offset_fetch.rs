//! OffsetFetch, for one group or, from version 8, for several. A group or a partition is answered once however
//! often it is asked for.

use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::auth::acl::{Operation, ResourceType};
use crate::env::Env;
use crate::group::{Wanted, error_code};
use crate::shard::Shard;
use crate::shard::rights::Rights;

const FIRST_WITH_GROUP_ERROR: i16 = 2;
const FIRST_WITH_MANY_GROUPS: i16 = 8;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    if version < FIRST_WITH_MANY_GROUPS {
        return handle_one(shard, rights, request, version).await;
    }
    let mut distinct = LinkedHashMap::new();
    for group in request.groups {
        distinct.entry(group.group_id.clone()).or_insert(group);
    }
    let mut groups = Vec::new();
    for (id, asked) in distinct {
        let wanted =
            asked.topics.map(|topics| wanted(topics.into_iter().map(|t| (t.name, t.partition_indexes))));
        let member = asked.member_id.unwrap_or_default();
        let member = (!member.is_empty() || asked.member_epoch >= 0).then_some((&member, asked.member_epoch));
        let found = fetch(shard, rights, &id, member, wanted.as_ref(), request.require_stable).await;
        let group = OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(error_code(&found));
        groups.push(group.with_topics(found.unwrap_or_default()));
        shard.env.yield_if_needed().await;
    }
    OffsetFetchResponse::default().with_groups(groups)
}

async fn handle_one<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let wanted =
        request.topics.map(|topics| wanted(topics.into_iter().map(|t| (t.name, t.partition_indexes))));
    let response = OffsetFetchResponse::default();
    match fetch(shard, rights, &request.group_id, None, wanted.as_ref(), request.require_stable).await {
        Ok(topics) => response.with_topics(topics.into_iter().map(in_old_layout).collect()),
        Err(error) if version >= FIRST_WITH_GROUP_ERROR => response.with_error_code(error.code()),
        Err(error) => {
            let failed = OffsetFetchResponsePartition::default()
                .with_committed_offset(-1)
                .with_error_code(error.code());
            let topics = wanted.into_iter().flatten().map(|(name, indexes)| {
                let partitions = indexes.into_iter().map(|index| failed.clone().with_partition_index(index));
                OffsetFetchResponseTopic::default()
                    .with_name(name.into())
                    .with_partitions(partitions.collect())
            });
            response.with_topics(topics.collect())
        }
    }
}

fn wanted(topics: impl Iterator<Item = (TopicName, Vec<i32>)>) -> Wanted {
    let mut wanted = Wanted::new();
    topics.for_each(|(name, indexes)| wanted.entry(name.0).or_default().extend(indexes));
    wanted
}

async fn fetch<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    group: &GroupId,
    member: Option<(&StrBytes, i32)>,
    wanted: Option<&Wanted>,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
    rights.group(Operation::Describe, group)?;
    let host = shard.host_of(group).await?;
    let mut topics =
        host.read(|groups, cx| groups.fetch(cx, group, member, wanted, require_stable)).await??;
    if wanted.is_none() {
        topics.retain(|topic| rights.may_see(ResourceType::Topic, &topic.name));
    }
    for topic in &mut topics {
        let Err(error) = rights.topic(Operation::Describe, &topic.name) else { continue };
        for partition in &mut topic.partitions {
            *partition = OffsetFetchResponsePartitions::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(-1)
                .with_error_code(error.code());
        }
    }
    Ok(topics)
}

fn in_old_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
