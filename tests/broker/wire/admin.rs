//! The admin requests that move, elect and inspect a cluster's replicas.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;

use super::cluster::broker_ids;
use super::{Connection, OK, name};
use crate::common::cluster::Cluster;
use crate::common::wait_until;

#[derive(Clone, Copy)]
pub(crate) enum Election {
    Preferred = 0,
    Unclean = 1,
}

#[derive(Clone, Copy)]
pub(crate) enum Resource<'a> {
    Topic(&'a str),
    Broker(i32),
}

impl Resource<'_> {
    fn type_and_name(self) -> (i8, TopicName) {
        match self {
            Resource::Topic(topic) => (2, name(topic)),
            Resource::Broker(id) => (4, name(&id.to_string())),
        }
    }
}

/// A reassignment in progress.
#[derive(Debug, PartialEq)]
pub(crate) struct Move {
    pub(crate) index: i32,
    pub(crate) adding: Vec<i32>,
    pub(crate) removing: Vec<i32>,
}

fn sorted(ids: &[BrokerId]) -> Vec<i32> {
    let mut ids = Vec::from_iter(ids.iter().map(|id| id.0));
    ids.sort();
    ids
}

impl Cluster {
    /// The error code and its message. No target cancels.
    pub(crate) fn try_reassign(&self, topic: &str, index: i32, target: Option<&[i32]>) -> (i16, String) {
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(target.map(broker_ids));
        let topic = ReassignableTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
        let mut reply =
            self.connect().call(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]));
        assert_eq!(reply.error_code, OK, "{reply:?}");
        let reply = reply.responses.remove(0).partitions.remove(0);
        (reply.error_code, reply.error_message.unwrap_or_default().to_string())
    }

    /// Starts a move.
    #[track_caller]
    pub(crate) fn reassign(&self, topic: &str, index: i32, target: &[i32]) {
        let (code, message) = self.try_reassign(topic, index, Some(target));
        assert_eq!(code, OK, "{message}");
    }

    /// Moves a partition, and waits for the end of the move.
    #[track_caller]
    pub(crate) fn relocate(&self, topic: &str, index: i32, target: &[i32]) {
        self.reassign(topic, index, target);
        self.wait_for_topic(topic, "the end of a move", |all| {
            let partition = &all[index as usize];
            partition.replicas == target && partition.isr.len() == target.len()
        });
    }

    pub(crate) fn moves(&self, topic: &str) -> Vec<Move> {
        let reply = self.connect().call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
        assert_eq!(reply.error_code, OK);
        let listed = reply.topics.iter().filter(|listed| listed.name == name(topic));
        Vec::from_iter(listed.flat_map(|listed| &listed.partitions).map(|partition| Move {
            index: partition.partition_index,
            adding: sorted(&partition.adding_replicas),
            removing: sorted(&partition.removing_replicas),
        }))
    }

    /// The error code.
    pub(crate) fn elect(&self, election: Election, topic: &str, index: i32) -> i16 {
        let asked = TopicPartitions::default().with_topic(name(topic)).with_partitions(vec![index]);
        let request = ElectLeadersRequest::default().with_election_type(election as i8);
        let reply = self.connect().call(2, &request.with_topic_partitions(Some(vec![asked])));
        assert_eq!(reply.error_code, OK, "{reply:?}");
        reply.replica_election_results[0].partition_result[0].error_code
    }

    /// Makes an in-sync follower the leader, with no fault.
    #[track_caller]
    pub(crate) fn hand_over(&self, topic: &str, index: i32, leader: i32) {
        let mut replicas = self.placements(topic).remove(index as usize).replicas;
        replicas.sort_by_key(|&id| id != leader);
        self.reassign(topic, index, &replicas);
        assert_eq!(self.elect(Election::Preferred, topic, index), OK);
        self.wait_for_leader(topic, index, Some(leader));
    }

    /// The eligible leader replicas of a topic's first partition, sorted.
    pub(crate) fn eligible(&self, topic: &str) -> Vec<i32> {
        let topics = vec![TopicRequest::default().with_name(name(topic))];
        let reply = self.connect().call(0, &DescribeTopicPartitionsRequest::default().with_topics(topics));
        sorted(reply.topics[0].partitions[0].eligible_leader_replicas.as_deref().unwrap_or_default())
    }

    /// Sets a value, and waits until it is in force on the brokers that are awake.
    #[track_caller]
    pub(crate) fn set(&self, resource: Resource, key: &str, value: &str) {
        let (kind, resource_name) = resource.type_and_name();
        let edit = AlterableConfig::default().with_name(name(key).0).with_value(Some(name(value).0));
        let edited =
            AlterConfigsResource::default().with_resource_type(kind).with_resource_name(resource_name.0);
        let request =
            IncrementalAlterConfigsRequest::default().with_resources(vec![edited.with_configs(vec![edit])]);
        let brokers = self.concerned(resource);
        let reply = Connection::open(&self[brokers[0]].address()).call(1, &request).responses.remove(0);
        assert_eq!(reply.error_code, OK, "{reply:?}");
        self.wait_for_setting(resource, key, Some(value));
    }

    /// Waits until a resource has this value of its own, or none.
    #[track_caller]
    pub(crate) fn wait_for_setting(&self, resource: Resource, key: &str, value: Option<&str>) {
        /// The sources DYNAMIC_TOPIC_CONFIG and DYNAMIC_BROKER_CONFIG.
        const OWN: [i8; 2] = [1, 2];
        let (kind, resource_name) = resource.type_and_name();
        let asked =
            DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(resource_name.0);
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![asked.with_configuration_keys(Some(vec![name(key).0]))]);
        for broker in self.concerned(resource) {
            let mut connection = Connection::open(&self[broker].address());
            wait_until(&format!("{key} to be {value:?} on broker {broker}"), || {
                let reply = connection.call(4, &request).results.remove(0);
                let own = reply.configs.iter().find(|entry| OWN.contains(&entry.config_source));
                reply.error_code == OK && own.and_then(|entry| entry.value.as_deref()) == value
            });
        }
    }

    fn concerned(&self, resource: Resource) -> Vec<i32> {
        match resource {
            Resource::Topic(_) => self.awake(),
            Resource::Broker(id) => vec![id],
        }
    }

    /// What a broker holds of a topic, committed or not.
    pub(crate) fn size_bytes(&self, broker: i32, topic: &str) -> i64 {
        let request = DescribeLogDirsRequest::default().with_topics(None);
        let reply = Connection::open(&self[broker].address()).call(4, &request);
        let topics = reply.results.iter().flat_map(|directory| &directory.topics);
        let partitions = topics.filter(|found| found.name == name(topic)).flat_map(|found| &found.partitions);
        partitions.map(|partition| partition.partition_size).sum()
    }
}
