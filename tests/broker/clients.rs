//! Stock clients and Kafka's own tools, unconfigured, against two shards.
//!
//! Each program in tests/clients takes `SERVER COUNT TOPIC...`. For each topic it writes COUNT records with
//! the codec that the topic's name starts with, reads them back with assigned partitions, and prints
//! `TOPIC PARTITION OFFSET KEY VALUE` for each. Record n has key n and goes to partition n mod 4.

use std::collections::BTreeSet;
use std::process::Command;

use crate::common::broker::Broker;
use crate::common::programs::{command, installed, kafka, output, python, run, source};
use crate::storage::files_of;
use crate::wire::batch::{ATTRIBUTES, Batch, Codec, noise};
use crate::wire::{Server, Topic, unique};

const PARTITIONS: i32 = 4;
const COUNT: i32 = 400;
/// In the order of their ids.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

fn value(n: i32) -> String {
    format!("v{n}.").repeat(50)
}

fn topic_per_codec(server: &Server, codecs: &[&str]) -> Vec<Topic> {
    codecs.iter().map(|codec| Topic::create(&server.address, &unique(codec), PARTITIONS, &[])).collect()
}

/// Checks what a client printed, and that it did compress: some stop silently if they dislike the broker.
fn check_round_trip(topics: &[Topic], printed: &str) {
    assert_eq!(printed.lines().count(), topics.len() * COUNT as usize);
    for (codec, topic) in (0..).zip(topics) {
        for index in 0..PARTITIONS {
            let prefix = format!("{} {index} ", topic.name);
            let lines = printed.lines().filter_map(|line| line.strip_prefix(&prefix));
            let numbers = (index..COUNT).step_by(PARTITIONS as usize);
            let expected = numbers.map(|n| format!("{} {n} {}", n / PARTITIONS, value(n)));
            assert_eq!(Vec::from_iter(lines), Vec::from_iter(expected));
            let stored = topic.partition(index).read_from(0);
            assert!(stored.iter().any(|batch| batch.get(ATTRIBUTES) & 7 == codec), "{}", topic.name);
        }
    }
}

fn round_trip(client: &mut Command, codecs: &[&str]) {
    let server = Server::start();
    let topics = topic_per_codec(&server, codecs);
    client.args([&server.address, &COUNT.to_string()]).args(topics.iter().map(|topic| &topic.name));
    check_round_trip(&topics, &output(client));
}

