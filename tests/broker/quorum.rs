//! The metadata quorum with real processes: forming, joining, losing and replacing nodes, and what is refused.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::common::broker::Broker;
use crate::common::cluster::{Cluster, Node};
use crate::common::{PATIENCE, wait_for, wait_until};
use crate::wire::batch::Batch;
use crate::wire::{Connection, OK, Topic, creatable, name};

const SMALL: &[&str] = &["shards=1"];

/// The voters and the observers, each with its directory.
fn members(server: &str) -> [Vec<(i32, Uuid)>; 2] {
    let log = TopicData::default().with_topic_name(name("__cluster_metadata"));
    let request = DescribeQuorumRequest::default()
        .with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
    let log =
        wait_for("a quorum", || Connection::open(server).call(2, &request).topics.pop()?.partitions.pop());
    let member = |state: &ReplicaState| (state.replica_id.0, state.replica_directory_id);
    [log.current_voters, log.observers].map(|states| states.iter().map(member).collect())
}

fn ids(members: &[(i32, Uuid)]) -> Vec<i32> {
    members.iter().map(|(id, _)| *id).collect()
}

fn wait_for_voters(server: &str, expected: &[i32]) -> Vec<(i32, Uuid)> {
    wait_for(&format!("the voters {expected:?}"), || {
        let [voters, _] = members(server);
        (ids(&voters) == expected).then_some(voters)
    })
}

fn cluster_id(node: &Broker) -> String {
    Connection::open(&node.address()).call(1, &DescribeClusterRequest::default()).cluster_id.to_string()
}

fn try_create(node: &Broker, topic: &str) -> (i16, String) {
    let request = CreateTopicsRequest::default().with_topics(vec![creatable(topic, 1, &[])]);
    let reply = Connection::open(&node.address()).call(7, &request.with_timeout_ms(60_000)).topics.remove(0);
    (reply.error_code, reply.error_message.unwrap_or_default().to_string())
}

/// A try that an election interrupts may or may not have worked.
fn create(node: &Broker, topic: &str) {
    let done = [OK, ResponseError::TopicAlreadyExists.code()];
    wait_until("a topic to be created", || done.contains(&try_create(node, topic).0));
}

