//! `corelog tune`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::output::{self, Table, counted, or_dash};
use crate::host::Tree;
use crate::host::tune::{self, Outcome, Profile, Report, Step};

const FORMAT_VERSION: u32 = 1;

#[derive(Args)]
pub(super) struct Arguments {
    /// What to tune for
    #[arg(long, value_enum, default_value = "throughput")]
    profile: Profile,
    /// Save the old values, and make the changes. They last until a reboot
    #[arg(long)]
    apply: bool,
    /// Put the saved values back
    #[arg(long, conflicts_with_all = ["apply", "profile"])]
    revert: bool,
    /// Work on a copy of /proc and /sys in this directory, and not on the machine
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let tree = Tree::new(arguments.root.as_deref())?;
    let (action, report) = match arguments {
        Arguments { revert: true, .. } => ("revert", tune::revert(&tree)?),
        Arguments { apply: true, .. } => ("apply", tune::apply(&tree, arguments.profile)?),
        _ => ("plan", tune::plan(&tree, arguments.profile)?),
    };
    output::print(match arguments.json {
        true => output::json_line(&json!({
            "format_version": FORMAT_VERSION,
            "action": action,
            "profile": (!arguments.revert).then_some(arguments.profile),
            "discarded_stale": report.discarded_stale,
            "settings": report.steps,
        })),
        false => table(&report.steps) + &summary(arguments, &report),
    })?;
    let failed = count(&report, Outcome::Failed);
    let what_next = match action {
        "revert" => "could not be put back: remove the cause, and revert again",
        "apply" => "could not be changed: remove the cause and apply again, or undo the rest with --revert",
        _ => "could not be read",
    };
    ensure!(failed == 0, "{} {what_next}", counted(failed, "setting"));
    Ok(())
}

fn count(report: &Report, outcome: Outcome) -> usize {
    report.steps.iter().filter(|step| step.outcome == outcome).count()
}

fn table(steps: &[Step]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let mut table = Table::new(&["SETTING", "FROM", "TO", "OUTCOME"]);
    for Step { path, from, to, outcome, reason } in steps {
        let outcome = match outcome {
            Outcome::WouldChange => "would change",
            Outcome::Changed => "changed",
            Outcome::Kept => "kept",
            Outcome::Skipped => "skipped",
            Outcome::Failed => "FAILED",
        };
        let outcome = reason.as_ref().map_or(outcome.into(), |reason| format!("{outcome}: {reason}"));
        table.row(&[path, &or_dash(from.as_ref()).replace('\t', " "), &to.replace('\t', " "), &outcome]);
    }
    format!("{table}\n")
}

fn summary(arguments: &Arguments, report: &Report) -> String {
    let stale = match report.discarded_stale {
        true => {
            "The saved values were from before the last reboot, which undid those changes. They are discarded.\n"
        }
        false => "",
    };
    let (changed, planned) = (count(report, Outcome::Changed), count(report, Outcome::WouldChange));
    let line = match arguments {
        Arguments { revert: true, .. } if report.steps.is_empty() => "There is nothing to revert.".into(),
        Arguments { revert: true, .. } => {
            format!("Put back {}.{}", counted(changed, "setting"), still_saved(arguments, report))
        }
        Arguments { apply: true, .. } if changed > 0 => format!(
            "Changed {}, until a reboot or --revert. The old values are in {}.",
            counted(changed, "setting"),
            output::escape(&saved_file(arguments))
        ),
        _ if planned > 0 => format!("Nothing was changed. --apply changes {}.", counted(planned, "setting")),
        _ => "Nothing was changed.".into(),
    };
    format!("{stale}{line}\n")
}

fn still_saved(arguments: &Arguments, report: &Report) -> String {
    match count(report, Outcome::Skipped) + count(report, Outcome::Failed) {
        0 => String::new(),
        left => format!(
            " {} still holds {}, for another --revert.",
            output::escape(&saved_file(arguments)),
            counted(left, "old value")
        ),
    }
}

fn saved_file(arguments: &Arguments) -> String {
    let root = arguments.root.as_deref().unwrap_or("/".as_ref());
    root.join(tune::saved_path().trim_start_matches('/')).display().to_string()
}
