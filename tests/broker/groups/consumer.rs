//! The KIP-848 protocol.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::*;

use super::SETTINGS;
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::{Consumer, Group, OK, Server, Topic, name, unique};

/// Has the members heartbeat until they own these numbers of partitions. None is ever owned twice.
#[track_caller]
fn settle(group: &Group, members: &mut [&mut Consumer], counts: &[usize]) {
    wait_until("the group to settle", || {
        for turn in 0..members.len() {
            assert_eq!(members[turn].heartbeat(), OK);
            let owned: Vec<_> = members.iter().flat_map(|member| member.owned()).collect();
            assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "{owned:?}");
        }
        let is_shared_out = members.iter().map(|member| member.owned().len()).eq(counts.iter().copied());
        is_shared_out && group.describe_consumers().group_state == *"Stable"
    });
}

#[test]
fn partitions_change_hands_as_members_come_and_go_and_as_the_topic_grows() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(4, &[]));
    let [a, b] = &mut [(); 2].map(|()| group.consumer(&[&topic]));
    settle(&group, &mut [a], &[4]);
    settle(&group, &mut [a, b], &[2, 2]);
    let before = a.owned();

    let growth =
        CreatePartitionsTopic::default().with_name(name(&topic.name)).with_count(6).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![growth]).with_timeout_ms(60_000);
    assert_eq!(server.connect().call(3, &request).results[0].error_code, OK);
    settle(&group, &mut [a, b], &[3, 3]);
    assert!(a.owned().is_superset(&before));

    b.request.member_epoch = -1;
    assert_eq!(b.heartbeat(), OK);
    settle(&group, &mut [a], &[6]);
    topic.delete();
    settle(&group, &mut [a], &[0]);
}

#[test]
fn a_pattern_matches_whole_names_and_follows_new_topics() {
    let server = Server::with(SETTINGS);
    let (group, prefix) = (Group::new(&server.address), unique("p"));
    let create =
        |suffix, partitions| Topic::create(&server.address, &format!("{prefix}{suffix}"), partitions, &[]);
    let (_, _) = (create("-1", 1), create("-1-x", 10));
    let member = &mut group.consumer(&[]);
    member.request.subscribed_topic_regex = Some(format!(r"{prefix}-\d+").into());
    settle(&group, &mut [member], &[1]);
    create("-22", 2);
    settle(&group, &mut [member], &[3]);
    member.request.subscribed_topic_regex = Some("".into());
    settle(&group, &mut [member], &[0]);
}

#[test]
fn the_range_assignor_gives_a_member_the_same_partitions_of_each_topic() {
    let server = Server::with(SETTINGS);
    let (group, left, right) = (Group::new(&server.address), server.topic(4, &[]), server.topic(4, &[]));
    let [a, b] = &mut [(); 2].map(|()| group.consumer(&[&left, &right]));
    (a.request.server_assignor, b.request.server_assignor) = (Some("range".into()), Some("range".into()));
    settle(&group, &mut [a, b], &[4, 4]);
    assert_eq!(group.describe_consumers().assignor_name.as_str(), "range");
    assert_eq!(BTreeSet::from_iter(a.owned().into_iter().map(|(_, index)| index)).len(), 2);
}

#[test]
fn a_static_member_finds_its_partitions_waiting_and_cannot_be_doubled() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(4, &[]));
    let [old, new, other] = &mut [(); 3].map(|()| group.consumer(&[&topic]));
    (old.request.instance_id, new.request.instance_id) = (Some("i".into()), Some("i".into()));
    settle(&group, &mut [old, other], &[2, 2]);
    let (epoch, owned) = (old.request.member_epoch, old.owned());
    assert_eq!(new.heartbeat(), UnreleasedInstanceId.code());

    old.request.member_epoch = -2;
    assert_eq!((old.heartbeat(), other.heartbeat(), new.heartbeat()), (OK, OK, OK));
    assert_eq!((new.request.member_epoch, new.owned(), other.request.member_epoch), (epoch, owned, epoch));
    old.request.member_epoch = epoch;
    assert_eq!(old.heartbeat(), FencedInstanceId.code());
}