fn wait_for_log(node: &Broker, text: &str) {
    wait_until(&format!("the log to say {text:?}"), || node.log().contains(text));
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

#[track_caller]
fn assert_refused(node: &mut Broker, cause: &str) {
    assert_eq!(node.wait_for_exit().code(), Some(1));
    assert!(node.log().contains(cause), "{}", node.log());
}

#[test]
fn three_voters_form_one_cluster_and_outlive_their_leader() {
    let mut cluster = Cluster::start(3, SMALL);
    cluster.wait_for_brokers(&[1, 2, 3]);
    let id = cluster_id(&cluster[1]);
    for node in 1..=3 {
        create(&cluster[node], &format!("t{node}"));
        assert!(cluster.view(node, &format!("t{node}")).is_some(), "a reply follows the local image");
        assert_eq!(cluster_id(&cluster[node]), id);
    }
    let leader = cluster.quorum_leader();
    cluster.kill(leader);
    cluster.wait_for_brokers(&cluster.awake());
    create(&cluster[cluster.awake()[0]], "later");
    cluster.restart(leader);
    assert!(["t1", "t2", "t3", "later"].iter().all(|topic| cluster.view(leader, topic).is_some()));

    (1..=3).for_each(|node| cluster.kill(node));
    cluster.restart_all(&[1, 2, 3]);
    cluster.placements("later");
    assert_eq!(cluster_id(&cluster[2]), id);
}

#[test]
fn five_voters_outlive_two() {
    let mut cluster = Cluster::start(5, SMALL);
    for _ in 0..2 {
        cluster.kill(cluster.quorum_leader());
    }
    create(&cluster[cluster.awake()[0]], "t");
    cluster.wait_for_brokers(&cluster.awake());
    cluster.placements("t");
}

#[test]
fn brokers_follow_separate_controllers_through_a_crash_and_a_pause() {
    let nodes = [7, 8, 9].map(Node::controller).into_iter().chain([1, 2].map(Node::broker));
    let mut cluster = Cluster::of(nodes, SMALL);
    wait_until("both brokers to be observers", || {
        members(&cluster.address()).map(|all| ids(&all)) == [vec![7, 8, 9], vec![1, 2]]
    });
    assert!(!cluster[1].data_dir().join("metadata.redb").exists());
    let leader = cluster.quorum_leader();
    cluster.kill(leader);
    create(&cluster[1], "a");
    cluster.restart(leader);
    cluster.pause(cluster.quorum_leader());
    create(&cluster[2], "b");
    cluster.placements("a");
    cluster.placements("b");
    cluster.wait_for_brokers(&[1, 2]);
}

#[test]
fn a_stopping_leader_hands_over_its_partitions_and_the_quorum() {
    let mut cluster = Cluster::start(3, &["shards=1", "controller.quorum.election.timeout.ms=5000"]);
    let leader = cluster.quorum_leader();
    let other = leader % 3 + 1;
    cluster.create("t", &[&[leader, other]], &[]);
    cluster.stop(leader);
    assert!(cluster[leader].log().contains("now leads the quorum"));
    cluster.wait_for_leader("t", 0, Some(other));
    let marker = cluster[leader].data_dir().join("clean-stop");
    assert!(marker.exists());
    cluster.restart(leader);
    assert!(!marker.exists());
}

#[test]
fn a_paused_broker_is_fenced_and_comes_back_but_a_paused_controller_fences_nobody() {
    let mut cluster = Cluster::with_controller(&[1, 2], SMALL);
    cluster.create("t", &[&[1]], &[]);
    cluster.pause(2);
    cluster.wait_for_brokers(&[1]);
    cluster.resume(2);
    cluster.wait_for_brokers(&[1, 2]);

    let before = cluster.placements("t");
    cluster.pause(Cluster::CONTROLLER);
    // The refusal takes longer than a session lasts.
    assert_eq!(try_create(&cluster[1], "u").0, ResponseError::RequestTimedOut.code());
    cluster.resume(Cluster::CONTROLLER);
    create(&cluster[1], "u");
    assert_eq!(cluster.placements("t"), before);
}

#[test]
fn a_voter_that_is_far_behind_catches_up_from_a_snapshot() {
    let mut cluster = Cluster::start(3, SMALL);
    cluster.stop(3);
    // Together far more than the log keeps.
    let long = "x".repeat(30_000);
    for number in 0..40 {
        Topic::create(&cluster[1].address(), &format!("t{number}"), 1, &[("message.format.version", &long)]);
    }
    // A leader puts off purging while it tries to reach a voter. The other has no such reason, and must lead next.
    cluster.stop(cluster.quorum_leader());
    cluster.restart(3);
    assert!(cluster[3].log().contains("from a snapshot"));
    assert!(cluster.view(3, "t0").is_some() && cluster.view(3, "t39").is_some());
}

#[test]
fn a_wiped_voter_returns_under_a_new_identity() {
    let mut cluster = Cluster::start(3, SMALL);
    create(&cluster[2], "t");
    let before = wait_for_voters(&cluster[2].address(), &[1, 2, 3]);
    cluster.kill(1);
    cluster.wipe(1);
    cluster.restart(1);
    assert_eq!(cluster_id(&cluster[1]), cluster_id(&cluster[2]));
    wait_until("the new directory to vote in place of the old", || {
        let [voters, observers] = members(&cluster[2].address());
        voters[0] != before[0] && voters[1..] == before[1..] && observers.is_empty()
    });
    cluster.kill(2);
    create(&cluster[1], "u");
    assert!(cluster.view(1, "t").is_some());
}

#[test]
fn a_dead_voter_is_replaced_by_one_with_another_id() {
    let mut cluster = Cluster::start(3, SMALL);
    let server = cluster[1].address();
    let voters = wait_for_voters(&server, &[1, 2, 3]);
    let remove = |(id, directory): (i32, Uuid)| {
        let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id);
        Connection::open(&server).call(0, &request.with_voter_directory_id(directory)).error_code
    };
    assert_eq!(remove(voters[2]), ResponseError::InvalidRequest.code());
    cluster.kill(3);
    let mut new = cluster.outsider(Node::combined(4));
    let addresses = [&cluster[1], &cluster[2], &new].map(Broker::controller_address);
    new.restart(&[&format!(
        "controller.quorum.voters=1@{},2@{},4@{}",
        addresses[0], addresses[1], addresses[2]
    )]);
    wait_for_voters(&server, &[1, 2, 3, 4]);
    wait_until("the removal", || [OK, ResponseError::VoterNotFound.code()].contains(&remove(voters[2])));
    wait_for_voters(&server, &[1, 2, 4]);
    cluster.kill(2);
    create(&cluster[1], "t");
    create(&new, "u");
}

