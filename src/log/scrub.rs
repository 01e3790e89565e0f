//! Reads a partition's segments slowly, past the caches, so that damage is found before a consumer meets it.
//!
//! It holds nothing that a cut or a sweep waits for. A file may therefore change under it, and a failed read is
//! only a suspicion, which `repair` looks into.

use std::time::Duration;

use super::error::{Error, Result};
use super::partition::Partition;
use super::state::Segment;
use super::store::Store;
use super::ward::Suspect;
use super::writer::Goal;
use crate::env::Env;
use crate::types::Offset;

/// The scrub pauses after this much. A segment counts as no less, since opening it costs too.
const STINT_BYTES: u64 = 64 << 10;

impl<E: Env> Store<E> {
    /// Checks the batches that the partition has now, if it is online, at no more than the given rate.
    pub(crate) async fn scrub(&self, partition: &Partition, bytes_per_second: f64) {
        let (mut offset, until) = (Offset(0), partition.appended_offset());
        while offset < until.min(partition.appended_offset()) && partition.is_online() {
            let (segment, end) = {
                let state = &partition.inner.borrow().state;
                state.segment_of(offset.max(state.segments[0].base))
            };
            if self.scrub_segment(partition, segment, end, bytes_per_second).await.is_err() {
                return;
            }
            offset = end;
        }
    }

    async fn scrub_segment(
        &self,
        partition: &Partition,
        segment: Segment,
        end: Offset,
        bytes_per_second: f64,
    ) -> Result<()> {
        let (suspect, cuts) =
            (Suspect { id: partition.id, name: segment.name() }, partition.inner.borrow().state.cuts);
        let is_there = || {
            let state = &partition.inner.borrow().state;
            partition.is_online() && state.cuts == cuts && state.has(suspect.name)
        };
        if partition.inner.borrow().cursor.written < end {
            self.flush(partition, Goal::Written).await?;
        }
        // An operator may have put the file back.
        self.ward.doubt(suspect);
        let mut walk = self.walk(partition, segment, end).await;
        let mut failure = None;
        while !walk.is_done() && failure.is_none() && is_there() {
            if self.stopping.get() {
                return Err(Error::Stopping);
            }
            let from = walk.position;
            while !walk.is_done() && walk.position < from + STINT_BYTES && failure.is_none() {
                failure = walk.batch().await.err();
            }
            if failure.as_ref().is_some_and(Error::is_fault) && is_there() {
                self.ward.admit(suspect, walk.position);
            }
            let read_bytes = walk.position - from;
            self.count(|counts| counts.scrubbed_bytes += read_bytes);
            let pause = Duration::from_secs_f64(read_bytes.max(STINT_BYTES) as f64 / bytes_per_second);
            self.segments.env.sleep(pause).await;
        }
        Ok(())
    }
}
