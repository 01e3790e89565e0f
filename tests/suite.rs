//! `bench/regenerate` at tiny sizes, on corelog alone. Nothing here depends on how the figures come out.

mod common;

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use self::common::broker::claim_ports;
use self::common::programs::{self, Finished};
use self::common::{temp_dir, wait_for, wait_until};

const TINY: &str = "--brokers corelog --rounds 1 --duration 0.2 --short-duration 0.2 --warmup 0.1 \
                    --max-gb 0.01 --scale 0.001";

struct Suite {
    dir: TempDir,
    ports: TcpListener,
}

impl Suite {
    fn new() -> Suite {
        Suite { dir: temp_dir(), ports: claim_ports() }
    }

    fn port(&self) -> u16 {
        self.ports.local_addr().unwrap().port() + 1
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("out").join(name)
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = programs::command(programs::source("bench/regenerate"));
        command.current_dir(&self.dir).env("PYTHONDONTWRITEBYTECODE", "1").env_remove("CORELOG_LOG");
        command.args(["--out", "out", "--data-dir", "data", "--port", &self.port().to_string()]);
        command.arg("--binaries").arg(Path::new(env!("CARGO_BIN_EXE_corelog")).parent().unwrap());
        command.args(TINY.split_whitespace()).args(flags.split_whitespace());
        command
    }

    #[track_caller]
    fn measure(&self, flags: &str) -> String {
        programs::output(&mut self.command(flags))
    }

    #[track_caller]
    fn fails(&self, flags: &str, message: &str) {
        let Finished { status, stderr, .. } = programs::run(&mut self.command(flags), b"");
        assert!(!status.success() && stderr.contains(message), "{status}: {stderr}");
    }

    fn summary(&self) -> Value {
        fs::read(self.path("summary.json")).map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }

