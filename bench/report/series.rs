//! Sorts runs into series, each of which is a column of the tables and a colour in the charts.
//!
//! A series is the runs with one label and the same conditions. Those at one rate are repeats, and make a
//! step.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::count;
use super::figures::Spread;
use super::input::Run;
use super::result::Mark;
use super::sweep_file::Goal;
use crate::settings::shape;

/// As many as can be told apart in a chart.
pub(super) const MAX_SERIES: usize = 8;
/// Conditions that may vary within a series: its rate, and those that only say when a run starts and stops.
const MAY_VARY: [&str; 7] =
    ["rate", "start_at", "duration_ms", "warmup_ms", "max_bytes", "catch_up_ms", "timeout_ms"];

type Conditions = BTreeMap<String, String>;

pub(super) struct Series {
    pub(super) name: String,
    /// In rising order of rate.
    pub(super) steps: Vec<Step>,
    /// The step that stands for the series wherever there is no axis of rates.
    shown: usize,
}

pub(super) struct Step {
    pub(super) rate: Option<u32>,
    pub(super) runs: Vec<Run>,
}

impl Step {
    pub(super) fn is_marked(&self) -> bool {
        self.runs.iter().any(|run| !run.marks().is_empty())
    }

    pub(super) fn is_held(&self, allowed: &[Mark]) -> bool {
        self.runs.iter().all(|run| run.is_held(allowed))
    }

    /// Such as `missed its rate in 1 of 3 runs`; empty if there are none.
    pub(super) fn marks(&self) -> String {
        tally_marks(self.runs.iter().map(std::slice::from_ref).collect(), "in", "runs")
    }
}

impl Series {
    pub(super) fn shown(&self) -> &Step {
        &self.steps[self.shown]
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.steps.iter().flat_map(|step| &step.runs)
    }

    /// The median of each sweep's own, since a rate that only the luckiest tried would otherwise count for all.
    pub(super) fn highest_held_rate(&self, allowed: &[Mark]) -> Option<u32> {
        fn sweep_of(run: &Run) -> Option<&Path> {
            run.judgement.and(run.path.parent())
        }
        let highest = |sweep| {
            let held = self.steps.iter().rfind(|step| {
                let mut own = step.runs.iter().filter(|run| sweep_of(run) == sweep).peekable();
                own.peek().is_some() && own.all(|run| run.is_held(allowed))
            });
            f64::from(held.and_then(|step| step.rate).unwrap_or(0))
        };
        let sweeps: BTreeSet<_> = self.runs().map(sweep_of).collect();
        Some(Spread::of(sweeps.into_iter().map(highest))?.median as u32).filter(|&rate| rate > 0)
    }

    /// How the shape of its load differs from the baseline's. A bare log has none.
    pub(super) fn shape_against(&self, baseline: &Self, may_differ: &[&str]) -> Option<String> {
        let [before, after] = [baseline, self].map(|series| series.shown().runs[0].result.as_ref());
        shape::differences([&before?.settings, &after?.settings], may_differ)
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.runs().filter_map(|run| run.judgement).any(|judgement| !judgement.sweep_is_complete)
    }

    pub(super) fn step_at(&self, rate: Option<u32>) -> Option<&Step> {
        self.steps.iter().find(|step| step.rate == rate)
    }

    /// Such as `missed its rate at 2 of 20 rates`; empty if there are none.
    pub(super) fn marks(&self) -> String {
        tally_marks(self.steps.iter().map(|step| step.runs.as_slice()).collect(), "at", "rates")
    }

    /// Each condition with the values that it has in these runs.
    pub(super) fn conditions(&self) -> Conditions {
        let mut values = BTreeMap::<String, Vec<String>>::new();
        for (name, value) in self.runs().flat_map(conditions) {
            let seen = values.entry(name).or_default();
            if !seen.contains(&value) {
                seen.push(value);
            }
        }
        let list = |seen: Vec<String>| match seen.as_slice() {
            [first, _, .., last] => format!("{first}, ..., {last}"),
            _ => seen.join(", "),
        };
        values.into_iter().map(|(name, seen)| (name, list(seen))).collect()
    }
}

pub(super) fn has_rates(all: &[Series]) -> bool {
    all.iter().any(|series| series.steps.len() > 1)
}

/// Those of the sweeps among the runs, each once.
pub(super) fn goals(all: &[Series]) -> Vec<Goal> {
    let mut goals = Vec::new();
    for judgement in all.iter().flat_map(Series::runs).filter_map(|run| run.judgement) {
        if !goals.contains(&judgement.goal) {
            goals.push(judgement.goal);
        }
    }
    goals
}

/// The rate of the shown steps, if they have one and the same.
pub(super) fn shown_rate(all: &[Series]) -> Option<u32> {
    all[0].shown().rate.filter(|&rate| all.iter().all(|series| series.shown().rate == Some(rate)))
}

/// The series' name, with its shown step's rate if it has others and the series do not share one.
pub(super) fn shown_name(series: &Series, all: &[Series]) -> String {
    match series.shown().rate {
        Some(rate) if has_rates(all) && shown_rate(all).is_none() => {
            format!("{} at {}/s", series.name, count(rate))
        }
        _ => series.name.clone(),
    }
}

