//! Where files live, and the operations on them that all of storage shares. Errors name their file.

use std::io;
use std::path::{Path, PathBuf};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::error::{Context, Error, Result};
use super::soundness::Sound;
use crate::env::{Access, BLOCK_BYTES, Env, File};
use crate::record::crc32c;
use crate::types::{Offset, PartitionId};

pub(super) const SEGMENT: &str = "log";
/// A segment that is being written anew, and one that is being removed.
pub(super) const DRAFT: &str = "draft";
pub(super) const DISCARDED: &str = "discarded";
pub(super) const STATE: &str = "state";
/// Marks a partition's directory as one that was being emptied.
pub(super) const REMOVED: &str = "removed";
pub(super) const CHECKPOINT: &str = "checkpoint";

pub(crate) fn partitions_dir(root: &Path) -> PathBuf {
    root.join("partitions")
}

pub(super) fn partition_dir(root: &Path, id: PartitionId) -> PathBuf {
    partitions_dir(root).join(id.to_string())
}

/// Names a segment's files. Each rewrite of a segment has a higher revision, so nothing that is cached
/// under a name goes stale while the file is there and the log is not cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SegmentName {
    pub(super) base: Offset,
    pub(super) revision: u32,
}

/// The segment that appends have made.
impl From<Offset> for SegmentName {
    fn from(base: Offset) -> Self {
        Self { base, revision: 0 }
    }
}

impl SegmentName {
    /// Reads `BASE.extension` or `BASE.REVISION.extension`.
    pub(super) fn parse(name: &str) -> Option<(Self, &str)> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (base, revision) = stem.split_once('.').unwrap_or((stem, "0"));
        Some((Self { base: Offset(base.parse().ok()?), revision: revision.parse().ok()? }, extension))
    }
}

/// The segments among the names in a partition's directory, in order.
pub(super) fn segments_among(names: &[String]) -> Vec<SegmentName> {
    let parsed = names.iter().filter_map(|name| SegmentName::parse(name));
    let mut found = Vec::from_iter(parsed.filter(|(_, kind)| *kind == SEGMENT).map(|(name, _)| name));
    found.sort();
    found
}

/// Of segments in order, the last revision at each base.
pub(super) fn last_revisions(found: &[SegmentName]) -> impl Iterator<Item = SegmentName> {
    found.chunk_by(|one, next| one.base == next.base).map(|revisions| revisions[revisions.len() - 1])
}

/// A segment or one of its indexes.
pub(super) fn segment_file(
    root: &Path,
    id: PartitionId,
    name: impl Into<SegmentName>,
    extension: &str,
) -> PathBuf {
    partition_dir(root, id).join(match name.into() {
        SegmentName { base, revision: 0 } => format!("{:020}.{extension}", base.0),
        SegmentName { base, revision } => format!("{:020}.{revision}.{extension}", base.0),
    })
}

pub(super) fn journals_dir(root: &Path) -> PathBuf {
    root.join("journal")
}

pub(super) fn journal_file(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("{number}.journal"))
}

/// The sorted numbers of the names that look like `NUMBER.extension`.
pub(super) fn numbered<T: std::str::FromStr + Ord>(names: &[String], extension: &str) -> Vec<T> {
    let number = |name: &String| name.strip_suffix(extension)?.strip_suffix('.')?.parse().ok();
    let mut numbers: Vec<T> = names.iter().filter_map(number).collect();
    numbers.sort();
    numbers
}

pub(super) fn block_start(position: u64) -> u64 {
    position - position % BLOCK_BYTES as u64
}

/// An open file that knows its path.
pub(super) struct Handle<E: Env> {
    pub(super) file: E::File,
    pub(super) path: PathBuf,
}

impl<E: Env> Handle<E> {
    pub(super) async fn open(env: &E, path: PathBuf, access: Access) -> Result<Self> {
        Ok(Self { file: env.open(&path, access).await.at("open", &path)?, path })
    }

    pub(super) async fn read(&self, position: u64, len_bytes: usize) -> Result<<E::File as File>::Data> {
        self.file.read_at(position, len_bytes.next_multiple_of(BLOCK_BYTES)).await.at("read", &self.path)
    }

    pub(super) async fn read_all(&self) -> Result<<E::File as File>::Data> {
        self.read(0, (self.size().await? as usize).max(1)).await
    }

