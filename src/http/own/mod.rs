//! corelog's own routes, under `/api/v1`: what Confluent's API has no path for. `docs/rest-own.md` has them.

mod cluster;
mod groups;
mod moves;
mod records;
mod topics;
mod users;

use std::time::Duration;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::State;

/// For the descriptions that leave out a broker that does not answer.
const SHORT_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) fn routes() -> OpenApiRouter<State> {
    OpenApiRouter::new()
        .routes(routes!(cluster::whoami))
        .routes(routes!(cluster::cluster_status))
        .routes(routes!(topics::topic_summaries))
        .routes(routes!(topics::topic_placement))
        .routes(routes!(topics::topic_retention))
        .routes(routes!(records::read_records))
        .routes(routes!(groups::group_summaries))
        .routes(routes!(groups::group_details, groups::remove_group))
        .routes(routes!(groups::reset_offsets))
        .routes(routes!(moves::set_replication))
        .routes(routes!(moves::drain_broker))
        .routes(routes!(moves::rebalance))
        .routes(routes!(moves::list_moves, moves::cancel_moves))
        .routes(routes!(users::list_users, users::create_user))
        .routes(routes!(users::set_password))
        .routes(routes!(users::delete_user))
}
