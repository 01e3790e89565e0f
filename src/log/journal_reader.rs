//! Follows a journal's frames from a checkpoint, for as long as their sequence is unbroken.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use super::checkpoint::Checkpoint;
use super::error::{Error, Result};
use super::files::{self, Handle};
use super::frame::{self, Label};
use super::journal::Place;
use crate::env::{Access, BLOCK_BYTES, Env, File};

pub(super) struct Frames<E: Env> {
    journal_id: u64,
    files: BTreeMap<u32, Handle<E>>,
    /// The file that each first frame is in, by that frame's sequence number.
    firsts: BTreeMap<u64, u32>,
    next: Place,
    held: Cell<Option<Held<E::File>>>,
}

/// The last read: its file, position and bytes.
type Held<F> = (u32, u64, <F as File>::Data);

/// No frame is larger.
const READ_BYTES: usize = 2 << 20;

impl<E: Env> Frames<E> {
    pub(super) async fn open(env: &E, dir: &Path, names: &[String], checkpoint: &Checkpoint) -> Result<Self> {
        let mut frames = Self {
            journal_id: checkpoint.journal_id,
            files: BTreeMap::new(),
            firsts: BTreeMap::new(),
            next: checkpoint.place,
            held: Cell::new(None),
        };
        for number in files::numbered(names, "journal") {
            let file = Handle::open(env, files::journal_file(dir, number), Access::Read).await?;
            frames.files.insert(number, file);
            // The frame must be whole: a damaged sequence number could make a new file pass for an old one.
            let first = frames.frame_at(number, 0, |_| true).await?;
            if let Some((label, _)) = first.and_then(|first| frame::peek(&first, frames.journal_id)) {
                frames.firsts.insert(label.sequence, number);
            }
        }
        Ok(frames)
    }

    pub(super) async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let opening =
            self.firsts.get(&self.next.sequence).map(|&file| Place { file, position: 0, ..self.next });
        let place = opening.unwrap_or(self.next);
        let frame =
            self.frame_at(place.file, place.position, |label| label.sequence == place.sequence).await?;
        if let Some(frame) = &frame {
            self.next = Place {
                sequence: place.sequence + 1,
                position: place.position + frame.len() as u64,
                ..place
            };
        }
        Ok(frame)
    }

    /// Tells a torn end from damage to frames that were acknowledged, which a later frame vouches for.
    pub(super) async fn check_nothing_is_lost(&self, dir: &Path) -> Result<()> {
        let missing = self.next.sequence;
        for (&number, file) in &self.files {
            let is_older = |(&first, &file): (&u64, &u32)| file == number && first < missing;
            if number != self.next.file && self.firsts.iter().any(is_older) {
                continue;
            }
            let start = if number == self.next.file { self.next.position } else { 0 };
            for position in (start..file.size().await?).step_by(BLOCK_BYTES) {
                if self.frame_at(number, position, |label| label.synced_frames > missing).await?.is_some() {
                    return Err(Error::Damaged(format!(
                        "frame {missing} of the journal in {0} is damaged, and acknowledged records follow it. \
                         All before it are recovered. To start without the rest, remove {0}",
                        dir.display()
                    )));
                }
            }
        }
        Ok(())
    }

    /// The whole frame at a position, with its padding, if there is one whose label is `wanted`.
    async fn frame_at(
        &self,
        file: u32,
        position: u64,
        wanted: impl Fn(Label) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let head = self.read(file, position, frame::HEAD_BYTES).await?;
        let Some((_, len_bytes)) = frame::peek(&head, self.journal_id).filter(|(label, _)| wanted(*label))
        else {
            return Ok(None);
        };
        let frame = self.read(file, position, len_bytes.min(READ_BYTES)).await?;
        let is_whole = frame::decode(&frame).is_some();
        Ok(is_whole.then_some(frame))
    }

    /// Up to `len_bytes`: fewer where the file ends or is missing.
    async fn read(&self, number: u32, position: u64, len_bytes: usize) -> Result<Vec<u8>> {
        let Some(file) = self.files.get(&number) else { return Ok(Vec::new()) };
        let covers = |(file, start, data): &Held<E::File>| {
            *file == number && *start <= position && position + len_bytes as u64 <= start + data.len() as u64
        };
        let (_, start, data) = match self.held.take().filter(covers) {
            Some(held) => held,
            None => (number, position, file.read(position, READ_BYTES).await?),
        };
        let rest = &data[(position - start) as usize..];
        let bytes = rest[..len_bytes.min(rest.len())].to_vec();
        self.held.set(Some((number, start, data)));
        Ok(bytes)
    }
}
