//! An idempotent producer for one topic, with `acks=all`.
//!
//! It gathers a batch for each partition and sends them all together. A retry sends the same bytes with the
//! same sequence numbers, so records arrive once and in order. After an error the producer is useless.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::error::{check, worst};
use super::partitioner::partition_of;
use super::{Client, Error, Resource, Result, Topic, TopicPartition, by_topic};
use crate::record::{self, Builder, Codec, HEADER_BYTES, Recompression};
use crate::types::ProducerId;

/// How much is gathered, over all partitions, before it is sent.
pub(super) const ROUND_BYTES: usize = 1_000_000;
/// The most that lengths and deltas add to a record, and to each of its headers.
const RECORD_OVERHEAD_BYTES: usize = 36;
const HEADER_OVERHEAD_BYTES: usize = 10;
const METADATA_MAX_AGE: Duration = Duration::from_secs(30);
const ALL_ACKS: i16 = -1;
/// The Java client's defaults.
const GZIP_LEVEL: i32 = 6;
const ZSTD_LEVEL: i32 = 3;

pub(crate) struct Outgoing<'a> {
    /// Without one, the key decides. Records without a key stay on one partition for a round.
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp_ms: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

impl Outgoing<'_> {
    pub(super) fn max_size_bytes(&self) -> usize {
        let size = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers =
            self.headers.iter().map(|&(name, value)| HEADER_OVERHEAD_BYTES + name.len() + size(value));
        RECORD_OVERHEAD_BYTES + size(self.key) + size(self.value) + headers.sum::<usize>()
    }

    pub(super) fn partition_in(&self, topic: &Topic, round: usize) -> Result<i32> {
        let count = topic.partitions.len();
        Ok(match (self.partition, self.key) {
            (Some(index), _) if (0..count as i32).contains(&index) => index,
            (Some(index), _) => topic.partition(index)?.index,
            (None, Some(key)) => partition_of(key, count) as i32,
            (None, None) => {
                let mut turns = (0..count).map(|skip| &topic.partitions[(round + skip) % count]);
                turns.find(|partition| partition.leader.is_some()).map_or(0, |partition| partition.index)
            }
        })
    }
}

/// A producer's id, and the next sequence number for each partition.
pub(super) struct Sequences {
    id: ProducerId,
    epoch: i16,
    /// By name, as batches are addressed. If a topic is made anew under a batch, starting again at 0 could make
    /// the next one pass for its duplicate.
    next: BTreeMap<TopicPartition, i32>,
}

impl Sequences {
    pub(super) fn start(client: &mut Client) -> Result<Sequences> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        client.retry(|client| {
            let reply = client.call_controller(&request)?;
            check(reply.error_code, None, "get a producer id")?;
            Ok(Sequences {
                id: ProducerId(reply.producer_id.0),
                epoch: reply.producer_epoch,
                next: BTreeMap::new(),
            })
        })
    }

    pub(super) fn stamp(&mut self, mut batch: BytesMut, topic: &Topic, index: i32, count: i32) -> Bytes {
        let sequence = self.next.entry(TopicPartition::new(&topic.name, index)).or_default();
        record::stamp_producer(&mut batch, self.id, self.epoch, *sequence);
        *sequence = sequence.wrapping_add(count) & i32::MAX;
        batch.freeze()
    }
}

pub(crate) struct Producer<'a> {
    client: &'a mut Client,
    topic: Topic,
    topic_seen: Instant,
    max_batch_bytes: Option<usize>,
    codec: Option<Codec>,
    sequences: Sequences,
    /// Each with its number of records, by partition.
    gathered: BTreeMap<i32, (Builder, i32)>,
    gathered_bytes: usize,
    round: usize,
    acknowledged: u64,
}

/// Sealed batches, each with its number of records.
pub(super) type Unacknowledged = BTreeMap<TopicPartition, (Bytes, i32)>;

impl<'a> Producer<'a> {
    pub(crate) fn start(client: &'a mut Client, topic: Topic, codec: Option<Codec>) -> Result<Self> {
        let sequences = Sequences::start(client)?;
        let max_batch_bytes = max_batch_bytes(client, &topic);
        Ok(Producer {
            client,
            topic,
            topic_seen: Instant::now(),
            max_batch_bytes,
            codec,
            sequences,
            gathered: BTreeMap::new(),
            gathered_bytes: 0,
            round: fastrand::u32(..) as usize,
            acknowledged: 0,
        })
    }

