//! Groups with their lag, and moving their offsets.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::groups::{self, GroupDetails, GroupSummary};
use crate::admin::reset::{Reset, ResetOutcome, ResetTarget, Spelling};
use crate::http::{ApiError, Caller, Json, Path, Query};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 500;
const MAX_RESET_TOPICS: usize = 1_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct GroupQuery {
    /// Text that the name must hold, in either case.
    search: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most groups. The default is 100.
    #[param(minimum = 1, maximum = 500)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct GroupPage {
    /// On all pages.
    total: usize,
    /// Null on the last page.
    next: Option<String>,
    groups: Vec<GroupSummary>,
}

/// List the groups with their lag, in order of name
#[utoipa::path(get, path = "/api/v1/groups", tag = "groups", params(GroupQuery), responses((status = 200, body = GroupPage)))]
pub(super) async fn group_summaries(
    caller: Caller,
    Query(query): Query<GroupQuery>,
) -> Result<Json<GroupPage>, ApiError> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(ApiError::bad_request(format!("the limit must be from 1 to {MAX_LIMIT}")));
    }
    let page = caller.run(move |client| {
        let (mut listed, search) = (groups::list(client)?, query.search.unwrap_or_default().to_lowercase());
        listed.retain(|one| one.group.to_lowercase().contains(&search));
        let total = listed.len();
        listed.retain(|one| query.after.as_ref().is_none_or(|after| one.group > *after));
        let next = (listed.len() > limit).then(|| listed[limit - 1].group.clone());
        listed.truncate(limit);
        groups::summarize(client, listed).map(|groups| GroupPage { total, next, groups })
    });
    page.await.map(Json)
}

/// Show a group's members, and its offset and lag in each partition
#[utoipa::path(get, path = "/api/v1/groups/{group}", tag = "groups", params(("group" = String, Path)),
    responses((status = 200, body = GroupDetails)))]
pub(super) async fn group_details(
    caller: Caller,
    Path(group): Path<String>,
) -> Result<Json<GroupDetails>, ApiError> {
    caller.run(move |client| groups::describe(client, &group)).await.map(Json)
}

/// Delete a group that has no members, with its offsets
#[utoipa::path(delete, path = "/api/v1/groups/{group}", tag = "groups", params(("group" = String, Path)), responses((status = 204)))]
pub(super) async fn remove_group(caller: Caller, Path(group): Path<String>) -> Result<StatusCode, ApiError> {
    caller.run(move |client| client.delete_group(&group)).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ResetRequest {
    to: ResetTarget,
    /// The default is every partition in which the group has committed.
    #[schema(min_items = 1, max_items = 1000)]
    topics: Option<Vec<ResetTopic>>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResetTopic {
    topic: String,
    /// The default is all.
    #[schema(min_items = 1)]
    partitions: Option<Vec<i32>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ResetReply {
    group: String,
    executed: bool,
    #[serde(flatten)]
    outcome: ResetOutcome,
    warnings: Vec<String>,
}

/// A script whose selection came out empty must not reset everything.
fn unless_empty<T>(list: Option<Vec<T>>, name: &str) -> Result<Vec<T>, ApiError> {
    match list {
        Some(list) if list.is_empty() => {
            Err(ApiError::bad_request(format!("{name:?} is empty: leave it out to mean all")))
        }
        list => Ok(list.unwrap_or_default()),
    }
}

/// Move the offsets of a group that has no members
#[utoipa::path(post, path = "/api/v1/groups/{group}/reset", tag = "groups", params(("group" = String, Path)),
    request_body = ResetRequest, responses((status = 200, body = ResetReply)))]
pub(super) async fn reset_offsets(
    caller: Caller,
    Path(group): Path<String>,
    Json(request): Json<ResetRequest>,
) -> Result<Json<ResetReply>, ApiError> {
    let (target, execute) = (request.to, !request.dry_run);
    let mut topics = Vec::new();
    for ResetTopic { topic, partitions } in unless_empty(request.topics, "topics")? {
        topics.push((topic, unless_empty(partitions, "partitions")?));
    }
    if topics.len() > MAX_RESET_TOPICS {
        return Err(ApiError::bad_request(format!("\"topics\" has more than {MAX_RESET_TOPICS} entries")));
    }
    let reply = caller.run(move |client| {
        let spelling = Spelling { topics: "\"topics\"", offset: "\"offset\"" };
        let (reset, mut warnings) =
            (Reset { group: &group, topics: &topics, target, execute, spelling }, Vec::new());
        let outcome = reset.run(client, &mut |warning| warnings.push(warning));
        outcome.map(|outcome| ResetReply { group, executed: execute, outcome, warnings })
    });
    reply.await.map(Json)
}
