//! The page and the charts, as files and in Chromium.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::{files_under, programs};
use crate::runs::{Desk, run};

const MARKUP: &str = "</text></svg><script>alert(1)</script><img src=x onerror=alert(2)>&amp;\"'";
const CONTROLS: &str = "\u{1b}[2J\u{202e}a\nb";
const CONTROLS_SHOWN: &str = r"\u{1b}[2J\u{202e}a\nb";
const AT_ONE_RATE: [&str; 8] = [
    "percentiles-ack",
    "percentiles-e2e",
    "time-ack",
    "time-e2e",
    "throughput",
    "time-throughput",
    "cpu",
    "time-memory",
];
const SPREAD: [&str; 4] = ["spread-ack-p50", "spread-ack-p99", "spread-e2e-p99", "spread-cpu"];
const BY_RATE: [&str; 6] =
    ["rate-ack-p99", "rate-e2e-p99", "rate-ack-p50", "rate-e2e-p50", "rate-throughput", "rate-cpu"];

/// Four series of three rounds, the second of which is marked once.
fn rounds(desk: &Desk, directory: &str, labels: [&str; 4], seconds: u64) {
    for (index, label) in labels.into_iter().enumerate() {
        for round in 1..=3 {
            let mut one = run(label, f64::from(round) * 10f64.powi(1 - index as i32) + 0.1).lasting(seconds);
            one =
                one.set("/settings/topic_config", json!({ MARKUP: label })).set("/settings/workload", MARKUP);
            one = if (index, round) == (1, 2) { one.marked("missed_rate").marked("failed") } else { one };
            one.set("/errors/failure", MARKUP).save(desk, &format!("{directory}/{index}-{round}"));
        }
    }
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

#[test]
fn in_a_browser_the_charts_fit_fetch_nothing_and_keep_names_as_text() {
    let desk = Desk::new();
    let long = "WM".repeat(100) + "end";
    rounds(&desk, "rounds", [MARKUP, &long, CONTROLS, &"卡夫卡 🚀".repeat(20)], 3);
    let compared = desk.compare("rounds --html rounds.html --svg both.svg --svg-dir charts").exits_with(0);
    compared.says(CONTROLS_SHOWN);
    assert!(!compared.output.contains(['\u{1b}', '\u{202e}']));
    let steps: Vec<_> = (1..=20).map(|step| (step * step * 100, f64::from(step))).collect();
    desk.sweep("slow", &steps[..12], &steps[12..]);
    desk.sweep("fast", &steps, &[]);
    desk.compare("slow fast --html sweep.html").exits_with(0);

    let mut node = programs::command("node");
    node.env("NODE_PATH", programs::installed("playwright-core/node_modules"));
    node.arg(programs::source("tests/report/browser.js"));
    node.args(["rounds.html", "sweep.html", "both.svg"].map(|name| desk.path(name)));
    let files = files_under(&desk.path("charts"));
    let seen: Vec<Value> = serde_json::from_str(&programs::output(node.args(&files))).unwrap();

    assert_eq!(seen.len(), 3 + AT_ONE_RATE.len() + SPREAD.len());
    for file in &seen {
        assert_eq!(file["problems"], json!([]), "{}", file["path"]);
    }
    let ids = |files: &[Value]| -> BTreeSet<String> {
        files.iter().flat_map(|file| file["charts"].as_object().unwrap().keys().cloned()).collect()
    };
    let expected = |more: &[&str]| AT_ONE_RATE.iter().chain(more).map(|id| id.to_string()).collect();
    assert_eq!(ids(&seen[..1]), expected(&SPREAD));
    assert_eq!(ids(&seen[1..2]), expected(&BY_RATE));
    assert_eq!(ids(&seen[3..]), expected(&SPREAD));

    let headings = strings(&seen[0]["headings"]);
    assert_eq!(headings[..4], [&format!("The {MARKUP} workload"), MARKUP, &long, CONTROLS_SHOWN]);
    for file in [&seen[0]].into_iter().chain(&seen[2..]) {
        for (id, texts) in file["charts"].as_object().unwrap() {
            let text = strings(texts).join("|");
            for part in ["missed its rate in 1 of 3 runs", "failed in 1 of 3 runs", "</text>", "WMend"] {
                assert!(text.contains(part), "{part:?} is not in {id}: {text}");
            }
        }
    }
    for id in BY_RATE {
        assert!(strings(&seen[1]["charts"][id]).contains(&"missed its rate at 8 of 20 rates"), "{id}");
    }
}

#[test]
fn the_page_of_a_long_run_stays_small_and_keeps_its_worst_second() {
    let desk = Desk::new();
    rounds(&desk, "soak", ["a", "b", "c", "d"], 1200);
    desk.compare("soak --html page.html --svg-dir charts").exits_with(0);
    assert!(desk.read("page.html").len() < 120_000, "{}", desk.read("page.html").len());
    // Only one second of one run, at 301 ms, takes the axis beyond 50 ms.
    let chart = desk.read("charts/time-ack.svg");
    assert!(chart.contains(">100 ms<") && chart.contains("the worst 1 s of each 8"), "{chart}");
}

#[test]
fn a_run_with_a_backlog_has_charts_of_it() {
    let desk = Desk::new();
    let drain = json!({ "bytes": 750, "seconds": 3, "megabytes_per_second": 250, "caught_up": true });
    run("x", 1.0).set("/settings/backlog_bytes", 750).set("/drain", drain).save(&desk, "run");
    desk.compare("run --svg-dir charts").exits_with(0).has_row("Backlog drained, MB/s 250");
    assert!(desk.read("charts/drain.svg").contains(">250 MB/s<"));
    assert!(desk.read("charts/time-backlog.svg").contains("Unread over time"));
}

#[test]
fn a_percentile_curve_passes_through_the_samples_and_ends_where_they_do() {
    let desk = Desk::new();
    desk.write("log.hlog", std::fs::read(programs::source("tests/fixtures/java-plain.hlog")).unwrap());
    desk.compare("log.hlog --unit ms --svg new/chart.svg").exits_with(0);
    let chart = desk.read("new/chart.svg");
    for tip in ["p90: 900 ms", "p99: 990 ms", "p99.9: 999 ms"] {
        assert!(chart.contains(tip), "{tip:?} is not in {chart}");
    }
    assert!(!chart.contains("p99.99:"), "3,000 samples have no 99.99th percentile");
}
