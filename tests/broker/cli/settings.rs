//! `corelog config`, and the settings of `corelog topic alter`.

use super::Cli;
use crate::common::wait_until;

on_both_brokers![a_topics_settings_change_together_or_not_at_all, a_brokers_setting_beats_the_clusters];

/// Kafka's brokers show a change some time after they have confirmed it.
#[track_caller]
fn await_table(cli: &Cli, arguments: &str, rows: &[&str]) {
    wait_until(&format!("{arguments} to give {rows:?}"), || {
        let table = cli.text(arguments);
        table
            .lines()
            .skip(1)
            .map(|row| Vec::from_iter(row.split_whitespace()).join(" "))
            .eq(rows.iter().copied())
    });
}

fn a_topics_settings_change_together_or_not_at_all(cli: &Cli) {
    let get = "config get --topic tuned retention.ms cleanup.policy";
    cli.text("topic create tuned");
    cli.text("config set --topic tuned retention.ms=5000 cleanup.policy=compact,delete");
    await_table(cli, get, &["retention.ms topic 5000", "cleanup.policy topic compact,delete"]);

    cli.fails("config set --topic tuned retention.ms=1 segment.ms=never", 1, "segment.ms");
    cli.fails("topic alter tuned --partitions 4 --config retention.ms=soon", 1, "retention.ms");
    cli.fails("topic alter tuned --partitions 1 --config retention.ms=1", 1, "INVALID_PARTITIONS");
    cli.fails("config unset --topic tuned retention.msec", 3, "did you mean retention.ms?");
    cli.fails("config set --topic untuned retention.ms=1", 3, "there is no topic");
    assert_eq!(
        cli.text("config unset --topic tuned cleanup.policy"),
        "Unset cleanup.policy for topic \"tuned\".\n"
    );
    await_table(cli, get, &["retention.ms topic 5000", "cleanup.policy default delete"]);

    assert_eq!(
        cli.json("topic alter tuned --delete-config retention.ms --config segment.ms=60000")["partitions"],
        1
    );
    await_table(
        cli,
        "config get --topic tuned segment.ms retention.ms",
        &["segment.ms topic 60000", "retention.ms default 604800000"],
    );
    assert!(!cli.text("config get --topic tuned").contains("cleanup.policy"));
    assert!(cli.text("config get --topic tuned --all").contains("cleanup.policy"));
}

fn a_brokers_setting_beats_the_clusters(cli: &Cli) {
    let get = "config get --broker 1 log.roll.ms";
    cli.text("config set --cluster log.roll.ms=70000000");
    cli.text("config set --broker 1 log.roll.ms=80000000");
    await_table(cli, get, &["log.roll.ms broker 80000000"]);
    await_table(cli, "config get --cluster log.roll.ms", &["log.roll.ms cluster 70000000"]);
    cli.text("config unset --broker 1 log.roll.ms");
    await_table(cli, get, &["log.roll.ms cluster 70000000"]);
    cli.fails("config set --broker 1 node.id=2", 1, "node.id");
    cli.fails("config get --broker 7", 3, "those that are up are [1]");
}
