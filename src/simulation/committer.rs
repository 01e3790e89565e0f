//! A group that commits ever higher offsets, and reads them back from each coordinator that it meets.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use super::wire::Connection;
use crate::metadata::name::OFFSETS_TOPIC;
use crate::types::PartitionId;

const GROUP: StrBytes = StrBytes::from_static_str("group");

struct Committer<'a> {
    cluster: &'a Cluster,
    topic: TopicName,
    sent: i64,
    acknowledged: i64,
    /// The version of the agreed metadata at that time. A broker with an older image may answer from the past.
    acknowledged_at: u64,
    /// Commits that failed after the last acknowledged one, and may have been stored all the same.
    failed: BTreeSet<i64>,
    /// Commits that got no reply, and may yet arrive.
    unanswered: BTreeSet<i64>,
}

/// Commits offsets of the first partition of `topic`, which is never deleted.
pub(super) async fn commit_offsets(cluster: &Cluster, topic: TopicName) {
    let (failed, unanswered) = Default::default();
    let mut committer =
        Committer { cluster, topic, sent: 0, acknowledged: -1, acknowledged_at: 0, failed, unanswered };
    while committer.use_coordinator().await.is_none() {
        cluster.back_off().await;
    }
}

impl Committer<'_> {
    async fn use_coordinator(&mut self) -> Option<()> {
        let request = FindCoordinatorRequest::default().with_key(GROUP);
        let found = Connection::to_any_broker(self.cluster).await?.call(&request, 3).await;
        let found = found.filter(|found| found.error_code == 0)?;
        let connection = &mut Connection::open(&self.cluster.sim, &found.host, found.port).await?;
        self.check(connection).await?;
        loop {
            let is_last = self.cluster.rest(self.sent as usize > self.cluster.scenario.bursts).await;
            if is_last || self.cluster.sim.one_in(3) {
                self.check(connection).await?;
            }
            self.commit(connection).await?;
            if is_last {
                return Some(());
            }
        }
    }

    async fn commit(&mut self, connection: &mut Connection) -> Option<()> {
        self.sent += 1;
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(self.sent);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.clone())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(GroupId(GROUP)).with_topics(vec![topic]);
        self.unanswered.insert(self.sent);
        let error = connection.call(&request, 8).await?.topics[0].partitions[0].error_code;
        self.unanswered.remove(&self.sent);
        self.cluster.trace(format_args!("the commit of offset {} gets error code {error}", self.sent));
        if error != 0 {
            self.failed.insert(self.sent);
            return None;
        }
        (self.acknowledged, self.acknowledged_at) = (self.sent, self.cluster.quorum.image().version());
        self.failed.clear();
        self.cluster.count("offset commits");
        Some(())
    }

    async fn check(&mut self, connection: &mut Connection) -> Option<()> {
        let cluster = self.cluster;
        let node = cluster.nodes.iter().find(|node| node.host == connection.host).expect("a broker's host");
        let is_informed = node.process()?.image_version() >= self.acknowledged_at;
        let topic =
            OffsetFetchRequestTopic::default().with_name(self.topic.clone()).with_partition_indexes(vec![0]);
        let request =
            OffsetFetchRequest::default().with_group_id(GroupId(GROUP)).with_topics(Some(vec![topic]));
        let response = connection.call(&request, 7).await.filter(|response| response.error_code == 0)?;
        let found =
            response.topics[0].partitions.first().filter(|found| found.error_code == 0)?.committed_offset;
        let id = PartitionId { topic: cluster.quorum.image().topic_by_name(OFFSETS_TOPIC)?.id, index: 0 };
        if is_informed && !cluster.ledger(id).is_forfeit {
            let is_possible = found == self.acknowledged
                || self.failed.contains(&found)
                || self.unanswered.contains(&found);
            assert!(is_possible, "the group's offset is {found}, but {} was committed", self.acknowledged);
        }
        Some(())
    }
}
