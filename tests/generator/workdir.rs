//! A directory in which a test runs several `corelog-bench` commands, one on another's results.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::BENCH;
use crate::common::{programs, temp_dir};

/// No run gives up on a busy machine.
pub(crate) const PATIENT: &str = "--warmup 0s --catch-up 100s --timeout 100s";

pub(crate) struct Workdir(TempDir);

pub(crate) struct Output(pub(crate) String);

impl Output {
    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(self.0.contains(text), "{text:?} is not in:\n{}", self.0);
        self
    }
}

impl Workdir {
    pub(crate) fn new() -> Self {
        Self(temp_dir())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = programs::command(BENCH);
        command.current_dir(&self.0).env("TMPDIR", self.0.path()).args(words.split_whitespace());
        command
    }

    pub(crate) fn attempt(&self, words: &str) -> (Option<i32>, Output) {
        let finished = programs::run(&mut self.command(words), b"");
        (finished.status.code(), Output(finished.stdout + &finished.stderr))
    }

    #[track_caller]
    pub(crate) fn bench(&self, words: &str, status: i32) -> Output {
        let (code, output) = self.attempt(words);
        assert_eq!(code, Some(status), "{words}:\n{}", output.0);
        output
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).expect(name)).unwrap()
    }
}
