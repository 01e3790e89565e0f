//! One broker of `corelog dev`. It never outlives the command, however that ends.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};

use super::Event;
use crate::cli::output::note;

const READY: &str = "corelog ready on ";

pub(super) struct Child {
    pub(super) id: u16,
    process: std::process::Child,
    is_running: bool,
}

/// Called in the broker, so that the kernel kills it when `parent` ends.
pub(in crate::cli) fn die_with(parent: i32) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(Pid::as_raw(getppid()) == parent, "process {parent}, which started this broker, has ended");
    Ok(())
}

impl Child {
    /// Call it on the main thread: the kernel takes the end of the calling thread for that of the parent.
    pub(super) fn spawn(place: usize, id: u16, settings: &Path, events: &Sender<Event>) -> Result<Child> {
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's file")?);
        command.arg("serve").arg(settings).arg(format!("--parent={}", std::process::id()));
        // In a group of its own, so that Ctrl-C reaches only the parent, which then knows why the brokers end.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot start broker {id}"))?;
        let (stdout, stderr) = process.stdout.take().zip(process.stderr.take()).expect("both are piped");
        let events = events.clone();
        std::thread::spawn(move || {
            let log = std::thread::spawn(move || {
                lines(stderr).for_each(|line| note(format_args!("[{id}] {line}")))
            });
            lines(stdout).filter(|line| line.starts_with(READY)).for_each(|_| _ = events.send(Event::Ready));
            // Its last words come before the report of its end.
            let _ = log.join();
            events.send(Event::Ended(place))
        });
        Ok(Child { id, process, is_running: true })
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running
    }

    /// Does nothing once the child is reaped, as its id may be another's by then.
    pub(super) fn signal(&self, signals: &[Signal]) {
        for &signal in signals.iter().filter(|_| self.is_running) {
            let _ = kill_process(Pid::from_child(&self.process), signal);
        }
    }

    pub(super) fn reap(&mut self) -> Result<ExitStatus> {
        self.is_running = false;
        Ok(self.process.wait()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(&[Signal::KILL]);
        let _ = self.reap();
    }
}

fn lines(pipe: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}
