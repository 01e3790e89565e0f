//! Whether two runs made the same kind of load, which merging and comparing them both depend on.

use serde_json::json;

use super::Settings;

/// Settings that name a load or say how fast, when and for how long it is made.
const NOT_SHAPE: [&str; 9] = [
    "workload",
    "rate",
    "threads",
    "max_bytes",
    "start_at_unix_ms",
    "warmup_ms",
    "duration_ms",
    "catch_up_ms",
    "timeout_ms",
];

/// Such as `record_bytes is 1024 and 100`; `None` if only settings that `may_differ` do.
pub(crate) fn differences(both: [&Settings; 2], may_differ: &[&str]) -> Option<String> {
    let [ours, theirs] = both.map(|settings| {
        let mut shape = json!(settings);
        shape["fixed rate"] = settings.rate.is_some().into();
        shape["backlog"] = settings.backlog_bytes.is_some().into();
        shape
    });
    let counts = |name: &str| !NOT_SHAPE.contains(&name) && !may_differ.contains(&name);
    let differences: Vec<String> = (ours.as_object().into_iter().flatten())
        .filter(|(name, value)| counts(name) && theirs[name] != **value)
        .map(|(name, value)| format!("{name} is {value} and {}", theirs[name]))
        .collect();
    (!differences.is_empty()).then(|| differences.join("; "))
}
