//! `corelog-bench`: a load generator for any broker that speaks the Kafka protocol.
//!
//! `run` reads `settings`, makes a topic through `cluster`, drives it in `load` with the messages of `wire`,
//! and hands the measurements to `report`, which also holds `compare`. `sweep` makes a run at each of
//! several rates, and `merge` adds up runs of several machines. See docs/load-generator.md.

mod cluster;
mod disk;
#[path = "../src/types/duration.rs"]
mod duration;
mod host;
mod interrupt;
mod load;
mod merge;
mod own_broker;
mod report;
mod run;
#[allow(dead_code, unused_imports, reason = "the broker uses the rest")]
#[path = "../src/secure/mod.rs"]
mod secure;
mod settings;
mod sweep;
mod target;
mod wire;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use crate::settings::Misuse;

/// A load generator for corelog, Apache Kafka and Redpanda.
#[derive(Parser)]
#[command(name = "corelog-bench", version)]
enum Command {
    /// Put a broker under load, check every record, and record latency histograms
    #[command(after_help = run::EXIT_STATUS_HELP)]
    Run(Box<run::Args>),
    /// Run at rising rates, and find the highest that holds a p99
    #[command(after_help = sweep::EXIT_STATUS_HELP)]
    Sweep(Box<sweep::Args>),
    /// Add up the runs of several machines that loaded one cluster together
    Merge(merge::Args),
    /// Print the settings that a workload and flags come to, and run nothing
    Check(Box<settings::Flags>),
    /// List the built-in workloads, or print one's file
    Workloads(settings::built_in::Args),
    /// Show runs side by side, as tables, charts and a page, and fail on a regression
    #[command(after_help = report::compare::EXIT_STATUS_HELP)]
    Compare(Box<report::compare::Args>),
    /// Print the script that lets a shell complete these commands
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Man {
        /// Where to write them. It is made if it is missing
        directory: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => run::run(&args),
        Command::Sweep(args) => sweep::sweep(&args),
        Command::Merge(args) => merge::merge(&args).map(|()| ExitCode::SUCCESS),
        Command::Check(flags) => flags.print().map(|()| ExitCode::SUCCESS),
        Command::Workloads(args) => settings::built_in::list(&args).map(|()| ExitCode::SUCCESS),
        Command::Compare(args) => report::compare::compare(&args),
        Command::Completions { shell } => completions(shell).map(|()| ExitCode::SUCCESS),
        Command::Man { directory } => man_pages(&directory).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| match interrupt::exit_code() {
        Some(code) => {
            report::note("corelog-bench: interrupted");
            code
        }
        None => {
            report::note(&format!("corelog-bench: {error:#}"));
            if error.is::<Misuse>() { Misuse::STATUS.into() } else { ExitCode::FAILURE }
        }
    })
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "corelog-bench", &mut script);
    report::print(&String::from_utf8(script)?)
}

fn man_pages(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Command::command(), directory))
        .with_context(|| format!("cannot write the manual pages to {directory:?}"))
}
