//! DeleteGroups: removes groups that have no members, with their offsets.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::distinct;
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::error_code;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    // All are appended before any is waited for, so they share a write.
    let mut appended = Vec::new();
    for id in distinct(request.groups_names) {
        let deleted = async {
            rights.group(Operation::Delete, &id)?;
            shard.host_of(&id).await?.propose(|groups, _| Ok(((), groups.delete(&id)?))).await
        };
        let deleted = deleted.await;
        appended.push((id, deleted));
        shard.env.yield_if_needed().await;
    }
    let mut results = Vec::new();
    for (id, deleted) in appended {
        let outcome = async { deleted?.1.committed().await }.await;
        if outcome.is_ok() {
            rights.audit_change(format_args!("deleted group {:?}", id.as_str()));
        }
        results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(error_code(&outcome)));
    }
    DeleteGroupsResponse::default().with_results(results)
}
