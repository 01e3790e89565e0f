//! Starts, watches and cancels moves of replicas. A request returns once its moves have begun.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::SHORT_TIMEOUT;
use crate::admin::moves::{self, Goal, LEAST_BYTES_PER_SECOND, MovePlan, Proposal, Throttle};
use crate::admin::{self, cluster};
use crate::client::Client;
use crate::http::{ApiError, Caller, Json, Path, Query};
use crate::types::BrokerId;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MoveRequest {
    /// The most bytes a second that each broker copies in, and out: at least 1024, or 0 for no limit. The
    /// default is 50 MiB, or the rate that a move under way has.
    throttle: Option<u64>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReplicationRequest {
    #[schema(minimum = 1, maximum = 65535)]
    factor: u16,
    /// As for a rebalance.
    throttle: Option<u64>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct MoveReply {
    #[serde(flatten)]
    plan: MovePlan,
    warnings: Vec<String>,
}

/// Change how many copies each partition of a topic has
#[utoipa::path(post, path = "/api/v1/topics/{topic}/replication", tag = "moves", params(("topic" = String, Path)),
    request_body = ReplicationRequest, responses((status = 200, body = MoveReply)))]
pub(super) async fn set_replication(
    caller: Caller,
    Path(topic): Path<String>,
    Json(request): Json<ReplicationRequest>,
) -> Result<Json<MoveReply>, ApiError> {
    let ReplicationRequest { factor, throttle, dry_run } = request;
    if factor == 0 {
        return Err(ApiError::bad_request("the factor must be at least 1"));
    }
    let reply = caller.run(move |client| {
        pursue(
            client,
            Goal::Replication { topic: &topic, factor: factor.into() },
            MoveRequest { throttle, dry_run },
        )
    });
    reply.await.map(Json)
}

/// Move all replicas off a broker, which may be down
#[utoipa::path(post, path = "/api/v1/brokers/{broker_id}/drain", tag = "moves", params(("broker_id" = i32, Path)),
    request_body = MoveRequest, responses((status = 200, body = MoveReply)))]
pub(super) async fn drain_broker(
    caller: Caller,
    Path(id): Path<i32>,
    Json(request): Json<MoveRequest>,
) -> Result<Json<MoveReply>, ApiError> {
    caller.run(move |client| pursue(client, Goal::Drain(BrokerId(id)), request)).await.map(Json)
}

/// Even out replicas and leaders over racks, brokers and shards
#[utoipa::path(post, path = "/api/v1/cluster/rebalance", tag = "moves", request_body = MoveRequest,
    responses((status = 200, body = MoveReply)))]
pub(super) async fn rebalance(
    caller: Caller,
    Json(request): Json<MoveRequest>,
) -> Result<Json<MoveReply>, ApiError> {
    caller.run(move |client| pursue(client, Goal::Balance, request)).await.map(Json)
}

fn pursue(client: &mut Client, goal: Goal, request: MoveRequest) -> admin::Result<MoveReply> {
    let throttle = match request.throttle {
        Some(1..LEAST_BYTES_PER_SECOND) => {
            let rule = format!(
                "the throttle must be at least {LEAST_BYTES_PER_SECOND} bytes a second, or 0 for none"
            );
            return Err(admin::Error::Invalid(rule));
        }
        rate => rate.map(|rate| Throttle((rate > 0).then_some(rate))),
    };
    let layout = client.layout(None)?;
    let mut proposal = Proposal::new(&layout, goal, throttle)?;
    let mut warnings = proposal.measure(client, &layout)?;
    warnings.extend(goal.warning(&layout));
    if !request.dry_run {
        proposal.start(client)?;
        // Moves that copy nothing have ended by now.
        if matches!(goal, Goal::Balance) && (proposal.elections > 0 || !proposal.transfers.is_empty()) {
            let outcome = "the moves have begun".into();
            client.elect_preferred_leaders().map_err(|cause| admin::Error::Partly { outcome, cause })?;
        }
    }
    Ok(MoveReply { plan: proposal.report(!request.dry_run), warnings })
}

#[derive(Serialize, ToSchema)]
pub(super) struct MovesUnderWay {
    moves: Vec<MoveProgress>,
    copied_bytes: u64,
    total_bytes: u64,
    /// How long the throttles make the busiest broker take over the rest.
    seconds_at_throttle: u64,
    /// The brokers that a move needs, and that are not up.
    waiting_for: Vec<i32>,
}

#[derive(Serialize, ToSchema)]
struct MoveProgress {
    topic: String,
    partition: i32,
    from: Vec<i32>,
    to: Vec<i32>,
    bytes_per_second: Option<u64>,
    copied_bytes: u64,
    total_bytes: u64,
}

/// List the moves under way, and how far each has come
#[utoipa::path(get, path = "/api/v1/moves", tag = "moves", responses((status = 200, body = MovesUnderWay)))]
pub(super) async fn list_moves(caller: Caller) -> Result<Json<MovesUnderWay>, ApiError> {
    caller.within(SHORT_TIMEOUT).run(progress).await.map(Json)
}

fn progress(client: &mut Client) -> admin::Result<MovesUnderWay> {
    let layout = client.layout(None)?;
    let mut proposal = Proposal::under_way(&layout);
    proposal.measure(client, &layout)?;
    let moves = proposal.transfers.iter().map(|transfer| MoveProgress {
        topic: transfer.partition.topic.clone(),
        partition: transfer.partition.index,
        from: transfer.from.iter().map(|(broker, _)| broker.0).collect(),
        to: transfer.to.iter().map(|(broker, _)| broker.0).collect(),
        bytes_per_second: transfer.throttle.0,
        copied_bytes: transfer.total_bytes() - transfer.bytes_left(),
        total_bytes: transfer.total_bytes(),
    });
    let tally = proposal.tally();
    Ok(MovesUnderWay {
        moves: moves.collect(),
        copied_bytes: tally.total_bytes - tally.left_bytes,
        total_bytes: tally.total_bytes,
        seconds_at_throttle: tally.least_seconds(),
        waiting_for: tally.missing.iter().map(|broker| broker.0).collect(),
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct MoveScope {
    /// Only the moves of this topic.
    topic: Option<String>,
    /// Only that of this partition of the topic.
    partition: Option<i32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct MovesCancelled {
    cancelled: usize,
}

/// Cancel moves, and drop what they have copied
#[utoipa::path(delete, path = "/api/v1/moves", tag = "moves", params(MoveScope), responses((status = 200, body = MovesCancelled)))]
pub(super) async fn cancel_moves(
    caller: Caller,
    Query(scope): Query<MoveScope>,
) -> Result<Json<MovesCancelled>, ApiError> {
    let cancelled = caller.run(move |client| {
        if let Some(index) = scope.partition {
            let name =
                scope.topic.as_ref().ok_or(admin::Error::Invalid("a partition needs its topic".into()))?;
            client.topic(name)?.partition(index)?;
        }
        let mut rows = cluster::moves(&moves::layout_of(client, scope.topic.as_deref())?);
        rows.retain(|row| scope.partition.is_none_or(|only| only == row.partition));
        moves::cancel(client, &rows)
    });
    Ok(Json(MovesCancelled { cancelled: cancelled.await? }))
}
