//! `corelog produce`, and `corelog consume` without a group.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{BINARY, Background, Cli, assert_failed, assert_quiet, numbered, sorted_numbers, start};
use crate::common::{programs, wait_until};

on_both_brokers![
    keys_headers_and_nulls_come_back,
    json_records_copy_a_topic_exactly,
    every_codec_is_written_and_read,
    reading_starts_at_an_offset_or_a_time,
    produce_stops_at_a_bad_line_and_says_how_far_it_got,
    batches_keep_to_the_topics_size_limit,
];

fn keys_headers_and_nulls_come_back(cli: &Cli) {
    let input = "\u{feff}a,1,x\r\n\r\nNULL,é\r\nb,NULL\r\n,";
    let produced = cli.run("produce fields -K , --null-marker NULL -H h=1 -H h=2=3", input);
    assert_eq!(produced.stdout, "Wrote 4 records to topic \"fields\".\n", "{produced:?}");
    assert!(produced.stderr.contains("the broker created it"), "{produced:?}");
    assert_eq!(cli.read("fields"), "1,x\né\nnull\n\n");
    assert_eq!(cli.read("fields -K : --null-marker ~"), "a:1,x\n~:é\nb:~\n:\n");
    let all = "--print-key --print-headers --print-offset --print-partition --print-topic";
    assert_eq!(cli.read(&format!("fields -n 1 {all}")), "fields\t0\t0\th=1,h=2=3\ta\t1,x\n");
}

fn json_records_copy_a_topic_exactly(cli: &Cli) {
    cli.feed("produce original --input-format whole --key blob", b"\xff\xfe\r\n\0");
    let typed = concat!(
        r#"{"value":null,"key":"a\nb","timestamp_ms":5,"#,
        r#""headers":[{"key":"h","value_base64":"/w=="},{"key":"n"}]}"#
    );
    cli.feed("produce original --input-format json", typed);
    let original = cli.read("original --json");
    let records: Vec<Value> = original.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(records[0]["value_base64"], "//4NCgA=");
    let headers = json!([{ "key": "h", "value_base64": "/w==" }, { "key": "n", "value": null }]);
    let second = json!({
        "topic": "original", "partition": 0, "offset": 1, "timestamp_ms": 5,
        "key": "a\nb", "value": null, "headers": headers
    });
    assert_eq!(records[1], second);
    cli.feed("produce copy --input-format json", &original);
    assert_eq!(cli.read("copy --json"), original.replace("original", "copy"));
}

fn every_codec_is_written_and_read(cli: &Cli) {
    cli.text("topic create packed --config max.message.bytes=20000");
    // Only compression gets this record under the limit.
    let input = numbered(0..500) + &"x".repeat(100_000) + "\n";
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        cli.feed(&format!("produce packed --compression {codec}"), &input);
    }
    assert!(cli.read("packed") == input.repeat(4));
}

fn reading_starts_at_an_offset_or_a_time(cli: &Cli) {
    cli.text("topic create timed --partitions 2 --config retention.ms=-1");
    let record =
        |n: i64| format!("{{\"value\":\"{n}\",\"timestamp_ms\":{}}}\n", 1_740_830_400_000 + n * 1000);
    cli.feed("produce timed --partition 1 --input-format json", String::from_iter((0..10).map(record)));
    assert_eq!(cli.text("consume timed -e --partition 1 --offset 7"), "7\n8\n9\n");
    assert_eq!(cli.text("consume timed -e --offset -2"), "8\n9\n");
    assert_eq!(cli.text("consume timed -e --offset -20"), numbered(0..10));
    let from_time = cli.text("consume timed -n 1 --from-datetime 2025-03-01T12:00:03.5Z --print-timestamp");
    assert_eq!(from_time, "2025-03-01T12:00:04.000Z\t4\n");
    assert_eq!(cli.text("consume timed -e --from-datetime 2025-03-02"), "");
    assert_eq!(cli.text("consume timed --idle-timeout 1ms"), "");
    cli.fails("consume timed --offset 7", 2, "add --partition");
    cli.fails("consume timed --partition 1 --offset 11", 1, "give one from 0 to 10");
}

