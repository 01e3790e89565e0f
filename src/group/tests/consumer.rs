use kafka_protocol::ResponseError::*;

use super::*;

fn matching(member: &str, pattern: &str) -> ConsumerGroupHeartbeatRequest {
    joining(member, &[]).with_subscribed_topic_regex(Some(pattern.to_owned().into()))
}

#[test]
fn each_member_counts_the_names_that_it_shares() {
    let names = Vec::from_iter((0..1000).map(|number| TopicName(format!("{number:0100}").into())));
    let join = |world: &mut World, member| {
        world.consumer_heartbeat(&joining(member, &[]).with_subscribed_topic_names(Some(names.clone())))
    };
    let mut world = World::new(&[]);
    join(&mut world, "a");
    let before_bytes = world.groups.size_bytes();
    join(&mut world, "b");
    assert!(world.groups.size_bytes() > before_bytes + 100_000);
    world.room_bytes = 100_000;
    assert_eq!(join(&mut world, "c").error_code, GroupMaxSizeReached.code());
}

#[test]
fn partitions_count_until_they_are_given_up() {
    let mut world = World::new(&[]);
    world.create_topic("wide", 1000);
    let epoch = world.consumer_heartbeat(&joining("m", &["wide"])).member_epoch;
    let unsubscribed = joining("m", &[]).with_member_epoch(epoch);
    world.consumer_heartbeat(&unsubscribed.clone().with_topic_partitions(None));
    let revoking_bytes = world.groups.size_bytes();
    world.consumer_heartbeat(&unsubscribed);
    assert_eq!(revoking_bytes - world.groups.size_bytes(), 1000 * 128);
}

#[test]
fn members_that_expire_together_raise_the_epoch_once() {
    let mut world = World::new(&[]);
    let epochs = ["a", "b", "c"].map(|id| world.consumer_heartbeat(&joining(id, &["t"])).member_epoch);
    world.pass(world.config.consumer_session_timeout_ms.into());
    let group = world.run(|groups, cx| groups.describe_consumer(cx, &GROUP)).unwrap();
    assert_eq!((group.members.len(), group.group_epoch), (0, epochs[2] + 1));
    assert_eq!(group.assignment_epoch, group.group_epoch);
}

#[test]
fn a_pattern_is_limited_and_counted_by_its_compiled_size() {
    let longest = Vec::from_iter((0..240).map(|number| format!("{number:03}-orders-topic"))).join("|");
    let (invalid, full) = (InvalidRegularExpression.code(), GroupMaxSizeReached.code());
    for (pattern, room_bytes, expected) in [
        (r"(?i)orders-\w+\.[^.]*", 64 << 10, 0),
        ("t", 32 << 10, full),
        (&longest, 64 << 10, full),
        (&longest, 1 << 20, 0),
        ("(a{100}){200}", usize::MAX, invalid),
        (r"\pL+", usize::MAX, invalid),
        ("a)(b", usize::MAX, invalid),
    ] {
        let mut world = World::new(&[]);
        world.room_bytes = room_bytes;
        assert_eq!(world.consumer_heartbeat(&matching("m", pattern)).error_code, expected, "{pattern}");
    }
}
