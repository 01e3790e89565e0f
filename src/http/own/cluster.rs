//! Who is calling, and how the cluster is.

use serde::Serialize;
use utoipa::ToSchema;

use super::SHORT_TIMEOUT;
use crate::admin::cluster::ClusterStatus;
use crate::http::{ApiError, Caller, Json, State};

const MAX_ROWS: usize = 1_000;

#[derive(Serialize, ToSchema)]
pub(super) struct WhoAmI {
    principal: String,
    /// Whether a login is needed.
    login: bool,
    /// Whether ACLs apply.
    authorizer: bool,
    /// Null until this node has joined.
    cluster_id: Option<String>,
    broker_id: i32,
    version: &'static str,
}

/// Say who the caller is, and which broker answers
#[utoipa::path(get, path = "/api/v1/whoami", tag = "cluster", responses((status = 200, body = WhoAmI)))]
pub(super) async fn whoami(caller: Caller, state: State) -> Json<WhoAmI> {
    Json(WhoAmI {
        principal: caller.principal().as_str().into(),
        login: state.guard().asks_who(),
        authorizer: state.config.security.has_authorizer,
        cluster_id: state.cluster_id().map(Into::into),
        broker_id: state.config.node_id.0,
        version: env!("CARGO_PKG_VERSION"),
    })
}

/// `moves` and `at_risk` have at most 1,000 rows each.
#[derive(Serialize, ToSchema)]
pub(super) struct ClusterHealth {
    #[serde(flatten)]
    status: ClusterStatus,
    topics: usize,
    partitions: usize,
    moves_count: usize,
    at_risk_count: usize,
}

/// Show the quorum, the brokers, the moves and the partitions at risk
#[utoipa::path(get, path = "/api/v1/cluster", tag = "cluster", responses((status = 200, body = ClusterHealth)))]
pub(super) async fn cluster_status(caller: Caller) -> Result<Json<ClusterHealth>, ApiError> {
    let caller = caller.within(SHORT_TIMEOUT);
    let health = caller.run(|client| {
        let layout = client.layout(None)?;
        let mut status =
            ClusterStatus::new(&layout, client.quorum().map_err(|error| ApiError::from(error).message));
        let (moves_count, at_risk_count) = (status.moves.len(), status.at_risk.len());
        status.moves.truncate(MAX_ROWS);
        status.at_risk.truncate(MAX_ROWS);
        let (topics, partitions) = (layout.topics.len(), layout.partitions().count());
        Ok::<_, ApiError>(ClusterHealth { status, topics, partitions, moves_count, at_risk_count })
    });
    health.await.map(Json)
}
