//! Threads, topics, keys, codecs, several consumers, backlogs and a common start.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::common::broker::Broker;
use super::common::programs;
use super::fake_broker::{FakeBroker, Fault};
use super::{MS, Run, TWENTY_REQUESTS, unix_ms, with_fault};

impl Run {
    /// One figure of each second.
    fn each_second(&self, name: &str) -> Vec<u64> {
        let result = self.result();
        result["seconds"].as_array().unwrap().iter().map(|second| second[name].as_u64().unwrap()).collect()
    }
}

/// How often each key came, and to which partition.
fn keys_of(flags: &str) -> BTreeMap<(String, i32), usize> {
    let broker = FakeBroker::start(Fault::None);
    Run::against(&broker.address(), &format!("--record-bytes 24 {flags}")).exits_with(0);
    let mut counts = BTreeMap::new();
    for (partition, key) in &broker.state().keys {
        *counts.entry((String::from_utf8(key.to_vec()).unwrap(), *partition)).or_default() += 1;
    }
    counts
}

#[test]
fn threads_share_one_schedule_and_every_consumer_reads_every_topic() {
    let broker = Broker::start(&[]);
    for (shape, threads, consumers) in [
        ("--producers 7 --topics 3", 3, 2),
        ("--producers 2 --topics 5 --batches-per-request 2 --records-per-batch 4", 2, 1),
        ("--producers 4 --topics 2 --keys zipf:100 --compression lz4", 4, 5),
    ] {
        let flags = format!(
            "{shape} --threads {threads} --consumers {consumers} --rate 1000 --duration 200ms --partitions 4"
        );
        let run = Run::against(&broker.address(), &flags).exits_with(0);
        assert_eq!(run.number("/latency_ns/ack/count"), 200, "{shape}");
        assert_eq!(run.number("/totals/acknowledged_records"), 1600);
        assert_eq!(run.number("/totals/read_records"), 1600 * consumers);
        assert_eq!(run.number("/latency_ns/e2e/count"), 1600 * consumers);
        assert_eq!(run.result()["usage"]["generator_thread_cores"].as_array().unwrap().len(), threads);
    }
    assert_eq!(super::groups::corelog(&broker.address(), "topic list --json").trim(), "[]");
}

#[test]
fn threads_at_full_speed_share_the_bound_on_the_data() {
    let flags = "small --threads 3 --warmup 100s --duration 100s --max-bytes 170000";
    let run = Run::against(&FakeBroker::start(Fault::None).address(), flags).exits_with(0);
    run.read_back(1000);
    assert!(!run.is_marked("short_of_disk"));
}

#[test]
fn the_seconds_add_up_to_the_window_and_line_up_with_the_logs() {
    let broker = Broker::start(&[]);
    let flags = format!("quiet --threads 2 --duration 2100ms --broker-pid {}", broker.pid());
    let run = Run::against(&broker.address(), &flags).exits_with(0);
    let (records, read) = (run.each_second("records"), run.each_second("read_records"));
    let rate = run.result()["rates"]["records_per_second"].as_f64().unwrap();
    assert_eq!((records.len(), records.iter().sum::<u64>()), (3, (rate * 2.1).round() as u64));
    // A first second that a stall has stretched past the window's end also has records from outside it.
    let has_stalled = run.number("/latency_ns/e2e/max") > 1000 * MS;
    assert!(run.each_second("backlog_records")[0] == records[0].saturating_sub(read[0]) || has_stalled);
    assert!(run.each_second("broker_resident_bytes").iter().all(|&bytes| bytes > 1 << 20));
    let log = fs::read_to_string(run.out().join("ack.hlog")).unwrap();
    let starts = log.lines().filter_map(|line| line.split(',').next()?.parse::<f64>().ok());
    assert_eq!(Vec::from_iter(starts.take(3)), [0.0, 1.0, 2.0]);
    for log in ["lag.hlog", "service.hlog"] {
        assert_eq!(run.samples_ns(log).len(), 2100);
    }
}

#[test]
fn each_consumer_is_checked_by_itself() {
    assert_eq!(with_fault(Fault::Lose, "--consumers 3").exits_with(3).integrity(), [9, 0, 0, 0]);
    let flags = "--consumers 2 --compression zstd";
    assert_eq!(with_fault(Fault::Duplicate, flags).exits_with(3).integrity(), [0, 6, 0, 0]);
}

#[test]
fn a_run_without_a_consumer_says_that_it_is_unchecked() {
    let run = with_fault(Fault::Lose, "--consumers 0").exits_with(0);
    assert_eq!([run.number("/totals/acknowledged_records"), run.number("/totals/read_records")], [60, 0]);
    assert!(run.is_marked("unchecked") && !run.is_marked("consumer_behind"));
    run.says("nothing was read back");
}

