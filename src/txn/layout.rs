//! Records as the keys and values that Kafka writes to `__transaction_state`, so that its tools read them.
//!
//! A key starts with its type and a value with its version. One version of each is written and read.

use std::collections::BTreeSet;

use bytes::{BufMut, BytesMut};

use super::Producer;
use super::state::{Phase, Record, State};
use crate::protocol::stored::{KEY, VALUE, list, long, put_tags, tags, text};
use crate::protocol::{Malformed, Reader};
use crate::types::ProducerId;

const KEY_TYPE: i16 = 0;
const VALUE_VERSION: i16 = 1;

const PREVIOUS_ID_TAG: u32 = 0;
const NEXT_ID_TAG: u32 = 1;
const PROTOCOL_TAG: u32 = 2;
/// With this a retry is recognised after a failover. Kafka's readers skip unknown tags.
const PREVIOUS_EPOCH_TAG: u32 = 10_000;

type Result<T> = std::result::Result<T, Malformed>;

impl Record {
    /// Appends to `key` and `value`. A deletion appends no value.
    pub(crate) fn encode(&self, key: &mut BytesMut, value: &mut BytesMut) {
        key.put_i16(KEY_TYPE);
        KEY.string(key, Some(&self.id));
        if let Some(state) = &self.state {
            put_state(value, state);
        }
    }

    pub(crate) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Record> {
        let key = &mut Reader::new(key, false);
        if key.i16()? != KEY_TYPE {
            return Err(Malformed::Field("a key of an unknown type"));
        }
        let state = value.map(|value| state(&mut Reader::new(value, true))).transpose()?;
        Ok(Record { id: text(key)?.as_str().into(), state })
    }
}

fn put_state(out: &mut BytesMut, state: &State) {
    fn bytes<const N: usize>(number: &Option<[u8; N]>) -> Option<&[u8]> {
        number.as_ref().map(|bytes| &bytes[..])
    }
    out.put_i16(VALUE_VERSION);
    out.put_i64(state.producer.id.0);
    out.put_i16(state.producer.epoch);
    out.put_i32(state.timeout_ms);
    out.put_u8(state.phase.number() as u8);
    VALUE.length(out, (state.phase != Phase::Empty).then_some(state.partitions.len()));
    for (topic, indexes) in &state.partitions {
        VALUE.string(out, Some(topic));
        VALUE.length(out, Some(indexes.len()));
        indexes.iter().for_each(|&index| out.put_i32(index));
        VALUE.end_struct(out);
    }
    out.put_i64(state.updated_wall_ms);
    out.put_i64(state.started_wall_ms);
    put_tags(
        out,
        &[
            (PREVIOUS_ID_TAG, bytes(&state.previous.map(|previous| previous.id.0.to_be_bytes()))),
            (NEXT_ID_TAG, bytes(&state.next_id.map(|id| id.0.to_be_bytes()))),
            (PROTOCOL_TAG, bytes(&state.is_v2.then_some(2i16.to_be_bytes()))),
            (PREVIOUS_EPOCH_TAG, bytes(&state.previous.map(|previous| previous.epoch.to_be_bytes()))),
        ],
    );
}

fn state(from: &mut Reader<'_>) -> Result<State> {
    if from.i16()? != VALUE_VERSION {
        return Err(Malformed::Field("a value of an unknown version"));
    }
    let producer = Producer { id: ProducerId(long(from)?), epoch: from.i16()? };
    let (timeout_ms, [number]) = (from.i32()?, from.array()?);
    let known = Phase::ALL.get(usize::from(number)).map(|&(phase, _)| phase);
    let phase = known.ok_or(Malformed::Field("a transaction in an unknown state"))?;
    let topics = list(from, |from| {
        let topic = (text(from)?.to_string(), BTreeSet::from_iter(list(from, Reader::i32)?));
        tags(from, []).map(|[]| topic)
    })?;
    let (updated_wall_ms, started_wall_ms) = (long(from)?, long(from)?);
    let [mut previous_id, mut next_id, mut protocol, mut previous_epoch] =
        tags(from, [PREVIOUS_ID_TAG, NEXT_ID_TAG, PROTOCOL_TAG, PREVIOUS_EPOCH_TAG])?;
    let previous_id = previous_id.as_mut().map(long).transpose()?;
    let previous = previous_id.zip(previous_epoch.as_mut().map(Reader::i16).transpose()?);
    Ok(State {
        producer,
        previous: previous.map(|(id, epoch)| Producer { id: ProducerId(id), epoch }),
        next_id: next_id.as_mut().map(long).transpose()?.map(ProducerId),
        timeout_ms,
        phase,
        partitions: topics.into_iter().collect(),
        started_wall_ms,
        updated_wall_ms,
        is_v2: protocol.as_mut().map(Reader::i16).transpose()? == Some(2),
    })
}
