//! One partition of the fake broker: its batches, its producers' sequence numbers, and the faults in them.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use super::fake_broker::Fault;

#[derive(Default)]
pub(crate) struct Partition {
    batches: BTreeMap<i64, Bytes>,
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) received: usize,
    held: Option<Bytes>,
    /// By producer id: the next sequence number.
    pub(crate) producers: BTreeMap<i64, i32>,
}

impl Partition {
    pub(crate) fn receive(&mut self, batch: Bytes, fault: Fault) -> PartitionProduceResponse {
        self.received += 1;
        let outcome = PartitionProduceResponse::default().with_base_offset(self.end);
        if (fault, self.received) == (Fault::Refuse, 2) {
            let refusal = outcome.with_error_code(ResponseError::KafkaStorageError.code());
            return refusal.with_base_offset(-1).with_error_message(Some("the disk is full".into()));
        }
        let (producer, sequence) = ((&batch[43..]).get_i64(), (&batch[53..]).get_i32());
        if producer >= 0 {
            // As in Kafka, an unknown producer may start anywhere.
            let next = self.producers.entry(producer).or_insert(sequence);
            if sequence > *next {
                return outcome.with_error_code(ResponseError::OutOfOrderSequenceNumber.code());
            } else if sequence < *next {
                return outcome.with_base_offset(0);
            }
            *next += (&batch[57..]).get_i32();
        }
        let stored = match (fault, self.received) {
            (Fault::Lose, 2) | (Fault::ExpireAndLose, 3) | (Fault::LoseTail, 2..) => vec![],
            (Fault::Duplicate, 2) => vec![batch.clone(), batch],
            (Fault::Reorder, 2) => {
                self.held = Some(batch);
                vec![]
            }
            (Fault::Corrupt, 2) => {
                let mut damaged = BytesMut::from(batch);
                damaged[100] ^= 1;
                vec![damaged.freeze()]
            }
            _ => [batch].into_iter().chain(self.held.take()).collect(),
        };
        for batch in stored {
            let (mut batch, base) = (BytesMut::from(batch), self.end);
            batch[..8].copy_from_slice(&base.to_be_bytes());
            self.end += i64::from((&batch[57..]).get_i32());
            self.batches.insert(base, batch.freeze());
        }
        if (fault, self.received) == (Fault::ExpireAndLose, 1) {
            self.start = self.end;
        }
        outcome
    }

    /// Three batches and, as Kafka does at its size limit, the beginning of a fourth.
    pub(crate) fn read(&self, offset: i64) -> PartitionData {
        let batches = self.batches.range(offset..).take(4).enumerate();
        let parts: Vec<&[u8]> =
            batches.map(|(n, (_, batch))| if n < 3 { batch } else { &batch[..70] }).collect();
        PartitionData::default().with_high_watermark(self.end).with_records(Some(parts.concat().into()))
    }
}
