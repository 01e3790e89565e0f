//! Kafka's tools show transactions, and end one that hangs.

use std::collections::BTreeSet;

use kafka_protocol::messages::TransactionalId;

use super::clients::{franz_go, obey};
use super::*;
use crate::clients::tool;
use crate::wire::Server;
use crate::wire::batch::{ATTRIBUTES, Batch, TRANSACTIONAL};

/// The rows that `kafka transactions` prints, with the cells under the given headings.
#[track_caller]
fn table(server: &Server, line: &str, headings: &[&str]) -> Vec<Vec<String>> {
    let printed = output(&mut tool(&server.address, &format!("transactions {line}")));
    let mut rows = printed.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let all = rows.next().unwrap();
    let column = |heading| all.iter().position(|found| found == heading).expect(&printed);
    Vec::from_iter(rows.map(|row| Vec::from_iter(headings.iter().map(|name| row[column(name)].to_owned()))))
}

#[test]
fn kafkas_formatter_prints_the_compacted_state_topic_of_50_partitions() {
    let server = Server::start();
    let topic = server.topic(2, &[]);
    let mut client = Program::start(franz_go().args([&server.address, &topic.name]));
    obey(&mut client, "init a, begin a, send a x, commit a, begin a, send a y, abort a");
    let described = output(tool(&server.address, "topics --describe --topic").arg(STATE_TOPIC));
    assert!(
        described.contains("PartitionCount: 50") && described.contains("cleanup.policy=compact"),
        "{described}"
    );

    let formatter = "--formatter org.apache.kafka.tools.consumer.TransactionLogMessageFormatter";
    let line = format!("console-consumer --from-beginning --topic {STATE_TOPIC} {formatter}");
    let printer = Program::start(&mut tool(&server.address, &line));
    let expected =
        ["Empty", "Ongoing", "PrepareCommit", "CompleteCommit", "Ongoing", "PrepareAbort", "CompleteAbort"];
    let (records, states) = wait_for("the formatter to print the abort", || {
        let printed = printer.printed();
        let records = serde_json::Deserializer::from_str(&printed).into_iter::<serde_json::Value>();
        let records =
            records.map_while(Result::ok).filter(|r| r["key"]["data"]["transactionalId"] == topic.name);
        let records = Vec::from_iter(records.map(|record| record["value"]["data"].clone()));
        let mut states = Vec::from_iter(records.iter().map(|data| data["transactionStatus"].clone()));
        states.dedup();
        (states.last()? == "CompleteAbort").then_some((records, states))
    });
    assert_eq!(states, expected);
    let prepared = records.iter().find(|data| data["transactionStatus"] == "PrepareCommit").unwrap();
    assert_eq!(prepared["transactionPartitions"][0]["topic"], topic.name, "{prepared}");
    assert_eq!(
        prepared["transactionPartitions"][0]["partitionIds"].as_array().unwrap().len(),
        2,
        "{prepared}"
    );
}

#[test]
fn kafka_transactions_lists_and_describes_and_finds_and_aborts_only_what_hangs() {
    const STRAY_PRODUCER: i64 = 1 << 40;
    let server = Server::with(&["transaction.partition.verification.enable=false"]);
    let topic = server.topic(2, &[]);
    let name = topic.name.as_str();
    let mut client = Program::start(franz_go().args([&server.address, name]));
    obey(&mut client, "init a, begin a, send a sound");
    // No coordinator knows of these. Only the first protocol can write them, and only unverified.
    for index in 0..2 {
        let mut partition = topic.partition(index);
        let batch = Batch::of("hanging").by(STRAY_PRODUCER, 0, 0).with(ATTRIBUTES, TRANSACTIONAL);
        let request =
            partition.produce_request(&batch).with_transactional_id(Some(TransactionalId("stray".into())));
        assert_eq!(
            partition.connection.call(11, &request).responses[0].partition_responses[0].base_offset,
            1
        );
    }

    let mut listed = table(&server, "list", &["TransactionalId", "TransactionState", "ProducerId"]);
    listed.retain(|row| row[0] == name);
    let (sound, stray) = (listed[0][2].as_str(), &*STRAY_PRODUCER.to_string());
    assert_eq!(listed, [[name, "Ongoing", sound]]);
    let line = format!("describe --transactional-id {name}");
    let described = table(&server, &line, &["ProducerId", "TransactionState", "TopicPartitions"]).remove(0);
    assert_eq!(described[..2], [sound, "Ongoing"]);
    assert_eq!(
        BTreeSet::from_iter(described[2].split(',')),
        [&*format!("{name}-0"), &*format!("{name}-1")].into()
    );
    let line = format!("describe-producers --topic {name} --partition 1");
    let mut producers = table(&server, &line, &["CurrentTransactionStartOffset", "ProducerId"]);
    producers.sort();
    assert_eq!(producers, [["0", sound], ["1", stray]]);

    // This asks shard 0 about the partitions of both shards.
    let line = format!("find-hanging --broker-id 1 --topic {name} --max-transaction-timeout 0");
    let mut hanging = table(&server, &line, &["Partition", "ProducerId", "StartOffset"]);
    hanging.sort();
    assert_eq!(hanging, [["0", stray, "1"], ["1", stray, "1"]]);

    obey(&mut client, "commit a, begin a, send a behind, commit a");
    output(&mut tool(
        &server.address,
        &format!("transactions abort --topic {name} --partition 1 --start-offset 1"),
    ));
    wait_until("the abort", || !is_unstable(&mut topic.partition(1)));
    assert_eq!(read_committed(&topic), [&["sound"][..], &["sound", "behind"]]);
}
