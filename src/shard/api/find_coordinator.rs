//! FindCoordinator: names this broker for every key.
//!
//! There are no groups or transactions to coordinate, but librdkafka silently stops using lz4 unless this
//! API is served, and consumers with assigned partitions ask too. With an answer, a client that does need a
//! group fails on its next request with a clear error, where "not available" would have it wait for ever.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::admin::{Admin, text};

/// Group, transaction and share.
const KEY_TYPES: std::ops::RangeInclusive<i8> = 0..=2;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(crate) fn handle(
    cx: &Admin<'_>,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let found = this_broker(cx, request.key_type).unwrap_or_else(|error| {
        Coordinator::default().with_error_code(error.code()).with_node_id((-1).into()).with_port(-1)
    });
    let response = FindCoordinatorResponse::default();
    if version >= FIRST_BATCHED_VERSION {
        let keys = request.coordinator_keys.into_iter();
        return response.with_coordinators(keys.map(|key| found.clone().with_key(key)).collect());
    }
    response
        .with_error_code(found.error_code)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn this_broker(cx: &Admin<'_>, key_type: i8) -> Result<Coordinator, ResponseError> {
    if !KEY_TYPES.contains(&key_type) {
        return Err(ResponseError::InvalidRequest);
    }
    let image = cx.mailbox.image();
    let broker = image.brokers().find(|broker| broker.id == cx.config.node_id);
    let endpoint = broker.and_then(|broker| broker.endpoint(cx.listener));
    let endpoint = endpoint.ok_or(ResponseError::CoordinatorNotAvailable)?;
    Ok(Coordinator::default()
        .with_node_id(cx.config.node_id.0.into())
        .with_host(text(&endpoint.host))
        .with_port(endpoint.ports[0].into()))
}
