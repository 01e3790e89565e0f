//! A partition as a read_committed consumer sees it.

use std::collections::BTreeSet;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::records::RecordBatchDecoder;

use super::batch::{Batch, PRODUCER_ID};
use super::{EARLIEST, FETCH, LATEST, OK, Partition};

const READ_COMMITTED: i8 = 1;
/// The key of a control record: its version and its type.
const ABORT_KEY: [u8; 4] = [0; 4];

impl Partition {
    #[track_caller]
    pub(crate) fn fetch_committed(&mut self, offset: i64) -> PartitionData {
        self.connection.send(FETCH, &self.fetch_request(offset).with_isolation_level(READ_COMMITTED));
        self.fetched()
    }

    /// The last stable offset, by ListOffsets.
    #[track_caller]
    pub(crate) fn stable_offset(&mut self) -> i64 {
        let request = self.list_offsets_request(LATEST).with_isolation_level(READ_COMMITTED);
        let reply = self.connection.call(7, &request).topics.remove(0).partitions.remove(0);
        assert_eq!(reply.error_code, OK);
        reply.offset
    }

    /// The values that a consumer is given, from the partition's start.
    #[track_caller]
    pub(crate) fn visible(&mut self) -> Vec<String> {
        let start = self.look_up(EARLIEST).0;
        self.visible_from(start)
    }

    /// As in the Java client, each reply's own list of aborted transactions decides what is dropped from it.
    #[track_caller]
    pub(crate) fn visible_from(&mut self, from: i64) -> Vec<String> {
        let (mut values, mut offset) = (Vec::new(), from);
        loop {
            let reply = self.fetch_committed(offset);
            assert_eq!(reply.error_code, OK, "fetching {offset} of partition {}", self.index);
            let batches = Batch::split(&reply.records.unwrap());
            if batches.is_empty() {
                assert!(offset >= reply.last_stable_offset, "nothing at offset {offset}");
                return values;
            }
            let (mut listed, mut aborting) =
                (reply.aborted_transactions.unwrap_or_default(), BTreeSet::new());
            for batch in batches {
                offset = batch.next_offset();
                assert!(offset <= reply.last_stable_offset, "{batch:?} is not stable");
                aborting
                    .extend(listed.extract_if(.., |it| it.first_offset < offset).map(|it| it.producer_id.0));
                let producer = batch.get(PRODUCER_ID);
                for record in RecordBatchDecoder::decode(&mut &batch.0[..]).unwrap().records {
                    if record.control {
                        if record.key.as_deref() == Some(&ABORT_KEY[..]) {
                            aborting.remove(&producer);
                        }
                    } else if record.offset >= from && !(record.transactional && aborting.contains(&producer))
                    {
                        values.push(String::from_utf8_lossy(&record.value.unwrap_or_default()).into_owned());
                    }
                }
            }
        }
    }

    /// Checks that no transaction is open, and gives what `visible` does.
    #[track_caller]
    pub(crate) fn settled(&mut self) -> Vec<String> {
        assert_eq!(self.stable_offset(), self.end_offset(), "a transaction hangs");
        self.visible()
    }
}
