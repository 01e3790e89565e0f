//! Whether the disks have room: for a run's results, and for the data of its own broker.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;

use crate::settings::{Compression, Settings};

/// About twice what is usual, so that a run which starts can also be written.
const RESULT_BYTES: u64 = 256 << 10;
const RESULT_BYTES_PER_SECOND: u64 = 8 << 10;
/// A run leaves a tenth of the free space untouched, within these bounds. The lower lies well above the point
/// at which corelog refuses writes.
const MIN_RESERVE_BYTES: u64 = 256 << 20;
const MAX_RESERVE_BYTES: u64 = 2 << 30;

/// What a run may use of its own broker's disk.
pub(crate) struct Room {
    pub(crate) directory: PathBuf,
    reserve_bytes: u64,
    /// The bound on the run's data if `--max-bytes` gives none: the backlog and half of what that leaves. There
    /// is none for a topic with retention, where what is sent says little about what is kept.
    pub(crate) max_bytes: Option<u64>,
}

impl Room {
    pub(crate) fn new(directory: &Path, settings: &Settings) -> Result<Self> {
        let free_bytes = free_bytes(directory)?;
        let reserve_bytes = (free_bytes / 10).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES);
        let has_retention = settings.has_retention();
        let stored_share =
            if settings.compression == Compression::None { 1.0 } else { settings.random_fraction };
        let stored = |bytes: u64| (bytes as f64 * stored_share) as u64;
        let wishes = [
            ("a run", Some(0), ""),
            ("--backlog", settings.backlog_bytes, "lower it, or "),
            ("--max-bytes", settings.max_bytes.filter(|_| !has_retention), "lower it, or "),
        ];
        for (what, bytes, remedy) in wishes {
            let needed_bytes = stored(bytes.unwrap_or(0)).saturating_add(reserve_bytes);
            ensure!(
                needed_bytes <= free_bytes,
                "too little disk: {what} needs {} with some to spare, but {directory:?} has {} free: \
                 {remedy}change --data-dir",
                DecimalBytes(needed_bytes),
                DecimalBytes(free_bytes)
            );
        }
        let backlog_bytes = settings.backlog_bytes.unwrap_or(0);
        let max_bytes = backlog_bytes.saturating_add((free_bytes - stored(backlog_bytes)) / 2);
        Ok(Self {
            directory: directory.into(),
            reserve_bytes,
            max_bytes: (!has_retention).then_some(max_bytes),
        })
    }

    pub(crate) fn is_used_up(&self) -> bool {
        free_bytes(&self.directory).is_ok_and(|free_bytes| free_bytes < self.reserve_bytes)
    }
}

pub(crate) fn check_room_for_results(directory: &Path, settings: &Settings) -> Result<()> {
    let needed_bytes = RESULT_BYTES + settings.duration_ms / 1000 * RESULT_BYTES_PER_SECOND;
    let free_bytes = free_bytes(directory)?;
    ensure!(
        needed_bytes <= free_bytes,
        "too little disk: the results may take {}, but {directory:?} has {} free: choose another --out",
        DecimalBytes(needed_bytes),
        DecimalBytes(free_bytes)
    );
    Ok(())
}

fn free_bytes(directory: &Path) -> Result<u64> {
    let space = rustix::fs::statvfs(directory)
        .with_context(|| format!("cannot tell the free space of {directory:?}"))?;
    // Some file systems in user space report no size at all.
    Ok(if space.f_blocks == 0 { u64::MAX } else { space.f_bavail * space.f_frsize })
}