#[test]
fn keys_go_to_the_partitions_that_another_client_chooses() {
    let counts =
        keys_of("--keys uniform:50 --partitions 7 --rate 1000 --duration 100ms --batches-per-request 9");
    assert_eq!((counts.len(), counts.values().sum::<usize>()), (50, 100 * 9 * 8));
    let script = "import sys\nfrom kafka.partitioner.default import murmur2\n\
        print([(murmur2(key.encode()) & 0x7fffffff) % 7 for key in sys.argv[1:]])";
    let printed =
        programs::output(programs::python().args(["-c", script]).args(counts.keys().map(|(key, _)| key)));
    let ours = Vec::from_iter(counts.keys().map(|&(_, partition)| partition));
    assert_eq!(serde_json::from_str::<Vec<i32>>(&printed).unwrap(), ours);
}

#[test]
fn keys_keep_their_distribution_across_nodes() {
    let shape = "--producers 1 --partitions 5 --rate 10000 --duration 200ms";
    let in_turn = keys_of(&format!("{shape} --records-per-batch 1 --keys round-robin:20"));
    assert!(in_turn.len() == 20 && in_turn.values().all(|count| (99..=101).contains(count)), "{in_turn:?}");

    // The weights are 1, 1/4, 1/9 and 1/16, and the margin is many standard deviations.
    let skewed = keys_of(&format!("{shape} --records-per-batch 1 --batches-per-request 10 --keys zipf:4:2"));
    assert_eq!(skewed.len(), 4);
    for (count, expected) in skewed.values().zip([14_049, 3_512, 1_561, 878]) {
        assert!(count.abs_diff(expected) < 500, "{skewed:?}");
    }
}

#[test]
fn each_codec_is_read_by_another_library_and_saves_what_is_not_random() {
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let broker = FakeBroker::start(Fault::None);
        let flags =
            format!("{TWENTY_REQUESTS} --record-bytes 30000 --compression {codec} --random-fraction 0.25");
        let run = Run::against(&broker.address(), &flags).exits_with(0);
        run.read_back(60);
        assert!(broker.state().values.iter().all(|value| value[7500..] == [0; 22_500]));
        assert!((24..33).contains(&(run.number("/totals/sent_bytes") * 100 / (60 * 30_000))), "{codec}");
    }
    let too_old = FakeBroker::with_versions(Fault::None, 6, 11);
    Run::against(&too_old.address(), "--compression zstd")
        .exits_with(1)
        .says("serves Produce versions 0..=6");
}

#[test]
fn batches_that_the_broker_compresses_are_checked_too() {
    let broker = Broker::start(&[]);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let flags = format!("quiet --duration 15ms --topic-config compression.type={codec}");
        Run::against(&broker.address(), &flags).exits_with(0).read_back(15);
    }
}

#[test]
fn compressed_and_keyed_batches_of_several_threads_follow_a_new_leader() {
    let flags = "--rate 1000 --duration 200ms --threads 2 --partitions 6 --batches-per-request 4 --consumers 2 \
        --records-per-batch 1 --keys uniform:100 --compression snappy --idempotent true";
    for fault in [Fault::HandOver, Fault::Crash] {
        let run = Run::against(&FakeBroker::start(fault).address(), flags).exits_with(0);
        assert_eq!(run.number("/totals/read_records"), 1600);
        assert!(run.is_marked("retried"));
    }
}

#[test]
fn a_backlog_is_written_in_large_requests_and_the_window_closes_once_it_is_read() {
    let broker = Broker::start(&[]);
    let flags = "small --producers 2 --threads 2 --topics 2 --rate 100 --backlog 8MB --consumers 2 --warmup 100ms --duration 100s";
    let run = Run::against(&broker.address(), flags).exits_with(0);
    run.says("The backlog is written.");
    let (records, drain) = (run.number("/totals/acknowledged_records"), &run.result()["drain"]);
    assert!(records >= 80_010 && run.number("/totals/sent_requests") < records / 5);
    assert_eq!(run.number("/totals/read_records"), 2 * records);
    assert_eq!((&drain["caught_up"], &drain["seconds"]), (&json!(true), &run.result()["measured_seconds"]));
    assert!(run.number("/drain/bytes") >= 16_000_000, "nothing was read before the window");
    assert!(run.number("/latency_ns/e2e/count") < 80_000, "the backlog is not timed");
}

#[test]
fn the_load_begins_at_the_time_given_or_not_at_all() {
    let broker = || FakeBroker::start(Fault::None).address();
    let at = |unix_ms| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(unix_ms));
    Run::against(&broker(), &format!("--start-at {}", at(unix_ms() - 1)))
        .exits_with(1)
        .says("--start-at passed");

    // On a machine so slow that the run was not ready in time, a later start is tried.
    let began_on_time = [1, 4, 16, 64].into_iter().any(|seconds| {
        let start_ms = unix_ms() + seconds * 1000;
        let mut run = Run::against(&broker(), &format!("{TWENTY_REQUESTS} --start-at {}", at(start_ms)));
        run.child.wait().unwrap().success() && run.number("/started_unix_ms") == start_ms
    });
    assert!(began_on_time);
}
