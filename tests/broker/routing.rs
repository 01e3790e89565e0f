//! Each shard is a Kafka node: who is advertised, who leads, and under which epoch.

use kafka_protocol::ResponseError::{FencedLeaderEpoch, NotLeaderOrFollower, UnknownLeaderEpoch};
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use crate::common::broker::Broker;
use crate::wire::batch::{Batch, LEADER_EPOCH};
use crate::wire::{Connection, FETCH, LATEST, OK, Partition, Server, Topic, name};

/// The error code, epoch and end offset that OffsetForLeaderEpoch gives.
pub(crate) fn epoch_end(partition: &mut Partition, current_epoch: i32, epoch: i32) -> (i16, i32, i64) {
    let asked = OffsetForLeaderPartition::default().with_partition(partition.index);
    let asked = asked.with_current_leader_epoch(current_epoch).with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(name(&partition.topic.name));
    let request =
        OffsetForLeaderEpochRequest::default().with_topics(vec![topic.with_partitions(vec![asked])]);
    let reply = partition.connection.call(4, &request).topics.remove(0).partitions.remove(0);
    (reply.error_code, reply.leader_epoch, reply.end_offset)
}

/// The error codes of Fetch, ListOffsets and OffsetForLeaderEpoch for a client that believes in `epoch`.
pub(crate) fn errors_at_epoch(partition: &mut Partition, epoch: i32) -> [i16; 3] {
    let mut fetch = partition.fetch_request(0);
    fetch.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut list = partition.list_offsets_request(LATEST);
    list.topics[0].partitions[0].current_leader_epoch = epoch;
    [
        partition.connection.call(FETCH, &fetch).responses[0].partitions[0].error_code,
        partition.connection.call(7, &list).topics[0].partitions[0].error_code,
        epoch_end(partition, epoch, 0).0,
    ]
}

fn partitions_by_shard(topics: &[Topic], shards: i32) -> Vec<usize> {
    let leaders = || topics.iter().flat_map(|topic| &topic.leaders);
    (0..shards).map(|shard| leaders().filter(|leader| leader.node == 1 + 10_000 * shard).count()).collect()
}

#[test]
fn metadata_from_any_shard_lists_shards_as_nodes_and_brokers_as_replicas() {
    let broker = Broker::start(&[]);
    Topic::create(&broker.address(), "t", 2, &[]);
    for shard in 0..2 {
        let mut connection = Connection::open(&format!("127.0.0.1:{}", broker.port(shard)));
        let reply = connection.call(12, &MetadataRequest::default().with_topics(None));
        let nodes: Vec<_> = reply.brokers.iter().map(|node| (node.node_id.0, node.port as u16)).collect();
        assert_eq!(nodes, [(1, broker.port(0)), (10_001, broker.port(1))]);
        assert_eq!(reply.controller_id, 1);
        for partition in &reply.topics[0].partitions {
            assert_eq!([&partition.replica_nodes, &partition.isr_nodes], [&[BrokerId(1)]; 2]);
        }
    }
}

#[test]
fn the_admin_apis_show_brokers_and_no_shards() {
    let broker = Broker::start(&[]);
    Topic::create(&broker.address(), "t", 2, &[]);
    let mut connection = Connection::open(&format!("127.0.0.1:{}", broker.port(1)));
    let cluster = connection.call(1, &DescribeClusterRequest::default());
    let brokers: Vec<_> = cluster.brokers.iter().map(|node| (node.broker_id.0, node.port as u16)).collect();
    assert_eq!(brokers, [(1, broker.port(0))]);

    let topics = vec![TopicRequest::default().with_name(name("t"))];
    let described = connection.call(0, &DescribeTopicPartitionsRequest::default().with_topics(topics));
    assert_eq!(Vec::from_iter(described.topics[0].partitions.iter().map(|p| p.leader_id.0)), [1, 1]);
}

#[test]
fn a_shard_refuses_another_shards_partition() {
    let broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 2, &[]);
    for index in 0..2 {
        let mut misrouted = Partition { index, ..topic.partition(1 - index) };
        assert_eq!(misrouted.refusal(&Batch::of("lost")), NotLeaderOrFollower.code());
        assert_eq!(errors_at_epoch(&mut misrouted, -1), [NotLeaderOrFollower.code(); 3]);
        assert_eq!(topic.partition(index).end_offset(), 0);
    }
}

#[test]
fn partitions_spread_evenly_over_shards_within_and_across_topics() {
    let mut broker = Broker::start(&["shards=3"]);
    let sizes = [1, 1, 1, 7, 2, 1, 12, 4, 1];
    let create = |(n, size)| Topic::create(&broker.address(), &format!("t{n}"), size, &[]);
    let mut topics: Vec<Topic> = sizes.into_iter().enumerate().map(create).collect();
    let check = |topics: &[Topic], shards| {
        for group in topics.chunks(1).chain([topics]) {
            let counts = partitions_by_shard(group, shards);
            assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
        }
        assert_eq!(partitions_by_shard(topics, shards).iter().sum::<usize>(), 30);
    };
    check(&topics, 3);
    for shards in [4, 2] {
        broker.stop();
        broker.restart(&[&format!("shards={shards}")]);
        topics = topics.iter().map(|topic| Topic::find(&broker.address(), &topic.name)).collect();
        check(&topics, shards);
    }
}

#[test]
fn a_request_from_a_later_leader_epoch_is_refused() {
    let server = Server::start();
    let mut partition = server.partition();
    let epoch = partition.topic.leaders[0].epoch;
    assert_eq!(errors_at_epoch(&mut partition, epoch), [OK; 3]);
    assert_eq!(errors_at_epoch(&mut partition, epoch + 1), [UnknownLeaderEpoch.code(); 3]);
    assert_eq!(epoch_end(&mut partition, epoch, epoch), (OK, epoch, 0));
    partition.append(&Batch::at(&[1, 2]));
    assert_eq!(epoch_end(&mut partition, epoch, epoch), (OK, epoch, 2));
    assert_eq!(partition.list_offset(LATEST).leader_epoch, epoch);
}

#[test]
fn a_restart_begins_a_new_leader_epoch_and_remembers_where_the_old_ones_ended() {
    let mut broker = Broker::start(&[]);
    Topic::create(&broker.address(), "t", 1, &[]);
    let mut epochs = Vec::new();
    for (records, end) in [(10, Broker::kill as fn(&mut Broker)), (0, Broker::stop), (5, Broker::stop)] {
        let mut partition = Topic::find(&broker.address(), "t").partition(0);
        epochs.push(partition.topic.leaders[0].epoch);
        if records > 0 {
            partition.append(&Batch::at(&vec![1; records]));
        }
        end(&mut broker);
        broker.restart(&[]);
    }
    let mut partition = Topic::find(&broker.address(), "t").partition(0);
    let current = partition.topic.leaders[0].epoch;
    let [first, idle, third] = epochs[..] else { unreachable!() };
    assert!(first < idle && idle < third && third < current, "{epochs:?}, {current}");

    let stamped =
        partition.read_from(0).iter().map(|batch| batch.get(LEADER_EPOCH) as i32).collect::<Vec<_>>();
    assert_eq!(stamped, [first, third]);
    let ends =
        [first, idle, third, current, current + 5].map(|epoch| epoch_end(&mut partition, current, epoch));
    assert_eq!(ends, [(OK, first, 10), (OK, first, 10), (OK, third, 15), (OK, current, 15), (OK, -1, -1)]);
    assert_eq!(errors_at_epoch(&mut partition, third), [FencedLeaderEpoch.code(); 3]);
}
