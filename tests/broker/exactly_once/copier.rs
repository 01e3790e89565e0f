//! Kafka's transactional message copier, which copies one partition up to the end that it had at its start.
//! Each input partition holds the numbers from 0 on.

use super::*;
use crate::clients::tool;
use crate::cluster::groups::{OFFSETS, find};
use crate::common::programs::kafka;
use crate::wire::admin::Election;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{Group, Producer, Server, Versions};

const INPUT: &str = "input";
const OUTPUT: &str = "output";
const GROUP: &str = "copiers";
/// Records that are added to a partition whenever its copier has none left.
const BACKLOG: usize = 20_000;
const TRANSACTION_RECORDS: i64 = 20;

fn copier(servers: &str, [input, output, group]: [&str; 3], index: i32, options: &str) -> Command {
    let mut copier = kafka("transactional-message-copier");
    copier.args(["--broker-list", servers, "--input-topic", input, "--output-topic", output]);
    copier.args(["--input-partition", &index.to_string(), "--consumer-group", group]);
    copier.args(["--transactional-id", &format!("{group}-{index}")]).args(options.split(' '));
    copier
}

fn add_backlog(partition: &mut Partition) {
    let numbers = Vec::from_iter((partition.end_offset()..).take(BACKLOG).map(|n| n.to_string()));
    for chunk in numbers.chunks(500) {
        partition.append(&Batch::new(&Vec::from_iter(chunk.iter().map(|n| (now_ms(), n.as_bytes())))));
    }
}

#[test]
fn a_copier_that_is_killed_inside_a_transaction_and_started_again_delivers_each_record_once() {
    const SIZE: i64 = 500;
    let server = Server::start();
    let (input, copy) = (server.topic(1, &[]), server.topic(1, &[]));
    add_backlog(&mut input.partition(0));
    let names = [&*input.name, &*copy.name, &*input.name];
    // The next copier waits for the offsets of the dead one's transaction until that times out.
    let options = format!("--transaction-size {SIZE} --transaction-timeout 8000");
    let mut first = Program::start(&mut copier(&server.address, names, 0, &options));
    let mut partition = copy.partition(0);
    wait_until("a transaction after the first to be half written", || {
        catch(&mut first, &input.name, &mut partition, || ());
        let reply = partition.fetch(0);
        let written = reply.high_watermark - reply.last_stable_offset;
        let is_midway = reply.last_stable_offset > 0 && (1..SIZE / 2).contains(&written);
        if !is_midway {
            first.resume();
        }
        is_midway
    });
    first.kill();
    output(&mut copier(&server.address, names, 0, "--transaction-size 2000"));

    let line = format!(
        "console-consumer --from-beginning --max-messages {BACKLOG} --isolation-level read_committed"
    );
    let printed = output(tool(&server.address, &line).args(["--topic", &copy.name]));
    assert_counts_up(&Vec::from_iter(printed.lines()), BACKLOG);
    let all = output(reader(&server.address, &copy.name, "%s").args([
        "-e",
        "-X",
        "isolation.level=read_uncommitted",
    ]));
    assert!(all.lines().count() > BACKLOG, "the log has no aborted record");
}

/// A copier that aborts some of its transactions, and the consumer of its output.
struct Lane {
    index: i32,
    copier: Program,
    consumer: Program,
}

impl Lane {
    fn start(cluster: &Cluster, index: i32) -> Lane {
        add_backlog(&mut cluster.leader(INPUT, index));
        let consumer =
            Program::start(reader(&cluster.bootstrap(), OUTPUT, "%s").args(["-p", &index.to_string()]));
        Lane { index, copier: Lane::start_copier(cluster, index), consumer }
    }

    fn start_copier(cluster: &Cluster, index: i32) -> Program {
        let options = format!("--enable-random-aborts --transaction-size {TRANSACTION_RECORDS}");
        Program::start(&mut copier(&cluster.bootstrap(), [INPUT, OUTPUT, GROUP], index, &options))
    }

    /// No fault at a broker may end a copier.
    fn keep_busy(&mut self, cluster: &Cluster) {
        if let Some(status) = self.copier.ended() {
            assert!(status.success(), "copier {} ended with {status}", self.index);
            add_backlog(&mut cluster.leader(INPUT, self.index));
            self.copier = Lane::start_copier(cluster, self.index);
        }
    }

