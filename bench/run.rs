//! `corelog-bench run`: from the command line to one measurement, its table and its exit status.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;

use crate::load::ledger::Integrity;
use crate::report::result::RunResult;
use crate::report::{self, files, table};
use crate::target::{self, Target};
use crate::{interrupt, settings, sweep};

pub(crate) const EXIT_STATUS_HELP: &str = "\
    Exit status: 0 if every record was acknowledged and read once, in order; \
    1 if the run failed or the broker refused a batch; 2 for a bad flag or workload file; \
    3 for a lost, duplicated, reordered or corrupt record, or an aborted one that was read; 130 after Ctrl-C.";
pub(crate) const INTEGRITY_STATUS: u8 = 3;

#[derive(clap::Args)]
#[group(id = "run")]
pub(crate) struct Args {
    /// Where to write the results [default: runs/ and the time]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The name in tables and charts [default: the name of --out]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    #[command(flatten)]
    pub(crate) workload: settings::Flags,
    #[command(flatten)]
    pub(crate) target: target::Flags,
}

impl Args {
    pub(crate) fn out_and_label(&self) -> (PathBuf, String) {
        let out = self.out.clone().unwrap_or_else(default_out);
        let name = || out.file_name().unwrap_or_default().to_string_lossy().into();
        let label = self.label.clone().unwrap_or_else(name);
        (out, label)
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let mut settings = args.workload.settings()?;
    let (out, label) = args.out_and_label();
    files::refuse_used(&out)?;
    interrupt::watch()?;
    let target = Target::open(&args.target)?;
    if settings.finds_rate {
        let Some(rate) = sweep::highest_rate(&target, &settings, &out.join("search"), &label)? else {
            return Ok(INTEGRITY_STATUS.into());
        };
        settings.rate = Some(rate);
    }
    let result = target.measure(&settings, &out, &label)?;
    report::print(&format!("{}\nResults are in {out:?}.\n", table::of_run(&result)))?;
    Ok(exit_status(&result))
}

fn exit_status(result: &RunResult) -> ExitCode {
    if result.errors.integrity != Integrity::default() {
        INTEGRITY_STATUS.into()
    } else if result.errors.failure.is_some() || !result.errors.refused_batches.is_empty() {
        ExitCode::FAILURE
    } else {
        interrupt::exit_code().unwrap_or(ExitCode::SUCCESS)
    }
}

fn default_out() -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    PathBuf::from("runs").join(now.replace(':', ""))
}
