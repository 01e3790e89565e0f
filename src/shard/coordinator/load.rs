//! Restores a partition's state machine by replaying its log. Requests for it wait meanwhile.
//!
//! It is read past the high watermark, since a new leader's whole log is going to be committed. A partition that
//! cannot be read to its end serves nothing: old offsets would have records consumed again, and an old epoch would
//! let a fenced producer back in.

use anyhow::{Context, anyhow, ensure};
use kafka_protocol::ResponseError;

use super::host::{Host, for_clients};
use super::machine::Machine;
use crate::env::Env;
use crate::protocol::Malformed;
use crate::record::{Header, Marker, Records};
use crate::types::Offset;

const READ_BYTES: usize = 256 << 10;
pub(super) const RETRY_MS: i64 = 10_000;

impl<E: Env, M: Machine> Host<'_, E, M> {
    pub(super) async fn load(&self) -> Result<(), ResponseError> {
        let _alone = self.slot.loading.enter().await;
        if !self.is_loaded() && self.shard.now_ms() >= self.slot.reload_ms.get() {
            let replayed = self.replay_log().await;
            self.led.term.check().map_err(for_clients)?;
            match replayed {
                Ok(Some(machine)) => self.install(machine),
                Ok(None) => {}
                Err(error) => {
                    self.slot.reload_ms.set(self.shard.now_ms() + RETRY_MS);
                    let (content, topic, index) = (M::CONTENT, M::TOPIC, self.slot.index);
                    tracing::error!(
                        "the {content} of {topic}-{index} are offline until it is restored: {error:#}"
                    );
                }
            }
        }
        if self.is_loaded() { Ok(()) } else { Err(ResponseError::CoordinatorNotAvailable) }
    }

    /// `None` if the shard stops or ceases to lead first.
    async fn replay_log(&self) -> anyhow::Result<Option<M>> {
        let (partition, mut machine) = (&self.led.partition, M::blank(&self.shard.env));
        let mut offset = partition.start_offset();
        while offset < partition.appended_offset() {
            if self.shard.coordinator.stopping.get() || !self.led.term.holds() {
                return Ok(None);
            }
            let batches = self.led.store.read_copy(partition, offset, READ_BYTES).await?;
            ensure!(!batches.is_empty(), "nothing can be read at offset {offset}");
            for batch in batches {
                offset = self
                    .replay_batch(&mut machine, &batch)
                    .with_context(|| format!("the batch at offset {offset}"))?;
                self.shard.env.yield_if_needed().await;
            }
            offset = offset.max(partition.start_offset());
        }
        Ok(Some(machine))
    }

    /// Returns the offset after the batch.
    fn replay_batch(&self, machine: &mut M, batch: &[u8]) -> anyhow::Result<Offset> {
        let mut records = Records::open(batch)?;
        let header = Header::parse(batch).expect("the batch was verified");
        if header.is_control() {
            // Compaction may have left only the header.
            if let Some(marker) = Marker::parse(batch) {
                machine.apply_marker(marker);
            }
            return Ok(header.next_offset());
        }
        let (image, pending) =
            (self.shard.mailbox.image(), header.producer_id().filter(|_| header.is_transactional()));
        let cx = M::context(self.shard, &image, 0);
        while let Some(record) = records.next()? {
            let record =
                M::decode(record.key.unwrap_or_default(), record.value).map_err(|fault| match fault {
                    Malformed::Field(what) => anyhow!("a record has {what}"),
                    _ => anyhow!("a record is cut short"),
                })?;
            machine.apply(&cx, record, pending);
        }
        Ok(header.next_offset())
    }
}
