//! Stock clients as members of groups.
//!
//! Each member program in tests/clients ends its arguments with `SERVER GROUP TOPIC`. It prints `PARTITION OFFSET`
//! for each record and then commits it, and leaves the group when its input ends.

use std::process::Command;

use kafka_protocol::messages::ConsumerProtocolAssignment;
use kafka_protocol::protocol::Decodable;

use super::SETTINGS;
use crate::clients::java;
use crate::common::background::Program;
use crate::common::broker::Broker;
use crate::common::programs::{command, installed, kafka, output, python, source};
use crate::common::wait_until;
use crate::storage::files_of;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{Group, OK, Topic};

const PARTITIONS: i32 = 6;
const RECORDS_PER_ROUND: i64 = 5;

/// A group that reads one topic, to which the test writes in rounds.
struct Scene {
    broker: Broker,
    group: Group,
    topic: Topic,
    rounds: i64,
    /// After a crash some clients rebalance, and may then read twice what they have not yet committed.
    just_crashed: bool,
}

impl Scene {
    fn new() -> Scene {
        let broker = Broker::start(SETTINGS);
        let topic = Topic::create(&broker.address(), "topic", PARTITIONS, &[]);
        Scene { group: Group::find(&broker.address(), "g"), broker, topic, rounds: 0, just_crashed: false }
    }

    fn start(&self, mut member: Command) -> Program {
        Program::start(member.args([&self.broker.address(), "g", "topic"]))
    }

    /// Waits until the group is of this type, and its members have equal shares of the partitions.
    #[track_caller]
    fn settle(&self, kind: &str, members: usize) {
        wait_until(&format!("a stable {kind} group of {members}"), || {
            shares(&self.group, kind) == Some(vec![PARTITIONS as usize / members; members])
        });
    }

    /// Writes to each partition, and checks that `members` read just that between them, and commit it.
    #[track_caller]
    fn round(&mut self, members: &[&Program]) {
        let read_before: Vec<usize> = members.iter().map(|member| member.lines().len()).collect();
        let offsets = self.rounds * RECORDS_PER_ROUND..(self.rounds + 1) * RECORDS_PER_ROUND;
        self.rounds += 1;
        let mut written = Vec::new();
        for index in 0..PARTITIONS {
            self.topic.partition(index).append(&Batch::at(&[now_ms(); RECORDS_PER_ROUND as usize]));
            written.extend(offsets.clone().map(|offset| format!("{index} {offset}")));
        }
        wait_until("the commits", || self.group.committed(&self.topic) == [offsets.end; PARTITIONS as usize]);
        let lines =
            members.iter().zip(read_before).flat_map(|(member, before)| member.lines().split_off(before));
        let mut read = Vec::from_iter(lines);
        read.sort();
        if std::mem::take(&mut self.just_crashed) {
            read.dedup();
        }
        written.sort();
        assert_eq!(read, written);
    }

    fn crash(&mut self) {
        self.broker.kill();
        self.broker.restart(&[]);
        self.just_crashed = true;
    }
}

/// The numbers of partitions that the members have, if the group is stable and of this type.
pub(super) fn shares(group: &Group, kind: &str) -> Option<Vec<usize>> {
    if kind == "consumer" {
        let described = Some(group.describe_consumers()).filter(|group| group.group_state == *"Stable")?;
        let assignments = described.members.into_iter().map(|member| member.assignment.topic_partitions);
        return Some(
            assignments.map(|topics| topics.iter().map(|topic| topic.partitions.len()).sum()).collect(),
        );
    }
    let described =
        Some(group.describe()).filter(|group| group.error_code == OK && group.group_state == *"Stable")?;
    let assignments = described.members.iter().map(|member| {
        ConsumerProtocolAssignment::decode(&mut &member.member_assignment[2..], 0)
            .unwrap()
            .assigned_partitions
    });
    Some(assignments.map(|topics| topics.iter().map(|topic| topic.partitions.len()).sum()).collect())
}

