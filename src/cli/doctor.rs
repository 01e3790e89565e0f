//! `corelog doctor`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::options::{Settings, duration};
use super::output::{self, Table, counted, escape};
use crate::config::parse_size;
use crate::host::Tree;
use crate::host::doctor::{self, Bounds, MIN_MEASURE_BYTES, Measure, Report, Status};

#[derive(Debug, thiserror::Error)]
#[error("this machine has {0}")]
pub(super) struct Unfit(String);

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// When to measure a data directory's disk
    #[arg(long, value_enum, value_name = "WHEN", default_value = "idle")]
    measure: Measure,
    /// The longest that each disk is measured for
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = duration)]
    measure_time: Duration,
    /// The most space that the measurement takes. It also keeps to a tenth of what is free
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = size)]
    measure_size: u64,
    /// Exit with status 5 for a warning, too
    #[arg(long)]
    strict: bool,
    /// Check a copy of /proc and /sys in this directory, and not the machine
    #[arg(long, value_name = "DIR", conflicts_with_all = ["measure", "measure_time", "measure_size"])]
    root: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text).and_then(|bytes| u64::try_from(bytes).ok());
    let expected = || format!("write a size of at least {}M, such as 512M or 20G", MIN_MEASURE_BYTES >> 20);
    bytes.filter(|&bytes| bytes >= MIN_MEASURE_BYTES).ok_or_else(expected)
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let (config, warnings) = arguments.settings.load()?;
    let tree = Tree::new(arguments.root.as_deref())?;
    let bounds =
        Bounds { when: arguments.measure, time: arguments.measure_time, size_bytes: arguments.measure_size };
    let report = doctor::examine(&tree, &config, &warnings, bounds);
    output::print(if arguments.json { output::json_line(&report) } else { text(&report) })?;
    match (report.count(Status::Problem), report.count(Status::Warning)) {
        (0, warnings) if warnings > 0 && arguments.strict => Err(Unfit(counted(warnings, "warning")).into()),
        (0, _) => Ok(()),
        (problems, _) => Err(Unfit(counted(problems, "problem")).into()),
    }
}

fn text(report: &Report) -> String {
    let mut table = Table::new(&["STATUS", "CHECK", "FINDING"]);
    for finding in &report.findings {
        let status = match finding.status {
            Status::Ok => "ok",
            Status::Unchecked => "unchecked",
            Status::Warning => "WARNING",
            Status::Problem => "PROBLEM",
        };
        let subject = finding.subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default();
        table.row(&[&status, &finding.check, &format!("{subject}{}", finding.detail)]);
        if let Some(remedy) = &finding.remedy {
            table.row(&[&"", &"", &format!("remedy: {remedy}")]);
        }
    }
    let mut text = format!("{table}\n");
    let abilities = report.capacity.sentences();
    if !abilities.is_empty() {
        text += "What this machine can do, at best:\n";
        text.extend(abilities.iter().map(|sentence| format!("  {}\n", escape(sentence))));
        text += "\n";
    }
    let [problems, warnings, unchecked] =
        [Status::Problem, Status::Warning, Status::Unchecked].map(|status| report.count(status));
    text + &format!(
        "{}, {}, {unchecked} unchecked.\n",
        counted(problems, "problem"),
        counted(warnings, "warning")
    )
}
