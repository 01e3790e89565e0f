//! A segment's indexes: files of checksummed blocks, written once each.
//!
//! Those of offsets and of times hold a pair of numbers for each mark, and that of aborts two pairs for each
//! abort marker. They can always be rebuilt from the segments.

use std::path::Path;

use borsh::{BorshDeserialize, BorshSerialize};
use zerocopy::little_endian::{I64, U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::error::{Error, Result};
use super::files::{Handle, SegmentName, segment_file};
use super::soundness::are_in_order;
use crate::env::{Access, BLOCK_BYTES, Env};
use crate::record::crc32c;
use crate::types::{Offset, PartitionId, ProducerId};

pub(super) const MARKS_PER_BLOCK: usize = 254;
pub(super) const ABORTS_PER_BLOCK: usize = MARKS_PER_BLOCK / 2;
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

/// An aborted transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) struct Abort {
    pub(super) producer: ProducerId,
    /// The same as `last` if it has no records.
    pub(super) first: Offset,
    /// Its marker's offset.
    pub(super) last: Offset,
    /// No transaction that ends at `last` or later has records before this.
    pub(super) stable: Offset,
}

/// What goes into one block of an index. Only a segment's last block is not full.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) segment: SegmentName,
    pub(super) number: u32,
    pub(super) entries: Entries,
}

#[derive(Clone)]
pub(super) enum Entries {
    Marks(Vec<Mark>),
    Aborts(Vec<Abort>),
}

impl Block {
    pub(super) fn marks(&self) -> &[Mark] {
        if let Entries::Marks(marks) = &self.entries { marks } else { &[] }
    }

    pub(super) fn aborts(&self) -> &[Abort] {
        if let Entries::Aborts(aborts) = &self.entries { aborts } else { &[] }
    }
}

struct Kind {
    extension: &'static str,
    magic: [u8; 8],
    pairs: fn(&Block) -> Vec<[i64; 2]>,
}

const OFFSETS: Kind = Kind {
    extension: "offsets",
    magic: *b"corelogO",
    pairs: |block| block.marks().iter().map(|mark| [mark.offset.0, mark.position as i64]).collect(),
};
const TIMES: Kind = Kind {
    extension: "times",
    magic: *b"corelogT",
    pairs: |block| block.marks().iter().map(|mark| [mark.earlier_timestamp_ms, mark.offset.0]).collect(),
};
const ABORTS: Kind = Kind {
    extension: "aborts",
    magic: *b"corelogA",
    pairs: |block| {
        block.aborts().iter().flat_map(|it| [[it.producer.0, it.first.0], [it.last.0, it.stable.0]]).collect()
    },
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
        let pairs = (kind.pairs)(block);
        let mut page = Self {
            magic: kind.magic,
            version: VERSION.into(),
            count: (pairs.len() as u16).into(),
            segment: block.segment.base.0.into(),
            number: block.number.into(),
            ..Self::new_zeroed()
        };
        for (entry, pair) in page.entries.iter_mut().zip(pairs) {
            *entry = pair.map(I64::new);
        }
        page.crc = page.checksum().into();
        page
    }

    /// The pairs in `bytes`, if those are this block of this index, and intact.
    fn pairs<'a>(kind: &Kind, segment: Offset, number: usize, bytes: &'a [u8]) -> Option<&'a [[I64; 2]]> {
        let page = Page::ref_from_bytes(bytes).ok()?;
        let sound = page.crc == page.checksum()
            && (page.magic, page.version.get()) == (kind.magic, VERSION)
            && (page.segment.get(), page.number.get() as usize) == (segment.0, number);
        page.entries.get(..usize::from(page.count.get())).filter(|_| sound)
    }

    fn checksum(&self) -> u32 {
        crc32c(&self.as_bytes()[size_of::<U32>()..])
    }
}

/// Writes `block` durably. Otherwise a power cut could bring back an older block, written for batches that
/// an earlier crash took away, and its checksum would be right.
pub(super) async fn write<E: Env>(env: &E, root: &Path, id: PartitionId, block: &Block) -> Result<()> {
    let kinds: &[Kind] = match block.entries {
        Entries::Marks(_) => &[OFFSETS, TIMES],
        Entries::Aborts(_) => &[ABORTS],
    };
    for kind in kinds {
        let path = segment_file(root, id, block.segment, kind.extension);
        let file = Handle::open(env, path, Access::DirectSynced).await?;
        let page = Page::new(kind, block);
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
    let marks = Vec::from_iter(offsets.into_iter().zip(times).map(mark));
    if !are_in_order(segment.base, &marks) {
        let path = segment_file(root, id, segment, OFFSETS.extension);
        return Err(Error::Damaged(format!("{} is damaged: its entries are out of order", path.display())));
    }
    Ok(marks)
}

/// Reads a block of a segment's aborts that has at least `count` of them.
pub(super) async fn read_aborts<E: Env>(
    env: &E,
    root: &Path,
    id: PartitionId,
    segment: SegmentName,
    number: usize,
    count: usize,
) -> Result<Vec<Abort>> {
    let file = Handle::open(env, segment_file(root, id, segment, ABORTS.extension), Access::Read).await?;
    let data = file.read((number * BLOCK_BYTES) as u64, BLOCK_BYTES).await?;
    let pairs = Page::pairs(&ABORTS, segment.base, number, &data).filter(|pairs| pairs.len() >= 2 * count);
    let pairs = pairs.ok_or_else(|| Error::Damaged(format!("{} is damaged", file.path.display())))?;
    let abort = |pairs: &[[I64; 2]]| {
        let ([producer, first], [last, stable]) = (pairs[0].map(I64::get), pairs[1].map(I64::get));
        Abort {
            producer: ProducerId(producer),
            first: Offset(first),
            last: Offset(last),
            stable: Offset(stable),
        }
    };
    Ok(pairs.chunks_exact(2).map(abort).collect())
}

fn decode(kind: &Kind, segment: Offset, data: &[u8], count: usize) -> Option<Vec<[i64; 2]>> {
    let mut entries = Vec::with_capacity(count);
    for (number, bytes) in data.chunks(BLOCK_BYTES).enumerate() {
        let expected = (count - entries.len()).min(MARKS_PER_BLOCK);
        let pairs = Page::pairs(kind, segment, number, bytes).filter(|pairs| pairs.len() == expected)?;
        entries.extend(pairs.iter().map(|entry| entry.map(I64::get)));
    }
    (entries.len() == count).then_some(entries)
}
