//! What an operator meets at the start: the command line, the settings file, and each fault that stops it.

mod common;

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Child;

use common::{files_under, programs, temp_dir, wait_for};
use tempfile::TempDir;

/// Runs its arguments under a seccomp filter that fails `io_uring_setup` with EPERM, as Docker's does.
const WITHOUT_IO_URING: &str = r#"
import ctypes, os, struct, sys
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, IO_URING_SETUP = 0x20, 0x15, 0x06, 425
EPERM, ALLOW, SET_NO_NEW_PRIVS, SET_SECCOMP, MODE_FILTER = 0x50001, 0x7FFF0000, 38, 22, 2
steps = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
         (RETURN, 0, 0, EPERM), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"#;

/// A `corelog serve` that has either become ready or ended.
struct Start {
    process: Child,
    output: TempDir,
}

impl Start {
    /// Runs two shards on free loopback ports in `dir`. `wrapper` is a command to run the binary under.
    fn under(wrapper: &[&str], dir: &Path, arguments: &[&str]) -> Start {
        let output = temp_dir();
        let line = [wrapper, &[env!("CARGO_BIN_EXE_corelog"), "serve"]].concat();
        let base =
            ["listeners=PLAINTEXT://127.0.0.1:0", "http.listener=127.0.0.1:0", "shards=2", "memory=64M"];
        let mut command = programs::command(line[0]);
        command.args(&line[1..]).args(base.map(|pair| format!("--override={pair}"))).args(arguments);
        command.current_dir(dir).env_remove("CORELOG_LOG");
        command.stdout(File::create(output.path().join("stdout")).unwrap());
        command.stderr(File::create(output.path().join("stderr")).unwrap());
        let mut start = Start { process: command.spawn().unwrap(), output };
        wait_for("the broker to serve or to end", || {
            let ended = start.process.try_wait().unwrap().is_some();
            (ended || start.read("stdout").ends_with('\n')).then_some(())
        });
        start
    }

    fn new(dir: &Path, arguments: &[&str]) -> Start {
        Start::under(&[], dir, arguments)
    }

    fn read(&self, stream: &str) -> String {
        fs::read_to_string(self.output.path().join(stream)).unwrap()
    }

    /// The address on the ready line.
    #[track_caller]
    fn serving(&self) -> String {
        let stdout = self.read("stdout");
        let address = stdout.strip_prefix("corelog ready on ").and_then(|rest| rest.split(' ').next());
        address.unwrap_or_else(|| panic!("it did not start: {}", self.read("stderr"))).to_owned()
    }

    #[track_caller]
    fn assert_refused(mut self, phrases: &[&str]) {
        let stderr = self.read("stderr");
        assert_eq!(self.process.try_wait().unwrap().and_then(|status| status.code()), Some(1), "{stderr}");
        let error = stderr.lines().last().filter(|line| line.starts_with("error: "));
        assert!(error.is_some_and(|error| phrases.iter().all(|phrase| error.contains(phrase))), "{stderr}");
    }
}

