//! Traffic between secured nodes: it works through failures, and nobody else gets to take part.

use std::io::Write;

use kafka_protocol::messages::MetadataRequest;

use super::rig::*;
use crate::common::broker::Broker;
use crate::common::cluster::{Cluster, Node};
use crate::common::wait_until;
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, Producer, Topic, Versions, frame};

const SMALL: [&str; 4] = [
    "broker.session.timeout.ms=600000",
    "replica.lag.time.max.ms=600000",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=3",
];
const REPLICATION: i16 = 10_001;
const COURIER: i16 = 10_004;

/// Loses the controller, which leads a partition too, in the middle of two transactions.
fn fails_over(protocol: &'static str, settings: &[&str]) {
    let mut cluster = Secured::cluster(protocol, 3, &[&SMALL, settings].concat());
    let _acting = cluster.admin().act();
    cluster.create("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[("min.insync.replicas", "2")]);
    cluster.create("bulk", &[&[1, 2, 3]], &[]);
    let lost = cluster.quorum_leader();
    let server = cluster[lost % 3 + 1].address();
    let [mut committing, mut aborting] = Versions::BOTH.map(|versions| Producer::new(&server, versions));
    for index in 0..3 {
        let mut leader = cluster.leader("t", index);
        committing.write(&mut leader, "before");
        aborting.write(&mut leader, "dropped");
    }

    cluster.kill(lost);
    (0..3).for_each(|index| _ = committing.write(&mut cluster.leader("t", index), "after"));
    committing.commit();
    aborting.abort();
    // More than the sockets hold, for the lost broker to catch up on.
    let mut bulk = cluster.leader("bulk", 0);
    (0..24).for_each(|seed| _ = bulk.append(&Batch::of(noise(seed, 500_000))));
    let written = bulk.contents();

    cluster.restart(lost);
    for (topic, index) in [("t", lost - 1), ("bulk", 0)] {
        cluster.wait_until_in_sync(topic);
        cluster.hand_over(topic, index, lost);
    }
    assert_eq!(cluster.leader("bulk", 0).contents(), written);
    for index in 0..3 {
        let mut leader = cluster.leader("t", index);
        wait_until("the markers", || leader.stable_offset() == leader.end_offset());
        assert_eq!(leader.visible(), ["before", "after"]);
    }
    (1..=3).for_each(|id| assert!(!cluster[id].log().contains("-secret")));
}

#[test]
fn a_cluster_with_tls_scram_and_acls_fails_over() {
    let line = format!(r#"{SCRAM_MODULE} required username="admin" password="{}";"#, password("admin"));
    fails_over(
        SASL_SSL,
        &[
            AUTHORIZER,
            "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512",
            &format!("listener.name.secure.scram-sha-512.sasl.jaas.config={line}"),
            "sasl.mechanism.controller.protocol=SCRAM-SHA-256",
            "listener.name.controller.sasl.enabled.mechanisms=SCRAM-SHA-256",
            &format!("listener.name.controller.scram-sha-256.sasl.jaas.config={line}"),
        ],
    );
}

#[test]
fn a_cluster_whose_nodes_know_each_other_by_their_certificates_alone_fails_over() {
    fails_over(SSL, &[AUTHORIZER, "super.users=User:admin"]);
}

#[test]
fn brokers_with_a_separate_controller_replicate_after_a_plain_login() {
    let nodes = [Node::broker(1), Node::broker(2), Node::controller(Cluster::CONTROLLER)];
    let mut cluster = Secured::cluster_of(Site::new(SASL_PLAINTEXT), nodes, &SMALL);
    let _acting = cluster.admin().act();
    cluster.create("t", &[&[1, 2]], &[]).partition(0).append(&Batch::of("copied"));
    cluster.kill(1);
    assert_eq!(cluster.leader("t", 0).visible(), ["copied"]);
}

#[test]
fn the_shards_of_a_lone_broker_need_no_login_for_transactions() {
    let mut broker = Secured::prepare(SASL_SSL);
    for key in ["listener.name.secure.plain.sasl.jaas.config", "sasl.mechanism.inter.broker.protocol"] {
        broker.unset(key);
    }
    broker.restart(&[AUTHORIZER, "sasl.enabled.mechanisms=SCRAM-SHA-256", SMALL[3]]);
    let _acting = broker.admin().with_mechanism(SCRAM_SHA_256).act();
    let topic = Topic::create(&broker.address(), "t", 2, &[]);
    assert_ne!(topic.leaders[0].node, topic.leaders[1].node);
    let mut producer = Producer::new(&broker.address(), Versions::V2);
    let mut partitions = [0, 1].map(|index| topic.partition(index));
    partitions.iter_mut().for_each(|partition| _ = producer.write(partition, "x"));
    producer.commit();
    partitions.iter_mut().for_each(|partition| wait_until("the marker", || partition.visible() == ["x"]));
}

fn cluster_id(broker: &Secured) -> String {
    let reply = broker.admin().connect(&broker.address()).call(12, &MetadataRequest::default());
    reply.cluster_id.unwrap().to_string()
}

/// Greets broker 1 as one of its own shards. `None` if the connection ends without a word.
fn greet(connection: &mut Connection, key: i16, cluster_id: &str) -> Option<Result<i16, String>> {
    let hello = borsh::to_vec(&(0i16, cluster_id, 1i32, 1i32, 5i64)).unwrap();
    connection.write_all(&frame(&[&key.to_be_bytes(), &[0, 0], &hello, &[0; 32]])).unwrap();
    Some(borsh::from_slice(&connection.read_frame().ok()?).unwrap())
}

#[test]
fn a_client_cannot_pose_as_a_follower_or_a_coordinator() {
    let open_to_all = [AUTHORIZER, "allow.everyone.if.no.acl.found=true"];
    for (protocol, settings) in [(SASL_SSL, &[][..]), (SASL_PLAINTEXT, &open_to_all), (SSL, &[])] {
        let broker = Secured::start(protocol, settings);
        let (address, id) = (broker.address(), cluster_id(&broker));
        for key in [REPLICATION, COURIER] {
            let mut alice = broker.user("alice").connect(&address);
            let refusal = greet(&mut alice, key, &id).unwrap().unwrap_err();
            assert!(refusal.contains("User:alice is not a node"), "{refusal}");
            assert!(alice.closes_without_reply());
            if protocol != SSL {
                assert_eq!(greet(&mut broker.stranger().connect(&address), key, &id), None);
            }
            assert_eq!(greet(&mut broker.user("node").connect(&address), key, &id), Some(Ok(0)));
        }
        wait_until("the audit log", || broker.log().contains("was refused ClusterAction"));
    }
}

#[test]
fn with_an_authorizer_an_anonymous_client_is_no_node() {
    let broker = Broker::start(&[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]);
    let mut connection = Connection::open(&broker.address());
    let id = connection.call(12, &MetadataRequest::default()).cluster_id.unwrap();
    let refusal = greet(&mut connection, REPLICATION, &id).unwrap().unwrap_err();
    assert!(refusal.contains("User:ANONYMOUS is not a node"), "{refusal}");
}

#[test]
fn cluster_action_makes_a_user_a_node_until_it_is_taken_back() {
    let broker = Secured::start(SASL_SSL, &[AUTHORIZER]);
    let (address, id) = (broker.address(), cluster_id(&broker));
    let (mut admin, grant) =
        (broker.admin().connect(&address), [allow("bob", Operation::ClusterAction, On::Cluster)]);
    admin.create_acls(&grant);
    let connections = [REPLICATION, COURIER].map(|key| {
        let mut connection = broker.user("bob").connect(&address);
        assert_eq!(greet(&mut connection, key, &id), Some(Ok(0)));
        connection
    });
    admin.delete_acls(&grant);
    connections.into_iter().for_each(|mut connection| while connection.read_frame().is_ok() {});
    wait_until("the warning", || broker.log().contains("User:bob no longer has ClusterAction"));
}

/// The ports on which the broker's process listens.
fn listening_ports(broker: &Broker) -> Vec<u16> {
    let sockets = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
    let sockets = Vec::from_iter(sockets.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok()));
    let table = std::fs::read_to_string(format!("/proc/{}/net/tcp", broker.pid())).unwrap();
    let port = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let is_ours = sockets.contains(&format!("socket:[{}]", fields[9]).into());
        (fields[3] == "0A" && is_ours).then(|| u16::from_str_radix(&fields[1][9..], 16).unwrap())
    };
    table.lines().skip(1).filter_map(port).collect()
}