    /// Writes `len_bytes` from `parts`, padded with zeros to whole blocks, `step_bytes` at a time.
    pub(super) async fn write(
        &self,
        mut position: u64,
        mut parts: impl Iterator<Item = &[u8]>,
        mut len_bytes: usize,
        step_bytes: usize,
    ) -> Result<()> {
        let mut part: &[u8] = &[];
        while len_bytes > 0 {
            let step = len_bytes.min(step_bytes);
            let mut buffer = self.file.buffer(step.next_multiple_of(BLOCK_BYTES));
            let (mut unfilled, padding) = buffer.as_mut().split_at_mut(step);
            padding.fill(0);
            while !unfilled.is_empty() {
                if part.is_empty() {
                    part = parts.next().expect("the parts hold len_bytes");
                }
                let copied = io::Write::write(&mut unfilled, part).expect("writing to a slice cannot fail");
                part = &part[copied..];
            }
            self.file.write_at(buffer, position).await.at("write", &self.path)?;
            position += step as u64;
            len_bytes -= step;
        }
        Ok(())
    }

    pub(super) async fn sync(&self) -> Result<()> {
        self.file.sync().await.at_sync(&self.path)
    }

    pub(super) async fn allocate(&self, size_bytes: u64) -> Result<()> {
        self.file.allocate(size_bytes).await.at("reserve space for", &self.path)
    }

    pub(super) async fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.file.truncate(size_bytes).await.at("truncate", &self.path)
    }

    pub(super) async fn size(&self) -> Result<u64> {
        self.file.size().await.at("examine", &self.path)
    }
}

pub(super) async fn sync_dir(env: &impl Env, dir: &Path) -> Result<()> {
    match env.sync_dir(dir).await {
        // Running out of descriptors fails the open, before any sync is tried.
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Err(error).at("open", dir),
        result => result.at_sync(dir),
    }
}

/// The names in `dir`, or `None` if it does not exist.
pub(super) async fn list(env: &impl Env, dir: &Path) -> Result<Option<Vec<String>>> {
    match env.list(dir).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).at("list", dir),
    }
}

/// Removes a directory of files, if it exists.
pub(super) async fn remove_dir(env: &impl Env, dir: &Path) -> Result<()> {
    let Some(names) = list(env, dir).await? else { return Ok(()) };
    for path in names.iter().map(|name| dir.join(name)) {
        env.remove_file(&path).await.at("remove", &path)?;
    }
    env.remove_dir(dir).await.at("remove", dir)
}

/// Empties a directory that has the `REMOVED` mark, which goes last.
pub(super) async fn finish_removal(env: &impl Env, dir: &Path) -> Result<()> {
    let names = list(env, dir).await?.unwrap_or_default();
    let (mark, rest): (Vec<_>, Vec<_>) = names.iter().partition(|name| *name == REMOVED);
    for names in [rest, mark] {
        for path in names.iter().map(|name| dir.join(name)) {
            env.remove_file(&path).await.at("remove", &path)?;
        }
        sync_dir(env, dir).await?;
    }
    Ok(())
}

/// The start of a state or checkpoint file.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Envelope {
    magic: [u8; 8],
    version: U32,
    crc: U32,
    len_bytes: U64,
}

const MAGIC: [u8; 8] = *b"corelogS";
const VERSION: u32 = 1;

/// Replaces `dir/name` durably and atomically.
pub(super) async fn save<E: Env>(env: &E, dir: &Path, name: &str, body: &[u8]) -> Result<()> {
    let envelope = Envelope {
        magic: MAGIC,
        version: VERSION.into(),
        crc: crc32c(body).into(),
        len_bytes: (body.len() as u64).into(),
    };
    let path = dir.join(format!("{name}.new"));
    let draft = Handle::open(env, path.clone(), Access::Direct).await?;
    let parts = [envelope.as_bytes(), body].into_iter();
    draft.write(0, parts, size_of::<Envelope>() + body.len(), 1 << 20).await?;
    draft.sync().await?;
    drop(draft);
    env.rename(&path, &dir.join(name)).await.at("rename", &path)?;
    sync_dir(env, dir).await
}

/// Reads what `save` wrote.
pub(super) async fn restore<E: Env, T: Sound>(env: &E, path: PathBuf) -> Result<T> {
    let file = Handle::open(env, path, Access::Read).await?;
    let data = file.read_all().await?;
    let damaged = |what: &str| Error::Damaged(format!("{} is damaged: {what}", file.path.display()));
    let (envelope, rest) = Envelope::ref_from_prefix(&data).map_err(|_| damaged("it is too short"))?;
    if envelope.magic != MAGIC || envelope.version != VERSION {
        return Err(damaged("its format is not one that this release knows"));
    }
    let body = rest.get(..envelope.len_bytes.get() as usize).filter(|body| envelope.crc == crc32c(body));
    T::decode(body.ok_or_else(|| damaged("its checksum is wrong"))?)
        .map_err(|error| damaged(&error.to_string()))
}
