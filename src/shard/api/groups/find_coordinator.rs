//! FindCoordinator: names the shard that leads a group's partition of the offsets topic, which the first
//! request creates.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use crate::controller::{Command, Layout, NewTopic, Outcome, Refusal};
use crate::group;
use crate::metadata::name::OFFSETS_TOPIC;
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
    let topic = match request.key_type {
        GROUP => offsets_topic(cx).await,
        // The one error after which no transactional producer tries again.
        TRANSACTION => Err(Refusal::new(
            ResponseError::TransactionalIdAuthorizationFailed,
            "corelog has no transactions.",
        )),
        _ => Err(invalid_request("corelog coordinates only consumer groups.")),
    };
    let response = FindCoordinatorResponse::default();
    let (error_code, message) = status(&topic);
    let missing = Coordinator::default().with_node_id((-1).into()).with_port(-1);
    let missing = missing.with_error_code(error_code).with_error_message(message);
    let image = cx.mailbox.image();
    let find = |key: &str| {
        let Ok(topic) = &topic else { return missing.clone() };
        let index = group::partition_for(key, topic.partitions.len());
        let unavailable = |cause: &str| {
            let message = format!("Partition {index} of {OFFSETS_TOPIC}, which holds the group, {cause}.");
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
        let keys = request.coordinator_keys.into_iter();
        return response.with_coordinators(keys.map(|key| find(&key).with_key(key)).collect());
    }
    let found = find(&request.key);
    let response = response.with_error_code(found.error_code).with_error_message(found.error_message);
    response.with_node_id(found.node_id).with_host(found.host).with_port(found.port)
}

/// It is never created with fewer replicas than are configured.
async fn offsets_topic(cx: &Admin<'_>) -> Outcome {
    let existing = || cx.mailbox.image().topic_by_name(OFFSETS_TOPIC).map(Arc::clone);
    if let Some(topic) = existing() {
        return Ok(topic);
    }
    let config = &cx.config.groups;
    let replication_factor = cx.config.internal_replication_factor(cx.mailbox.image().brokers().count());
    let segment_bytes = config.topic_segment_bytes.to_string();
    let settings =
        [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
    let new = NewTopic {
        name: OFFSETS_TOPIC.to_owned(),
        layout: Layout::Counts { partitions: config.topic_partitions, replication_factor },
        settings: settings.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).into(),
    };
    let created = cx.mailbox.call(Command::CreateInternalTopic(new)).await.into_topics(1).remove(0);
    // Another request may have been first.
    existing().map_or(created, Ok).map_err(|refusal| {
        let message =
            format!("{OFFSETS_TOPIC} cannot be created as offsets.topic.* asks. {}", refusal.message);
        Refusal::new(ResponseError::CoordinatorNotAvailable, message)
    })
}
