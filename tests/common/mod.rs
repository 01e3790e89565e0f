//! What the test binaries share: a real broker process, the installed clients, and waiting on a condition.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub(crate) mod background;
pub(crate) mod broker;
pub(crate) mod cluster;
pub(crate) mod pki;
pub(crate) mod programs;
pub(crate) mod secured;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// How long anything may take before a test calls it hung. It is far above any real wait, so that a busy
/// machine fails nothing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// A directory under `target/`, because `/tmp` is often a tmpfs, where direct I/O is silently off.
pub(crate) fn temp_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("create a directory under target/tmp")
}

/// Every file below a directory, sorted. What is deleted meanwhile is left out.
pub(crate) fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<PathBuf> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
