//! EndTxn: is answered once the decision is committed. The markers follow.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::{for_version, producer};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::rights::Rights;

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_OF_V2: i16 = 5;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: EndTxnRequest,
    version: i16,
) -> EndTxnResponse {
    let (id, commit) = (request.transactional_id.as_str(), request.committed);
    if let Err(error) = rights.transaction(Operation::Write, id) {
        return EndTxnResponse::default().with_error_code(error.code());
    }
    let producer = producer(request.producer_id, request.producer_epoch);
    let ended = shard.transact(id, |all, cx, unused| match version {
        FIRST_OF_V2.. => all.end_v2(cx, id, producer, commit, unused),
        _ => all.end(cx, id, producer, commit),
    });
    let response = EndTxnResponse::default();
    match ended.await {
        Ok(next) if version >= FIRST_OF_V2 => {
            response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
        }
        Ok(_) => response,
        Err(error) => response.with_error_code(for_version(error, version, FIRST_WITH_FENCED).code()),
    }
}
