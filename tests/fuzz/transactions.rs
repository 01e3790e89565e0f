//! A key and a value of `__transaction_state`.

use bytes::BytesMut;

use super::state::{Phase, State};
use super::{Producer, Record};
use crate::fuzz::{Target, join, pieces};
use crate::types::ProducerId;

pub(crate) const TRANSACTION: Target = Target { run, seeds, memory_mib: 2 };

fn encode(record: &Record) -> [BytesMut; 2] {
    let (mut key, mut value) = (BytesMut::new(), BytesMut::new());
    record.encode(&mut key, &mut value);
    [key, value]
}

/// What is read survives being written again.
fn run(input: &[u8]) {
    let pieces = pieces(input);
    let Ok(record) = Record::decode(pieces[0], pieces.get(1).copied()) else { return };
    // An empty transaction is written without partitions.
    if record.state.as_ref().is_some_and(|state| state.phase == Phase::Empty && !state.partitions.is_empty())
    {
        return;
    }
    let [key, value] = encode(&record);
    assert_eq!(Record::decode(&key, record.state.as_ref().map(|_| &value[..])), Ok(record));
}

fn seeds() -> Vec<Vec<u8>> {
    let producer = Producer::first(ProducerId(1));
    let state = State {
        producer: producer.raised(),
        previous: Some(producer),
        next_id: Some(ProducerId(2)),
        timeout_ms: 1000,
        phase: Phase::Prepare { commit: true },
        partitions: [("orders".to_owned(), [0, 1].into())].into(),
        started_wall_ms: 1,
        updated_wall_ms: 2,
        is_v2: true,
    };
    vec![join(encode(&Record { id: "a".into(), state: Some(state) }))]
}
