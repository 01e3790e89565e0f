//! The transactions that partitions hold open, which of them hang, and aborting those.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{DescribeProducersRequest, WriteTxnMarkersRequest};

use super::error::{check, worst};
use super::{Client, Error, Result, TopicPartition, by_topic, topic_name};
use crate::metadata::name::TRANSACTIONS_TOPIC;

const PARTITIONS_PER_REQUEST: usize = 1000;

/// A producer's records in one partition that no marker follows yet.
pub(crate) struct OpenWrite {
    pub(crate) partition: TopicPartition,
    pub(crate) producer_id: i64,
    pub(crate) producer_epoch: i16,
    pub(crate) first_offset: i64,
    pub(crate) last_timestamp_ms: i64,
    coordinator_epoch: i32,
}

impl Client {
    /// In order of partition and offset.
    pub(crate) fn open_writes(&mut self, partitions: &[TopicPartition]) -> Result<Vec<OpenWrite>> {
        let (mut writes, mut asks) = (Vec::new(), Vec::from_iter(partitions.chunks(PARTITIONS_PER_REQUEST)));
        while let Some(some) = asks.pop() {
            match self.retry(|client| client.describe_producers(some)) {
                // corelog bounds the producers in a reply.
                Err(error) if error.code() == Some(ResponseError::InvalidRequest) && some.len() > 1 => {
                    asks.extend(some.chunks(some.len().div_ceil(2)));
                }
                outcome => writes.extend(outcome?),
            }
        }
        writes.sort_by(|a, b| (&a.partition, a.first_offset).cmp(&(&b.partition, b.first_offset)));
        Ok(writes)
    }

    fn describe_producers(&mut self, partitions: &[TopicPartition]) -> Result<Vec<OpenWrite>> {
        let topic = |name, indexes| TopicRequest::default().with_name(name).with_partition_indexes(indexes);
        let (mut writes, mut failures) = (Vec::new(), Vec::new());
        let work = self.by_leader(partitions.iter().map(|p| (p, p.index)), &mut failures)?.into_iter();
        let request = |parts| DescribeProducersRequest::default().with_topics(by_topic(parts, topic));
        let requests = Vec::from_iter(work.map(|(to, parts)| (to, request(parts))));
        for reply in self.call_each(&requests) {
            for topic in reply?.topics {
                for found in topic.partitions {
                    let partition = TopicPartition::new(&topic.name, found.partition_index);
                    let action = format_args!("list the producers of {partition}");
                    check(found.error_code, found.error_message.as_deref(), action)?;
                    let open = found.active_producers.iter().filter(|p| p.current_txn_start_offset >= 0);
                    writes.extend(open.map(|producer| OpenWrite {
                        partition: partition.clone(),
                        producer_id: producer.producer_id.0,
                        producer_epoch: producer.producer_epoch as i16,
                        first_offset: producer.current_txn_start_offset,
                        last_timestamp_ms: producer.last_timestamp,
                        coordinator_epoch: producer.coordinator_epoch,
                    }));
                }
            }
        }
        worst(failures).map(|()| writes)
    }

    /// Those of `writes` that no coordinator will end. A coordinator lists a partition from before the first
    /// record until after the marker. So one hangs if it is open both before and after a look that misses it.
    pub(crate) fn hanging(&mut self, mut writes: Vec<OpenWrite>) -> Result<Vec<OpenWrite>> {
        if writes.is_empty() {
            return Ok(writes);
        }
        let transactions = self.retry(|client| {
            let leaders = client.transaction_leaders()?;
            let transactions = client.list_transactions(true)?;
            if client.transaction_leaders()? != leaders {
                return Err(unsettled("a coordinator has just moved"));
            }
            Ok(transactions)
        })?;
        let known =
            transactions.iter().flat_map(|open| open.partitions.iter().map(|p| (open.producer_id, p)));
        let known: HashSet<(i64, &TopicPartition)> = known.collect();
        writes.retain(|write| !known.contains(&(write.producer_id, &write.partition)));

        let identity = |write: &OpenWrite| (write.partition.clone(), write.producer_id, write.first_offset);
        let suspects: HashSet<_> = writes.iter().map(identity).collect();
        let mut partitions = Vec::from_iter(writes.into_iter().map(|write| write.partition));
        partitions.dedup();
        let mut still_open = self.open_writes(&partitions)?;
        still_open.retain(|write| suspects.contains(&identity(write)));
        Ok(still_open)
    }

    /// Nobody lists the transactions of a partition without a leader, and they would all seem to hang.
    fn transaction_leaders(&mut self) -> Result<Vec<i32>> {
        let topics = self.existing_topics(&[TRANSACTIONS_TOPIC])?;
        let leaders = topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.leader);
        let leaders: Option<Vec<i32>> = leaders.collect();
        leaders.ok_or_else(|| unsettled(&format!("a partition of {TRANSACTIONS_TOPIC} has no leader")))
    }

    /// Writes an abort marker past the coordinator. It is only safe for one that hangs.
    pub(crate) fn abort_write(&mut self, write: &OpenWrite) -> Result<()> {
        let partition = &write.partition;
        let topic = WritableTxnMarkerTopic::default()
            .with_name(topic_name(&partition.topic))
            .with_partition_indexes(vec![partition.index]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(write.producer_id.into())
            .with_producer_epoch(write.producer_epoch)
            .with_coordinator_epoch(write.coordinator_epoch.max(0))
            .with_transaction_result(false)
            .with_topics(vec![topic]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        self.retry(|client| {
            let leader = client.leader(partition)?;
            let reply = client.call(&leader, &request)?;
            let topics = reply.markers.iter().flat_map(|marker| &marker.topics);
            topics.flat_map(|topic| &topic.partitions).try_for_each(|result| {
                let action =
                    format_args!("abort the transaction at offset {} of {partition}", write.first_offset);
                check(result.error_code, None, action)
            })
        })
    }
}

fn unsettled(cause: &str) -> Error {
    Error::refused("tell which transactions hang", ResponseError::CoordinatorNotAvailable, Some(cause))
}
