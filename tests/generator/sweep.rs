//! `corelog-bench sweep` and `run --rate highest`.
//!
//! A busy machine can miss any rate, so a test that needs one to be held tries until it is.

use std::fs::{self, File};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::common::broker::Broker;
use crate::common::wait_for;
use crate::fake_broker::{FakeBroker, Fault};
use crate::workdir::{PATIENT, Workdir};

fn sweep(address: &str, flags: &str) -> String {
    format!(
        "sweep quiet --partitions 2 --producers 1 --bootstrap-server {address} --out out {PATIENT} {flags}"
    )
}

fn of_steps(summary: &Value, field: &str) -> Value {
    summary["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

#[test]
fn a_sweep_climbs_while_rates_hold_and_leaves_runs_that_compare() {
    let broker = Broker::start(&["durability=write"]);
    let command = sweep(&broker.address(), "--p99 100s --latency e2e --from 10 --to 30 --duration 200ms");
    let (dir, output) = wait_for("every rate to be held", || {
        let dir = Workdir::new();
        let (code, output) = dir.attempt(&command);
        (code == Some(0) && dir.json("out/sweep.json")["highest_held_rate"] == 30).then_some((dir, output))
    });
    output.says("is 30 requests a second").says("the top of the ladder");
    let summary = dir.json("out/sweep.json");
    assert_eq!(of_steps(&summary, "rate"), json!([10, 20, 30]));
    assert_eq!(summary["complete"], true);
    let last = dir.json("out/rate-30/result.json");
    assert_eq!(last["totals"]["read_records"], 6);
    assert_eq!(summary["steps"][2]["p99_ns"], last["latency_ns"]["e2e"]["p99"]);

    dir.bench("compare out", 0);
    dir.bench(&command, 1).says("holds an earlier sweep");
}

#[test]
fn a_p99_that_no_rate_holds_ends_the_sweep_at_the_bottom() {
    let (dir, broker) = (Workdir::new(), Broker::start(&[]));
    let output = dir.bench(&sweep(&broker.address(), "--p99 1ns --from 4 --duration 50ms"), 1);
    output.says("p99 too high").says("No rate held");
    let summary = dir.json("out/sweep.json");
    assert_eq!(of_steps(&summary, "rate"), json!([4, 2, 1]));
    assert_eq!(summary["highest_held_rate"], Value::Null);
}

#[test]
fn an_error_or_a_missed_rate_fails_a_step_whatever_its_p99() {
    let (dir, broker) = (Workdir::new(), FakeBroker::start(Fault::Refuse));
    dir.bench(&sweep(&broker.address(), "--p99 100s --rates 100 --duration 200ms"), 1)
        .says("refused batches");

    let (dir, broker) = (Workdir::new(), Broker::start(&[]));
    let command = sweep(&broker.address(), "--p99 1h --rates 10000000 --duration 100ms --in-flight 1");
    dir.bench(&command.replace("--catch-up 100s", "--catch-up 0s"), 1).says("not held: missed its rate");
}

#[test]
fn a_lost_record_stops_a_sweep_at_once() {
    let (dir, broker) = (Workdir::new(), FakeBroker::start(Fault::Lose));
    dir.bench(&sweep(&broker.address(), "--from 100 --duration 200ms"), 3).says("The sweep stopped at lost");
    assert_eq!(of_steps(&dir.json("out/sweep.json"), "rate"), json!([100]));

    let (dir, broker) = (Workdir::new(), FakeBroker::start(Fault::Lose));
    let command = sweep(&broker.address(), "--rate highest --duration 200ms").replacen("sweep", "run", 1);
    dir.bench(&command, 3).says("The sweep stopped at lost");
}

#[test]
fn a_step_that_is_cut_short_is_not_held() {
    let (dir, broker) = (Workdir::new(), Broker::start(&["durability=write"]));
    dir.bench(&sweep(&broker.address(), "--rates 100 --duration 1m --max-bytes 20KB"), 1).says("not held");
}

#[test]
fn ctrl_c_keeps_the_steps_that_were_done() {
    let (dir, broker) = (Workdir::new(), Broker::start(&[]));
    // Held or not, several steps follow the first.
    let mut command = dir.command(&sweep(&broker.address(), "--from 64 --duration 500ms"));
    let output = File::create(dir.path("output")).unwrap();
    let mut child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
    wait_for("the first step", || dir.path("out/sweep.json").exists().then_some(()));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(wait_for("the sweep to end", || child.try_wait().unwrap()).code(), Some(130));

    let summary = dir.json("out/sweep.json");
    assert_eq!([&summary["complete"], &summary["steps"][0]["rate"]], [&json!(false), &json!(64)]);
    assert_eq!(dir.json("out/rate-64/result.json")["totals"]["read_records"], 32);
    assert!(fs::read_to_string(dir.path("output")).unwrap().contains("The sweep did not finish"));
}

#[test]
fn a_run_at_the_highest_rate_measures_at_the_rate_that_its_search_found() {
    let broker = Broker::start(&["durability=write"]);
    let flags =
        "quiet --rate highest --record-bytes 24 --in-flight 1 --warmup 0s --duration 100ms --catch-up 0s";
    let dir = wait_for("some rate to be held", || {
        let dir = Workdir::new();
        let (code, output) =
            dir.attempt(&format!("run {flags} --out out --bootstrap-server {}", broker.address()));
        if code != Some(0) {
            output.says("the search found no rate");
        }
        (code == Some(0)).then_some(dir)
    });
    let search = dir.json("out/search/sweep.json");
    assert!(search["highest_held_rate"].as_u64().unwrap() < search["lowest_failed_rate"].as_u64().unwrap());
    assert_eq!(dir.json("out/result.json")["settings"]["rate"], search["highest_held_rate"]);
}

#[test]
fn a_ladder_that_cannot_be_climbed_is_refused() {
    for (flags, code, message) in [
        ("--from 10 --to 5", 2, "above --to"),
        ("--factor 1", 2, "expected above 1"),
        ("--factor 1.001", 2, "over 200 rungs"),
        ("--rates 5,0", 2, "0 is not in 1.."),
        ("--rates 5 --rate 3", 2, "cannot be used with"),
        ("--p99 10", 2, "such as 500ms"),
        ("--latency e2e --consumers 0", 2, "needs a consumer"),
        ("--start-at 2030-01-01T00:00:00Z", 2, "leave it out"),
    ] {
        Workdir::new().bench(&format!("sweep {flags}"), code).says(message);
    }
}
