//! Workload files from end to end, and the OpenMessaging result. `bench/settings/tests.rs` has each key.

use std::fs;

use serde_json::{Value, json};

use crate::common::broker::Broker;
use crate::workdir::{PATIENT, Workdir};

#[test]
fn a_built_in_workload_can_be_listed_printed_changed_and_run() {
    let dir = Workdir::new();
    dir.bench("workloads", 0).says("failover-many").says("latency's load over 1,000 producers");
    dir.bench("workloads quite", 1).says("the nearest is \"quiet\"");
    let printed = dir.bench("workloads quiet", 0).0;

    fs::write(dir.path("mine.yaml"), printed.replace("partitions: 16", "partitions: 3")).unwrap();
    dir.bench(&format!("run mine.yaml --duration 50ms --out out {PATIENT}"), 0);
    let result = dir.json("out/result.json");
    assert_eq!(
        [&result["settings"]["workload"], &result["settings"]["partitions"]],
        [&json!("mine"), &json!(3)]
    );
    assert_eq!(result["totals"]["read_records"], 50);

    fs::write(dir.path("typo.yaml"), "rate: 5\npartitons: 3\n").unwrap();
    dir.bench("check mine.yaml --rate highest", 0).says("\"rate\": \"highest\"");
    dir.bench("run mine.yaml --threads 9", 2).says("\"mine.yaml\": each of 9 threads");
    dir.bench("run typo.yaml", 2)
        .says("typo.yaml:2: unknown key \"partitons\": the nearest is \"partitions\"");
}

#[test]
fn an_openmessaging_workload_runs_and_gives_that_projects_result() {
    let (dir, broker) = (Workdir::new(), Broker::start(&["group.initial.rebalance.delay.ms=0"]));
    let workload = "name: two topics\ntopics: 2\npartitionsPerTopic: 4\nmessageSize: 100\n\
        keyDistributor: KEY_ROUND_ROBIN\npayloadFile: payload/100b.data\nsubscriptionsPerTopic: 2\n\
        consumerPerSubscription: 2\nproducersPerTopic: 1\nproducerRate: 4000\ntestDurationMinutes: 5\n";
    fs::write(dir.path("theirs.yaml"), workload).unwrap();
    let flags = format!("--bootstrap-server {} --duration 500ms --out out --label corelog", broker.address());
    dir.bench(&format!("run theirs.yaml {flags} {PATIENT}"), 0).says("payloadFile has no effect");

    let (ours, theirs) = (dir.json("out/result.json"), dir.json("out/openmessaging.json"));
    assert_eq!([&ours["totals"]["acknowledged_records"], &ours["totals"]["read_records"]], [2000, 4000]);
    let shape = json!({
        "workload": "two topics", "driver": "corelog", "messageSize": 100, "topics": 2, "partitions": 4,
        "producersPerTopic": 1, "consumersPerTopic": 2, "publishErrorRate": [0.0],
        "publishRate": [ours["rates"]["records_per_second"]], "backlog": [ours["seconds"][0]["backlog_records"]],
    });
    shape.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&theirs[name], value, "{name}"));

    let milliseconds = |ns: &Value| json!(ns.as_f64().unwrap() / 1e6);
    let microseconds = |ns: &Value| json!(ns.as_u64().unwrap() / 1000);
    for (list, total, series, unit) in [
        ("publishLatency", "aggregatedPublishLatency", "ack", milliseconds as fn(&Value) -> Value),
        ("publishDelayLatency", "aggregatedPublishDelayLatency", "lag", microseconds),
        ("endToEndLatency", "aggregatedEndToEndLatency", "e2e", milliseconds),
    ] {
        let ns = &ours["latency_ns"][series];
        for (suffix, name) in [("50pct", "p50"), ("99pct", "p99"), ("9999pct", "p99_99"), ("Max", "max")] {
            assert_eq!(theirs[format!("{total}{suffix}")], unit(&ns[name]), "{total}{suffix}");
            assert_eq!(theirs[format!("{list}{suffix}")], json!([unit(&ns[name])]), "{list}{suffix}");
        }
        assert_eq!(theirs[format!("{total}Quantiles")]["100.0"], unit(&ns["max"]));
    }
}