#[test]
fn one_node_grows_to_three_and_keeps_its_records() {
    let mut first = Broker::start(SMALL);
    let (id, batch) = (cluster_id(&first), Batch::of("kept"));
    Topic::create(&first.address(), "t", 1, &[]).partition(0).append(&batch);
    first.stop();
    let backup = first.data_dir().with_file_name("backup");
    copy(&first.data_dir(), &backup);

    let mut nodes = [first, Broker::prepare(None), Broker::prepare(None)];
    let voters = (1..).zip(&nodes).map(|(id, node)| format!("{id}@{}", node.controller_address()));
    let voters = format!("controller.quorum.voters={}", Vec::from_iter(voters).join(","));
    for (id, node) in (1..).zip(&mut nodes) {
        let listeners =
            format!("listeners=PLAINTEXT://{},CONTROLLER://{}", node.address(), node.controller_address());
        node.set(&[&format!("node.id={id}"), &listeners, &voters, "shards=1"]);
    }
    nodes[1..].iter_mut().for_each(|node| node.spawn(&[]));
    wait_for_log(&nodes[1], "has no cluster yet");
    nodes[0].spawn(&[]);
    nodes.iter_mut().for_each(Broker::wait_until_ready);
    wait_for_voters(&nodes[2].address(), &[1, 2, 3]);
    assert!(nodes.iter().all(|node| cluster_id(node) == id));
    let mut partition = Topic::find(&nodes[0].address(), "t").partition(0);
    assert_eq!(partition.contents(), [batch]);
    nodes[0].kill();
    create(&nodes[1], "u");
    nodes[0].spawn(&[&format!("log.dirs={}", backup.display())]);
    assert_refused(&mut nodes[0], "from before it had other voters");
}

#[test]
fn voters_without_ids_form_a_cluster_and_may_all_move() {
    let mut nodes = [(); 3].map(|()| Broker::prepare(None));
    for (topic, place) in [("before", 4), ("after", 5)] {
        let address = |node: &Broker| format!("127.0.0.1:{}", node.port(place));
        let servers =
            format!("controller.quorum.bootstrap.servers={}", nodes.each_ref().map(address).join(","));
        for (id, node) in (1..).zip(&mut nodes) {
            let listeners =
                format!("listeners=PLAINTEXT://{},CONTROLLER://{}", node.address(), address(node));
            node.spawn(&[&format!("node.id={id}"), &listeners, &servers, "shards=1"]);
        }
        nodes.iter_mut().for_each(Broker::wait_until_ready);
        create(&nodes[2], topic);
        assert_eq!(try_create(&nodes[0], "before").0, ResponseError::TopicAlreadyExists.code());
        nodes.iter_mut().for_each(Broker::kill);
    }
}

#[test]
fn a_voter_that_becomes_only_a_broker_keeps_its_records_and_cannot_found_a_cluster() {
    let mut cluster = Cluster::start(3, SMALL);
    cluster.create("t", &[&[3]], &[]);
    let batch = Batch::of("kept");
    cluster.leader("t", 0).append(&batch);
    cluster.stop(3);
    let listeners = format!("listeners=PLAINTEXT://{}", cluster[3].address());
    cluster[3].spawn(&[&listeners, "controller.quorum.voters="]);
    assert_refused(&mut cluster[3], "has no controller listener");
    let servers = [1, 2].map(|id| cluster[id].controller_address()).join(",");
    cluster[3].restart(&["process.roles=broker", &format!("controller.quorum.bootstrap.servers={servers}")]);
    assert_eq!(cluster.leader("t", 0).contents(), [batch]);
}

#[test]
fn a_second_process_with_a_live_nodes_id_is_refused() {
    let mut cluster = Cluster::start(3, SMALL);
    cluster.add(Node::broker(4));
    cluster.create("t", &[&[3], &[4]], &[]);
    let before = (cluster.placements("t"), members(&cluster.address())[0].clone());
    for node in [Node::broker(4), Node::combined(3), Node::controller(3)] {
        let mut twin = cluster.outsider(node);
        let servers = [1, 2, 3].map(|id| cluster[id].controller_address()).join(",");
        twin.spawn(&["controller.quorum.voters=", &format!("controller.quorum.bootstrap.servers={servers}")]);
        assert_refused(&mut twin, "Another process is running as node");
    }
    assert_eq!((cluster.placements("t"), members(&cluster.address())[0].clone()), before);
}

