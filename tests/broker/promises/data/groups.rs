//! Groups of both protocols with their members, one that only has offsets, and one that was deleted.

use super::{corelog, table};
use crate::common::secured::Secured;
use crate::common::wait_until;
use crate::wire::{Group, OK, Topic};

const CONSUMER_ID: &str = "the-consumer";

pub(super) fn write(broker: &Secured) {
    let address = broker.address();
    let topic = Topic::find(&address, "codecs");

    let classic = Group::find(&address, "classic");
    let mut member = classic.classic_member();
    member.request.group_instance_id = Some("the-instance".into());
    member.settle_alone();
    assert_eq!(classic.commit_as(&member.id(), member.generation, &topic, 1), OK);

    let group = Group::find(&address, "consumer");
    let mut consumer = group.consumer(&[&topic]);
    consumer.request.member_id = CONSUMER_ID.into();
    wait_until("the consumer to own the topic", || {
        assert_eq!(consumer.heartbeat(), OK);
        consumer.owned().len() == topic.leaders.len() && group.describe_consumers().group_state == *"Stable"
    });
    assert_eq!(group.commit_as(&CONSUMER_ID.into(), consumer.request.member_epoch, &topic, 2), OK);

    let offsets = Group::find(&address, "offsets");
    assert_eq!(offsets.commit(&topic, 4, 1), OK);
    let mut request = offsets.commit_request(&topic, &[(0, 3), (4, 4)]);
    request.topics[0].partitions[0].committed_metadata = Some("a note".into());
    assert_eq!(offsets.send_commit(&request), OK);

    let deleted = Group::find(&address, "deleted");
    assert_eq!((deleted.commit(&topic, 0, 1), deleted.delete()), (OK, OK));
}

pub(super) fn check(broker: &Secured) {
    let address = broker.address();
    let topic = Topic::find(&address, "codecs");
    let groups = table(&corelog(broker, "group list", ""), &["group", "state"]);
    assert_eq!(groups, ["classic Stable", "consumer Stable", "copier Empty", "offsets Empty"]);

    // Each member goes on where it was, without joining again.
    let classic = Group::find(&address, "classic");
    let [stored] = &classic.describe().members[..] else { panic!("{:?}", classic.describe()) };
    assert_eq!(stored.group_instance_id.as_deref(), Some("the-instance"));
    assert_eq!((&stored.member_metadata[..], &stored.member_assignment[..]), (&b"\xff?"[..], &b"all"[..]));
    let mut member = classic.classic_member();
    (member.request.member_id, member.generation) = (stored.member_id.clone(), 1);
    assert_eq!(member.heartbeat(), OK);
    assert_eq!(classic.committed(&topic), [1, -1, -1, -1, -1]);

    let group = Group::find(&address, "consumer");
    let [stored] = &group.describe_consumers().members[..] else {
        panic!("{:?}", group.describe_consumers())
    };
    let [owned] = &stored.assignment.topic_partitions[..] else { panic!("{stored:?}") };
    assert_eq!((owned.topic_id, &owned.partitions[..]), (topic.id, &[0, 1, 2, 3, 4][..]));
    let mut consumer = group.consumer(&[&topic]);
    (consumer.request.member_id, consumer.request.member_epoch) = (CONSUMER_ID.into(), stored.member_epoch);
    consumer.request.topic_partitions = None;
    assert_eq!((consumer.heartbeat(), consumer.request.member_epoch), (OK, stored.member_epoch));
    assert_eq!(group.committed(&topic), [2, -1, -1, -1, -1]);

    let offsets = Group::find(&address, "offsets");
    assert_eq!(offsets.committed(&topic), [3, -1, -1, -1, 4]);
    let reply = offsets.connect().call(7, &offsets.fetch_request(&topic));
    assert_eq!(reply.topics[0].partitions[0].metadata.as_deref(), Some("a note"));
}
