//! `corelog-bench` as its users run it: against corelog, and against a fake broker that misbehaves.
//!
//! Nothing here depends on the machine's speed. A run at a fixed rate sends a known number of requests however
//! long they take, and every bound on a latency is one that a delay can only widen.

mod common;
#[path = "generator/endings.rs"]
mod endings;
#[path = "generator/failover.rs"]
mod failover;
#[path = "generator/fake_broker.rs"]
mod fake_broker;
#[path = "generator/fake_coordinator.rs"]
mod fake_coordinator;
#[path = "generator/fake_partition.rs"]
mod fake_partition;
#[path = "generator/groups.rs"]
mod groups;
#[path = "generator/merge.rs"]
mod merge;
#[path = "generator/secured.rs"]
mod secured;
#[path = "generator/shapes.rs"]
mod shapes;
#[path = "generator/sweep.rs"]
mod sweep;
#[path = "generator/transactions.rs"]
mod transactions;
#[path = "generator/workdir.rs"]
mod workdir;
#[path = "generator/workload_files.rs"]
mod workload_files;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::common::broker::Broker;
use self::common::programs;
use self::common::{files_under, temp_dir, wait_for, wait_until};
use self::fake_broker::{FakeBroker, Fault};

const BENCH: &str = env!("CARGO_BIN_EXE_corelog-bench");
/// Twenty requests of three records, ten for each of the fake broker's nodes.
const TWENTY_REQUESTS: &str =
    "--rate 100 --duration 200ms --producers 1 --partitions 2 --records-per-batch 3";
const MS: u64 = 1_000_000;

/// One `corelog-bench run`, in a directory of its own.
struct Run {
    dir: TempDir,
    child: Child,
}

impl Run {
    fn start(flags: &str) -> Run {
        let dir = temp_dir();
        let mut command = programs::command(BENCH);
        command.current_dir(&dir).env("TMPDIR", dir.path()).args(["run", "--out", "out"]);
        command.args(flags.split_whitespace());
        for (flag, value) in [("--warmup", "0s"), ("--catch-up", "100s"), ("--timeout", "100s")] {
            if !flags.contains(flag) {
                command.args([flag, value]);
            }
        }
        let output = File::create(dir.path().join("output")).unwrap();
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        Run { dir, child }
    }

    fn against(address: &str, flags: &str) -> Run {
        Run::start(&format!("--bootstrap-server {address} {flags}"))
    }

    #[track_caller]
    fn exits_with(mut self, code: i32) -> Run {
        let status = wait_for("the run to end", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.output());
        self
    }

    fn await_measuring(&mut self) {
        wait_until("the run to measure", || {
            let ended = self.child.try_wait().unwrap();
            let measuring = self.output().contains("measuring");
            assert!(measuring || ended.is_none(), "{}", self.output());
            measuring
        });
    }

    fn interrupt(mut self) -> Run {
        self.await_measuring();
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.exits_with(130)
    }

    fn output(&self) -> String {
        fs::read_to_string(self.dir.path().join("output")).unwrap()
    }

    #[track_caller]
    fn says(&self, text: &str) {
        assert!(self.output().contains(text), "{text:?} is not in:\n{}", self.output());
    }

    fn out(&self) -> PathBuf {
        self.dir.path().join("out")
    }

    fn result(&self) -> Value {
        serde_json::from_slice(&fs::read(self.out().join("result.json")).unwrap()).unwrap()
    }

    fn number(&self, pointer: &str) -> u64 {
        self.result().pointer(pointer).and_then(Value::as_f64).expect(pointer) as u64
    }

    fn is_marked(&self, mark: &str) -> bool {
        self.result()["marks"].as_array().unwrap().contains(&json!(mark))
    }

    /// Lost, duplicated, reordered and corrupt.
    fn integrity(&self) -> [u64; 4] {
        ["lost", "duplicated", "reordered", "corrupt"].map(|name| self.number(&format!("/errors/{name}")))
    }

    /// Every sample of an interval log in rising order, as an independent library reads it.
    fn samples_ns(&self, log: &str) -> Vec<u64> {
        let script = programs::source("tests/generator/read_hlog.py");
        let printed = programs::output(programs::python().arg(script).arg(self.out().join(log)));
        let counts: Vec<(u64, usize)> = serde_json::from_str(&printed).unwrap();
        counts.into_iter().flat_map(|(value, count)| std::iter::repeat_n(value, count)).collect()
    }

