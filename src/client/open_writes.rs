//! The transactions that partitions hold open, which of them hang, and aborting those.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{DescribeProducersRequest, MetadataRequest, WriteTxnMarkersRequest};

use super::error::{check, worst};
use super::{Client, Error, Result, TopicPartition, by_topic, topic_name};
use crate::metadata::name::TRANSACTIONS_TOPIC;

const PARTITIONS_PER_REQUEST: usize = 1000;

/// A producer's records in one partition that no marker follows yet.
#[derive(Clone)]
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

    /// The leader and leader epoch of each partition of transactions, once every node says the same. Nobody lists
    /// the transactions of one whose leader is missing or has yet to hear that it leads, and all would seem to hang.
    fn transaction_leaders(&mut self) -> Result<BTreeMap<i32, (i32, i32)>> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(TRANSACTIONS_TOPIC)));
        let request =
            MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let nodes = self.nodes()?;
        let requests = Vec::from_iter(nodes.values().map(|address| (address.clone(), request.clone())));
        let mut views = Vec::new();
        for reply in self.call_each(&requests) {
            let mut view = BTreeMap::new();
            for topic in reply?.topics {
                if topic.error_code != ResponseError::UnknownTopicOrPartition.code() {
                    check(topic.error_code, None, "find the coordinators")?;
                }
                view.extend(
                    topic.partitions.iter().map(|p| (p.partition_index, (p.leader_id.0, p.leader_epoch))),
                );
            }
            views.push(view);
        }
        views.dedup();
        let Ok([leaders]) = <[_; 1]>::try_from(views) else {
            return Err(unsettled("the brokers disagree on who the coordinators are"));
        };
        if leaders.values().any(|(leader, _)| !nodes.contains_key(leader)) {
            return Err(unsettled(&format!("a partition of {TRANSACTIONS_TOPIC} has no leader")));
        }
        Ok(leaders)
    }

    /// Aborts `write` if it still hangs, and says whether it did. A marker does not name its transaction and
    /// would end the producer's next one as well, so every attempt looks first.
    pub(crate) fn abort_hanging(&mut self, write: &OpenWrite) -> Result<bool> {
        self.retry(|client| match client.hanging(vec![write.clone()])?.pop() {
            Some(write) => client.write_abort_marker(&write).map(|()| true),
            None => Ok(false),
        })
    }

    fn write_abort_marker(&mut self, write: &OpenWrite) -> Result<()> {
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
        let leader = self.leader(partition)?;
        let reply = self.call(&leader, &request)?;
        let topics = reply.markers.iter().flat_map(|marker| &marker.topics);
        topics.flat_map(|topic| &topic.partitions).try_for_each(|result| {
            let action =
                format_args!("abort the transaction at offset {} of {partition}", write.first_offset);
            check(result.error_code, None, action)
        })
    }
}

fn unsettled(cause: &str) -> Error {
    Error::refused("tell which transactions hang", ResponseError::CoordinatorNotAvailable, Some(cause))
}
