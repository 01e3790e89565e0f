//! Committed offsets, the topic that stores them, and which shard coordinates a group.

use std::fs::{self, File};
use std::io;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;

use super::SETTINGS;
use crate::common::broker::{Broker, MEMORY_BYTES};
use crate::common::programs::{command, output};
use crate::common::wait_until;
use crate::storage::files_of;
use crate::wire::batch::Batch;
use crate::wire::{Connection, Group, OK, Server, Topic, name};

const OFFSETS: &str = "__consumer_offsets";
/// Of the group "g", by Java's hash.
const PARTITION_OF_G: i32 = 3;

/// Whether each record in the partition of the group "g" has a value.
fn stored_for_g(broker: &Broker) -> Vec<bool> {
    let batches = Topic::find(&broker.address(), OFFSETS).partition(PARTITION_OF_G).read_from(0);
    let records =
        batches.iter().flat_map(|batch| RecordBatchDecoder::decode(&mut &batch.0[..]).unwrap().records);
    records.map(|record| record.value.is_some()).collect()
}

fn crash(broker: &mut Broker, settings: &[&str]) {
    broker.kill();
    broker.restart(settings);
}

#[test]
fn a_group_lives_in_the_partition_that_javas_string_hash_names() {
    let server = Server::with(SETTINGS);
    let topic = server.topic(1, &[]);
    // The second has a negative hash, the third the least int, and the last a surrogate pair.
    for (id, index) in [("g", PARTITION_OF_G), ("orders", 31), ("polygenelubricants", 0), ("é😀", 12)] {
        let group = Group::find(&server.address, id);
        let offsets = Topic::find(&server.address, OFFSETS);
        assert_eq!((offsets.leaders.len(), offsets.leaders[index as usize].node), (50, group.node));
        let before = offsets.partition(index).end_offset();
        assert_eq!(group.commit(&topic, 0, 1), OK);
        assert_eq!(offsets.partition(index).end_offset(), before + 1, "{id}");
    }
}

#[test]
fn each_shard_serves_and_lists_only_its_own_groups_also_after_the_shard_count_changes() {
    let mut broker = Broker::start(SETTINGS);
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let groups = |broker: &Broker| {
        (0..20).map(|n| Group::find(&broker.address(), &format!("g{n}"))).collect::<Vec<_>>()
    };
    groups(&broker)
        .iter()
        .zip(0..)
        .for_each(|(group, offset)| assert_eq!(group.commit(&topic, 0, offset), OK));
    crash(&mut broker, &["shards=3"]);
    for shard in 0..3 {
        let address = format!("127.0.0.1:{}", broker.port(shard));
        let listed = Connection::open(&address).call(5, &ListGroupsRequest::default()).groups;
        assert!(!listed.is_empty());
        for (mut group, offset) in groups(&broker).into_iter().zip(0..) {
            let is_here = group.node == 1 + 10_000 * i32::from(shard);
            assert_eq!(group.committed(&topic), [offset]);
            assert_eq!(listed.iter().any(|listed| listed.group_id == group.id), is_here);
            group.address.clone_from(&address);
            assert_eq!(group.commit(&topic, 0, offset), if is_here { OK } else { NotCoordinator.code() });
        }
    }
}

#[test]
fn the_offsets_topic_is_internal_and_closed_to_clients() {
    let broker = Broker::start(SETTINGS);
    Group::new(&broker.address());
    let mut connection = Connection::open(&broker.address());
    assert!(connection.call(12, &MetadataRequest::default().with_topics(None)).topics[0].is_internal);
    let mut partition = Topic::find(&broker.address(), OFFSETS).partition(0);
    assert_eq!(partition.refusal(&Batch::of("x")), InvalidTopicException.code());
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![name(OFFSETS)]);
    assert_eq!(connection.call(5, &deletion).responses[0].error_code, InvalidRequest.code());
    let growth =
        CreatePartitionsTopic::default().with_name(name(OFFSETS)).with_count(51).with_assignments(None);
    let growth = CreatePartitionsRequest::default().with_topics(vec![growth]);
    assert_eq!(connection.call(3, &growth).results[0].error_code, InvalidRequest.code());
}

