//! DescribeLayout and MoveReplicas, corelog's own requests: where every replica is, and moving some.

use kafka_protocol::ResponseError;

use super::alter_partition_reassignments::audit_move;
use crate::auth::acl::{Operation, ResourceType};
use crate::controller::{Command, Reassignment, Refusal, Reply};
use crate::env::Env;
use crate::metadata::{self, BrokerState, Image};
use crate::protocol::layout::{
    Broker, Call, DescribeLayout, Envelope, Failure, Layout, MAX_PARTITIONS, Move, MoveReplicas, Moved, Page,
    Partition, State, Topic, VERSION,
};
use crate::protocol::{Malformed, Output};
use crate::shard::Shard;
use crate::shard::link::Link;
use crate::shard::rights::Rights;

pub(in crate::shard) fn serves(key: i16) -> bool {
    [DescribeLayout::API_KEY, MoveReplicas::API_KEY].contains(&key)
}

pub(in crate::shard) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    frame: &[u8],
) -> Result<Output, Malformed> {
    let (request, rights) = (Envelope::open(frame)?, shard.rights(link));
    let refused = |refusal: Refusal| {
        shard.tally.note_error(request.key, Some(refusal.error.code()));
        failure(refusal)
    };
    let reply = if request.version != VERSION {
        let message = format!(
            "This broker speaks version {VERSION} of the request, not {}: use the corelog that it runs.",
            request.version
        );
        request.reply::<()>(Err(refused(Refusal::new(ResponseError::UnsupportedVersion, message))))
    } else if request.key == DescribeLayout::API_KEY {
        let asked: DescribeLayout = request.decode()?;
        request.reply(may_describe(rights, &asked).map(|()| describe(shard, &asked)).map_err(refused))
    } else {
        let _turn = shard.heavy_requests.enter().await;
        request.reply(reassign(shard, rights, request.decode()?).await.map_err(refused))
    };
    let mut output = Output::default();
    output.push(reply.freeze());
    Ok(output)
}

fn failure(refusal: Refusal) -> Failure {
    Failure { code: refusal.error.code(), message: refusal.message }
}

/// A plan that is made from a part of the layout would be wrong, so the whole is given or refused.
fn may_describe(rights: Rights<'_>, request: &DescribeLayout) -> Result<(), Refusal> {
    match &request.topic {
        Some(topic) if !rights.has_on_cluster(Operation::Describe) => {
            rights.require(Operation::Describe, ResourceType::Topic, topic)
        }
        _ => rights.require_cluster(Operation::Describe),
    }
}

fn describe<E: Env>(shard: &Shard<E>, request: &DescribeLayout) -> Page {
    let image = shard.mailbox.image();
    let (first_topic, first_index) = &request.from;
    let wanted = image
        .topics_from(request.topic.as_ref().unwrap_or(first_topic))
        .take_while(|topic| request.topic.as_ref().is_none_or(|only| *only == topic.name));
    let (mut topics, mut room, mut next) = (Vec::new(), MAX_PARTITIONS, None);
    for topic in wanted {
        let start = if topic.name == *first_topic { *first_index as usize } else { 0 };
        let min_isr = shard.topic_config(topic).min_insync_replicas;
        let part = topic.partitions.iter().enumerate().skip(start).take(room);
        let partitions = Vec::from_iter(part.map(|(index, one)| partition(index as i32, one, min_isr)));
        let end = start + partitions.len();
        room -= partitions.len();
        if !partitions.is_empty() {
            topics.push(Topic { name: topic.name.clone(), partitions });
        }
        if end < topic.partitions.len() {
            next = Some((topic.name.clone(), end as u32));
            break;
        }
    }
    Page { version: image.version(), layout: Layout { brokers: brokers(&image), topics }, next }
}

fn brokers(image: &Image) -> Vec<Broker> {
    let brokers = image.brokers().map(|broker| Broker {
        id: broker.id,
        rack: broker.rack.clone(),
        shards: broker.shards,
        state: match image.standing(broker.id) {
            Some((_, BrokerState::Live)) => State::Up,
            Some((_, BrokerState::Stopping)) => State::Stopping,
            Some((_, BrokerState::Fenced)) | None => State::Down,
        },
    });
    brokers.collect()
}

fn partition(index: i32, partition: &metadata::Partition, min_isr: usize) -> Partition {
    Partition {
        index,
        replicas: partition.replicas.to_vec(),
        leader: partition.leader_broker,
        isr: partition.isr.to_vec(),
        eligible: partition.eligible.to_vec(),
        min_isr: partition.min_isr(min_isr) as u32,
        moving: partition.moving.as_ref().map(|moving| Move {
            adding: moving.adding.to_vec(),
            removing: moving.removing.to_vec(),
            bytes_per_second: moving.bytes_per_second,
        }),
    }
}

async fn reassign<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    MoveReplicas(orders): MoveReplicas,
) -> Result<Moved, Refusal> {
    rights.require_cluster(Operation::Alter)?;
    if orders.len() > MAX_PARTITIONS {
        let message = format!("A request moves at most {MAX_PARTITIONS} partitions: split this one.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    let reassignments = orders.iter().map(|order| Reassignment {
        topic: order.topic.clone(),
        index: order.index,
        target: order.target.as_ref().map(|target| target.iter().map(|&(id, shard)| (id.0, shard)).collect()),
        bytes_per_second: order.bytes_per_second,
    });
    let reply = match shard.mailbox.call(Command::Reassign(reassignments.collect())).await {
        Reply::Outcomes(outcomes) => Ok(outcomes),
        Reply::Refused(refusal) => Err(refusal),
        other => unreachable!("{other:?} in reply to a reassignment"),
    };
    for (place, order) in orders.iter().enumerate() {
        let target = order.target.as_ref().map(|target| target.iter().map(|(id, _)| id.0).collect());
        let outcome = reply.as_ref().map_err(Refusal::clone).and_then(|outcomes| outcomes[place].clone());
        audit_move(rights, &order.topic, order.index, target, &outcome);
    }
    let outcomes = reply?.into_iter().map(|outcome| outcome.map_err(failure)).collect();
    Ok(Moved { version: shard.mailbox.image().version(), outcomes })
}
