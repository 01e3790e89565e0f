//! Topics, and the usual requests for one partition.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::batch::{BASE_OFFSET, Batch};
use super::{Connection, OK};
use crate::common::{wait_for, wait_until};

/// The newest versions that name topics. Later ones use ids.
pub(crate) const PRODUCE: i16 = 12;
pub(crate) const FETCH: i16 = 12;

pub(crate) const LATEST: i64 = -1;
pub(crate) const EARLIEST: i64 = -2;

pub(crate) fn name(text: &str) -> TopicName {
    TopicName(text.to_owned().into())
}

/// A name that no other test has used, for a reference broker is shared.
pub(crate) fn unique(prefix: &str) -> String {
    format!("{prefix}-{:x}", fastrand::u64(..))
}

pub(crate) fn creatable(topic: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(key, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(name(key).0).with_value(Some(name(value).0))
    };
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.iter().map(config).collect())
}

#[derive(Clone, Debug)]
pub(crate) struct Leader {
    pub(crate) node: i32,
    pub(crate) address: String,
    pub(crate) epoch: i32,
}

/// What Metadata said of a topic.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) id: Uuid,
    pub(crate) leaders: Vec<Leader>,
}

impl Topic {
    /// Creates the topic and waits until it serves, which in Kafka comes later than the reply.
    pub(crate) fn create(server: &str, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let request =
            CreateTopicsRequest::default().with_topics(vec![creatable(topic, partitions, settings)]);
        let reply = Connection::open(server).call(7, &request).topics.remove(0);
        assert_eq!(reply.error_code, OK, "{reply:?}");
        let topic = Topic::find(server, topic);
        for index in 0..partitions {
            let mut partition = topic.partition(index);
            wait_until("a new partition to serve", || partition.list_offset(LATEST).error_code == OK);
        }
        topic
    }

