//! InitProducerId: gives a transactional id to the producer that asks, and fences the one before.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::for_version;
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::api::admin::Admin;
use crate::shard::api::init_producer_id::{self as idempotent, claimed, response};
use crate::txn;

const FIRST_WITH_FENCED: i16 = 4;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    admin: &Admin<'_>,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let Some(id) = &request.transactional_id else {
        return idempotent::handle(admin, request, version).await;
    };
    let granted = async {
        admin.rights.transaction(Operation::Write, id)?;
        let (claimed, timeout_ms) = (claimed(&request)?, request.transaction_timeout_ms);
        txn::check_id(id)?;
        if !(1..=shard.config.transactions.max_timeout_ms).contains(&timeout_ms) {
            return Err(ResponseError::InvalidTransactionTimeout);
        }
        shard.transact(id, |all, cx, unused| all.init(cx, id, timeout_ms, claimed, unused)).await
    };
    response(granted.await.map_err(|error| for_version(error, version, FIRST_WITH_FENCED)))
}
