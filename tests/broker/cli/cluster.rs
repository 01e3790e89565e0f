//! `corelog cluster status`, and the client commands while brokers fail.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Background, Cli, NO_REBALANCE_DELAY, assert_failed, numbered, sorted_numbers};
use crate::common::cluster::Cluster;
use crate::common::{wait_for, wait_until};

fn wait_until_healthy(cli: &Cli) {
    wait_until("the cluster to be healthy", || cli.run("cluster status --check", "").status.success());
}

fn fields<const N: usize>(rows: &Value, names: [&str; N]) -> Value {
    rows.as_array().unwrap().iter().map(|row| Value::from_iter(names.map(|name| row[name].clone()))).collect()
}

#[test]
fn status_names_each_partition_at_risk_and_needs_no_quorum() {
    let mut cluster = Cluster::start(3, &[]);
    let cli = Cli::of(&cluster);
    for (topic, replicas) in [("a", &[3][..]), ("b", &[3, 1]), ("c", &[1, 2, 3]), ("d", &[1, 2])] {
        cluster.create(topic, &[replicas], &[("min.insync.replicas", "2")]);
    }
    wait_until_healthy(&cli);
    assert!(cli.text("cluster status").ends_with("\nThe cluster is healthy.\n"));

    cluster.kill(3);
    cluster.wait_for_brokers(&[1, 2]);
    let is_noticed = |status: &Value| status["problems"][0] == "Voter 3 does not answer the quorum's leader";
    let status = wait_for("the voter to be missed", || Some(cli.json("cluster status")).filter(is_noticed));
    assert_eq!(
        fields(&status["at_risk"], ["topic", "risk", "leader"]),
        json!([["a", "no-leader", null], ["b", "under-min-isr", 1], ["c", "under-replicated", 1]])
    );
    assert_eq!(
        fields(&status["brokers"], ["state", "replicas", "leaders"]),
        json!([["up", 3, 3], ["up", 2, 0], ["down", 3, 0]])
    );
    cli.fails("cluster status --check", 5, "the cluster has 5 problems");

    cluster.kill(2);
    let is_lost = |text: &String| text.contains("Problem: There is no quorum");
    let text = wait_for("the quorum to be missed", || Some(cli.text("cluster status")).filter(is_lost));
    assert!(text.starts_with("Quorum: none\n") && text.contains(" no-leader "), "{text}");
    cli.fails("topic create e --timeout 9s", 4, "quorum");

    cluster.restart_all(&[2, 3]);
    wait_until_healthy(&cli);
}

#[test]
fn a_broker_is_removed_as_soon_as_it_has_stopped() {
    let mut cluster = Cluster::with_controller(&[1, 2], &[]);
    let cli = Cli::of(&cluster);
    cluster.stop(2);
    assert!(cli.text("broker remove 2 --yes").ends_with("Removed broker 2.\n"));
}

#[test]
fn a_lost_voter_is_removed() {
    let mut cluster = Cluster::start(3, &[]);
    let cli = Cli::of(&cluster);
    cluster.kill(1);
    cluster.wait_for_brokers(&[2, 3]);
    let text = cli.text("broker remove 1 --yes");
    assert!(text.contains("stays a voter of the quorum until `corelog cluster remove-voter 1`"), "{text}");
    cli.fails("cluster remove-voter 1", 2, "no terminal");
    assert_eq!(cli.json("cluster remove-voter 1 --yes"), json!({ "voter": 1, "removed": true }));
    wait_until_healthy(&cli);
    assert_eq!(fields(&cli.json("cluster status")["quorum"]["voters"], ["id"]), json!([[2], [3]]));
}

/// Broker 1 is the first bootstrap server, and leads a partition.
fn records_pass_once_while(fail: impl FnOnce(&mut Cluster)) {
    let mut cluster = Cluster::start(3, &[NO_REBALANCE_DELAY]);
    let cli = Cli::of(&cluster);
    cluster.create("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[("min.insync.replicas", "2")]);
    let keyed = |numbers: std::ops::Range<usize>| String::from_iter(numbers.map(|n| format!("{n},{n}\n")));
    let consumer = Background::start(cli.command("consume orders --group billing --from-beginning"));
    let mut producer = cli.open_producer("orders --key-separator ,");
    producer.write(&keyed(0..300));
    wait_until("the first commits", || {
        cli.run("group describe billing --json", "").stdout.contains("\"lag\":0,\"partitions\"")
            && consumer.printed().lines().count() == 300
    });
    fail(&mut cluster);
    producer.write(&keyed(300..600));
    let produced = producer.close();
    assert!(produced.status.success(), "{produced:?}");
    wait_until("the other records", || {
        consumer.printed().contains("599\n") && consumer.printed().lines().count() >= 600
    });
    let consumed = consumer.signal(Signal::TERM);
    assert!(consumed.status.success(), "{}", consumed.stderr);
    // A group may be given again what it had not committed.
    let mut seen = sorted_numbers(&consumed.stdout);
    seen.dedup();
    assert!(seen.into_iter().eq(0..600));
    let cli = Cli::of(&cluster);
    assert!(sorted_numbers(&cli.read("orders")).into_iter().eq(0..600));
    assert_eq!(cli.json("group describe billing")["lag"], 0);
    assert_eq!(cli.json("group list")[0]["group"], "billing");
}

#[test]
fn produce_and_consume_go_on_when_a_broker_is_killed() {
    records_pass_once_while(|cluster| cluster.kill(1));
}

#[test]
fn produce_and_consume_go_on_when_a_broker_hangs() {
    records_pass_once_while(|cluster| cluster.pause(1));
}

#[test]
fn a_change_goes_through_while_the_quorum_finds_a_new_leader() {
    let mut cluster = Cluster::start(3, &[]);
    let cli = Cli::of(&cluster);
    cluster.kill(cluster.quorum_leader());
    cli.text("topic create after --if-not-exists");
    assert_eq!(cli.json("topic list")[0]["topic"], "after");
}

#[test]
fn a_partition_without_a_leader_holds_up_no_other() {
    let mut cluster = Cluster::with_controller(&[1, 2], &[]);
    let cli = Cli::of(&cluster);
    cluster.create("half", &[&[1], &[2]], &[]);
    let consumer = Background::start(cli.command("consume half --from-beginning"));
    cli.feed("produce half --partition 1", numbered(0..1));
    wait_until("the first record", || consumer.printed() == numbered(0..1));
    cluster.kill(1);
    cluster.wait_for_brokers(&[2]);

    cli.feed("produce half", numbered(1..10));
    wait_until("the records of the other partition", || consumer.printed() == numbered(0..10));
    let described = cli.json("topic describe half");
    assert_eq!(fields(&described["partitions"], ["leader", "end_offset"]), json!([[null, null], [2, 10]]));
    assert_failed(&cli.run("produce half --partition 0 --timeout 2s", "a\n"), 4, "it has no leader");

    cluster.restart(1);
    cli.feed("produce half --partition 0", numbered(10..11));
    wait_until("the partition to be read again", || consumer.printed() == numbered(0..11));
}
