//! Starts other programs, among them the clients that `tests/run` installs. None outlives its test.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use super::wait_for;

/// A command that the kernel kills when the thread that spawned it ends, however it ends.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// A path in the repository.
pub(crate) fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path in the cache that `tests/run` fills.
pub(crate) fn installed(path: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().expect("a home directory").join(".cache"));
    let path = cache.join("corelog").join(path);
    assert!(path.exists(), "{} is missing: tests/run installs it", path.display());
    path
}

/// Python with the packages of `tests/clients/python-current.txt`, hdrhistogram among them.
pub(crate) fn python() -> Command {
    command(installed("python-current/bin/python"))
}

/// One of Kafka's command-line tools, such as `topics`.
pub(crate) fn kafka(tool: &str) -> Command {
    let mut command = command(source("tests/kafka/kafka"));
    command.arg(tool).env("KAFKA_JIT_LEVEL", "1");
    command
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs a command to its end with `input` on stdin. Files stand in for pipes, which would fill.
#[track_caller]
pub(crate) fn run(command: &mut Command, input: &[u8]) -> Finished {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input).unwrap();
    stdin.rewind().unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let status = wait_for(&format!("{command:?} to end"), || child.try_wait().unwrap());
    Finished { status, stdout: text(stdout), stderr: text(stderr) }
}

/// The stdout of a command that must succeed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let Finished { status, stdout, stderr } = run(command, b"");
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    stdout
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
