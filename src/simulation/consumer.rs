//! A consumer that follows one partition through a fetch session, and now and then reads it again.

use kafka_protocol::ResponseError::{self, OffsetOutOfRange};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, TopicName};

use super::cluster::Cluster;
use super::filter::Filter;
use super::ledger::{batches, for_each_record, serial_of};
use super::wire::Connection;
use crate::env::Clock;
use crate::types::{Offset, PartitionId, ProducerId};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const MAX_REWINDS: usize = 2;

struct Consumer<'a> {
    cluster: &'a Cluster,
    id: PartitionId,
    topic: TopicName,
    reads_committed: bool,
    position: Offset,
    /// The newest leader epoch that it has heard of, and the highest watermark, or else last stable offset.
    epoch: i32,
    watermark: Offset,
    last_watermark: Offset,
    rewinds: usize,
}

/// Completes once it has read all that the producers wrote.
pub(super) async fn consume(cluster: &Cluster, id: PartitionId, topic: TopicName, reads_committed: bool) {
    let (position, watermark) = (Offset(0), Offset(0));
    let mut consumer = Consumer {
        cluster,
        id,
        topic,
        reads_committed,
        position,
        epoch: -1,
        watermark,
        last_watermark: watermark,
        rewinds: 0,
    };
    while consumer.follow_leader().await.is_none() {
        cluster.back_off().await;
    }
}

impl Consumer<'_> {
    async fn follow_leader(&mut self) -> Option<()> {
        let (cluster, id) = (self.cluster, self.id);
        let connection = &mut Connection::to_leader(cluster, id, &mut self.epoch).await?;
        if let Some(latest) = self.list_offset(connection, LATEST).await? {
            self.check_latest(latest);
        }
        let mut session = (0, 0);
        while !(cluster.are_producers_done() && self.position >= self.end()) {
            match self.fetch(connection, &mut session).await? {
                Ok(()) if self.rewinds < MAX_REWINDS && cluster.sim.one_in(30) => {
                    self.rewinds += 1;
                    self.position = Offset(cluster.sim.pick(..=self.position.0 as usize) as i64);
                }
                Ok(()) => {}
                Err(OffsetOutOfRange) => {
                    let (position, trimmed) = (self.position, cluster.ledger(id).trimmed);
                    let is_excused = position < trimmed || cluster.ledger(id).is_forfeit;
                    assert!(is_excused, "{}: offset {position} is out of range", cluster.ledger(id).name);
                    self.position = self.list_offset(connection, EARLIEST).await??;
                }
                Err(error) => {
                    assert!(error.is_retriable(), "{}: a consumer gets {error:?}", cluster.ledger(id).name);
                    return None;
                }
            }
        }
        Some(())
    }

    fn check_latest(&self, latest: Offset) {
        let ledger = self.cluster.ledger(self.id);
        if ledger.is_forfeit {
            return;
        }
        let (name, before) = (&ledger.name, self.watermark);
        // A leader with an earlier start may know of an open transaction that the last one had no batch of.
        let may_fall = self.reads_committed && ledger.trimmed > Offset(0) && latest <= ledger.trimmed;
        assert!(latest >= before || may_fall, "{name}: the latest offset falls from {before} to {latest}");
        let limit = if self.reads_committed { ledger.highest_stable_offset() } else { ledger.committed.0 };
        assert!(latest <= limit, "{name}: the latest offset is given as {latest}, and is at most {limit}");
    }

    fn end(&self) -> Offset {
        let ledger = self.cluster.ledger(self.id);
        let may_hang = self.reads_committed && self.cluster.verdicts.is_forfeit.get();
        if ledger.is_forfeit || may_hang { self.last_watermark } else { ledger.committed.0 }
    }

    /// The inner `None` is a refusal.
    async fn list_offset(&self, connection: &mut Connection, timestamp: i64) -> Option<Option<Offset>> {
        let partition = ListOffsetsPartition::default().with_partition_index(self.id.index);
        let partition = partition.with_current_leader_epoch(self.epoch).with_timestamp(timestamp);
        let topic =
            ListOffsetsTopic::default().with_name(self.topic.clone()).with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let response = connection.call(&request.with_isolation_level(self.reads_committed.into()), 7).await;
        let found = &response?.topics[0].partitions[0];
        Some((found.error_code == 0).then_some(Offset(found.offset)))
    }

    /// `session` is the id and the epoch.
    async fn fetch(
        &mut self,
        connection: &mut Connection,
        session: &mut (i32, i32),
    ) -> Option<Result<(), ResponseError>> {
        let (cluster, id) = (self.cluster, self.id);
        let partition = FetchPartition::default().with_partition(id.index).with_fetch_offset(self.position.0);
        let max_bytes = cluster.sim.choose(&[1000, 1 << 20, 1 << 20]);
        let partition = partition.with_current_leader_epoch(self.epoch).with_partition_max_bytes(max_bytes);
        let topic = FetchTopic::default().with_topic_id(id.topic.into()).with_partitions(vec![partition]);
        let request =
            FetchRequest::default().with_max_wait_ms(1000).with_min_bytes(1).with_topics(vec![topic]);
        let request = request.with_isolation_level(self.reads_committed.into());
        let response =
            connection.call(&request.with_session_id(session.0).with_session_epoch(session.1), 15).await?;
        if response.error_code != 0 {
            return None;
        }
        *session = if response.session_id == 0 { (0, 0) } else { (response.session_id, session.1 + 1) };
        let Some(data) = response.responses.iter().flat_map(|topic| &topic.partitions).next() else {
            return Some(Ok(()));
        };
        if let Some(error) = ResponseError::try_from_code(data.error_code) {
            return Some(Err(error));
        }
        self.last_watermark =
            Offset(if self.reads_committed { data.last_stable_offset } else { data.high_watermark });
        self.watermark = self.watermark.max(self.last_watermark);
        let aborted = data.aborted_transactions.iter().flatten();
        let mut filter =
            Filter::new(aborted.map(|it| (ProducerId(it.producer_id.0), Offset(it.first_offset))).collect());
        let mut next = None;
        for (header, batch) in batches(data.records.as_deref().unwrap_or_default()) {
            let ledger = &mut *cluster.ledger(id);
            if self.reads_committed && filter.check(ledger, header, batch) {
                cluster.count("aborted batches that a consumer dropped");
            }
            for_each_record(batch, |record| {
                let offset = record.offset;
                if offset >= self.position {
                    let may_skip = ledger.is_compacted || offset == self.position;
                    assert!(may_skip, "{}: a consumer at {} is given {offset}", ledger.name, self.position);
                    if !header.is_control() {
                        ledger.witness("a consumer", offset, serial_of(record));
                    }
                    self.position = offset + 1;
                }
            });
            next = Some(header.next_offset());
        }
        if let Some(next) = next {
            cluster.trace(format_args!("{}: a consumer has read up to {next}", cluster.ledger(id).name));
            self.position = next;
            // Lets a burst gather, which saves fetches.
            cluster.sim.sleep(cluster.pick_ms(0..20)).await;
        }
        Some(Ok(()))
    }
}
