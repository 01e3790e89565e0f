//! `corelog-bench merge`. The runs are made one after another and then given the start that a test needs, so
//! that their overlap does not depend on the machine.

use std::fs;

use serde_json::{Value, json};

use crate::common::broker::Broker;
use crate::common::programs;
use crate::workdir::{PATIENT, Workdir};

const NOON_MS: u64 = 1_900_000_000_000;

/// Runs `a` and `b`, which began together.
fn two_runs(flags: [&str; 2]) -> Workdir {
    let (dir, broker) = (Workdir::new(), Broker::start(&[]));
    for (name, flags) in ["a", "b"].into_iter().zip(flags) {
        dir.bench(
            &format!("run quiet --bootstrap-server {} --out {name} {flags} {PATIENT}", broker.address()),
            0,
        );
        set(&dir, name, "/started_unix_ms", json!(NOON_MS));
    }
    dir
}

fn set(dir: &Workdir, run: &str, pointer: &str, value: Value) {
    let name = format!("{run}/result.json");
    let mut result = dir.json(&name);
    *result.pointer_mut(pointer).expect(pointer) = value;
    fs::write(dir.path(&name), result.to_string()).unwrap();
}

fn number(dir: &Workdir, run: &str, pointer: &str) -> f64 {
    dir.json(&format!("{run}/result.json")).pointer(pointer).and_then(Value::as_f64).expect(pointer)
}

/// Every sample of a log in rising order, as an independent library reads it.
fn samples_ns(dir: &Workdir, log: &str) -> Vec<u64> {
    let script = programs::source("tests/generator/read_hlog.py");
    let printed = programs::output(programs::python().arg(script).arg(dir.path(log)));
    let counts: Vec<(u64, usize)> = serde_json::from_str(&printed).unwrap();
    counts.into_iter().flat_map(|(value, count)| std::iter::repeat_n(value, count)).collect()
}

#[test]
fn a_merged_run_has_the_sums_of_the_counts_and_the_percentiles_of_all_the_samples() {
    let dir = two_runs(["--rate 900 --duration 200ms", "--rate 100 --duration 200ms --producers 1"]);
    set(&dir, "b", "/marks", json!(["bad_records"]));
    set(&dir, "b", "/errors/lost", json!(2));
    dir.bench("merge a b --out both", 0).says("200 records were acknowledged").says("2 lost");

    let mut samples = [samples_ns(&dir, "a/ack.hlog"), samples_ns(&dir, "b/ack.hlog")].concat();
    samples.sort_unstable();
    assert_eq!(samples_ns(&dir, "both/ack.hlog"), samples);
    let of_both = |pointer| number(&dir, "both", pointer);
    assert_eq!(of_both("/latency_ns/ack/p50") as u64, samples[99]);
    assert_eq!(of_both("/latency_ns/ack/max") as u64, samples[199]);
    assert_eq!(
        ["/settings/rate", "/settings/producers", "/latency_ns/lag/count"].map(of_both),
        [1e3, 5.0, 200.0]
    );
    for pointer in ["/rates/records_per_second", "/seconds/0/records", "/usage/generator_cores"] {
        let sum = number(&dir, "a", pointer) + number(&dir, "b", pointer);
        assert!((of_both(pointer) - sum).abs() < 1e-6, "{pointer}");
    }
    assert!(!dir.json("both/result.json")["marks"].to_string().contains("staggered"));
    assert_eq!(dir.json("both/openmessaging.json")["driver"], "both");
    dir.bench("compare a both", 0);
}

#[test]
fn seconds_line_up_by_the_clock_and_a_small_overlap_is_marked() {
    let dir = two_runs(["--rate 100 --duration 1200ms", "--rate 100 --duration 200ms"]);
    set(&dir, "b", "/started_unix_ms", json!(NOON_MS + 1100));
    dir.bench("merge b a --out both", 0).says("staggered").says("for only 0.1 of 1.3 s");

    let records = |run, second| number(&dir, run, &format!("/seconds/{second}/records"));
    assert_eq!(
        [records("both", 0), records("both", 1)],
        [records("a", 0), records("a", 1) + records("b", 0)]
    );
    assert_eq!(number(&dir, "both", "/started_unix_ms") as u64, NOON_MS);
    let per_second = number(&dir, "both", "/rates/records_per_second");
    assert!((per_second - (records("both", 0) + records("both", 1)) / 1.3).abs() < 1e-6);
    // The other run adds nothing to the first second's histogram.
    let first_histogram = |run: &str| {
        let log = fs::read_to_string(dir.path(&format!("{run}/ack.hlog"))).unwrap();
        log.lines().find(|line| line.starts_with("0.000,")).unwrap().rsplit(',').next().unwrap().to_owned()
    };
    assert_eq!(first_histogram("both"), first_histogram("a"));
}

#[test]
fn runs_that_do_not_belong_together_are_refused_with_the_reason() {
    let dir = two_runs(["--duration 50ms"; 2]);
    let refuses = |runs: &str, message: &str| {
        dir.bench(&format!("merge {runs} --out never"), 1).says(message);
        assert!(!dir.path("never").exists());
    };
    refuses("a b ./a/", "hold the same run");
    dir.bench("merge a b --out both", 0);
    refuses("both b", "hold the same run");
    refuses("a absent", "absent");
    dir.bench("merge a b --out ./b", 1).says("holds an earlier run");
    for command in ["run", "sweep"] {
        dir.bench(&format!("{command} quiet --duration 50ms --data-dir . --out both"), 1)
            .says("holds an earlier run");
    }

    let original = fs::read(dir.path("b/result.json")).unwrap();
    for (pointer, value, message) in [
        ("/started_unix_ms", json!(NOON_MS + 3050), "\"b\" began 3.0 s after \"a\" ended"),
        ("/settings/record_bytes", json!(100), "record_bytes is 1024 and 100"),
        ("/settings/rate", Value::Null, "fixed rate is true and false"),
        ("/measured_seconds", json!(1e18), "has a window of"),
        ("/latency_ns/e2e/count", json!(51), "e2e.hlog\": it has 50 samples where the result says 51"),
    ] {
        set(&dir, "b", pointer, value);
        refuses("a b", message);
        fs::write(dir.path("b/result.json"), &original).unwrap();
    }
    set(&dir, "b", "/broker/address", json!("127.0.0.1:1"));
    dir.bench("merge a b --out again", 0).says("name different brokers");

    let log = fs::read(dir.path("b/ack.hlog")).unwrap();
    fs::write(dir.path("b/ack.hlog"), &log[..log.len() - 20]).unwrap();
    refuses("a b", "b/ack.hlog");
    fs::write(dir.path("b/result.json"), &original[..100]).unwrap();
    refuses("a b", "b/result.json");
}
