//! ListGroups. Clients ask every node, so each shard lists the groups that it coordinates.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::auth::acl::{Operation, ResourceType};
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let normal = |word: &StrBytes| word.trim().to_ascii_lowercase();
    let [states, types] = [request.states_filter, request.types_filter]
        .map(|words| BTreeSet::from_iter(words.iter().map(normal)));
    let passes =
        |filter: &BTreeSet<String>, word: &StrBytes| filter.is_empty() || filter.contains(&normal(word));
    let sees_all = rights.has_on_cluster(Operation::Describe);
    let mut response = ListGroupsResponse::default();
    for index in shard.hosted_partitions() {
        let listed = async { shard.host(index).await?.read(|groups, _| Vec::from_iter(groups.list())).await };
        match listed.await {
            Ok(mut groups) => {
                groups.retain(|group: &ListedGroup| {
                    passes(&states, &group.group_state)
                        && passes(&types, &group.group_type)
                        && (sees_all || rights.may_see(ResourceType::Group, &group.group_id))
                });
                response.groups.append(&mut groups);
            }
            Err(error) => response.error_code = error.code(),
        }
        shard.env.yield_if_needed().await;
    }
    response
}