    #[track_caller]
    fn figure(&self, part: &str, run: usize, name: &str) -> f64 {
        let part = &self.summary()["parts"][part];
        part["runs"][run]["figures"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {part:#}"))
    }

    /// The one ratio or figure of each round.
    #[track_caller]
    fn judged(&self, title: &str) -> Vec<f64> {
        let summary = self.summary();
        let verdict = summary["verdicts"].as_array().unwrap().iter().find(|row| row["title"] == title);
        serde_json::from_value(verdict.expect(title)["values"].clone()).unwrap()
    }
}

fn is_near(left: f64, right: f64) -> bool {
    (left / right - 1.0).abs() < 1e-9
}

#[test]
fn a_ratio_is_taken_within_each_round_and_a_missing_side_is_said_to_be_so() {
    let suite = Suite::new();
    suite.measure("--only quiet --rounds 2");
    // The second round runs in reverse.
    let [first, second] = [(0, 1), (3, 2)].map(|(corelog, machine)| {
        suite.figure("quiet", corelog, "ack_p50_ms") / suite.figure("quiet", machine, "ack_p50_ms")
    });
    let ratios = suite.judged("ack p50, to the limit");
    assert!(ratios.len() == 2 && is_near(ratios[0], first) && is_near(ratios[1], second), "{ratios:?}");
    let readme = fs::read_to_string(suite.path("README.md")).unwrap();
    // No run of this row was made, so no missed rate can count against it.
    assert!(readme.contains("with durability=write | - |  | at most 0.5x: not measured"), "{readme}");
    assert!(suite.path("quiet.html").exists() && suite.path("quiet/corelog/ack.hlog").exists());
}

#[test]
fn merging_all_the_seconds_of_a_log_gives_the_p99_of_its_run() {
    let suite = Suite::new();
    // The two libraries round a rank differently, and that of the p99 of 3,000 requests is whole.
    suite.measure("--only latency --duration 1.2 --max-gb 0.1");
    let mut merge = programs::python();
    merge.arg(programs::source("bench/suite/merged_p99.py")).arg(suite.path("latency/corelog/ack.hlog"));
    let printed = programs::output(merge.args(["0:1000", "1000:2000"]));
    let p99s_ms: Vec<_> = printed.lines().map(|ns| ns.parse::<f64>().unwrap() / 1e6).collect();
    assert!(is_near(p99s_ms[0], suite.figure("latency", 0, "ack_p99_ms")) && p99s_ms[1] == 0.0, "{printed}");
}

#[test]
fn an_interrupted_run_has_replaced_the_old_results_and_resumes_after_its_last_part() {
    let suite = Suite::new();
    suite.measure("--only two-shards");
    let mut child = suite.command("").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the first part", || suite.summary()["parts"]["bulk"].is_object());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(!wait_for("the suite to end", || child.try_wait().unwrap()).success());
    let interrupted = suite.summary();
    assert!(interrupted["parts"]["two-shards"].is_null());

    suite.measure("--resume --only bulk,two-shards");
    assert_eq!(suite.summary()["parts"]["bulk"], interrupted["parts"]["bulk"]);
    assert!(suite.summary()["parts"]["two-shards"].is_object() && suite.path("bulk.html").exists());
}

#[test]
fn a_failed_run_is_recorded_misses_its_floor_and_is_measured_again_on_resuming() {
    let suite = Suite::new();
    let obstacle = TcpListener::bind(("127.0.0.1", suite.port())).unwrap();
    suite.fails("--only compaction", "change --port");
    assert_eq!(suite.summary()["verdicts"][0]["holds_floor"], false);
    // A copy that another test's fork holds for a moment must not go on listening.
    rustix::net::shutdown(&obstacle, rustix::net::Shutdown::Both).unwrap();
    drop(obstacle);
    suite.measure("--only compaction --resume");
    assert_eq!(suite.figure("compaction", 0, "keys"), 5000.0);
}

#[test]
fn files_that_are_not_its_results_are_left_alone() {
    let suite = Suite::new();
    fs::create_dir(suite.path("")).unwrap();
    fs::write(suite.path("notes"), "mine").unwrap();
    suite.fails("", "holds no earlier results");
    fs::write(suite.path("summary.json"), r#"{"format": 2, "command": "bench/regenerate", "par"#).unwrap();
    suite.fails("--resume", "summary.json is damaged");
    suite.fails("--only blk", "there is no 'blk'");
    assert!(suite.path("notes").exists());
}

#[test]
fn the_soak_compares_its_last_minute_with_its_second() {
    let suite = Suite::new();
    suite.measure("--only soak");
    let ratio = suite.figure("soak", 0, "last_p99_ms") / suite.figure("soak", 0, "second_p99_ms");
    assert!(is_near(suite.judged("last minute's ack p99, to the second's")[0], ratio));
    assert!(suite.figure("soak", 0, "last_megabytes") > 0.0);
    assert!(suite.judged("last minute's open descriptors, to the second's")[0] > 0.0);
}

#[test]
fn transactions_are_measured_in_both_protocols() {
    let suite = Suite::new();
    suite.measure("--only transactions");
    assert!((0..3).all(|run| suite.figure("transactions", run, "commits_per_second").is_finite()));
    assert!(fs::read_to_string(suite.path("transactions.html")).unwrap().contains("transaction_protocol"));
}

#[test]
fn the_counters_of_every_shard_are_summed() {
    let suite = Suite::new();
    suite.measure("--only cross-core");
    // A fifth of a second at 1,000 requests a second, shared between the two.
    assert!(suite.figure("cross-core", 3, "requests") >= 200.0);
}

#[test]
fn latency_is_measured_with_and_without_a_scraper() {
    let suite = Suite::new();
    suite.measure("--only monitoring --max-gb 0.1");
    let figure = |name| suite.figure("monitoring", 0, name);
    let ratio = figure("watched_p99_ms") / figure("unwatched_p99_ms");
    assert!(is_near(suite.judged("ack p99 of watched seconds, to the others")[0], ratio));
    assert_eq!(figure("scrapes"), 1.0);
}

#[test]
fn tls_and_acls_are_measured_on_secured_listeners() {
    let suite = Suite::new();
    suite.measure("--only tls,acls");
    assert!((0..2).all(|run| suite.figure("tls", run, "sent_gigabytes") > 0.0));
    assert!((0..3).all(|run| suite.figure("acls", run, "sent_gigabytes") > 0.0));
    for (page, protocol) in [("tls.html", "SSL"), ("acls.html", "SASL_PLAINTEXT")] {
        assert!(fs::read_to_string(suite.path(page)).unwrap().contains(protocol));
    }
}
