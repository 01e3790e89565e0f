//! Writes a few records, and tells what became of each. As with [`Producer`](super::Producer), they arrive once
//! and in order, but one that is refused does not stop the others.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{InvalidRecord, InvalidTimestamp, MessageTooLarge};

use super::producer::{ROUND_BYTES, Sequences, Unacknowledged, check_size, deliver, max_batch_bytes};
use super::{Client, Error, Outgoing, Result, Topic, TopicPartition};
use crate::record::{Builder, HEADER_BYTES};

#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    /// The broker's, if the topic takes that.
    pub(crate) timestamp_ms: i64,
}

/// A record with its place in the call and its partition.
type Placed<'a> = (usize, i32, &'a Outgoing<'a>);

/// By partition: the batch's first offset, and the time that the broker gave it.
type Verdicts = BTreeMap<i32, Result<(i64, Option<i64>)>>;

impl Client {
    /// The outcomes are in the order of the records.
    pub(crate) fn write(&mut self, topic: &Topic, records: &[Outgoing]) -> Vec<Result<Receipt>> {
        let (round, mut placed, mut outcomes) = (fastrand::u32(..) as usize, Vec::new(), BTreeMap::new());
        for (at, record) in records.iter().enumerate() {
            match record.partition_in(topic, round) {
                Ok(index) => placed.push((at, index, record)),
                Err(error) => _ = outcomes.insert(at, Err(error)),
            }
        }
        if !placed.is_empty() {
            self.write_placed(topic, &placed, &mut outcomes);
        }
        outcomes.into_values().collect()
    }

    /// Halves what is too large for a request, and a batch that is refused for one of its records.
    fn write_placed(
        &mut self,
        topic: &Topic,
        records: &[Placed],
        outcomes: &mut BTreeMap<usize, Result<Receipt>>,
    ) {
        let size_bytes: usize = records.iter().map(|(.., record)| record.max_size_bytes()).sum();
        let mut again = Vec::new();
        if records.len() > 1 && size_bytes > ROUND_BYTES {
            again.extend(records);
        } else {
            let mut verdicts = self.write_round(topic, records);
            for &(at, partition, record) in records {
                let outcome = match verdicts.get_mut(&partition).expect("each batch has a verdict") {
                    Err(error) if records.len() > 1 && is_about_a_record(error) => {
                        again.push((at, partition, record));
                        continue;
                    }
                    Err(error) => Err(error.clone()),
                    Ok((next, appended_ms)) => {
                        *next += 1;
                        let timestamp_ms = appended_ms.unwrap_or(record.timestamp_ms);
                        Ok(Receipt { partition, offset: *next - 1, timestamp_ms })
                    }
                };
                outcomes.insert(at, outcome);
            }
        }
        for half in again.chunks(again.len().div_ceil(2).max(1)) {
            self.write_placed(topic, half, outcomes);
        }
    }

    fn write_round(&mut self, topic: &Topic, records: &[Placed]) -> Verdicts {
        let mut gathered = BTreeMap::new();
        for (_, index, record) in records {
            let (batch, count) = gathered.entry(*index).or_insert_with(|| (Builder::new(None), 0));
            batch.push(record.timestamp_ms, record.key, record.value, record.headers);
            *count += 1;
        }
        let largest_bytes = gathered.values().map(|(batch, _)| HEADER_BYTES + batch.records_bytes()).max();
        let limit_bytes = if largest_bytes > Some(ROUND_BYTES) { max_batch_bytes(self, topic) } else { None };
        let sequences = check_size(topic, largest_bytes.unwrap_or(0), limit_bytes)
            .and_then(|()| self.sequences.take().map_or_else(|| Sequences::start(self), Ok));
        let mut sequences = match sequences {
            Ok(sequences) => sequences,
            Err(error) => return gathered.into_keys().map(|index| (index, Err(error.clone()))).collect(),
        };
        let mut batches = Unacknowledged::new();
        for (index, (batch, count)) in gathered {
            let batch = sequences.stamp(batch.finish(), topic, index, count);
            batches.insert(TopicPartition::new(&topic.name, index), (batch, count));
        }
        let mut verdicts = Verdicts::new();
        match self.settle(&mut batches, &mut verdicts) {
            // After a failure the sequences may have gaps, and the next round starts anew.
            Ok(()) => self.sequences = Some(sequences),
            Err(error) if batches.len() == 1 || matches!(error, Error::TimedOut { .. }) => {
                verdicts.extend(batches.keys().map(|partition| (partition.index, Err(error.clone()))));
            }
            // The error may be that of only one. Sending the same bytes again doubles nothing.
            Err(_) => {
                for (partition, batch) in batches {
                    let index = partition.index;
                    if let Err(error) = self.settle(&mut [(partition, batch)].into(), &mut verdicts) {
                        verdicts.insert(index, Err(error));
                    }
                }
            }
        }
        verdicts
    }

    fn settle(&mut self, batches: &mut Unacknowledged, verdicts: &mut Verdicts) -> Result<()> {
        self.retry(|client| {
            deliver(client, batches, &mut |_, reply| {
                let appended_ms = Some(reply.log_append_time_ms).filter(|time_ms| *time_ms >= 0);
                verdicts.insert(reply.index, Ok((reply.base_offset, appended_ms)));
            })
        })
    }
}

fn is_about_a_record(error: &Error) -> bool {
    matches!(error.code(), Some(InvalidRecord | InvalidTimestamp | MessageTooLarge))
}
