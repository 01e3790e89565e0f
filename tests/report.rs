//! `corelog-bench compare` as its users run it, on runs whose figures are set here, and its page in a
//! browser.

mod common;
#[path = "report/gate.rs"]
mod gate;
#[path = "report/inputs.rs"]
mod inputs;
#[path = "report/page.rs"]
mod page;
#[path = "report/runs.rs"]
mod runs;

use serde_json::json;

use self::runs::{Desk, run};

#[test]
fn runs_stand_side_by_side_with_ratios_differences_and_marks() {
    let desk = Desk::new();
    run("first", 8.0).save(&desk, "a");
    run("second", 2.0).set("/settings/record_bytes", 512).marked("missed_rate").save(&desk, "b");
    let compared = desk.compare("a b").exits_with(0);
    compared.has_row("first second (missed its rate)");
    compared.has_row("Acknowledged p99, ms 8.00 2.00 (0.250x)");
    compared.has_row("record_bytes 1024 512");
    compared.says("Warning: second: missed its rate: ");
    assert!(!compared.output.contains("partitions"), "{}", compared.output);
}

#[test]
fn runs_with_one_label_and_the_same_settings_are_repeats() {
    let desk = Desk::new();
    for (round, p99_ms) in [(1, 9.0), (2, 2.0), (3, 4.0)] {
        run("x", p99_ms).set("/settings/max_bytes", round).save(&desk, &format!("all/x-{round}"));
    }
    run("y", 1.0).save(&desk, "all/y-1");
    run("y", 3.0).marked("retried").save(&desk, "all/y-2");
    let compared = desk.compare("all").exits_with(0);
    compared.has_row("x y (retried in 1 of 2 runs)");
    compared.has_row("Median of this many runs 3 2");
    compared.has_row("Acknowledged p99, ms 4.00 2.00 (0.500x)");
    compared.has_row("Acknowledged p99, ms 2.00 to 9.00 1.00 to 3.00");
    compared.says("y, in run y-2: retried");
}

#[test]
fn one_label_with_other_settings_is_another_series() {
    let desk = Desk::new();
    run("x", 1.0).save(&desk, "a");
    run("x", 2.0).set("/settings/topic_config", json!({ "flush.messages": "1" })).save(&desk, "b");
    desk.compare("a b").exits_with(0).has_row("x x [topic_config.flush.messages=1]");
    desk.compare("old=a a=b=b").exits_with(0).has_row("old a=b");
    run("x", 1.0).set("/settings/workload", "other").save(&desk, "c");
    let compared = desk.compare("a c").exits_with(0);
    compared.has_row("x [quiet] x [other]");
    compared.says("not like for like");
}

#[test]
fn a_sweep_is_shown_by_rate_and_at_the_highest_rate_that_all_held() {
    let desk = Desk::new();
    desk.sweep("slow", &[(500, 1.0), (1000, 2.0)], &[(2000, 900.0)]);
    desk.sweep("fast", &[(500, 0.5), (1000, 0.5), (2000, 9.0)], &[]);
    let compared = desk.compare("slow fast").exits_with(0);
    compared.has_row("2,000 900 (missed its rate) 9.00 (0.0100x)");
    compared.has_row("Figures at 1,000 requests a second");
    compared.has_row("Acknowledged p99, ms 2.00 0.500 (0.250x)");
    desk.compare("slow fast --at 500").exits_with(0).has_row("Acknowledged p99, ms 1.00 0.500 (0.500x)");
    desk.compare("slow fast --at 600").exits_with(1).says("all of them have: 500, 1000, 2000");
}

fn summarise(desk: &Desk, name: &str, p99_ms: u64, complete: bool, steps: &[(u32, bool)]) {
    let step = |&(rate, held): &(u32, bool)| {
        json!({
            "rate": rate, "directory": format!("rate-{rate}"), "held": held, "failures": [], "marks": [],
            "measured_seconds": 1, "records_per_second": rate, "megabytes_per_second": 1,
        })
    };
    let summary = json!({
        "format": 1, "label": name, "workload": "quiet", "complete": complete, "generator_saturated": false,
        "goal": { "latency": "ack", "p99_ns": p99_ms * 1_000_000 },
        "steps": steps.iter().map(step).collect::<Vec<_>>(),
    });
    desk.write(&format!("{name}/sweep.json"), summary.to_string());
}

#[test]
fn the_highest_rate_of_repeated_sweeps_is_their_median() {
    let desk = Desk::new();
    for (name, highest) in [("a", 200), ("b", 300), ("lucky", 900)] {
        desk.sweep(name, &[(100, 1.0), (highest, 1.0)], &[]);
        summarise(&desk, name, 5, true, &[(100, true), (highest, true)]);
    }
    desk.compare("old=lucky new=a new=b new=lucky --fail-above 10").exits_with(4).says("held: 900 to 300");
}

#[test]
fn the_cores_are_never_less_busy_than_the_brokers_process() {
    let desk = Desk::new();
    run("x", 1.0).set("/usage/broker_core_busy_seconds_per_gb", 1.5).save(&desk, "a");
    desk.compare("a").exits_with(0).has_row("Broker's cores busy, s/GB 2.00");
}

#[test]
fn a_sweeps_own_summary_says_which_rates_held_its_p99() {
    let desk = Desk::new();
    let summarise = |name: &str, p99_ms: u64, complete: bool, held: [bool; 2]| {
        summarise(&desk, name, p99_ms, complete, &[(100, held[0]), (200, held[1])]);
    };
    desk.sweep("a", &[(100, 1.0), (200, 4.0)], &[]);
    desk.sweep("b", &[(100, 1.0), (200, 6.0)], &[]);
    summarise("a", 5, true, [true, true]);
    summarise("b", 5, true, [true, false]);
    desk.compare("a b --html page.html").exits_with(0).has_row("Highest rate held 200 100");
    assert!(desk.read("page.html").contains(">limit: 5 ms<"));
    desk.compare("b a --fail-above 10").exits_with(0);
    summarise("a", 9, false, [true, true]);
    let doubted = desk.compare("b a --fail-above 10").exits_with(5);
    doubted.says("the sweep of a did not finish");
    doubted.says("not for the same --p99");
    std::fs::remove_dir_all(desk.path("a/rate-100")).unwrap();
    desk.compare("a").exits_with(1).says("cannot read \"a/rate-100/result.json\"");
}

#[test]
fn a_ninth_series_is_refused() {
    let desk = Desk::new();
    (1..=9).for_each(|number| run(&format!("n{number}"), 1.0).save(&desk, &format!("all/{number}")));
    desk.compare("all").exits_with(1).says("a comparison holds 8");
    desk.compare("one=all").exits_with(0).has_row("Median of this many runs 9");
}
