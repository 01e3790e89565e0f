//! What the brokers of a cluster say about partitions, and waiting until they agree.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::topic::Leader;
use super::{Connection, LATEST, OK, Partition, Topic, creatable, name};
use crate::common::cluster::Cluster;
use crate::common::{wait_for, wait_until};

/// A partition in one broker's Metadata. The ids are those of brokers, not shards.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placement {
    pub(crate) leader: Option<i32>,
    pub(crate) epoch: i32,
    pub(crate) replicas: Vec<i32>,
    /// Sorted.
    pub(crate) isr: Vec<i32>,
}

pub(crate) fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// A topic with the given replicas for each partition.
pub(crate) fn assigned(topic: &str, replicas: &[&[i32]], settings: &[(&str, &str)]) -> CreatableTopic {
    let assignments = (0..).zip(replicas).map(|(index, brokers)| {
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(broker_ids(brokers))
    });
    creatable(topic, -1, settings).with_replication_factor(-1).with_assignments(assignments.collect())
}

impl Cluster {
    /// To some broker that is awake.
    pub(crate) fn connect(&self) -> Connection {
        Connection::open(&self.address())
    }

    /// Creates a topic with the given replicas for each partition, and waits until it serves.
    #[track_caller]
    pub(crate) fn create(&self, topic: &str, replicas: &[&[i32]], settings: &[(&str, &str)]) -> Topic {
        self.create_from(assigned(topic, replicas, settings))
    }

    /// As `create`, with the replicas that the controller picks.
    #[track_caller]
    pub(crate) fn create_spread(
        &self,
        topic: &str,
        partitions: i32,
        factor: i16,
        settings: &[(&str, &str)],
    ) -> Topic {
        self.create_from(creatable(topic, partitions, settings).with_replication_factor(factor))
    }

    #[track_caller]
    fn create_from(&self, creatable: CreatableTopic) -> Topic {
        let topic = creatable.name.to_string();
        let request = CreateTopicsRequest::default().with_topics(vec![creatable]).with_timeout_ms(60_000);
        let reply = self.connect().call(7, &request).topics.remove(0);
        assert_eq!(reply.error_code, OK, "{reply:?}");
        for index in 0..self.placements(&topic).len() {
            self.leader(&topic, index as i32);
        }
        self.topic(&topic)
    }

    /// What one broker says of a topic, if it knows it. A partition without a leader has no address.
    pub(crate) fn view(&self, broker: i32, topic: &str) -> Option<(Topic, Vec<Placement>)> {
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name(topic)))]));
        let mut reply = Connection::open(&self[broker].address()).call(12, &request);
        let mut found = reply.topics.pop().filter(|found| found.error_code == OK)?;
        found.partitions.sort_by_key(|partition| partition.partition_index);
        let partitions = found.partitions.iter().map(|partition| {
            let (node, epoch) = (partition.leader_id.0, partition.leader_epoch);
            let listed = reply.brokers.iter().find(|listed| listed.node_id == node);
            let address = listed.map(|listed| format!("{}:{}", listed.host, listed.port)).unwrap_or_default();
            let [replicas, mut isr] = [&partition.replica_nodes, &partition.isr_nodes]
                .map(|ids| Vec::from_iter(ids.iter().map(|id| id.0)));
            isr.sort();
            let leader = (node >= 0).then_some(node % 10_000);
            (Leader { node, address, epoch }, Placement { leader, epoch, replicas, isr })
        });
        let (leaders, placements) = partitions.unzip();
        Some((Topic { name: topic.to_owned(), id: found.topic_id, leaders }, placements))
    }

    /// Waits until all the brokers that are awake say the same of a topic, and that satisfies `holds`.
    #[track_caller]
    pub(crate) fn wait_for_topic(
        &self,
        topic: &str,
        what: &str,
        mut holds: impl FnMut(&[Placement]) -> bool,
    ) -> Vec<Placement> {
        let mut printed = Vec::new();
        wait_for(&format!("{what} in topic {topic}"), || {
            let views = self.awake().into_iter().map(|broker| Some(self.view(broker, topic)?.1));
            let mut views = views.collect::<Option<Vec<_>>>()?;
            views.dedup();
            if views.len() == 1 && holds(&views[0]) {
                return views.pop();
            }
            if views != printed {
                println!("waiting for {what} in topic {topic}: {views:?}");
                printed = views;
            }
            None
        })
    }

    /// Every partition of a topic, once the brokers that are awake agree.
    #[track_caller]
    pub(crate) fn placements(&self, topic: &str) -> Vec<Placement> {
        self.wait_for_topic(topic, "agreement", |_| true)
    }

    /// The topic with its present leaders.
    #[track_caller]
    pub(crate) fn topic(&self, topic: &str) -> Topic {
        self.placements(topic);
        self.view(self.awake()[0], topic).expect("a topic that stays").0
    }

    /// `isr` is sorted.
    #[track_caller]
    pub(crate) fn wait_for_isr(&self, topic: &str, index: i32, isr: &[i32]) -> Placement {
        let what = format!("partition {index} to have the ISR {isr:?}");
        self.wait_for_topic(topic, &what, |all| all[index as usize].isr == isr).remove(index as usize)
    }

    #[track_caller]
    pub(crate) fn wait_for_leader(&self, topic: &str, index: i32, leader: Option<i32>) -> Placement {
        let what = format!("partition {index} to have the leader {leader:?}");
        self.wait_for_topic(topic, &what, |all| all[index as usize].leader == leader).remove(index as usize)
    }

    #[track_caller]
    pub(crate) fn wait_until_in_sync(&self, topic: &str) -> Vec<Placement> {
        self.wait_for_topic(topic, "every replica to be in sync", |all| {
            all.iter().all(|partition| partition.isr.len() == partition.replicas.len())
        })
    }

    /// A connection to a partition's leader, once one that is awake serves it.
    #[track_caller]
    pub(crate) fn leader(&self, topic: &str, index: i32) -> Partition {
        wait_for(&format!("a leader to serve partition {index} of {topic}"), || {
            let led =
                |all: &[Placement]| all[index as usize].leader.is_some_and(|id| self.awake().contains(&id));
            let leader = self.wait_for_topic(topic, "a leader", led)[index as usize].leader?;
            let (found, placements) = self.view(leader, topic)?;
            let mut partition = led(&placements).then(|| found.partition(index))?;
            (partition.list_offset(LATEST).error_code == OK).then_some(partition)
        })
    }

    /// Waits until every broker that is awake lists exactly these brokers, which are sorted, as alive.
    #[track_caller]
    pub(crate) fn wait_for_brokers(&self, expected: &[i32]) {
        for broker in self.awake() {
            let mut connection = Connection::open(&self[broker].address());
            wait_until(&format!("broker {broker} to list the brokers {expected:?}"), || {
                let listed = connection.call(1, &DescribeClusterRequest::default()).brokers;
                let mut listed = Vec::from_iter(listed.iter().map(|listed| listed.broker_id.0));
                listed.sort();
                listed == expected
            });
        }
    }

    /// The node that leads the quorum, once one does.
    #[track_caller]
    pub(crate) fn quorum_leader(&self) -> i32 {
        let log = TopicData::default().with_topic_name(name("__cluster_metadata"));
        let request = DescribeQuorumRequest::default()
            .with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
        wait_for("the quorum to have a leader", || {
            let reply = self.connect().call(1, &request);
            let log = reply.topics.first()?.partitions.first()?;
            (reply.error_code == OK && log.error_code == OK).then_some(log.leader_id.0)
        })
    }
}
