//! Offsets that are committed in a transaction.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestPartition;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::SETTINGS;
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::batch::Batch;
use crate::wire::{Group, OK, Producer, Server, Topic, Versions};

#[test]
fn a_pending_offset_is_hidden_and_makes_its_partition_unstable_until_the_transaction_ends() {
    let (server, unstable) = (Server::with(SETTINGS), UnstableOffsetCommit.code());
    let topic = server.topic(2, &[]);
    for versions in Versions::all() {
        println!("{versions:?}");
        let (group, mut producer) = (Group::new(&server.address), Producer::new(&server.address, versions));
        assert_eq!(group.send_commit(&group.commit_request(&topic, &[(0, 1), (1, 2)])), OK);
        producer.write_offset(&group, &topic, 5);
        assert_eq!((group.committed(&topic), group.stable(&topic)), (vec![1, 2], Err(unstable)));
        for version in 8..=9 {
            let all = OffsetFetchRequestGroup::default().with_group_id(group.id.clone()).with_topics(None);
            let request = OffsetFetchRequest::default().with_groups(vec![all]).with_require_stable(true);
            let found = group.connect().call(version, &request).groups.remove(0).topics.remove(0).partitions;
            let mut found = Vec::from_iter(found.iter().map(|it| (it.committed_offset, it.error_code)));
            found.sort();
            assert_eq!(found, [(-1, unstable), (2, OK)]);
        }
        producer.abort();
        assert_eq!(group.stable(&topic), Ok(1));
        producer.write_offset(&group, &topic, 6);
        producer.write_offset(&group, &topic, 7);
        producer.commit();
        assert_eq!((group.committed(&topic), group.stable(&topic)), (vec![7, 2], Ok(7)));
    }
}

#[test]
fn each_offset_of_a_request_has_its_own_fate_and_keeps_its_metadata() {
    let server = Server::with(SETTINGS);
    let topic = server.topic(2, &[]);
    for versions in Versions::BOTH {
        let (group, mut producer) = (Group::new(&server.address), Producer::new(&server.address, versions));
        producer.write_offset(&group, &topic, 1);
        let mut request = producer.offset_request(&group, &topic, 0);
        let offsets = [(0, "kept".to_owned()), (1, "x".repeat(4097)), (2, String::new())];
        request.topics[0].partitions = Vec::from_iter(offsets.map(|(index, metadata)| {
            let offset = TxnOffsetCommitRequestPartition::default().with_partition_index(index);
            let offset = offset.with_committed_offset(9).with_committed_leader_epoch(4);
            offset.with_committed_metadata(Some(metadata.into()))
        }));
        let reply = group.connect().call(versions.commit_offsets, &request);
        let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let mut codes = Vec::from_iter(results.map(|it| (it.partition_index, it.error_code)));
        codes.sort();
        assert_eq!(codes, [(0, OK), (1, OffsetMetadataTooLarge.code()), (2, UnknownTopicOrPartition.code())]);
        producer.commit();
        let found = group.connect().call(7, &group.fetch_request(&topic)).topics.remove(0).partitions;
        assert_eq!((found[0].committed_leader_epoch, found[0].metadata.as_deref()), (4, Some("kept")));
        assert_eq!(group.committed(&topic), [9, -1]);

        // A partition that does not exist is named as such, whatever else is wrong.
        request.producer_id = ProducerId(1 << 40);
        let reply = group.connect().call(versions.commit_offsets, &request);
        let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let unknown = results.filter(|it| it.error_code == UnknownTopicOrPartition.code());
        assert_eq!(Vec::from_iter(unknown.map(|it| it.partition_index)), [2]);
    }
}

/// The protocols' versions that can name a member, each with a producer whose transaction has the group.
fn producers_for(group: &Group, topic: &Topic) -> impl Iterator<Item = Producer> {
    [Versions { commit_offsets: 3, ..Versions::V1 }, Versions::V1, Versions::V2].into_iter().map(|versions| {
        let producer = Producer::new(&group.address, versions);
        producer.write_offset(group, topic, 1);
        producer
    })
}

fn claiming(request: &TxnOffsetCommitRequest, member: &StrBytes, generation: i32) -> TxnOffsetCommitRequest {
    request.clone().with_member_id(member.clone()).with_generation_id(generation)
}

