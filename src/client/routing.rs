//! Which node to ask: the leaders and the controller from Metadata, and coordinators from FindCoordinator.
//!
//! A corelog shard is a node of its own. Only `broker_of` knows that, and it gives operators the broker's id.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};

use super::error::check;
use super::{Client, Error, Result, Topic, TopicPartition, topic_name};
use crate::types::WireNodeId;

/// Numbered as in FindCoordinator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Coordinated {
    Group = 0,
    Transaction = 1,
}

#[derive(Default)]
pub(super) struct Routes {
    /// Addresses by node id. They outlive `forget`, as other ways into the cluster.
    nodes: BTreeMap<i32, String>,
    /// The address that is asked about the others.
    guide: Option<String>,
    /// How often the routes were forgotten. Each time another node is the guide, as one may be out of date.
    turn: usize,
    /// When each address last failed to answer.
    silent: HashMap<String, Instant>,
    controller: i32,
    leaders: HashMap<TopicPartition, i32>,
    /// Node id and address, by group or transactional id.
    coordinators: HashMap<(Coordinated, String), (i32, String)>,
    brokers: Option<Vec<i32>>,
}

impl Routes {
    pub(super) fn forget(&mut self) {
        self.leaders.clear();
        self.coordinators.clear();
        (self.guide, self.turn) = (None, self.turn + 1);
    }

    pub(super) fn shun(&mut self, address: &str) {
        self.silent.insert(address.into(), Instant::now());
    }

    /// The addresses that may guide, the best first. A broker's shards fail together, so one stands for all.
    fn guides(&self, bootstrap: &[String]) -> Vec<String> {
        let mut guides = Vec::from_iter(self.nodes.range(..WireNodeId::SHARD_STEP).map(|(_, at)| at.clone()));
        let turn = self.turn % guides.len().max(1);
        guides.rotate_left(turn);
        let others = bootstrap.iter().filter(|address| !self.nodes.values().any(|node| node == *address));
        guides.extend(others.chain(self.nodes.range(WireNodeId::SHARD_STEP..).map(|(_, at)| at)).cloned());
        guides.sort_by_key(|address| self.silent.get(address));
        guides
    }
}

