//! Runs that cannot start or finish as they were asked to, and what they say.

use std::fs;
use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};

use super::common::broker::Broker;
use super::common::programs::{self, Finished};
use super::common::{temp_dir, wait_until};
use super::fake_broker::{FakeBroker, Fault};
use super::workdir::{PATIENT, Workdir};
use super::{BENCH, Run, TWENTY_REQUESTS, with_fault};

fn press_ctrl_c(run: &Run) {
    kill_process(Pid::from_child(&run.child), Signal::INT).unwrap();
}

#[test]
fn ctrl_c_keeps_what_was_measured_and_calls_nothing_lost() {
    let broker = FakeBroker::start(Fault::None);
    let mut run = Run::against(&broker.address(), "quiet --threads 2 --duration 10m");
    run.await_measuring();
    wait_until("some records", || broker.state().values.len() >= 100);
    let run = run.interrupt();
    assert!(run.is_marked("interrupted") && !run.is_marked("failed"));
    assert!(run.samples_ns("ack.hlog").len() >= 100 && run.number("/measured_seconds") < 600);
    assert_eq!(run.integrity(), [0; 4]);
    assert_eq!(broker.state().topic, None);
}

#[test]
fn ctrl_c_before_the_window_writes_no_results() {
    let broker = FakeBroker::start(Fault::None);
    let run = Run::against(&broker.address(), "quiet --warmup 10m");
    wait_until("the warm-up", || run.output().contains("warming up"));
    press_ctrl_c(&run);
    assert!(!run.exits_with(130).out().join("result.json").exists());
    assert_eq!(broker.state().topic, None);
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_a_stuck_broker() {
    let broker = Broker::start(&[]);
    let mut run = Run::against(&broker.address(), "quiet --duration 10m --timeout 1h");
    run.await_measuring();
    broker.pause();
    wait_until("the run to end", || {
        press_ctrl_c(&run);
        run.child.try_wait().unwrap().is_some()
    });
    run.exits_with(130).says("left behind: topics and groups corelog-bench-");
}

#[test]
fn a_broker_that_is_dead_or_dies_is_named() {
    let mut broker = Broker::start(&[]);
    let pid = broker.pid();
    let mut run =
        Run::against(&broker.address(), &format!("quiet --threads 2 --duration 10m --broker-pid {pid}"));
    run.await_measuring();
    broker.kill();
    run.exits_with(1).says(&format!("failed: the broker (process {pid}) has ended"));
    Run::against(&broker.address(), "quiet").exits_with(1).says("no broker answers");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let run = Run::against(&silent.local_addr().unwrap().to_string(), "quiet --timeout 100ms");
    run.exits_with(1).says("no reply came within --timeout");
}

#[test]
fn records_that_retention_deleted_are_told_apart_from_lost_ones() {
    let run = with_fault(Fault::ExpireAndLose, "--topic-config retention.ms=1").exits_with(3);
    assert_eq!((run.number("/errors/expired_records"), run.integrity()), (3, [3, 0, 0, 0]));
    assert!(run.is_marked("expired"));
    run.says("deleted 3 records before they were read");
    run.says("6 unread records are not in the end-to-end latencies");
}

#[test]
fn records_deleted_from_a_topic_without_retention_are_lost() {
    let run = with_fault(Fault::ExpireAndLose, "").exits_with(3);
    assert_eq!(run.integrity(), [6, 0, 0, 0]);
    run.says("they count as lost");
}

#[test]
fn an_override_of_what_the_run_sets_itself_names_the_flag() {
    for (key, flag) in
        [("shards", "--shards"), ("log.dirs", "--data-dir"), ("listeners", "--bootstrap-server")]
    {
        Run::start(&format!("quiet --override {key}=2")).exits_with(2).says(&format!("use {flag}"));
    }
}

#[test]
fn a_closed_standard_error_does_not_end_a_run() {
    let (broker, dir) = (FakeBroker::start(Fault::None), Workdir::new());
    let (_, closed) = std::io::pipe().unwrap();
    let words = format!("run --bootstrap-server {} {TWENTY_REQUESTS} {PATIENT}", broker.address());
    assert!(dir.command(&words).stderr(closed).output().unwrap().status.success());
}

#[test]
fn the_own_broker_ends_with_a_run_that_is_killed() {
    let mut run = Run::start("quiet --duration 2m");
    run.await_measuring();
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.child.id())).unwrap();
    let status = || fs::read_to_string(format!("/proc/{}/status", children.trim()));
    assert!(status().unwrap().contains("corelog"));
    run.child.kill().unwrap();
    run.child.wait().unwrap();
    wait_until("the broker to end", || status().map_or(true, |status| status.contains("zombie")));
}

#[test]
fn a_log_that_shrinks_below_what_was_read_fails_the_run() {
    let run = with_fault(Fault::Truncate, "").exits_with(3);
    assert_eq!(run.integrity(), [1, 0, 0, 0]);
    run.says("is now shorter");
}

#[test]
fn a_backlog_that_cannot_fit_the_own_brokers_disk_is_refused() {
    let run = Run::start("backlog --backlog 900000TB").exits_with(1);
    run.says("too little disk: --backlog needs");
    assert!(run.data_directories().is_empty());
}

/// Runs in a directory of this size. It is an overlay, since a run refuses to put its broker on a bare tmpfs.
fn on_small_disk(size: &str, flags: &str) -> Finished {
    let script = format!(
        r#"mount -t tmpfs -o size={size} disk "$0" && cd "$0" && mkdir lower upper work disk &&
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr disk disk && cd disk &&
        exec setpriv --pdeathsig KILL "$1" run {flags}"#
    );
    let (mut command, dir) = (programs::command("unshare"), temp_dir());
    command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(dir.path()).arg(BENCH);
    programs::run(&mut command, b"")
}

#[test]
fn a_run_does_not_start_without_room_for_its_results() {
    let finished =
        on_small_disk("64k", &format!("--bootstrap-server {}", FakeBroker::start(Fault::None).address()));
    assert!(finished.stderr.contains("too little disk: the results may take"), "{finished:?}");
}

#[test]
fn a_run_ends_before_it_fills_the_own_brokers_disk() {
    let flags =
        "bulk --rate 200 --warmup 0s --duration 100s --timeout 100s --data-dir . --override memory=128M";
    let finished = on_small_disk("300m", flags);
    assert!(finished.status.success() && finished.stdout.contains("short of disk"), "{finished:?}");
}