    /// The directories that the run has made beside its results.
    fn data_directories(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.is_dir() && *path != self.out()).collect()
    }
}

fn with_fault(fault: Fault, flags: &str) -> Run {
    Run::against(&FakeBroker::start(fault).address(), &format!("{TWENTY_REQUESTS} {flags}"))
}

fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// Stops every thread of the broker for a second, and gives a span in which it was certainly stopped.
fn pause_for_a_second(broker: &Broker) -> (u64, u64) {
    broker.signal(Signal::STOP);
    wait_until("the broker to stop", || {
        let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
        let mut states =
            threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        states.all(|status| status.contains("T (stopped)"))
    });
    let from_ms = unix_ms() + 1;
    std::thread::sleep(Duration::from_millis(1001));
    let until_ms = unix_ms();
    broker.signal(Signal::CONT);
    (from_ms, until_ms)
}

#[test]
fn a_paused_broker_delays_every_request_that_came_due_during_the_pause() {
    let broker = Broker::start(&[]);
    // On a machine so slow that the pause overran the window, a longer window is tried.
    let (run, seconds) = [3, 12, 48]
        .into_iter()
        .find_map(|seconds| {
            let mut run =
                Run::against(&broker.address(), &format!("quiet --producers 1 --duration {seconds}s"));
            run.await_measuring();
            let (from_ms, until_ms) = pause_for_a_second(&broker);
            let run = run.exits_with(0);
            let start_ms = run.number("/started_unix_ms");
            (start_ms <= from_ms && until_ms <= start_ms + seconds * 1000).then_some((run, seconds as usize))
        })
        .expect("a window that holds the pause");

    // A request is due each millisecond, and one due k ms before the pause ends takes at least k ms.
    for series in ["ack", "e2e"] {
        let samples_ns = run.samples_ns(&format!("{series}.hlog"));
        assert_eq!(samples_ns.len(), seconds * 1000, "no request was skipped");
        for (rank, &latency_ns) in (1..1000).zip(samples_ns.iter().rev()) {
            assert!(latency_ns >= (1000 - rank) * MS, "{series}: slowest number {rank} took {latency_ns} ns");
        }
        for (percentile, share_above) in [("p90", 10), ("p99", 100)] {
            let least_ms = 1000u64.saturating_sub((samples_ns.len() / share_above) as u64 + 2);
            assert!(run.number(&format!("/latency_ns/{series}/{percentile}")) >= least_ms * MS);
        }
    }

    // Only two connections' windows were in flight, so the rest of the wait is schedule lag, counted once.
    assert!(run.number("/latency_ns/lag/max") >= 980 * MS);
    let [ack, lag, service] =
        ["ack", "lag", "service"].map(|name| run.number(&format!("/latency_ns/{name}/mean")));
    assert!(ack.abs_diff(lag + service) <= ack / 500, "{ack} is not {lag} + {service}");
}

#[test]
fn an_independent_library_finds_the_same_percentiles_in_the_logs() {
    let flags = "--rate 333 --warmup 200ms --duration 1500ms --records-per-batch 2";
    let run = Run::against(&FakeBroker::start(Fault::None).address(), flags).exits_with(0);
    for (series, count) in [("ack", 500), ("e2e", 1000)] {
        let samples_ns = run.samples_ns(&format!("{series}.hlog"));
        assert_eq!(samples_ns.len(), count, "the warm-up is left out");
        for (name, rank) in [("p50", count / 2), ("p99", count * 99 / 100), ("max", count)] {
            assert_eq!(run.number(&format!("/latency_ns/{series}/{name}")), samples_ns[rank - 1], "{name}");
        }
        let distribution = fs::read_to_string(run.out().join(format!("{series}.hgrm"))).unwrap();
        let last_row = format!("{:.6} 1.000000000000 {count:10}\n", samples_ns[count - 1] as f64 / 1e6);
        assert!(distribution.contains(&last_row), "{distribution}");
    }
}

