//! `corelog-bench compare`: from its command line to the tables, the files and the exit status.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::chart::{self, Section};
use super::comparison::Comparison;
use super::{files, gate, input, page, print, series};

pub(crate) const EXIT_STATUS_HELP: &str = "\
    Exit status: 0 if all is well; 1 if an input cannot be used or an output written; 2 for a bad flag. \
    With --fail-above: 4 for a regression; 5 if none was found, but a run is marked, lacks a figure or had another load.";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: input::Flags,
    /// Of a sweep, the rate to show in the figures and percentile curves [default: the highest that every
    /// series held]
    #[arg(long, value_name = "RATE")]
    at: Option<u32>,
    /// Write one page with every chart and table, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The page's heading [default: the workload's name]
    #[arg(long, value_name = "TEXT", requires = "html")]
    title: Option<String>,
    /// Write the percentile curves alone
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write each chart as a file of its own
    #[arg(long, value_name = "DIR")]
    svg_dir: Option<PathBuf>,
    #[command(flatten)]
    gate: gate::Flags,
}

pub(crate) fn compare(args: &Args) -> Result<ExitCode> {
    // The two sides of a gate often have one label, as the same command made both.
    let apart = args.gate.is_on() && args.input.count() == 2;
    let runs = args.input.read()?;
    // A shell's pattern gives many inputs, and runs of both sides would be pooled as repeats.
    ensure!(
        !args.gate.is_on() || apart || args.input.are_all_named(),
        "--fail-above needs two series: give exactly two inputs, or name each, as in old=PATH old=PATH new=PATH"
    );
    let all = series::group(runs, apart, args.at)?;
    // The files show why a gate refuses its inputs, so they are written first.
    let verdict = args.gate.judge(&all);
    let (comparison, sections) = (Comparison::new(&all), chart::sections(&all));
    if let Some(path) = &args.html {
        let verdict = verdict.as_ref().ok().and_then(Option::as_ref);
        save(path, &page::render(args.title.as_deref(), &all, &comparison, &sections, verdict))?;
    }
    if let Some(path) = &args.svg {
        save(path, &chart::percentiles(&sections).context("the runs timed nothing, so there is no --svg")?)?;
    }
    if let Some(directory) = &args.svg_dir {
        save_charts(directory, &sections)?;
    }
    print(&comparison.text())?;
    let Some(verdict) = verdict? else { return Ok(ExitCode::SUCCESS) };
    print(&format!("\n{}", verdict.text()))?;
    Ok(verdict.exit_code())
}

fn save_charts(directory: &Path, sections: &[Section]) -> Result<()> {
    let mut charts = sections.iter().flat_map(|section| &section.charts);
    charts.try_for_each(|chart| save(&directory.join(format!("{}.svg", chart.id)), &chart.standalone()))
}

fn save(path: &Path, contents: &str) -> Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory).with_context(|| format!("cannot make the directory {directory:?}"))?;
    }
    files::save(path, contents.as_bytes())
}
