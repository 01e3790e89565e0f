//! Creating, growing, describing and deleting topics over the raw protocol.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::common::broker::Broker;
use crate::common::{temp_dir, wait_until};
use crate::wire::batch::Batch;
use crate::wire::{Connection, OK, Server, Topic, creatable, name, unique};

fn create(server: &str, topics: Vec<CreatableTopic>) -> Vec<i16> {
    let reply = Connection::open(server).call(7, &CreateTopicsRequest::default().with_topics(topics));
    reply.topics.iter().map(|topic| topic.error_code).collect()
}

fn assigned(topic: &str, replicas: &[&[i32]]) -> CreatableTopic {
    let assignments = (0..).zip(replicas).map(|(index, ids)| {
        let ids = ids.iter().copied().map(BrokerId).collect();
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(ids)
    });
    creatable(topic, -1, &[]).with_replication_factor(-1).with_assignments(assignments.collect())
}

fn metadata_error(server: &str, topic: &str, auto_create: bool) -> i16 {
    let topics = vec![MetadataRequestTopic::default().with_name(Some(name(topic)))];
    let request =
        MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(auto_create);
    Connection::open(server).call(12, &request).topics[0].error_code
}

fn grow(server: &str, topic: &str, count: i32) -> i16 {
    let topic =
        CreatePartitionsTopic::default().with_name(name(topic)).with_count(count).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    Connection::open(server).call(3, &request).results[0].error_code
}

#[test]
fn a_bad_new_topic_gets_kafkas_error() {
    let server = Server::start();
    let (taken, free) = (server.topic(1, &[]).name, unique("free"));
    let cases = [
        (creatable(&taken, 1, &[]), TopicAlreadyExists),
        (creatable("", 1, &[]), InvalidTopicException),
        (creatable("..", 1, &[]), InvalidTopicException),
        (creatable("a/b", 1, &[]), InvalidTopicException),
        (creatable("é", 1, &[]), InvalidTopicException),
        (creatable(&"x".repeat(250), 1, &[]), InvalidTopicException),
        (creatable(&free, 0, &[]), InvalidPartitions),
        (creatable(&free, -2, &[]), InvalidPartitions),
        (creatable(&free, 1, &[]).with_replication_factor(0), InvalidReplicationFactor),
        (creatable(&free, 1, &[]).with_replication_factor(2), InvalidReplicationFactor),
        (creatable(&free, 1, &[("no.such.setting", "1")]), InvalidConfig),
        (creatable(&free, 1, &[("segment.bytes", "many")]), InvalidConfig),
        (creatable(&free, 1, &[("segment.bytes", "1")]), InvalidConfig),
        (assigned(&free, &[&[7]]), InvalidReplicaAssignment),
        (assigned(&free, &[&[10_001]]), InvalidReplicaAssignment),
        (assigned(&free, &[&[1, 1]]), InvalidReplicaAssignment),
        (assigned(&free, &[&[1]]).with_num_partitions(1), InvalidRequest),
    ];
    for (topic, error) in cases {
        assert_eq!(create(&server.address, vec![topic.clone()]), [error.code()], "{topic:?}");
    }
    assert_eq!(create(&server.address, vec![creatable(&free, 1, &[]); 2]), [InvalidRequest.code()]);
    assert_eq!(create(&server.address, vec![creatable(&free, i32::MAX, &[])]), [PolicyViolation.code()]);
    assert_eq!(create(&server.address, vec![assigned(&free, &[&[1], &[1]])]), [OK]);
}

#[test]
fn validate_only_creates_nothing() {
    let server = Server::start();
    let topics = vec![creatable(&unique("dry"), 3, &[])];
    let request = CreateTopicsRequest::default().with_topics(topics.clone()).with_validate_only(true);
    let reply = server.connect().call(7, &request).topics.remove(0);
    assert_eq!((reply.error_code, reply.num_partitions, reply.replication_factor), (OK, 3, 1));
    assert!(!reply.topic_id.is_nil());
    assert_eq!(create(&server.address, topics), [OK]);
}

#[test]
fn the_longest_topic_name_holds_records() {
    let server = Server::start();
    let mut partition =
        Topic::create(&server.address, &format!("{:x<249}", unique("t")), 1, &[]).partition(0);
    let batch = Batch::of("x");
    partition.append(&batch);
    assert_eq!(partition.contents(), [batch]);
}

#[test]
fn a_topic_serves_on_every_shard_as_soon_as_its_creation_is_answered() {
    let broker = Broker::start(&[]);
    let shards = Topic::create(&broker.address(), "first", 2, &[]);
    let mut writers = [shards.partition(0), shards.partition(1)];
    for n in 0..30 {
        let topic = format!("t{n}");
        assert_eq!(create(&shards.leaders[n % 2].address, vec![creatable(&topic, 2, &[])]), [OK]);
        for writer in &mut writers {
            writer.topic.name = topic.clone();
            let mut errors = [0, 1].map(|index| {
                writer.index = index;
                writer.produce(&Batch::of("x")).error_code
            });
            errors.sort();
            assert_eq!(errors, [OK, NotLeaderOrFollower.code()]);
        }
    }
}

#[test]
fn metadata_creates_a_topic_only_when_the_client_allows() {
    let server = Server::start();
    let topic = unique("auto");
    assert_eq!(metadata_error(&server.address, &topic, false), UnknownTopicOrPartition.code());
    assert_eq!(metadata_error(&server.address, "not a name", true), InvalidTopicException.code());
    metadata_error(&server.address, &topic, true);
    assert_eq!(Topic::find(&server.address, &topic).leaders.len(), 1);
}

