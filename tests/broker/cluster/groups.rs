//! Coordinators fail over with the partitions of `__consumer_offsets`.

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotCoordinator};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest};

use super::*;
use crate::common::cluster::Node;
use crate::wire::Group;

pub(crate) const OFFSETS: &str = "__consumer_offsets";
const ONE_REPLICATED_PARTITION: &[&str] =
    &["offsets.topic.num.partitions=1", "offsets.topic.replication.factor=3"];

/// The group at its present coordinator.
pub(crate) fn find(cluster: &Cluster, group: &str) -> Group {
    let awake = cluster.awake();
    cluster.wait_for_topic(OFFSETS, "leaders", |all| {
        all.iter().all(|partition| partition.leader.is_some_and(|leader| awake.contains(&leader)))
    });
    Group::find(&cluster.address(), group)
}

fn coordinator_error(cluster: &Cluster) -> i16 {
    cluster.connect().call(3, &FindCoordinatorRequest::default().with_key("g".into())).error_code
}

#[test]
fn members_of_both_protocols_and_their_offsets_outlive_one_coordinator_after_another() {
    let mut cluster = steady(3, ONE_REPLICATED_PARTITION);
    let topic = cluster.create("t", &[&[1, 2, 3]], &[]);
    let mut classic = Group::find(&cluster.address(), "classic").classic_member();
    classic.settle_alone();
    let mut consumer = find(&cluster, "consumer").consumer(&[&topic]);
    wait_until("an assignment", || consumer.heartbeat() == OK && consumer.owned().len() == 1);
    let epoch = consumer.request.member_epoch;

    for offset in 1..=3 {
        let groups = ["classic", "consumer"].map(|group| find(&cluster, group));
        assert_eq!(groups[0].commit_as(&classic.id(), classic.generation, &topic, offset), OK);
        assert_eq!(groups[1].commit_as(&consumer.request.member_id, epoch, &topic, offset), OK);
        let coordinator = groups[0].node % 10_000;
        cluster.kill(coordinator);

        let groups = ["classic", "consumer"].map(|group| find(&cluster, group));
        assert_eq!(groups.each_ref().map(|group| group.committed(&topic)), [[offset]; 2]);
        [classic.connection, consumer.connection] = groups.each_ref().map(Group::connect);
        assert_eq!([classic.heartbeat(), consumer.heartbeat()], [OK; 2]);
        assert_eq!((consumer.request.member_epoch, consumer.owned().len()), (epoch, 1));
        cluster.restart(coordinator);
        cluster.wait_until_in_sync(OFFSETS);
    }
    assert_identical_replicas(&mut cluster, &[OFFSETS]);
}

#[test]
fn a_commit_waits_for_the_followers_and_a_replaced_coordinator_keeps_no_stale_state() {
    let mut cluster = steady(3, ONE_REPLICATED_PARTITION);
    let topic = cluster.create("t", &[&[1, 2, 3]], &[]);
    let old = Group::find(&cluster.address(), "g");
    assert_eq!(old.commit(&topic, 0, 1), OK);
    let [first, second, third] = cluster.wait_until_in_sync(OFFSETS)[0].replicas[..] else {
        panic!("not three")
    };

    cluster.pause(third);
    let (mut waiting, size_bytes) = (old.connect(), cluster.size_bytes(first, OFFSETS));
    waiting.send(9, &old.commit_request(&topic, &[(0, 2)]));
    wait_until("the append", || cluster.size_bytes(first, OFFSETS) > size_bytes);
    cluster.hand_over(OFFSETS, 0, second);
    let code = waiting.receive::<OffsetCommitRequest>(9).topics[0].partitions[0].error_code;
    assert!([NotCoordinator.code(), CoordinatorNotAvailable.code()].contains(&code), "{code}");
    assert_eq!(old.commit(&topic, 0, 3), NotCoordinator.code());

    cluster.resume(third);
    assert_eq!(find(&cluster, "g").commit(&topic, 0, 4), OK);
    cluster.hand_over(OFFSETS, 0, first);
    assert_eq!(find(&cluster, "g").committed(&topic), [4]);
}

#[test]
fn with_fewer_brokers_than_its_factor_the_offsets_topic_is_not_created_and_groups_wait() {
    let mut cluster =
        Cluster::with_controller(&[0, 1], &[STEADY, &["offsets.topic.replication.factor=3"]].concat());
    cluster.wait_for_brokers(&[0, 1]);
    assert_eq!(coordinator_error(&cluster), CoordinatorNotAvailable.code());
    // Any creation that the request started comes before this one.
    let topic = cluster.create("t", &[&[0]], &[]);
    assert_eq!(coordinator_error(&cluster), CoordinatorNotAvailable.code());
    assert!(cluster.view(0, OFFSETS).is_none());

    cluster.add(Node::broker(2));
    assert_eq!(Group::find(&cluster.address(), "g").commit(&topic, 0, 1), OK);
    assert!(cluster.placements(OFFSETS).iter().all(|partition| partition.replicas.len() == 3));
}

#[test]
fn without_a_setting_the_offsets_topic_has_three_replicas_even_while_a_broker_is_down() {
    let mut cluster = Cluster::start(3, STEADY);
    let topic = cluster.create("t", &[&[1, 2, 3]], &[]);
    let down = cluster.quorum_leader() % 3 + 1;
    cluster.stop(down);
    cluster.wait_for_brokers(&cluster.awake());
    assert_eq!(Group::find(&cluster.address(), "g").commit(&topic, 0, 1), OK);
    assert!(cluster.placements(OFFSETS).iter().all(|partition| partition.replicas.len() == 3));
}
