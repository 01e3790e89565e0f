//! Where the replicas are, how large they are, and moving them.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    DescribeLogDirsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};

use super::error::check;
use super::{CLIENT_ID, Client, Error, Result, TopicPartition};
use crate::protocol::layout::{self, Call, DescribeLayout, Layout, MAX_PARTITIONS, MoveReplicas, Order};
use crate::types::BrokerId;

/// With the longest names, these stay within the size of a request.
const REPLICAS_PER_REQUEST: usize = 50_000;
const PREFERRED_ELECTION: i8 = 0;

/// The bytes in replicas, by broker, topic and partition.
#[derive(Default)]
pub(crate) struct Sizes(HashMap<BrokerId, HashMap<String, HashMap<i32, u64>>>);

impl Sizes {
    pub(crate) fn get(&self, broker: BrokerId, topic: &str, index: i32) -> Option<u64> {
        self.0.get(&broker)?.get(topic)?.get(&index).copied()
    }

    pub(crate) fn has(&self, broker: BrokerId) -> bool {
        self.0.contains_key(&broker)
    }

    #[cfg(test)]
    pub(crate) fn set(&mut self, broker: BrokerId, topic: &str, index: i32, size_bytes: u64) {
        self.0.entry(broker).or_default().entry(topic.into()).or_default().insert(index, size_bytes);
    }
}

/// A move under way, as Kafka's protocol describes it.
#[derive(Default)]
pub(crate) struct Reassigning {
    pub(crate) adding: Vec<i32>,
    pub(crate) removing: Vec<i32>,
}

impl Client {
    /// The brokers, and one topic or all. It shows every change that this client has made or seen, though
    /// a large one is read in pages, between which the cluster may change.
    pub(crate) fn layout(&mut self, topic: Option<&str>) -> Result<Layout> {
        let mut request = DescribeLayout { topic: topic.map(Into::into), ..DescribeLayout::default() };
        let (mut layout, action) = (Layout::default(), "describe the cluster");
        loop {
            let page = self.retry(|client| match client.call_layout(&request, action)? {
                page if page.version >= client.layout_version => Ok(page),
                _ => {
                    Err(Error::refused(action, ResponseError::RequestTimedOut, Some("the broker is behind")))
                }
            })?;
            self.layout_version = page.version;
            layout.extend(page.layout);
            let Some(next) = page.next else { return Ok(layout) };
            request.from = next;
        }
    }

    /// Gives each order its outcome. The error says that the orders from some point on were not sent.
    pub(crate) fn move_replicas(&mut self, orders: Vec<Order>) -> Result<Vec<Result<()>>> {
        let widest = orders.iter().flat_map(|order| &order.target).map(Vec::len).max().unwrap_or(1);
        let mut outcomes = Vec::new();
        for part in orders.chunks((REPLICAS_PER_REQUEST / widest.max(1)).min(MAX_PARTITIONS)) {
            let request = MoveReplicas(part.to_vec());
            let moved = self.retry(|client| client.call_layout(&request, "move replicas"))?;
            self.layout_version = self.layout_version.max(moved.version);
            outcomes.extend(part.iter().zip(moved.outcomes).map(|(order, outcome)| {
                let verb = if order.target.is_some() { "move" } else { "cancel the move of" };
                outcome.or_else(|failure| {
                    let partition = TopicPartition::new(&order.topic, order.index);
                    check(failure.code, Some(&failure.message), format_args!("{verb} {partition}"))
                })
            }));
        }
        Ok(outcomes)
    }

    fn call_layout<C: Call>(&mut self, call: &C, action: &str) -> Result<C::Answer> {
        let address = self.any_node()?;
        let foreign = || {
            format!(
                "this command works only with corelog, and the broker at {address} hung up on its request, as \
                 Kafka does: use kafka-reassign-partitions.sh and kafka-metadata-quorum.sh there"
            )
        };
        let encode = |correlation_id| layout::encode_request(call, correlation_id, CLIENT_ID);
        self.call_own(&address, encode, layout::decode_reply::<C>, foreign)?.map_err(|failure| {
            let error =
                ResponseError::try_from_code(failure.code).unwrap_or(ResponseError::UnknownServerError);
            Error::refused(action, error, Some(&failure.message))
        })
    }

    /// Asks each of the brokers once, and leaves out those that are down or do not answer.
    pub(crate) fn sizes(&mut self, brokers: impl IntoIterator<Item = BrokerId>) -> Result<Sizes> {
        let nodes = self.retry(Client::nodes)?;
        let request = DescribeLogDirsRequest::default().with_topics(None);
        let (brokers, requests): (Vec<BrokerId>, Vec<_>) = (brokers.into_iter())
            .filter_map(|broker| Some((broker, (nodes.get(&broker.0)?.clone(), request.clone()))))
            .unzip();
        let mut sizes = Sizes::default();
        for (broker, reply) in brokers.into_iter().zip(self.retry(|client| Ok(client.call_each(&requests)))?)
        {
            let Ok(reply) = reply else { continue };
            let topics = sizes.0.entry(broker).or_default();
            for topic in reply.results.into_iter().flat_map(|directory| directory.topics) {
                let held =
                    topic.partitions.iter().map(|p| (p.partition_index, p.partition_size.max(0) as u64));
                topics.entry(topic.name.to_string()).or_default().extend(held);
            }
        }
        Ok(sizes)
    }

    /// Hands each partition to its first replica, where that is in sync.
    pub(crate) fn elect_preferred_leaders(&mut self) -> Result<()> {
        let request = ElectLeadersRequest::default()
            .with_election_type(PREFERRED_ELECTION)
            .with_topic_partitions(None)
            .with_timeout_ms(self.timeout_ms());
        self.retry(|client| {
            let reply = client.call_controller(&request)?;
            let results = reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
            let harmless = [ResponseError::ElectionNotNeeded, ResponseError::PreferredLeaderNotAvailable];
            let failures = results.filter(|result| !harmless.map(|e| e.code()).contains(&result.error_code));
            let failures = failures.map(|result| (result.error_code, result.error_message.as_deref()));
            let mut failures = failures.chain([(reply.error_code, None)]);
            failures.try_for_each(|(code, message)| check(code, message, "elect the preferred leaders"))
        })
    }

    /// The moves under way. This works with Kafka too.
    pub(crate) fn reassignments(&mut self) -> Result<BTreeMap<TopicPartition, Reassigning>> {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        self.retry(|client| {
            let (address, mut moves) = (client.any_node()?, BTreeMap::new());
            if !client.serves::<ListPartitionReassignmentsRequest>(&address)? {
                return Ok(moves);
            }
            let reply = client.call(&address, &request)?;
            // Kafka wants a right to the whole cluster for this, which those who describe a topic may lack.
            if reply.error_code != ResponseError::ClusterAuthorizationFailed.code() {
                check(reply.error_code, reply.error_message.as_deref(), "list the moves under way")?;
            }
            for topic in reply.topics {
                for found in topic.partitions {
                    let [adding, removing] = [found.adding_replicas, found.removing_replicas]
                        .map(|brokers| brokers.into_iter().map(|broker| broker.0).collect());
                    let partition = TopicPartition::new(&topic.name, found.partition_index);
                    moves.insert(partition, Reassigning { adding, removing });
                }
            }
            Ok(moves)
        })
    }
}