#[test]
fn the_offsets_topic_is_never_created_below_its_replication_factor() {
    let broker = Broker::start(&["offsets.topic.replication.factor=3"]);
    let mut connection = Connection::open(&broker.address());
    let reply = connection.call(3, &FindCoordinatorRequest::default().with_key("g".into()));
    assert_eq!(reply.error_code, CoordinatorNotAvailable.code());
    assert!(reply.error_message.unwrap().contains("needs 3 brokers"));
    assert_eq!(connection.call(12, &MetadataRequest::default().with_topics(None)).topics, []);
}

#[test]
fn pipelined_commits_are_answered_in_order_and_the_last_survives_kill_9() {
    let mut broker = Broker::start(SETTINGS);
    let (group, topic) = (Group::new(&broker.address()), Topic::create(&broker.address(), "t", 2, &[]));
    let mut connection = group.connect();
    (0..1000).for_each(|offset| {
        connection.send(9, &group.commit_request(&topic, &[(0, offset), (1, 2 * offset)]))
    });
    connection.send(7, &OffsetFetchRequest::default().with_group_id(group.id.clone()).with_topics(None));
    for _ in 0..1000 {
        assert_eq!(connection.receive::<OffsetCommitRequest>(9).topics[0].partitions[1].error_code, OK);
    }
    assert_eq!(connection.receive::<OffsetFetchRequest>(7).topics[0].partitions[0].committed_offset, 999);
    crash(&mut broker, &[]);
    assert_eq!(group.committed(&topic), [999, 1998]);
}

#[test]
fn a_commit_keeps_its_epoch_and_metadata_and_a_bad_partition_does_not_spoil_the_rest() {
    let server = Server::with(SETTINGS);
    let (group, topic) = (Group::new(&server.address), server.topic(2, &[]));
    let mut request = group.commit_request(&topic, &[(0, 7), (1, 8), (2, 9)]);
    let partitions = &mut request.topics[0].partitions;
    (partitions[0].committed_leader_epoch, partitions[0].committed_metadata) = (4, Some("note".into()));
    partitions[1].committed_metadata = Some("x".repeat(4097).into());
    let mut reply = group.connect().call(9, &request);
    let mut outcomes = Vec::from_iter(reply.topics.drain(..).flat_map(|topic| topic.partitions));
    outcomes.sort_by_key(|outcome| outcome.partition_index);
    let codes = Vec::from_iter(outcomes.iter().map(|outcome| outcome.error_code));
    assert_eq!(codes, [OK, OffsetMetadataTooLarge.code(), UnknownTopicOrPartition.code()]);

    let all = OffsetFetchRequest::default().with_group_id(group.id.clone()).with_topics(None);
    let [found] = &group.connect().call(7, &all).topics.remove(0).partitions[..] else {
        panic!("expected one")
    };
    assert_eq!(
        (found.committed_offset, found.committed_leader_epoch, found.metadata.as_deref()),
        (7, 4, Some("note"))
    );
}

#[test]
fn deleting_a_topic_deletes_its_offsets_durably_even_if_its_name_is_reused_at_once() {
    let mut broker = Broker::start(SETTINGS);
    let [old, kept] = ["t", "kept"].map(|topic| Topic::create(&broker.address(), topic, 2, &[]));
    let group = Group::find(&broker.address(), "g");
    assert_eq!([group.commit(&old, 0, 5), group.commit(&old, 1, 6), group.commit(&kept, 0, 7)], [OK; 3]);
    old.delete();
    let new = Topic::create(&broker.address(), "t", 2, &[]);
    assert_eq!(group.committed(&new), [-1, -1]);
    wait_until("two tombstones", || stored_for_g(&broker) == [true, true, true, false, false]);
    assert_eq!(group.commit(&new, 1, 1), OK);
    crash(&mut broker, &[]);
    assert_eq!([group.committed(&new), group.committed(&kept)], [[-1, 1], [7, -1]]);
}

