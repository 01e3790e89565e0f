//! `--fail-above`: judges every series against the first. It passes only what it has compared and found sound.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::figures::Figure;
use super::latency::Kind;
use super::result::Mark;
use super::series::{self, Series, Step};
use super::{count, figure, plain};

const REGRESSION_STATUS: u8 = 4;
const DOUBT_STATUS: u8 = 5;
/// So that a change of exactly the limit passes, however it is rounded.
const ROUNDING_PERCENT: f64 = 1e-9;

#[derive(clap::Args)]
#[group(id = "gate")]
#[command(next_help_heading = "Gate")]
pub(super) struct Flags {
    /// Fail if a figure is worse than the first series' by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// The figures that count, such as ack-p99.9,memory [default: p50 and p99 at a fixed rate, else throughput;
    /// cpu and drain where they were measured]
    #[arg(long, value_name = "FIGURE", value_delimiter = ',', value_parser = figure_named, requires = "fail_above")]
    fail_on: Vec<Figure>,
    /// Marks that do not fail the gate, as result.json spells them, such as generator_saturated
    #[arg(long, value_name = "MARK", value_delimiter = ',', value_parser = mark_named, requires = "fail_above")]
    allow_marks: Vec<Mark>,
}

#[derive(Default)]
pub(super) struct Verdict {
    limit_percent: f64,
    compared: usize,
    regressions: Vec<String>,
    /// Why the figures cannot show that there was no regression.
    doubts: Vec<String>,
}

impl Flags {
    pub(super) fn is_on(&self) -> bool {
        self.fail_above.is_some()
    }

    pub(super) fn judge(&self, all: &[Series]) -> Result<Option<Verdict>> {
        let Some(limit_percent) = self.fail_above else { return Ok(None) };
        ensure!(
            all.len() > 1,
            "--fail-above needs two series, and these runs are all of {:?}: name the sides, as in old=PATH new=PATH",
            all[0].name
        );
        let mut verdict = Verdict { limit_percent, ..Verdict::default() };
        let held = self.held(&all[0]);
        if held.is_empty() {
            verdict.doubts.push(format!("the baseline, {}, is marked: {}", all[0].name, all[0].marks()));
        }
        for series in &all[1..] {
            let [expected, own] = [&all[0], series].map(workload);
            ensure!(
                own.is_none() || expected.is_none() || own == expected,
                "{:?} and {:?} ran different workloads: gate one workload at a time",
                all[0].name,
                series.name
            );
            self.judge_series(series, &held, all, &mut verdict);
        }
        Ok(Some(verdict))
    }

    fn is_sound(&self, step: &Step) -> bool {
        let is_allowed = |mark: &Mark| self.allow_marks.iter().any(|allowed| allowed.name() == mark.name());
        step.runs.iter().flat_map(|run| run.marks()).all(is_allowed)
    }