#[test]
fn the_inner_ports_take_neither_requests_nor_a_greeting_without_the_token() {
    let broker = Secured::start(SASL_SSL, &[]);
    let mut inner = listening_ports(&broker);
    inner.retain(|port| ![broker.port(0), broker.port(1)].contains(port));
    inner.retain(|port| broker.http_address() != format!("127.0.0.1:{port}"));
    assert_eq!(inner.len(), 2);
    for port in inner {
        let connect = || Connection::open(&format!("127.0.0.1:{port}"));
        let refusal = greet(&mut connect(), COURIER, &cluster_id(&broker)).unwrap().unwrap_err();
        assert!(refusal.contains("only for the broker's own shards"), "{refusal}");
        let mut client = connect();
        client.send(12, &MetadataRequest::default());
        assert!(client.closes_without_reply());
    }
}

/// Starts broker 7 with `settings`, and waits until both sides have said why it stays out.
fn stays_out(cluster: &Secured<Cluster>, settings: &[&str], its_cause: &str, the_controllers: &str) {
    let mut outsider = cluster.outsider(Node::broker(7).with(settings));
    outsider.spawn(&[]);
    wait_until(its_cause, || outsider.log().contains(its_cause));
    wait_until(the_controllers, || cluster[1].log().contains(the_controllers));
    cluster.wait_for_brokers(&[1]);
    assert!(![outsider.log(), cluster[1].log()].concat().contains("-secret"));
}

