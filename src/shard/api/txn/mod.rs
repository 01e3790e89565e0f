//! The requests to the coordinator of a transactional id. Each runs one of `crate::txn`'s operations there.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, ApiKey};

use super::admin::Admin;
use crate::env::Env;
use crate::protocol::{Malformed, Request};
use crate::shard::Shard;
use crate::shard::link::Link;
use crate::txn::Producer;
use crate::types::ProducerId;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    admin: &Admin<'_>,
    request: Request<'_>,
) -> Result<BytesMut, Malformed> {
    let (version, rights) = (request.version, admin.rights);
    super::hold_decoded(link, &request);
    macro_rules! reply {
        ($response:expr) => {
            shard.tally.reply(&request, &$response.await)
        };
    }
    match request.api {
        ApiKey::AddOffsetsToTxn => {
            reply!(add_offsets_to_txn::handle(shard, admin, request.decode()?, version))
        }
        ApiKey::AddPartitionsToTxn => {
            reply!(add_partitions_to_txn::handle(shard, rights, request.decode()?, version))
        }
        ApiKey::DescribeTransactions => {
            reply!(describe_transactions::handle(shard, rights, request.decode()?))
        }
        ApiKey::EndTxn => reply!(end_txn::handle(shard, rights, request.decode()?, version)),
        ApiKey::InitProducerId => reply!(init_producer_id::handle(shard, admin, request.decode()?, version)),
        ApiKey::ListTransactions => reply!(list_transactions::handle(shard, rights, request.decode()?)),
        other => Err(Malformed::Api(other as i16)),
    }
}

fn producer(id: messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}

/// The error as a client knows it, whose request may be from before PRODUCER_FENCED.
fn for_version(error: ResponseError, version: i16, first_with_fenced: i16) -> ResponseError {
    match error {
        ResponseError::ProducerFenced if version < first_with_fenced => ResponseError::InvalidProducerEpoch,
        error => error,
    }
}
