//! The admin handlers on a real quorum. Every request and reply passes through its encoding.

mod changes;
mod cluster;
mod descriptions;

use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use tempfile::TempDir;
use uuid::Uuid;

use super::{Admin, ProducerIds, text, topic_name};
use crate::config::BrokerConfig;
use crate::guard::audit::Audit;
use crate::quorum::testing::{TestQuorum, registration};
use crate::shard::api;
use crate::shard::link::{Link, Links};
use crate::shard::rights::Rights;

struct Broker {
    quorum: TestQuorum,
    config: BrokerConfig,
    listener: &'static str,
    producer_ids: ProducerIds,
    audit: Audit,
    link: Rc<Link>,
    directory: TempDir,
}

fn over_the_wire<T: Encodable + Decodable>(message: T, version: i16) -> T {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes, version).unwrap();
    T::decode(&mut bytes.freeze(), version).unwrap()
}

macro_rules! handlers {
    ($($api:ident($request:ty) $(.$await:tt)? -> $response:ty;)*) => {$(
        fn $api(&self, request: $request, version: i16) -> $response {
            let request = over_the_wire(request, version);
            let handle = async { api::$api::handle(&self.admin(), request, version)$(.$await)? };
            over_the_wire(self.run(handle), version)
        }
    )*};
}
use handlers;

impl Broker {
    /// Broker 1, with two shards.
    fn start(settings: &[&str]) -> Self {
        let settings = ["node.id=1", "shards=2"].iter().chain(settings).map(|&setting| setting.to_owned());
        let (config, _) = BrokerConfig::load(None, &settings.collect::<Vec<_>>()).unwrap();
        Self::open(config, tempfile::tempdir().unwrap())
    }

    fn open(config: BrokerConfig, directory: TempDir) -> Self {
        let quorum = TestQuorum::start(directory.path(), registration(2)).unwrap();
        let (audit, link) = (Audit::default(), Rc::new(Links::unlimited()).add_shard(Duration::ZERO));
        Self {
            quorum,
            config,
            listener: "PLAINTEXT",
            producer_ids: ProducerIds::default(),
            audit,
            link,
            directory,
        }
    }

    fn restart(self) -> Self {
        drop(self.quorum);
        Self::open(self.config, self.directory)
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.quorum.shard.block_on(future)
    }

    fn admin(&self) -> Admin<'_> {
        Admin {
            config: &self.config,
            cluster_id: "cluster",
            listener: self.listener,
            mailbox: &self.quorum.shard.mailbox,
            producer_ids: &self.producer_ids,
            mutations: Default::default(),
            rights: Rights {
                config: &self.config.security,
                mailbox: &self.quorum.shard.mailbox,
                audit: &self.audit,
                link: &self.link,
            },
        }
    }

    handlers! {
        metadata(MetadataRequest).await -> MetadataResponse;
        create_topics(CreateTopicsRequest).await -> CreateTopicsResponse;
        create_partitions(CreatePartitionsRequest).await -> CreatePartitionsResponse;
        delete_topics(DeleteTopicsRequest).await -> DeleteTopicsResponse;
        init_producer_id(InitProducerIdRequest).await -> InitProducerIdResponse;
        describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse;
        describe_configs(DescribeConfigsRequest) -> DescribeConfigsResponse;
        describe_topic_partitions(DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse;
    }

    fn create(&self, topic: CreatableTopic) -> Uuid {
        let result =
            self.create_topics(CreateTopicsRequest::default().with_topics(vec![topic]), 7).topics.remove(0);
        assert_eq!((result.error_code, result.error_message), (0, None));
        result.topic_id
    }

    fn partition_count(&self, name: &str) -> Option<usize> {
        self.quorum.shard.mailbox.image().topic_by_name(name).map(|topic| topic.partitions.len())
    }
}

fn topic(name: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
}

fn setting(name: &str, value: &str) -> Vec<CreatableTopicConfig> {
    vec![CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))]
}
