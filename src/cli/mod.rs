//! The command line. Results go to standard output, and the log and errors to standard error.

/// The end of a command's help.
macro_rules! examples {
    ($($arguments:literal),+ $(,)?) => { concat!("Examples:", $("\n  corelog ", $arguments),+) };
}

mod acl;
mod broker;
mod cluster;
mod commands;
mod config;
mod confirm;
mod consume;
mod dev;
mod doctor;
mod group;
mod log;
mod logging;
mod moves;
mod options;
mod output;
mod password;
mod produce;
mod quota;
mod record_json;
mod topic;
mod tune;
mod txn;
mod user;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use commands::{Arguments, Command};
use options::Settings;

use crate::admin::{self, time};
use crate::{client, node};

const FAILED: u8 = 1;
/// The status that clap gives, too.
const BAD_USAGE: u8 = 2;
const NOT_FOUND: u8 = 3;
const UNAVAILABLE: u8 = 4;
const UNHEALTHY: u8 = 5;

/// Arguments that parse but do not go together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(&'static str);

/// Runs the `corelog` command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve { settings, parent } => {
            parent.map_or(Ok(()), dev::die_with).and_then(|()| serve(&settings))
        }
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Tune(arguments) => tune::run(&arguments),
        Command::Dev(arguments) => dev::run(&arguments),
        Command::Topic { command, common } => topic::run(command, &common),
        Command::Produce { arguments, common } => produce::run(&arguments, &common),
        Command::Consume { arguments, common } => consume::run(&arguments, &common),
        Command::Group { command, common } => group::run(command, &common),
        Command::Txn { command, common } => txn::run(command, &common),
        Command::Config { command, common } => config::run(command, &common),
        Command::User { command, common } => user::run(command, &common),
        Command::Acl { command, common } => acl::run(command, &common),
        Command::Quota { command, common } => quota::run(command, &common),
        Command::Cluster { command, common } => cluster::run(command, &common),
        Command::Broker { command, common } => broker::run(command, &common),
        Command::Log { command } => log::run(command),
        Command::Completions { shell } => completions(shell),
        Command::Man { directory } => man_pages(&directory),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Not through the log, which may be off.
    format!("error: {error:#}").lines().for_each(output::note);
    ExitCode::from(exit_status(&error))
}

fn exit_status(error: &anyhow::Error) -> u8 {
    use client::Error::{Closed, Missing, Silent, TimedOut, Unreachable};
    match error.downcast_ref().or_else(|| error.downcast_ref().and_then(admin::Error::client)) {
        Some(Missing(_)) => NOT_FOUND,
        Some(Unreachable { .. } | Silent { .. } | Closed { .. } | TimedOut { .. }) => UNAVAILABLE,
        _ if error.is::<Usage>() => BAD_USAGE,
        _ if error.is::<cluster::Unhealthy>() || error.is::<doctor::Unfit>() => UNHEALTHY,
        _ if error.is::<log::Damaged>() => UNHEALTHY,
        _ => FAILED,
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "corelog", &mut script);
    output::print(script)
}

fn man_pages(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), directory))
        .with_context(|| format!("cannot write the manual pages to {directory:?}"))
}

fn serve(settings: &Settings) -> Result<()> {
    let (config, warnings) = settings.load()?;
    logging::start(config.logs_json)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    tracing::info!("corelog {} starts with {}", env!("CARGO_PKG_VERSION"), config.summary());
    node::serve(config)
}
