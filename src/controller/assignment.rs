//! Checks the replica assignments that a client writes out itself. They name brokers, never shards.

use kafka_protocol::ResponseError;

use super::Refusal;
use crate::metadata::Image;
use crate::types::{BrokerId, WireNodeId};

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidReplicaAssignment, message)
}

/// Puts a new topic's broker lists in order of partition.
pub(super) fn in_order(mut assignments: Vec<(i32, Vec<i32>)>) -> Result<Vec<Vec<i32>>, Refusal> {
    assignments.sort_by_key(|&(index, _)| index);
    if assignments.is_empty() || !(0..).zip(&assignments).all(|(expected, &(index, _))| index == expected) {
        return Err(invalid("A manual assignment must name each partition once, from 0 up, without gaps."));
    }
    Ok(assignments.into_iter().map(|(_, brokers)| brokers).collect())
}

/// Checks one partition's brokers.
pub(super) fn check(image: &Image, ids: impl IntoIterator<Item = i32>) -> Result<Vec<BrokerId>, Refusal> {
    let mut brokers = Vec::new();
    for id in ids {
        let broker = registered_broker(image, id)?;
        if brokers.contains(&broker) {
            return Err(invalid(format!("The manual assignment puts a partition on broker {id} twice.")));
        }
        brokers.push(broker);
    }
    if brokers.is_empty() {
        return Err(invalid("The manual assignment gives a partition no replica."));
    }
    Ok(brokers)
}

/// Checks the brokers of a new partition, which needs a leader.
pub(super) fn check_new(
    image: &Image,
    ids: &[i32],
    replication_factor: usize,
) -> Result<Vec<BrokerId>, Refusal> {
    let brokers = check(image, ids.iter().copied())?;
    if brokers.len() != replication_factor {
        return Err(invalid(format!(
            "The manual assignment gives a partition {} replica(s), but the others have {replication_factor}.",
            brokers.len()
        )));
    }
    if !brokers.iter().any(|&broker| image.is_live(broker)) {
        return Err(invalid(format!(
            "The manual assignment puts a partition on brokers {ids:?}, which are all down: name a live one."
        )));
    }
    Ok(brokers)
}

fn registered_broker(image: &Image, id: i32) -> Result<BrokerId, Refusal> {
    match WireNodeId::split(id).filter(|&(broker, _)| image.broker(broker).is_some()) {
        Some((broker, _)) if broker.0 == id => Ok(broker),
        Some((broker, shard)) => Err(invalid(format!(
            "Node {id} stands for shard {shard} of broker {broker}. Assignments name brokers: use {broker}."
        ))),
        None => {
            Err(invalid(format!("The manual assignment names broker {id}, which is not in the cluster.")))
        }
    }
}