fn produce_stops_at_a_bad_line_and_says_how_far_it_got(cli: &Cli) {
    cli.text("topic create strict --config cleanup.policy=compact");
    let stopped = cli.run("produce strict -K : --json", "a:1\nb:2\nc\nd:4\n");
    assert_failed(&stopped, 1, "stopped with 2 records acknowledged: line 3: it has no \":\"");
    assert_eq!(stopped.stdout, "{\"acknowledged\":2,\"complete\":false,\"topic\":\"strict\"}\n");
    assert_failed(&cli.run("produce strict", "keyless\n"), 1, "(INVALID_RECORD)");
    assert_failed(
        &cli.run("produce strict --input-format json", r#"{"key":"a"}"#),
        1,
        "line 1: it has no \"value\"",
    );
    assert_failed(&cli.run("produce strict --input-format json", r#"{"id":1}"#), 1, "unknown field `id`");
    assert_eq!(cli.read("strict"), "1\n2\n");
}

fn batches_keep_to_the_topics_size_limit(cli: &Cli) {
    cli.text("topic create narrow --partitions 3 --config max.message.bytes=2000");
    let stopped = cli.run("produce narrow", numbered(0..2000) + &"x".repeat(2000) + "\nafter\n");
    assert_failed(&stopped, 1, "stopped with 2000 records acknowledged");
    assert_failed(&stopped, 1, "max.message.bytes is 2000");
    assert_eq!(sorted_numbers(&cli.read("narrow")), Vec::from_iter(0..2000));
    assert!(!cli.read("narrow --partition 2").is_empty() && !cli.read("narrow --partition 0").is_empty());
}

#[test]
fn keys_go_where_the_java_client_puts_them() {
    let (_broker, cli) = start(&["num.partitions=7"]);
    let input = String::from_iter((0..200).map(|n| format!("{}{n}\t{n}\n", "é".repeat(n % 9))));
    cli.feed(r"produce ours --key-separator \t", &input);
    let java = "--topic javas --reader-property parse.key=true --compression-codec snappy";
    assert!(
        programs::run(cli.kafka_tool("console-producer", java).env("LC_ALL", "C.UTF-8"), input.as_bytes())
            .status
            .success()
    );
    let [ours, javas] = ["ours", "javas"].map(|topic| {
        let printed = cli.read(&format!("{topic} --print-partition --print-key"));
        std::collections::BTreeSet::from_iter(printed.lines().map(String::from))
    });
    assert_eq!((ours.len(), &ours), (200, &javas));
}

#[test]
fn a_missing_topic_is_not_created_if_the_broker_forbids_it() {
    let (_broker, cli) = start(&["auto.create.topics.enable=false"]);
    assert_failed(&cli.run("produce typo", "a\n"), 3, "there is no topic \"typo\"");
}

#[test]
fn both_ends_ride_out_kills_of_the_broker_without_loss_or_repeats() {
    const ROUND: usize = 40_000;
    let (mut broker, cli) = start(&[]);
    cli.text("topic create rough");
    let consumer =
        Background::start(cli.command(&format!("consume rough --from-beginning -n {}", 3 * ROUND)));
    let mut producer =
        Background::start_with(cli.command("produce rough"), |command| _ = command.stdin(Stdio::piped()));
    let mut stdin = producer.child.stdin.take().unwrap();
    for round in 0..3 {
        stdin.write_all(numbered(round * ROUND..(round + 1) * ROUND).as_bytes()).unwrap();
        wait_until("both to be connected", || !consumer.printed().is_empty());
        broker.kill();
        broker.restart(&[]);
    }
    drop(stdin);
    assert_quiet(&producer.finish());
    assert!(consumer.finish().stdout == numbered(0..3 * ROUND));
    assert_eq!(cli.json("topic describe rough")["partitions"][0]["end_offset"], 3 * ROUND);
}

/// Passes requests on until the broker has answered a Produce, and hangs up in place of that answer.
fn relay_until_produce(mut client: TcpStream, mut broker: TcpStream) {
    let read_frame = |from: &mut TcpStream| {
        let mut frame = vec![0; 4];
        from.read_exact(&mut frame).unwrap();
        let size_bytes = u32::from_be_bytes(frame[..].try_into().unwrap());
        from.take(size_bytes.into()).read_to_end(&mut frame).unwrap();
        frame
    };
    loop {
        let request = read_frame(&mut client);
        broker.write_all(&request).unwrap();
        let reply = read_frame(&mut broker);
        if request[4..6] == [0, 0] {
            return;
        }
        client.write_all(&reply).unwrap();
    }
}

#[test]
fn a_batch_whose_acknowledgement_is_lost_is_stored_once() {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let cli = Cli::at(relay.local_addr().unwrap().to_string());
    let (broker, _) = start(&["shards=1", &format!("advertised.listeners=PLAINTEXT://{}", cli.address)]);
    let address = broker.address();
    std::thread::spawn(move || {
        let mut pairs =
            relay.incoming().map(|client| (client.unwrap(), TcpStream::connect(&address).unwrap()));
        let (client, broker) = pairs.next().unwrap();
        relay_until_produce(client, broker);
        for (client, broker) in pairs {
            for (from, to) in [(&client, &broker), (&broker, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    assert_eq!(cli.feed("produce once", "a\nb\n"), "Wrote 2 records to topic \"once\".\n");
    assert_eq!(cli.read("once"), "a\nb\n");
}

#[test]
fn produce_sends_a_line_at_once_and_fails_if_the_next_is_not_acknowledged() {
    let (mut broker, cli) = start(&[]);
    cli.text("topic create lost");
    let command = cli.command("produce lost --timeout 5s");
    let mut producer = Background::start_with(command, |command| _ = command.stdin(Stdio::piped()));
    let mut stdin = producer.child.stdin.take().unwrap();
    stdin.write_all(b"first\n").unwrap();
    assert_eq!(cli.text("consume lost --from-beginning -n 1"), "first\n");
    broker.kill();
    // It has failed already if the kill came before the first acknowledgement.
    let _ = stdin.write_all(b"second\n");
    assert_failed(&producer.finish(), 4, "gave up after 5s");
}

#[test]
fn consume_follows_new_partitions_and_ends_quietly_on_ctrl_c() {
    let (_broker, cli) = start(&[]);
    cli.feed("produce live", "old\n");
    let consumer = Background::start(cli.command("consume live --offset -1"));
    wait_until("the first record", || consumer.printed() == "old\n");
    cli.text("topic alter live --partitions 2");
    cli.feed("produce live --partition 1", "new\nnewer\n");
    wait_until("the new partition's records", || consumer.printed() == "old\nnew\nnewer\n");
    assert_quiet(&consumer.signal(Signal::INT));
}

#[test]
fn consume_ends_quietly_when_its_reader_goes_or_stalls() {
    let (_broker, cli) = start(&[]);
    cli.feed("produce quiet", "0\n");
    cli.feed("produce busy", numbered(0..50_000));
    for (topic, closes) in [("quiet", true), ("busy", true), ("busy", false)] {
        let command = cli.command(&format!("consume {topic} --from-beginning"));
        let mut consumer = Background::start_with(command, |command| _ = command.stdout(Stdio::piped()));
        let mut lines = BufReader::new(consumer.child.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "0");
        if closes {
            drop(lines);
            assert_quiet(&consumer.finish());
        } else {
            assert_quiet(&consumer.signal(Signal::INT));
        }
    }
}

#[test]
fn control_characters_are_escaped_for_a_terminal_only() {
    let (_broker, cli) = start(&[]);
    cli.feed("produce raw", "a\x1b[2Jb\n");
    assert_eq!(cli.read("raw"), "a\x1b[2Jb\n");
    let mut terminal = programs::python();
    terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", BINARY]);
    terminal.args(["consume", "raw", "--from-beginning", "-e", "-b", &cli.address]);
    assert_eq!(programs::output(&mut terminal), "a\\u{1b}[2Jb\r\n");
}

#[test]
fn consume_steps_over_what_compaction_has_removed() {
    let (_broker, cli) = start(&["log.cleaner.backoff.ms=20", "log.retention.check.interval.ms=20"]);
    let eager = "-c cleanup.policy=compact -c max.compaction.lag.ms=50 -c delete.retention.ms=1";
    cli.text(&format!("topic create thin {eager}"));
    // Each producer's last batch stays, even when it has lost all its records.
    for input in ["a:1\n", "a:2\nb:1\nc:1\na:3\n", "c:null\n", "d:1\n"] {
        cli.feed("produce thin -K : --null-marker null", input);
    }
    wait_until("compaction", || cli.read("thin --print-offset -K :") == "2\tb:1\n4\ta:3\n6\td:1\n");
    assert_eq!(cli.text("consume thin -e --offset 3"), "3\n1\n");
}
