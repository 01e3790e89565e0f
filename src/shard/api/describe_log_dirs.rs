//! DescribeLogDirs. Shard 0, which has the broker's plain id, answers for the whole process. The others give
//! the directories without partitions, so a client that asks every node counts each partition once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::admin::{text, topic_name};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::mailbox::Holding;
use crate::metadata::Partition;
use crate::shard::Shard;
use crate::shard::commons::Home;
use crate::shard::link::{Link, Use};
use crate::types::PartitionId;

/// State files of partitions at rest that a shard reads at once.
const READS_AT_ONCE: usize = 8;
/// A reply waits for no more room than this, which every budget has.
const LEAST_ROOM_BYTES: usize = 1 << 20;

type Topics<'a> = BTreeMap<&'a str, Vec<DescribeLogDirsPartition>>;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    if let Err(error) = shard.rights(link).cluster(Operation::Describe) {
        // Before the reply had a field for the error, no directories meant this one.
        return DescribeLogDirsResponse::default().with_error_code(error.code());
    }
    let wanted = request.topics.as_ref().map(|topics| {
        let mut wanted = HashMap::<&str, HashSet<i32>>::new();
        for topic in topics {
            wanted.entry(&topic.topic).or_default().extend(&topic.partitions);
        }
        wanted
    });
    let mut census = Vec::new();
    if shard.index.0 == 0 && wanted.as_ref().is_none_or(|wanted| !wanted.is_empty()) {
        let Some(answers) = take_census(shard, link).await else {
            // The connection is closing, and a reply without partitions would be a false one.
            let results = shard.log_dirs.iter().map(|path| describe(shard, path, Topics::new()));
            let results =
                results.map(|result| result.with_error_code(ResponseError::KafkaStorageError.code()));
            return DescribeLogDirsResponse::default().with_results(results.collect());
        };
        census = answers;
    }
    let image = shard.mailbox.image();
    let mut by_directory = vec![Topics::new(); shard.log_dirs.len()];
    for &Holding { id, directory, size_bytes } in census.iter().flat_map(|holdings| holdings.iter()) {
        let Some(name) = image.topic_by_id(id.topic).map(|topic| topic.name.as_str()) else { continue };
        if wanted.as_ref().is_none_or(|wanted| wanted.get(name).is_some_and(|all| all.contains(&id.index))) {
            let partition = DescribeLogDirsPartition::default().with_partition_index(id.index);
            let partitions = by_directory[directory].entry(name).or_default();
            partitions.push(partition.with_partition_size(size_bytes as i64));
        }
        shard.env.yield_if_needed().await;
    }
    let results = shard.log_dirs.iter().zip(by_directory).map(|(path, topics)| describe(shard, path, topics));
    DescribeLogDirsResponse::default().with_results(results.collect())
}

/// Also takes the memory for a reply, since several may be in the making at once.
async fn take_census<E: Env>(shard: &Shard<E>, link: &Link) -> Option<Vec<Arc<Vec<Holding>>>> {
    let census = link.while_open(shard.mailbox.take_census()).await?;
    let count: usize = census.iter().map(|holdings| holdings.len()).sum();
    let reply_bytes = 2 * count * size_of::<DescribeLogDirsPartition>();
    link.room(reply_bytes.min(LEAST_ROOM_BYTES)).await?;
    link.hold(Use::Work, reply_bytes);
    Some(census)
}

fn describe<E: Env>(shard: &Shard<E>, path: &Path, topics: Topics<'_>) -> DescribeLogDirsResult {
    let topics = topics.into_iter().map(|(name, mut partitions)| {
        partitions.sort_by_key(|partition| partition.partition_index);
        DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    let or_unknown =
        |bytes: std::io::Result<u64>| bytes.map_or(-1, |bytes| bytes.try_into().unwrap_or(i64::MAX));
    DescribeLogDirsResult::default()
        .with_log_dir(text(&path.to_string_lossy()))
        .with_topics(topics.collect())
        .with_total_bytes(or_unknown(shard.env.total_bytes(path)))
        .with_usable_bytes(or_unknown(shard.env.free_bytes(path)))
}

/// This shard's answer to a census.
pub(in crate::shard) async fn holdings<E: Env>(shard: &Shard<E>) -> Vec<Holding> {
    let (image, stores) = (shard.mailbox.image(), shard.stores.all());
    let is_here = |partition: &Partition| partition.shard_on(shard.config.node_id) == Some(shard.index);
    let held = image.topics().flat_map(|topic| {
        let held = (0..).zip(&topic.partitions).filter(|(_, partition)| is_here(partition));
        held.map(|(index, _)| PartitionId { topic: topic.id, index })
    });
    let measure = async |id: PartitionId| {
        // Measuring gives a partition its directory, which a deleted one would keep for ever.
        shard.mailbox.image().topic_by_id(id.topic)?.partition(id.index).filter(|it| is_here(it))?;
        let Home { directory, may_have_files, .. } =
            *shard.commons.homes().place(id, |at| stores[at].spare_bytes());
        let size_bytes = if may_have_files { stores[directory].stored_bytes(id).await } else { 0 };
        Some(Holding { id, directory, size_bytes })
    };
    let (mut measured, mut holdings) =
        (stream::iter(held).map(measure).buffer_unordered(READS_AT_ONCE), Vec::new());
    while let Some(holding) = measured.next().await {
        holdings.extend(holding);
        shard.env.yield_if_needed().await;
    }
    holdings
}
