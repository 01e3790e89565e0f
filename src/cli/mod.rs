//! The command line. Results go to standard output, and the log and errors to standard error.

/// The end of a command's help.
macro_rules! examples {
    ($($arguments:literal),+ $(,)?) => { concat!("Examples:", $("\n  corelog ", $arguments),+) };
}

mod acl;
mod broker;
mod cluster;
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

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use options::{Common, Settings};

use crate::admin::{self, time};
use crate::client;
use crate::config::settings_help;
use crate::node;

const FAILED: u8 = 1;
/// The status that clap gives, too.
const BAD_USAGE: u8 = 2;
const NOT_FOUND: u8 = 3;
const UNAVAILABLE: u8 = 4;
const UNHEALTHY: u8 = 5;

const SERVE_EXAMPLES: &str =
    examples!["serve", "serve server.properties --override log.dirs=/var/lib/corelog"];
const OVERVIEW: &str = concat!(
    examples![
        "serve",
        "topic create orders --partitions 6",
        "produce orders < orders.txt",
        "consume orders --from-beginning --bootstrap-server 127.0.0.1:9092",
    ],
    "\n\nExit status:
  0  Success
  1  The broker refused, the input is bad, or something else failed
  2  The arguments are wrong
  3  The topic, partition, group, transactional id, broker, setting, user or ACL does not exist
  4  No broker answers, or --timeout ran out
  5  `cluster status --check`, `doctor` or `log` found a problem"
);

/// Arguments that parse but do not go together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(&'static str);

#[derive(Parser)]
#[command(version, about, after_help = OVERVIEW)]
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
    #[command(after_help = SERVE_EXAMPLES)]
    #[command(after_long_help = format!("{}\n\n{SERVE_EXAMPLES}", settings_help().trim_end()))]
    Serve {
        #[command(flatten)]
        settings: Settings,
        /// Die with this process, which started the broker
        #[arg(long, hide = true, value_name = "PID")]
        parent: Option<i32>,
    },
    /// Check this machine for a broker with these settings, and measure its disks
    #[command(after_help = examples![
        "doctor",
        "doctor server.properties --override log.dirs=/var/lib/corelog",
        "doctor server.properties --json --strict --measure never",
    ])]
    Doctor(doctor::Arguments),
    /// Show, apply or revert the kernel settings of a tuning profile
    #[command(after_help = examples!["tune", "tune --profile latency --apply", "tune --revert"])]
    Tune(tune::Arguments),
    /// Run a cluster on this machine until Ctrl-C, to develop against or to try failures on
    #[command(after_help = examples![
        "dev --brokers 3",
        "dev --brokers 4 --dir /tmp/cluster --port 19092 --override num.partitions=6",
    ])]
    Dev(dev::Arguments),
    /// Create, inspect, change and delete topics
    #[command(after_help = examples!["topic create orders --partitions 6", "topic describe orders"])]
    Topic {
        #[command(subcommand)]
        command: topic::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Write standard input to a topic, a record for each line
    #[command(after_help = examples![
        "produce orders < orders.txt",
        "produce prices --key-separator , --header source=import < prices.csv",
        "produce images --input-format whole --key logo < logo.png",
    ])]
    Produce {
        #[command(flatten)]
        arguments: produce::Arguments,
        #[command(flatten)]
        common: Common,
    },
    /// Print the records of topics, a line for each
    #[command(after_help = examples![
        "consume orders --from-beginning --exit-at-end",
        "consume orders --group billing --print-key --print-timestamp",
        "consume orders --partition 2 --offset 1500 --max-messages 10 --json",
        "consume orders --from-datetime 15m --isolation-level read_committed",
    ])]
    Consume {
        #[command(flatten)]
        arguments: consume::Arguments,
        #[command(flatten)]
        common: Common,
    },
    /// Inspect consumer groups and their lag, move their offsets, and delete them
    #[command(after_help = examples![
        "group describe billing",
        "group reset billing --topic orders --to-earliest",
    ])]
    Group {
        #[command(subcommand)]
        command: group::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Inspect transactions, find those that hang, and abort them
    #[command(after_help = examples!["txn list --open", "txn hanging", "txn abort billing-0"])]
    Txn {
        #[command(subcommand)]
        command: txn::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Read and change the settings of a topic, a broker or the cluster
    #[command(after_help = examples![
        "config get --broker 1",
        "config set --topic orders retention.ms=86400000",
    ])]
    Config {
        #[command(subcommand)]
        command: config::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Create, list and delete the users that log in with a password
    #[command(after_help = examples!["user create alice --command-config admin.properties", "user list"])]
    User {
        #[command(subcommand)]
        command: user::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Say who may do what
    #[command(after_help = examples!["acl add --allow alice --producer --topic orders", "acl list"])]
    Acl {
        #[command(subcommand)]
        command: acl::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Limit the rates of users and client ids
    #[command(after_help = examples!["quota set --user alice producer_byte_rate=10M", "quota list"])]
    Quota {
        #[command(subcommand)]
        command: quota::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Show the cluster's health, even it out, cancel moves, and remove voters
    #[command(after_help = examples!["cluster status", "cluster rebalance --dry-run"])]
    Cluster {
        #[command(subcommand)]
        command: cluster::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Take a broker out of the cluster
    #[command(after_help = examples!["broker drain 4", "broker remove 4"])]
    Broker {
        #[command(subcommand)]
        command: broker::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Check and print the files of a stopped broker, and give up damaged records
    #[command(after_help = examples!["log verify /var/lib/corelog", "log dump /var/lib/corelog"])]
    Log {
        #[command(subcommand)]
        command: log::Command,
    },
    /// Print the script that lets a shell complete these commands
    #[command(after_help = examples![
        "completions bash > ~/.local/share/bash-completion/completions/corelog",
        "completions zsh > ~/.zfunc/_corelog",
        "completions fish > ~/.config/fish/completions/corelog.fish",
    ])]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    #[command(after_help = examples!["man ~/.local/share/man/man1"])]
    Man {
        /// Where to write them. It is made if it is missing
        directory: PathBuf,
    },
}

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

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the lines of `text` that run corelog, up to any redirection or comment, and counts them.
    fn check_examples(text: &str) -> usize {
        let commands =
            text.lines().flat_map(|line| line.split(" | ")).map(|part| part.trim_start_matches([' ', '$']));
        let examples: Vec<&str> = commands.filter(|command| command.starts_with("corelog ")).collect();
        for example in &examples {
            let words = example.split_whitespace().take_while(|word| !["<", ">", "#"].contains(word));
            Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
        examples.len()
    }

    #[test]
    fn every_help_has_examples_that_parse() {
        Arguments::command().debug_assert();
        let mut commands = vec![Arguments::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(check_examples(&help) > 0, "{} has no examples", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn the_examples_in_the_manual_parse() {
        assert!(check_examples(include_str!("../../docs/command-line.md")) > 10);
        assert!(check_examples(include_str!("../../docs/cluster.md")) > 5);
        assert!(check_examples(include_str!("../../docs/getting-started.md")) > 5);
        assert!(check_examples(include_str!("../../docs/operating.md")) > 2);
        assert!(check_examples(include_str!("../../docs/from-kafka.md")) > 5);
    }
}
