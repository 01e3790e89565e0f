//! The journal's unit of writing: a checksummed group of batches from any of a shard's partitions.
//!
//! A frame starts on a block boundary and is never rewritten. Journal files are recycled, so old frames
//! lie behind the newest: only the sequence number tells them apart. The journal's random id keeps old
//! record bytes from passing as a frame.

use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::env::BLOCK_BYTES;
use crate::record::{Header, crc32c};
use crate::types::{PartitionId, TopicId};

const VERSION: u32 = 1;
const BATCH: u8 = 1;
const FIRST_BATCH_OF_SEGMENT: u8 = 2;

pub(super) const HEAD_BYTES: usize = size_of::<Head>();
pub(super) const ENTRY_HEAD_BYTES: usize = size_of::<EntryHead>();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    /// Of the rest of the frame, without its padding.
    crc: U32,
    version: U32,
    journal_id: U64,
    sequence: U64,
    synced_frames: U64,
    /// With this head, and without padding.
    len_bytes: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct EntryHead {
    kind: u8,
    topic: [u8; 16],
    index: I32,
    cuts: U32,
}

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) journal_id: u64,
    pub(super) sequence: u64,
    /// Every frame with a lower sequence number than this was on stable storage before this one was
    /// written. If one of those is unreadable later, that is corruption and no torn write.
    pub(super) synced_frames: u64,
}

pub(super) struct Entry<'a> {
    pub(super) partition: PartitionId,
    /// As in the partition's state.
    pub(super) cuts: u32,
    pub(super) starts_segment: bool,
    pub(super) batch: &'a [u8],
}

/// Fills all of `buffer` with a frame and its padding.
pub(super) fn encode<'a>(buffer: &mut [u8], label: Label, entries: impl Iterator<Item = Entry<'a>>) {
    let mut len_bytes = HEAD_BYTES;
    for entry in entries {
        let head = EntryHead {
            kind: if entry.starts_segment { FIRST_BATCH_OF_SEGMENT } else { BATCH },
            topic: entry.partition.topic.0,
            index: entry.partition.index.into(),
            cuts: entry.cuts.into(),
        };
        for part in [head.as_bytes(), entry.batch] {
            buffer[len_bytes..][..part.len()].copy_from_slice(part);
            len_bytes += part.len();
        }
    }
    buffer[len_bytes..].fill(0);
    let head = Head {
        crc: 0.into(),
        version: VERSION.into(),
        journal_id: label.journal_id.into(),
        sequence: label.sequence.into(),
        synced_frames: label.synced_frames.into(),
        len_bytes: (len_bytes as u32).into(),
    };
    buffer[..HEAD_BYTES].copy_from_slice(head.as_bytes());
    let (crc, checked) = buffer[..len_bytes].split_at_mut(size_of::<U32>());
    crc.copy_from_slice(&crc32c(checked).to_le_bytes());
}

/// The label and padded size that the block at the front of `bytes` claims, unverified.
pub(super) fn peek(bytes: &[u8], journal_id: u64) -> Option<(Label, usize)> {
    let (head, _) = Head::ref_from_prefix(bytes).ok()?;
    let label = Label { journal_id, sequence: head.sequence.get(), synced_frames: head.synced_frames.get() };
    let len_bytes = head.len_bytes.get() as usize;
    (head.journal_id == journal_id && head.version == VERSION && len_bytes >= HEAD_BYTES)
        .then_some((label, len_bytes.next_multiple_of(BLOCK_BYTES)))
}

/// The entries of the frame at the front of `bytes`, if it is whole and holds nothing but batches.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (head, _) = Head::ref_from_prefix(bytes).ok()?;
    let frame = bytes.get(..head.len_bytes.get() as usize)?;
    let mut rest = frame.get(HEAD_BYTES..).filter(|_| head.crc == crc32c(&frame[size_of::<U32>()..]))?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (head, after) = EntryHead::ref_from_prefix(rest).ok()?;
        let batch;
        (batch, rest) = after.split_at_checked(Header::parse(after)?.size_bytes())?;
        Header::parse(batch).filter(|header| header.has_offsets())?;
        let partition = PartitionId { topic: TopicId(head.topic), index: head.index.get() };
        let starts_segment = head.kind == FIRST_BATCH_OF_SEGMENT;
        entries.push(Entry { partition, cuts: head.cuts.get(), starts_segment, batch });
    }
    Some(entries)
}