#[test]
fn the_brokers_settings_govern_automatic_creation_and_deletion() {
    let mut broker = Broker::start(&["num.partitions=3"]);
    metadata_error(&broker.address(), "auto", true);
    assert_eq!(Topic::find(&broker.address(), "auto").leaders.len(), 3);
    broker.stop();
    broker.restart(&["auto.create.topics.enable=false", "delete.topic.enable=false"]);
    assert_eq!(metadata_error(&broker.address(), "other", true), UnknownTopicOrPartition.code());
    assert_eq!(create(&broker.address(), vec![creatable("other", 1, &[])]), [OK]);
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name("auto")]);
    let reply = Connection::open(&broker.address()).call(5, &request);
    assert_eq!(reply.responses[0].error_code, TopicDeletionDisabled.code());
}

#[test]
fn a_topic_grows_and_never_shrinks_and_old_records_stay() {
    let server = Server::start();
    let topic = server.topic(3, &[]);
    let batch = Batch::of("stays");
    let mut old = topic.partition(1);
    old.append(&batch);
    assert_eq!(
        [3, 2, -1].map(|count| grow(&server.address, &topic.name, count)),
        [InvalidPartitions.code(); 3]
    );
    assert_eq!(grow(&server.address, &unique("absent"), 5), UnknownTopicOrPartition.code());
    assert_eq!(grow(&server.address, &topic.name, 5), OK);

    wait_until("five partitions", || Topic::find(&server.address, &topic.name).leaders.len() == 5);
    let mut new = Topic::find(&server.address, &topic.name).partition(4);
    wait_until("the new partition to serve", || new.produce(&batch).error_code == OK);
    assert_eq!([old.contents(), new.contents()], [[batch.clone()], [batch]]);
}

#[test]
fn a_topic_is_deleted_by_id() {
    let server = Server::start();
    let topic = server.topic(1, &[]);
    let delete = |id| {
        let topics = vec![DeleteTopicState::default().with_name(None).with_topic_id(id)];
        let request = DeleteTopicsRequest::default().with_topics(topics).with_timeout_ms(60_000);
        server.connect().call(6, &request).responses[0].error_code
    };
    let unknown = UnknownTopicId.code();
    assert_eq!([Uuid::new_v4(), topic.id, topic.id].map(delete), [unknown, OK, unknown]);
    wait_until("the topic to go", || metadata_error(&server.address, &topic.name, false) != OK);
}

#[test]
fn describe_configs_gives_each_values_source() {
    let server = Server::start();
    let topic = server.topic(1, &[("max.message.bytes", "2000")]);
    let keys = vec!["max.message.bytes".into(), "segment.ms".into(), "no.such.setting".into()];
    let resource =
        DescribeConfigsResource::default().with_resource_type(2).with_configuration_keys(Some(keys));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_resource_name(name(&topic.name).0)]);
    let configs = server.connect().call(4, &request).results.remove(0).configs;
    let mut described: Vec<_> =
        configs.iter().map(|c| (&*c.name, c.value.as_deref(), c.config_source)).collect();
    described.sort();
    let (topic_source, default_source) = (1, 5);
    assert_eq!(
        described,
        [
            ("max.message.bytes", Some("2000"), topic_source),
            ("segment.ms", Some("604800000"), default_source)
        ]
    );
}

#[test]
fn describe_topic_partitions_pages_through_topics_in_name_order() {
    let server = Server::start();
    let mut names = [server.topic(3, &[]).name, server.topic(3, &[]).name];
    let topics = names.iter().map(|topic| TopicRequest::default().with_name(name(topic))).collect();
    let mut request =
        DescribeTopicPartitionsRequest::default().with_topics(topics).with_response_partition_limit(2);
    names.sort();
    let mut pages = Vec::new();
    for _ in 0..3 {
        let reply = server.connect().call(0, &request);
        let page = reply.topics.iter().flat_map(|topic| {
            let which = names.iter().position(|known| Some(name(known)) == topic.name).unwrap();
            topic.partitions.iter().map(move |partition| (which, partition.partition_index))
        });
        pages.push(page.collect::<Vec<_>>());
        request.cursor = reply.next_cursor.map(|next| {
            Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index)
        });
    }
    assert_eq!(pages, [[(0, 0), (0, 1)], [(0, 2), (1, 0)], [(1, 1), (1, 2)]]);
    assert_eq!(request.cursor, None);
}

#[test]
fn a_replica_can_be_assigned_to_the_directory_that_holds_it_and_to_no_other() {
    let disks = temp_dir();
    let broker = Broker::start(&[&format!("log.dirs={0}/a,{0}/b", disks.path().display())]);
    Topic::create(&broker.address(), "t", 1, &[]);
    let mut connection = Connection::open(&broker.address());
    let dirs = connection.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results;
    assert_eq!(dirs.len(), 2);
    for dir in dirs {
        let topic = AlterReplicaLogDirTopic::default().with_name(name("t")).with_partitions(vec![0, 1]);
        let asked = AlterReplicaLogDir::default().with_path(dir.log_dir).with_topics(vec![topic]);
        let reply = connection.call(2, &AlterReplicaLogDirsRequest::default().with_dirs(vec![asked]));
        let codes: Vec<i16> = reply.results[0].partitions.iter().map(|result| result.error_code).collect();
        let expected = if dir.topics.is_empty() { PolicyViolation.code() } else { OK };
        assert_eq!(codes, [expected, ReplicaNotAvailable.code()]);
    }
}

#[test]
fn a_broker_that_is_alone_stays_live_however_long_it_takes_commands() {
    let broker = Broker::start(&["broker.session.timeout.ms=200", "broker.heartbeat.interval.ms=50"]);
    for round in 0..8 {
        // Each command after such a pause would age a session by a quarter of its timeout.
        std::thread::sleep(std::time::Duration::from_millis(50));
        Topic::create(&broker.address(), &format!("t{round}"), 1, &[]);
    }
}
