//! The audit log: refusals and admin changes, one to a line. Shards queue the lines, and a thread of its own
//! writes them, so a slow disk holds up nobody. What is left out is counted in the log.

mod scribe;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write as _};
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use foldhash::quality::RandomState;

use crate::auth::acl::{Operation, ResourceType};
use crate::auth::authorizer::Caller;

/// A caller's hash picks one of these, so a flood of refusals hides few of the others'.
const LANES: usize = 64;
const REFUSALS_PER_LANE: usize = 16;
const MAX_LINE_BYTES: usize = 4096;
/// Of a principal, and of the name in a refusal.
const MAX_NAME_BYTES: usize = 256;
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// The rest of the queue is kept for changes.
const MAX_QUEUED_BYTES_FOR_REFUSALS: usize = 1 << 20;
const FLUSH_WAIT: Duration = Duration::from_secs(2);

/// The default discards all.
#[derive(Default)]
pub(crate) struct Audit(Option<(Sender<Message>, Arc<Counts>)>);

enum Message {
    Line(SystemTime, String),
    Reopen,
    Flush(Sender<()>),
}

struct Counts {
    hasher: RandomState,
    /// The hashes of the refusals that have been logged in this window. Zero marks a free place.
    lanes: [[AtomicU64; REFUSALS_PER_LANE]; LANES],
    queued_bytes: AtomicUsize,
    omitted_refusals: AtomicU64,
    omitted_changes: AtomicU64,
}

impl Audit {
    /// Without a file, the lines go to the broker's log.
    pub(crate) fn start(path: Option<&Path>) -> Result<Self, String> {
        let ((sender, messages), counts) = (mpsc::channel(), Arc::new(Counts::new()));
        scribe::start(path, counts.clone(), messages)?;
        Ok(Self(Some((sender, counts))))
    }

    pub(crate) fn refusal(
        &self,
        caller: &Caller<'_>,
        listener: &str,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) {
        let Some((_, counts)) = &self.0 else { return };
        let name = cut(name);
        let lane = &counts.lanes[counts.hasher.hash_one(caller) as usize % LANES];
        let hash = counts.hasher.hash_one((caller, operation, kind, name)) | 1;
        let what = format_args!("was refused {operation} on {kind} {name:?}");
        if !(claim(lane, hash) && self.queue(line(caller, listener, what), MAX_QUEUED_BYTES_FOR_REFUSALS)) {
            counts.omitted_refusals.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn change(&self, caller: &Caller<'_>, listener: &str, what: fmt::Arguments<'_>) {
        let Some((_, counts)) = &self.0 else { return };
        if !self.queue(line(caller, listener, what), MAX_QUEUED_BYTES) {
            counts.omitted_changes.fetch_add(1, Relaxed);
        }
    }

    fn queue(&self, line: String, max_bytes: usize) -> bool {
        let Some((sender, counts)) = &self.0 else { return false };
        let grown = |bytes| Some(bytes + line.len()).filter(|&bytes| bytes <= max_bytes);
        counts.queued_bytes.fetch_update(Relaxed, Relaxed, grown).is_ok()
            && sender.send(Message::Line(SystemTime::now(), line)).is_ok()
    }

    /// After the file has been rotated.
    pub(crate) fn reopen(&self) {
        self.send(Message::Reopen);
    }

    /// Waits, for a short while, until what is queued has been written.
    pub(crate) fn flush(&self) {
        let (done, flushed) = mpsc::channel();
        self.send(Message::Flush(done));
        let _ = flushed.recv_timeout(FLUSH_WAIT);
    }

    fn send(&self, message: Message) {
        if let Some((sender, _)) = &self.0 {
            // The thread outlives the sender.
            let _ = sender.send(message);
        }
    }
}

impl Counts {
    fn new() -> Self {
        Self {
            hasher: RandomState::default(),
            lanes: std::array::from_fn(|_| Default::default()),
            queued_bytes: 0.into(),
            omitted_refusals: 0.into(),
            omitted_changes: 0.into(),
        }
    }
}

/// Whether the refusal with this hash is new in its lane, and has found room there.
fn claim(lane: &[AtomicU64], hash: u64) -> bool {
    for place in lane {
        match place.compare_exchange(0, hash, Relaxed, Relaxed) {
            Ok(_) => return true,
            Err(held) if held == hash => return false,
            Err(_) => {}
        }
    }
    false
}

fn cut(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

fn line(caller: &Caller<'_>, listener: &str, what: fmt::Arguments<'_>) -> String {
    let (principal, mut line) = (cut(caller.principal.as_str()), Line(String::new()));
    if write!(line, "{principal:?} from {} on {listener} {what}", caller.address).is_err() {
        line.0 += "...";
    }
    line.0
}

/// Escapes what could begin another line, and fails when it is full.
struct Line(String);

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                _ if self.0.len() >= MAX_LINE_BYTES => return Err(fmt::Error),
                _ if character.is_control() => self.0.extend(character.escape_debug()),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}
