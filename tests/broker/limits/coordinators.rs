//! The limits of groups and of transactions.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::{accepted, create, refused};
use crate::common::broker::Broker;
use crate::wire::{Group, OK, Producer, Topic, Versions, creatable};

const SMALL: [&str; 3] =
    ["shards=1", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"];
/// With less, the limit on all groups or all ids comes first.
const ROOMY: &str = "memory=512M";

fn start(settings: &[&str]) -> Broker {
    Broker::start(&[&SMALL, settings].concat())
}

fn subscribe(group: &Group, pattern: &str) -> ConsumerGroupHeartbeatResponse {
    let mut member = group.consumer(&[]);
    member.connection.call(1, &member.request.with_subscribed_topic_regex(Some(pattern.to_owned().into())))
}

/// `Producer` gives bare codes.
fn reply_with(code: i16) -> EndTxnResponse {
    EndTxnResponse::default().with_error_code(code)
}

#[test]
fn a_member_has_limits() {
    let broker = start(&["group.consumer.max.size=1"]);
    let (group, long) = (Group::new(&broker.address()), "x".repeat(1025));
    let (mut connection, sound) = (group.connect(), group.classic_member().request);
    let protocols = (0..33).map(|n| sound.protocols[0].clone().with_name(n.to_string().into())).collect();
    for (what, error, request) in [
        ("33 protocols", InconsistentGroupProtocol, sound.clone().with_protocols(protocols)),
        ("a long group id", InvalidGroupId, sound.clone().with_group_id(GroupId(long.clone().into()))),
        ("a long member id", InvalidRequest, sound.clone().with_member_id(long.clone().into())),
        ("a long instance id", InvalidRequest, sound.clone().with_group_instance_id(Some(long.into()))),
        ("a long session", InvalidSessionTimeout, sound.clone().with_session_timeout_ms(1_800_001)),
    ] {
        refused(what, error, "", || connection.call(9, &request));
    }
    refused("a long pattern", InvalidRegularExpression, "4096", || subscribe(&group, &"x".repeat(4097)));
    refused("a large pattern", InvalidRegularExpression, "262144", || subscribe(&group, "(x{1000}){1000}"));
    accepted(subscribe(&group, "x"));
    refused("one member too many", GroupMaxSizeReached, "group.consumer.max.size", || subscribe(&group, "x"));
}

#[test]
#[ignore = "for tests/limits/run"]
fn a_group_has_limits() {
    let broker = start(&[ROOMY]);
    let group = Group::new(&broker.address());
    (0..100).for_each(|n| accepted(subscribe(&group, &format!("t{n}.*"))));
    refused("pattern 101", GroupMaxSizeReached, "100", || subscribe(&group, "u.*"));

    let mut member = Group::new(&broker.address()).classic_member();
    member.request.protocols[0].metadata = vec![0; 16 << 20].into();
    refused("a group of 16 MiB", GroupMaxSizeReached, "", || member.connection.call(3, &member.request));

    accepted(create(&broker, [creatable("t", 4500, &[])]));
    let (topic, group) = (Topic::find(&broker.address(), "t"), Group::new(&broker.address()));
    let commit = |partitions: i32| {
        let mut request =
            group.commit_request(&topic, &Vec::from_iter((0..partitions).map(|index| (index, 1))));
        request.topics[0]
            .partitions
            .iter_mut()
            .for_each(|it| it.committed_metadata = Some("x".repeat(4000).into()));
        group.connect().call(9, &request)
    };
    refused("a commit of 18 MB", InvalidCommitOffsetSize, "", || commit(4500));
    accepted(commit(3500));
}

#[test]
fn a_transactional_id_and_a_pattern_have_limits() {
    let broker = start(&[]);
    let producer = Producer::new(&broker.address(), Versions::V1);
    let init = InitProducerIdRequest::default().with_transaction_timeout_ms(1000);
    let init = init.with_transactional_id(Some(TransactionalId("x".repeat(1025).into())));
    refused("an id of 1,025 bytes", InvalidRequest, "", || producer.ask(4, &init, |reply| reply.error_code));
    for (what, pattern) in [("a long pattern", "x".repeat(4097)), ("a large one", "(x{1000}){1000}".into())] {
        let list = ListTransactionsRequest::default().with_transactional_id_pattern(Some(pattern.into()));
        refused(what, InvalidRegularExpression, "", || producer.ask(2, &list, |reply| reply.error_code));
    }
}

#[test]
#[ignore = "for tests/limits/run"]
fn transactions_have_limits_and_an_open_one_still_ends() {
    let broker = start(&[]);
    accepted(create(&broker, [creatable("t", 20_001, &[])]));
    let topic = Topic::find(&broker.address(), "t");
    let mut open = Producer::new(&broker.address(), Versions::V1);
    open.write(&mut topic.partition(0), "x");
    let add = || reply_with(open.add_partitions(&topic, &Vec::from_iter(0..20_001))[20_000]);
    refused("20,001 partitions", PolicyViolation, "", add);
    assert!(broker.log().contains("at most 20000 partitions"));

    let init = |n: usize| Producer::named(&broker.address(), &format!("{n:01000}"), Versions::V1).init();
    let full = (0..10_000).find(|&n| init(n) != OK).unwrap();
    refused(&format!("id {full} of 1,000 bytes"), PolicyViolation, "", || reply_with(init(full)));
    open.commit();
}
