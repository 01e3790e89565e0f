//! Standard output, written so that a slow reader never blocks for long: a group member must go on sending
//! heartbeats, and Ctrl-C must work, while `less` sits on the other end.

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// A pipe that polls as writable takes this much without blocking.
pub(super) const PIECE_BYTES: usize = 4096;
const WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Writes some of `bytes`, or none if the reader is not ready soon. Gives `None` if the reader has gone.
pub(super) fn write_some(bytes: &[u8]) -> Result<Option<usize>> {
    if readiness(&WAIT).is_empty() {
        return Ok(Some(0));
    }
    match rustix::io::write(std::io::stdout(), &bytes[..bytes.len().min(PIECE_BYTES)]) {
        Err(Errno::PIPE) => Ok(None),
        Err(Errno::INTR | Errno::AGAIN) => Ok(Some(0)),
        outcome => outcome.map(Some).context("cannot write to standard output"),
    }
}

/// Tells without a write, so that `consume | head -1` ends on a quiet topic too.
pub(super) fn reader_has_gone() -> bool {
    readiness(&Timespec::default()).intersects(PollFlags::ERR | PollFlags::HUP)
}

fn readiness(wait: &Timespec) -> PollFlags {
    let stdout = std::io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut polled, Some(wait)).map_or(PollFlags::empty(), |_| polled[0].revents())
}