    pub(crate) fn find(server: &str, topic: &str) -> Topic {
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name(topic)))]));
        let mut connection = Connection::open(server);
        let mut reply = wait_for("the topic to be in Metadata", || {
            Some(connection.call(12, &request)).filter(|reply| reply.topics[0].error_code == OK)
        });
        let mut found = reply.topics.remove(0);
        found.partitions.sort_by_key(|partition| partition.partition_index);
        let leaders = found.partitions.iter().map(|partition| {
            let node = reply.brokers.iter().find(|node| node.node_id == partition.leader_id).unwrap();
            let address = format!("{}:{}", node.host, node.port);
            Leader { node: node.node_id.0, address, epoch: partition.leader_epoch }
        });
        Topic { name: topic.to_owned(), id: found.topic_id, leaders: leaders.collect() }
    }

    pub(crate) fn delete(&self) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![name(&self.name)]);
        let reply = Connection::open(&self.leaders[0].address).call(5, &request.with_timeout_ms(60_000));
        assert_eq!(reply.responses[0].error_code, OK, "{reply:?}");
    }

    /// Opens a connection to the partition's leader.
    pub(crate) fn partition(&self, index: i32) -> Partition {
        let connection = Connection::open(&self.leaders[index as usize].address);
        Partition { topic: self.clone(), index, connection }
    }

    /// The partitions that share a leader with partition 0, so that one request can name them all.
    pub(crate) fn neighbours(&self) -> Vec<i32> {
        let indexes = (0..).zip(&self.leaders);
        indexes.filter(|(_, leader)| leader.node == self.leaders[0].node).map(|(index, _)| index).collect()
    }

    /// With acks=all.
    pub(crate) fn produce_request(&self, batches: &[(i32, &Batch)]) -> ProduceRequest {
        let data = batches.iter().map(|(index, batch)| {
            PartitionProduceData::default().with_index(*index).with_records(Some(batch.0.clone().into()))
        });
        let topic = TopicProduceData::default().with_name(name(&self.name)).with_topic_id(self.id);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(60_000)
            .with_topic_data(vec![topic.with_partition_data(data.collect())])
    }

    /// Up to 1 MiB from each `(partition, offset)`, with no wait and no session.
    pub(crate) fn fetch_request(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partitions = positions.iter().map(|&(index, offset)| {
            let partition = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
            partition.with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default().with_topic(name(&self.name)).with_topic_id(self.id);
        let topic = topic.with_partitions(partitions.collect());
        FetchRequest::default().with_topics(if positions.is_empty() { Vec::new() } else { vec![topic] })
    }
}

pub(crate) struct Partition {
    pub(crate) topic: Topic,
    pub(crate) index: i32,
    pub(crate) connection: Connection,
}

impl Partition {
    pub(crate) fn produce_request(&self, batch: &Batch) -> ProduceRequest {
        self.topic.produce_request(&[(self.index, batch)])
    }

    pub(crate) fn fetch_request(&self, offset: i64) -> FetchRequest {
        self.topic.fetch_request(&[(self.index, offset)])
    }

    pub(crate) fn list_offsets_request(&self, time_ms: i64) -> ListOffsetsRequest {
        let partition =
            ListOffsetsPartition::default().with_partition_index(self.index).with_timestamp(time_ms);
        let topic = ListOffsetsTopic::default().with_name(name(&self.topic.name));
        ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    #[track_caller]
    pub(crate) fn produce(&mut self, batch: &Batch) -> PartitionProduceResponse {
        self.connection.send(PRODUCE, &self.produce_request(batch));
        self.produced()
    }

    /// The reply to a Produce sent earlier.
    #[track_caller]
    pub(crate) fn produced(&mut self) -> PartitionProduceResponse {
        self.connection.receive::<ProduceRequest>(PRODUCE).responses.remove(0).partition_responses.remove(0)
    }

    /// Produces a batch that must be accepted, and gives its offset.
    #[track_caller]
    pub(crate) fn append(&mut self, batch: &Batch) -> i64 {
        let reply = self.produce(batch);
        assert_eq!(reply.error_code, OK, "{reply:?}");
        reply.base_offset
    }

    /// Produces a batch that must be refused, and gives the error code.
    #[track_caller]
    pub(crate) fn refusal(&mut self, batch: &Batch) -> i16 {
        let reply = self.produce(batch);
        assert_eq!(reply.base_offset, -1, "{batch:?} got {reply:?}");
        reply.error_code
    }

    #[track_caller]
    pub(crate) fn fetch(&mut self, offset: i64) -> PartitionData {
        self.connection.send(FETCH, &self.fetch_request(offset));
        self.fetched()
    }

    /// The reply to a Fetch sent earlier.
    #[track_caller]
    pub(crate) fn fetched(&mut self) -> PartitionData {
        self.connection.receive::<FetchRequest>(FETCH).responses.remove(0).partitions.remove(0)
    }

    /// Every batch from an offset to the high watermark, which must follow each other without a gap.
    #[track_caller]
    pub(crate) fn read_from(&mut self, mut offset: i64) -> Vec<Batch> {
        let mut batches = Vec::new();
        loop {
            let reply = self.fetch(offset);
            assert_eq!(reply.error_code, OK, "fetching {offset} of partition {}", self.index);
            let fetched = Batch::split(&reply.records.unwrap());
            assert!(!fetched.is_empty() || offset == reply.high_watermark, "nothing at offset {offset}");
            for batch in fetched {
                assert_eq!(batch.get(BASE_OFFSET), offset);
                offset = batch.next_offset();
                batches.push(batch);
            }
            if offset >= reply.high_watermark {
                return batches;
            }
        }
    }

    /// The whole partition, as its producers sent it.
    #[track_caller]
    pub(crate) fn contents(&mut self) -> Vec<Batch> {
        self.read_from(0).into_iter().map(Batch::unstamped).collect()
    }

    #[track_caller]
    pub(crate) fn list_offset(&mut self, time_ms: i64) -> ListOffsetsPartitionResponse {
        self.connection.call(7, &self.list_offsets_request(time_ms)).topics.remove(0).partitions.remove(0)
    }

    /// The offset and time of the first record at or after a time.
    #[track_caller]
    pub(crate) fn look_up(&mut self, time_ms: i64) -> (i64, i64) {
        let reply = self.list_offset(time_ms);
        assert_eq!(reply.error_code, OK);
        (reply.offset, reply.timestamp)
    }

    #[track_caller]
    pub(crate) fn end_offset(&mut self) -> i64 {
        self.look_up(LATEST).0
    }

    pub(crate) fn new_producer_id(&mut self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // Kafka refuses while it fetches a block of ids.
        wait_for("a producer id", || {
            let reply = self.connection.call(4, &request);
            (reply.error_code == OK).then_some(reply.producer_id.0)
        })
    }
}
