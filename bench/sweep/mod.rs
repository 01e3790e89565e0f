//! `corelog-bench sweep`: a run at each rate that `ladder` picks, to find the highest that `step` says is
//! held. `run --rate highest` makes the same search.
//!
//! `sweep.json` is written after each step, so it is kept however the sweep ends.

mod ladder;
mod step;

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedI64ValueParser;

use self::ladder::Ladder;
use self::step::milliseconds;
use crate::report::latency::Kind;
use crate::report::result::Mark;
use crate::report::sweep_file::{FORMAT, Goal, Step, Summary};
use crate::report::{figure, files, plain, print};
use crate::settings::{self, MAX_RATE, Misuse, Settings};
use crate::target::Target;
use crate::{interrupt, run};

pub(crate) const EXIT_STATUS_HELP: &str = "\
    Exit status: 0 if some rate was held; 1 if none was, or a step could not start; \
    2 for a bad flag or workload file; 3 for a lost, duplicated, reordered or corrupt record; \
    130 after Ctrl-C.";
/// For a workload that has no rate of its own.
const FIRST_RATE: u32 = 1000;
/// The most that a step of `--rate highest` takes for each of its phases.
const SEARCH_WARMUP_MS: u64 = 2000;
const SEARCH_DURATION_MS: u64 = 5000;
const SEARCH_CATCH_UP_MS: u64 = 1000;
const SEARCH_REFINEMENTS: u32 = 4;

#[derive(clap::Args)]
#[group(id = "sweep")]
pub(crate) struct Args {
    /// The p99 that a rate must stay within, such as 10ms [default: it only has to be kept up]
    #[arg(long, value_name = "TIME", value_parser = settings::duration)]
    p99: Option<Duration>,
    /// The latency that --p99 is of
    #[arg(long, default_value = "ack")]
    latency: Kind,
    /// The first rate, in requests a second [default: the workload's, or else 1000]
    #[arg(long, value_name = "RATE", value_parser = rate(), conflicts_with_all = ["rate", "record_rate"])]
    from: Option<u32>,
    /// The highest rate to try
    #[arg(long, value_name = "RATE", value_parser = rate(), default_value_t = MAX_RATE)]
    to: u32,
    /// What each rate is multiplied by to give the next
    #[arg(long, default_value_t = 2.0, value_parser = factor)]
    factor: f64,
    /// The rates to climb, with commas between, instead of --from, --to and --factor
    #[arg(long, value_parser = rate(), value_delimiter = ',')]
    #[arg(conflicts_with_all = ["from", "to", "factor", "rate", "record_rate"])]
    rates: Vec<u32>,
    /// How many more steps halve the gap between the last rate that held and the first that did not
    #[arg(long, value_name = "STEPS", default_value_t = 3, value_parser = clap::value_parser!(u32).range(..=20))]
    refine: u32,
    #[command(flatten)]
    run: run::Args,
}

fn rate() -> RangedI64ValueParser<u32> {
    (1..=i64::from(MAX_RATE)).into()
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&factor| factor > 1.0 && factor <= 100.0)
        .ok_or("expected above 1, and up to 100")
}

fn ladder(args: &Args, settings: &Settings) -> Result<Ladder> {
    ensure!(settings.start_at_unix_ms.is_none(), "a sweep's steps cannot share one --start-at: leave it out");
    ensure!(
        args.latency == Kind::Ack || settings.consumers > 0,
        "--latency e2e needs a consumer: raise --consumers"
    );
    if args.rates.is_empty() {
        let from = args.from.unwrap_or(settings.rate.unwrap_or(FIRST_RATE).min(args.to));
        Ladder::geometric(from, args.to, args.factor, args.refine)
    } else {
        Ladder::of_rates(&args.rates, args.refine)
    }
}

