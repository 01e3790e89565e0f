//! The thread that writes the audit log's lines, and that ends each window of refusals.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use super::{Counts, Message};

const WINDOW: Duration = Duration::from_secs(1);

pub(super) fn start(
    path: Option<&Path>,
    counts: Arc<Counts>,
    messages: Receiver<Message>,
) -> Result<(), String> {
    let opened = |path: &Path| match open(path) {
        Ok(file) => Ok((path.to_owned(), file)),
        Err(error) => Err(format!("audit.log.file: cannot open {}: {error}", path.display())),
    };
    let scribe = Scribe { file: path.map(opened).transpose()?, is_failing: false, counts };
    let thread = std::thread::Builder::new().name("audit".to_owned()).spawn(move || scribe.run(messages));
    thread.map(drop).map_err(|error| format!("cannot start the audit log's thread: {error}"))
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
