//! Data directories as releases left them, in `tests/fixtures/data`. An archive is never replaced or removed.
//!
//! Each subject has a `write`, which a release runs once, and a `check`, which every later one runs. What a later
//! release adds to `write`, `check` may expect only of the archives from that release on.

mod access;
mod groups;
mod records;
mod transactions;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::files_under;
use crate::common::programs::{self, source};
use crate::common::secured::{AUTHORIZER, SASL_PLAINTEXT, Secured};
use crate::wire::batch::now_ms;

const BINARY: &str = env!("CARGO_BIN_EXE_corelog");
const ARCHIVES: &str = "tests/fixtures/data";
const YEAR_2100_MS: i64 = 4_102_444_800_000;

const SETTINGS: &[&str] = &[
    AUTHORIZER,
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.session.timeout.ms=300000",
];

/// Runs a client command as the super user. The arguments are separated by spaces.
#[track_caller]
fn corelog(broker: &Secured, arguments: &str, input: &str) -> Value {
    let mut command = programs::command(BINARY);
    command.args(arguments.split(' ')).args(["--json", "--bootstrap-server", &broker.address()]);
    command.arg("--command-config").arg(broker.admin().properties_file());
    let finished = programs::run(&mut command, input.as_bytes());
    assert!(finished.status.success(), "{arguments}: {finished:?}");
    serde_json::from_str(&finished.stdout).unwrap()
}

/// The named fields of each object of an array, as sorted lines.
fn table(array: &Value, fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let line = |row: &Value| Vec::from_iter(fields.iter().map(|&field| text(&row[field]))).join(" ");
    let mut lines = Vec::from_iter(array.as_array().unwrap().iter().map(line));
    lines.sort();
    lines
}

fn archive(release: &str, ending: &str) -> PathBuf {
    source(ARCHIVES).join(format!("{release}-{ending}.tar.gz"))
}

fn open_and_check(archive: &Path) {
    println!("opening {}", archive.display());
    let mut broker = Secured::prepare(SASL_PLAINTEXT);
    let dir = broker.data_dir();
    fs::create_dir(&dir).unwrap();
    programs::output(programs::command("tar").arg("-xmzf").arg(archive).arg("-C").arg(&dir));
    broker.restart(SETTINGS);
    let _acting = broker.admin().act();
    records::check(&broker);
    groups::check(&broker);
    transactions::check(&broker);
    access::check(&broker);
    broker.stop();
    programs::output(programs::command(BINARY).args(["log", "verify"]).arg(&dir));
}

fn check_all(ending: &str) {
    let mut archives = files_under(&source(ARCHIVES));
    archives.retain(|path| path.to_str().unwrap().ends_with(&format!("-{ending}.tar.gz")));
    for release in ["0.1.0", env!("CARGO_PKG_VERSION")] {
        assert!(
            archives.contains(&archive(release, ending)),
            "{release} has no archive: see docs/testing.md"
        );
    }
    archives.iter().for_each(|archive| open_and_check(archive));
}

#[test]
fn what_each_release_left_after_a_clean_stop_opens_whole() {
    check_all("stopped");
}

#[test]
fn what_each_release_left_after_kill_9_opens_whole() {
    check_all("killed");
}

/// A transaction, its id and a producer expire within 25 days whatever the settings. But time that the broker has
/// yet to reach counts for nothing, so what is written under a clock in the next century stays as it is.
#[test]
#[ignore = "run once for each release, under faketime: see docs/testing.md"]
fn write_the_archives_of_this_release() {
    assert!(now_ms() >= YEAR_2100_MS, "run this under faketime: see docs/testing.md");
    for ending in ["stopped", "killed"] {
        let archive = archive(env!("CARGO_PKG_VERSION"), ending);
        assert!(!archive.exists(), "{} is never replaced", archive.display());
        let mut broker = Secured::start(SASL_PLAINTEXT, &[SETTINGS, crate::retention::EAGER].concat());
        let _acting = broker.admin().act();
        records::write(&broker);
        // A start takes a snapshot of the metadata, so one archive has these there, and the other in the quorum's log.
        if ending == "stopped" {
            access::write(&broker);
        }
        broker.stop();
        broker.restart(&[]);
        // A kill now finds parked partitions, active ones with older segments, and some in the journal alone.
        records::write_tail(&broker);
        groups::write(&broker);
        transactions::write(&broker);
        if ending == "stopped" {
            broker.stop();
        } else {
            access::write(&broker);
            broker.kill();
        }
        let mut tar = programs::command("tar");
        tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mtime=@0"]);
        programs::output(tar.arg("-czf").arg(&archive).arg("-C").arg(broker.data_dir()).arg("."));
    }
}
