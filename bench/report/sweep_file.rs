//! The format of `sweep.json`, and what a comparison takes from it.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::files;
use super::latency::Kind;
use super::result::Mark;

pub(super) const NAME: &str = "sweep.json";
pub(crate) const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) format: u64,
    pub(crate) label: String,
    pub(crate) workload: String,
    pub(crate) goal: Goal,
    pub(crate) complete: bool,
    pub(crate) highest_held_rate: Option<u32>,
    pub(crate) lowest_failed_rate: Option<u32>,
    pub(crate) generator_saturated: bool,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Goal {
    pub(crate) latency: Kind,
    /// Without one, a rate only has to be kept up.
    pub(crate) p99_ns: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) rate: u32,
    pub(crate) directory: String,
    pub(crate) held: bool,
    /// Why it did not.
    pub(crate) failures: Vec<String>,
    pub(crate) marks: Vec<Mark>,
    pub(crate) measured_seconds: f64,
    pub(crate) records_per_second: f64,
    pub(crate) megabytes_per_second: f64,
    pub(crate) p99_ns: Option<u64>,
}

impl Summary {
    pub(crate) fn save(&self, directory: &Path) -> Result<()> {
        files::save(&directory.join(NAME), (serde_json::to_string_pretty(self)? + "\n").as_bytes())
    }
}

/// What a sweep says of one of its runs.
#[derive(Clone, Copy)]
pub(super) struct Judgement {
    pub(super) goal: Goal,
    pub(super) held: bool,
    pub(super) sweep_is_complete: bool,
}

/// The names of the steps' directories, each with its judgement; none if this is no sweep's directory.
pub(super) fn read(directory: &Path) -> Result<Vec<(String, Judgement)>> {
    if !directory.join(NAME).exists() {
        return Ok(Vec::new());
    }
    let Summary { goal, complete, steps, .. } = files::read_json(&directory.join(NAME), FORMAT)?;
    let judge =
        |step: Step| (step.directory, Judgement { goal, held: step.held, sweep_is_complete: complete });
    Ok(steps.into_iter().map(judge).collect())
}