#[test]
fn a_classic_group_fences_a_producer_by_its_consumers_generation_member_and_instance() {
    let server = Server::with(SETTINGS);
    let (topic, group) = (server.topic(1, &[]), Group::new(&server.address));
    let mut member = group.classic_member();
    member.request.group_instance_id = Some("instance".into());
    member.settle_alone();
    let (id, generation) = (member.id(), member.generation);
    for mut producer in producers_for(&group, &topic) {
        let request = producer.offset_request(&group, &topic, 2);
        let replaced = claiming(&request, &"old".into(), generation);
        let refused = [
            claiming(&request, &id, generation - 1),
            claiming(&request, &id, generation + 1),
            replaced.clone(),
            replaced.with_group_instance_id(Some("instance".into())),
        ];
        let expected = [IllegalGeneration, IllegalGeneration, UnknownMemberId, FencedInstanceId];
        assert_eq!(refused.map(|it| producer.send_offsets(&group, &it)), expected.map(|error| error.code()));
        producer.commit();
        assert_eq!(group.stable(&topic), Ok(1));

        producer.write_offset(&group, &topic, 1);
        let request = producer.offset_request(&group, &topic, 2);
        assert_eq!(producer.send_offsets(&group, &claiming(&request, &id, generation)), OK);
        producer.commit();
        assert_eq!(group.stable(&topic), Ok(2));
    }
}

#[test]
fn a_consumer_group_fences_a_producer_by_its_consumers_epoch_and_a_missing_group_by_any() {
    let server = Server::with(SETTINGS);
    let (topic, group) = (server.topic(1, &[]), Group::new(&server.address));
    let mut consumer = group.consumer(&[&topic]);
    wait_until("an assignment", || consumer.heartbeat() == OK && !consumer.owned().is_empty());
    let (id, epoch) = (&consumer.request.member_id, consumer.request.member_epoch);
    for mut producer in producers_for(&group, &topic) {
        let request = producer.offset_request(&group, &topic, 2);
        let claims = [(id, epoch - 1), (id, epoch + 1), (&"stranger".into(), epoch), (id, epoch)]
            .map(|(id, epoch)| producer.send_offsets(&group, &claiming(&request, id, epoch)));
        assert_eq!(claims, [IllegalGeneration.code(), IllegalGeneration.code(), UnknownMemberId.code(), OK]);

        let missing = Group::new(&server.address);
        assert_eq!(producer.add_offsets(&missing), OK);
        let request = claiming(&producer.offset_request(&missing, &topic, 2), id, epoch);
        assert_eq!(producer.send_offsets(&missing, &request), IllegalGeneration.code());
        producer.commit();
        assert_eq!((group.stable(&topic), missing.stable(&topic)), (Ok(2), Ok(-1)));
    }
}

/// Leaves offsets written in one order and decided in another. Gives each group with the offset that counts.
fn write_contested_offsets(server: &str, topic: &Topic) -> Vec<(Group, i64)> {
    let groups = [(); 4].map(|()| Group::new(server));
    let [overtaken, overtaking, crossed, deleted] = &groups;
    let [mut first, mut second] = Versions::BOTH.map(|versions| Producer::new(server, versions));
    assert_eq!(overtaking.commit(topic, 0, 9), OK);
    groups.iter().for_each(|group| first.write_offset(group, topic, 1));
    assert_eq!(overtaken.commit(topic, 0, 2), OK);
    second.write_offset(crossed, topic, 3);
    assert_eq!(deleted.delete(), OK);
    second.commit();
    first.commit();
    groups.into_iter().zip([2, 1, 3, -1]).collect()
}

#[test]
fn the_offset_written_last_counts_whichever_transaction_ends_last() {
    let server = Server::with(SETTINGS);
    let topic = server.topic(1, &[]);
    for (group, offset) in write_contested_offsets(&server.address, &topic) {
        assert_eq!(group.stable(&topic), Ok(offset));
    }
}

#[test]
fn the_same_offsets_count_after_kill_9_and_after_compaction() {
    let mut broker = Broker::start(&[
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1M",
        "log.cleaner.backoff.ms=10",
    ]);
    let address = broker.address();
    let topic = Topic::create(&address, "t", 1, &[]);
    let groups = write_contested_offsets(&address, &topic);
    let mut producer = Producer::new(&address, Versions::V2);
    groups.iter().for_each(|(group, _)| producer.write_offset(group, &topic, 8));
    producer.abort();
    let mut crash_and_check = || {
        broker.kill();
        broker.restart(&[]);
        groups.iter().for_each(|(group, offset)| assert_eq!(group.stable(&topic), Ok(*offset)));
    };
    crash_and_check();

    // The log's first batch is a commit that has been replaced.
    let mut log = Topic::find(&address, "__consumer_offsets").partition(0);
    let mut first_batch = || Batch::split(&log.fetch(0).records.unwrap()).remove(0);
    let (replaced, other) = (first_batch(), Group::new(&address));
    let mut bulk = other.commit_request(&topic, &[(0, 0); 150]);
    bulk.topics[0].partitions.iter_mut().for_each(|it| it.committed_metadata = Some("x".repeat(4000).into()));
    (0..4).for_each(|_| assert_eq!(other.send_commit(&bulk), OK));
    producer.write_offset(&other, &topic, 8);
    wait_until("compaction", || first_batch() != replaced);
    crash_and_check();
    assert_eq!(other.stable(&topic), Err(UnstableOffsetCommit.code()));
    producer.commit();
    assert_eq!(other.stable(&topic), Ok(8));
}
