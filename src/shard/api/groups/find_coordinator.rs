//! FindCoordinator: names the shard that leads the partition of a group or of a transactional id. The first
//! request creates the topic.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use crate::auth::acl::{Operation, ResourceType};
use crate::controller::{Command, Layout, NewTopic, Outcome, Refusal};
use crate::metadata::name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, partition_for};
use crate::shard::api::admin::{Admin, invalid_request, status, text};
use crate::types::WireNodeId;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_WITH_MANY_KEYS: i16 = 4;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let kind = match request.key_type {
        GROUP => Some(ResourceType::Group),
        TRANSACTION => Some(ResourceType::TransactionalId),
        _ => None,
    };
    let keys = if version >= FIRST_WITH_MANY_KEYS { request.coordinator_keys } else { vec![request.key] };
    let may_find = |key: &str| kind.map_or(Ok(()), |kind| cx.rights.require(Operation::Describe, kind, key));
    let allowed = Vec::from_iter(keys.iter().map(|key| may_find(key)));
    let topic = match request.key_type {
        // A request that is refused throughout creates no topic.
        _ if !allowed.is_empty() && allowed.iter().all(Result::is_err) => {
            Err(allowed[0].clone().unwrap_err())
        }
        GROUP => offsets_topic(cx).await,
        TRANSACTION => transactions_topic(cx).await,
        _ => Err(invalid_request("corelog coordinates only consumer groups and transactions.")),
    };
    let response = FindCoordinatorResponse::default();
    let (error_code, message) = status(&topic);
    let missing = Coordinator::default().with_node_id((-1).into()).with_port(-1);
    let missing = missing.with_error_code(error_code).with_error_message(message);
    let image = cx.mailbox.image();
    let find = |key: &str, allowed: &Result<(), Refusal>| {
        if allowed.is_err() {
            let (error_code, message) = status(allowed);
            return missing.clone().with_error_code(error_code).with_error_message(message);
        }
        let Ok(topic) = &topic else { return missing.clone() };
        let index = partition_for(key, topic.partitions.len());
        let unavailable = |cause: &str| {
            let held = if request.key_type == GROUP { "group" } else { "transactional id" };
            let message = format!("Partition {index} of {}, which holds the {held}, {cause}.", topic.name);
            let missing = missing.clone().with_error_code(ResponseError::CoordinatorNotAvailable.code());
            missing.with_error_message(Some(text(&message)))
        };
        let Some((broker, shard)) = topic.partitions[index as usize].leader() else {
            return unavailable("has no leader: start a broker that has a replica of it");
        };
        let Some(endpoint) = image.broker(broker).and_then(|broker| broker.endpoint(cx.listener)) else {
            return unavailable(&format!("is led by broker {broker}, which has no listener {}", cx.listener));
        };
        let found = missing.clone().with_node_id(WireNodeId::new(broker, shard).get().into());
        found.with_host(text(&endpoint.host)).with_port(endpoint.ports[usize::from(shard.0)].into())
    };
    if version >= FIRST_WITH_MANY_KEYS {
        let found = keys.into_iter().zip(&allowed).map(|(key, allowed)| find(&key, allowed).with_key(key));
        return response.with_coordinators(found.collect());
    }
    let found = find(&keys[0], &allowed[0]);
    let response = response.with_error_code(found.error_code).with_error_message(found.error_message);
    response.with_node_id(found.node_id).with_host(found.host).with_port(found.port)
}

pub(in crate::shard::api) async fn offsets_topic(cx: &Admin<'_>) -> Outcome {
    let config = &cx.config.groups;
    let settings =
        [("compression.type", "producer"), ("segment.bytes", &config.topic_segment_bytes.to_string())];
    let layout = (config.topic_partitions, config.topic_replication_factor);
    internal_topic(cx, OFFSETS_TOPIC, layout, &settings, "offsets.topic.*").await
}

async fn transactions_topic(cx: &Admin<'_>) -> Outcome {
    let config = &cx.config.transactions;
    let settings = [
        ("compression.type", "uncompressed"),
        ("min.insync.replicas", &config.topic_min_isr.to_string()),
        ("segment.bytes", &config.topic_segment_bytes.to_string()),
        ("unclean.leader.election.enable", "false"),
    ];
    let layout = (config.topic_partitions, config.topic_replication_factor);
    internal_topic(cx, TRANSACTIONS_TOPIC, layout, &settings, "transaction.state.log.*").await
}

/// It is never created with fewer replicas than are configured, by the broker's settings that `origin` names.
async fn internal_topic(
    cx: &Admin<'_>,
    name: &str,
    (partitions, replication_factor): (i32, Option<i16>),
    settings: &[(&str, &str)],
    origin: &str,
) -> Outcome {
    let existing = || cx.mailbox.image().topic_by_name(name).map(Arc::clone);
    if let Some(topic) = existing() {
        return Ok(topic);
    }
    let replication_factor = replication_factor
        .unwrap_or_else(|| cx.config.internal_replication_factor(cx.mailbox.image().brokers().count()));
    let settings = settings.iter().copied().chain([("cleanup.policy", "compact")]);
    let new = NewTopic {
        name: name.to_owned(),
        layout: Layout::Counts { partitions, replication_factor },
        settings: settings.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).collect(),
    };
    let created = cx.mailbox.call(Command::CreateInternalTopic(new)).await.into_topics(1).remove(0);
    // Another request may have been first.
    existing().map_or(created, Ok).map_err(|refusal| {
        let message = format!("{name} cannot be created as {origin} asks. {}", refusal.message);
        Refusal::new(ResponseError::CoordinatorNotAvailable, message)
    })
}