fn tally_marks(groups: Vec<&[Run]>, preposition: &str, noun: &str) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for runs in &groups {
        let names: BTreeSet<_> = runs.iter().flat_map(Run::marks).map(|mark| mark.name()).collect();
        names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    }
    let phrases = counts.into_iter().map(|(name, count)| match groups.len() {
        total if total == count => name.into(),
        total => format!("{name} {preposition} {count} of {total} {noun}"),
    });
    phrases.collect::<Vec<String>>().join(", ")
}

/// With `apart`, runs from different arguments are never repeats of each other.
pub(super) fn group(runs: Vec<Run>, apart: bool, at: Option<u32>) -> Result<Vec<Series>> {
    let mut all: Vec<(Conditions, Series)> = Vec::new();
    for run in runs {
        let key = identity(&run, apart);
        let known = all.iter().position(|(other, series)| *other == key && series.name == run.label);
        let index = known.unwrap_or_else(|| {
            all.push((key, Series { name: run.label.clone(), steps: Vec::new(), shown: 0 }));
            all.len() - 1
        });
        ensure!(
            index < MAX_SERIES,
            "{:?} would be series number {}, and a comparison holds {MAX_SERIES}: \
             give fewer, or give repeats of one run the same NAME=",
            run.path,
            index + 1
        );
        let steps = &mut all[index].1.steps;
        match steps.binary_search_by_key(&run.rate(), |step| step.rate) {
            Ok(at) => steps[at].runs.push(run),
            Err(at) => steps.insert(at, Step { rate: run.rate(), runs: vec![run] }),
        }
    }
    let names: Vec<_> = all.iter().map(|(key, series)| distinct_name(&series.name, key, &all)).collect();
    let mut all: Vec<_> =
        all.into_iter().zip(names).map(|((_, rest), name)| Series { name, ..rest }).collect();
    choose_steps(&mut all, at)?;
    Ok(all)
}

fn identity(run: &Run, apart: bool) -> Conditions {
    let mut key = conditions(run);
    key.retain(|name, _| !MAY_VARY.iter().any(|varies| name.starts_with(varies)));
    if run.result.is_some() && run.rate().is_none() {
        key.insert("rate".into(), "0".into());
    }
    if apart {
        key.insert("from".into(), run.argument.to_string_lossy().into());
    }
    key
}

/// The label, and what sets this series apart from others that have it.
fn distinct_name(label: &str, key: &Conditions, all: &[(Conditions, Series)]) -> String {
    let namesakes: Vec<_> =
        all.iter().filter(|(_, series)| series.name == label).map(|(key, _)| key).collect();
    let differs = |name: &str| namesakes.iter().any(|other| other.get(name) != key.get(name));
    // Where a workload's name or an argument is enough, the settings that follow from it are left out.
    let is_enough = |name: &&str| {
        namesakes.iter().map(|other| other.get(*name)).collect::<BTreeSet<_>>().len() == namesakes.len()
    };
    let details: Vec<_> = match ["workload", "from"].into_iter().filter(|name| differs(name)).find(is_enough)
    {
        Some(name) => key.get(name).cloned().into_iter().collect(),
        None => {
            key.iter().filter(|(name, _)| differs(name)).map(|(name, is)| format!("{name}={is}")).collect()
        }
    };
    if details.is_empty() { label.into() } else { format!("{label} [{}]", details.join(", ")) }
}

/// Shows `at`, or else the highest rate that all held, or else the lowest that all ran. Series with
/// no rate in common each show their own highest that held.
fn choose_steps(all: &mut [Series], at: Option<u32>) -> Result<()> {
    let rates = all[0].steps.iter().map(|step| step.rate);
    let common: Vec<_> =
        rates.filter(|&rate| all.iter().all(|series| series.step_at(rate).is_some())).collect();
    ensure!(
        at.is_none() || common.contains(&at),
        "not every series has a run --at that rate; all of them have: {}",
        match common.iter().flatten().map(u32::to_string).collect::<Vec<_>>().join(", ") {
            list if list.is_empty() => "none".into(),
            list => list,
        }
    );
    let is_clean =
        |rate: &&Option<u32>| all.iter().filter_map(|one| one.step_at(**rate)).all(|step| step.is_held(&[]));
    let chosen = at.or(common.iter().rfind(is_clean).or(common.first()).copied().flatten());
    for series in all {
        let at_chosen = series.steps.iter().position(|step| step.rate == chosen);
        series.shown = at_chosen.or(series.steps.iter().rposition(|step| step.is_held(&[]))).unwrap_or(0);
    }
    Ok(())
}

/// Everything that was given rather than measured, under dotted names.
fn conditions(run: &Run) -> Conditions {
    let mut flat = BTreeMap::new();
    if let Some(result) = &run.result {
        let broker = json!({
            "nodes": result.broker.nodes,
            "security_protocol": result.broker.security_protocol,
            "overrides": result.broker.overrides,
            "transaction_protocol": result.transactions.map(|transactions| transactions.protocol),
        });
        flatten("", &json!(result.settings), &mut flat);
        flatten("", &json!({ "hardware": result.hardware, "broker": broker }), &mut flat);
    }
    flat
}

fn flatten(name: &str, value: &Value, flat: &mut Conditions) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
            fields.iter().for_each(|(key, value)| flatten(&format!("{prefix}{key}"), value, flat));
        }
        Value::Array(items) => {
            flat.insert(name.into(), items.iter().map(text).collect::<Vec<_>>().join(" "));
        }
        other => {
            flat.insert(name.into(), text(other));
        }
    }
}
