//! InitProducerId for idempotent producers.
//!
//! A shard hands out ids from a block that the controller has durably set aside. A restart gives up the rest
//! of the block, so no id is ever used twice.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::admin::Admin;
use crate::controller::Command;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: InitProducerIdRequest,
    _version: i16,
) -> InitProducerIdResponse {
    let half_given = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let id = match request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        // There are no transactions, and clients do not try again after this error.
        Some(_) => Err(ResponseError::UnsupportedVersion),
        None if half_given => Err(ResponseError::InvalidRequest),
        // As in Kafka, a producer that has an id already gets a new one rather than a new epoch.
        None => next_id(cx).await,
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(error) => {
            response.with_error_code(error.code()).with_producer_id((-1).into()).with_producer_epoch(-1)
        }
    }
}

async fn next_id(cx: &Admin<'_>) -> Result<i64, ResponseError> {
    loop {
        if let Some(id) = cx.producer_ids.0.borrow_mut().next() {
            return Ok(id);
        }
        let block = cx.mailbox.call(Command::AllocateProducerIds).await.into_producer_ids();
        // Producers wait and ask again after this error.
        cx.producer_ids.0.replace(block.map_err(|_| ResponseError::CoordinatorLoadInProgress)?);
    }
}