    fn held<'a>(&self, series: &'a Series) -> Vec<&'a Step> {
        series.steps.iter().filter(|step| self.is_sound(step)).collect()
    }

    fn judge_series(&self, series: &Series, held: &[&Step], all: &[Series], verdict: &mut Verdict) {
        let mut paired = Vec::new();
        for &baseline in held {
            let is_bare = |step: &Step| step.runs[0].result.is_none();
            let counterpart = match (is_bare(baseline), is_bare(series.shown())) {
                (false, false) => series.step_at(baseline.rate),
                (false, true) if baseline.rate != all[0].shown().rate => None,
                _ => Some(series.shown()),
            };
            let Some(step) = counterpart else { continue };
            paired.push(step.rate);
            let subject = match step.rate.filter(|_| series::has_rates(all)) {
                Some(rate) => format!("{} at {}/s", series.name, count(rate)),
                None => series.name.clone(),
            };
            if !self.is_sound(step) {
                verdict.doubts.push(format!("{subject} is marked: {}", step.marks()));
            }
            let figures = self.figures(baseline, step);
            if figures.is_empty() {
                verdict.doubts.push(format!("{subject} has no figure in common with the baseline"));
            }
            for figure in figures {
                let [before, after] = [baseline, step].map(|side| Some(figure.over(side)?.median));
                let name = figure.name_and_unit(all);
                match before.zip(after) {
                    Some(values) => verdict.compare(&subject, &name, values, figure.higher_is_better()),
                    None => verdict.doubts.push(format!("{subject}: only one side, or neither, has {name}")),
                }
            }
        }
        if paired.is_empty() && !held.is_empty() {
            verdict.doubts.push(format!("{} has no run at a rate that the baseline held", series.name));
        }
        // A sweep may miss a rate that the baseline never held, but it may not break at one.
        for step in series.steps.iter().filter(|step| !paired.contains(&step.rate) && self.is_broken(step)) {
            verdict.doubts.push(format!("{} is marked: {}", series.name, step.marks()));
        }
        if all[0].steps.len() > 1 && series.runs().any(|run| run.result.is_some()) {
            let highest = |steps: &[&Step]| f64::from(steps.last().and_then(|step| step.rate).unwrap_or(0));
            let rates = (highest(held), highest(&self.held(series)));
            verdict.compare(&series.name, "Highest rate without a mark", rates, true);
        }
    }

    fn is_broken(&self, step: &Step) -> bool {
        let breaks = |mark: &Mark| {
            matches!(mark, Mark::Failed | Mark::BadRecords | Mark::RefusedBatches | Mark::Interrupted)
        };
        !self.is_sound(step) && step.runs.iter().flat_map(|run| run.marks()).any(breaks)
    }

    /// Without a rate, latency mostly shows how much is in flight; with one, throughput is the rate.
    fn figures(&self, baseline: &Step, step: &Step) -> Vec<Figure> {
        if !self.fail_on.is_empty() {
            return self.fail_on.clone();
        }
        let has_bare = baseline.runs.iter().chain(&step.runs).any(|run| run.result.is_none());
        let mut figures = match baseline.rate.is_some() || has_bare {
            true => Kind::BOTH.into_iter().flat_map(|kind| [Figure::p50(kind), Figure::p99(kind)]).collect(),
            false => vec![Figure::THROUGHPUT],
        };
        figures.extend([Figure::CPU, Figure::DRAIN]);
        figures
            .retain(|figure| figure.over(baseline).is_some() && (!has_bare || figure.over(step).is_some()));
        figures
    }
}

fn workload(series: &Series) -> Option<String> {
    series.conditions().remove("workload")
}

impl Verdict {
    fn compare(&mut self, subject: &str, name: &str, (before, after): (f64, f64), higher_is_better: bool) {
        self.compared += 1;
        let loss = if higher_is_better { before - after } else { after - before };
        if loss * 100.0 > (self.limit_percent + ROUNDING_PERCENT) * before {
            let change =
                if before > 0.0 { format!("{:.1}% worse", loss * 100.0 / before) } else { "worse".into() };
            self.regressions.push(format!(
                "{subject}: {name}: {} to {}, {change}",
                figure(before),
                figure(after)
            ));
        }
    }

    pub(super) fn has_passed(&self) -> bool {
        self.regressions.is_empty() && self.doubts.is_empty()
    }

    pub(super) fn exit_code(&self) -> ExitCode {
        match (self.regressions.is_empty(), self.doubts.is_empty()) {
            (false, _) => REGRESSION_STATUS.into(),
            (true, false) => DOUBT_STATUS.into(),
            (true, true) => ExitCode::SUCCESS,
        }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let Self { limit_percent, compared, regressions, doubts } = self;
        if self.has_passed() {
            return vec![format!(
                "Passed: of {compared} figures, none is worse by more than {limit_percent}%."
            )];
        }
        let regressions =
            regressions.iter().map(|text| format!("Regression: {text} (the limit is {limit_percent}%)."));
        regressions.chain(doubts.iter().map(|text| format!("Cannot pass: {text}."))).collect()
    }

    pub(super) fn text(&self) -> String {
        self.lines().iter().map(|line| plain(line) + "\n").collect()
    }
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    let valid = number.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    valid.ok_or_else(|| "expected a percentage of 0 or more, such as 10 or 2.5".into())
}

fn figure_named(text: &str) -> Result<Figure, String> {
    let ids = || Figure::all().filter_map(Figure::id).collect::<Vec<_>>().join(", ");
    let found = Figure::all().find(|figure| figure.id().is_some_and(|id| id == text.trim()));
    found.ok_or_else(|| format!("expected some of {}", ids()))
}

fn mark_named(text: &str) -> Result<Mark, String> {
    serde_json::from_value(text.trim().replace('-', "_").into()).map_err(|error| error.to_string())
}
