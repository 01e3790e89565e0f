//! `corelog group`, and `corelog consume --group`.

use std::io::Read;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Background, Cli, assert_failed, assert_quiet, numbered, sorted_numbers, start};
use crate::common::{wait_for, wait_until};

on_both_brokers![
    a_group_resumes_after_exactly_what_was_printed,
    members_share_partitions_and_take_over,
    reset_changes_nothing_until_told_to_execute,
    a_group_of_the_consumer_protocol_is_described_and_joined,
];

/// Waits until the group's members have these numbers of partitions, from least to most.
fn await_shares(cli: &Cli, group: &str, shares: &[u64]) -> Value {
    wait_for(&format!("group {group} to have the shares {shares:?}"), || {
        let described: Value =
            serde_json::from_str(&cli.run(&format!("group describe {group} --json"), "").stdout).ok()?;
        let members = described["members"].as_array().unwrap().iter();
        let mut found: Vec<u64> = members.map(|member| member["partitions"].as_u64().unwrap()).collect();
        found.sort_unstable();
        (described["state"] == "Stable" && found == shares).then_some(described)
    })
}

fn fill_two_partitions(cli: &Cli, topic: &str) {
    cli.text(&format!("topic create {topic} --partitions 2"));
    cli.feed(&format!("produce {topic} --partition 0"), numbered(0..10));
    cli.feed(&format!("produce {topic} --partition 1"), numbered(10..20));
}

fn a_group_resumes_after_exactly_what_was_printed(cli: &Cli) {
    cli.feed("produce resumed", numbered(0..10));
    assert_eq!(cli.text("consume resumed --group resumer --from-beginning -n 3"), "0\n1\n2\n");
    let described = "\
Group:        resumer
State:        Empty
Type:         classic
Assignor:     -
Coordinator:  1
Members:      0
Lag:          7

TOPIC    PARTITION  COMMITTED-OFFSET  END-OFFSET  LAG  MEMBER
resumed  0          3                 10          7    -
";
    assert_eq!(cli.text("group describe resumer"), described);
    assert_eq!(cli.read("resumed --group resumer"), numbered(3..10));

    assert_eq!(cli.text("consume resumed --group latecomer -e"), "");
    cli.feed("produce resumed", "10\n");
    assert_eq!(cli.text("consume resumed --group latecomer -e"), "10\n");

    assert_eq!(cli.text("group delete resumer"), "Deleted group \"resumer\".\n");
    assert_eq!(cli.json("group delete resumer --if-exists")["deleted"], false);
    for command in ["describe", "delete", "reset --all-topics --to-latest"] {
        cli.fails(&format!("group {command} resumer"), 3, "there is no group \"resumer\"");
    }
}

fn members_share_partitions_and_take_over(cli: &Cli) {
    fill_two_partitions(cli, "shared");
    let [first, second] =
        [(); 2].map(|()| Background::start(cli.command("consume shared -g sharers --from-beginning")));
    await_shares(cli, "sharers", &[1, 1]);
    cli.fails("group delete sharers", 1, "stop its consumers");
    cli.fails("group reset sharers --topic shared --to-earliest --execute", 1, "has 2 members");
    cli.text("topic alter shared --partitions 3");
    cli.feed("produce shared --partition 2", numbered(20..30));
    await_shares(cli, "sharers", &[1, 2]);

    let first = first.signal(Signal::INT);
    assert_quiet(&first);
    (0..3).for_each(|index| {
        _ = cli.feed(&format!("produce shared -p {index}"), numbered(30 + index..31 + index))
    });
    wait_until("every record", || first.stdout.lines().count() + second.printed().lines().count() >= 33);
    let second = second.signal(Signal::TERM);
    assert_quiet(&second);
    assert_eq!(sorted_numbers(&(first.stdout + &second.stdout)), Vec::from_iter(0..33));
    let described = cli.json("group describe sharers");
    assert_eq!((&described["state"], &described["lag"]), (&json!("Empty"), &json!(0)));
}

fn reset_changes_nothing_until_told_to_execute(cli: &Cli) {
    fill_two_partitions(cli, "rewound");
    let unread = || sorted_numbers(&cli.read("rewound --group rewinder"));
    let reset = |arguments: &str| cli.text(&format!("group reset rewinder {arguments} --execute"));
    cli.fails("group reset rewinder --topic rewound --shift-by 1", 1, "no commit to shift from");
    reset("--topic rewound --to-latest");

    let plan = cli.run("group reset rewinder --topic rewound --shift-by -2", "");
    let table = "\
TOPIC    PARTITION  OLD-OFFSET  NEW-OFFSET
rewound  0          10          8
rewound  1          10          8
";
    assert_eq!(plan.stdout, table);
    assert!(plan.stderr.contains("Add --execute"), "{plan:?}");
    assert_eq!(cli.json("group describe rewinder")["lag"], 0);
    assert_eq!(reset("--topic rewound --shift-by -2"), table);
    assert_eq!(unread(), [8, 9, 18, 19]);
    reset("--topic rewound:1 --to-offset 7");
    assert_eq!(unread(), [17, 18, 19]);
    for (target, lag) in [
        ("--to-earliest", 20),
        ("--to-offset 99", 0),
        ("--to-datetime 1h", 20),
        ("--to-datetime 2999-01-01", 0),
    ] {
        reset(&format!("--all-topics {target}"));
        assert_eq!(cli.json("group describe rewinder")["lag"], lag, "{target}");
    }
}