#[test]
fn a_copy_of_a_running_voter_is_refused() {
    let mut cluster =
        Cluster::of([Node::broker(1), Node::controller(7), Node::controller(8), Node::controller(9)], SMALL);
    let mut clone = cluster.outsider(Node::controller(9));
    cluster.stop(9);
    copy(&cluster[9].data_dir(), &clone.data_dir());
    cluster.restart(9);
    let servers = [7, 8].map(|id| cluster[id].controller_address()).join(",");
    clone.spawn(&["controller.quorum.voters=", &format!("controller.quorum.bootstrap.servers={servers}")]);
    assert_refused(&mut clone, "Another process is running as node 9");
}

#[test]
fn a_broker_that_was_replaced_while_it_hung_exits() {
    let mut cluster = Cluster::with_controller(&[1], SMALL);
    cluster.pause(1);
    let mut successor = cluster.outsider(Node::broker(1));
    successor.restart(&[]);
    cluster.resume(1);
    assert_refused(&mut cluster[1], "another process has registered as node 1");
    create(&successor, "t");
}

#[test]
fn another_clusters_directory_is_refused() {
    let mut cluster = Cluster::start(3, SMALL);
    for (id, node) in [(3, Node::combined(3)), (4, Node::broker(4))] {
        let mut stranger = Broker::start(&["shards=1", &format!("node.id={id}")]);
        let its_cluster = cluster_id(&stranger);
        stranger.stop();
        let mut process = cluster.outsider(node);
        process.spawn(&[&format!("log.dirs={}", stranger.data_dir().display())]);
        assert_refused(&mut process, &format!("the data directory belongs to cluster {its_cluster}"));
    }
    cluster.stop(3);
    cluster.wait_for_brokers(&[1, 2]);
}

#[test]
fn without_a_quorum_changes_fail_records_flow_and_sigterm_works() {
    let mut cluster = Cluster::start(3, SMALL);
    let survivor = cluster.quorum_leader();
    cluster.create("t", &[&[survivor]], &[]);
    let mut partition = cluster.leader("t", 0);
    let others = Vec::from_iter((1..=3).filter(|&id| id != survivor));
    others.iter().for_each(|&id| cluster.kill(id));
    let (error, message) = try_create(&cluster[survivor], "u");
    assert!(error == ResponseError::RequestTimedOut.code() && message.contains("quorum"), "{message}");
    assert_eq!(partition.append(&Batch::of("still")), 0);
    cluster.stop(survivor);

    cluster[survivor].spawn(&[]);
    wait_for_log(&cluster[survivor], "waiting for a majority of the voters");
    cluster.stop(survivor);
    cluster.restart_all(&[survivor, others[0]]);
    create(&cluster[survivor], "u");
}

#[test]
fn the_controller_listener_closes_on_what_it_cannot_read_and_says_why() {
    let cluster = Cluster::with_controller(&[1], SMALL);
    let controller = &cluster[Cluster::CONTROLLER];
    let after_greeting = |rest: &[u8]| [b"corelogQ\x01\0\x09\0", rest].concat();
    for (bytes, cause) in [
        (b"corelogQ\x08\0\x09\0".to_vec(), "speaks versions 8 to 9"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "does not speak corelog's controller protocol"),
        (after_greeting(b"\xff\xff\xff\xff"), "the limit is 16384"),
        (after_greeting(b"\x01\0\0\0\x07"), "malformed message"),
        (after_greeting(b"\x02\0\0\0\0\0\xff\xff\xff\xff"), "the limit is 268435456"),
    ] {
        // Warnings are rationed, so the first try may go unmentioned.
        wait_until(cause, || {
            let mut stream = TcpStream::connect(controller.controller_address()).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut greeting = [0; 12];
            stream.read_exact(&mut greeting).unwrap();
            assert_eq!(&greeting, b"corelogQ\x01\0\x01\0");
            stream.write_all(&bytes).unwrap();
            let end = stream.read_to_end(&mut Vec::new());
            assert!(end.err().is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
            controller.log().contains(cause)
        });
    }
    create(&cluster[1], "t");
}
