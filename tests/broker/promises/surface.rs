//! Snapshots of what programs are written against. A line of `tests/fixtures/surface` is never taken out.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use regex::Regex;

use crate::common::broker::Broker;
use crate::common::programs::{self, source};
use crate::http::Http;
use crate::wire::Connection;

const CORELOG: &str = env!("CARGO_BIN_EXE_corelog");
const BENCH: &str = env!("CARGO_BIN_EXE_corelog-bench");

/// Compares with a snapshot, and says what to do about a difference.
fn compare(name: &str, present: BTreeSet<String>) -> Result<(), String> {
    let snapshot = format!("tests/fixtures/surface/{name}.txt");
    let text = fs::read_to_string(source(&snapshot)).unwrap();
    let promised = BTreeSet::from_iter(text.lines().map(String::from));
    let (gone, new) = (listed(promised.difference(&present)), listed(present.difference(&promised)));
    if !gone.is_empty() {
        return Err(format!("Programs may rely on these lines of {snapshot}. Make them true again:\n{gone}"));
    }
    if !new.is_empty() {
        let updated = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.txt"));
        fs::write(&updated, listed(&present)).unwrap();
        let update = format!("cp {} {snapshot}", updated.display());
        return Err(format!(
            "These are new:\n{new}\nTo promise them to every later release:\n    {update}\n"
        ));
    }
    Ok(())
}

fn listed<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

#[track_caller]
fn hold<const N: usize>(surfaces: [(&str, BTreeSet<String>); N]) {
    let differences = surfaces.into_iter().filter_map(|(name, present)| compare(name, present).err());
    let report = Vec::from_iter(differences).join("\n");
    assert!(report.is_empty(), "{report}");
}

/// Every command, with each of its arguments, each spelling of its flags, and their listed values.
fn commands(binary: &str) -> BTreeSet<String> {
    let subcommand = Regex::new(r"(?m)^  ([a-z][\w-]*)").unwrap();
    let flag = Regex::new(r"^ {2,6}(?:(-\w)(?:, |\b))?(--[\w-]+)?( <)?").unwrap();
    let positional = Regex::new(r"^  [<\[]").unwrap();
    let values = Regex::new(r"\[possible values: ([^\]]*)\]").unwrap();
    let name = Path::new(binary).file_name().unwrap().to_str().unwrap();
    let (mut lines, mut pending) = (BTreeSet::new(), vec![name.to_owned()]);
    while let Some(command) = pending.pop() {
        let help = programs::output(programs::command(binary).args(command.split(' ').skip(1)).arg("-h"));
        if let Some(list) = help.split("\n\n").find(|section| section.starts_with("Commands:")) {
            let below = subcommand.captures_iter(list).filter(|found| &found[1] != "help");
            pending.extend(below.map(|found| format!("{command} {}", &found[1])));
        }
        let (mut last, mut positions) = (String::new(), 0);
        for line in help.lines() {
            if positional.is_match(line) {
                positions += 1;
                last = format!("ARGUMENT-{positions}");
                lines.insert(format!("{command} {last}"));
            } else if let Some(found) = flag.captures(line) {
                let value = if found.get(3).is_some() { " VALUE" } else { "" };
                for spelling in [found.get(1), found.get(2)].into_iter().flatten() {
                    last = spelling.as_str().to_owned();
                    lines.insert(format!("{command} {last}{value}"));
                }
            }
            if let Some(found) = values.captures(line) {
                lines.extend(found[1].split(", ").map(|value| format!("{command} {last}={value}")));
            }
        }
        lines.insert(command);
    }
    lines
}

/// The cells of each row that begins with a name, in a reference that another test holds to the code.
fn rows(reference: &str) -> impl Iterator<Item = Vec<&str>> {
    let rows = reference.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect())
}

fn names(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

/// Every key of every setting, and the words that it takes. DescribeConfigs would leave out the second keys.
fn settings() -> BTreeSet<String> {
    let page = fs::read_to_string(source("docs/configuration.md")).unwrap();
    let mut lines = BTreeSet::new();
    for table in page.split("\n\n") {
        let scopes: &[&str] = match table.split(" | ").next() {
            Some("| Key") => &["broker"],
            Some("| Topic setting") => &["topic", "broker"],
            _ => continue,
        };
        for row in rows(table) {
            let values = row[scopes.len()];
            let words = values.strip_prefix("one of ").or(values.strip_prefix("any of "));
            for (scope, cell) in scopes.iter().zip(&row) {
                for key in names(cell) {
                    lines.insert(format!("{scope} {key}"));
                    let words = words.iter().flat_map(|words| words.split(", "));
                    lines.extend(words.map(|word| format!("{scope} {key}={word}")));
                }
            }
        }
    }
    lines
}

/// Every metric with its type, and each of its labels.
fn metrics() -> BTreeSet<String> {
    let page = fs::read_to_string(source("docs/metrics.md")).unwrap();
    let mut lines = BTreeSet::new();
    for row in rows(&page) {
        let metric = row[0].trim_matches('`');
        lines.insert(format!("{metric} {}", row[1]));
        lines.extend(names(row[2]).map(|label| format!("{metric}{{{label}}}")));
    }
    lines
}

/// Every operation of the OpenAPI description, and each parameter of its query.
fn routes(broker: &Broker) -> BTreeSet<String> {
    let description = Http::of(broker).get("/openapi.json").ok();
    let mut lines = BTreeSet::new();
    for (path, operations) in description["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let route = format!("{} {path}", method.to_uppercase());
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let in_query = parameters.filter(|parameter| parameter["in"] == "query");
            lines
                .extend(in_query.map(|parameter| format!("{route}?{}", parameter["name"].as_str().unwrap())));
            lines.insert(route);
        }
    }
    lines
}

fn api_versions(broker: &Broker) -> BTreeSet<String> {
    let reply = Connection::open(&broker.address()).call(0, &ApiVersionsRequest::default());
    let versions = reply.api_keys.iter().flat_map(|api| {
        let name = ApiKey::try_from(api.api_key).unwrap();
        (api.min_version..=api.max_version).map(move |version| format!("{name:?} v{version:02}"))
    });
    versions.collect()
}

#[test]
fn no_command_or_flag_goes() {
    hold([("corelog", commands(CORELOG)), ("corelog-bench", commands(BENCH))]);
}

/// No help shows these, so no snapshot has them. An unknown flag is refused before `-h` is heeded.
#[test]
fn no_spelling_of_kafkas_tools_goes() {
    for arguments in [
        "produce --compression-codec gzip",
        "acl add --allow-principal User:alice",
        "acl add --deny-principal User:alice",
        "config get --broker-defaults",
    ] {
        let help = programs::output(programs::command(CORELOG).args(arguments.split(' ')).arg("-h"));
        assert!(help.contains("Usage:"), "{arguments}: {help}");
    }
}

#[test]
fn no_setting_or_metric_goes() {
    hold([("settings", settings()), ("metrics", metrics())]);
}

#[test]
fn no_route_or_api_version_goes() {
    let broker = Broker::start(&[]);
    hold([("routes", routes(&broker)), ("api-versions", api_versions(&broker))]);
}