/// One member, then two, then one again after kill -9 of the broker, and a new one after another.
fn shares_and_resumes(kind: &str, member: impl Fn() -> Command) {
    let mut scene = Scene::new();
    let mut first = scene.start(member());
    scene.round(&[&first]);
    let mut second = scene.start(member());
    scene.settle(kind, 2);
    scene.round(&[&first, &second]);
    assert_eq!(second.lines().len() as i64, RECORDS_PER_ROUND * i64::from(PARTITIONS) / 2);

    scene.crash();
    scene.round(&[&first, &second]);
    first.finish();
    second.finish();
    scene.crash();
    let third = scene.start(member());
    scene.round(&[&third]);
    assert_eq!(third.lines().len() as i64, RECORDS_PER_ROUND * i64::from(PARTITIONS));
}

fn with<const N: usize>(mut command: Command, arguments: [&str; N]) -> Command {
    command.args(arguments);
    command
}

fn java_member(protocol: &str) -> Command {
    with(java("JavaMember"), [protocol])
}

fn python_member(mut python: Command) -> Command {
    python.arg(source("tests/clients/member.py"));
    python
}

fn librdkafka_member(protocol: &str) -> Command {
    with(python_member(python()), ["librdkafka", protocol])
}

fn go_member(kind: &str) -> Command {
    with(command(installed("go-clients")), ["member", kind])
}

#[test]
fn java_shares_and_resumes_with_the_classic_protocol() {
    shares_and_resumes("classic", || java_member("eager"));
}

#[test]
fn java_shares_and_resumes_with_the_consumer_protocol() {
    shares_and_resumes("consumer", || java_member("consumer"));
}

#[test]
fn librdkafka_shares_and_resumes_with_the_classic_protocol() {
    shares_and_resumes("classic", || librdkafka_member("cooperative"));
}

#[test]
fn librdkafka_shares_and_resumes_with_the_consumer_protocol() {
    shares_and_resumes("consumer", || librdkafka_member("consumer"));
}

#[test]
fn franz_go_shares_and_resumes_with_the_classic_protocol() {
    shares_and_resumes("classic", || go_member("franz-go-cooperative"));
}

#[test]
fn franz_go_shares_and_resumes_with_the_consumer_protocol() {
    shares_and_resumes("consumer", || go_member("franz-go-consumer"));
}

#[test]
fn sarama_shares_and_resumes() {
    shares_and_resumes("classic", || go_member("sarama"));
}

#[test]
fn kafkajs_shares_and_resumes() {
    shares_and_resumes("classic", || {
        let mut node = command("node");
        node.arg(source("tests/clients/member.js")).env("NODE_PATH", installed("kafkajs/node_modules"));
        node
    });
}

#[test]
fn current_kafka_python_shares_and_resumes() {
    shares_and_resumes("classic", || with(python_member(python()), ["kafka-python"]));
}

#[test]
fn a_running_java_group_moves_to_the_consumer_protocol_and_back_and_kafka_reads_its_records() {
    let mut scene = Scene::new();
    let (mut eager, cooperative) =
        (scene.start(java_member("eager")), scene.start(java_member("cooperative")));
    scene.settle("classic", 2);
    scene.round(&[&eager, &cooperative]);

    let mut modern = scene.start(java_member("consumer"));
    scene.settle("consumer", 3);
    scene.round(&[&eager, &cooperative, &modern]);
    let mut types =
        Vec::from_iter(scene.group.describe_consumers().members.iter().map(|member| member.member_type));
    types.sort();
    assert_eq!(types, [0, 0, 1]);

    scene.crash();
    scene.round(&[&eager, &cooperative, &modern]);
    eager.finish();
    scene.settle("consumer", 2);
    scene.round(&[&cooperative, &modern]);
    modern.finish();
    scene.settle("classic", 1);
    scene.round(&[&cooperative]);

    drop(cooperative);
    let offsets = Topic::find(&scene.broker.address(), "__consumer_offsets");
    scene.broker.stop();
    let directory = base64::Engine::encode(&base64::engine::general_purpose::URL_SAFE_NO_PAD, offsets.id);
    let segment =
        files_of(&scene.broker, "log").into_iter().find(|path| path.to_str().unwrap().contains(&directory));
    let dump = output(kafka("dump-log").args(["--offsets-decoder", "--files"]).arg(segment.unwrap()));
    let fields = [
        "commitTimestamp",
        "protocolType",
        "metadataHash",
        "supportedProtocols",
        "assignmentEpoch\"",
        "topicPartitions",
        "assignmentEpochs",
    ];
    assert!(fields.iter().all(|field| dump.contains(field)) && !dump.contains("Error"), "{dump}");
}
