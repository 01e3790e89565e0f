//! The thread that gives listeners their new certificates.
//!
//! It polls. A watch on a file would miss the usual ways to replace one: a rename over it, and a new target
//! for a symbolic link anywhere on its path.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io, thread};

use super::Guards;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Each file's inode, size and time of change, or None while it is missing.
pub(super) type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

pub(super) fn stamps(files: &[PathBuf]) -> Stamps {
    let stamp =
        |path: &PathBuf| fs::metadata(path).ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
    files.iter().map(stamp).collect()
}

/// The thread ends when this is dropped.
pub(crate) struct Reloader(mpsc::SyncSender<()>);

impl Reloader {
    /// None if the node has neither TLS nor an audit file.
    pub(crate) fn start(guards: &Arc<Guards>, has_audit_file: bool) -> io::Result<Option<Self>> {
        if !has_audit_file && guards.listeners.iter().all(|guard| !guard.protocol.has_tls()) {
            return Ok(None);
        }
        let (guards, (sender, requests)) = (guards.clone(), mpsc::sync_channel(1));
        thread::Builder::new().name("reload".to_owned()).spawn(move || watch(&guards, &requests))?;
        Ok(Some(Self(sender)))
    }

    /// Reloads every listener's files, changed or not, and opens the audit file anew.
    pub(crate) fn reload(&self) {
        // If the queue is full, a reload is still to begin.
        let _ = self.0.try_send(());
    }
}

fn watch(guards: &Guards, requests: &mpsc::Receiver<()>) {
    let mut tried: Vec<Stamps> = guards.listeners.iter().map(|guard| guard.first_stamps.clone()).collect();
    let mut seen = tried.clone();
    loop {
        let is_requested = match requests.recv_timeout(POLL_INTERVAL) {
            Ok(()) => true,
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if is_requested {
            guards.audit.reopen();
        }
        for ((guard, tried), seen) in guards.listeners.iter().zip(&mut tried).zip(&mut seen) {
            let now = stamps(&guard.files());
            // A key and its certificate are written one after the other, so a change must have settled.
            if is_requested || (now != *tried && now == *seen) {
                guard.reload();
                tried.clone_from(&now);
            }
            *seen = now;
        }
    }
}
