//! What users do with a cluster in their first weeks, with Kafka's own tools.

use std::process::Command;
use std::time::Instant;

use serde_json::json;
use tempfile::NamedTempFile;

use super::groups::{OFFSETS, find};
use super::throttles::{BYTES_PER_SECOND, PARTITIONS, assert_rate, fill_for_a_move, throttle};
use super::*;
use crate::clients::tool;
use crate::common::background::Program;
use crate::common::cluster::Node;
use crate::common::programs::{kafka, output, run};
use crate::wire::Group;
use crate::wire::admin::Resource;

const THREE_BROKERS: [i32; 3] = [0, 1, 2];

/// What a tool prints, whether it succeeds or not.
fn printed(command: &mut Command, input: &str) -> String {
    let finished = run(command, input.as_bytes());
    finished.stdout + &finished.stderr
}

/// The given fields of each partition's line of `topics --describe`, joined by blanks.
fn described(server: &str, options: &str, fields: &[&str]) -> Vec<String> {
    let text = output(&mut tool(server, &format!("topics --describe {options}")));
    let lines = text.lines().filter(|line| line.contains("\tPartition: "));
    let mut rows = Vec::from_iter(lines.map(|line| {
        let value = |field: &&str| {
            let found = line.split('\t').find_map(|cell| cell.strip_prefix(field)?.strip_prefix(": "));
            found.unwrap_or_else(|| panic!("no {field} in {line:?}"))
        };
        Vec::from_iter(fields.iter().map(value)).join(" ")
    }));
    rows.sort();
    rows
}

/// A file for `reassign-partitions`, with the replicas of each partition.
struct Plan(NamedTempFile);

impl Plan {
    fn new(topic: &str, replicas: &[&[i32]]) -> Plan {
        let rows = replicas.iter().enumerate();
        let rows =
            rows.map(|(index, brokers)| json!({ "topic": topic, "partition": index, "replicas": brokers }));
        let file = NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &json!({ "version": 1, "partitions": Vec::from_iter(rows) })).unwrap();
        Plan(file)
    }

    fn tool(&self, cluster: &Cluster, action: &str) -> Command {
        let mut command =
            tool(&cluster.address(), &format!("reassign-partitions {action} --reassignment-json-file"));
        command.arg(self.0.path());
        command
    }
}

#[test]
fn two_brokers_take_factors_up_to_two_spread_the_leaders_and_either_is_a_bootstrap_server() {
    let cluster = steady(2, &[]);
    cluster.wait_for_brokers(&[1, 2]);
    let servers = [1, 2].map(|broker| cluster[broker].address());
    let create = |server: &str, topic: &str, factor: i32| {
        let line = format!("topics --create --topic {topic} --partitions 4 --replication-factor {factor}");
        printed(&mut tool(server, &line), "")
    };
    assert_eq!(create(&servers[0], "single", 1), "Created topic single.\n");
    assert_eq!(create(&servers[1], "double", 2), "Created topic double.\n");
    let refusal = create(&servers[0], "triple", 3);
    assert!(refusal.contains("InvalidReplicationFactorException"), "{refusal}");

    cluster.wait_until_in_sync("double");
    let rows = described(&servers[0], "", &["Topic", "Leader", "Replicas", "Isr"]);
    let expected = ["double 1 1,2 1,2", "double 2 2,1 2,1", "single 1 1 1", "single 2 2 2"];
    assert_eq!(rows, expected.map(|row| [row; 2]).concat());

    // Each tool is given only the broker that lacks the topic.
    cluster.create("on-1", &[&[1]], &[]);
    cluster.create("on-2", &[&[2]], &[]);
    printed(&mut tool(&servers[1], "console-producer --topic on-1"), "through 2\n");
    assert_eq!(read(&mut cluster.leader("on-1", 0)), ["through 2"]);
    write(&mut cluster.leader("on-2", 0), &["through 1"]);
    let line = "console-consumer --topic on-2 --from-beginning --max-messages 1";
    assert_eq!(output(&mut tool(&servers[0], line)), "through 1\n");
}

