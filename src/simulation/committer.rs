//! A group that commits ever higher offsets, and reads them back from each coordinator that it meets.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use super::admin::{FIRST_TOPIC, topic_name};
use super::cluster::Cluster;
use super::ledger::Holds;
use super::wire::{Connection, Coordinator};

const GROUP: &str = "group";

struct Committer<'a> {
    cluster: &'a Cluster,
    sent: i64,
    acknowledged: i64,
    /// The version of the agreed metadata at that time. A broker with an older image may answer from the past.
    acknowledged_at: u64,
    /// Commits that failed after the last acknowledged one, and may have been stored all the same.
    failed: BTreeSet<i64>,
    /// Commits that got no reply, and may yet arrive.
    unanswered: BTreeSet<i64>,
}

/// Commits offsets of the first partition of the first topic.
pub(super) async fn commit_offsets(cluster: &Cluster) {
    let (failed, unanswered) = Default::default();
    let mut committer =
        Committer { cluster, sent: 0, acknowledged: -1, acknowledged_at: 0, failed, unanswered };
    while committer.use_coordinator().await.is_none() {
        cluster.back_off().await;
    }
}

pub(super) fn group_id(group: &'static str) -> GroupId {
    GroupId(StrBytes::from_static_str(group))
}

pub(super) fn are_offsets_forfeit(cluster: &Cluster) -> bool {
    cluster.ledgers.borrow().values().any(|ledger| ledger.holds == Holds::Offsets && ledger.is_forfeit)
}

/// The group's offset in the first partition of the first topic, or -1.
pub(super) async fn fetch_offset(
    connection: &mut Connection,
    group: &'static str,
    require_stable: bool,
) -> Option<Result<i64, ResponseError>> {
    let topic =
        OffsetFetchRequestTopic::default().with_name(topic_name(FIRST_TOPIC)).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(Some(vec![topic]));
    let response = connection.call(&request.with_require_stable(require_stable), 7).await;
    let response = response.filter(|response| response.error_code == 0)?;
    let found = response.topics[0].partitions.first()?;
    Some(ResponseError::try_from_code(found.error_code).map_or(Ok(found.committed_offset), Err))
}

impl Committer<'_> {
    async fn use_coordinator(&mut self) -> Option<()> {
        let connection = &mut Connection::to_coordinator(self.cluster, Coordinator::Group, GROUP).await?;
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
            .with_name(topic_name(FIRST_TOPIC))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(group_id(GROUP)).with_topics(vec![topic]);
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
        let is_informed = connection.node(cluster).process()?.image_version() >= self.acknowledged_at;
        let found = fetch_offset(connection, GROUP, false).await?.ok()?;
        if is_informed && !are_offsets_forfeit(cluster) {
            let is_possible = found == self.acknowledged
                || self.failed.contains(&found)
                || self.unanswered.contains(&found);
            assert!(is_possible, "the group's offset is {found}, but {} was committed", self.acknowledged);
        }
        Some(())
    }
}
