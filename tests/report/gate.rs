//! `--fail-above`.

use serde_json::Value;

use crate::runs::{Desk, run};

#[test]
fn a_regression_above_the_limit_has_its_own_status_and_is_named() {
    let desk = Desk::new();
    run("old", 2.0).save(&desk, "old");
    run("new", 2.2).save(&desk, "new");
    desk.compare("old new --fail-above 10%").exits_with(0).says("Passed: of 5 figures");
    desk.compare("new old --fail-above 0").exits_with(0);
    let failed = desk.compare("old new --fail-above 9.9 --html page.html").exits_with(4);
    let line = "Regression: new: Acknowledged p99, ms: 2.00 to 2.20, 10.0% worse (the limit is 9.9%).";
    failed.has_row(line);
    assert!(desk.read("page.html").contains(line));
    desk.compare("old new --fail-above 1 --fail-on ack-p50,cpu").exits_with(0).says("of 2 figures");
}

#[test]
fn at_full_speed_throughput_and_cpu_count_and_latency_does_not() {
    let desk = Desk::new();
    let full_speed = |label, p99_ms| run(label, p99_ms).set("/settings/rate", Value::Null);
    full_speed("old", 2.0).save(&desk, "old");
    full_speed("later", 20.0).save(&desk, "later");
    full_speed("slower", 2.0).set("/rates/megabytes_per_second", 80).save(&desk, "slower");
    full_speed("dearer", 2.0).set("/usage/broker_cpu_seconds_per_gb", 3).save(&desk, "dearer");
    desk.compare("old later --fail-above 10").exits_with(0);
    let failed = desk.compare("old=old slower=slower dearer=dearer --fail-above 10").exits_with(4);
    failed.says("slower: Written, MB/s: 100 to 80.0, 20.0% worse");
    failed.says("dearer: Broker CPU, s/GB: 2.00 to 3.00, 50.0% worse");
}

#[test]
fn two_inputs_are_two_sides_even_with_one_label() {
    let desk = Desk::new();
    for (name, p99_ms) in [("old/1", 1.0), ("old/2", 2.0), ("old/3", 50.0), ("new/1", 4.0)] {
        run("corelog", p99_ms).save(&desk, name);
    }
    desk.compare("old new --fail-above 10")
        .exits_with(4)
        .says("corelog [new]: Acknowledged p99, ms: 2.00 to 4.00");
    desk.compare("old/1 old/2 new/1 --fail-above 10").exits_with(1).says("exactly two inputs, or name each");
    desk.compare("old=old/1 old=old/2 new=new/1 --fail-above 10").exits_with(4).says("1.50 to 4.00");
    run("another", 4.0).save(&desk, "new/2");
    desk.compare("old new --fail-above 10").exits_with(1).says("one series from each input");
    desk.compare("old new=new --fail-above 10").exits_with(4);
    desk.compare("old --fail-above 10").exits_with(1).says("needs two series");
}

#[test]
fn a_marked_run_on_either_side_does_not_pass_unless_its_mark_is_allowed() {
    let desk = Desk::new();
    run("sound", 2.0).save(&desk, "sound");
    for mark in ["failed", "bad_records", "missed_rate", "interrupted", "unchecked", "generator_saturated"] {
        run("marked", 2.0).marked(mark).save(&desk, "marked");
        desk.compare("sound marked --fail-above 10").exits_with(5).says("Cannot pass: marked is marked");
        desk.compare("marked sound --fail-above 10").exits_with(5).says("Cannot pass: marked is marked");
    }
    desk.compare("sound marked --fail-above 10 --allow-marks retried").exits_with(5);
    desk.compare("sound marked --fail-above 10 --allow-marks generator_saturated").exits_with(0);
}

#[test]
fn what_cannot_be_compared_does_not_pass() {
    let desk = Desk::new();
    run("old", 2.0).save(&desk, "old");
    run("new", 2.0).set("/usage/broker_cpu_seconds_per_gb", Value::Null).save(&desk, "no-cpu");
    run("new", 2.0).set("/settings/rate", 10).save(&desk, "gentler");
    run("new", 2.0).set("/settings/workload", "bulk").save(&desk, "bulk");
    desk.compare("old no-cpu --fail-above 10").exits_with(5).says("has Broker CPU, s/GB");
    desk.compare("old gentler --fail-above 10").exits_with(5).says("at a rate that it held");
    desk.compare("old bulk --fail-above 10 --html page.html").exits_with(1).says("different workloads");
    assert!(desk.read("page.html").contains("bulk"));
    run("new", 2.0).set("/settings/producers", 1).save(&desk, "lighter");
    let lighter = desk.compare("old lighter --fail-above 10").exits_with(5);
    lighter.says("different shapes: producers is 4 and 1");
    lighter.says("not like for like");
    desk.compare("old/ack.hlog old/e2e.hlog --fail-above 10").exits_with(5).says("no figure in common");
}

#[test]
fn sweeps_are_judged_rate_by_rate_and_by_how_high_they_held() {
    let desk = Desk::new();
    desk.sweep("old", &[(100, 1.0), (200, 2.0)], &[(400, 900.0)]);
    desk.sweep("same", &[(100, 1.0), (200, 2.0)], &[(400, 2000.0)]);
    desk.sweep("later", &[(100, 3.0), (200, 2.0)], &[]);
    desk.sweep("lower", &[(100, 1.0)], &[(150, 900.0)]);
    desk.compare("old same --fail-above 10").exits_with(0);
    desk.compare("old later --fail-above 10").exits_with(4).says("later at 100/s: Acknowledged p99");
    desk.compare("old lower --fail-above 10").exits_with(4).says("Highest rate held: 200 to 100");
    run("same", 1.0).set("/settings/rate", 400).marked("bad_records").save(&desk, "same/rate-400");
    desk.compare("old same --fail-above 10").exits_with(5).says("bad records");
}

#[test]
fn bad_flags_of_the_gate_say_what_is_expected() {
    for (flags, message) in [
        ("--fail-above NaN", "such as 10"),
        ("--fail-above=-1", "0 or more"),
        ("--fail-above 1 --fail-on p99", "ack-p99, "),
        ("--fail-above 1 --allow-marks slow", "missed_rate"),
        ("--fail-on cpu", "--fail-above"),
    ] {
        Desk::new().compare(&format!("a b {flags}")).exits_with(2).says(message);
    }
}
