//! What a transactional producer says under load. kafka-protocol encodes it, since KIP-890's protocol needs
//! flexible versions. That costs a few allocations for each request, and none for a record.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::ResponseError::OperationNotAttempted;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, ProduceRequest, TransactionalId,
};

use super::batch::ProducerId;
use super::names::Names;
use super::produce::{Encoded, Encoder, Outcome};
use super::templates::Draft;
use super::{put_request, read_reply};
use crate::settings::Acks;

pub(crate) const FIND_VERSIONS: RangeInclusive<i16> = 1..=3;
pub(crate) const ADD_VERSIONS: RangeInclusive<i16> = 0..=3;
/// From these on, the version itself asks for the second protocol.
pub(crate) const SECOND_PRODUCE: i16 = 12;
pub(crate) const SECOND_END: i16 = 5;
const TRANSACTION_KEY: i8 = 1;

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) produce: i16,
    pub(crate) find: i16,
    pub(crate) add: i16,
    pub(crate) end: i16,
}

impl Dialect {
    /// In the second protocol a Produce adds its partitions itself, and each transaction has an epoch of its own.
    pub(crate) fn is_second(self) -> bool {
        self.end >= SECOND_END
    }

    pub(crate) fn common(self, other: Self) -> Self {
        Self {
            produce: self.produce.min(other.produce),
            find: self.find.min(other.find),
            add: self.add.min(other.add),
            end: self.end.min(other.end),
        }
    }
}

/// A request to the coordinator.
pub(crate) enum Call {
    /// Partitions, in order.
    Add(Vec<u32>),
    End {
        commit: bool,
    },
}

impl Call {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Add(_) => "AddPartitionsToTxn",
            Self::End { .. } => "EndTxn",
        }
    }
}

/// A producer as its coordinator knows it.
pub(crate) struct Transactor {
    pub(crate) id: TransactionalId,
    pub(crate) producer: ProducerId,
    pub(crate) dialect: Dialect,
    /// Of a Produce.
    pub(crate) timeout_ms: i32,
}

pub(crate) fn find_request(id: &TransactionalId) -> FindCoordinatorRequest {
    FindCoordinatorRequest::default().with_key(id.0.clone()).with_key_type(TRANSACTION_KEY)
}

impl Transactor {
    /// As `Encoder::encode`.
    pub(crate) fn encode_produce(
        &self,
        encoder: &mut Encoder,
        out: &mut Vec<u8>,
        correlation_id: i32,
        drafts: impl Iterator<Item = Draft>,
    ) -> Result<Encoded> {
        let (mut topics, mut encoded) = (Vec::<TopicProduceData>::new(), Encoded::default());
        for draft in drafts {
            let mut batch = Vec::new();
            encoder.templates.append(&mut batch, &draft)?;
            encoded.batches += 1;
            encoded.bytes += batch.len() as u64;
            let (name, index) = encoder.names.locate(draft.first.partition);
            let data = PartitionProduceData::default().with_index(index).with_records(Some(batch.into()));
            match topics.last_mut() {
                Some(topic) if topic.name == *name => topic.partition_data.push(data),
                _ => topics.push(
                    TopicProduceData::default().with_name(name.clone()).with_partition_data(vec![data]),
                ),
            }
        }
        let request = ProduceRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_acks(Acks::All as i16)
            .with_timeout_ms(self.timeout_ms)
            .with_topic_data(topics);
        put_request(out, &request, self.dialect.produce, correlation_id).map(|()| encoded)
    }

    pub(crate) fn decode_produce(
        &self,
        names: &Names,
        frame: &[u8],
        correlation_id: i32,
        mut visit: impl FnMut(Outcome) -> Result<()>,
    ) -> Result<()> {
        let frame = Bytes::copy_from_slice(frame);
        for topic in read_reply::<ProduceRequest>(frame, self.dialect.produce, correlation_id)?.responses {
            for answer in &topic.partition_responses {
                let partition = names.number(&topic.name, answer.index);
                let partition = partition.context("a reply names an unknown partition")?;
                visit(Outcome { partition, error_code: answer.error_code, base_offset: answer.base_offset })?;
            }
        }
        Ok(())
    }

    pub(crate) fn encode_call(
        &self,
        names: &Names,
        out: &mut Vec<u8>,
        correlation_id: i32,
        call: &Call,
    ) -> Result<()> {
        let ProducerId { id, epoch } = self.producer;
        match call {
            Call::Add(partitions) => {
                let topics = names.by_topic(partitions).into_iter().map(|(name, indexes)| {
                    let indexes = indexes.into_iter().map(|(index, _)| index);
                    AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes.collect())
                });
                let request = AddPartitionsToTxnRequest::default()
                    .with_v3_and_below_transactional_id(self.id.clone())
                    .with_v3_and_below_producer_id(id.into())
                    .with_v3_and_below_producer_epoch(epoch)
                    .with_v3_and_below_topics(topics.collect());
                put_request(out, &request, self.dialect.add, correlation_id)
            }
            Call::End { commit } => {
                let request = EndTxnRequest::default()
                    .with_transactional_id(self.id.clone())
                    .with_producer_id(id.into())
                    .with_producer_epoch(epoch)
                    .with_committed(*commit);
                put_request(out, &request, self.dialect.end, correlation_id)
            }
        }
    }

    /// Gives the error code, and takes the next epoch if the reply has one.
    pub(crate) fn decode_call(&mut self, frame: Bytes, correlation_id: i32, call: &Call) -> Result<i16> {
        if let Call::Add(_) = call {
            let reply = read_reply::<AddPartitionsToTxnRequest>(frame, self.dialect.add, correlation_id)?;
            let results = reply.results_by_topic_v3_and_below.iter().flat_map(|t| &t.results_by_partition);
            let errors = results.map(|result| result.partition_error_code).filter(|&code| code != 0);
            // One partition's error keeps the others from being tried.
            return Ok(errors.min_by_key(|&code| code == OperationNotAttempted.code()).unwrap_or(0));
        }
        let reply = read_reply::<EndTxnRequest>(frame, self.dialect.end, correlation_id)?;
        if reply.error_code == 0 && reply.producer_id.0 >= 0 {
            self.producer = ProducerId { id: reply.producer_id.0, epoch: reply.producer_epoch };
        }
        Ok(reply.error_code)
    }
}
