//! Runs whose consumers are groups.

use super::Run;
use super::common::background::Program;
use super::common::broker::Broker;
use super::common::cluster::Cluster;
use super::common::programs;

const PROMPT_GROUPS: [&str; 2] = ["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=6"];

pub(super) fn corelog(address: &str, arguments: &str) -> String {
    let mut command = programs::command(env!("CARGO_BIN_EXE_corelog"));
    programs::output(command.args(arguments.split(' ')).args(["--bootstrap-server", address]))
}

#[test]
fn members_share_the_partitions_and_commit_all_that_they_read() {
    let broker = Broker::start(&PROMPT_GROUPS);
    let flags =
        "quiet --duration 200ms --threads 2 --topics 2 --partitions 4 --consumers 2 --group-members 3";
    let run = Run::against(&broker.address(), flags).exits_with(0);
    assert_eq!(run.number("/totals/read_records"), 400);
    assert_eq!(corelog(&broker.address(), "group list --json").trim(), "[]");

    let run = Run::against(&broker.address(), &format!("{flags} --keep-topic")).exits_with(0);
    let group = format!("{}-group-1", run.result()["broker"]["topic"].as_str().unwrap());
    let script = "import sys, kafka\n\
        consumer = kafka.KafkaConsumer(bootstrap_servers=sys.argv[1], group_id=sys.argv[2])\n\
        topics = [topic for topic in consumer.topics() if not topic.startswith('__')]\n\
        print(sum(consumer.committed(kafka.TopicPartition(topic, index)) for topic in topics for index in range(4)))";
    assert_eq!(
        programs::output(programs::python().args(["-c", script, &broker.address(), &group])).trim(),
        "200"
    );
}

#[test]
fn a_rebalance_under_load_loses_and_doubles_nothing() {
    // On a machine so slow that the run ended before the rebalance, a longer one is tried.
    let met_a_rebalance = [2, 8, 32].into_iter().any(|seconds| {
        let broker = Broker::start(&PROMPT_GROUPS);
        let flags = format!("quiet --duration {seconds}s --threads 2 --group-members 3 --keep-topic");
        let mut run = Run::against(&broker.address(), &flags);
        run.await_measuring();
        let topics = corelog(&broker.address(), "topic list");
        let topic = topics.split_whitespace().find(|word| word.starts_with("corelog-bench-")).unwrap();
        let joining = ["-b", &broker.address(), "-G", &format!("{topic}-group-0"), topic];
        let _stranger = Program::start(programs::command("kcat").args(joining));
        let run = run.exits_with(0);
        run.read_back(1000 * seconds);
        run.number("/groups/rebalances") > 0
    });
    assert!(met_a_rebalance);
}

#[test]
fn groups_and_producers_outlast_the_death_of_a_coordinator_and_leader() {
    let met_the_death = [3, 12, 48].into_iter().any(|seconds| {
        let mut cluster = Cluster::start(3, &[PROMPT_GROUPS[0], PROMPT_GROUPS[1], "shards=1"]);
        let flags = format!(
            "quiet --rate 100 --duration {seconds}s --threads 2 --topics 2 --partitions 3 --replication-factor 3 \
             --min-isr 2 --consumers 16 --group-members 2 --keys uniform:100 --compression zstd --keep-topic"
        );
        let mut run = Run::against(&cluster.bootstrap(), &flags);
        run.await_measuring();
        cluster.kill(2);
        let run = run.exits_with(0);
        assert_eq!(run.number("/totals/read_records"), 1600 * seconds);
        run.is_marked("retried") && run.number("/groups/coordinator_changes") > 0
    });
    assert!(met_the_death);
}