#[test]
fn every_workload_reads_back_what_it_wrote_to_two_shards() {
    let broker = Broker::start(&[]);
    for workload in ["bulk", "small", "keyed", "latency", "quiet"] {
        let flags = format!("{workload} --duration 100s --max-bytes 2MB --broker-pid {}", broker.pid());
        let run = Run::against(&broker.address(), &flags).exits_with(0);
        assert_eq!(run.number("/broker/nodes"), 2);
        assert_eq!(run.number("/totals/read_records"), run.number("/totals/acknowledged_records"));
        assert!((1_800_000..=2_000_000).contains(&run.number("/totals/sent_bytes")));
        assert!((1 << 20..1 << 30).contains(&run.number("/usage/broker_peak_resident_bytes")));
    }
}

#[test]
fn without_a_server_it_starts_a_corelog_and_removes_its_data() {
    let run = Run::start("quiet --duration 100ms --override durability=write").exits_with(0);
    assert_eq!(run.number("/totals/read_records"), 100);
    assert_eq!(run.result()["broker"]["overrides"], json!(["shards=1", "durability=write"]));
    assert_eq!(run.data_directories(), [] as [PathBuf; 0]);
}

#[test]
fn ctrl_c_ends_its_own_corelog_and_removes_the_data() {
    let mut run = Run::start("quiet --duration 2m");
    run.await_measuring();
    assert!(!files_under(&run.data_directories()[0]).is_empty());
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.child.id())).unwrap();
    let corelog = PathBuf::from("/proc").join(children.trim());
    assert!(corelog.join("status").exists());

    let run = run.interrupt();
    assert_eq!(run.data_directories(), [] as [PathBuf; 0]);
    assert!(!corelog.exists());
}

#[test]
fn the_topic_is_removed_unless_it_is_to_be_kept() {
    let broker = FakeBroker::start(Fault::None);
    Run::against(&broker.address(), &format!("{TWENTY_REQUESTS} --topic-config flush.messages=1"))
        .exits_with(0);
    assert_eq!(broker.state().topic_configs, [("flush.messages".into(), "1".into())]);
    assert_eq!(broker.state().topic, None);

    let broker = FakeBroker::start(Fault::None);
    Run::against(&broker.address(), "quiet --duration 2m").interrupt();
    assert_eq!(broker.state().topic, None);

    let broker = FakeBroker::start(Fault::None);
    let run = Run::against(&broker.address(), &format!("{TWENTY_REQUESTS} --keep-topic")).exits_with(0);
    assert_eq!(run.result()["broker"]["topic"], broker.state().topic.as_ref().unwrap().as_str());
}

#[test]
fn a_lost_record_fails_the_run() {
    let run = with_fault(Fault::Lose, "").exits_with(3);
    assert_eq!(run.integrity(), [3, 0, 0, 0]);
    run.says("3 lost");
}

#[test]
fn records_lost_from_the_end_of_a_log_fail_the_run() {
    let run = with_fault(Fault::LoseTail, "--timeout 15s").exits_with(3);
    assert_eq!(run.integrity(), [27, 0, 0, 0]);
}

#[test]
fn a_duplicated_record_fails_the_run() {
    assert_eq!(with_fault(Fault::Duplicate, "").exits_with(3).integrity(), [0, 3, 0, 0]);
}

#[test]
fn a_reordered_record_fails_the_run() {
    assert_eq!(with_fault(Fault::Reorder, "").exits_with(3).integrity(), [0, 0, 3, 0]);
}

#[test]
fn a_batch_that_fails_its_crc_fails_the_run() {
    assert_eq!(with_fault(Fault::Corrupt, "").exits_with(3).integrity(), [3, 0, 0, 1]);
}

#[test]
fn a_refused_batch_is_counted_and_timed_but_not_called_lost() {
    let flags = "--rate 100 --duration 200ms --partitions 8 --batches-per-request 4";
    let run = Run::against(&FakeBroker::start(Fault::Refuse).address(), flags).exits_with(1);
    assert_eq!(run.result()["errors"]["refused_batches"], json!({ "KafkaStorageError [56]": 1 }));
    assert_eq!(run.number("/latency_ns/ack/count"), 20);
    assert_eq!(run.integrity(), [0; 4]);
}

