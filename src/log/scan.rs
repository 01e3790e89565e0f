//! Reads a segment's batches in order, checking that each starts where the one before it ended.

use std::rc::Rc;

use bytes::Bytes;

use super::error::{Error, Result};
use super::files::{Handle, block_start};
use super::partition::header;
use super::ward::{Suspect, Ward};
use crate::env::{Env, File};
use crate::record::{self, HEADER_BYTES};
use crate::types::{LeaderEpoch, Offset};

pub(super) struct Scanner<E: Env> {
    file: Rc<Handle<E>>,
    bounds: Bounds,
    /// Where the next batch starts, and its base offset.
    pub(super) position: u64,
    pub(super) offset: Offset,
    /// The last read, and where it began.
    data: Option<(u64, <E::File as File>::Data)>,
    /// Who is told of a read that fails.
    pub(super) ward: Option<(Rc<Ward>, Suspect)>,
}

pub(super) struct Bounds {
    pub(super) end_bytes: u64,
    pub(super) largest_batch_bytes: usize,
    /// How much to read at a time.
    pub(super) step_bytes: usize,
}

impl<E: Env> Scanner<E> {
    pub(super) fn new(file: Rc<Handle<E>>, position: u64, offset: Offset, bounds: Bounds) -> Self {
        Self { file, bounds, position, offset, data: None, ward: None }
    }

    /// The next batch, with its checksum verified.
    pub(super) async fn next(&mut self) -> Result<Bytes> {
        let head = self.peek().await?;
        let mut batch = Vec::with_capacity(header(&head).size_bytes());
        self.copy(header(&head).size_bytes(), |part| batch.extend_from_slice(part)).await?;
        record::verify(&batch).map_err(|damage| self.damaged(&damage.to_string()))?;
        self.skip(&head);
        Ok(batch.into())
    }

    /// As `next`, for a batch whose leader epoch is known. The checksum leaves that out too.
    pub(super) async fn next_in(&mut self, epoch: Option<LeaderEpoch>) -> Result<Bytes> {
        if epoch != Some(header(&self.peek().await?).leader_epoch()) {
            return Err(self.damaged("its leader epoch is wrong"));
        }
        self.next().await
    }

    /// The next batch's header, of which only the base offset and the length have been checked.
    pub(super) async fn peek(&mut self) -> Result<[u8; HEADER_BYTES]> {
        let mut head = [0; HEADER_BYTES];
        let mut filled = 0;
        self.copy(HEADER_BYTES, |part| {
            head[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        })
        .await?;
        let (base, size_bytes) = (header(&head).base_offset(), header(&head).size_bytes());
        if base != self.offset {
            return Err(self.damaged(&format!("it claims offset {base}")));
        }
        let room_bytes = self.bounds.end_bytes.saturating_sub(self.position) as usize;
        if !(HEADER_BYTES..=self.bounds.largest_batch_bytes.min(room_bytes)).contains(&size_bytes) {
            return Err(self.damaged(&format!("it claims a size of {size_bytes} bytes")));
        }
        Ok(head)
    }

    /// Moves past the batch whose header `peek` gave.
    pub(super) fn skip(&mut self, head: &[u8]) {
        self.position += header(head).size_bytes() as u64;
        self.offset = header(head).next_offset();
    }

    fn raise_alarm(&self) {
        if let Some((ward, suspect)) = &self.ward {
            ward.admit(*suspect, self.position);
        }
    }

    pub(super) fn damaged(&self, what: &str) -> Error {
        self.raise_alarm();
        let (path, offset, position) = (self.file.path.display(), self.offset, self.position);
        Error::Damaged(format!(
            "{path} is damaged in the batch for offset {offset}, at byte {position}: {what}"
        ))
    }

    /// Hands the next `len_bytes` to `sink`, without moving on.
    async fn copy(&mut self, mut len_bytes: usize, mut sink: impl FnMut(&[u8])) -> Result<()> {
        let mut position = self.position;
        while len_bytes > 0 {
            if self.held(position).is_empty() {
                let start = block_start(position);
                let wanted =
                    (self.bounds.end_bytes.saturating_sub(start) as usize).min(self.bounds.step_bytes);
                self.data = None;
                let data = self.file.read(start, wanted.max(1)).await.inspect_err(|_| self.raise_alarm())?;
                self.data = Some((start, data));
            }
            let held = self.held(position);
            if held.is_empty() {
                return Err(self.damaged("the file ends there"));
            }
            let part = &held[..held.len().min(len_bytes)];
            sink(part);
            position += part.len() as u64;
            len_bytes -= part.len();
        }
        Ok(())
    }

    /// What the last read holds from `position` on.
    fn held(&self, position: u64) -> &[u8] {
        let held =
            self.data.as_ref().and_then(|(start, data)| data.get(position.checked_sub(*start)? as usize..));
        held.unwrap_or_default()
    }
}
