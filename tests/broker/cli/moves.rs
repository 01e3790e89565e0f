//! The commands that move replicas, on clusters of real processes.

use std::io::Write;

use kafka_protocol::ResponseError::UnsupportedVersion;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{BINARY, Background, Cli, assert_failed, numbered, sorted_numbers, start};
use crate::common::cluster::{Cluster, Node};
use crate::common::{programs, wait_for, wait_until};
use crate::wire::{Connection, frame};

/// Of a kilobyte each: at `--throttle 1K` they take hours.
const LARGE_RECORDS: usize = 8_000;

fn fill(cli: &Cli, topic: &str) {
    let records = String::from_iter((0..LARGE_RECORDS).map(|number| format!("{number:01000}\n")));
    cli.feed(&format!("produce {topic}"), records);
}

/// Puts the numbers below a hundred times `partitions` into a topic, some in each partition.
fn fill_each(cli: &Cli, topic: &str, partitions: usize) {
    for index in 0..partitions {
        cli.feed(&format!("produce {topic} --partition {index}"), numbered(index * 100..(index + 1) * 100));
    }
}

#[track_caller]
fn assert_holds(cli: &Cli, topic: &str, records: usize) {
    assert!(sorted_numbers(&cli.read(topic)).into_iter().eq(0..records), "the records of {topic} differ");
}

fn column(rows: &Value, field: &str) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).collect()
}

fn rates(cli: &Cli) -> Vec<u64> {
    column(&cli.json("cluster status")["moves"], "bytes_per_second")
}

/// Starts a command, and waits until it shows progress.
fn begin(cli: &Cli, arguments: &str) -> Background {
    let mut command = Background::start(cli.command(arguments));
    wait_until("the moves to be watched", || {
        assert_eq!(command.child.try_wait().unwrap(), None, "{}", command.noted());
        command.noted().contains(" moves, ")
    });
    command
}

#[test]
fn a_higher_factor_lets_records_and_commits_outlive_their_broker() {
    let mut cluster = Cluster::start(3, &["offsets.topic.replication.factor=1", super::NO_REBALANCE_DELAY]);
    let cli = Cli::of(&cluster);
    cli.text("topic create orders --partitions 3 --replication-factor 1");
    fill_each(&cli, "orders", 3);
    cli.read("orders --group billing");

    let plan = cli.json("topic set-replication orders 3 --dry-run --throttle 1K");
    let bytes = column(&cli.json("topic explain orders")["partitions"], "size_bytes");
    assert_eq!(column(&plan["moves"], "bytes_to_copy"), Vec::from_iter(bytes.iter().map(|size| 2 * size)));
    assert_eq!(plan["seconds_at_throttle"], (2 * bytes.iter().max().unwrap()).div_ceil(1024));
    cli.fails("topic set-replication orders 3", 2, "no terminal to confirm on: add --yes");
    assert_eq!(cli.json("topic describe orders")["replication_factor"], 1);

    let text = cli.text("topic set-replication orders 3 --yes");
    assert!(text.contains("\n3 moves, ") && text.contains(" at 50.00 MiB/s for each broker.\n"), "{text}");
    assert_eq!(cli.text("topic set-replication orders 3"), "Topic \"orders\" has replication factor 3.\n");
    let text = cli.text("topic set-replication __consumer_offsets 3 --yes");
    assert!(text.contains("... and 10 more, which --dry-run lists"), "{text}");

    let coordinator = cli.json("group describe billing")["coordinator"].as_i64().unwrap() as i32;
    cluster.kill(coordinator);
    assert_holds(&cli, "orders", 300);
    assert_eq!(column(&cli.json("group describe billing")["partitions"], "committed_offset"), [100; 3]);

    cli.fails(
        "topic set-replication orders 3 --yes",
        1,
        "needs 3 brokers that are up, and the cluster has 2",
    );
    cli.text("topic set-replication orders 2 --yes");
    for partition in cli.json("topic describe orders")["partitions"].as_array().unwrap() {
        assert!(!partition["replicas"].as_array().unwrap().contains(&json!(coordinator)), "{partition}");
    }
}

