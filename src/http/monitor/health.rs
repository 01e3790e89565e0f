//! Whether the node is alive, and whether it is ready. Anyone may ask, so no reason names a path or a topic.

use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::{Json, Phase, State};
use crate::metrics::Report;

#[derive(Serialize, ToSchema)]
pub(super) struct Liveness {
    live: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Readiness {
    ready: bool,
    reasons: Vec<NotReady>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct NotReady {
    /// For programs to go by.
    code: &'static str,
    message: String,
}

/// Whether the process answers, which it does while it recovers too
#[utoipa::path(get, path = "/health/live", tag = "monitoring",
    responses((status = 200, description = "It does", body = Liveness)))]
pub(super) async fn live() -> Json<Liveness> {
    Json(Liveness { live: true })
}

/// Whether this node can do its work, and if not, why
#[utoipa::path(get, path = "/health/ready", tag = "monitoring", responses(
    (status = 200, description = "It can", body = Readiness),
    (status = 503, description = "It cannot", body = Readiness)))]
pub(super) async fn ready(state: State) -> (StatusCode, Json<Readiness>) {
    let report = state.board.report().await;
    let reasons = reasons(&state, &report);
    let ready = reasons.is_empty();
    (if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(Readiness { ready, reasons }))
}

/// Empty if the node is ready.
pub(super) fn reasons(state: &State, report: &Report) -> Vec<NotReady> {
    let mut reasons = Vec::new();
    let mut add = |code, message: &str| reasons.push(NotReady { code, message: message.to_owned() });
    let (phase, control) = (state.phase(), report.control.as_deref());
    if phase == Phase::Stopping || control.is_some_and(|control| control.is_stopping) {
        add("stopping", "The node has been told to stop.");
    } else if phase == Phase::Starting {
        add("starting", "The node is recovering its data or joining its cluster.");
    } else if state.config.cluster.is_broker && control.is_some_and(|control| !control.is_live) {
        add("fenced", "The controller does not count this broker as live, so it leads no partitions.");
    }
    if control.is_some_and(|control| !control.has_controller) {
        add("no_controller", "No controller answers. A majority of the voters must be up and within reach.");
    }
    // A thread that has never answered is excused only while the node starts or stops.
    let is_serving = phase == Phase::Serving;
    if report.is_control_stalled || is_serving && control.is_none() {
        add("control_stalled", "The thread that keeps the metadata does not answer.");
    }
    for (index, shard) in report.shards.iter().enumerate() {
        if shard.is_stalled || is_serving && shard.counts.is_none() {
            add("shard_stalled", &format!("Shard {index} does not answer."));
        }
    }
    for (place, _) in (1..).zip(&report.disks).filter(|(_, disk)| disk.refuses_writes) {
        let message =
            format!("Directory {place} of log.dirs refuses writes, for want of space or of open files.");
        add("disk_full", &message);
    }
    reasons
}
