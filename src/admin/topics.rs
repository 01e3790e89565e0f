//! What is said of a topic beyond its metadata. [`Client`](crate::client::Client) creates, grows and deletes it.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::client::{Reassigning, Topic, TopicPartition};
use crate::protocol::explain::Explained;

/// That of the first partition, once any move of it has ended.
pub(crate) fn replication_factor(topic: &Topic, moves: &BTreeMap<TopicPartition, Reassigning>) -> usize {
    let removing = moves.get(&TopicPartition::new(&topic.name, 0)).map_or(&[][..], |moving| &moving.removing);
    topic.partitions[0].replicas.iter().filter(|broker| !removing.contains(broker)).count()
}

/// Why a partition's oldest data is still there.
#[derive(Serialize, ToSchema)]
pub(crate) struct Retention {
    pub(crate) partition: i32,
    pub(crate) start_offset: i64,
    pub(crate) end_offset: i64,
    pub(crate) size_bytes: i64,
    pub(crate) segments: i32,
    /// When it goes if nothing more is written, if time alone makes it go.
    pub(crate) expires_at_ms: Option<i64>,
    pub(crate) reason: String,
    /// Why compaction or retention last failed, until it has succeeded again.
    pub(crate) trouble: Option<String>,
}

impl From<Explained> for Retention {
    fn from(row: Explained) -> Retention {
        Retention {
            partition: row.index,
            start_offset: row.start_offset,
            end_offset: row.end_offset,
            size_bytes: row.size_bytes,
            segments: row.segments,
            expires_at_ms: row.goes_at_ms,
            reason: row.reason,
            trouble: row.trouble,
        }
    }
}
