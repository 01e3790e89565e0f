//! ElectLeaders: hands partitions to their preferred leaders, or gives those without a leader an unclean one.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::admin::{Admin, by_topic, checked_name, invalid_request, status, topic_name};
use crate::auth::acl::Operation;
use crate::controller::{Command, Election};
use crate::metadata::{Image, Partition};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
const FIRST_WITH_ERROR: i16 = 1;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: ElectLeadersRequest,
    version: i16,
) -> ElectLeadersResponse {
    let allowed = cx.rights.require_cluster(Operation::Alter);
    let election = allowed.clone().and(match request.election_type {
        PREFERRED => Ok(Election::Preferred),
        UNCLEAN => Ok(Election::Unclean),
        other => Err(invalid_request(format!(
            "There is no election type {other}: use 0 (preferred) or 1 (unclean)."
        ))),
    });
    let failed = |code| {
        ElectLeadersResponse::default().with_error_code(if version >= FIRST_WITH_ERROR { code } else { 0 })
    };
    let is_for_all = request.topic_partitions.is_none();
    let named: Vec<(TopicName, i32)> = match (request.topic_partitions, &election) {
        (Some(topics), _) => {
            let each = topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic.clone(), index)));
            each.collect()
        }
        (None, Ok(election)) => in_need(&cx.mailbox.image(), *election),
        (None, Err(refusal)) => return failed(refusal.error.code()),
    };
    let mut outcomes = match election {
        Ok(election) => {
            let partitions =
                named.iter().map(|key| (key.clone(), checked_name(&key.0).map(|name| (name, key.1))));
            cx.change_partitions(partitions, |partitions| Command::ElectLeaders { election, partitions })
                .await
        }
        Err(refusal) => named.into_iter().map(|key| (key, Err(refusal.clone()))).collect(),
    };
    if is_for_all {
        outcomes.retain(|(_, outcome)| status(outcome).0 != ResponseError::ElectionNotNeeded.code());
    }
    let kind = if request.election_type == UNCLEAN { "an unclean" } else { "the preferred" };
    let results = outcomes.into_iter().map(|((name, index), outcome)| {
        let what = format_args!("elected {kind} leader for partition {index} of {:?}", name.as_str());
        cx.rights.audit_outcome(&outcome, what);
        let (code, message) = status(&outcome);
        (
            name,
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message),
        )
    });
    let topics = by_topic(results).map(|(name, results)| {
        ReplicaElectionResult::default().with_topic(name).with_partition_result(results)
    });
    failed(status(&allowed).0).with_replica_election_results(topics.collect())
}

fn in_need(image: &Image, election: Election) -> Vec<(TopicName, i32)> {
    let is_in_need = |partition: &Partition| match election {
        Election::Preferred => partition.leader_broker != Some(partition.replicas[0].0),
        Election::Unclean => partition.leader_broker.is_none(),
    };
    let partitions = image.topics().flat_map(|topic| {
        let name = topic_name(&topic.name);
        let in_need = (0..).zip(&topic.partitions).filter(|(_, partition)| is_in_need(partition));
        in_need.map(move |(index, _)| (name.clone(), index))
    });
    partitions.collect()
}