#[test]
fn one_of_two_brokers_is_lost_and_returns() {
    let mut cluster = steady(2, &[]);
    let single = cluster.create("single", &[&[1], &[2]], &[]);
    let double = cluster.create("double", &[&[1, 2], &[2, 1]], &[]);
    cluster.create("strict", &[&[2, 1]], &[MIN_ISR_2]);
    for index in 0..2 {
        write(&mut single.partition(index), &["a"]);
        write(&mut double.partition(index), &["a"]);
    }
    cluster.kill(2);
    cluster.wait_for_brokers(&[1]);
    let server = cluster.address();
    let fields = ["Topic", "Partition", "Leader", "Isr"];
    assert_eq!(described(&server, "--unavailable-partitions", &fields), ["single 1 none "]);
    let short = described(&server, "--under-replicated-partitions", &fields);
    assert_eq!(short, ["double 0 1 1", "double 1 1 1", "single 1 none ", "strict 0 1 1"]);
    (0..2).for_each(|index| write(&mut cluster.leader("double", index), &["b"]));

    let line = "console-producer --topic strict --command-property acks=all --command-property retries=0";
    let refusal = printed(&mut tool(&server, line), "refused\n");
    assert!(refusal.contains("NotEnoughReplicasException"), "{refusal}");
    output(&mut tool(&server, "topics --create --topic meanwhile --partitions 2 --replication-factor 2"));
    (0..2).for_each(|index| write(&mut cluster.leader("meanwhile", index), &["a"]));

    cluster.restart(2);
    let topics = ["single", "double", "strict", "meanwhile"];
    topics.iter().for_each(|topic| _ = cluster.wait_until_in_sync(topic));
    assert_eq!(described(&server, "--under-replicated-partitions", &fields), [""; 0]);
    assert_eq!(read(&mut cluster.leader("single", 1)), ["a"]);

    // A clean stop of the other broker leaves the one that has caught up.
    cluster.stop(1);
    assert_eq!(cluster.wait_for_leader("single", 0, None).isr, [0; 0]);
    (0..2).for_each(|index| assert_eq!(read(&mut cluster.leader("double", index)), ["a", "b"]));
    cluster.restart(1);
    assert_identical_replicas(&mut cluster, &topics);
}

#[test]
fn kafka_configs_sets_the_four_throttles() {
    let cluster = Cluster::with_controller(&THREE_BROKERS, STEADY);
    cluster.create("t", &[&[0]], &[]);
    for (entity, resource, kind, value) in [
        ("brokers --entity-name 1", Resource::Broker(1), "rate", "104857600"),
        ("topics --entity-name t", Resource::Topic("t"), "replicas", "*"),
    ] {
        let keys = ["leader", "follower"].map(|side| format!("{side}.replication.throttled.{kind}"));
        let line = format!(
            "configs --alter --entity-type {entity} --add-config {}={value},{}={value}",
            keys[0], keys[1]
        );
        output(&mut tool(&cluster.address(), &line));
        keys.iter().for_each(|key| cluster.wait_for_setting(resource, key, Some(value)));
    }
}

#[test]
fn a_throttled_move_runs_at_its_rate_beside_clients_and_verify_lifts_the_throttle() {
    let cluster = Cluster::with_controller(&THREE_BROKERS, STEADY);
    let topic = cluster.create("t", &[&[0, 1][..]; PARTITIONS as usize], &[MIN_ISR_2]);
    let size_bytes = fill_for_a_move(&topic);
    let plan = Plan::new("t", &[&[0, 2][..]; PARTITIONS as usize]);
    let mut execute =
        Program::start(&mut plan.tool(&cluster, &format!("--execute --throttle {BYTES_PER_SECOND}")));
    wait_until("the move to start", || !cluster.moves("t").is_empty());
    let (start, mut client) = (Instant::now(), topic.partition(0));
    wait_until("the move to end", || {
        // Few, so that they add little to what is moved.
        if client.end_offset() < 52 + 10 * start.elapsed().as_secs() as i64 {
            let offset = client.append(&Batch::of("meanwhile"));
            assert_eq!(client.read_from(offset).len(), 1);
        }
        cluster.moves("t").is_empty()
    });
    assert_rate("reassign-partitions", size_bytes, start.elapsed());
    execute.finish();

    let rate = BYTES_PER_SECOND.to_string();
    cluster.wait_for_setting(Resource::Broker(2), "follower.replication.throttled.rate", Some(&rate));
    let verified = output(&mut plan.tool(&cluster, "--verify"));
    assert_eq!(verified.matches("is completed").count(), PARTITIONS as usize, "{verified}");
    for side in ["leader", "follower"] {
        cluster.wait_for_setting(
            Resource::Topic("t"),
            &format!("{side}.replication.throttled.replicas"),
            None,
        );
        for broker in THREE_BROKERS {
            cluster.wait_for_setting(
                Resource::Broker(broker),
                &format!("{side}.replication.throttled.rate"),
                None,
            );
        }
    }
}

#[test]
fn a_move_in_progress_is_described_listed_and_cancelled() {
    let cluster = Cluster::with_controller(&THREE_BROKERS, STEADY);
    let topic = cluster.create("t", &[&[0, 1]], &[]);
    let written = fill(&mut topic.partition(0), 200);
    let (plan, server) = (Plan::new("t", &[&[1, 2]]), cluster.address());
    output(&mut plan.tool(&cluster, "--execute --throttle 5000"));
    cluster.wait_for_topic("t", "the move", |all| all[0].replicas.len() == 3);
    let fields = ["Replicas", "Isr", "Adding Replicas", "Removing Replicas"];
    assert_eq!(described(&server, "--topic t", &fields), ["1,2,0 0,1 2 0"]);
    let listed = output(&mut tool(&server, "reassign-partitions --list"));
    assert!(listed.contains("t-0: replicas: 1,2,0. adding: 2. removing: 0."), "{listed}");
    wait_until("the copy to begin", || cluster.size_bytes(2, "t") > 0);

    let cancelled = output(&mut plan.tool(&cluster, "--cancel"));
    assert!(cancelled.contains("Successfully cancelled partition reassignment for: t-0"), "{cancelled}");
    cluster.wait_for_topic("t", "the old replicas", |all| all[0].replicas == [0, 1] && all[0].isr == [0, 1]);
    wait_until("the partial copy to go", || {
        cluster.size_bytes(2, "t") == 0 && !directory(&cluster, 2, &topic, 0).exists()
    });
    assert_eq!(cluster.leader("t", 0).contents(), written);
}

