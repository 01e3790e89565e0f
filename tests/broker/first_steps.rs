//! What people do first, with Kafka's own tools: manage a topic, and use the console clients.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;

use crate::common::broker::Broker;
use crate::common::programs::{kafka, output, run};
use crate::common::wait_until;
use crate::wire::Topic;
use crate::wire::batch::Batch;

/// One of Kafka's tools, with arguments that hold no spaces.
fn tool(broker: &Broker, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut tool = kafka(words.next().unwrap());
    tool.args(["--bootstrap-server", &broker.address()]).args(words);
    tool
}

/// What the console producer says on standard error.
fn produce(broker: &Broker, arguments: &str, input: &str) -> String {
    run(&mut tool(broker, &format!("console-producer {arguments}")), input.as_bytes()).stderr
}

#[test]
fn a_topic_takes_large_records_once_kafka_configs_allows_them_and_comes_back_empty_after_deletion() {
    let broker = Broker::start(&["memory=256M"]);
    let ask = |line| output(&mut tool(&broker, line));
    let old = Topic::create(&broker.address(), "a", 1, &[]);
    let send =
        |record: &str| produce(&broker, "--topic a --command-property max.request.size=20000000", record);
    let record = "0123456789".repeat(900_000) + "\n";
    assert!(send(&record).contains("RecordTooLargeException"));

    ask("configs --alter --entity-type topics --entity-name a --add-config max.message.bytes=10485760");
    let described = ask("configs --describe --entity-type topics --entity-name a");
    assert!(described.contains("DYNAMIC_TOPIC_CONFIG:max.message.bytes=10485760"), "{described}");
    let refusals = send(&format!("{record}{}\n", "x".repeat(11 << 20)));
    assert_eq!(refusals.matches("RecordTooLargeException").count(), 1, "{refusals}");
    ask("topics --alter --topic a --partitions 5");
    assert!(ask("console-consumer --topic a --partition 0 --offset earliest --max-messages 1") == record);
    assert_eq!(old.partition(0).end_offset(), 1);

    ask("topics --delete --topic a");
    let new = Topic::create(&broker.address(), "a", 1, &[]);
    assert_eq!((new.id == old.id, new.partition(0).end_offset()), (false, 0));
}

#[test]
fn kafka_configs_protects_a_topic_and_changes_the_broker_and_the_cluster_default() {
    let broker = Broker::start(&[]);
    Topic::create(&broker.address(), "a", 1, &[]);
    output(&mut tool(&broker, "configs --alter --topic a --add-config delete.protection=true"));
    let refused = run(&mut tool(&broker, "topics --delete --topic a"), b"");
    assert!(refused.stdout.contains("protected by its delete.protection=true"), "{refused:?}");

    let configs = |line| tool(&broker, &format!("configs --entity-type brokers {line}"));
    output(&mut configs("--entity-default --alter --add-config log.retention.ms=2000"));
    output(&mut configs("--entity-name 1 --alter --add-config log.retention.ms=1000"));
    let described = output(&mut configs("--describe"));
    let synonyms =
        "DYNAMIC_BROKER_CONFIG:log.retention.ms=1000, DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=2000";
    assert!(described.contains(synonyms), "{described}");
    let refused = run(&mut configs("--entity-name 1 --alter --add-config num.partitions=3"), b"");
    assert!(refused.stderr.contains("Cannot update these configs dynamically"), "{refused:?}");
}

#[test]
fn kafka_log_dirs_lists_each_partition_once_with_its_size() {
    let broker = Broker::start(&[]);
    let (topic, batch) = (Topic::create(&broker.address(), "a", 2, &[]), Batch::of("x"));
    (0..2).for_each(|index| _ = topic.partition(index).append(&batch));
    let printed = output(&mut tool(&broker, "log-dirs --describe"));
    for index in 0..2 {
        let entry = format!(r#""partition":"a-{index}","size":{},"#, batch.0.len());
        assert_eq!(printed.matches(&entry).count(), 1, "{printed}");
    }
}

#[test]
fn the_console_consumer_reads_from_the_beginning_what_was_written_with_any_acks_and_keys_keep_their_order() {
    let broker = Broker::start(&["num.partitions=3", "group.initial.rebalance.delay.ms=0"]);
    let keyed = "--topic a --reader-property parse.key=true --reader-property key.separator=,";
    for (round, acks) in (0..).zip(["all", "1", "0"]) {
        let lines: String = (round * 20..round * 20 + 20).map(|n| format!("k{},{n}\n", n % 5)).collect();
        produce(&broker, &format!("{keyed} --command-property acks={acks}"), &lines);
    }
    assert_eq!(Topic::find(&broker.address(), "a").leaders.len(), 3);

    let shown = "--formatter-property print.key=true --formatter-property print.partition=true";
    let line = format!("console-consumer --topic a --from-beginning --max-messages 60 {shown}");
    let printed = output(&mut tool(&broker, &line));
    let mut by_place = BTreeMap::<&str, Vec<usize>>::new();
    for (partition_and_key, value) in printed.lines().map(|line| line.rsplit_once('\t').unwrap()) {
        by_place.entry(partition_and_key).or_default().push(value.parse().unwrap());
    }
    assert_eq!(by_place.len(), 5, "{printed}");
    assert!(by_place.values().all(|values| values.len() == 12 && values.is_sorted()), "{printed}");
}

#[test]
fn the_console_consumer_starts_at_the_end() {
    let broker = Broker::start(&["group.initial.rebalance.delay.ms=0"]);
    let mut partition = Topic::create(&broker.address(), "a", 1, &[]).partition(0);
    partition.append(&Batch::of("before"));
    let mut command = tool(&broker, "console-consumer --topic a --max-messages 1");
    let consumer = thread::spawn(move || output(&mut command));
    wait_until("the consumer to get a record", || {
        partition.append(&Batch::of("after"));
        consumer.is_finished()
    });
    assert_eq!(consumer.join().unwrap(), "after\n");
}