#[test]
fn a_move_outlives_its_command_and_the_next_one_changes_its_rate() {
    let cluster = Cluster::with_controller(&[1, 2], &[]);
    let cli = Cli::of(&cluster);
    cluster.create("large", &[&[1]], &[]);
    fill(&cli, "large");
    begin(&cli, "topic set-replication large 2 --throttle 1K --yes").signal(Signal::KILL);
    assert_eq!(rates(&cli), [1024]);
    let described = cli.text("topic describe large");
    assert!(described.ends_with("END-OFFSET  ADDING  REMOVING\n0          1       1,2       1    0             8000        2       -\n"), "{described}");
    assert_eq!(cli.json("cluster status --check")["at_risk"], json!([]));

    let watcher = begin(&cli, "topic set-replication large 2");
    assert!(watcher.printed().contains("1 move (1 under way)"), "{}", watcher.printed());
    assert_eq!(rates(&cli), [1024]);
    begin(&cli, "topic set-replication large 2 --throttle 2K").signal(Signal::KILL);
    assert_eq!(rates(&cli), [2048]);

    cli.text("topic set-replication large 2 --throttle off");
    assert!(watcher.finish().status.success());
    assert_eq!(cli.json("cluster status --check")["moves"], json!([]));
    cli.fails("broker drain 1 --yes", 1, "topic \"large\" has replication factor 2, and no other broker");
    cli.text("topic set-replication large 1 --yes");
    cli.text("broker drain 1 --yes");
    assert_holds(&cli, "large", LARGE_RECORDS);
}

#[test]
fn cancelling_puts_the_replicas_back_and_fails_the_command_that_waits() {
    let cluster = Cluster::with_controller(&[1, 2], &[]);
    let cli = Cli::of(&cluster);
    cluster.create("large", &[&[1]], &[]);
    fill(&cli, "large");
    let drain = begin(&cli, "broker drain 1 --throttle 1K --yes");
    assert_eq!(cli.json("cluster cancel-moves --dry-run")["moves"][0]["removing"], json!([1]));
    assert!(cli.text("cluster cancel-moves --topic large --yes").ends_with("Cancelled 1 move.\n"));
    assert_failed(&drain.finish(), 1, "another client cancelled or changed 1 move");
    assert_eq!(cli.json("topic describe large")["partitions"][0]["replicas"], json!([1]));
    assert_eq!(cli.text("cluster cancel-moves"), "No move is under way.\n");
    assert_holds(&cli, "large", LARGE_RECORDS);
}

#[test]
fn a_lost_broker_is_drained_and_removed() {
    let mut cluster = Cluster::with_controller(&[1, 2, 3], &[]);
    let cli = Cli::of(&cluster);
    cluster.create("kept", &[&[3, 1], &[2, 3], &[1, 2]], &[]);
    cluster.create("lost", &[&[3]], &[]);
    fill_each(&cli, "kept", 3);
    cluster.kill(3);
    cluster.wait_for_brokers(&[1, 2]);
    cli.fails("cluster rebalance --yes", 1, "broker 3 has replicas and is not up");
    cli.fails("broker remove 3 --yes", 1, "broker 3 has 3 replicas: run `corelog broker drain 3` first");
    cli.fails(
        "broker drain 3 --yes",
        1,
        "for want of a leader to copy from, first partition 0 of topic \"lost\"",
    );
    cli.text("topic delete lost");
    assert_eq!(cli.text("broker drain 3"), "Broker 3 has no replicas.\n");
    assert_eq!(cli.json("broker remove 3 --dry-run")["removed"], false);
    assert!(cli.text("broker remove 3 --yes").ends_with("Removed broker 3.\n"));
    assert_eq!(column(&cli.json("cluster status --check")["brokers"], "replicas"), [3, 3]);
    cluster.kill(1);
    assert_holds(&cli, "kept", 300);
}

#[test]
fn a_rebalance_fills_a_new_broker_and_hands_it_leaders() {
    let mut cluster = Cluster::with_controller(&[1, 2], &[]);
    let cli = Cli::of(&cluster);
    cli.text("topic create orders --partitions 12 --replication-factor 2");
    fill_each(&cli, "orders", 12);
    cluster.add(Node::broker(3));
    cluster.wait_for_brokers(&[1, 2, 3]);
    let done = cli.json("cluster rebalance --yes");
    let copies = column(&done["moves"], "bytes_to_copy").into_iter().filter(|bytes| *bytes > 0);
    assert_eq!(copies.count(), 8, "{done}");
    let shard = json!({ "replicas": 4, "leaders": 2 });
    for broker in cli.json("cluster status")["brokers"].as_array().unwrap() {
        assert_eq!(broker["shards"], json!([shard, shard]), "{broker}");
    }
    assert_eq!(cli.text("cluster rebalance"), "The cluster is balanced.\n");
    assert_holds(&cli, "orders", 1200);
}

