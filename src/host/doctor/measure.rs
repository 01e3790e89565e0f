//! Measures a disk as a broker uses it: large direct writes and reads, and small synced writes in place.
//!
//! The file has no name, so it meets no file of a broker's, and goes with this process however that ends.
//! No operation starts after the time is up, but for the sync that ends the writes.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::{Errno, ReadWriteFlags};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::finding::{Checked, Verdict, ok, problem, size, unchecked, warning};
use crate::env::BLOCK_BYTES;

pub(crate) const MIN_MEASURE_BYTES: u64 = 8 << 20;
const TRANSFER_BYTES: u64 = 1 << 20;
const IN_FLIGHT: usize = 4;
const MAX_SYNCS: usize = 10_000;
/// Solid-state disks take well under this, and spinning ones more.
const SLOW_SYNC_US: u64 = 5000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Measure {
    /// Unless a broker is running on the data directories
    Idle,
    Always,
    Never,
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) when: Measure,
    pub(crate) time: Duration,
    pub(crate) size_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct Speed {
    directory: String,
    direct: bool,
    written_bytes: u64,
    pub(super) write_bytes_per_second: u64,
    /// None without direct I/O, since reads would come from memory.
    pub(super) read_bytes_per_second: Option<u64>,
    syncs: usize,
    pub(super) sync_p50_us: u64,
    pub(super) sync_p99_us: u64,
}

impl Speed {
    pub(super) fn verdict(&self) -> Verdict {
        let read = self.read_bytes_per_second.map(|rate| format!(" and read at {} MB/s", rate / 1_000_000));
        let detail = format!(
            "a synced 4 KiB write takes {} µs (p99 {} µs, of {}); {} was written at {} MB/s{}",
            self.sync_p50_us,
            self.sync_p99_us,
            self.syncs,
            size(self.written_bytes),
            self.write_bytes_per_second / 1_000_000,
            read.unwrap_or_default(),
        );
        if self.sync_p50_us < SLOW_SYNC_US {
            return ok(detail);
        }
        let remedy = "use a local solid-state disk, or set durability=write and rely on replicas";
        warning(detail + ". Every synced acknowledgement waits that long", remedy)
    }
}

/// Random bytes, which no disk can compress, at an address that direct I/O takes.
struct Aligned(Vec<u8>);

impl Aligned {
    fn new(len_bytes: usize) -> Self {
        let mut bytes = vec![0; len_bytes + BLOCK_BYTES];
        fastrand::fill(&mut bytes);
        Self(bytes)
    }

    fn get(&mut self) -> &mut [u8] {
        let (start, len_bytes) = (self.0.as_ptr().align_offset(BLOCK_BYTES), self.0.len() - BLOCK_BYTES);
        &mut self.0[start..start + len_bytes]
    }
}

pub(super) fn free_bytes(dir: &Path) -> Result<u64, Verdict> {
    let stats = rustix::fs::statvfs(dir)
        .map_err(|error| unchecked(format!("the file system does not say: {error}"), "ask `df`"))?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// An empty file, whether it has direct I/O, and how large it may grow.
fn scratch(dir: &Path, wanted_bytes: u64, least_bytes: u64) -> Result<(File, bool, u64), Verdict> {
    let allowed_bytes = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let size_bytes = wanted_bytes.min(free_bytes(dir)? / 10).min(allowed_bytes);
    if size_bytes < least_bytes {
        let detail = format!("it needs a file of {}, within a tenth of the free space", size(least_bytes));
        return Err(unchecked(detail, "free some space, or raise `ulimit -f`"));
    }
    let file = tempfile::tempfile_in(dir).map_err(|error| {
        unchecked(format!("cannot make a file there: {error}"), "run `corelog doctor` as the broker's user")
    })?;
    let is_direct = rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
    Ok((file, is_direct, size_bytes))
}

fn failed(error: io::Error) -> Verdict {
    problem(format!("a write or read failed: {error}"), "check the disk, its quota and the kernel's log")
}

pub(super) fn direct_io(dir: &Path) -> Checked {
    let (file, is_direct, _) = scratch(dir, BLOCK_BYTES as u64, BLOCK_BYTES as u64)?;
    if !is_direct {
        let detail = "the file system has none, so records also fill the page cache";
        return Ok(warning(detail, "set log.dirs to a directory on ext4 or XFS"));
    }
    match file.write_all_at(Aligned::new(BLOCK_BYTES).get(), 0) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            Ok(problem("a direct write of 4 KiB is refused", "use a disk with sectors of at most 4 KiB"))
        }
        written => written.map(|()| ok("a direct write of 4 KiB works")).map_err(failed),
    }
}

