//! The story of one seed: what the simulation did, and what the brokers logged.

use std::cell::RefCell;
use std::fmt::{Arguments, Write};
use std::io;
use std::time::Duration;

thread_local! {
    /// `None` unless this thread is recording, since formatting would take most of a seed's time.
    static STORY: RefCell<Option<Story>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Story {
    text: String,
    /// Logged by the task that is being polled.
    logged: Vec<u8>,
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        STORY.with_borrow_mut(|story| story.iter_mut().for_each(|story| story.logged.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn record<T>(run: impl FnOnce() -> T) -> (T, String) {
    STORY.set(Some(Story::default()));
    // While there is just one dispatcher, another test's thread that reaches a log line first turns it off for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let subscriber = tracing_subscriber::fmt().with_writer(|| Log).without_time().with_target(false);
    let outcome =
        tracing::subscriber::with_default(subscriber.with_max_level(tracing::Level::DEBUG).finish(), run);
    let story = STORY.take().expect("set above");
    (outcome, story.text + &String::from_utf8_lossy(&story.logged))
}

pub(super) fn add(now: Duration, line: Arguments<'_>) {
    STORY.with_borrow_mut(|story| {
        story.iter_mut().for_each(|story| writeln!(story.text, "{:10.6} {line}", now.as_secs_f64()).unwrap());
    });
}

/// Puts down to `host` what has been logged since the last call.
pub(super) fn claim_log(now: Duration, host: &str) {
    let logged = STORY.with_borrow_mut(|story| story.as_mut().map(|story| std::mem::take(&mut story.logged)));
    for line in logged.iter().flat_map(|logged| str::from_utf8(logged).unwrap().lines()) {
        add(now, format_args!("{host} logs {}", line.trim()));
    }
}