    /// Leaves the copier paused inside a transaction, and gives the broker that coordinates it.
    fn catch(&mut self, cluster: &Cluster) -> i32 {
        let (id, mut partition) = (format!("{GROUP}-{}", self.index), cluster.leader(OUTPUT, self.index));
        wait_for("a copier to be inside a transaction", || {
            self.keep_busy(cluster);
            try_to_catch(&mut self.copier, &id, &mut partition)
        })
    }

    /// Kills the copier and fences it. The next one would do that itself, but only after it has waited for
    /// the pending offsets, until their timeout.
    fn kill(&mut self, cluster: &Cluster) {
        self.copier.kill();
        Producer::named(&cluster.address(), &format!("{GROUP}-{}", self.index), Versions::V2).started();
    }

    fn finish(&mut self, cluster: &Cluster) {
        self.catch(cluster);
        self.kill(cluster);
        output(&mut copier(
            &cluster.bootstrap(),
            [INPUT, OUTPUT, GROUP],
            self.index,
            "--transaction-size 2000",
        ));
    }
}

/// Waits until each copier has committed a transaction that has not begun yet.
#[track_caller]
fn wait_for_progress(cluster: &Cluster, lanes: &mut [Lane]) {
    let (group, input) = (find(cluster, GROUP), cluster.topic(INPUT));
    let before = group.committed(&input);
    wait_until("every copier to commit", || {
        lanes.iter_mut().for_each(|lane| lane.keep_busy(cluster));
        group.committed(&input).iter().zip(&before).all(|(now, before)| *now > before + TRANSACTION_RECORDS)
    });
}

/// Gives a restarted broker its leaderships back, which also moves coordinators that are at work.
fn restore_leaders(cluster: &Cluster) {
    for topic in [INPUT, OUTPUT, OFFSETS, STATE_TOPIC] {
        for index in 0..cluster.wait_until_in_sync(topic).len() {
            cluster.elect(Election::Preferred, topic, index as i32);
        }
        cluster.wait_for_topic(topic, "preferred leaders", |all| {
            all.iter().all(|partition| partition.leader == Some(partition.replicas[0]))
        });
    }
}

/// In each round one copier is held inside a transaction, while the other is wherever the kill finds it.
#[test]
fn rounds_of_kills_at_copiers_leaders_and_coordinators_deliver_each_input_exactly_once() {
    let rounds = std::env::var("CORELOG_COPIER_ROUNDS").map_or(30, |rounds| rounds.parse().unwrap());
    let mut cluster = three_brokers();
    for topic in [INPUT, OUTPUT] {
        cluster.create_spread(topic, 2, 3, &[("segment.bytes", "1048576")]);
    }
    Group::find(&cluster.address(), GROUP);
    let mut lanes = [0, 1].map(|index| Lane::start(&cluster, index));
    wait_for_progress(&cluster, &mut lanes);

    for round in 0..rounds {
        let lane = &mut lanes[fastrand::usize(..2)];
        let group_coordinator = find(&cluster, GROUP).node % 10_000;
        let leader = cluster.placements(OUTPUT)[lane.index as usize].leader;
        let coordinator = lane.catch(&cluster);
        let (role, broker) = [
            ("the copier", None),
            ("its output's leader", leader),
            ("its transaction's coordinator", Some(coordinator)),
            ("its group's coordinator", Some(group_coordinator)),
        ][round % 4];
        println!("round {round}: copier {}, killing {role} {broker:?}", lane.index);
        if let Some(broker) = broker {
            cluster.kill(broker);
            lane.copier.resume();
            wait_for_progress(&cluster, &mut lanes);
            cluster.restart(broker);
            restore_leaders(&cluster);
        } else {
            lane.kill(&cluster);
            lane.copier = Lane::start_copier(&cluster, lane.index);
        }
        wait_for_progress(&cluster, &mut lanes);
    }

    lanes.iter_mut().for_each(|lane| lane.finish(&cluster));
    let copy = cluster.topic(OUTPUT);
    wait_until_stable(&copy);
    for (lane, read_afterwards) in lanes.iter_mut().zip(read_committed(&copy)) {
        let count = cluster.leader(INPUT, lane.index).end_offset() as usize;
        assert_counts_up(&read_afterwards, count);
        let last = format!("\n{}\n", count - 1);
        wait_until("the consumer to read all", || lane.consumer.printed().ends_with(&last));
        assert_counts_up(&lane.consumer.lines(), count);
    }
}