pub(crate) fn sweep(args: &Args) -> Result<ExitCode> {
    let settings = args.run.workload.settings()?;
    let ladder = ladder(args, &settings).with_context(|| Misuse("cannot sweep".into()))?;
    let goal = Goal { latency: args.latency, p99_ns: args.p99.map(|p99| p99.as_nanos() as u64) };
    let (out, label) = args.run.out_and_label();

    interrupt::watch()?;
    let target = Target::open(&args.run.target)?;
    let mut sweep = Sweep { ladder, goal, steps: Vec::new(), out: &out, label: &label };
    let outcome = sweep.climb(&target, &settings);
    if !sweep.steps.is_empty() {
        print(&format!("\n{}Results are in {out:?}.\n", sweep.conclusion()))?;
    }
    if sweep.has_bad_records() {
        return Ok(run::INTEGRITY_STATUS.into());
    }
    outcome.map(|()| if sweep.ladder.highest_held.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The highest rate that producers and consumers keep up over short runs, which go under `out`; `None` if one had
/// bad records.
pub(crate) fn highest_rate(
    target: &Target,
    settings: &Settings,
    out: &Path,
    label: &str,
) -> Result<Option<u32>> {
    let short = Settings {
        warmup_ms: settings.warmup_ms.min(SEARCH_WARMUP_MS),
        duration_ms: settings.duration_ms.min(SEARCH_DURATION_MS),
        catch_up_ms: settings.catch_up_ms.min(SEARCH_CATCH_UP_MS),
        ..settings.clone()
    };
    let ladder = Ladder::geometric(FIRST_RATE, MAX_RATE, 2.0, SEARCH_REFINEMENTS)?;
    let goal = Goal { latency: Kind::Ack, p99_ns: None };
    let mut sweep = Sweep { ladder, goal, steps: Vec::new(), out, label };
    sweep.climb(target, &short)?;
    print(&format!("\n{}\n", sweep.conclusion()))?;
    if sweep.has_bad_records() {
        return Ok(None);
    }
    ensure!(
        sweep.ladder.highest_held.is_some(),
        "the search found no rate to measure at: see its runs in {out:?}"
    );
    Ok(sweep.ladder.highest_held)
}

struct Sweep<'a> {
    ladder: Ladder,
    goal: Goal,
    steps: Vec<Step>,
    out: &'a Path,
    label: &'a str,
}

impl Sweep<'_> {
    fn climb(&mut self, target: &Target, settings: &Settings) -> Result<()> {
        files::refuse_used(self.out)?;
        while let Some(rate) = self.ladder.next_rate().filter(|_| !self.has_bad_records()) {
            let directory = self.out.join(step::directory(rate));
            let result = target
                .measure(&Settings { rate: Some(rate), ..settings.clone() }, &directory, self.label)
                // Only a directory that is still empty goes.
                .inspect_err(|_| drop(fs::remove_dir(&directory)))
                .with_context(|| format!("at {rate} requests a second"))?;
            let step = Step::judge(rate, &result, self.goal);
            print(&step.line())?;
            if let Some(failure) = &result.errors.failure {
                print(&format!("{:11}{}\n", "", plain(failure)))?;
            }
            if !step.marks.contains(&Mark::Interrupted) {
                self.ladder.record(rate, step.held);
            }
            self.steps.push(step);
            self.save(settings)?;
            interrupt::check()?;
        }
        Ok(())
    }

    fn has_bad_records(&self) -> bool {
        self.steps.iter().any(|step| step.marks.contains(&Mark::BadRecords))
    }

    fn step_at(&self, rate: Option<u32>) -> Option<&Step> {
        self.steps.iter().find(|step| Some(step.rate) == rate)
    }

    fn is_complete(&self) -> bool {
        self.ladder.next_rate().is_none() && !self.has_bad_records()
    }

    /// Whether the generator may be what ended the climb.
    fn is_generator_bound(&self) -> bool {
        let around = [self.ladder.highest_held, self.ladder.lowest_failed].map(|rate| self.step_at(rate));
        around.into_iter().flatten().any(|step| step.marks.contains(&Mark::GeneratorSaturated))
    }

    fn save(&self, settings: &Settings) -> Result<()> {
        let summary = Summary {
            format: FORMAT,
            label: self.label.into(),
            workload: settings.workload.clone(),
            goal: self.goal,
            complete: self.is_complete(),
            highest_held_rate: self.ladder.highest_held,
            lowest_failed_rate: self.ladder.lowest_failed,
            generator_saturated: self.is_generator_bound(),
            steps: self.steps.clone(),
        };
        summary.save(self.out)
    }

    fn conclusion(&self) -> String {
        let within = self.goal.p99_ns.map(|ns| format!(" a p99 of {}", milliseconds(ns))).unwrap_or_default();
        let mut lines = vec![match self.step_at(self.ladder.highest_held) {
            Some(best) => format!(
                "The highest rate that held{within} is {} requests a second: {} records and {} MB a second.",
                best.rate,
                figure(best.records_per_second),
                figure(best.megabytes_per_second)
            ),
            None => format!("No rate held{within}."),
        }];
        lines.push(match self.step_at(self.ladder.lowest_failed) {
            _ if self.has_bad_records() => {
                "The sweep stopped at lost, duplicated, reordered or corrupt records.".into()
            }
            _ if !self.is_complete() => "The sweep did not finish, so the limit may be higher.".into(),
            Some(step) => format!("The lowest that did not is {}: {}.", step.rate, step.failures.join(", ")),
            None => "That is the top of the ladder, so the limit may be higher.".into(),
        });
        if self.is_generator_bound() {
            lines.push(
                "Warning: the generator was saturated there, so the limit may be its own and not the broker's: \
                 raise --threads, or give it more cores."
                    .into(),
            );
        }
        lines.join("\n") + "\n"
    }
}
