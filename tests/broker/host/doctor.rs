//! `doctor` on the machine that runs the tests. Nothing here depends on how fast or well tuned that is.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{BINARY, assert_found, corelog, findings, json};
use crate::common::broker::Broker;
use crate::common::{files_under, programs, temp_dir, wait_for, wait_until};

const DOCTOR: &str = "doctor --json --override shards=1 --override memory=64M --measure-size 8M";

fn examine_with(mut command: Command, dirs: &[&Path]) -> Value {
    let dirs = Vec::from_iter(dirs.iter().map(|dir| dir.to_str().unwrap())).join(",");
    json(&programs::run(
        command.args(["--measure-time=200ms", "--override", &format!("log.dirs={dirs}")]),
        b"",
    ))
}

fn examine(dirs: &[&Path], more: &str) -> Value {
    examine_with(corelog(&format!("{DOCTOR} {more}")), dirs)
}

#[test]
fn it_measures_a_disk_once_within_its_bound_and_leaves_nothing() {
    let dir = temp_dir();
    let report = examine(&[&dir.path().join("a/new"), &dir.path().join("b")], "");
    assert_found(&report, "io-uring", "ok", "FSYNC");
    assert_found(&report, "data-directory", "ok", "a start will create it");
    assert_found(&report, "disk-speed", "warning", "shares a disk");
    let [disk] = &report["disks"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!((1 << 20..=8 << 20).contains(&disk["written_bytes"].as_u64().unwrap()), "{disk}");
    assert!(disk["read_bytes_per_second"].as_u64() > Some(0) && disk["syncs"].as_u64() > Some(0), "{disk}");
    assert_eq!(report["capacity"]["synced_ack_p50_us"], disk["sync_p50_us"]);
    assert_eq!(report["capacity"]["write_bytes_per_second"], disk["write_bytes_per_second"]);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn its_file_has_no_name_so_ctrl_c_leaves_nothing() {
    let dir = temp_dir();
    let real = dir.path().canonicalize().unwrap();
    let mut command = corelog(&format!("{DOCTOR} --measure-time 1h --override"));
    command.arg(format!("log.dirs={}", real.display())).stdout(Stdio::null());
    // On a fast disk a run can end before it is seen.
    let mut child = command.spawn().unwrap();
    wait_until("the measurement to begin", || {
        if child.try_wait().unwrap().is_some() {
            child = command.spawn().unwrap();
        }
        let open = fs::read_dir(format!("/proc/{}/fd", child.id())).into_iter().flatten().flatten();
        open.filter_map(|fd| fs::read_link(fd.path()).ok()).any(|file| file.parent() == Some(&real))
    });
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    wait_for("doctor to end", || child.try_wait().unwrap());
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_running_broker_is_measured_only_on_request_and_starts_again_afterwards() {
    let mut broker = Broker::start(&[]);
    let report = examine(&[&broker.data_dir()], "");
    assert_found(&report, "data-directory", "ok", "a broker is running");
    assert_found(&report, "disk-speed", "unchecked", "--measure always");
    assert!(report["capacity"]["write_bytes_per_second"].is_null());
    assert!(examine(&[&broker.data_dir()], "--measure always")["disks"][0].is_object());
    broker.stop();
    let contents =
        || Vec::from_iter(files_under(&broker.data_dir()).iter().map(|file| fs::read(file).unwrap()));
    let before = contents();
    assert!(examine(&[&broker.data_dir()], "")["disks"][0].is_object());
    assert_found(
        &examine(&[&broker.data_dir()], "--measure never --override node.id=2"),
        "data-directory",
        "problem",
        "node.id=1",
    );
    assert!(contents() == before);
    broker.restart(&[]);
}

#[test]
fn directories_that_a_start_would_refuse_are_problems() {
    let (kafkas, closed) = (temp_dir(), temp_dir());
    fs::write(kafkas.path().join("meta.properties"), "").unwrap();
    fs::set_permissions(closed.path(), fs::Permissions::from_mode(0o555)).unwrap();
    let report =
        examine(&[&closed.path().join("new"), kafkas.path(), kafkas.path()], "--override memory=128M");
    assert_found(&report, "data-directory", "problem", "is Kafka's");
    assert_found(&report, "data-directory", "problem", r#""remedy":"create it for this user"#);
    assert_found(&report, "disk-speed", "unchecked", "a start would be refused");
    assert!(examine(&[kafkas.path()], "")["disks"][0].is_null());
    assert_found(&report, "settings", "problem", "one directory twice");
}

#[test]
fn only_root_is_told_that_its_findings_may_not_hold_for_others() {
    let report = examine(&[temp_dir().path()], "--measure never");
    let statuses = Vec::from_iter(findings(&report, "user").iter().map(|finding| &finding["status"]));
    assert_eq!(statuses, Vec::from_iter(rustix::process::geteuid().is_root().then_some("unchecked")));
}

#[test]
fn it_sees_this_processs_limits_and_keeps_to_them() {
    let mut command = programs::command("prlimit");
    command.args(["--nofile=100", "--memlock=65536", "--fsize=1000000", BINARY]).args(DOCTOR.split(' '));
    let report = examine_with(command, &[temp_dir().path()]);
    assert_found(&report, "open-files", "problem", "is 100");
    assert_found(&report, "memlock", "problem", "64 KiB");
    assert_found(&report, "disk-speed", "unchecked", "ulimit -f");
}
