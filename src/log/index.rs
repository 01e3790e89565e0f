//! A segment's offset index and time index: files of checksummed blocks, written once each.
//!
//! Both hold one entry for each mark. They can always be rebuilt from the segment.

use std::path::Path;

use borsh::{BorshDeserialize, BorshSerialize};
use zerocopy::little_endian::{I64, U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::error::{Error, Result};
use super::files::{Handle, SegmentName, segment_file};
use crate::env::{Access, BLOCK_BYTES, Env};
use crate::record::crc32c;
use crate::types::{Offset, PartitionId};

pub(super) const MARKS_PER_BLOCK: usize = 254;
const VERSION: u16 = 1;

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) struct Mark {
    pub(super) offset: Offset,
    pub(super) position: u64,
    /// The greatest timestamp in the segment before this batch.
    pub(super) earlier_timestamp_ms: i64,
}

impl Mark {
    pub(super) fn start_of(segment: Offset) -> Self {
        Self { offset: segment, position: 0, earlier_timestamp_ms: i64::MIN }
    }
}

/// The marks that go into one block of each index file. Only a segment's last block is not full.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) segment: SegmentName,
    pub(super) number: u32,
    pub(super) marks: Vec<Mark>,
}

struct Kind {
    extension: &'static str,
    magic: [u8; 8],
    entry: fn(&Mark) -> [i64; 2],
}

const OFFSETS: Kind =
    Kind { extension: "offsets", magic: *b"corelogO", entry: |mark| [mark.offset.0, mark.position as i64] };
const TIMES: Kind = Kind {
    extension: "times",
    magic: *b"corelogT",
    entry: |mark| [mark.earlier_timestamp_ms, mark.offset.0],
};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Page {
    /// Of the rest of the page.
    crc: U32,
    magic: [u8; 8],
    version: U16,
    count: U16,
    segment: I64,
    number: U32,
    reserved: U32,
    entries: [[I64; 2]; MARKS_PER_BLOCK],
}

const _: () = assert!(size_of::<Page>() == BLOCK_BYTES);

impl Page {
    fn new(kind: &Kind, block: &Block) -> Self {
        let mut page = Self {
            magic: kind.magic,
            version: VERSION.into(),
            count: (block.marks.len() as u16).into(),
            segment: block.segment.base.0.into(),
            number: block.number.into(),
            ..Self::new_zeroed()
        };
        for (entry, mark) in page.entries.iter_mut().zip(&block.marks) {
            *entry = (kind.entry)(mark).map(I64::new);
        }
        page.crc = page.checksum().into();
        page
    }

    fn checksum(&self) -> u32 {
        crc32c(&self.as_bytes()[size_of::<U32>()..])
    }
}

/// Writes `block` durably. Otherwise a power cut could bring back an older block, written for batches that
/// an earlier crash took away, and its checksum would be right.
pub(super) async fn write<E: Env>(env: &E, root: &Path, id: PartitionId, block: &Block) -> Result<()> {
    for kind in [OFFSETS, TIMES] {
        let path = segment_file(root, id, block.segment, kind.extension);
        let file = Handle::open(env, path, Access::DirectSynced).await?;
        let page = Page::new(&kind, block);
        let position = u64::from(block.number) * BLOCK_BYTES as u64;
        file.write(position, [page.as_bytes()].into_iter(), BLOCK_BYTES, BLOCK_BYTES).await?;
    }
    Ok(())
}

/// Reads the first `count` marks of a segment.
pub(super) async fn read<E: Env>(
    env: &E,
    root: &Path,
    id: PartitionId,
    segment: SegmentName,
    count: usize,
) -> Result<Vec<Mark>> {
    let entries = async |kind: Kind| {
        let file = Handle::open(env, segment_file(root, id, segment, kind.extension), Access::Read).await?;
        let data = file.read(0, count.div_ceil(MARKS_PER_BLOCK) * BLOCK_BYTES).await?;
        let entries = decode(&kind, segment.base, &data, count);
        entries.ok_or_else(|| Error::Damaged(format!("{} is damaged", file.path.display())))
    };
    let (offsets, times) = (entries(OFFSETS).await?, entries(TIMES).await?);
    let mark = |([offset, position], [earlier_timestamp_ms, _]): ([i64; 2], [i64; 2])| Mark {
        offset: Offset(offset),
        position: position as u64,
        earlier_timestamp_ms,
    };
    Ok(offsets.into_iter().zip(times).map(mark).collect())
}

fn decode(kind: &Kind, segment: Offset, data: &[u8], count: usize) -> Option<Vec<[i64; 2]>> {
    let mut entries = Vec::with_capacity(count);
    for (number, bytes) in data.chunks(BLOCK_BYTES).enumerate() {
        let page = Page::ref_from_bytes(bytes).ok()?;
        let expected = (count - entries.len()).min(MARKS_PER_BLOCK);
        let sound = page.crc == page.checksum()
            && (page.magic, page.version.get()) == (kind.magic, VERSION)
            && (page.segment.get(), page.number.get() as usize) == (segment.0, number)
            && usize::from(page.count.get()) == expected;
        if !sound {
            return None;
        }
        entries.extend(page.entries[..expected].iter().map(|entry| entry.map(I64::get)));
    }
    (entries.len() == count).then_some(entries)
}