#[test]
fn offsets_of_a_topic_whose_deletion_a_crash_follows_are_deleted_at_the_next_start() {
    let mut broker = Broker::start(SETTINGS);
    let (group, topic) = (Group::find(&broker.address(), "g"), Topic::create(&broker.address(), "t", 1, &[]));
    assert_eq!(group.commit(&topic, 0, 5), OK);
    broker.stop();
    // The partitions are put back as they were, as if the tombstone had not reached the disk.
    let (partitions, copy) = (broker.data_dir().join("partitions"), broker.data_dir().with_file_name("copy"));
    output(command("cp").arg("-a").args([&partitions, &copy]));
    broker.restart(&[]);
    topic.delete();
    let new = Topic::create(&broker.address(), "t", 1, &[]);
    broker.stop();
    fs::remove_dir_all(&partitions).unwrap();
    fs::rename(copy, partitions).unwrap();
    broker.restart(&[]);
    assert_eq!(group.committed(&new), [-1]);
    wait_until("the tombstone", || stored_for_g(&broker) == [true, false]);
}

#[test]
fn deleting_a_group_or_an_offset_is_durable() {
    let mut broker = Broker::start(SETTINGS);
    let topic = Topic::create(&broker.address(), "t", 2, &[]);
    let [whole, partial] = [(); 2].map(|()| Group::new(&broker.address()));
    let mut member = whole.classic_member();
    member.settle_alone();
    assert_eq!([whole.commit_as(&member.id(), 1, &topic, 5), member.leave(), whole.delete()], [OK; 3]);
    assert_eq!([partial.commit(&topic, 0, 5), partial.commit(&topic, 1, 6)], [OK; 2]);
    let doomed = OffsetDeleteRequestTopic::default().with_name(name("t"));
    let doomed = doomed.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let request = OffsetDeleteRequest::default().with_group_id(partial.id.clone()).with_topics(vec![doomed]);
    assert_eq!(partial.connect().call(0, &request).topics[0].partitions[0].error_code, OK);

    crash(&mut broker, &[]);
    assert_eq!([whole.committed(&topic), partial.committed(&topic)], [[-1, -1], [-1, 6]]);
    assert_eq!((whole.describe().group_state.as_str(), whole.delete()), ("Dead", GroupIdNotFound.code()));
}

#[test]
fn an_offset_expires_after_the_retention_that_its_commit_asked_for() {
    let mut broker = Broker::start(SETTINGS);
    let (group, topic) = (Group::new(&broker.address()), Topic::create(&broker.address(), "t", 2, &[]));
    assert_eq!(group.commit(&topic, 0, 5), OK);
    group.connect().call(2, &group.commit_request(&topic, &[(1, 6)]).with_retention_time_ms(1));
    assert_eq!(group.committed(&topic), [5, 6]);
    crash(&mut broker, &["offsets.retention.check.interval.ms=20"]);
    wait_until("the expiry", || group.committed(&topic) == [5, -1]);
}

#[test]
fn offsets_stop_growing_at_the_memory_limit_and_known_ones_can_still_move() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    let topic = Topic::create(&broker.address(), "t", 100, &[]);
    let commit = |group: &Group| {
        let mut request = group.commit_request(&topic, &Vec::from_iter((0..100).map(|index| (index, 1))));
        request.topics[0]
            .partitions
            .iter_mut()
            .for_each(|partition| partition.committed_metadata = Some("x".repeat(4000).into()));
        group.send_commit(&request)
    };
    let groups: Vec<_> = (0..30).map(|_| Group::new(&broker.address())).collect();
    let accepted = groups.iter().take_while(|group| commit(group) == OK).count();
    assert_eq!(accepted as u64, MEMORY_BYTES / 2 / 16 / 430_000);
    assert_eq!((commit(&groups[accepted]), commit(&groups[0])), (InvalidCommitOffsetSize.code(), OK));
    assert!(broker.log().contains("raise `memory` or delete groups"));
    assert_eq!((groups[0].delete(), commit(&groups[accepted])), (OK, OK));
}

