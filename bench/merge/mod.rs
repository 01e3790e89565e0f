//! `corelog-bench merge`: runs that loaded one cluster at the same time, as one ordinary run directory.
//!
//! `fit` says whether they belong together, and `sum` adds their counts. Latencies come from the sums of the
//! histograms, second by second of the wall clock.

mod fit;
mod sum;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::load::series::{DIGITS, Series, histogram};
use crate::report::result::{Latencies, Percentiles, RunResult};
use crate::report::{files, hlog, plain, print, table};

const MAX_RUNS: usize = 256;
/// Above the longest run, and low enough to bound the seconds of a damaged one.
const MAX_SECONDS: f64 = 2.0 * 24.0 * 3600.0;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Directories that `run` wrote, on machines whose clocks agree
    #[arg(value_name = "DIR", required = true, num_args = 2..=MAX_RUNS)]
    directories: Vec<PathBuf>,
    /// Where to write the merged run
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Its name in tables and charts [default: the name of --out]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

struct Part<'a> {
    path: &'a Path,
    result: RunResult,
}

impl<'a> Part<'a> {
    fn read(path: &'a Path) -> Result<Self> {
        let result = files::read_result(path)?;
        let seconds = result.measured_seconds;
        ensure!(
            seconds > 0.0 && seconds <= MAX_SECONDS && result.seconds.len() <= seconds.ceil() as usize,
            "cannot use {path:?}: its result has a window of {seconds} s, and figures for {} seconds",
            result.seconds.len()
        );
        Ok(Self { path, result })
    }

    /// When its window opened, in seconds after a moment that is no later.
    fn start_after(&self, origin_unix_ms: u64) -> f64 {
        (self.result.started_unix_ms - origin_unix_ms) as f64 / 1e3
    }

    fn end_after(&self, origin_unix_ms: u64) -> f64 {
        self.start_after(origin_unix_ms) + self.result.measured_seconds
    }

    /// The second of the merged window that is nearest to its first.
    fn first_second(&self, origin_unix_ms: u64) -> usize {
        self.start_after(origin_unix_ms).round() as usize
    }

    /// One of its logs, after `delay` empty seconds.
    fn series(&self, name: &str, delay: u64, expected: &Percentiles) -> Result<Series> {
        let (path, mut series) = (self.path.join(name), Series::new(DIGITS));
        (0..delay)
            .try_for_each(|second| series.push(second * SECOND_NS..(second + 1) * SECOND_NS, &histogram()))?;
        hlog::read(&path, |interval| {
            let ns = |seconds: f64| ((delay as f64 + seconds) * 1e9) as u64;
            let start = interval.start_seconds;
            series.push(ns(start)..ns(start + interval.length_seconds.max(0.0)), &interval.histogram)
        })?;
        let count = series.total().with_context(|| format!("cannot use {path:?}"))?.len();
        ensure!(
            count == expected.count,
            "cannot use {path:?}: it has {count} samples where the result says {}: it is cut short, \
             or is another run's",
            expected.count
        );
        Ok(series)
    }
}

pub(crate) fn merge(args: &Args) -> Result<()> {
    let parts = args.directories.iter().map(|path| Part::read(path)).collect::<Result<Vec<_>>>()?;
    let out = &args.out;
    files::refuse_used(out)?;
    let window = fit::window(&parts)?;
    let warnings = fit::check(&parts, &window)?;

    let add_logs = |name: &str, by_second: bool, expected: fn(&Latencies) -> Option<&Percentiles>| {
        parts.iter().try_fold(Series::new(DIGITS), |mut sum, part| {
            let Some(expected) = expected(&part.result.latency_ns) else { return Ok(sum) };
            let delay = if by_second { part.first_second(window.started_unix_ms) } else { 0 };
            sum.add(&part.series(name, delay as u64, expected)?).map(|()| sum)
        })
    };
    let ack = add_logs("ack.hlog", true, |latency| Some(&latency.ack))?;
    let e2e = add_logs("e2e.hlog", true, |latency| Some(&latency.e2e))?;
    let lag = add_logs("lag.hlog", false, |latency| Some(&latency.lag))?;
    let service = add_logs("service.hlog", false, |latency| Some(&latency.service))?;
    let commit = add_logs("commit.hlog", false, |latency| latency.commit.as_ref())?;
    let transaction = add_logs("transaction.hlog", false, |latency| latency.transaction.as_ref())?;
    let transactions = parts[0].result.transactions;
    let percentiles = |series: &Series| series.total().map(|total| Percentiles::new(&total));
    let latency_ns = Latencies {
        ack: percentiles(&ack)?,
        e2e: percentiles(&e2e)?,
        lag: percentiles(&lag)?,
        service: percentiles(&service)?,
        commit: transactions.map(|_| percentiles(&commit)).transpose()?,
        transaction: transactions.map(|_| percentiles(&transaction)).transpose()?,
    };

    let label =
        args.label.clone().unwrap_or_else(|| out.file_name().unwrap_or_default().to_string_lossy().into());
    let result = sum::result(&parts, &window, label, latency_ns);
    files::prepare(out)?;
    files::write(out, &result, [&ack, &e2e, &lag, &service], [&commit, &transaction])?;
    let warnings: String = warnings.iter().map(|text| format!("Warning: {}.\n", plain(text))).collect();
    print(&format!("{}{warnings}\n{} runs are merged in {out:?}.\n", table::of_run(&result), parts.len()))
}
