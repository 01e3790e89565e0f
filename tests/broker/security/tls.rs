//! TLS on a shard's connections.

use std::io::Write;

use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest};
use rustls::version::{TLS12, TLS13};

use super::rig::*;
use crate::common::wait_until;
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, OK, PRODUCE, Topic};

fn is_served(connection: &mut Connection) -> bool {
    connection.try_send(3, &ApiVersionsRequest::default()).is_ok()
        && connection.try_receive::<ApiVersionsRequest>(3).is_ok()
}

fn lines_with(broker: &Secured, text: &str) -> usize {
    broker.log().lines().filter(|line| line.contains(text)).count()
}

#[track_caller]
fn logs_once(broker: &Secured, text: &str) {
    wait_until(text, || lines_with(broker, text) > 0);
    assert_eq!(lines_with(broker, text), 1, "{}", broker.log());
}

#[test]
fn batches_of_every_size_pass_both_ways_in_both_versions() {
    let broker = Secured::start(SSL, &[]);
    let (client, _acting) = (broker.admin(), broker.admin().act());
    let topic = Topic::create(&broker.address(), "t", 2, &[]);
    for (index, version) in [(0, &TLS12), (1, &TLS13)] {
        let mut partition = topic.partition(index);
        partition.connection = Connection::plain(&topic.leaders[index as usize].address).unwrap();
        partition.connection.start_tls(client.tls_config(&[version])).unwrap();
        let sizes = [1, 100, 16_200, 16_384, 65_400, 70_000, 300_000, 1_000_000, 1];
        let batches = sizes.map(|size| Batch::of(noise(size as u64, size)));
        // All are sent before a reply is read, so that frames and records straddle each other.
        for batch in &batches {
            partition.connection.send(PRODUCE, &partition.produce_request(batch));
        }
        batches.iter().for_each(|_| assert_eq!(partition.produced().error_code, OK));
        assert!(
            Vec::from_iter(partition.contents().into_iter().map(Batch::unstamped))
                == batches.map(Batch::unstamped)
        );
    }
}

#[test]
fn replies_that_a_client_is_slow_to_read_arrive_whole() {
    let broker = Secured::start(SSL, &[]);
    let _acting = broker.admin().act();
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let (mut partition, batch) = (topic.partition(0), Batch::of(noise(1, 900_000)));
    partition.append(&batch);
    // Far more than the sockets hold.
    (0..30).for_each(|_| partition.connection.send(crate::wire::FETCH, &partition.fetch_request(0)));
    assert!(is_served(&mut topic.partition(0).connection));
    for _ in 0..30 {
        assert!(Batch(partition.fetched().records.unwrap().into()).unstamped() == batch.clone().unstamped());
    }
}

#[test]
fn a_connection_goes_on_when_its_client_changes_keys() {
    let broker = Secured::start(SSL, &[]);
    let mut connection = broker.admin().connect(&broker.address());
    for _ in 0..3 {
        connection.tls.as_mut().unwrap().refresh_traffic_keys().unwrap();
        assert!(is_served(&mut connection));
    }
}

#[test]
fn a_record_that_is_sent_just_before_a_goodbye_is_stored() {
    let broker = Secured::start(SSL, &[]);
    let _acting = broker.admin().act();
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let mut partition = topic.partition(0);
    let request: ProduceRequest = partition.produce_request(&Batch::of("last")).with_acks(0);
    let Connection { tls, stream, .. } = &mut partition.connection;
    let tls = tls.as_mut().unwrap();
    tls.writer().write_all(&crate::wire::request_bytes(PRODUCE, 1, &request)).unwrap();
    tls.send_close_notify();
    tls.write_tls(stream).unwrap();
    assert!(partition.connection.closes_without_reply());
    wait_until("the record", || topic.partition(0).end_offset() == 1);
}

#[test]
fn each_bad_handshake_ends_its_connection_alone_with_one_line() {
    let broker = Secured::start(SSL, &[]);
    let (address, site) = (broker.address(), &broker.site);
    let mut bystander = broker.admin().connect(&address);
    let cases = [
        (Client { protocol: PLAINTEXT, ..broker.stranger() }, "it does not speak TLS"),
        (broker.stranger(), "it sent no certificate"),
        (broker.stranger().with_identity(site.authority.issue_expired("alice")), "certificate has expired"),
        (
            broker.stranger().with_identity(Authority::new().issue("alice")),
            "not signed by a trusted authority",
        ),
        (Client { trusted: Authority::new(), ..broker.admin() }, "it refuses our certificate"),
    ];
    for (client, cause) in &cases {
        assert!(
            !client.try_connect(&address).is_ok_and(|mut connection| is_served(&mut connection)),
            "{cause}"
        );
        logs_once(&broker, cause);
    }
    // A health check.
    drop(Connection::plain(&address).unwrap());
    assert!(is_served(&mut bystander) && is_served(&mut broker.admin().connect(&address)));
    assert_eq!(lines_with(&broker, "closing "), cases.len(), "{}", broker.log());
}

#[test]
fn a_certificate_that_no_mapping_rule_matches_is_turned_away() {
    let broker = Secured::start(SSL, &["ssl.principal.mapping.rules=RULE:^CN=(node|admin)$/$1/"]);
    assert!(is_served(&mut broker.admin().connect(&broker.address())));
    assert!(!is_served(&mut broker.user("alice").connect(&broker.address())));
    logs_once(&broker, "CN=alice");
}

#[test]
fn a_damaged_record_ends_the_connection() {
    let broker = Secured::start(SSL, &[]);
    let mut connection = broker.admin().connect(&broker.address());
    assert!(is_served(&mut connection));
    connection.stream.write_all(&[&[23, 3, 3, 0, 40][..], &[0; 40]].concat()).unwrap();
    assert!(connection.closes_without_reply());
    logs_once(&broker, "TLS failed");
}

#[test]
fn tls_on_a_port_without_it_is_named_in_the_log() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    assert!(Client { protocol: SASL_SSL, ..broker.admin() }.try_connect(&broker.address()).is_err());
    logs_once(&broker, "set up for TLS");
}
