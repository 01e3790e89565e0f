//! Producers: an idempotent one that waits for all replicas, and one that waits only for the leader.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError::{self, OutOfOrderSequenceNumber};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::cluster::Cluster;
use super::ledger::{Author, Serial, is_tombstone, key_of};
use super::wire::Connection;
use crate::env::Clock;
use crate::record::{self, Builder};
use crate::types::{Offset, PartitionId, ProducerId};

const VERSION: i16 = 13;
const MAX_IN_FLIGHT: usize = 5;

struct Batch {
    request: ProduceRequest,
    serials: Range<Serial>,
}

/// With a few new records.
pub(super) fn fill_batch(
    cluster: &Cluster,
    id: PartitionId,
    author: Option<Author>,
) -> (BytesMut, Range<Serial>) {
    let (sim, mut builder) = (&cluster.sim, Builder::new(None));
    let serials: Vec<Serial> = (0..sim.pick(1..=3)).map(|_| cluster.ledger(id).make_record(author)).collect();
    for &serial in &serials {
        let value = vec![b'v'; sim.pick(1..if sim.one_in(12) { 3000 } else { 100 })];
        let value = Some(&value[..]).filter(|_| !is_tombstone(serial));
        builder.push(sim.wall_ms(), Some(&[key_of(serial)]), value, &[(b"", Some(&serial.to_be_bytes()))]);
    }
    (builder.finish(), serials[0]..serials[0] + serials.len() as Serial)
}

fn make_batch(cluster: &Cluster, id: PartitionId, producer: Option<(ProducerId, &mut i32)>) -> Batch {
    let (sim, author) = (&cluster.sim, producer.as_ref().map(|producer| Author::Idempotent(producer.0)));
    let (mut batch, serials) = fill_batch(cluster, id, author);
    if let Some((producer, sequence)) = producer {
        record::stamp_producer(&mut batch, producer, 0, *sequence);
        *sequence += serials.len() as i32;
    }
    let data = PartitionProduceData::default().with_index(id.index).with_records(Some(Bytes::from(batch)));
    let topic = TopicProduceData::default().with_topic_id(id.topic.into()).with_partition_data(vec![data]);
    let request =
        ProduceRequest::default().with_topic_data(vec![topic]).with_timeout_ms(sim.choose(&[300, 1200]));
    let request = request.with_acks(if author.is_some() { -1 } else { 1 });
    Batch { request, serials }
}

async fn outcome(connection: &mut Connection) -> Option<Result<Offset, ResponseError>> {
    let response = connection.receive::<ProduceRequest>(VERSION).await?;
    let outcome = &response.responses[0].partition_responses[0];
    Some(ResponseError::try_from_code(outcome.error_code).map_or(Ok(Offset(outcome.base_offset)), Err))
}

async fn new_producer_id(cluster: &Cluster) -> ProducerId {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let ask = async || Connection::to_any_broker(cluster).await?.call(&request, 4).await;
    loop {
        match ask().await.filter(|response| response.error_code == 0) {
            Some(response) => return ProducerId(response.producer_id.0),
            None => cluster.back_off().await,
        }
    }
}

struct Producer<'a> {
    cluster: &'a Cluster,
    id: PartitionId,
    producer: ProducerId,
    sequence: i32,
    /// Oldest first. A batch that has been acknowledged ahead of an older one leaves a gap.
    window: VecDeque<Option<Batch>>,
}

impl Producer<'_> {
    /// Sends every batch of the window, and gives whether all were acknowledged, or `None` to hang up.
    async fn send_window(&mut self, connection: &mut Connection) -> Option<bool> {
        let cluster = self.cluster;
        for batch in self.window.iter().flatten() {
            connection.send(&batch.request, VERSION).await?;
        }
        let mut is_oldest = true;
        for slot in &mut self.window {
            let Some(Batch { serials, .. }) = slot else { continue };
            let outcome = outcome(connection).await?;
            let mut ledger = cluster.ledger(self.id);
            let (name, producer) = (&ledger.name, self.producer);
            cluster.trace(format_args!("{name}: producer {producer} gets {outcome:?} for {serials:?}"));
            match outcome {
                Ok(base) => {
                    for (serial, offset) in serials.zip(base.0..) {
                        ledger.witness("a producer", Offset(offset), serial);
                    }
                    cluster.count("acknowledged batches");
                    *slot = None;
                }
                Err(OutOfOrderSequenceNumber) if is_oldest => {
                    let is_excused = ledger.may_forget_producers();
                    assert!(is_excused, "{name}: the oldest batch of producer {producer} is out of order");
                    self.sequence = -1;
                    return None;
                }
                Err(error) => {
                    let is_expected = error.is_retriable() || error == OutOfOrderSequenceNumber;
                    assert!(is_expected, "{name}: producer {producer} gets {error:?}, and would give up");
                    is_oldest = false;
                }
            }
        }
        Some(is_oldest)
    }
}

/// Sends bursts of batches, each until it is acknowledged, and a last one after the faults have ended.
pub(super) async fn produce_idempotently(cluster: &Cluster, id: PartitionId) {
    let producer = new_producer_id(cluster).await;
    let mut this = Producer { cluster, id, producer, sequence: 0, window: VecDeque::new() };
    let (mut connection, mut epoch, mut bursts, mut is_last) = (None, -1, 0, false);
    while !(is_last && this.window.is_empty()) {
        if this.window.is_empty() {
            bursts += 1;
            is_last = cluster.rest(bursts > cluster.scenario.bursts).await;
        }
        let wanted = cluster.sim.pick(1..=MAX_IN_FLIGHT);
        while this.window.len() < wanted {
            this.window.push_back(Some(make_batch(cluster, id, Some((this.producer, &mut this.sequence)))));
        }
        if connection.is_none() {
            connection = Connection::to_leader(cluster, id, &mut epoch).await;
        }
        let outcome = async { this.send_window(connection.as_mut()?).await }.await;
        if outcome != Some(true) {
            connection.take_if(|_| outcome.is_none() || cluster.sim.one_in(2));
            cluster.back_off().await;
        }
        while let Some(None) = this.window.front() {
            this.window.pop_front();
        }
        // A partition knows nothing of a new producer, so its first batches are the easiest to reorder.
        if this.sequence < 0 || this.window.is_empty() && !is_last && cluster.sim.one_in(6) {
            this.window.clear();
            (this.producer, this.sequence, is_last) = (new_producer_id(cluster).await, 0, false);
        }
    }
}

/// Sends each batch once, with `acks=1`. Nothing is promised of these, but they make logs diverge.
pub(super) async fn produce_carelessly(cluster: &Cluster, id: PartitionId) {
    let (mut connection, mut bursts) = (None, 1);
    while !cluster.rest(bursts > cluster.scenario.bursts).await {
        bursts += 1;
        let send = async {
            if connection.is_none() {
                connection = Connection::to_leader(cluster, id, &mut -1).await;
            }
            let connection = connection.as_mut()?;
            connection.send(&make_batch(cluster, id, None).request, VERSION).await?;
            outcome(connection).await?.ok()
        };
        if send.await.is_none() {
            connection = None;
        }
    }
}
