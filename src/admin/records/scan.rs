//! Walks over stretches of partitions, for a bounded time and number of bytes.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{batches, range};
use crate::admin::Result;
use crate::client::{self, Client, Fetched, Fetcher, Offsets, TopicPartition};
use crate::record::{Damage, Record, Records};

const MAX_BYTES: usize = 64 << 20;
const MAX_TIME: Duration = Duration::from_secs(2);

/// Says whether it took the record. If not, that partition's walk ends before the record.
pub(super) type Visitor<'a> = dyn FnMut(&TopicPartition, &Record) -> bool + 'a;

pub(super) struct Scan {
    started: Instant,
    fetched_bytes: usize,
    pub(super) records: u64,
    pub(super) is_cut_short: bool,
}

impl Scan {
    pub(super) fn start() -> Scan {
        Scan { started: Instant::now(), fetched_bytes: 0, records: 0, is_cut_short: false }
    }

    /// Moves each of `next` towards its end, past what `visit` takes.
    pub(super) fn walk(
        &mut self,
        client: &mut Client,
        next: &mut Offsets,
        ends: &Offsets,
        visit: &mut Visitor,
    ) -> Result<()> {
        let (mut open, mut fetcher) = (next.clone(), Fetcher::default());
        loop {
            open.retain(|partition, at| *at < ends[partition]);
            if open.is_empty() || self.is_spent() {
                return Ok(());
            }
            // A round's first batch is always read, so that a page gets ahead however slow its fetch was.
            let mut is_first = true;
            for (partition, fetched) in fetcher.fetch(client, &open)? {
                let Some(mut at) = open.remove(&partition) else { continue };
                let (end, mut goes_on) = (ends[&partition], true);
                match fetched {
                    // Retention has overtaken the position.
                    Fetched::OutOfRange => at = at.max(range(client, &partition)?.0),
                    Fetched::Batches(bytes, aborted) => {
                        for (after, batch) in batches(&bytes, aborted) {
                            if at >= end || (!std::mem::take(&mut is_first) && self.is_spent()) {
                                break;
                            }
                            let taken =
                                batch.map(|batch| self.walk_batch(&partition, batch, &mut at, end, visit));
                            goes_on = taken
                                .unwrap_or(Ok(true))
                                .map_err(|damage| unreadable(&partition, at, damage))?;
                            if !goes_on {
                                break;
                            }
                            // Past the offsets that compaction has emptied, too.
                            at = at.max(after.min(end));
                        }
                        self.fetched_bytes += bytes.len();
                    }
                }
                next.insert(partition.clone(), at);
                open.extend(goes_on.then_some((partition, at)));
            }
        }
    }

    fn walk_batch(
        &mut self,
        partition: &TopicPartition,
        batch: &[u8],
        at: &mut i64,
        end: i64,
        visit: &mut Visitor,
    ) -> Result<bool, Damage> {
        let mut records = Records::open(batch)?;
        while let Some(record) = records.next()? {
            if (*at..end).contains(&record.offset.0) {
                if !visit(partition, &record) {
                    return Ok(false);
                }
                (*at, self.records) = (record.offset.0 + 1, self.records + 1);
            }
        }
        Ok(true)
    }

    /// Ask only while there is more to read.
    fn is_spent(&mut self) -> bool {
        self.is_cut_short |= self.fetched_bytes >= MAX_BYTES || self.started.elapsed() >= MAX_TIME;
        self.is_cut_short
    }
}

fn unreadable(partition: &TopicPartition, offset: i64, damage: Damage) -> client::Error {
    let action = format!("read {partition} at offset {offset}");
    client::Error::refused(action, ResponseError::CorruptMessage, Some(&damage.to_string()))
}