#[test]
fn a_rebalance_over_shards_copies_nothing_and_loses_nothing_under_a_producer() {
    let (_broker, cli) = start(&[]);
    // Topics take the shards in turn, so deleting every other one empties a shard.
    (0..8).for_each(|number| _ = cli.text(&format!("topic create t{number}")));
    [1, 3, 5, 7].iter().for_each(|number| _ = cli.text(&format!("topic delete t{number}")));
    let replicas = || column(&cli.json("cluster status")["brokers"][0]["shards"], "replicas");
    assert_eq!(replicas(), [4, 0]);
    let mut producers = ["t0", "t2", "t4", "t6"].map(|topic| (topic, cli.open_producer(topic)));
    for (topic, producer) in &mut producers {
        producer.write(&numbered(0..500));
        wait_until("the records", || cli.read(topic) == numbered(0..500));
    }
    let text = cli.text("cluster rebalance --yes");
    assert!(text.contains(" 1/0 ") && text.contains("\n2 moves, with nothing to copy.\n"), "{text}");
    assert_eq!(replicas(), [2, 2]);
    for (topic, mut producer) in producers {
        producer.write(&numbered(500..1000));
        assert!(producer.close().status.success());
        assert_eq!(cli.read(topic), numbered(0..1000));
    }
}

#[test]
fn a_terminal_is_asked_and_shown_a_bar() {
    let cluster = Cluster::with_controller(&[1, 2], &[]);
    let cli = Cli::of(&cluster);
    cluster.create("large", &[&[1]], &[]);
    fill(&cli, "large");
    let on_terminal = |answer: &str| {
        let line = format!("exec {BINARY} topic set-replication large 2 --throttle 1K -b {}", cli.address);
        let mut command = programs::command("script");
        command.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env("TERM", "xterm");
        let mut terminal = Background::with_input(command);
        wait_until("the question", || terminal.printed().contains("Go ahead? [y/N]"));
        terminal.write(answer);
        terminal
    };
    let declined = on_terminal("\n").finish();
    assert!(
        declined.status.code() == Some(1) && declined.stdout.contains("nothing was changed"),
        "{declined:?}"
    );
    assert!(rates(&cli).is_empty());
    let accepted = on_terminal("y\n");
    let shown = wait_for("the bar", || Some(accepted.printed()).filter(|shown| shown.contains(" left")));
    assert!(shown.contains('░') && shown.contains("MiB, 0/1 moves, "), "{shown}");
    cli.text("topic set-replication large 2 --throttle off");
    assert!(accepted.finish().status.success());
}

#[test]
fn a_layout_of_several_pages_is_read_whole() {
    let (_broker, cli) = start(&[]);
    for (topic, partitions) in [("a", 2000), ("b", 2500), ("c", 1)] {
        cli.text(&format!("topic create {topic} --partitions {partitions}"));
    }
    assert_eq!(cli.json("cluster status --check")["brokers"][0]["leaders"], 4501);
    assert_eq!(cli.json("topic set-replication b 1")["moves"], json!([]));
}

#[test]
fn what_cannot_be_done_is_refused_with_the_cause() {
    let (_broker, cli) = start(&[]);
    cli.fails("broker remove 1 --yes", 1, "broker 1 is running: stop it first");
    cli.text("topic create only");
    cli.fails("topic set-replication only 2 --yes", 1, "needs 2 brokers that are up, and the cluster has 1");
    cli.fails("topic set-replication only 0", 2, "0 is not in 1..");
    cli.fails("topic set-replication absent 1", 3, "there is no topic \"absent\"");
    cli.fails("cluster cancel-moves --topic absent", 3, "there is no topic \"absent\"");
    cli.fails("broker drain 1 --yes", 1, "no other broker that is up can take partition 0");
    cli.fails("broker drain 7", 3, "there is no broker 7: the cluster has 1");
    cli.fails("broker remove 10001", 3, "that is shard 1 of broker 1");
    cli.fails("cluster rebalance --throttle 0", 2, "from 1K up");
    cli.fails("cluster rebalance --yes --dry-run", 2, "cannot be used with");
    cli.fails("cluster remove-voter 2", 3, "there is no voter 2: the quorum has 1");
    cli.fails("cluster remove-voter 1 --yes", 1, "the only voter");
}

#[test]
fn a_request_of_a_later_version_is_refused_in_words_and_a_damaged_one_closes_its_connection() {
    let (broker, _) = start(&[]);
    for key in [10_002_i16, 10_003] {
        // With correlation id 7, no client id and no body.
        let request = |version| frame(&[&key.to_be_bytes(), &[0, version, 0, 0, 0, 7, 0xff, 0xff]]);
        let mut connection = Connection::open(&broker.address());
        connection.stream.write_all(&request(1)).unwrap();
        let reply = connection.read_frame().unwrap();
        assert_eq!(reply[..7], [0, 0, 0, 7, 0, UnsupportedVersion.code() as u8, 0]);
        assert!(String::from_utf8_lossy(&reply).contains("speaks version 0 of the request, not 1"));
        connection.stream.write_all(&request(0)).unwrap();
        assert!(connection.closes_without_reply());
    }
}
