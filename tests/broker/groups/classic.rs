//! The classic protocol.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::SETTINGS;
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::{ClassicMember, Group, OK, Server};

/// A leader and a follower that have joined generation 2, and have yet to sync.
fn pair(group: &Group, follower_session_ms: i32) -> (ClassicMember, ClassicMember) {
    let (mut leader, mut follower) = (group.classic_member(), group.classic_member());
    leader.settle_alone();
    follower.take_id();
    follower.request.session_timeout_ms = follower_session_ms;
    follower.send_join();
    wait_until("the leader to hear of it", || leader.heartbeat() == RebalanceInProgress.code());
    let (led, followed) = (leader.join(), follower.joined());
    assert_eq!((led.generation_id, &led.leader, led.members.len()), (2, &leader.id(), 2));
    assert_eq!((followed.generation_id, &followed.leader, followed.members.len()), (2, &leader.id(), 0));
    (leader, follower)
}

#[test]
fn a_followers_early_sync_waits_for_the_leaders_and_metadata_is_opaque() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let (mut leader, mut follower) = pair(&group, 300_000);
    follower.send_sync(&[]);
    assert_eq!((group.describe().group_state.as_str(), leader.heartbeat()), ("CompletingRebalance", OK));
    leader.send_sync(&[(leader.id(), "one"), (follower.id(), "two")]);
    assert_eq!([leader.synced(), follower.synced()], ["one", "two"]);

    let described = group.describe();
    let words = [&described.group_state, &described.protocol_type, &described.protocol_data];
    assert_eq!(words.map(|word| word.as_str()), ["Stable", "connect", "p"]);
    for member in described.members {
        assert_eq!((&*member.client_id, &*member.client_host), ("test", "/127.0.0.1"));
        assert_eq!(member.member_metadata, b"\xff?"[..]);
    }
}

#[test]
fn a_join_completes_when_the_member_that_it_waits_for_leaves() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let (mut old, mut new) = (group.classic_member(), group.classic_member());
    old.settle_alone();
    new.send_join();
    group.wait_for_state("PreparingRebalance", 2);
    assert_eq!(old.leave(), OK);
    let joined = new.joined();
    assert_eq!((joined.leader, joined.members.len()), (new.id(), 1));
}

#[test]
fn a_join_completes_when_the_member_that_it_waits_for_expires() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let (mut leader, mut silent) = pair(&group, 500);
    leader.request.protocols[0].metadata = "changed".into();
    assert_eq!(leader.join().members.len(), 1);
    assert_eq!(silent.heartbeat(), UnknownMemberId.code());
}

#[test]
fn a_member_that_takes_an_id_and_vanishes_leaves_the_group_empty_and_holds_nobody_up() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let mut ghost = group.classic_member();
    ghost.request.session_timeout_ms = 200;
    ghost.take_id();
    group.wait_for_state("Empty", 0);
    let mut real = group.classic_member();
    assert_eq!(real.join().members.len(), 1);
    assert_eq!(real.leave(), OK);
    group.wait_for_state("Empty", 0);
}

#[test]
fn a_rebalancing_group_is_described_with_its_former_assignments() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let mut member = group.classic_member();
    member.settle_alone();
    member.join();
    let shown = group.describe().members.remove(0);
    assert_eq!((&shown.member_metadata[..], &shown.member_assignment[..]), (&b""[..], &b"all"[..]));

    // Read, Delete, Describe, DescribeConfigs and AlterConfigs.
    let request = DescribeGroupsRequest::default().with_groups(vec![group.id.clone()]);
    let reply = group.connect().call(5, &request.with_include_authorized_operations(true));
    assert_eq!(reply.groups[0].authorized_operations, 0xd48);
}

#[test]
fn a_member_needs_no_id_before_join_group_v4() {
    let server = Server::with(SETTINGS);
    for version in 0..=4 {
        let mut member = Group::new(&server.address).classic_member();
        let reply = member.connection.call(version, &member.request);
        assert_eq!(reply.error_code, if version < 4 { OK } else { MemberIdRequired.code() });
        assert!(reply.member_id.starts_with("test-"), "{reply:?}");
    }
}

#[test]
fn a_leader_that_never_syncs_is_evicted_however_it_heartbeats() {
    let server = Server::with(SETTINGS);
    let group = Group::new(&server.address);
    let mut leader = group.classic_member();
    leader.request.rebalance_timeout_ms = 300;
    leader.join();
    wait_until("the eviction", || leader.heartbeat() == UnknownMemberId.code());
    group.wait_for_state("Empty", 0);
}