fn a_group_of_the_consumer_protocol_is_described_and_joined(cli: &Cli) {
    fill_two_partitions(cli, "modern");
    cli.text("group reset moderns --topic modern --to-offset 6 --execute");
    let java = "--topic modern --group moderns --command-property group.protocol=consumer \
                --command-property enable.auto.commit=false";
    let _java = Background::start(cli.kafka_tool("console-consumer", java));
    let described = await_shares(cli, "moderns", &[2]);
    assert_eq!((&described["type"], &described["lag"]), (&json!("consumer"), &json!(8)));
    assert_eq!(described["partitions"][1]["member_id"], described["members"][0]["member_id"]);
    assert_eq!(described["members"][0]["host"], "127.0.0.1");

    let ours = Background::start(cli.command("consume modern --group moderns -n 4"));
    assert_eq!(ours.finish().stdout.lines().count(), 4);
    assert_eq!(cli.json("group describe moderns")["lag"], 4);
}

#[test]
fn groups_of_every_shard_are_listed_with_their_names_escaped() {
    let (_broker, cli) = start(&[]);
    cli.text("topic create t");
    let names = ["a", "b", "c", "d", "e", "f", "x\x1b[2J\ny", "日本"];
    for name in names {
        cli.text(&format!("group reset {name} --topic t --to-earliest --execute"));
    }
    let listed =
        names.map(|name| json!({ "group": name, "state": "Empty", "type": "classic", "coordinator": 1 }));
    assert_eq!(cli.json("group list"), json!(listed));
    let table = cli.text("group list");
    assert!(
        table.ends_with("\nx\\u{1b}[2J\\ny  Empty  classic  1\n日本           Empty  classic  1\n"),
        "{table}"
    );
    assert_eq!(cli.json("topic list --exclude-internal").as_array().unwrap().len(), 1);
    assert_eq!(cli.json("topic list")[0]["topic"], "__consumer_offsets");
}

#[test]
fn what_a_stalled_reader_was_not_given_is_not_committed() {
    let (_broker, cli) = start(&[]);
    cli.feed("produce long", numbered(0..50_000));
    let command = cli.command("consume long --group slow --from-beginning");
    let mut consumer = Background::start_with(command, |command| _ = command.stdout(Stdio::piped()));
    let mut pipe = consumer.child.stdout.take().unwrap();
    await_shares(&cli, "slow", &[1]);
    wait_until("a commit while the pipe is full", || {
        cli.json("group describe slow")["partitions"][0]["committed_offset"].as_i64() > Some(0)
    });
    assert_quiet(&consumer.signal(Signal::INT));
    let mut printed = String::new();
    pipe.read_to_string(&mut printed).unwrap();
    assert!(printed.lines().count() < 50_000);
    assert!(printed + &cli.read("long --group slow") == numbered(0..50_000));
}

#[test]
fn a_member_carries_on_after_a_kill_of_the_broker() {
    let (mut broker, cli) = start(&[]);
    cli.feed("produce steady", numbered(0..5));
    let consumer = Background::start(cli.command("consume steady --group survivors --from-beginning -n 10"));
    await_shares(&cli, "survivors", &[1]);
    wait_until("the commit", || cli.json("group describe survivors")["lag"] == 0);
    broker.kill();
    broker.restart(&[]);
    cli.feed("produce steady", numbered(5..10));
    assert_eq!(consumer.finish().stdout, numbered(0..10));
    assert_eq!(cli.json("group describe survivors")["lag"], 0);
}

#[test]
fn a_commit_that_retention_has_overtaken_gives_a_warning_and_the_oldest_record() {
    let (_broker, cli) = start(&["log.retention.check.interval.ms=20"]);
    cli.feed("produce fleeting", numbered(0..5));
    cli.text("group reset sleepers --topic fleeting --to-offset 2 --execute");
    cli.text("config set --topic fleeting retention.ms=1");
    wait_until("retention", || cli.json("topic describe fleeting")["partitions"][0]["start_offset"] == 5);
    cli.text("config unset --topic fleeting retention.ms");
    cli.feed("produce fleeting", "5\n");
    let finished = cli.run("consume fleeting --group sleepers --exit-at-end", "");
    assert_eq!(finished.stdout, "5\n");
    assert!(finished.stderr.contains("reading moves from 2 to 5"), "{finished:?}");
}

#[test]
fn a_topic_that_is_created_again_stops_its_readers_and_gets_no_commit() {
    let (_broker, cli) = start(&[]);
    cli.feed("produce reborn", numbered(0..5));
    let readers = ["", " --group stale"].map(|group| {
        let reader = Background::start(cli.command(&format!("consume reborn --from-beginning{group}")));
        wait_until("the records", || reader.printed() == numbered(0..5));
        reader
    });
    let signal = |signal| {
        readers.iter().for_each(|reader| kill_process(Pid::from_child(&reader.child), signal).unwrap())
    };
    wait_until("the commit", || cli.json("group describe stale")["lag"] == 0);
    signal(Signal::STOP);
    cli.text("topic delete reborn");
    cli.feed("produce reborn", numbered(10..20));
    signal(Signal::CONT);
    for reader in readers {
        assert_failed(&reader.finish(), 1, "was deleted and created again");
    }
    assert_eq!(cli.read("reborn --group stale"), numbered(10..20));
}
