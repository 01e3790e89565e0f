//! Restores a partition's groups by replaying its log. Requests for them wait meanwhile.
//!
//! It is read past the high watermark, since a new leader's whole log is going to be committed. A partition that cannot be read to its end serves nothing: old offsets would have records consumed again.

use anyhow::{Context, anyhow, ensure};
use kafka_protocol::ResponseError;

use super::host::{Host, for_members};
use crate::env::Env;
use crate::group::{Groups, Record};
use crate::metadata::name::OFFSETS_TOPIC;
use crate::protocol::Malformed;
use crate::record::{Header, Records};
use crate::types::Offset;

const READ_BYTES: usize = 256 << 10;
const RETRY_MS: i64 = 10_000;

impl<E: Env> Host<'_, E> {
    pub(super) async fn load(&self, index: i32) -> Result<(), ResponseError> {
        let _alone = self.slot.loading.enter().await;
        if !self.is_loaded() && self.shard.now_ms() >= self.slot.reload_ms.get() {
            let replayed = self.replay_log().await;
            self.led.term.check().map_err(for_members)?;
            match replayed {
                Ok(Some(groups)) => self.install(groups),
                Ok(None) => {}
                Err(error) => {
                    self.slot.reload_ms.set(self.shard.now_ms() + RETRY_MS);
                    tracing::error!(
                        "the groups of {OFFSETS_TOPIC}-{index} are offline until it is restored: {error:#}"
                    );
                }
            }
        }
        if self.is_loaded() { Ok(()) } else { Err(ResponseError::CoordinatorNotAvailable) }
    }

    /// `None` if the shard stops or ceases to lead first.
    async fn replay_log(&self) -> anyhow::Result<Option<Groups>> {
        let (partition, mut groups) = (&self.led.partition, Groups::new(self.shard.env.random()));
        let mut offset = partition.start_offset();
        while offset < partition.appended_offset() {
            if self.shard.coordinator.stopping.get() || !self.led.term.holds() {
                return Ok(None);
            }
            let batches = self.led.store.read_copy(partition, offset, READ_BYTES).await?;
            ensure!(!batches.is_empty(), "nothing can be read at offset {offset}");
            for batch in batches {
                offset = replay_batch(&mut groups, &batch)
                    .with_context(|| format!("the batch at offset {offset}"))?;
                self.shard.env.yield_if_needed().await;
            }
            offset = offset.max(partition.start_offset());
        }
        Ok(Some(groups))
    }
}

/// Returns the offset after the batch.
fn replay_batch(groups: &mut Groups, batch: &[u8]) -> anyhow::Result<Offset> {
    let mut records = Records::open(batch)?;
    while let Some(record) = records.next()? {
        groups.replay(Record::decode(record.key.unwrap_or_default(), record.value).map_err(|fault| {
            match fault {
                Malformed::Field(what) => anyhow!("a record has {what}"),
                _ => anyhow!("a record is cut short"),
            }
        })?);
    }
    Ok(Header::parse(batch).expect("the batch was verified").next_offset())
}
