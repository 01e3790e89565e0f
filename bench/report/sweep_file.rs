//! What a comparison takes from `sweep.json`: the p99 that the sweep asked for, and which steps held it.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::files;
use super::latency::Kind;

const NAME: &str = "sweep.json";
const FORMAT: u64 = 1;

#[derive(Deserialize)]
struct Summary {
    goal: Goal,
    complete: bool,
    steps: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    directory: String,
    held: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) struct Goal {
    pub(super) latency: Kind,
    pub(super) p99_ns: Option<u64>,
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
    let Summary { goal, complete, steps } = files::read_json(&directory.join(NAME), FORMAT)?;
    let judge =
        |step: Listed| (step.directory, Judgement { goal, held: step.held, sweep_is_complete: complete });
    Ok(steps.into_iter().map(judge).collect())
}
