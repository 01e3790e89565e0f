//! What a node tells of itself: metrics for Prometheus, health for probes, and activity for the console.

mod activity;
mod catalog;
mod exposition;
mod health;
mod lag;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
pub(super) use lag::LagCache;
use prometheus_client::encoding::prometheus_text;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{ApiError, Caller, State};

pub(super) fn routes() -> OpenApiRouter<State> {
    OpenApiRouter::new()
        .routes(routes!(scrape))
        .routes(routes!(activity::activity))
        .routes(routes!(health::live))
        .routes(routes!(health::ready))
}

/// This node's metrics, in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "monitoring",
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")))]
async fn scrape(caller: Caller, state: State) -> Result<Response, ApiError> {
    caller.may_describe_cluster()?;
    let (report, lags) = tokio::join!(state.board.report(), lag::current(&state, &caller));
    let is_ready = health::reasons(&state, &report).is_empty();
    let page = catalog::page(&state.config, &report, is_ready, lags.as_deref());
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page.into_text()).into_response())
}
