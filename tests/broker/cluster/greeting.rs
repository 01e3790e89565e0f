//! How a follower opens its connection, which every later release has to understand.

use std::io::Write;

use kafka_protocol::messages::MetadataRequest;

use crate::common::broker::Broker;
use crate::wire::{Connection, frame};

/// Gives the version that broker 1 picks, or its refusal.
fn greet(broker: &Broker, versions: [i16; 2], cluster_id: &str, follower: i32) -> Result<i16, String> {
    let hello = borsh::to_vec(&(versions[0], cluster_id, 1i32, follower, 1i64)).unwrap();
    let mut connection = Connection::open(&broker.address());
    connection
        .stream
        .write_all(&frame(&[&10_001i16.to_be_bytes(), &versions[1].to_be_bytes(), &hello]))
        .unwrap();
    borsh::from_slice(&connection.read_frame().unwrap()).unwrap()
}

#[test]
fn a_leader_picks_a_version_that_both_speak_or_says_why_it_refuses() {
    let broker = Broker::start(&[]);
    let cluster_id =
        Connection::open(&broker.address()).call(12, &MetadataRequest::default()).cluster_id.unwrap();
    assert_eq!(greet(&broker, [0, 7], &cluster_id, 1), Ok(0));
    for (versions, cluster_id, follower, cause) in [
        ([5, 7], cluster_id.as_str(), 1, "speaks versions 5 to 7"),
        ([0, 0], "another", 1, "of cluster \"another\""),
        ([0, 0], cluster_id.as_str(), 2, "does not know broker 2"),
    ] {
        let refusal = greet(&broker, versions, cluster_id, follower).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
