//! `--fail-above`: judges every series against the first. It passes only what it has compared and found
//! sound.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::figures::Figure;
use super::input::Run;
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
    /// The figures that count, such as ack-p99.9,memory [default: p50 and p99 at a fixed rate, else
    /// throughput; cpu and drain where they were measured]
    #[arg(long, value_name = "FIGURE", value_delimiter = ',', value_parser = figure_named)]
    #[arg(requires = "fail_above")]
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
            "--fail-above needs two series, and these runs are all of {:?}: \
             name the sides, as in old=PATH new=PATH",
            all[0].name
        );
        each_input_is_one_series(all)?;
        let mut verdict = Verdict { limit_percent, ..Verdict::default() };
        all.iter().for_each(|series| self.doubt_marks(series, all, &mut verdict));
        if series::goals(all).len() > 1 {
            verdict.doubts.push("the sweeps were not for the same --p99".into());
        }
        let runs = || all.iter().flat_map(Series::runs);
        if let Some(run) = runs().find(|run| run.unit_is_assumed)
            && runs().any(|run| !run.unit_is_assumed)
        {
            verdict.doubts.push(format!("the unit of {:?} is a guess: give it with --unit", run.path));
        }
        for series in &all[1..] {
            let [expected, own] = [&all[0], series].map(workload);
            ensure!(
                own.is_none() || expected.is_none() || own == expected,
                "{:?} and {:?} ran different workloads: gate one workload at a time",
                all[0].name,
                series.name
            );
            if let Some(differences) = series.shape_against(&all[0], &[]) {
                verdict.doubts.push(format!(
                    "{} and {} ran loads of different shapes: {differences}",
                    all[0].name, series.name
                ));
            }
            self.judge_series(series, all, &mut verdict);
        }
        Ok(Some(verdict))
    }

    /// A sweep climbs until it is too much for the broker, so the marks of overload are expected where it did
    /// not hold. They still count at a rate that the baseline held.
    fn doubt_marks(&self, series: &Series, all: &[Series], verdict: &mut Verdict) {
        const OVERLOAD: [Mark; 3] = [Mark::MissedRate, Mark::ConsumerBehind, Mark::GeneratorSaturated];
        for step in &series.steps {
            let is_compared =
                all[0].step_at(step.rate).is_some_and(|baseline| baseline.is_held(&self.allow_marks));
            let may_overload = series.steps.len() > 1 && !is_compared && !step.is_held(&self.allow_marks);
            let is_excused =
                |mark| self.allow_marks.contains(mark) || may_overload && OVERLOAD.contains(mark);
            if !step.runs.iter().flat_map(Run::marks).all(is_excused) {
                verdict.doubts.push(format!("{} is marked: {}", subject(series, step), step.marks()));
            }
        }
        if series.is_unfinished() {
            verdict.doubts.push(format!("the sweep of {} did not finish", series.name));
        }
    }

    fn judge_series(&self, series: &Series, all: &[Series], verdict: &mut Verdict) {
        let (baseline, compared_before) = (&all[0], verdict.compared);
        let has_bare = baseline.runs().chain(series.runs()).any(|run| run.result.is_none());
        let is_sweep = baseline.steps.len() > 1 && !has_bare;
        let pairs: Vec<_> = if has_bare {
            vec![(baseline.shown(), series.shown())]
        } else {
            let steps = baseline.steps.iter().filter(|step| !is_sweep || step.is_held(&self.allow_marks));
            steps.filter_map(|step| Some((step, series.step_at(step.rate)?))).collect()
        };
        for (before, after) in pairs {
            let subject = subject(series, after);
            for figure in self.figures(before, after) {
                let name = figure.name_and_unit(all);
                match figure.over(before).zip(figure.over(after)) {
                    Some((before, after)) => {
                        verdict.compare(
                            &subject,
                            &name,
                            (before.median, after.median),
                            figure.higher_is_better(),
                        );
                    }
                    None => verdict.doubts.push(format!("{subject}: only one side, or neither, has {name}")),
                }
            }
        }
        if verdict.compared == compared_before {
            verdict.doubts.push(format!(
                "{} has no figure in common with the baseline at a rate that it held",
                series.name
            ));
        }
        if is_sweep {
            let rates = [baseline, series]
                .map(|side| f64::from(side.highest_held_rate(&self.allow_marks).unwrap_or(0)));
            verdict.compare(&series.name, "Highest rate held", rates.into(), true);
        }
    }

    /// Without a rate, latency mostly shows how much is in flight; with one, throughput is the rate.
    fn figures(&self, baseline: &Step, step: &Step) -> Vec<Figure> {
        if !self.fail_on.is_empty() {
            return self.fail_on.clone();
        }
        let has_bare = baseline.runs.iter().chain(&step.runs).any(|run| run.result.is_none());
        let mut figures = match baseline.rate.is_some() || has_bare {
            true => Kind::BOTH.into_iter().flat_map(|kind| [Figure::p50(kind), Figure::p99(kind)]).collect(),
            false => vec![Figure::THROUGHPUT, Figure::COMMITS],
        };
        figures.extend([Figure::CPU, Figure::DRAIN]);
        figures
            .retain(|figure| figure.over(baseline).is_some() && (!has_bare || figure.over(step).is_some()));
        figures
    }
}

/// Otherwise one part of a side would be judged against another part of it.
fn each_input_is_one_series(all: &[Series]) -> Result<()> {
    let mut first_series = BTreeMap::new();
    for (index, series) in all.iter().enumerate() {
        for run in series.runs() {
            let first = *first_series.entry(run.input).or_insert(index);
            ensure!(
                first == index,
                "--fail-above needs one series from each input, but {:?} has {:?} and {:?}: give NAME=PATH if \
                 they are repeats, choose a log's --tag, or gate each on its own",
                run.argument,
                all[first].name,
                series.name
            );
        }
    }
    Ok(())
}

fn subject(series: &Series, step: &Step) -> String {
    match step.rate.filter(|_| series.steps.len() > 1) {
        Some(rate) => format!("{} at {}/s", series.name, count(rate)),
        None => series.name.clone(),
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
