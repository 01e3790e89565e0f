//! Starts, replaces and cancels moves (KIP-455). A move adds replicas, and [`Rules::settle`] removes the old
//! ones once the new ones are in sync.

use kafka_protocol::ResponseError;

use super::placement::Placer;
use super::revision::{Revision, Rules};
use super::{Draft, Reassignment, Refusal, assignment, policy};
use crate::metadata::{Image, Move, Partition, Replica, name};
use crate::types::{BrokerId, ShardIndex};

pub(super) fn reassign(draft: &mut Draft, requests: &[Reassignment]) -> Vec<Result<(), Refusal>> {
    let (mut revision, mut placer) = (Revision::default(), Placer::new(&draft.image, &[]));
    let mut used = draft.image.user_replica_count();
    let reassign_one = |request: &Reassignment| {
        revision.edit(draft, (&request.topic, request.index), |topic, rules, partition| {
            let before = partition.target().len();
            match &request.target {
                None => cancel(rules, partition)?,
                Some(target) => {
                    check(rules.image, target, request.bytes_per_second)?;
                    policy::check_move(&draft.config.policies, topic, used, before, target.len())?;
                    let target = locate(&mut placer, partition, target);
                    start(rules, partition, target, request.bytes_per_second);
                }
            }
            if !name::is_internal(&topic.name) {
                used = used + partition.target().len() - before;
            }
            Ok(())
        })
    };
    let outcomes = requests.iter().map(reassign_one).collect();
    revision.commit(draft);
    outcomes
}

fn check(
    image: &Image,
    target: &[(i32, Option<ShardIndex>)],
    bytes_per_second: Option<u64>,
) -> Result<(), Refusal> {
    let brokers = assignment::check(image, target.iter().map(|&(id, _)| id))?;
    for (broker, &(_, shard)) in brokers.into_iter().filter_map(|id| image.broker(id)).zip(target) {
        if let Some(shard) = shard.filter(|shard| shard.0 >= broker.shards) {
            let message = format!("Broker {} has shards 0 to {}, not {shard}.", broker.id, broker.shards - 1);
            return Err(assignment::invalid(message));
        }
    }
    if bytes_per_second == Some(0) {
        let message = "A move at 0 bytes a second would never end: give a higher rate, or none.";
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    Ok(())
}

/// Gives each broker of the target its shard.
fn locate(placer: &mut Placer, partition: &Partition, target: &[(i32, Option<ShardIndex>)]) -> Vec<Replica> {
    let given = |&(id, shard): &(i32, Option<ShardIndex>)| {
        Some((BrokerId(id), shard.or(partition.shard_on(BrokerId(id)))?))
    };
    let model = target.iter().find_map(given).unwrap_or(partition.replicas[0]);
    target
        .iter()
        .map(|wanted| given(wanted).unwrap_or_else(|| placer.follow(BrokerId(wanted.0), model)))
        .collect()
}

/// A move that replaces another starts from the same original replicas.
fn start(rules: &Rules, partition: &mut Partition, target: Vec<Replica>, bytes_per_second: Option<u64>) {
    let original = match &partition.moving {
        Some(moving) => moving.original.clone(),
        None => partition.brokers().collect(),
    };
    let is_target = |broker| target.iter().any(|&(id, _)| id == broker);
    // What the replaced move was adding goes at once, unless the partition has come to rely on it.
    let must_wait =
        |broker| !is_target(broker) && (original.contains(&broker) || relies_on(partition, broker));
    let leaving: Vec<Replica> = partition.replicas.iter().copied().filter(|&(id, _)| must_wait(id)).collect();
    let adding: Box<[BrokerId]> =
        target.iter().map(|&(id, _)| id).filter(|id| !original.contains(id)).collect();
    if adding.is_empty() && leaving.is_empty() {
        return rules.end_move(partition, target.into());
    }
    let new = adding.iter().filter(|&&id| partition.shard_on(id).is_none());
    partition.blank = partition.blank.iter().chain(new).copied().collect();
    let removing = leaving.iter().map(|&(id, _)| id).collect();
    partition.replicas = [target, leaving].concat().into();
    partition.moving = Some(Box::new(Move { adding, removing, bytes_per_second, original }));
}

fn cancel(rules: &Rules, partition: &mut Partition) -> Result<(), Refusal> {
    let Some(moving) = &partition.moving else {
        let message = "The partition is not moving, so there is nothing to cancel.";
        return Err(Refusal::new(ResponseError::NoReassignmentInProgress, message));
    };
    let original: Box<[Replica]> =
        moving.original.iter().filter_map(|&id| partition.replica_on(id)).collect();
    let needed = partition.brokers().find(|&id| !moving.original.contains(&id) && relies_on(partition, id));
    if let Some(needed) = needed.filter(|_| !rules.is_enough(partition, &original)) {
        return Err(assignment::invalid(format!(
            "Cancelling would remove the replica on broker {needed}, while too few of the original replicas are \
             in sync to do without it: start their brokers, and cancel when they have caught up."
        )));
    }
    rules.end_move(partition, original);
    Ok(())
}

fn relies_on(partition: &Partition, broker: BrokerId) -> bool {
    partition.isr.contains(&broker)
        || partition.eligible.contains(&broker)
        || partition.last_leader == Some(broker)
}