impl Client {
    /// Every topic, in order of name.
    pub(crate) fn all_topics(&mut self) -> Result<Vec<Topic>> {
        let mut topics: Vec<Topic> =
            self.retry(|client| client.metadata(None, false)?.into_iter().collect())?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    pub(crate) fn topic(&mut self, name: &str) -> Result<Topic> {
        self.retry(|client| client.one_topic(name, false))
    }

    /// Those of the named topics that exist.
    pub(crate) fn existing_topics(&mut self, names: &[&str]) -> Result<Vec<Topic>> {
        let exists = |topic: &Result<Topic>| match topic {
            Ok(_) => true,
            Err(Error::Missing(_)) => false,
            Err(error) => error.code() != Some(ResponseError::InvalidTopicException),
        };
        self.retry(|client| client.metadata(Some(names), false)?.into_iter().filter(exists).collect())
    }

    pub(super) fn one_topic(&mut self, name: &str, may_create: bool) -> Result<Topic> {
        self.metadata(Some(&[name]), may_create)?.pop().unwrap_or_else(|| Err(Error::missing_topic(name)))
    }

    fn metadata(&mut self, names: Option<&[&str]>, may_create: bool) -> Result<Vec<Result<Topic>>> {
        let wanted = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(may_create);
        let reply = self.call_any(&request)?;
        let nodes = reply.brokers.iter().map(|node| (node.node_id.0, address_of(&node.host, node.port)));
        self.routes.nodes = nodes.collect();
        self.routes.controller = reply.controller_id.0;
        let topics: Vec<Result<Topic>> = reply.topics.into_iter().map(Topic::read).collect();
        for topic in topics.iter().flatten() {
            let leaders = topic.partitions.iter().map(|partition| partition.leader.unwrap_or(-1));
            self.routes.leaders.extend(topic.all_partitions().zip(leaders));
        }
        Ok(topics)
    }

    /// The address of a node that is connected now.
    pub(super) fn any_node(&mut self) -> Result<String> {
        if let Some(guide) = self.routes.guide.as_ref().filter(|guide| self.connections.contains_key(*guide))
        {
            return Ok(guide.clone());
        }
        let mut failures = Vec::new();
        for address in self.routes.guides(&self.bootstrap) {
            match self.take_connection(&address) {
                Ok(connection) => {
                    self.connections.insert(address.clone(), connection);
                    self.routes.guide = Some(address.clone());
                    return Ok(address);
                }
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => failures.push(error),
            }
        }
        // A refused login says more than a node that is down.
        Err(failures.into_iter().min_by_key(Error::may_pass).expect("there is a bootstrap server"))
    }

    /// The address of every node, by id.
    pub(super) fn nodes(&mut self) -> Result<BTreeMap<i32, String>> {
        self.metadata(Some(&[]), false)?;
        Ok(self.routes.nodes.clone())
    }

    /// The id and address of a node that takes changes to the cluster.
    pub(super) fn controller(&mut self) -> Result<(i32, String)> {
        let found = self.nodes()?.remove_entry(&self.routes.controller);
        found.ok_or_else(|| {
            Error::refused("find the controller", ResponseError::NotController, Some("none is up"))
        })
    }

    /// Sorts work by the address of its partition's leader, keeping its order. Work for a partition without
    /// one is left out, and `failures` says so.
    pub(super) fn by_leader<'a, T>(
        &mut self,
        work: impl IntoIterator<Item = (&'a TopicPartition, T)>,
        failures: &mut Vec<Error>,
    ) -> Result<BTreeMap<String, Vec<(&'a TopicPartition, T)>>> {
        let mut sorted = BTreeMap::<String, Vec<_>>::new();
        for (partition, item) in work {
            match self.leader(partition) {
                Ok(address) => sorted.entry(address).or_default().push((partition, item)),
                Err(error) if error.code() == Some(ResponseError::LeaderNotAvailable) => failures.push(error),
                Err(error) => return Err(error),
            }
        }
        Ok(sorted)
    }

    pub(super) fn leader(&mut self, partition: &TopicPartition) -> Result<String> {
        if !self.routes.leaders.contains_key(partition) {
            self.one_topic(&partition.topic, false)?;
        }
        let address = self.routes.leaders.get(partition).and_then(|node| self.routes.nodes.get(node));
        let leaderless =
            || Error::refused(format_args!("use {partition}"), ResponseError::LeaderNotAvailable, None);
        address.cloned().ok_or_else(leaderless)
    }

    /// The node id and address of a group's coordinator.
    pub(super) fn coordinator(&mut self, group: &str) -> Result<(i32, String)> {
        self.coordinator_of(Coordinated::Group, group)
    }

    pub(super) fn coordinator_of(&mut self, kind: Coordinated, name: &str) -> Result<(i32, String)> {
        let key = (kind, name.to_owned());
        if let Some(known) = self.routes.coordinators.get(&key) {
            return Ok(known.clone());
        }
        let request =
            FindCoordinatorRequest::default().with_key(key.1.clone().into()).with_key_type(kind as i8);
        let reply = self.call_any(&request)?;
        let noun = if kind == Coordinated::Group { "group" } else { "transactional id" };
        check(reply.error_code, reply.error_message.as_deref(), format_args!("use {noun} {name:?}"))?;
        let found = (reply.node_id.0, address_of(&reply.host, reply.port));
        self.routes.coordinators.insert(key, found.clone());
        Ok(found)
    }

    /// The broker that a node is, or is a shard of. Kafka allows broker ids that look like shards' ids, so
    /// DescribeCluster, which lists only brokers, decides.
    pub(crate) fn broker_of(&mut self, node: i32) -> Result<i32> {
        let Some((broker, _)) = WireNodeId::split(node).filter(|(broker, _)| broker.0 != node) else {
            return Ok(node);
        };
        if self.routes.brokers.is_none() {
            self.routes.brokers = Some(self.retry(Client::brokers)?);
        }
        let listed = |id| self.routes.brokers.iter().flatten().any(|listed| *listed == id);
        Ok(if listed(broker.0) && !listed(node) { broker.0 } else { node })
    }

    fn brokers(&mut self) -> Result<Vec<i32>> {
        let address = self.any_node()?;
        if !self.serves::<DescribeClusterRequest>(&address)? {
            return Ok(Vec::new());
        }
        Ok(self.cluster()?.brokers.iter().map(|broker| broker.id).collect())
    }
}

fn address_of(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
