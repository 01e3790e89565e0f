//! The control batch that ends a producer's transaction in a partition.

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::BytesMut;

use super::header::{CONTROL, DELETE_HORIZON};
use super::{Builder, Header, Records, stamp};
use crate::types::ProducerId;

/// Of the record's key and of its value. Later ones may only add fields.
const VERSION: [u8; 2] = [0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Marker {
    pub(crate) producer: ProducerId,
    pub(crate) epoch: i16,
    pub(crate) commit: bool,
    pub(crate) coordinator_epoch: i32,
}

impl Marker {
    /// A batch that has no offset yet.
    pub(crate) fn batch(&self, now_ms: i64) -> BytesMut {
        self.build(now_ms, None)
    }

    /// `None` unless `batch` begins with an intact marker.
    pub(crate) fn parse(batch: &[u8]) -> Option<Marker> {
        let header =
            Header::parse(batch).filter(|header| header.is_control() && header.is_transactional())?;
        let mut records = Records::open(batch).ok()?;
        let record = records.next().ok()??;
        let commit = match record.key?.get(2..4)? {
            [0, 0] => false,
            [0, 1] => true,
            _ => return None,
        };
        let coordinator_epoch = i32::from_be_bytes(record.value?.get(2..6)?.try_into().ok()?);
        Some(Marker {
            producer: header.producer_id()?,
            epoch: header.producer_epoch(),
            commit,
            coordinator_epoch,
        })
    }

    /// The stored marker with this header anew, with another time from which compaction may remove it.
    pub(crate) fn with_horizon(&self, stored: &Header, horizon_ms: Option<i64>) -> BytesMut {
        let mut batch = self.build(stored.max_timestamp(), horizon_ms);
        stamp(&mut batch, stored.base_offset(), stored.leader_epoch());
        batch
    }

    fn build(&self, timestamp_ms: i64, horizon_ms: Option<i64>) -> BytesMut {
        let mut builder = Builder::transactional(None, self.producer, self.epoch);
        builder.header.set(CONTROL);
        if let Some(horizon_ms) = horizon_ms {
            builder.header.set(DELETE_HORIZON);
            builder.header.base_timestamp.set(horizon_ms);
        }
        let key = [VERSION, i16::from(self.commit).to_be_bytes()].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()[..]].concat();
        builder.push(timestamp_ms, Some(&key[..]), Some(&value[..]), &[]);
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::record::testing;
    use crate::types::{LeaderEpoch, Offset};

    const ABORT: Marker = Marker { producer: ProducerId(7), epoch: 3, commit: false, coordinator_epoch: 258 };

    #[test]
    fn another_decoder_reads_a_marker_with_and_without_a_horizon() {
        for (marker, kind) in [(ABORT, 0), (Marker { commit: true, ..ABORT }, 1)] {
            let mut stored = marker.batch(5000);
            stamp(&mut stored, Offset(40), LeaderEpoch(2));
            let header = Header::parse(&stored).unwrap();
            assert_eq!(marker.with_horizon(header, None), stored);
            for horizon_ms in [None, Some(9000)] {
                let batch = marker.with_horizon(header, horizon_ms).freeze();
                assert_eq!(Marker::parse(&batch), Some(marker));
                assert_eq!(Header::parse(&batch).unwrap().delete_horizon_ms(), horizon_ms);
                let record = RecordBatchDecoder::decode(&mut batch.clone()).unwrap().records.remove(0);
                assert!(record.control && record.transactional);
                assert_eq!((record.offset, record.timestamp), (40, 5000));
                assert_eq!((record.producer_id, record.producer_epoch), (7, 3));
                assert_eq!(record.key.unwrap()[..], [0, 0, 0, kind]);
                assert_eq!(record.value.unwrap()[..], [0, 0, 0, 0, 1, 2]);
            }
        }
    }

    #[test]
    fn nothing_else_passes_for_a_marker() {
        let marker = ABORT.batch(0);
        assert!((0..marker.len()).all(|len| Marker::parse(&marker[..len]).is_none()));
        assert_eq!(Marker::parse(&testing::batch(&[(0, b"a")], Some((ProducerId(7), 0, 0)))), None);
        for (is_control, kind) in [(false, 0), (true, 2)] {
            let mut builder = Builder::transactional(None, ProducerId(7), 0);
            builder.header.set(if is_control { CONTROL } else { 0 });
            builder.push(0, Some(&[0, 0, 0, kind]), Some(&[0; 6]), &[]);
            assert_eq!(Marker::parse(&builder.finish()), None);
        }
    }
}
