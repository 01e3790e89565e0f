//! Describes the quorum, and takes voters and brokers out of the cluster.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{DescribeQuorumRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest};
use uuid::Uuid;

use super::error::check;
use super::{Client, Error, Result, topic_name};
use crate::types::BrokerId;

/// The name under which Kafka's protocol knows the quorum's log.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub(crate) struct Quorum {
    pub(crate) leader: i32,
    pub(crate) term: i32,
    pub(crate) committed: i64,
    /// In order of id, as are the observers.
    pub(crate) voters: Vec<Peer>,
    pub(crate) observers: Vec<Peer>,
}

pub(crate) struct Peer {
    pub(crate) id: i32,
    directory: Uuid,
    pub(crate) log_end: Option<i64>,
    /// By the leader's clock.
    pub(crate) last_heard_ms: Option<i64>,
}

impl Client {
    /// A refusal is not tried again: the broker has already waited for a quorum.
    pub(crate) fn quorum(&mut self) -> Result<Quorum> {
        let topic = TopicData::default().with_topic_name(topic_name(METADATA_TOPIC));
        let request = DescribeQuorumRequest::default()
            .with_topics(vec![topic.with_partitions(vec![PartitionData::default()])]);
        let reply = self.retry(|client| client.call_any(&request))?;
        let action = "describe the quorum";
        check(reply.error_code, reply.error_message.as_deref(), action)?;
        let log = reply.topics.iter().flat_map(|topic| &topic.partitions).next();
        let log = log.ok_or_else(|| Error::Protocol(format!("cannot {action}: the reply is empty")))?;
        check(log.error_code, log.error_message.as_deref(), action)?;
        Ok(Quorum {
            leader: log.leader_id.0,
            term: log.leader_epoch,
            committed: log.high_watermark,
            voters: peers(&log.current_voters),
            observers: peers(&log.observers),
        })
    }

    pub(crate) fn remove_voter(&mut self, voter: &Peer) -> Result<()> {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(voter.id)
            .with_voter_directory_id(voter.directory);
        self.retry(|client| {
            let reply = client.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref(), format_args!("remove voter {}", voter.id))
        })
    }

    pub(crate) fn unregister_broker(&mut self, broker: BrokerId) -> Result<()> {
        let request = UnregisterBrokerRequest::default().with_broker_id(broker.0.into());
        self.retry(|client| {
            let reply = client.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref(), format_args!("remove broker {broker}"))
        })
    }
}

fn peers(states: &[ReplicaState]) -> Vec<Peer> {
    let mut peers = Vec::from_iter(states.iter().map(|state| Peer {
        id: state.replica_id.0,
        directory: state.replica_directory_id,
        log_end: Some(state.log_end_offset).filter(|end| *end >= 0),
        last_heard_ms: Some(state.last_fetch_timestamp).filter(|ms| *ms >= 0),
    }));
    peers.sort_by_key(|peer| peer.id);
    peers
}