impl Drop for Start {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn write(dir: &TempDir, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = dir.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

#[test]
fn it_serves_from_a_new_data_directory_with_no_format_step() {
    let dir = temp_dir();
    let start = Start::new(dir.path(), &[]);
    TcpStream::connect(start.serving()).unwrap();
    assert!(dir.path().join("data/identity.json").exists());
}

#[test]
fn kafkas_stock_files_start_it_with_one_warning_for_what_does_nothing() {
    for file in [include_str!("fixtures/kafka-4.properties"), include_str!("fixtures/kafka-3.properties")] {
        let dir = temp_dir();
        write(&dir, "server.properties", file);
        let here = ["--override=log.dirs=data", "--override=advertised.listeners="];
        let start = Start::new(dir.path(), &["server.properties", here[0], here[1]]);
        start.serving();
        let stderr = start.read("stderr");
        let named: Vec<&str> = stderr.lines().filter(|line| line.contains("no effect")).collect();
        let is_whole = |line: &str| line.contains("num.io.threads") && line.contains("num.network.threads");
        assert!(matches!(named[..], [line] if is_whole(line)) && !stderr.contains("unknown"), "{stderr}");
    }
}

#[test]
fn a_file_saved_on_windows_is_read_and_its_misspelt_key_is_reported() {
    let dir = temp_dir();
    write(&dir, "a.properties", "\u{FEFF}log.dirs : my \\\r\n    records  \r\n! note\r\nnum.partiton 3\r\n");
    let start = Start::new(dir.path(), &["a.properties"]);
    start.serving();
    assert!(dir.path().join("my records/identity.json").exists());
    let warning =
        r#"a.properties:4: unknown setting "num.partiton" is ignored; the nearest is num.partitions"#;
    assert!(start.read("stderr").contains(warning), "{}", start.read("stderr"));
}

#[test]
fn a_bad_value_or_a_missing_file_stops_it_before_anything_is_written() {
    let dir = temp_dir();
    write(&dir, "a.properties", "# one\nnum.partitions=0\n");
    Start::new(dir.path(), &["a.properties"]).assert_refused(&["a.properties:2", "from 1 to 2147483647"]);
    Start::new(dir.path(), &["b.properties"]).assert_refused(&["b.properties", "No such file"]);
    Start::new(dir.path(), &["shards=1"]).assert_refused(&["--override"]);
    assert!(!dir.path().join("data").exists());
}

#[test]
fn the_log_level_comes_from_the_environment() {
    let dir = temp_dir();
    Start::under(&["env", "CORELOG_LOG=loud"], dir.path(), &[]).assert_refused(&["CORELOG_LOG", "debug"]);
    let start = Start::under(&["env", "CORELOG_LOG=error"], dir.path(), &["--override=misspelt=1"]);
    start.serving();
    assert_eq!(start.read("stderr"), "");
}

#[test]
fn a_second_broker_cannot_share_a_port() {
    let (one, other) = (temp_dir(), temp_dir());
    let first = Start::new(one.path(), &[]);
    let listener = format!("--override=listeners=PLAINTEXT://{}", first.serving());
    let second = Start::new(other.path(), &[&listener, "--override=shards=1"]);
    second.assert_refused(&["(shard 0) is in use", "change listeners"]);
}

#[test]
fn a_later_shards_port_in_use_names_the_shard_and_the_stride() {
    let dir = temp_dir();
    // Holding two ports on 127.0.0.1 shows that nothing has them on every interface, and no other test
    // uses 127.0.0.2.
    let mut held = ["127.0.0.1:0"; 2].map(|address| TcpListener::bind(address).unwrap());
    held.sort_by_key(|socket| socket.local_addr().unwrap().port());
    let [low, high] = held.each_ref().map(|socket| socket.local_addr().unwrap().port());
    let _taken = TcpListener::bind(("127.0.0.2", high)).unwrap();
    let listener = format!("--override=listeners=PLAINTEXT://127.0.0.2:{low}");
    let stride = format!("--override=shard.port.stride={}", high - low);
    let cause = format!("port {high} (shard 1) is in use");
    Start::new(dir.path(), &[&listener, &stride]).assert_refused(&[&cause, "shard.port.stride"]);
}

#[test]
fn a_data_directory_is_locked_until_its_broker_dies() {
    let dir = temp_dir();
    let first = Start::new(dir.path(), &[]);
    first.serving();
    Start::new(dir.path(), &[]).assert_refused(&["is locked", "log.dirs"]);
    drop(first);
    Start::new(dir.path(), &[]).serving();
}

#[test]
fn a_foreign_or_newer_directory_is_refused_and_left_as_it_was() {
    for (name, content, cause) in [
        ("data/meta.properties", "version=1\nnode.id=1\n", "is Kafka's"),
        ("data/notes.txt", "mine", "notes.txt"),
        ("data/identity.json", r#"{"format_version": 3}"#, "newer corelog"),
        ("data", "a file", "not a directory"),
    ] {
        let dir = temp_dir();
        let path = write(&dir, name, content);
        Start::new(dir.path(), &[]).assert_refused(&[cause, "log.dirs"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
        assert_eq!(files_under(dir.path()), [path]);
    }
}

#[test]
fn another_nodes_directory_is_refused() {
    let dir = temp_dir();
    Start::new(dir.path(), &["--override=broker.id=7"]).serving();
    Start::new(dir.path(), &[]).assert_refused(&["belongs to node 7", "node.id=7"]);
}

#[test]
fn a_directory_that_has_lost_its_metadata_is_refused() {
    let dir = temp_dir();
    Start::new(dir.path(), &[]).serving();
    fs::remove_file(dir.path().join("data/metadata.redb")).unwrap();
    Start::new(dir.path(), &[]).assert_refused(&["metadata.redb", "backup"]);
}

#[test]
fn a_data_directory_on_tmpfs_gets_a_warning() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let start = Start::new(dir.path(), &[]);
    assert!(start.read("stderr").contains("is on tmpfs"), "{}", start.read("stderr"));
}

#[test]
fn blocked_io_uring_stops_it_with_the_remedy() {
    let dir = temp_dir();
    let start = Start::under(&["python3", "-c", WITHOUT_IO_URING], dir.path(), &[]);
    start.assert_refused(&["io_uring is not available", "io_uring_setup"]);
}

#[test]
fn too_low_a_hard_limit_stops_it_with_the_remedy() {
    let dir = temp_dir();
    let under = |limit| Start::under(&["prlimit", limit], dir.path(), &[]);
    under("--memlock=65536").assert_refused(&["is 64 KiB", "512 KiB", "ulimit -l"]);
    under("--nofile=255").assert_refused(&["is 255", "at least 256", "ulimit -n"]);
    under("--nofile=256").serving();
}

#[test]
fn low_soft_limits_are_raised() {
    let dir = temp_dir();
    Start::under(&["prlimit", "--memlock=65536:", "--nofile=32:"], dir.path(), &[]).serving();
}
