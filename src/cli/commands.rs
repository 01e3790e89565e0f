//! The list of commands, with their help. Each command's own file has the rest of its arguments.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::options::{Common, Settings};
use super::{
    acl, broker, cluster, config, consume, dev, doctor, group, log, produce, quota, topic, tune, txn, user,
};
use crate::config::settings_help;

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

#[derive(Parser)]
#[command(version, about, after_help = OVERVIEW)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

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