#[test]
fn the_fifty_partition_plan_makes_committed_offsets_survive_the_loss_of_any_broker() {
    const ORDERS: [[i32; 3]; 6] = [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], [2, 1, 0], [1, 0, 2]];
    let mut cluster =
        Cluster::with_controller(&THREE_BROKERS, &[STEADY, &["offsets.topic.replication.factor=1"]].concat());
    let topic = cluster.create("t", &[&THREE_BROKERS], &[]);
    // By Java's string hash, these fall on 50 partitions in a row.
    let groups = Vec::from_iter(('0'..).take(50).map(|letter| format!("g{letter}")));
    for (offset, group) in (0..).zip(&groups) {
        assert_eq!(Group::find(&cluster.address(), group).commit(&topic, 0, offset), OK);
    }
    assert_eq!(Vec::from_iter(cluster.placements(OFFSETS).iter().map(|it| it.replicas.len())), [1; 50]);

    let orders = Vec::from_iter(ORDERS.iter().cycle().take(50).map(|order| &order[..]));
    let plan = Plan::new(OFFSETS, &orders);
    output(&mut plan.tool(&cluster, "--execute"));
    cluster.wait_for_topic(OFFSETS, "the plan's replicas", |all| {
        all.iter()
            .zip(&orders)
            .all(|(partition, order)| partition.replicas == *order && partition.isr.len() == 3)
    });
    assert_eq!(output(&mut plan.tool(&cluster, "--verify")).matches("is completed").count(), 50);
    output(&mut tool(&cluster.address(), "leader-election --election-type preferred --all-topic-partitions"));
    cluster.wait_for_topic(OFFSETS, "the plan's leaders", |all| {
        all.iter().zip(&orders).all(|(partition, order)| partition.leader == Some(order[0]))
    });

    for broker in THREE_BROKERS {
        cluster.kill(broker);
        for (offset, group) in (0..).zip(&groups) {
            assert_eq!(find(&cluster, group).committed(&topic), [offset], "{group} without broker {broker}");
        }
        cluster.restart(broker);
        cluster.wait_until_in_sync(OFFSETS);
    }
    assert_identical_replicas(&mut cluster, &[OFFSETS]);
}

#[test]
fn deleting_a_topic_finishes_during_a_move_and_while_a_broker_is_down_which_drops_it_on_return() {
    let mut cluster = Cluster::with_controller(&THREE_BROKERS, STEADY);
    let old = cluster.create("t", &[&[0, 1]], &[]);
    fill(&mut old.partition(0), 200);
    throttle(&cluster, "leader", 0, "t", 5000);
    cluster.reassign("t", 0, &[0, 2]);
    wait_until("the copy to begin", || cluster.size_bytes(2, "t") > 0);
    let has_files = |cluster: &Cluster, broker| directory(cluster, broker, &old, 0).exists();
    wait_until("the follower's files", || has_files(&cluster, 1));
    cluster.kill(1);

    output(&mut tool(&cluster.address(), "topics --delete --topic t"));
    wait_until("the topic to go", || {
        [0, 2].iter().all(|&id| cluster.view(id, "t").is_none() && !has_files(&cluster, id))
    });
    assert_eq!(cluster.moves("t"), []);
    write(&mut cluster.create("t", &[&[0, 1]], &[]).partition(0), &["new"]);
    assert!(has_files(&cluster, 1));
    cluster.restart(1);
    wait_until("the returning broker to drop the topic", || !has_files(&cluster, 1));
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn kafka_metadata_quorum_describes_the_leader_the_voters_and_the_observers() {
    let mut cluster = Cluster::start(3, STEADY);
    cluster.add(Node::broker(4));
    let leader = cluster.quorum_leader();
    let describe = |what| {
        output(kafka("metadata-quorum").args(["--bootstrap-server", &cluster[4].address(), "describe", what]))
    };

    let status = describe("--status");
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    let ids = |name| {
        let peers: Vec<serde_json::Value> = serde_json::from_str(field(name)).unwrap();
        let mut ids = Vec::from_iter(peers.iter().map(|peer| peer["id"].as_i64().unwrap()));
        ids.sort();
        ids
    };
    assert_eq!((ids("CurrentVoters:"), ids("CurrentObservers:")), (vec![1, 2, 3], vec![4]), "{status}");
    assert_eq!(field("LeaderId:"), leader.to_string());

    let table = describe("--replication");
    let rows = table.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()));
    let mut roles = Vec::from_iter(rows.map(|row| (row[0].parse().unwrap(), row[row.len() - 1])));
    roles.sort();
    let voters = (1..=3).map(|id| (id, if id == leader { "Leader" } else { "Follower" }));
    assert_eq!(roles, Vec::from_iter(voters.chain([(4, "Observer")])), "{table}");
}