/// A Java program of tests/clients, or one of Kafka's that needs their classes.
pub(crate) fn java(class: &str) -> Command {
    let home = std::env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    let mut java = command(home.map_or("java".into(), |home| std::path::Path::new(&home).join("bin/java")));
    java.args(["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]);
    // Connect finds the connectors through META-INF, beside the sources.
    let (classes, sources, jars) =
        (installed("java"), source("tests/clients"), output(&mut kafka("classpath")));
    java.arg(format!("{}:{}:{}", classes.display(), sources.display(), jars.trim())).arg(class);
    java
}

fn java_client(mode: &str) -> Command {
    let mut java = java("JavaClient");
    java.arg(mode);
    java
}

/// One of Kafka's tools, with arguments that hold no spaces.
pub(crate) fn tool(server: &str, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut tool = kafka(words.next().unwrap());
    tool.args(["--bootstrap-server", server]).args(words);
    tool
}

/// All that a tool printed on its way to failing.
fn failure(tool: &mut Command) -> String {
    let finished = run(tool, b"");
    assert!(!finished.status.success(), "{finished:?}");
    finished.stdout + &finished.stderr
}

#[test]
fn java_writes_and_reads_with_every_codec() {
    round_trip(&mut java_client("both"), &CODECS);
}

#[test]
fn franz_go_writes_and_reads_with_every_codec() {
    round_trip(command(installed("go-clients")).arg("franz-go"), &CODECS);
}

#[test]
fn sarama_writes_and_reads_with_every_codec() {
    round_trip(command(installed("go-clients")).arg("sarama"), &CODECS);
}

#[test]
fn current_kafka_python_writes_and_reads_with_every_codec() {
    round_trip(python().arg(source("tests/clients/roundtrip.py")), &CODECS);
}

#[test]
fn kafka_python_1_4_6_writes_and_reads_with_every_codec_it_has() {
    let mut python = command(installed("python-old/bin/python"));
    round_trip(python.arg(source("tests/clients/roundtrip.py")), &CODECS[..4]);
}

#[test]
fn kcat_writes_and_reads_with_every_codec() {
    let server = Server::start();
    let topics = topic_per_codec(&server, &CODECS);
    let mut printed = String::new();
    for (codec, topic) in CODECS.iter().zip(&topics) {
        let kcat = |arguments: &[&str]| {
            let mut kcat = command("kcat");
            kcat.args(["-b", &server.address, "-t", &topic.name]).args(arguments);
            kcat
        };
        for index in 0..PARTITIONS {
            let lines = (index..COUNT).step_by(PARTITIONS as usize).map(|n| format!("{n}:{}\n", value(n)));
            let mut producer = kcat(&["-P", "-K:", "-z", codec, "-p", &index.to_string()]);
            let finished = run(&mut producer, lines.collect::<String>().as_bytes());
            assert!(finished.status.success(), "{finished:?}");
        }
        printed += &output(&mut kcat(&["-C", "-c", &COUNT.to_string(), "-f", "%t %p %o %k %s\n"]));
    }
    check_round_trip(&topics, &printed);
}

#[test]
fn the_java_consumer_reads_all_that_the_perf_producer_wrote_with_its_defaults() {
    let server = Server::start();
    let topic = server.topic(PARTITIONS, &[]);
    let line = "producer-perf-test --num-records 20000 --record-size 500 --throughput -1 --topic";
    let report = output(tool(&server.address, line).arg(&topic.name));
    assert!(report.contains("20000 records sent"), "{report}");
    assert_eq!((0..PARTITIONS).map(|index| topic.partition(index).end_offset()).sum::<i64>(), 20_000);

    let printed = output(java_client("consume").args([&server.address, "20000", &topic.name]));
    let values: BTreeSet<&str> = printed.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
    assert_eq!((printed.lines().count(), values.len()), (20_000, 20_000));
    assert!(values.iter().all(|value| value.len() == 500));
}

#[test]
fn the_console_producer_creates_its_topic_and_the_console_consumer_reads_a_partition() {
    let server = Server::start();
    let topic = unique("console");
    let finished = run(tool(&server.address, "console-producer --topic").arg(&topic), b"one\ntwo\n");
    assert!(finished.status.success(), "{finished:?}");
    let line = "console-consumer --partition 0 --offset earliest --max-messages 2 --topic";
    assert_eq!(output(tool(&server.address, line).arg(&topic)), "one\ntwo\n");
}

#[test]
fn kafka_topics_creates_lists_describes_grows_and_deletes() {
    let server = Server::start();
    let name = unique("a");
    let topics = |line: &str| tool(&server.address, &format!("topics {line} --topic {name}"));
    let create = "--create --partitions 3 --replication-factor 1";
    assert_eq!(output(&mut topics(create)), format!("Created topic {name}.\n"));
    assert!(failure(&mut topics(create)).contains("TopicExistsException"));
    output(topics(create).arg("--if-not-exists"));
    assert!(output(&mut tool(&server.address, "topics --list")).lines().any(|line| line == name));

    output(&mut topics("--alter --partitions 5"));
    assert!(failure(&mut topics("--alter --partitions 5")).contains("InvalidPartitionsException"));
    let described = output(&mut topics("--describe"));
    assert!(described.contains("TopicId: ") && described.contains("PartitionCount: 5"), "{described}");
    assert_eq!(described.matches("Leader: 1\tReplicas: 1\tIsr: 1\t").count(), 5, "{described}");

    let old = Topic::find(&server.address, &name);
    output(&mut topics("--delete"));
    output(&mut topics(create));
    assert_ne!(Topic::find(&server.address, &name).id, old.id);
}

#[test]
fn kafka_get_offsets_finds_ends_and_times_on_both_shards() {
    let server = Server::start();
    let topic = server.topic(2, &[]);
    topic.partition(0).append(&Batch::at(&[100, 200, 300]));
    topic.partition(1).append(&Batch::at(&[100, 120, 140, 160]));
    let name = &topic.name;
    let offsets =
        |time| output(&mut tool(&server.address, &format!("get-offsets --topic {name} --time {time}")));
    assert_eq!(offsets("latest"), format!("{name}:0:3\n{name}:1:4\n"));
    assert_eq!(offsets("150"), format!("{name}:0:1\n{name}:1:3\n"));
}

#[test]
fn kafka_configs_describes_a_topic_and_the_broker() {
    let server = Server::start();
    let topic = server.topic(1, &[("max.message.bytes", "2000")]);
    let described = output(tool(&server.address, "configs --describe --topic").arg(&topic.name));
    assert!(described.contains("synonyms={DYNAMIC_TOPIC_CONFIG:max.message.bytes=2000"), "{described}");
    let described = output(&mut tool(&server.address, "configs --describe --all --broker 1"));
    assert!(described.contains("  num.partitions=1 "), "{described}");
}

#[test]
fn kafka_dump_log_reads_a_closed_segment() {
    let mut broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 1, &[("segment.bytes", "1048576")]);
    let mut partition = topic.partition(0);
    for codec in Codec::ALL.into_iter().cycle().take(150) {
        partition.append(&Batch::of(noise(1, 10_000)).compressed(codec));
    }
    broker.stop();
    let segments = files_of(&broker, "log");
    let next_base: usize = segments[1].file_stem().unwrap().to_str().unwrap().parse().unwrap();

    let finished = run(kafka("dump-log").args(["--deep-iteration", "--files"]).arg(&segments[0]), b"");
    assert!(finished.status.success() && finished.stderr.is_empty(), "{finished:?}");
    let dump = finished.stdout;
    assert_eq!(dump.matches("isvalid: true").count(), next_base, "{dump}");
    assert_eq!(dump.matches("valueSize: 10000").count(), next_base, "{dump}");
    assert!(!dump.contains("invalid bytes"), "{dump}");
}