#[test]
fn a_static_member_returns_under_a_new_stored_id_with_no_rebalance_and_its_old_id_is_fenced() {
    let mut broker = Broker::start(SETTINGS);
    let group = Group::new(&broker.address());
    let [mut old, mut new] = [(); 2].map(|()| group.classic_member());
    (old.request.group_instance_id, new.request.group_instance_id) = (Some("i".into()), Some("i".into()));
    old.settle_alone();
    let joined = new.join();
    assert_eq!((joined.generation_id, joined.skip_assignment), (old.generation, true));
    assert_ne!(new.id(), old.id());
    assert_eq!(old.heartbeat(), FencedInstanceId.code());

    broker.kill();
    broker.restart(&[]);
    (old.connection, new.connection) = (group.connect(), group.connect());
    assert_eq!((old.heartbeat(), new.heartbeat()), (FencedInstanceId.code(), OK));
    new.send_sync(&[]);
    assert_eq!(new.synced(), "all");
}

#[test]
fn a_bad_request_gets_kafkas_error_and_changes_nothing() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(1, &[]));
    let mut member = group.classic_member();
    member.settle_alone();
    let fresh = || group.classic_member().request;
    let mut other_protocol = fresh();
    other_protocol.protocols[0].name = "q".into();
    for (request, error) in [
        (fresh().with_session_timeout_ms(1), InvalidSessionTimeout),
        (fresh().with_session_timeout_ms(i32::MAX), InvalidSessionTimeout),
        (fresh().with_member_id("nobody".into()), UnknownMemberId),
        (fresh().with_protocol_type("consumer".into()), InconsistentGroupProtocol),
        (fresh().with_protocols(Vec::new()), InconsistentGroupProtocol),
        (other_protocol.clone().with_member_id(member.id()), InconsistentGroupProtocol),
        (other_protocol.clone().with_member_id("nobody".into()), InconsistentGroupProtocol),
        (other_protocol, InconsistentGroupProtocol),
    ] {
        assert_eq!(group.connect().call(9, &request).error_code, error.code(), "{request:?}");
    }
    assert_eq!(group.connect().call(4, &LeaveGroupRequest::default()).error_code, InvalidGroupId.code());
    assert_eq!(group.commit_as(&member.id(), member.generation - 1, &topic, 5), IllegalGeneration.code());
    assert_eq!(group.commit_as(&"nobody".into(), member.generation, &topic, 5), UnknownMemberId.code());
    assert_eq!(group.commit(&topic, 0, 5), UnknownMemberId.code());
    assert_eq!(group.delete(), NonEmptyGroup.code());
    assert_eq!((member.heartbeat(), group.committed(&topic)), (OK, vec![-1]));
    member.generation += 1;
    assert_eq!(member.heartbeat(), IllegalGeneration.code());
}

#[test]
fn members_that_do_not_return_after_a_restart_expire_with_no_request_to_load_their_group() {
    let mut broker = Broker::start(SETTINGS);
    let group = Group::new(&broker.address());
    let mut member = group.classic_member();
    member.request.group_instance_id = Some("i".into());
    member.settle_alone();
    // A static member's return stores its new timeout at once.
    (member.request.member_id, member.request.session_timeout_ms) = (Default::default(), 3000);
    member.join();
    broker.kill();
    broker.restart(&[]);
    wait_until("the expiry", || broker.log().contains(&format!("drops member {:?}", member.id())));
    group.wait_for_state("Empty", 0);
}

#[test]
fn a_stop_answers_a_member_that_waits_to_join() {
    let mut broker = Broker::start(SETTINGS);
    let group = Group::new(&broker.address());
    let (mut old, mut new) = (group.classic_member(), group.classic_member());
    old.settle_alone();
    new.send_join();
    group.wait_for_state("PreparingRebalance", 2);
    broker.stop();
    assert_eq!(new.connection.receive::<JoinGroupRequest>(9).error_code, NotCoordinator.code());
}

#[test]
fn a_hundred_members_that_start_together_settle_in_one_generation() {
    let broker = Broker::start(&["group.initial.rebalance.delay.ms=0", "group.max.size=100"]);
    let group = Group::new(&broker.address());
    let mut members: Vec<_> = (0..100).map(|_| group.classic_member()).collect();
    members.iter_mut().for_each(ClassicMember::take_id);
    members.iter_mut().for_each(ClassicMember::send_join);
    let joined: Vec<_> = members.iter_mut().map(ClassicMember::joined).collect();
    assert!(joined.iter().all(|reply| reply.generation_id == 1));
    assert_eq!(joined.iter().map(|reply| reply.members.len()).sum::<usize>(), 100);
    let extra = group.classic_member().request;
    assert_eq!(group.connect().call(9, &extra).error_code, GroupMaxSizeReached.code());
}