/// Measures in `existing`, on behalf of the data directory `dir`.
pub(super) fn speed(dir: &Path, existing: &Path, bounds: Bounds) -> Result<Speed, Verdict> {
    let (file, direct, size_bytes) = scratch(existing, bounds.size_bytes, MIN_MEASURE_BYTES)?;
    let measure = || {
        // Writes that extend a file take turns.
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size_bytes) {
            Err(Errno::OPNOTSUPP) => file.set_len(size_bytes)?,
            allocated => allocated?,
        }
        let (written_bytes, writing) =
            stream(size_bytes, bounds.time / 2, |data, at| file.write_all_at(data, at))?;
        let syncing = Instant::now();
        file.sync_data()?;
        let writing = writing + syncing.elapsed();
        let read = direct
            .then(|| stream(written_bytes, bounds.time / 4, |data, at| file.read_exact_at(data, at)))
            .transpose()?;
        let syncs_us = synced_writes(&file, written_bytes, bounds.time / 4)?;
        Ok(Speed {
            directory: dir.to_string_lossy().into_owned(),
            direct,
            written_bytes,
            write_bytes_per_second: (written_bytes as f64 / writing.as_secs_f64()) as u64,
            read_bytes_per_second: read.map(|(bytes, time)| (bytes as f64 / time.as_secs_f64()) as u64),
            syncs: syncs_us.len(),
            sync_p50_us: syncs_us[syncs_us.len() / 2],
            sync_p99_us: syncs_us[syncs_us.len() * 99 / 100],
        })
    };
    measure().map_err(failed)
}

/// Goes through the file from its start, for at least one transfer. Returns the bytes done and the time taken.
fn stream(
    size_bytes: u64,
    time: Duration,
    transfer: impl Fn(&mut [u8], u64) -> io::Result<()> + Sync,
) -> io::Result<(u64, Duration)> {
    let end = size_bytes / TRANSFER_BYTES * TRANSFER_BYTES;
    let buffers = [(); IN_FLIGHT].map(|()| Aligned::new(TRANSFER_BYTES as usize));
    let (next, start) = (AtomicU64::new(0), Instant::now());
    let work = |mut buffer: Aligned| loop {
        let at = next.fetch_add(TRANSFER_BYTES, Ordering::Relaxed);
        if at < end {
            transfer(buffer.get(), at)?;
        }
        if at >= end || start.elapsed() >= time {
            return io::Result::Ok(());
        }
    };
    thread::scope(|scope| {
        let workers = buffers.map(|buffer| thread::Builder::new().spawn_scoped(scope, || work(buffer)));
        workers.into_iter().try_for_each(|worker| worker?.join().expect("a transfer does not panic"))
    })?;
    Ok((next.into_inner().min(end), start.elapsed()))
}

/// The times of at least one write over what is written already, as the journal's are, in order of length.
fn synced_writes(file: &File, size_bytes: u64, time: Duration) -> io::Result<Vec<u64>> {
    let (mut block, mut times_us, start) = (Aligned::new(BLOCK_BYTES), Vec::new(), Instant::now());
    for at in (0..size_bytes).step_by(BLOCK_BYTES).cycle().take(MAX_SYNCS) {
        let began = Instant::now();
        rustix::io::pwritev2(file, &[IoSlice::new(block.get())], at, ReadWriteFlags::DSYNC)?;
        times_us.push((began.elapsed().as_micros() as u64).max(1));
        if start.elapsed() >= time {
            break;
        }
    }
    times_us.sort_unstable();
    Ok(times_us)
}
