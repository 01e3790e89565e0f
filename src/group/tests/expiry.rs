use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};

use super::*;

const SETTINGS: &[&str] = &[
    "offsets.retention.minutes=1",
    "offsets.retention.check.interval.ms=1000",
    "group.consumer.session.timeout.ms=1000000",
];
const RETENTION_MS: i64 = 60_000;

/// With the topic "t" gone from the subscription long ago, only it expires. "u" goes a minute after `leave`.
fn check_expiry(mut world: World, alive: &[&JoinGroupResponse], leave: impl FnOnce(&mut World)) {
    world.pass_with(2 * RETENTION_MS, alive);
    assert_eq!(world.topics_with_offsets(), ["u"]);
    leave(&mut world);
    world.restart(world.log.len());
    world.pass(RETENTION_MS - 1);
    assert_eq!(world.topics_with_offsets(), ["u"]);
    world.pass(1001);
    assert_eq!((world.state(), world.groups.size_bytes()), (String::new(), 0));
    world.restart(world.log.len());
    assert!(world.log.iter().all(|(_, value)| value.is_empty()), "every key is deleted");
}

fn with_offsets() -> World {
    let mut world = World::new(SETTINGS);
    world.create_topic("u", 1);
    assert_eq!(["t", "u"].map(|topic| world.commit(&"".into(), -1, topic, 0)), [0, 0]);
    world
}

#[test]
fn a_classic_group_keeps_the_offsets_that_it_reads_until_it_has_been_empty_for_the_retention() {
    let mut world = with_offsets();
    let [member] = world.settle([world.subscribing(&["u"], [])]);
    check_expiry(world, &[&member], |world| world.leave(&member.member_id).unwrap());
}

#[test]
fn a_consumer_group_keeps_the_offsets_that_it_reads_until_it_has_been_empty_for_the_retention() {
    let mut world = with_offsets();
    world.consumer_heartbeat(&joining("m", &[]).with_subscribed_topic_regex(Some("[u-z]".into())));
    check_expiry(world, &[], |world| _ = world.consumer_heartbeat(&joining("m", &[]).with_member_epoch(-1)));
}

#[test]
fn without_members_each_offset_lasts_from_its_own_commit() {
    let mut world = with_offsets();
    world.pass(RETENTION_MS / 2);
    world.commit(&"".into(), -1, "u", 0);
    world.pass(RETENTION_MS / 2);
    assert_eq!(world.topics_with_offsets(), ["u"]);
    world.pass(RETENTION_MS / 2);
    assert_eq!(world.state(), "");
}

#[test]
fn an_offset_that_a_member_may_read_neither_expires_nor_can_be_deleted() {
    let delete = |world: &mut World, topic: &'static str| {
        let asked = OffsetDeleteRequestTopic::default().with_name(TopicName(topic.into()));
        let asked = asked.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default().with_group_id(GROUP.into()).with_topics(vec![asked]);
        let (topics, records) = world.run(|groups, cx| groups.delete_offsets(cx, &request))?;
        Ok((topics[0].partitions[0].error_code, records.len()))
    };
    let mut world = with_offsets();
    let [opaque] = world.settle([offering(&["p"])]);
    world.pass_with(2 * RETENTION_MS, &[&opaque]);
    assert_eq!((world.topics_with_offsets().len(), delete(&mut world, "t")), (2, Err(NonEmptyGroup)));

    let mut world = with_offsets();
    world.settle([world.subscribing(&["u"], [])]);
    assert_eq!(
        ["t", "u"].map(|topic| delete(&mut world, topic)),
        [Ok((0, 1)), Ok((GroupSubscribedToTopic.code(), 0))]
    );
}

#[test]
fn a_commit_to_a_topics_next_life_survives_the_sweep_for_its_last() {
    let mut world = with_offsets();
    world.commit(&"".into(), -1, "t", 1);
    world.delete_topic("t");
    world.create_topic("t", 2);
    assert_eq!(world.topics_with_offsets(), ["u"]);
    world.commit(&"".into(), -1, "t", 1);
    world.pass(0);
    assert_eq!(world.log.iter().filter(|(_, value)| value.is_empty()).count(), 1);
    assert_eq!(world.topics_with_offsets(), ["t", "u"]);
}