#[test]
fn a_full_disk_refuses_changes_but_serves_offsets_and_heartbeats_and_groups_carry_on_after_it() {
    let broker =
        Broker::start_on_small_disk(400 << 20, &[SETTINGS, &["offsets.topic.num.partitions=1"]].concat());
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let [steady, changing] = [(); 2].map(|()| Group::new(&broker.address()));
    let (mut stays, mut leaves) = (steady.classic_member(), changing.classic_member());
    stays.settle_alone();
    leaves.settle_alone();
    let ballast = broker.data_dir().with_file_name("ballast");
    let mut committed = 0;
    assert_eq!(steady.commit_as(&stays.id(), 1, &topic, committed), OK);
    io::copy(&mut io::repeat(1), &mut File::create(&ballast).unwrap()).unwrap_err();
    wait_until("a refusal", || {
        let code = steady.commit_as(&stays.id(), 1, &topic, committed + 1);
        committed += i64::from(code == OK);
        code == CoordinatorNotAvailable.code()
    });
    assert_eq!(leaves.leave(), CoordinatorNotAvailable.code());
    assert_eq!((stays.heartbeat(), steady.committed(&topic)), (OK, vec![committed]));

    fs::remove_file(ballast).unwrap();
    wait_until("a commit", || steady.commit_as(&stays.id(), 1, &topic, 1 << 40) == OK);
    changing.wait_for_state("Empty", 0);
    // Two generations, the commits, and the generation that was refused at first.
    assert_eq!(Topic::find(&broker.address(), OFFSETS).partition(0).end_offset(), 2 + committed + 2 + 1);
}

#[test]
fn a_damaged_partition_takes_its_groups_offline_and_no_others() {
    let mut broker = Broker::start(SETTINGS);
    let (group, topic) = (Group::find(&broker.address(), "g"), Topic::create(&broker.address(), "t", 1, &[]));
    (0..10).for_each(|offset| assert_eq!(group.commit(&topic, 0, offset), OK));
    broker.stop();
    let [segment] = &files_of(&broker, "log")[..] else { panic!("expected one segment") };
    let mut bytes = fs::read(segment).unwrap();
    bytes[80] ^= 1;
    fs::write(segment, bytes).unwrap();
    broker.restart(&[]);
    assert_eq!(group.describe().error_code, CoordinatorNotAvailable.code());
    assert!(broker.log().contains("the groups of __consumer_offsets-3 are offline"));
    assert_eq!(Group::find(&broker.address(), "h").commit(&topic, 0, 1), OK);
}

#[test]
fn groups_and_offsets_come_back_from_a_compacted_log() {
    let compacting =
        ["offsets.topic.num.partitions=1", "offsets.topic.segment.bytes=1M", "log.cleaner.backoff.ms=20"];
    let mut broker = Broker::start(&[SETTINGS, &compacting].concat());
    let topic = Topic::create(&broker.address(), "t", 2, &[]);
    let [classic, modern, deleted, busy] = [(); 4].map(|()| Group::new(&broker.address()));
    classic.classic_member().settle_alone();
    let [a, b] = &mut [(); 2].map(|()| modern.consumer(&[&topic]));
    assert_eq!([a.heartbeat(), b.heartbeat(), a.heartbeat(), a.heartbeat(), b.heartbeat()], [OK; 5]);
    assert_eq!([deleted.commit(&topic, 0, 1), deleted.delete(), busy.commit(&topic, 1, 7)], [OK; 3]);
    let mut connection = busy.connect();
    for offset in 0..1000 {
        let mut request = busy.commit_request(&topic, &[(0, offset)]);
        request.topics[0].partitions[0].committed_metadata = Some("x".repeat(4000).into());
        connection.send(9, &request);
    }
    (0..1000).for_each(|_| _ = connection.receive::<OffsetCommitRequest>(9));
    let mut stored = Topic::find(&broker.address(), OFFSETS).partition(0);
    wait_until("the early commits to be compacted away", || {
        Batch::split(&stored.fetch(100).records.unwrap())[0].next_offset() > 200
    });

    let before = (classic.describe(), modern.describe_consumers());
    crash(&mut broker, &[]);
    assert_eq!((classic.describe(), modern.describe_consumers()), before);
    assert_eq!([busy.committed(&topic), deleted.committed(&topic)], [[999, 7], [-1, -1]]);
}
