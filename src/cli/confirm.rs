//! Asks before a change to the cluster.

use std::io::{BufRead, IsTerminal, Read, Write, stderr, stdin};

use anyhow::{Context, Result, bail};
use clap::Args;

use super::options::Common;
use super::{Usage, output};

const MAX_ANSWER_BYTES: u64 = 100;

#[derive(Args)]
pub(super) struct Confirm {
    /// Go ahead without asking
    #[arg(short, long)]
    pub(super) yes: bool,
    /// Show the plan, and change nothing
    #[arg(long, conflicts_with = "yes")]
    pub(super) dry_run: bool,
}

impl Confirm {
    /// Shows a plan, and says whether to carry it out. A refusal is an error.
    pub(super) fn approves(&self, plan: &str, common: &Common) -> Result<bool> {
        show(plan, common)?;
        if self.yes || self.dry_run {
            return Ok(self.yes);
        }
        if !stdin().is_terminal() {
            bail!(Usage(
                "nothing was changed, as there is no terminal to confirm on: add --yes, or --dry-run"
            ));
        }
        if common.json {
            plan.lines().for_each(output::note);
        }
        let _ = write!(stderr(), "Go ahead? [y/N] ");
        let mut answer = String::new();
        stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut answer).context("cannot read the answer")?;
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            bail!("nothing was changed, as the answer was not yes");
        }
        Ok(true)
    }
}

/// Prints text that comes before a command's result. JSON has only the result.
pub(super) fn show(text: &str, common: &Common) -> Result<()> {
    if common.json { Ok(()) } else { output::print(text) }
}