#[test]
fn a_closed_connection_fails_the_run_and_keeps_what_was_measured() {
    let run = with_fault(Fault::Disconnect, "").exits_with(1);
    assert!(run.is_marked("failed") && run.number("/errors/unanswered_requests") > 0);
    assert_eq!(run.integrity(), [0; 4]);
}

#[test]
fn requests_that_time_out_or_are_never_sent_are_counted_and_miss_the_rate() {
    let run = with_fault(Fault::Hang, "--timeout 15s --in-flight 2").exits_with(1);
    run.says("did not answer a Produce");
    assert_eq!([run.number("/errors/unanswered_requests"), run.number("/errors/unsent_requests")], [4, 16]);
    assert_eq!(run.number("/latency_ns/ack/count"), 20);
    assert_eq!(run.number("/latency_ns/service/count"), 4);
    assert!(run.number("/latency_ns/ack/p50") >= 14_000 * MS);
    assert!(run.is_marked("missed_rate"));
}

#[test]
fn it_speaks_each_version_that_a_broker_may_stop_at() {
    for (produce, fetch) in [(3, 7), (4, 8), (5, 9), (6, 10), (7, 11), (8, 11)] {
        let broker = FakeBroker::with_versions(Fault::None, produce, fetch);
        let run = Run::against(&broker.address(), TWENTY_REQUESTS).exits_with(0);
        assert_eq!(run.result()["broker"]["produce_version"], produce);
        assert_eq!(run.result()["broker"]["fetch_version"], fetch);
        assert_eq!(run.number("/totals/read_records"), 60);
        assert!(broker.state().incremental_fetches > 0);
    }
    let too_old = FakeBroker::with_versions(Fault::None, 8, 6);
    Run::against(&too_old.address(), TWENTY_REQUESTS).exits_with(1).says("serves Fetch versions 0..=6");
}

#[test]
fn the_consumer_carries_on_without_a_fetch_session() {
    for fault in [Fault::DropSessions, Fault::NoSessions] {
        assert_eq!(with_fault(fault, "").exits_with(0).number("/totals/read_records"), 60);
    }
}

#[test]
fn requests_larger_than_the_socket_takes_at_once_arrive_whole() {
    let flags = "--rate 1000 --duration 6ms --producers 1 --partitions 1 --record-bytes 1000000";
    let run = Run::against(&FakeBroker::start(Fault::None).address(), flags).exits_with(0);
    assert_eq!(run.number("/totals/read_records"), 48);
}

#[test]
fn payloads_differ_and_do_not_compress() {
    let broker = FakeBroker::start(Fault::None);
    Run::against(&broker.address(), TWENTY_REQUESTS).exits_with(0);
    let values = broker.state().values.clone();
    assert_eq!(values.iter().map(|value| &value[24..]).collect::<BTreeSet<_>>().len(), 60);
    let all = values.concat();
    assert!(zstd::encode_all(all.as_slice(), 3).unwrap().len() > all.len() * 97 / 100);
}

#[test]
fn bad_flags_name_the_remedy() {
    let broker = FakeBroker::start(Fault::None);
    for (flags, code, message) in [
        ("nonesuch", 2, "bulk, small, keyed, latency, quiet"),
        ("--duration soon", 2, "such as 500ms"),
        ("--max-bytes 5XB", 2, "such as 500MB"),
        ("--record-bytes 3", 2, "24..="),
        ("--shards 2", 2, "cannot be used with"),
        ("--duration 0s", 2, "--duration must be"),
        ("--min-isr 2", 2, "above --replication-factor"),
        ("--idempotent true --in-flight 6", 2, "at most 5"),
        ("--idempotent true --acks 1", 2, "needs --acks all"),
        ("transactions --commit-every 15", 2, "not a whole number of requests of 10"),
        ("transactions --acks 1", 2, "needs idempotent producers"),
        ("--abort-share 0.1", 2, "give --commit-every"),
        ("keyed --partitions 8", 2, "lower --batches-per-request"),
        ("keyed --partitions 40", 1, "leads 20 partitions"),
        ("bulk --max-bytes 1KB", 1, "less than one request"),
        ("--broker-pid 4294967295", 1, "check --broker-pid"),
    ] {
        Run::against(&broker.address(), flags).exits_with(code).says(message);
        assert_eq!(broker.state().topic, None);
    }
}
