use kafka_protocol::ResponseError::*;

use super::*;

fn member() -> JoinGroupRequest {
    offering(&["p"])
}

fn static_member(instance: &'static str) -> JoinGroupRequest {
    member().with_group_instance_id(Some(instance.into()))
}

fn again(joined: &JoinGroupResponse) -> JoinGroupRequest {
    member().with_member_id(joined.member_id.clone())
}

#[test]
fn an_empty_group_waits_the_initial_delay_after_its_last_newcomer_but_not_past_the_rebalance_timeout() {
    let mut world = World::new(&[]);
    let first = world.join(member());
    world.pass(2000);
    world.join(member());
    world.pass(2999);
    assert!(world.joined(first).is_none());
    world.pass(1);
    assert_eq!(world.joined(first).unwrap().members.len(), 2);

    let mut world = World::new(&[]);
    let first = world.join(member());
    for _ in 0..REBALANCE_MS / 2000 {
        assert!(world.joined(first).is_none());
        world.join(member());
        world.pass(2000);
    }
    assert_eq!(world.joined(first).unwrap().members.len(), 31);
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_have() {
    let offers = [offering(&["a", "b", "c"]), offering(&["a", "c", "b"]), offering(&["c", "b"])];
    let [leader, ..] = World::new(&[]).settle(offers);
    assert_eq!(leader.protocol_name.as_deref(), Some("c"));
}

#[test]
fn a_session_ends_on_time_and_only_without_heartbeats() {
    let mut world = World::new(&[]);
    let [lively, silent] = world.settle([member(), member()]);
    world.pass(SESSION_MS - 1);
    assert_eq!(world.heartbeat(&lively), Ok(()));
    world.pass(1);
    assert_eq!(
        (world.heartbeat(&lively), world.heartbeat(&silent)),
        (Err(RebalanceInProgress), Err(UnknownMemberId))
    );
}

#[test]
fn a_member_that_does_not_rejoin_is_left_behind_unless_it_is_static() {
    let mut world = World::new(&[]);
    let [dynamic, fixed] = world.settle([member(), static_member("i")]);
    let newcomer = world.join(member());
    world.pass_with(REBALANCE_MS - 1000, &[&dynamic, &fixed]);
    assert!(world.joined(newcomer).is_none());
    world.pass(1000);
    let joined = world.joined(newcomer).unwrap();
    assert_eq!((&joined.leader, joined.members.len()), (&joined.member_id, 2));
    assert_eq!(
        (world.heartbeat(&dynamic), world.heartbeat(&fixed)),
        (Err(UnknownMemberId), Err(IllegalGeneration))
    );
}

#[test]
fn a_follower_that_waits_for_a_leader_that_never_syncs_is_told_to_rejoin() {
    let mut world = World::new(&[]);
    let tickets = [world.join(member()), world.join(member())];
    world.pass(3000);
    let [leader, follower] = tickets.map(|ticket| world.joined(ticket).unwrap());
    let early = world.sync(&follower, Vec::new());
    assert_eq!(world.commit(&leader.member_id, 1, "t", 0), RebalanceInProgress.code());
    world.pass_with(REBALANCE_MS - 1000, &[&leader]);
    assert!(world.synced(early).is_none());
    world.pass(1000);
    assert_eq!(world.synced(early).unwrap().error_code, RebalanceInProgress.code());
    let ticket = world.join(again(&follower));
    assert_eq!(world.joined(ticket).unwrap().leader, follower.member_id);
}

#[test]
fn only_the_leader_or_new_metadata_starts_a_rebalance_by_rejoining() {
    let mut world = World::new(&[]);
    let [leader, follower] = world.settle([member(), member()]);
    let ticket = world.join(again(&follower));
    assert_eq!((world.joined(ticket), world.heartbeat(&leader)), (Some(follower.clone()), Ok(())));
    let (lost, repeated) = (world.join(again(&leader)), world.join(again(&leader)));
    assert_eq!(world.joined(lost).unwrap().error_code, RebalanceInProgress.code());
    assert_eq!(world.commit(&follower.member_id, 1, "t", 0), 0, "it commits before it rejoins");
    world.join(again(&follower));
    let leader = world.joined(repeated).unwrap();
    world.sync(&leader, Vec::new());
    let mut changed = again(&follower);
    changed.protocols[0].metadata = "owns less".into();
    world.join(changed);
    assert_eq!(world.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn an_old_static_leader_is_kept_from_assigning_and_a_waiting_twin_is_fenced() {
    let mut world = World::new(&[]);
    let [old, other] = world.settle([static_member("i"), member()]);
    let ticket = world.join(static_member("i"));
    let new = world.joined(ticket).unwrap();
    assert_eq!((&new.leader, new.members.len(), world.heartbeat(&other)), (&old.member_id, 0, Ok(())));

    let waiting = world.join(static_member("i").with_member_id(new.member_id));
    world.join(static_member("i"));
    assert_eq!(world.joined(waiting).unwrap().error_code, FencedInstanceId.code());
    let (left, _) = world.run(|groups, cx| groups.leave(cx, &GROUP, &"".into(), Some(&"i".into())));
    assert_eq!((left, world.groups.describe_classic(&GROUP).unwrap().members.len()), (Ok(()), 1));
}

#[test]
fn a_restart_forgets_a_rebalance_and_gives_every_member_a_whole_session() {
    let mut world = World::new(&[]);
    let [stays, _] = world.settle([member(), member()]);
    let stable = world.groups.describe_classic(&GROUP);
    world.join(member());
    world.pass(SESSION_MS - 1);
    world.restart(0);
    world.pass(SESSION_MS - 1);
    assert_eq!((world.groups.describe_classic(&GROUP), world.heartbeat(&stays)), (stable, Ok(())));
}

#[test]
fn without_room_nothing_grows_and_those_that_are_there_can_rebalance() {
    let mut world = World::new(&[]);
    world.room_bytes = 0;
    let refused = world.join(member());
    assert_eq!(world.joined(refused).unwrap().error_code, GroupMaxSizeReached.code());
    assert_eq!(world.consumer_heartbeat(&joining("m", &["t"])).error_code, GroupMaxSizeReached.code());
    assert_eq!(world.commit(&"".into(), -1, "t", 0), InvalidCommitOffsetSize.code());
    assert_eq!((world.groups.size_bytes(), world.log.len()), (0, 0));

    world.room_bytes = usize::MAX;
    let [leader] = world.settle([member()]);
    world.room_bytes = 0;
    let ticket = world.join(again(&leader));
    let leader = world.joined(ticket).unwrap();
    let larger = world.sync(&leader, vec![(leader.member_id.clone(), "more".into())]);
    let same = world.sync(&leader, Vec::new());
    assert_eq!(
        [larger, same].map(|ticket| world.synced(ticket).unwrap().error_code),
        [GroupMaxSizeReached.code(), 0]
    );
}

#[test]
fn a_live_group_migrates_only_if_the_policy_and_its_assignor_allow() {
    for (policy, user_data, expected) in [("upgrade", "", 0), ("downgrade", "", 69), ("upgrade", "own", 69)] {
        let mut world = World::new(&[
            &format!("group.consumer.migration.policy={policy}"),
            "group.initial.rebalance.delay.ms=0",
        ]);
        let ticket = world.join(world.subscribing(&["t"], []));
        let leader = world.joined(ticket).unwrap();
        let assignment =
            versioned(&ConsumerProtocolAssignment::default().with_user_data(Some(user_data.into())));
        world.sync(&leader, vec![(leader.member_id.clone(), assignment)]);
        let refused =
            world.consumer_heartbeat(&joining("m", &[]).with_subscribed_topic_regex(Some("(".into())));
        assert!(refused.error_code != 0 && world.state() == "classic Stable");
        assert_eq!(world.consumer_heartbeat(&joining("m", &["t"])).error_code, expected);
        world.consumer_heartbeat(&joining("m", &[]).with_member_epoch(-1));
        assert_eq!(world.state(), if expected == 0 { "consumer Assigning" } else { "classic Stable" });
    }
}

#[test]
fn an_uncompacted_log_gives_a_member_its_last_protocol_and_metadata() {
    for (name, metadata) in [("p", "more topics"), ("q", "")] {
        let mut world = World::new(&[]);
        let [leader] = world.settle([offering(&["p", "q"])]);
        let mut changed = offering(&[name]).with_member_id(leader.member_id);
        changed.protocols[0].metadata = metadata.into();
        world.settle([changed]);
        let last = world.groups.describe_classic(&GROUP);
        world.restart(0);
        assert_eq!(world.groups.describe_classic(&GROUP), last);
        let newcomer = world.join(offering(&[name]));
        assert_eq!(world.joined(newcomer), None, "it is not refused");
    }
}

#[test]
fn after_a_pause_members_have_the_whole_time_to_rejoin_and_to_sync() {
    let pause = |world: &mut World, member: &JoinGroupResponse| {
        world.now_ms += 2 * REBALANCE_MS;
        world.run(Groups::resume);
        world.pass_with(REBALANCE_MS - 1000, &[member]);
    };
    let mut world = World::new(&[]);
    let [leader] = world.settle([member()]);
    world.join(member());
    pause(&mut world, &leader);
    assert_eq!(world.heartbeat(&leader), Err(RebalanceInProgress));
    let ticket = world.join(again(&leader));
    let leader = world.joined(ticket).unwrap();
    world.sync(&leader.clone().with_member_id(other_member(&leader)), Vec::new());
    pause(&mut world, &leader);
    assert_eq!(world.heartbeat(&leader), Ok(()));
}

fn other_member(leader: &JoinGroupResponse) -> StrBytes {
    leader.members.iter().find(|other| other.member_id != leader.member_id).unwrap().member_id.clone()
}

#[test]
fn a_group_that_has_moved_back_rebalances_across_restarts_until_its_leader_has_assigned() {
    let mut world = World::new(&[]);
    world.consumer_heartbeat(&joining("m", &["t"]));
    let ticket = world.join(world.subscribing(&["t"], []));
    let mut stays = world.joined(ticket).unwrap();
    world.consumer_heartbeat(&joining("m", &[]).with_member_epoch(-1));
    world.restart(0);
    world.pass_with(REBALANCE_MS - 1000, &[&stays]);
    assert_eq!(world.heartbeat(&stays), Err(RebalanceInProgress));
    assert_eq!(world.commit(&stays.member_id, stays.generation_id, "t", 0), 0);

    let rejoin = world.subscribing(&["t"], []).with_member_id(stays.member_id);
    world.join(rejoin.clone());
    world.restart(world.log.len());
    assert_eq!(world.state(), "classic PreparingRebalance");
    [stays] = world.settle([rejoin]);
    world.restart(0);
    assert_eq!((world.heartbeat(&stays), &stays.leader), (Ok(()), &stays.member_id));
}
