//! A transaction's records on their way to several partitions.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, OutOfOrderSequenceNumber};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};

use super::admin::topic_name;
use super::ledger::{Author, Holds, Serial};
use super::producer::fill_batch;
use super::session::Session;
use super::verdicts::Number;
use super::wire::Connection;
use crate::record;
use crate::types::{Offset, PartitionId};

const MAX_IN_FLIGHT: usize = 2;

/// The batches that have yet to be acknowledged, oldest first.
pub(super) type Writes = BTreeMap<PartitionId, (TopicName, Vec<Batch>)>;

pub(super) struct Batch {
    records: Bytes,
    serials: Range<Serial>,
}

impl Session {
    /// Makes batches for up to three partitions, and has those added to the transaction.
    pub(super) async fn prepare_writes(&mut self, number: Number) -> Option<Writes> {
        let (cluster, mut writes) = (self.cluster.clone(), Writes::new());
        let (sim, image) = (&cluster.sim, cluster.quorum.image());
        let mut pool = Vec::new();
        for topic in image.topics() {
            let ids = (0..topic.partitions.len() as i32).map(|index| PartitionId { topic: topic.id, index });
            let is_fit = |&id: &PartitionId| {
                let ledger = cluster.ledger(id);
                ledger.holds == Holds::Records && !(ledger.is_forfeit && cluster.is_healed())
            };
            pool.extend(ids.filter(is_fit).map(|id| (id, &topic.name)));
        }
        for _ in 0..sim.choose(&[1, 2, 3, 3]).min(pool.len()) {
            let (id, name) = pool.swap_remove(sim.pick(..pool.len()));
            let batches = (0..sim.pick(1..=MAX_IN_FLIGHT)).map(|_| self.make_batch(id, number)).collect();
            writes.insert(id, (topic_name(name), batches));
        }
        if !self.is_v2 && !writes.is_empty() {
            self.add_partitions(writes.iter().map(|(id, (name, _))| (name.clone(), id.index)).collect())
                .await?;
        }
        Some(writes)
    }

    fn make_batch(&mut self, id: PartitionId, number: Number) -> Batch {
        let (mut batch, serials) = fill_batch(&self.cluster, id, Some(Author::Transaction(number)));
        let sequence = self.sequences.entry(id).or_default();
        record::stamp_transactional(&mut batch, self.producer, self.epoch, *sequence);
        *sequence += serials.len() as i32;
        Batch { records: batch.freeze(), serials }
    }

    /// Until every batch is acknowledged, or its topic deleted.
    pub(super) async fn write(&mut self, mut writes: Writes) -> Option<()> {
        loop {
            let image = self.cluster.quorum.image();
            writes.retain(|id, (_, batches)| !batches.is_empty() && image.topic_by_id(id.topic).is_some());
            let Some(&first) = writes.keys().next() else { return Some(()) };
            if let Some(connection) = &mut self.send(&writes).await {
                self.take_replies(connection, &mut writes).await?;
            }
            if !writes[&first].1.is_empty() {
                self.pause().await?;
            }
        }
    }

    /// Sends all to the leader of the first partition, which refuses what it does not lead.
    pub(super) async fn send(&mut self, writes: &Writes) -> Option<Connection> {
        let mut connection = Connection::to_leader(&self.cluster, *writes.keys().next()?, &mut -1).await?;
        // A partition tells a late copy by its sequence, unless it may have forgotten the producer.
        let (may_forget, requests) = (self.cluster.scenario.trims, self.requests(writes));
        if self.cluster.sim.one_in(8) {
            self.has_strays |= may_forget;
            self.send_late(connection.address(), requests.clone(), self.produce_version());
        }
        for request in &requests {
            if connection.send(request, self.produce_version()).await.is_none() {
                self.has_strays |= may_forget;
                return None;
            }
        }
        Some(connection)
    }

    fn produce_version(&self) -> i16 {
        if self.is_v2 { 12 } else { 11 }
    }

    /// The first has each partition's oldest batch, and so on.
    fn requests(&self, writes: &Writes) -> Vec<ProduceRequest> {
        let request = |place: usize| {
            let mut topics = Vec::<TopicProduceData>::new();
            for (id, (name, batches)) in writes {
                let Some(Batch { records, .. }) = batches.get(place) else { continue };
                let data =
                    PartitionProduceData::default().with_index(id.index).with_records(Some(records.clone()));
                match topics.last_mut().filter(|topic| topic.name == *name) {
                    Some(topic) => topic.partition_data.push(data),
                    None => topics.push(
                        TopicProduceData::default().with_name(name.clone()).with_partition_data(vec![data]),
                    ),
                }
            }
            let request = ProduceRequest::default().with_transactional_id(Some(self.transactional_id()));
            request
                .with_acks(-1)
                .with_timeout_ms(self.cluster.sim.choose(&[300, 1200]))
                .with_topic_data(topics)
        };
        (0..depth(writes)).map(request).collect()
    }

    /// Takes the batches that are acknowledged out of `writes`.
    async fn take_replies(&mut self, connection: &mut Connection, writes: &mut Writes) -> Option<()> {
        let mut acknowledged = Vec::new();
        for place in 0..depth(writes) {
            let Some(response) = connection.receive::<ProduceRequest>(self.produce_version()).await else {
                self.has_strays |= self.cluster.scenario.trims;
                break;
            };
            let mut outcomes = response.responses.iter().flat_map(|topic| &topic.partition_responses);
            for (&id, (_, batches)) in writes.iter().filter(|(_, (_, batches))| place < batches.len()) {
                let outcome = outcomes.next().expect("every batch has an outcome");
                let (ledger, serials) = (&mut *self.cluster.ledger(id), batches[place].serials.clone());
                let (name, error) = (&ledger.name, ResponseError::try_from_code(outcome.error_code));
                self.cluster.trace(format_args!("{name}: {} gets {error:?} for {serials:?}", self.id));
                match error {
                    None => {
                        acknowledged.push((id, serials.start));
                        for (serial, offset) in serials.zip(outcome.base_offset..) {
                            ledger.witness("a transactional producer", Offset(offset), serial);
                        }
                    }
                    Some(OutOfOrderSequenceNumber) if place > 0 => {}
                    Some(OutOfOrderSequenceNumber) => {
                        // A leader that has yet to hear of its successor lacks the batches that went there.
                        let image = self.cluster.quorum.image();
                        let partition = image.topic_by_id(id.topic).and_then(|it| it.partition(id.index));
                        let leader = partition.and_then(|it| it.leader_broker);
                        let is_excused = leader != Some(connection.node(&self.cluster).id)
                            || ledger.may_forget_producers()
                            || self.cluster.verdicts.is_forfeit.get();
                        assert!(is_excused, "{name}: the oldest batch of {} is out of order", self.id);
                        return None;
                    }
                    Some(error) => self.bear(error)?,
                }
            }
        }
        for (&id, (_, batches)) in writes {
            batches.retain(|batch| !acknowledged.contains(&(id, batch.serials.start)));
        }
        Some(())
    }
}

fn depth(writes: &Writes) -> usize {
    writes.values().map(|(_, batches)| batches.len()).max().unwrap_or(0)
}
