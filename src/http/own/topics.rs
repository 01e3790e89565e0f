//! Topics with their sizes, where their partitions are, and why their data is still there.

use std::collections::BTreeSet;

use serde::Serialize;
use utoipa::ToSchema;

use super::SHORT_TIMEOUT;
use crate::admin::cluster::{ids, replica_ids, risk};
use crate::admin::moves::layout_of;
use crate::admin::topics::{Retention, replication_factor};
use crate::client::{self, Client, TopicPartition};
use crate::http::{ApiError, Caller, Json, Path};
use crate::types::{BrokerId, WireNodeId};

#[derive(Serialize, ToSchema)]
pub(super) struct TopicSummaries {
    topics: Vec<TopicSummary>,
}

#[derive(Serialize, ToSchema)]
struct TopicSummary {
    topic: String,
    internal: bool,
    partitions: usize,
    replication_factor: usize,
    /// Of the leaders that answer. It takes Describe on the cluster.
    size_bytes: Option<u64>,
    /// This and the next two count partitions.
    under_replicated: usize,
    offline: usize,
    moving: usize,
}

/// List the topics with their sizes and health
#[utoipa::path(get, path = "/api/v1/topics", tag = "topics", responses((status = 200, body = TopicSummaries)))]
pub(super) async fn topic_summaries(caller: Caller) -> Result<Json<TopicSummaries>, ApiError> {
    caller.within(SHORT_TIMEOUT).run(summaries).await.map(Json)
}

/// Not from the layout, which is refused whole to a caller who may see only some topics.
fn summaries(client: &mut Client) -> client::Result<TopicSummaries> {
    let (topics, moves) = (client.all_topics()?, client.reassignments()?);
    let broker = |leader: Option<i32>| -> Option<BrokerId> { Some(WireNodeId::split(leader?)?.0) };
    let leaders = topics.iter().flat_map(|topic| &topic.partitions).filter_map(|one| broker(one.leader));
    let sizes = client.sizes(BTreeSet::from_iter(leaders))?;
    let rows = topics.iter().map(|topic| {
        let (name, partitions) = (&topic.name, || topic.partitions.iter());
        let move_of = |index| moves.get(&TopicPartition::new(name, index));
        let lagging = partitions().filter(|one| {
            let is_new = |id| move_of(one.index).is_some_and(|moving| moving.adding.contains(id));
            one.replicas.iter().any(|id| !one.isr.contains(id) && !is_new(id))
        });
        let held = partitions().filter_map(|one| sizes.get(broker(one.leader)?, name, one.index));
        TopicSummary {
            topic: name.clone(),
            internal: topic.internal,
            partitions: topic.partitions.len(),
            replication_factor: replication_factor(topic, &moves),
            size_bytes: held.reduce(u64::saturating_add),
            under_replicated: lagging.count(),
            offline: partitions().filter(|one| one.leader.is_none()).count(),
            moving: partitions().filter_map(|one| move_of(one.index)).count(),
        }
    });
    Ok(TopicSummaries { topics: rows.collect() })
}

#[derive(Serialize, ToSchema)]
pub(super) struct TopicPlacement {
    topic: String,
    internal: bool,
    replication_factor: usize,
    partitions: Vec<PartitionPlacement>,
}

#[derive(Serialize, ToSchema)]
struct PartitionPlacement {
    partition: i32,
    leader: Option<i32>,
    /// The leader's.
    shard: Option<u16>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    adding: Vec<i32>,
    removing: Vec<i32>,
    min_isr: u32,
    /// `no-leader`, `under-min-isr` or `under-replicated`.
    risk: Option<&'static str>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
    /// The leader's. It takes Describe on the cluster.
    size_bytes: Option<u64>,
}

/// Show each partition's brokers, offsets and size
#[utoipa::path(get, path = "/api/v1/topics/{topic}", tag = "topics", params(("topic" = String, Path)),
    responses((status = 200, body = TopicPlacement)))]
pub(super) async fn topic_placement(
    caller: Caller,
    Path(topic): Path<String>,
) -> Result<Json<TopicPlacement>, ApiError> {
    caller.within(SHORT_TIMEOUT).run(|client| placement(client, topic)).await.map(Json)
}

fn placement(client: &mut Client, name: String) -> client::Result<TopicPlacement> {
    let (topic, layout) = (client.topic(&name)?, layout_of(client, Some(&name))?);
    let ends = client.available_ends(&Vec::from_iter(topic.led_partitions()))?;
    let starts = client.available_starts(&Vec::from_iter(ends.keys().cloned()))?;
    let sizes = client.sizes(BTreeSet::from_iter(layout.partitions().filter_map(|(_, one)| one.leader)))?;
    let rows = layout.partitions().map(|(_, one)| {
        let (key, moving) = (TopicPartition::new(&name, one.index), one.moving.as_ref());
        let leader = one.replicas.iter().find(|replica| Some(replica.0) == one.leader);
        PartitionPlacement {
            partition: one.index,
            leader: leader.map(|(broker, _)| broker.0),
            shard: leader.map(|(_, shard)| shard.0),
            replicas: replica_ids(one),
            isr: ids(&one.isr),
            adding: moving.map(|moving| ids(&moving.adding)).unwrap_or_default(),
            removing: moving.map(|moving| ids(&moving.removing)).unwrap_or_default(),
            min_isr: one.min_isr,
            risk: risk(one),
            start_offset: starts.get(&key).copied(),
            end_offset: ends.get(&key).copied(),
            size_bytes: one.leader.and_then(|leader| sizes.get(leader, &name, one.index)),
        }
    });
    let partitions = rows.collect();
    let replication_factor = layout.partition(&name, 0).map_or(0, |first| first.destination().count());
    Ok(TopicPlacement { topic: name, internal: topic.internal, replication_factor, partitions })
}

#[derive(Serialize, ToSchema)]
pub(super) struct TopicRetention {
    topic: String,
    /// Those that have a leader.
    partitions: Vec<Retention>,
}

/// Say why each partition's oldest data is still there, and when it goes
#[utoipa::path(get, path = "/api/v1/topics/{topic}/retention", tag = "topics", params(("topic" = String, Path)),
    responses((status = 200, body = TopicRetention)))]
pub(super) async fn topic_retention(
    caller: Caller,
    Path(topic): Path<String>,
) -> Result<Json<TopicRetention>, ApiError> {
    let retention = caller.run(|client| {
        let led = Vec::from_iter(client.topic(&topic)?.led_partitions());
        let partitions = client.explain(&led)?.into_iter().map(Retention::from).collect();
        Ok::<_, ApiError>(TopicRetention { topic, partitions })
    });
    retention.await.map(Json)
}
