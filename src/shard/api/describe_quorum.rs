//! DescribeQuorum: the quorum's leader, voters and observers, as the one partition of `__cluster_metadata`.
//! Its offsets count entries of the Raft log.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use uuid::Uuid;

use super::admin::{Admin, status, text, topic_name};
use crate::auth::acl::Operation;
use crate::controller::{Command, Peer, QuorumStatus};
use crate::metadata::name::METADATA_TOPIC;

const FIRST_WITH_NODES: i16 = 2;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    if let refused @ Err(_) = cx.rights.require_cluster(Operation::Describe) {
        let (code, message) = status(&refused);
        return DescribeQuorumResponse::default().with_error_code(code).with_error_message(message);
    }
    let mut asked = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| (topic.topic_name.as_str(), partition.partition_index))
    });
    if (asked.next(), asked.next()) != (Some((METADATA_TOPIC, 0)), None) {
        return refuse_each(request);
    }
    let outcome = cx.mailbox.call(Command::DescribeQuorum).await.into_quorum();
    let (code, message) = status(&outcome);
    let response = DescribeQuorumResponse::default().with_error_code(code).with_error_message(message);
    let Ok(quorum) = outcome else { return response };
    let own = cx.config.cluster.controller_listener.as_ref();
    let name = text(own.map_or("CONTROLLER", |listener| &listener.name));
    let node = |voter: &Peer| {
        let listener = Listener::default().with_name(name.clone()).with_host(text(&voter.host));
        // A node that is a cluster by itself has no controller listener.
        let listeners = (voter.port != 0).then(|| listener.with_port(voter.port));
        Node::default().with_node_id(voter.id.0.into()).with_listeners(Vec::from_iter(listeners))
    };
    let nodes = quorum.voters.iter().filter(|_| version >= FIRST_WITH_NODES).map(node);
    let topic = TopicData::default().with_topic_name(topic_name(METADATA_TOPIC));
    response
        .with_nodes(nodes.collect())
        .with_topics(vec![topic.with_partitions(vec![describe(&quorum, version)])])
}

fn describe(quorum: &QuorumStatus, version: i16) -> PartitionData {
    let state = |peer: &Peer| {
        let caught_up_ms = peer.last_heard_ms.filter(|_| peer.log_end >= Some(quorum.committed));
        let directory =
            if version >= FIRST_WITH_NODES { Uuid::from_bytes(peer.directory) } else { Uuid::nil() };
        ReplicaState::default()
            .with_replica_id(peer.id.0.into())
            .with_replica_directory_id(directory)
            .with_log_end_offset(peer.log_end.map_or(-1, |end| end as i64))
            .with_last_fetch_timestamp(peer.last_heard_ms.unwrap_or(-1))
            .with_last_caught_up_timestamp(caught_up_ms.unwrap_or(-1))
    };
    PartitionData::default()
        .with_error_message(None)
        .with_leader_id(quorum.leader.0.into())
        .with_leader_epoch(quorum.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(quorum.committed as i64)
        .with_current_voters(quorum.voters.iter().map(state).collect())
        .with_observers(quorum.observers.iter().map(state).collect())
}

fn refuse_each(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let message = text(&format!("Ask for partition 0 of {METADATA_TOPIC}, and nothing else."));
    let unknown = PartitionData::default().with_error_code(ResponseError::UnknownTopicOrPartition.code());
    let unknown = unknown.with_error_message(Some(message));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|asked| unknown.clone().with_partition_index(asked.partition_index));
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_error_message(None).with_topics(topics.collect())
}
