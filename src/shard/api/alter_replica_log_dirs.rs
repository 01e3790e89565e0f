//! AlterReplicaLogDirs. A running broker moves no replica between its directories, so this only confirms the one
//! that holds it. The plans that `kafka-reassign-partitions` prints for a rollback ask for just that.

use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult as PartitionResult, AlterReplicaLogDirTopicResult as TopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use super::admin::by_topic;
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::rights::Rights;
use crate::types::PartitionId;

pub(super) fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (allowed, mut results) = (rights.cluster(Operation::Alter), Vec::new());
    for directory in &request.dirs {
        let asked = shard.log_dirs.iter().position(|path| path == Path::new(directory.path.as_str()));
        for topic in &directory.topics {
            results.extend(topic.partitions.iter().map(|&index| {
                let confirmed = allowed.and_then(|()| confirm(shard, &topic.name, index, asked));
                let code = confirmed.err().map_or(0, |error| error.code());
                (
                    topic.name.clone(),
                    PartitionResult::default().with_partition_index(index).with_error_code(code),
                )
            }));
        }
    }
    // The reply has no room for a message.
    if results.iter().any(|(_, result)| result.error_code == ResponseError::PolicyViolation.code()) {
        tracing::warn!(
            "a client asked to move a replica to another data directory, which a running broker cannot do: \
             put \"any\" in the plan's log_dirs, or stop the broker and move the partition's files"
        );
    }
    let topics = by_topic(results.into_iter())
        .map(|(name, results)| TopicResult::default().with_topic_name(name).with_partitions(results));
    AlterReplicaLogDirsResponse::default().with_results(topics.collect())
}

fn confirm<E: Env>(
    shard: &Shard<E>,
    name: &str,
    index: i32,
    asked: Option<usize>,
) -> Result<(), ResponseError> {
    let (image, asked) = (shard.mailbox.image(), asked.ok_or(ResponseError::LogDirNotFound)?);
    let topic = image.topic_by_name(name);
    let topic = topic
        .filter(|topic| topic.partition(index).is_some_and(|it| it.shard_on(shard.config.node_id).is_some()));
    // The tool asks again after this error, until the broker hears of its new replica.
    let id = PartitionId { topic: topic.ok_or(ResponseError::ReplicaNotAvailable)?.id, index };
    let held_in = shard.commons.homes().place(id, |at| shard.stores.all()[at].spare_bytes()).directory;
    if held_in == asked { Ok(()) } else { Err(ResponseError::PolicyViolation) }
}
