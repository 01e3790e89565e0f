//! A client that runs beside its test.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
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

    #[track_caller]
    pub(crate) fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "a client has ended");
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
