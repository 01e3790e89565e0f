//! The limits of users, ACLs, quotas and logins.

use std::ops::Range;
use std::time::Instant;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::*;

use super::{FOR_SNAPSHOTS, accepted, refused, report};
use crate::common::broker::Broker;
use crate::security::rig::*;
use crate::wire::Connection;

/// Fills the cluster with `limit` items by the largest requests, and tries a larger request and one more item.
#[track_caller]
fn fill<R: std::fmt::Debug>(what: &str, limit: usize, mut add: impl FnMut(Range<usize>) -> R) {
    refused(&format!("10,001 {what} at once"), PolicyViolation, "at most 10000", || add(0..10_001));
    (0..limit).step_by(10_000).for_each(|first| accepted(add(first..first + 10_000)));
    refused(&format!("over {limit} {what}"), PolicyViolation, &limit.to_string(), || add(limit..limit + 1));
}

fn start() -> (Broker, Connection) {
    let broker = Broker::start(&[FOR_SNAPSHOTS, AUTHORIZER, "super.users=User:ANONYMOUS"]);
    let admin = Connection::open(&broker.address());
    (broker, admin)
}

fn acls(names: impl Iterator<Item = String>) -> CreateAclsRequest {
    let acls = names.map(|topic| allow("alice", Operation::Read, On::Topic(&topic)));
    CreateAclsRequest::default().with_creations(acls.collect())
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_acls_takes_no_more_and_refuses_broad_filters() {
    let (_broker, mut admin) = start();
    fill("ACLs", 100_000, |numbers| admin.call(3, &acls(numbers.map(|n| n.to_string()))));
    let alices = filter(&allow("alice", Operation::Read, On::Topic(""))).with_resource_name_filter(None);
    let bobs = alices.clone().with_principal_filter(Some("User:bob".into()));
    let mut delete = |filters| admin.call(3, &DeleteAclsRequest::default().with_filters(filters));
    refused("a filter for all", InvalidRequest, "match more than 10000", || delete(vec![alices]));
    refused("101 searches of all", InvalidRequest, "search more than", || delete(vec![bobs; 101]));
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_long_acls_takes_no_more() {
    let (_broker, mut admin) = start();
    let mut add = |first: usize| admin.call(3, &acls((first..first + 1000).map(|n| format!("{n:02000}"))));
    (0..8).for_each(|n| accepted(add(n * 1000)));
    refused("18 MB of ACLs", PolicyViolation, "16 MiB of ACLs", || add(8000));
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_users_takes_no_more() {
    let (_broker, mut admin) = start();
    let sound = credential("", SCRAM_SHA_512, "secret");
    fill("users", 50_000, |numbers| {
        let users = numbers.map(|n| sound.clone().with_name(n.to_string().into()));
        admin.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(users.collect()))
    });
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_cluster_full_of_quotas_takes_no_more() {
    let (_broker, mut admin) = start();
    let mut set = |users: Vec<String>, rate: f64| {
        let entries = users.into_iter().map(|user| {
            let entity =
                EntityData::default().with_entity_type("user".into()).with_entity_name(Some(user.into()));
            let rate = OpData::default().with_key("producer_byte_rate".into()).with_value(rate);
            EntryData::default().with_entity(vec![entity]).with_ops(vec![rate])
        });
        admin.call(1, &AlterClientQuotasRequest::default().with_entries(entries.collect()))
    };
    refused("a name of 513 bytes", InvalidRequest, "1 to 512 bytes", || set(vec!["x".repeat(513)], 1.0));
    refused("a rate of 2^64", InvalidRequest, "", || set(vec!["x".into()], 2f64.powi(64)));
    fill("quotas", 50_000, |numbers| set(numbers.map(|n| n.to_string()).collect(), 1.0));
}

#[test]
fn a_long_login_fails() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    for mechanism in [PLAIN, SCRAM_SHA_256] {
        let (began, client) =
            (Instant::now(), broker.stranger().with_login(mechanism, &"x".repeat(4096), "p"));
        let Err(Refusal::Reply(_, message)) = client.try_connect(&broker.address()) else {
            panic!("no verdict")
        };
        assert!(message.contains("more than 4096 bytes"), "{message}");
        report(&format!("a long message of {mechanism}"), began, &message);
    }
}
