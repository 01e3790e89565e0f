//! Finds records by their timestamps. The time index rules out most of the log, and the rest is read.

use std::future::poll_fn;
use std::rc::Rc;

use super::error::{Error, Result};
use super::partition::{Partition, header};
use super::state::Segment;
use super::store::Store;
use crate::env::Env;
use crate::env::wait::race;
use crate::record;
use crate::types::Offset;

impl<E: Env> Store<E> {
    /// The first committed record with a timestamp of `at_least_ms` or later, and that timestamp.
    pub(crate) async fn find_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        at_least_ms: i64,
    ) -> Result<Option<(Offset, i64)>> {
        let mut offset = Offset(0);
        while let Some((from, end)) = self.stretch_reaching(partition, offset, at_least_ms).await? {
            offset = from;
            while offset < end {
                let step_bytes = self.segments.options.index_interval_bytes as usize;
                let batches = match self.read(partition, offset, step_bytes).await {
                    Err(Error::OutOfRange) => break,
                    Ok(batches) if batches.is_empty() => return Ok(None),
                    batches => batches?,
                };
                for batch in batches {
                    let found = record::find_timestamp(&batch, partition.start_offset(), at_least_ms);
                    let found = found.map_err(Error::in_batch(partition.id, offset))?;
                    if found.is_some() {
                        return Ok(found);
                    }
                    offset = header(&batch).next_offset();
                }
            }
        }
        Ok(None)
    }

    /// The first committed offsets from `from` on that the time index does not rule out.
    async fn stretch_reaching(
        &self,
        partition: &Partition,
        from: Offset,
        at_least_ms: i64,
    ) -> Result<Option<(Offset, Offset)>> {
        let _reading = partition.begin_read().await?;
        let (from, committed) = (from.max(partition.start_offset()), partition.committed_offset());
        let reaches = |&(segment, end): &(&Segment, Offset)| {
            end.min(committed) > from && segment.max_timestamp_ms >= at_least_ms
        };
        let span = partition.inner.borrow().state.spans().find(reaches).map(|(segment, end)| (*segment, end));
        let Some((segment, end)) = span else { return Ok(None) };
        let mark =
            self.last_mark(partition, &segment, |mark| mark.earlier_timestamp_ms < at_least_ms).await?;
        Ok(Some((mark.offset.max(from), end.min(committed))))
    }

    /// The first record with the greatest timestamp, and that timestamp.
    pub(crate) async fn find_max_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
    ) -> Result<Option<(Offset, i64)>> {
        let (mut max_ms, mut partly_deleted) = (-1, None);
        {
            let state = &partition.inner.borrow().state;
            for (segment, end) in state.spans().filter(|&(_, end)| end > state.start) {
                if segment.base < state.start {
                    partly_deleted = Some((segment.max_timestamp_ms, end));
                } else {
                    max_ms = max_ms.max(segment.max_timestamp_ms);
                }
            }
        }
        let end = partition.appended_offset();
        let full =
            || self.segments.space.is_stuck().then(|| Err(Error::Exhausted("the disk is full".to_owned())));
        race(poll_fn(|cx| partition.poll_durable(end, cx)), self.segments.progress.wait_for(full)).await?;
        if let Some((claimed_ms, end)) = partly_deleted.filter(|&(claimed_ms, _)| claimed_ms > max_ms) {
            if let Some(found) = self.find_time(partition, claimed_ms).await? {
                return Ok(Some(found));
            }
            max_ms = max_ms.max(self.max_time_before(partition, end).await?);
        }
        match self.find_time(partition, max_ms).await? {
            // The greatest is on a record that is not committed.
            None if max_ms >= 0 => {
                let max_ms = self.max_time_before(partition, partition.committed_offset()).await?;
                self.find_time(partition, max_ms).await
            }
            found => Ok(found),
        }
    }

    /// Reads from the start to `end`, for when a segment's greatest timestamp is on a record that is hidden.
    async fn max_time_before(self: &Rc<Self>, partition: &Rc<Partition>, end: Offset) -> Result<i64> {
        let (mut offset, mut max_ms) = (partition.start_offset(), -1);
        while offset < end {
            let batches = self.read(partition, offset, self.segments.options.transfer_bytes).await?;
            if batches.is_empty() {
                break;
            }
            for batch in batches {
                let found =
                    record::max_timestamp(&batch, offset).map_err(Error::in_batch(partition.id, offset))?;
                (offset, max_ms) = (header(&batch).next_offset(), max_ms.max(found));
            }
            self.segments.env.yield_if_needed().await;
        }
        Ok(max_ms)
    }
}
