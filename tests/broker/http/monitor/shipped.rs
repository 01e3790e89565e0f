//! The reference, the dashboard and the alert rules agree with what a broker serves.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use super::scrape::{Scrape, promtool};
use crate::common::programs::source;
use crate::common::temp_dir;

fn read(path: &str) -> String {
    fs::read_to_string(source(path)).unwrap()
}

pub(super) fn check_reference(scrape: &Scrape) {
    let rows = scrape.reference();
    assert!(
        read("docs/metrics.md").ends_with(&format!("---|\n{rows}")),
        "docs/metrics.md needs these rows:\n\n{rows}"
    );
}

pub(super) fn check_names(scrape: &Scrape) {
    let served = BTreeSet::from_iter(scrape.series().map(|(name, _, _)| name));
    let metric = Regex::new(r"corelog_\w+").unwrap();
    for file in ["tuning/monitoring/dashboard.json", "tuning/monitoring/alerts.yml", "docs/monitoring.md"] {
        for name in metric.find_iter(&read(file)) {
            assert!(served.contains(name.as_str()), "{file} names {}, which is not served", name.as_str());
        }
    }
}

#[test]
fn each_alert_fires_on_its_trouble_and_none_on_a_healthy_cluster() {
    promtool(&["check", "rules", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");
}

#[test]
fn every_query_of_the_dashboard_parses() {
    let dashboard: Value = serde_json::from_str(&read("tuning/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = Vec::from_iter(targets.enumerate().map(|(index, target)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        assert!(query.contains("corelog_"), "{query}");
        json!({"record": format!("query{index}"), "expr": query})
    }));
    assert!(rules.len() > 20);
    let dir = temp_dir();
    let path = dir.path().join("queries.yml");
    fs::write(&path, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    promtool(&["check", "rules", path.to_str().unwrap()], "");
}
