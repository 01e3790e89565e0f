//! InitProducerId for producers without a transactional id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::admin::Admin;
use crate::auth::acl::Operation;
use crate::txn::Producer;
use crate::types::ProducerId;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: InitProducerIdRequest,
    _version: i16,
) -> InitProducerIdResponse {
    let allowed = match cx.rights.may_write_any_topic() {
        true => Ok(()),
        false => cx.rights.cluster(Operation::IdempotentWrite),
    };
    let id = match allowed.and(claimed(&request)) {
        // As in Kafka, a producer that has an id already gets a new one rather than a new epoch.
        Ok(_) => cx.producer_ids.next(cx.mailbox).await,
        Err(error) => Err(error),
    };
    response(id.map(Producer::first))
}

/// What the producer says that it has been so far.
pub(super) fn claimed(request: &InitProducerIdRequest) -> Result<Option<Producer>, ResponseError> {
    match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => Ok(None),
        (-1, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (id, epoch) => Ok(Some(Producer { id: ProducerId(id), epoch })),
    }
}

pub(super) fn response(granted: Result<Producer, ResponseError>) -> InitProducerIdResponse {
    let (error_code, id, epoch) = match granted {
        Ok(producer) => (0, producer.id.0, producer.epoch),
        Err(error) => (error.code(), -1, -1),
    };
    InitProducerIdResponse::default()
        .with_error_code(error_code)
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
}