    /// How many records the brokers have confirmed.
    pub(crate) fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub(crate) fn send(&mut self, record: &Outgoing) -> Result<()> {
        let size_bytes = record.max_size_bytes();
        let limit_bytes = self.max_batch_bytes.unwrap_or(ROUND_BYTES).saturating_sub(HEADER_BYTES);
        if self.topic_seen.elapsed() > METADATA_MAX_AGE {
            (self.topic, self.topic_seen) = (self.client.topic(&self.topic.name)?, Instant::now());
        }
        let mut index = record.partition_in(&self.topic, self.round)?;
        let batch_bytes = self.gathered.get(&index).map_or(0, |(batch, _)| batch.records_bytes());
        if batch_bytes + size_bytes > limit_bytes || self.gathered_bytes + size_bytes > ROUND_BYTES {
            self.flush()?;
            index = record.partition_in(&self.topic, self.round)?;
        }
        let (batch, count) = self.gathered.entry(index).or_insert_with(|| (Builder::new(None), 0));
        batch.push(record.timestamp_ms, record.key, record.value, record.headers);
        *count += 1;
        self.gathered_bytes += size_bytes;
        // A record that may be too large goes alone, so that no later one is written without it.
        if size_bytes > limit_bytes { self.flush() } else { Ok(()) }
    }

    /// Returns once everything sent so far is acknowledged.
    pub(crate) fn flush(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let mut batches = Unacknowledged::new();
        for (index, (batch, count)) in std::mem::take(&mut self.gathered) {
            batches.insert(
                TopicPartition::new(&self.topic.name, index),
                (self.seal(index, batch, count)?, count),
            );
        }
        (self.gathered_bytes, self.round) = (0, self.round + 1);
        let mut count = |records: i32, _: &PartitionProduceResponse| self.acknowledged += records as u64;
        self.client.retry(|client| deliver(client, &mut batches, &mut count))
    }

    fn seal(&mut self, index: i32, batch: Builder, count: i32) -> Result<Bytes> {
        let mut batch = batch.finish();
        if let Some(smaller) = self.codec.and_then(|codec| compress(&batch, codec)) {
            batch = smaller;
        }
        check_size(&self.topic, batch.len(), self.max_batch_bytes)?;
        Ok(self.sequences.stamp(batch, &self.topic, index, count))
    }
}

/// The topic's `max.message.bytes`, if the broker tells.
pub(super) fn max_batch_bytes(client: &mut Client, topic: &Topic) -> Option<usize> {
    let settings = client.settings(&Resource::Topic(topic.name.clone())).ok()?;
    settings.into_iter().find(|setting| setting.name == "max.message.bytes")?.value?.parse().ok()
}

/// A broker would not always say so: it hangs up on a request that is larger still.
pub(super) fn check_size(topic: &Topic, size: usize, limit: Option<usize>) -> Result<()> {
    let Some(limit) = limit.filter(|limit| size > *limit) else { return Ok(()) };
    let topic = &topic.name;
    let cause = format!(
        "a record takes {size} bytes, and max.message.bytes is {limit}: \
         `corelog config set --topic {topic} max.message.bytes={size}` raises it"
    );
    Err(Error::refused(
        format_args!("write to topic {topic:?}"),
        ResponseError::MessageTooLarge,
        Some(&cause),
    ))
}

/// Gives nothing if the batch would grow, or expand to more than a broker accepts.
fn compress(batch: &[u8], codec: Codec) -> Option<BytesMut> {
    let level = if codec == Codec::Gzip { GZIP_LEVEL } else { ZSTD_LEVEL };
    let mut work = Recompression::new(batch, Some(codec), level, batch.len()).ok()?;
    while work.step().ok()? {}
    work.finish().ok()
}

/// One attempt. It takes the acknowledged batches out of `batches`, and tells of each with its number of records.
pub(super) fn deliver(
    client: &mut Client,
    batches: &mut Unacknowledged,
    acknowledged: &mut dyn FnMut(i32, &PartitionProduceResponse),
) -> Result<()> {
    let parts = batches.iter().map(|(partition, (bytes, _))| {
        (
            partition,
            PartitionProduceData::default().with_index(partition.index).with_records(Some(bytes.clone())),
        )
    });
    let topic = |name, parts| TopicProduceData::default().with_name(name).with_partition_data(parts);
    let request = ProduceRequest::default().with_acks(ALL_ACKS).with_timeout_ms(client.timeout_ms());
    let mut failures = Vec::new();
    let work = client.by_leader(parts, &mut failures)?.into_iter();
    let requests =
        Vec::from_iter(work.map(|(to, parts)| (to, request.clone().with_topic_data(by_topic(parts, topic)))));
    for reply in client.call_each(&requests) {
        let topics = reply.map_err(|error| failures.push(error)).map(|reply| reply.responses);
        for topic in topics.unwrap_or_default() {
            for result in topic.partition_responses {
                let partition = TopicPartition::new(&topic.name, result.index);
                let detail =
                    result.record_errors.first().and_then(|e| e.batch_index_error_message.as_deref());
                let message = detail.or(result.error_message.as_deref());
                match check(result.error_code, message, format_args!("write to {partition}")) {
                    Err(error) if error.code() != Some(ResponseError::DuplicateSequenceNumber) => {
                        failures.push(error)
                    }
                    _ => {
                        if let Some((_, count)) = batches.remove(&partition) {
                            acknowledged(count, &result);
                        }
                    }
                }
            }
        }
    }
    let unanswered =
        batches.keys().next().map(|left| Error::Protocol(format!("the broker did not answer for {left}")));
    worst(failures).and(unanswered.map_or(Ok(()), Err))
}
