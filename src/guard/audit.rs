//! The audit log: refusals and admin changes, one to a line. Shards queue the lines, and a thread of its own
//! writes them, so a slow disk holds up nobody. What is left out is counted in the log.

use std::fmt::{self, Write as _};
use std::fs::{File, OpenOptions};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use foldhash::quality::RandomState;

use crate::auth::acl::{Operation, ResourceType};
use crate::auth::authorizer::Caller;

const WINDOW: Duration = Duration::from_secs(1);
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
        let opened = |path: &Path| match open(path) {
            Ok(file) => Ok((path.to_owned(), file)),
            Err(error) => Err(format!("audit.log.file: cannot open {}: {error}", path.display())),
        };
        let (file, (sender, messages)) = (path.map(opened).transpose()?, mpsc::channel());
        let counts = Arc::new(Counts::new());
        let scribe = Scribe { file, is_failing: false, counts: counts.clone() };
        let thread = std::thread::Builder::new().name("audit".to_owned()).spawn(move || scribe.run(messages));
        thread.map_err(|error| format!("cannot start the audit log's thread: {error}"))?;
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

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

struct Scribe {
    file: Option<(PathBuf, File)>,
    is_failing: bool,
    counts: Arc<Counts>,
}

impl Scribe {
    /// A window begins with a message, so an idle broker wakes no thread.
    fn run(mut self, messages: Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            let end = Instant::now() + WINDOW;
            self.take(first);
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                match messages.recv_timeout(left) {
                    Ok(message) => self.take(message),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
                }
            }
            self.counts.lanes.iter().flatten().for_each(|place| place.store(0, Relaxed));
            self.report_omissions();
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Line(time, line) => {
                self.write(time, &line);
                self.counts.queued_bytes.fetch_sub(line.len(), Relaxed);
            }
            Message::Reopen => {
                let Some((path, file)) = &mut self.file else { return };
                match open(path) {
                    Ok(new) => *file = new,
                    Err(error) => tracing::warn!(
                        "cannot reopen {}, so the audit log stays in the old file: {error}",
                        path.display()
                    ),
                }
            }
            Message::Flush(done) => {
                self.report_omissions();
                let _ = done.send(());
            }
        }
    }

    fn report_omissions(&mut self) {
        if let count @ 1.. = self.counts.omitted_refusals.swap(0, Relaxed) {
            self.write(
                SystemTime::now(),
                &format!("left out {count} refusal(s) that repeated others or came too fast"),
            );
        }
        if let count @ 1.. = self.counts.omitted_changes.swap(0, Relaxed) {
            self.write(
                SystemTime::now(),
                &format!("left out {count} change(s) that came faster than they could be written"),
            );
        }
    }

    /// A line that the file does not take goes to the broker's log.
    fn write(&mut self, time: SystemTime, line: &str) {
        if let Some((path, file)) = &mut self.file {
            let written =
                file.write_all(format!("{} {line}\n", humantime::format_rfc3339_millis(time)).as_bytes());
            let was_failing = std::mem::replace(&mut self.is_failing, written.is_err());
            let Err(error) = written else { return };
            if !was_failing {
                tracing::warn!("cannot write to {}, so the audit log goes on here: {error}", path.display());
            }
        }
        tracing::info!(target: "audit", "{line}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::Principal;

    /// Without a thread, so that no window ends.
    fn unattended() -> (Audit, Arc<Counts>, Receiver<Message>) {
        let ((sender, messages), counts) = (mpsc::channel(), Arc::new(Counts::new()));
        (Audit(Some((sender, counts.clone()))), counts, messages)
    }

    fn caller(principal: &Principal) -> Caller<'_> {
        Caller { principal, address: [127, 0, 0, 1].into() }
    }

    #[test]
    fn repeats_and_floods_of_refusals_are_counted_and_leave_room_for_other_callers() {
        let (audit, counts, messages) = unattended();
        let refuse = |user: &str, topic: &str| {
            audit.refusal(&caller(&Principal::user(user)), "L", Operation::Read, ResourceType::Topic, topic)
        };
        (0..10).for_each(|_| refuse("eve", "t"));
        assert_eq!(messages.try_iter().count(), 1);
        (0..1000).for_each(|number| refuse("eve", &number.to_string()));
        assert_eq!(messages.try_iter().count(), REFUSALS_PER_LANE - 1);
        assert_eq!(counts.omitted_refusals.load(Relaxed), 1010 - REFUSALS_PER_LANE as u64);
        (0..40).for_each(|number| refuse(&number.to_string(), "t"));
        assert!(messages.try_iter().count() > 20);
    }

    #[test]
    fn a_stalled_writer_bounds_the_queue() {
        let (audit, counts, messages) = unattended();
        let long = "x".repeat(2 * MAX_LINE_BYTES);
        (0..2500).for_each(|_| audit.change(&caller(&Principal::ANONYMOUS), "L", format_args!("{long}")));
        let queued = messages.try_iter().count();
        assert_eq!(queued, MAX_QUEUED_BYTES / (MAX_LINE_BYTES + 3));
        assert_eq!(counts.omitted_changes.load(Relaxed), 2500 - queued as u64);
    }

    #[test]
    fn a_users_text_stays_on_its_line_and_a_rotated_file_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let [path, old] = ["audit.log", "old.log"].map(|name| directory.path().join(name));
        let (audit, eve) = (Audit::start(Some(&path)).unwrap(), Principal::user("e\"\nve"));
        audit.change(&caller(&eve), "L", format_args!("did\r\nthis"));
        std::fs::rename(&path, &old).unwrap();
        audit.reopen();
        audit.change(&caller(&eve), "L", format_args!("did that"));
        audit.flush();
        let said = |path: &Path| std::fs::read_to_string(path).unwrap().split_once(' ').unwrap().1.to_owned();
        assert_eq!(said(&old), "\"User:e\\\"\\nve\" from 127.0.0.1 on L did\\r\\nthis\n");
        assert!(said(&path).ends_with(" did that\n"));
        let error = Audit::start(Some(directory.path())).err().unwrap();
        assert!(error.starts_with("audit.log.file: cannot open"), "{error}");
    }
}
