//! Limits on connections, and on what a peer may do before it has logged in.

use std::io::Write;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;

use super::rig::*;
use crate::common::broker::Broker;
use crate::common::{wait_for, wait_until};
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, Topic};

fn is_served(connection: &mut Connection) -> bool {
    connection.try_send(3, &ApiVersionsRequest::default()).is_ok()
        && connection.try_receive::<ApiVersionsRequest>(3).is_ok()
}

fn served(address: &str) -> Option<Connection> {
    let mut connection = Connection::plain(address).unwrap();
    is_served(&mut connection).then_some(connection)
}

fn shard_address(broker: &Broker, shard: u16) -> String {
    format!("127.0.0.1:{}", broker.port(shard))
}

#[test]
fn an_address_has_one_limit_for_all_shards_and_a_close_makes_room() {
    let broker = Broker::start(&["max.connections.per.ip=3"]);
    let admit = |shard| wait_for("room", || served(&shard_address(&broker, shard)));
    let mut open = vec![admit(0), admit(1), admit(1)];
    assert!((0..2).all(|shard| served(&shard_address(&broker, shard)).is_none()));
    assert!(broker.log().contains("127.0.0.1 may have 3: raise max.connections.per.ip"), "{}", broker.log());
    open.pop();
    open.push(admit(0));
    assert!(served(&broker.address()).is_none());
    assert!(open.iter_mut().all(is_served));
}

#[test]
fn an_override_lets_an_address_past_the_common_limit() {
    let broker = Broker::start(&["max.connections.per.ip=0", "max.connections.per.ip.overrides=127.0.0.1:2"]);
    let _open = [(); 2].map(|()| wait_for("room", || served(&broker.address())));
    assert!(served(&broker.address()).is_none());
}

#[test]
fn a_full_listener_leaves_the_others_open() {
    let mut broker = Broker::prepare(None);
    let outer = broker.further_address();
    broker.restart(&[
        &format!("listeners=PLAINTEXT://{},OUTER://{outer}", broker.address()),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OUTER:PLAINTEXT",
        "listener.name.outer.max.connections=2",
    ]);
    let _open = [(); 2].map(|()| served(&outer).unwrap());
    assert!(served(&outer).is_none());
    assert!(served(&broker.address()).is_some());
    assert!(broker.log().contains("raise listener.name.outer.max.connections"), "{}", broker.log());
}

#[test]
fn a_stalled_handshake_or_login_is_ended_and_a_finished_one_is_not() {
    let broker = Secured::start(SASL_SSL, &["connections.max.handshake.ms=1500"]);
    let address = broker.address();
    // On a busy machine even a willing client can be late.
    let mut finished = wait_for("a login", || broker.admin().try_connect(&address).ok());
    let lines = || broker.log().matches("connections.max.handshake.ms)").count();
    let lines_before = lines();
    let (silent, mut halfway) = (Connection::plain(&address).unwrap(), Connection::plain(&address).unwrap());
    halfway.write_all(&[22, 3, 1, 0, 200, 1]).unwrap();
    // Requests that are allowed before a login win no time.
    if let Ok(mut chatty) = broker.stranger().try_connect(&address) {
        wait_until("the end of the chatter", || !is_served(&mut chatty));
    }
    assert!([silent, halfway].iter_mut().all(Connection::closes_without_reply));
    assert!(is_served(&mut finished));
    assert_eq!(lines() - lines_before, 3, "{}", broker.log());
}

#[test]
fn frames_are_small_until_the_login() {
    let broker = Secured::start(SASL_PLAINTEXT, &["sasl.server.max.receive.size=2000"]);
    let mut stranger = Connection::plain(&broker.address()).unwrap();
    stranger.write_all(&2001i32.to_be_bytes()).unwrap();
    assert!(stranger.closes_without_reply());
    assert!(broker.log().contains("the limit before a login is 2000"), "{}", broker.log());
    let _acting = broker.admin().act();
    Topic::create(&broker.address(), "t", 1, &[]).partition(0).append(&Batch::of(noise(1, 500_000)));
}

#[test]
fn an_idle_connection_is_closed_after_its_login_too() {
    let broker = Secured::start(SASL_SSL, &["connections.max.idle.ms=1000"]);
    let mut connection = wait_for("a login", || broker.admin().try_connect(&broker.address()).ok());
    assert!(connection.closes_without_reply());
}

#[test]
fn a_flood_of_failures_makes_few_lines_which_count_the_rest() {
    let broker = Secured::start(SSL, &[]);
    let began = Instant::now();
    (0..300).for_each(|_| assert!(served(&broker.address()).is_none()));
    std::thread::sleep(Duration::from_millis(1100));
    assert!(served(&broker.address()).is_none());
    let log = broker.log();
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains("it does not speak TLS")));
    assert!(lines.len() as u64 <= 31 + began.elapsed().as_secs(), "{log}");
    let left_out = lines.iter().filter_map(|line| line.strip_suffix(" more were closed without a line)"));
    let left_out: usize =
        left_out.map(|line| line.rsplit('(').next().unwrap().parse::<usize>().unwrap()).sum();
    assert_eq!(lines.len() + left_out, 301, "{log}");
}
