//! A client that runs beside its test.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::{temp_dir, wait_for};

pub(crate) struct Program {
    child: Child,
    dir: TempDir,
}

impl Program {
    pub(crate) fn start(command: &mut Command) -> Program {
        let dir = temp_dir();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(dir.path().join(name)).unwrap());
        Program { child: command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().unwrap(), dir }
    }

    pub(crate) fn printed(&self) -> String {
        fs::read_to_string(self.dir.path().join("stdout")).unwrap()
    }

    /// The whole lines that it has printed.
    pub(crate) fn lines(&self) -> Vec<String> {
        let text = self.printed();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
    }

    /// Gives it a line of input, and waits for the line that it prints in reply.
    #[track_caller]
    pub(crate) fn ask(&mut self, line: &str) -> String {
        let before = self.lines().len();
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        wait_for(&format!("a reply to `{line}`"), || {
            self.assert_running();
            self.lines().into_iter().nth(before)
        })
    }

    pub(crate) fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_running(&mut self) {
        assert_eq!(self.ended(), None, "a client has ended");
    }

    /// SIGSTOP, which has taken effect when this returns, unless the program has ended.
    pub(crate) fn pause(&mut self) {
        if self.ended().is_none() {
            let pid = Pid::from_child(&self.child);
            kill_process(pid, Signal::STOP).unwrap();
            let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), changes).unwrap();
        }
    }

    pub(crate) fn resume(&mut self) {
        if self.ended().is_none() {
            kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
        }
    }

    /// `kill -9`. What it has printed stays.
    #[track_caller]
    pub(crate) fn kill(&mut self) {
        self.assert_running();
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Closes its input, after which it must end well.
    #[track_caller]
    pub(crate) fn finish(&mut self) {
        self.child.stdin.take();
        let status = wait_for("a client to end", || self.child.try_wait().unwrap());
        assert!(status.success(), "a client ended with {status}");
    }

    pub(crate) fn terminate(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        wait_for("a client to end", || self.child.try_wait().unwrap());
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("stderr")).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("A client's log ends:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
