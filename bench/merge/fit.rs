//! Whether runs belong together: what refuses a merge, and what only earns a warning.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::Part;
use crate::report::result::RunResult;
use crate::settings::shape;

/// The share of the merged window in which all the runs must have been measuring, for their rates to add up.
const TOGETHER: f64 = 0.9;
/// Settings that say how much of the load a machine made.
const SHARES: [&str; 3] = ["producers", "topics", "backlog_bytes"];

/// From when the first run's window opened until the last one's closed.
pub(super) struct Window {
    pub(super) started_unix_ms: u64,
    pub(super) seconds: f64,
    /// For which all were open.
    shared_seconds: f64,
}

impl Window {
    pub(super) fn is_staggered(&self) -> bool {
        self.shared_seconds < self.seconds * TOGETHER
    }
}

pub(super) fn window(parts: &[Part]) -> Result<Window> {
    let origin = parts.iter().map(|part| part.result.started_unix_ms).min().context("there are no runs")?;
    let (mut last_to_open, mut first_to_close) = (&parts[0], &parts[0]);
    for part in parts {
        if part.start_after(origin) > last_to_open.start_after(origin) {
            last_to_open = part;
        }
        if part.end_after(origin) < first_to_close.end_after(origin) {
            first_to_close = part;
        }
    }
    let shared_seconds = first_to_close.end_after(origin) - last_to_open.start_after(origin);
    ensure!(
        shared_seconds > 0.0,
        "the runs did not overlap: {:?} began {:.1} s after {:?} ended. Start them with one --start-at, on \
         machines whose clocks agree. For repeats of a run, use `compare`",
        last_to_open.path,
        shared_seconds.abs(),
        first_to_close.path
    );
    let seconds = parts.iter().map(|part| part.end_after(origin)).fold(0.0, f64::max);
    Ok(Window { started_unix_ms: origin, seconds, shared_seconds })
}

/// Gives the warnings.
pub(super) fn check(parts: &[Part], window: &Window) -> Result<Vec<String>> {
    each_is_given_once(parts)?;
    parts[1..].iter().try_for_each(|part| same_shape(&parts[0], part))?;

    let mut warnings = Vec::new();
    if window.is_staggered() {
        let Window { shared_seconds, seconds, .. } = window;
        warnings.push(format!("all the runs were measuring for only {shared_seconds:.1} of {seconds:.1} s"));
    }
    let mut compare = |of: fn(&RunResult) -> Value, consequence: &str| {
        let (first, value) = (parts[0].path, of(&parts[0].result));
        if let Some(other) = parts.iter().find(|part| of(&part.result) != value) {
            warnings.push(format!("{first:?} and {:?} {consequence}", other.path));
        }
    };
    compare(|run| json!(run.broker.address), "name different brokers: check that they are one cluster");
    compare(|run| json!(run.settings.workload), "name different workloads: the first's name is kept");
    compare(
        |run| json!(run.transactions.map(|transactions| transactions.protocol)),
        "spoke different transaction protocols: the first's is recorded",
    );
    compare(|run| json!(run.hardware), "ran on different hardware: the first's is recorded");
    if parts.iter().filter(|part| part.result.usage.broker_cores.is_some()).count() > 1 {
        warnings.push(
            "the broker's CPU is left out, since several runs may have counted the same process".into(),
        );
    }
    Ok(warnings)
}

/// A run is known by its topic's random name, which a copy of it has too. A merged run lists all of its own.
fn each_is_given_once(parts: &[Part]) -> Result<()> {
    let mut seen = HashMap::new();
    for part in parts {
        for topic in part.result.broker.topic.split(',') {
            if let Some(earlier) = seen.insert(topic, part.path) {
                bail!(
                    "{earlier:?} and {:?} hold the same run, which would count twice: give it once",
                    part.path
                );
            }
        }
    }
    Ok(())
}

fn same_shape(first: &Part, other: &Part) -> Result<()> {
    let both = [first, other].map(|part| &part.result.settings);
    let Some(differences) = shape::differences(both, &SHARES) else { return Ok(()) };
    bail!(
        "{:?} and {:?} are loads of different shapes: {differences}. To see them side by side, use `compare`",
        first.path,
        other.path
    )
}
