//! Stock clients keep working while the brokers that they use fail and restart.
//!
//! Each load program in tests/clients ends its arguments with `SERVERS GROUP TOPIC`. An idempotent producer
//! keeps writing the numbers 0, 1, 2... to each of the topic's partitions, and a group reads and commits them.
//! The program fails unless every number is acknowledged and read at the offset that equals it, with none
//! left out. It prints how many numbers have been read from every partition whenever that grows. When its
//! input ends it stops writing, and ends once it has read and committed all.

use super::groups::{OFFSETS, find};
use super::*;
use crate::clients::java;
use crate::common::background::Program;
use crate::common::programs::{command, installed, python, source};
use crate::common::wait_for;
use crate::wire::LATEST;
use crate::wire::admin::Election;

const PARTITIONS: i32 = 6;
const TOPIC_SETTINGS: &[(&str, &str)] = &[MIN_ISR_2, ("segment.bytes", "1048576")];
const SETTINGS: &[&str] =
    &["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=3", "min.insync.replicas=2"];

/// A load program, and the name of both its topic and its group.
struct Load(Program, &'static str);

impl Load {
    fn start(cluster: &Cluster, name: &'static str, mut program: std::process::Command) -> Load {
        cluster.create_spread(name, PARTITIONS, 3, TOPIC_SETTINGS);
        Load(Program::start(program.args([&cluster.bootstrap(), name, name])), name)
    }

    fn numbers_read(&self) -> i64 {
        self.0.lines().last().map_or(0, |line| line.parse().unwrap())
    }

    /// Waits until the group has read, from every partition, a record that is not yet written.
    #[track_caller]
    fn wait_for_progress(&mut self, cluster: &Cluster) {
        let ends = (0..PARTITIONS).map(|index| {
            wait_for("an end offset", || {
                let reply = cluster.leader(self.1, index).list_offset(LATEST);
                (reply.error_code == OK).then_some(reply.offset)
            })
        });
        let end = ends.max().unwrap();
        wait_until(&format!("{} to read past offset {end}", self.1), || {
            self.0.assert_running();
            self.numbers_read() > end
        });
    }

    /// Checks that the log and the committed offsets end where the program did.
    #[track_caller]
    fn finish(&mut self, cluster: &Cluster) {
        self.0.finish();
        let expected = [self.numbers_read(); PARTITIONS as usize];
        assert_eq!(
            Vec::from_iter((0..PARTITIONS).map(|index| cluster.leader(self.1, index).end_offset())),
            expected
        );
        assert_eq!(find(cluster, self.1).committed(&cluster.topic(self.1)), expected);
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Stop,
    /// The others may not have noticed when it is back.
    KillAndRestartAtOnce,
}

#[test]
fn fifty_rounds_of_faults_at_leaders_and_the_controller_lose_double_and_reorder_nothing() {
    let mut cluster = Cluster::start(3, &[SETTINGS, &["broker.session.timeout.ms=2000"]].concat());
    let mut program = command(installed("go-clients"));
    program.arg("load");
    let mut load = Load::start(&cluster, "t", program);
    load.wait_for_progress(&cluster);

    for round in 0..50 {
        // Four faults and three kinds of victim give every pair within twelve rounds.
        let fault = [Fault::Kill, Fault::Pause, Fault::Stop, Fault::KillAndRestartAtOnce][round % 4];
        let (role, node) = match round % 3 {
            0 => ("the controller", cluster.quorum_leader()),
            1 => ("the group's coordinator", find(&cluster, "t").node),
            _ => {
                let index = fastrand::i32(0..PARTITIONS);
                ("a leader", cluster.leader("t", index).topic.leaders[index as usize].node)
            }
        };
        let victim = node % 10_000;
        println!("round {round}: {fault:?} at node {victim}, {role}");
        match fault {
            Fault::Kill | Fault::KillAndRestartAtOnce => cluster.kill(victim),
            Fault::Pause => cluster.pause(victim),
            Fault::Stop => cluster.stop(victim),
        }
        if !matches!(fault, Fault::KillAndRestartAtOnce) {
            load.wait_for_progress(&cluster);
        }
        match fault {
            Fault::Pause => cluster.resume(victim),
            _ => cluster.restart(victim),
        }
        load.wait_for_progress(&cluster);
        // In the other rounds, the next fault may find this node still catching up.
        if round % 5 == 0 {
            cluster.wait_until_in_sync("t");
            (0..PARTITIONS).for_each(|index| _ = cluster.elect(Election::Preferred, "t", index));
        }
    }
    load.finish(&cluster);
    assert_identical_replicas(&mut cluster, &["t", OFFSETS]);
}

#[test]
fn a_rolling_restart_gives_the_java_client_and_librdkafka_no_fatal_error() {
    let mut cluster = Cluster::start(3, &[STEADY, SETTINGS].concat());
    let mut librdkafka = python();
    librdkafka.arg(source("tests/clients/load.py"));
    let mut loads =
        [Load::start(&cluster, "java", java("JavaLoad")), Load::start(&cluster, "librdkafka", librdkafka)];
    let topics = ["java", "librdkafka", OFFSETS];
    loads.iter_mut().for_each(|load| load.wait_for_progress(&cluster));
    for broker in 1..=3 {
        cluster.stop(broker);
        loads.iter_mut().for_each(|load| load.wait_for_progress(&cluster));
        cluster.restart(broker);
        topics.iter().for_each(|topic| _ = cluster.wait_until_in_sync(topic));
    }
    loads.iter_mut().for_each(|load| load.finish(&cluster));
    assert_identical_replicas(&mut cluster, &topics);
}
