//! What users do with groups in their first weeks, with Kafka's own tools and with kafka-python.

use std::process::Command;
use std::thread;

use super::SETTINGS;
use super::clients::shares;
use crate::clients::tool;
use crate::common::background::Program;
use crate::common::programs::{command, installed, output, python, run, source};
use crate::common::wait_until;
use crate::wire::batch::Batch;
use crate::wire::{Group, Server, Topic};

fn console_consumer(server: &Server, group: &Group, topic: &Topic) -> Command {
    let mut consumer = tool(&server.address, "console-consumer --from-beginning");
    for setting in ["heartbeat.interval.ms=100", "auto.commit.interval.ms=100", "fetch.max.wait.ms=100"] {
        consumer.args(["--command-property", setting]);
    }
    consumer.args(["--group", &group.id, "--topic", &topic.name]);
    consumer
}

/// Writes `PARTITION-OFFSET` at these offsets of both partitions, and returns what it wrote.
fn write(topic: &Topic, offsets: std::ops::Range<i64>) -> Vec<String> {
    let values = values(offsets);
    values
        .iter()
        .for_each(|value| _ = topic.partition(value[..1].parse().unwrap()).append(&Batch::of(value)));
    values
}

fn values(offsets: std::ops::Range<i64>) -> Vec<String> {
    (0..2).flat_map(|index| offsets.clone().map(move |offset| format!("{index}-{offset}"))).collect()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

#[test]
fn three_console_consumers_share_two_partitions_and_the_idle_one_takes_over() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(2, &[]));
    let groups =
        |line: &str| tool(&server.address, &format!("consumer-groups {line} --group {}", group.id.as_str()));
    let mut members =
        Vec::from([(); 3].map(|()| Program::start(&mut console_consumer(&server, &group, &topic))));
    wait_until("three members", || shares(&group, "classic").map(sorted) == Some(vec![0, 1, 1]));
    let written = write(&topic, 0..3);
    wait_until("the commits", || group.committed(&topic) == [3, 3]);
    members.sort_by_key(|member| member.lines().len());
    assert_eq!(sorted(members.iter().flat_map(Program::lines)), written);

    assert!(
        output(&mut tool(&server.address, "consumer-groups --list"))
            .lines()
            .any(|line| line == group.id.as_str())
    );
    let described = output(&mut groups("--describe"));
    let rows = described
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()))
        .filter(|row| row.get(1) == Some(&&*topic.name));
    let rows = sorted(
        rows.map(|row| format!("{} {}", row[2..6].join(" "), row[6].starts_with("console-consumer-"))),
    );
    assert_eq!(rows, ["0 3 3 0 true", "1 3 3 0 true"], "{described}");
    let refused = run(&mut groups("--reset-offsets --all-topics --to-earliest --execute"), b"");
    assert!((refused.stdout + &refused.stderr).contains("can only be reset if the group"));

    members.pop().unwrap().terminate();
    wait_until("the takeover", || shares(&group, "classic") == Some(vec![1, 1]));
    write(&topic, 3..4);
    wait_until("the commits", || group.committed(&topic) == [4, 4]);
    assert_eq!(Vec::from_iter(members.iter().map(|member| member.lines().len())), [1, 4]);
}

#[test]
fn resetting_an_empty_group_repeats_records_and_another_group_reads_everything() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(2, &[]));
    let read = |group: &Group, count: usize| {
        let printed =
            output(console_consumer(&server, group, &topic).args(["--max-messages", &count.to_string()]));
        sorted(printed.lines().map(String::from))
    };
    let reset = |how| {
        let line = format!("consumer-groups --reset-offsets --all-topics --execute {how} --group");
        output(tool(&server.address, &line).arg(group.id.as_str()));
        group.committed(&topic)
    };
    let written = write(&topic, 0..5);
    assert_eq!(read(&group, 10), written);
    assert_eq!((reset("--shift-by -2"), read(&group, 4)), (vec![3, 3], values(3..5)));
    assert_eq!(read(&Group::new(&server.address), 10), written);
    assert_eq!((reset("--to-earliest"), read(&group, 10)), (vec![0, 0], written));
}

#[test]
fn kafkas_formatters_print_the_compacted_offsets_topic() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(1, &[]));
    let mut member = group.classic_member();
    member.settle_alone();
    group.commit_as(&member.id(), member.generation, &topic, 1234);
    let described = output(&mut tool(&server.address, "topics --describe --topic __consumer_offsets"));
    assert!(
        described.contains("PartitionCount: 50") && described.contains("cleanup.policy=compact"),
        "{described}"
    );

    let expected = [
        (
            "Offsets",
            format!(
                r#""topic":"{}","partition":0}}}},"value":{{"version":4,"data":{{"offset":1234,"#,
                topic.name
            ),
        ),
        (
            "GroupMetadata",
            format!(r#""protocolType":"connect","generation":1,"protocol":"p","leader":"{}""#, member.id()),
        ),
    ];
    for (formatter, text) in expected {
        let mut consumer =
            tool(&server.address, "console-consumer --from-beginning --topic __consumer_offsets --formatter");
        let printer = Program::start(
            consumer.arg(format!("org.apache.kafka.tools.consumer.{formatter}MessageFormatter")),
        );
        // The formatters end no line.
        wait_until(&text, || printer.printed().contains(&text));
    }
}

#[test]
fn kafka_python_sends_commits_resumes_after_a_kill_and_is_given_new_partitions() {
    let server = Server::with(SETTINGS);
    let old = || command(installed("python-old/bin/python"));
    // Side by side, since each waits for a session to run out.
    thread::scope(|scope| {
        for (mut python, api_version) in [(old(), None), (old(), Some("1.0.0")), (python(), None)] {
            python
                .arg(source("tests/clients/walkthrough.py"))
                .args([&server.address, &server.topic(2, &[]).name]);
            scope.spawn(move || output(python.args(api_version)));
        }
    });
}