#[test]
fn the_controller_takes_no_login_but_a_nodes() {
    let cluster = Secured::cluster(SASL_SSL, 1, &[]);
    let _acting = cluster.admin().act();
    let login = |user: &str, password: &str| {
        let line = format!(r#"{PLAIN_MODULE} required username="{user}" password="{password}";"#);
        format!("listener.name.controller.plain.sasl.jaas.config={line}")
    };
    let mapped = |protocol| format!("listener.security.protocol.map=SECURE:SASL_SSL,CONTROLLER:{protocol}");
    for (setting, its_cause, the_controllers) in [
        (login("node", "wrong-secret"), "Invalid username or password", "wrong password for user \"node\""),
        (login("alice", &password("alice")), "User:alice is not a node", "User:alice is not a node"),
        (mapped(SSL), "only one side uses SASL", "only one side uses SASL"),
        (mapped(PLAINTEXT), "waiting for a leader", "it does not speak TLS"),
    ] {
        stays_out(&cluster, &[&setting], its_cause, the_controllers);
    }
}

#[test]
fn the_controller_takes_no_certificate_but_a_nodes() {
    let cluster = Secured::cluster(SSL, 1, &["connections.max.handshake.ms=3000"]);
    let _acting = cluster.admin().act();
    let mut stalled = Connection::plain(&cluster[1].controller_address()).unwrap();
    assert!(stalled.closes_without_reply());
    wait_until("the warning", || cluster[1].log().contains("within connections.max.handshake.ms"));

    let (ours, other) = (&cluster.site.authority, Authority::new());
    for (store, file, its_cause, the_controllers) in [
        ("keystore", ours.issue("alice").pem_file(), "User:alice is not a node", "User:alice is not a node"),
        ("keystore", other.issue("node").pem_file(), "refuses our certificate", "not signed by a trusted"),
        ("truststore", other.pem_file(), "not signed by a trusted", "refuses our certificate"),
    ] {
        stays_out(
            &cluster,
            &[&format!("ssl.{store}.location={}", file.display())],
            its_cause,
            the_controllers,
        );
    }
}

#[test]
fn one_address_cannot_fill_the_controller_listener_with_silent_connections() {
    let cluster = Cluster::start(1, &["connections.max.handshake.ms=600000"]);
    let is_greeted = || {
        let mut connection = Connection::open(&cluster[1].controller_address());
        (!connection.closes_without_reply()).then_some(connection)
    };
    let silent = Vec::from_iter(std::iter::from_fn(is_greeted).take(200));
    assert!((120..=128).contains(&silent.len()), "{}", silent.len());
    drop(silent);
    wait_until("room for a connection", || is_greeted().is_some());
}
