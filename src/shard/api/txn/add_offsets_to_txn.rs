//! AddOffsetsToTxn: adds a group's partition of the offsets topic to a transaction.

use std::iter::once;

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{for_version, producer};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::metadata::name::{OFFSETS_TOPIC, partition_for};
use crate::shard::Shard;
use crate::shard::api::admin::Admin;
use crate::shard::api::groups::find_coordinator::offsets_topic;

const FIRST_WITH_FENCED: i16 = 2;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    admin: &Admin<'_>,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let (id, producer) =
        (request.transactional_id.as_str(), producer(request.producer_id, request.producer_epoch));
    let added = async {
        admin.rights.transaction(Operation::Write, id)?;
        admin.rights.group(Operation::Read, &request.group_id)?;
        // A producer sends this before it looks for the group's coordinator.
        let topic = offsets_topic(admin).await.map_err(|refusal| refusal.error)?;
        let partition = (OFFSETS_TOPIC, partition_for(&request.group_id, topic.partitions.len()));
        shard.transact(id, |all, cx, _| all.add(cx, id, producer, once(partition), false)).await
    };
    let error = added.await.err().map(|error| for_version(error, version, FIRST_WITH_FENCED));
    AddOffsetsToTxnResponse::default().with_error_code(error.map_or(0, |error| error.code()))
}
