//! The command line. Results go to standard output, and the log and errors to standard error.

mod logging;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};

use crate::config::{self, BrokerConfig};
use crate::node;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker until SIGTERM or SIGINT
    ///
    /// With no arguments it serves 127.0.0.1:9092 from ./data, with a shard for each CPU that it may use.
    /// The environment variable CORELOG_LOG sets the log level.
    #[command(after_long_help = config::settings_help())]
    Serve {
        /// Settings in Java properties syntax, such as Kafka's own server.properties
        #[arg(value_name = "FILE.properties")]
        file: Option<PathBuf>,
        /// A setting that beats the file's. May be repeated
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
}

/// Runs the `corelog` command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve { file, overrides } => serve(file.as_deref(), &overrides),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Not through the log, which may be off. If standard error is closed, the status still tells.
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}

fn serve(file: Option<&Path>, overrides: &[String]) -> Result<()> {
    logging::start()?;
    if let Some(setting) =
        file.filter(|file| !file.exists()).and_then(Path::to_str).filter(|text| text.contains('='))
    {
        bail!("there is no file {setting:?}: if it is a setting, put --override before it");
    }
    let (config, warnings) = BrokerConfig::load(file, overrides)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    tracing::info!("corelog {} starts with {}", env!("CARGO_PKG_VERSION"), config.summary());
    node::serve(config)
}
