//! Runs the client commands.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::BINARY;
use crate::common::PATIENCE;
use crate::common::programs::{self, Finished};

/// Runs commands against a broker or a cluster. Their arguments are separated by spaces.
pub(crate) struct Cli {
    pub(crate) address: String,
    /// For `--command-config`. With one, a command that must succeed must not warn either.
    pub(crate) config: Option<PathBuf>,
}

impl Cli {
    pub(crate) fn at(address: String) -> Cli {
        Cli { address, config: None }
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = programs::command(BINARY);
        command.args(arguments.split(' ')).args(["--bootstrap-server", &self.address]);
        command.args(self.config.iter().map(|path| format!("--command-config={}", path.display())));
        if !arguments.contains("--timeout") {
            command.arg(format!("--timeout={}s", PATIENCE.as_secs() / 2));
        }
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &str, input: impl AsRef<[u8]>) -> Finished {
        programs::run(&mut self.command(arguments), input.as_ref())
    }

    #[track_caller]
    pub(crate) fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> String {
        let finished = self.run(arguments, input);
        assert!(finished.status.success(), "{arguments}: {finished:?}");
        assert!(self.config.is_none() || finished.stderr.is_empty(), "{arguments}: {finished:?}");
        finished.stdout
    }

    #[track_caller]
    pub(crate) fn text(&self, arguments: &str) -> String {
        self.feed(arguments, "")
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, arguments: &str, status: i32, message: &str) {
        assert_failed(&self.run(arguments, ""), status, message);
    }
}

#[track_caller]
pub(super) fn assert_failed(finished: &Finished, status: i32, message: &str) {
    assert_eq!(finished.status.code(), Some(status), "{finished:?}");
    assert!(finished.stderr.contains(message), "no {message:?} in {finished:?}");
    assert!(!finished.stderr.contains("-secret"), "a password is shown: {finished:?}");
}
