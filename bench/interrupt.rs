//! Ctrl-C, SIGTERM and SIGHUP ask the run to end in good order: it keeps its results, and removes its topics and
//! its data directory. A second Ctrl-C ends the process at once, and says what that leaves behind.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use slab::Slab;

const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];
/// `timeout` and the like signal a process and then its group, which is not two presses.
const SAME_PRESS: Duration = Duration::from_millis(50);

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static LEFTOVERS: Mutex<Slab<(String, Option<Pid>)>> = Mutex::new(Slab::new());

/// Until it is dropped, a second Ctrl-C names this thing, and kills its process if it has one.
pub(crate) struct Leftover(usize);

impl Leftover {
    pub(crate) fn new(name: String, process: Option<Pid>) -> Self {
        Self(leftovers().insert((name, process)))
    }

    pub(crate) fn forget_process(&self) {
        leftovers()[self.0].1 = None;
    }
}

impl Drop for Leftover {
    fn drop(&mut self) {
        leftovers().remove(self.0);
    }
}

fn leftovers() -> MutexGuard<'static, Slab<(String, Option<Pid>)>> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn watch() -> Result<()> {
    // The handler itself sets the flag, so it is set before a broker that got the same signal is seen to stop.
    for signal in SIGNALS {
        signal_hook::flag::register_usize(signal, SIGNAL.clone(), signal as usize)?;
    }
    let mut signals = Signals::new(SIGNALS)?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        let first = Instant::now();
        say("stopping and cleaning up; Ctrl-C again ends at once");
        if signals.any(|signal| signal == SIGINT && first.elapsed() > SAME_PRESS) {
            end_at_once();
        }
    })?;
    Ok(())
}

fn end_at_once() -> ! {
    let leftovers = leftovers();
    for (_, (name, process)) in leftovers.iter() {
        let _unless_it_has_ended = process.map(|process| kill_process(process, Signal::KILL));
        say(&format!("left behind: {name}"));
    }
    std::process::exit(128 + SIGINT)
}

/// After SIGHUP there may be no terminal to write to.
fn say(text: &str) {
    drop(writeln!(std::io::stderr(), "corelog-bench: {text}"));
}

pub(crate) fn has_come() -> bool {
    exit_code().is_some()
}

pub(crate) fn check() -> Result<()> {
    ensure!(!has_come(), "interrupted");
    Ok(())
}

/// The status that shells give a process which this signal ended, once one has come.
pub(crate) fn exit_code() -> Option<ExitCode> {
    let signal = SIGNAL.load(Ordering::Relaxed);
    (signal != 0).then(|| ExitCode::from(128 + signal as u8))
}