#[test]
fn a_member_that_does_not_let_go_is_dropped() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(2, &[]));
    let [stuck, other] = &mut [(); 2].map(|()| group.consumer(&[&topic]));
    stuck.request.rebalance_timeout_ms = 200;
    settle(&group, &mut [stuck], &[2]);
    wait_until("it to be dropped", || {
        assert_eq!(other.heartbeat(), OK);
        stuck.connection.call(1, &stuck.request).error_code == UnknownMemberId.code()
    });
    settle(&group, &mut [other], &[2]);
}

#[test]
fn a_member_that_is_letting_go_loses_more_topics_at_once_and_is_shown_with_them_until_it_has() {
    let server = Server::with(SETTINGS);
    let (group, left, right) = (Group::new(&server.address), server.topic(1, &[]), server.topic(1, &[]));
    let member = &mut group.consumer(&[&left, &right]);
    settle(&group, &mut [member], &[2]);
    let shown = || group.describe_consumers().members[0].assignment.topic_partitions.len();
    for names in [vec![name(&left.name)], Vec::new()] {
        member.request.subscribed_topic_names = Some(names.clone());
        let told = member.connection.call(1, &member.request).assignment.unwrap().topic_partitions;
        assert_eq!((told.len(), shown()), (names.len(), 2));
    }
    settle(&group, &mut [member], &[0]);
    assert_eq!(shown(), 0);
    assert_eq!(group.describe_consumers().members[0].subscribed_topic_regex.as_deref(), Some(""));
}

#[test]
fn a_bad_request_gets_kafkas_error_with_a_message_and_changes_nothing() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(1, &[]));
    let member = &mut group.consumer(&[&topic]);
    settle(&group, &mut [member], &[1]);
    let (id, epoch) = (member.request.member_id.clone(), member.request.member_epoch);
    let fresh = || group.consumer(&[&topic]).request;
    for (request, error) in [
        (fresh().with_member_id("".into()), InvalidRequest),
        (fresh().with_rebalance_timeout_ms(-1), InvalidRequest),
        (fresh().with_subscribed_topic_names(None), InvalidRequest),
        (fresh().with_server_assignor(Some("mine".into())), UnsupportedAssignor),
        (fresh().with_subscribed_topic_regex(Some("a)(b".into())), InvalidRegularExpression),
        (fresh().with_member_epoch(epoch), UnknownMemberId),
        (member.request.clone().with_member_epoch(epoch + 1), FencedMemberEpoch),
    ] {
        let reply = group.connect().call(1, &request);
        assert_eq!((reply.error_code, reply.error_message.is_some()), (error.code(), true), "{request:?}");
    }
    assert_eq!(group.commit_as(&id, epoch + 1, &topic, 5), StaleMemberEpoch.code());
    assert_eq!((group.commit(&topic, 0, 5), group.delete()), (UnknownMemberId.code(), NonEmptyGroup.code()));
    assert_eq!((group.describe_consumers().group_epoch, group.committed(&topic)), (epoch, vec![-1]));
    assert_eq!(group.commit_as(&id, epoch, &topic, 5), OK);
}

#[test]
fn a_handover_that_kill_9_interrupts_carries_on() {
    let mut broker = Broker::start(SETTINGS);
    let (group, topic) = (Group::new(&broker.address()), Topic::create(&broker.address(), "t", 4, &[]));
    let [a, b] = &mut [(); 2].map(|()| group.consumer(&[&topic]));
    settle(&group, &mut [a], &[4]);
    assert_eq!((b.heartbeat(), a.heartbeat()), (OK, OK));
    let before = group.describe_consumers();
    assert_eq!(before.group_state.as_str(), "Reconciling");

    broker.kill();
    broker.restart(&[]);
    assert_eq!(group.describe_consumers(), before);
    (a.connection, b.connection) = (group.connect(), group.connect());
    assert_eq!((b.heartbeat(), b.owned().len()), (OK, 0));
    settle(&group, &mut [a, b], &[2, 2]);
    assert_eq!(group.describe_consumers().group_epoch, before.group_epoch);
}

#[test]
fn a_classic_group_of_other_clients_than_consumers_does_not_migrate() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let mut worker = group.classic_member();
    worker.settle_alone();
    assert_eq!((group.consumer(&[]).heartbeat(), worker.heartbeat()), (GroupIdNotFound.code(), OK));
    assert_eq!((worker.leave(), group.consumer(&[]).heartbeat()), (OK, OK));
}
