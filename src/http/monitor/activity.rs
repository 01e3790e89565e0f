//! The few figures that the console's overview draws, as JSON.

use serde::Serialize;
use utoipa::ToSchema;

use super::catalog::syncs;
use crate::http::{ApiError, Caller, Json, State};
use crate::metrics::{BOUNDS, Counts, Disk, Partitions, ShardReport};

/// Counters run from the start of the process. Bytes and records are those of clients' batches.
#[derive(Serialize, ToSchema)]
pub(super) struct Activity {
    broker_id: i32,
    uptime_seconds: f64,
    bytes_in: u64,
    bytes_out: u64,
    records_in: u64,
    records_out: u64,
    requests: u64,
    request_errors: u64,
    connections: u64,
    latency: LatencyBuckets,
    shards: Vec<ShardActivity>,
    partitions: PartitionCounts,
    /// The data directories whose file systems give their size.
    disks: Vec<DiskSpace>,
}

/// Each list has the count of each bucket alone, and last that of the durations above every bound.
#[derive(Serialize, ToSchema)]
struct LatencyBuckets {
    bounds_seconds: Vec<f64>,
    produce: Vec<u64>,
    /// With the time for which a fetch waits for records.
    fetch: Vec<u64>,
    sync: Vec<u64>,
}

#[derive(Serialize, ToSchema)]
struct ShardActivity {
    shard: usize,
    busy_seconds: f64,
    /// If so, the other figures are the last that it gave.
    stalled: bool,
    connections: u64,
    bytes_in: u64,
    bytes_out: u64,
    memory_bytes: usize,
    memory_limit_bytes: usize,
}

/// Of those that this broker leads, but `offline` is the whole cluster's.
#[derive(Serialize, ToSchema)]
struct PartitionCounts {
    led: usize,
    under_replicated: usize,
    under_min_isr: usize,
    offline: usize,
}

#[derive(Serialize, ToSchema)]
struct DiskSpace {
    path: String,
    free_bytes: u64,
    total_bytes: u64,
}

/// This node's traffic, latency and load
#[utoipa::path(get, path = "/api/v1/activity", tag = "monitoring",
    responses((status = 200, description = "The figures", body = Activity)))]
pub(super) async fn activity(caller: Caller, state: State) -> Result<Json<Activity>, ApiError> {
    caller.may_describe_cluster()?;
    let report = state.board.report().await;
    let apis = report.apis();
    let total = |figure: fn(&Counts) -> u64| report.counts().map(figure).sum();
    let latency =
        |name: &str| apis.iter().find(|api| api.name == name).map(|api| api.latency).unwrap_or_default();
    let Partitions { led, under_replicated, under_min_isr, offline, .. } = report.partitions;
    Ok(Json(Activity {
        broker_id: state.config.node_id.0,
        uptime_seconds: report.uptime.as_secs_f64(),
        bytes_in: total(|counts| counts.produced.bytes),
        bytes_out: total(|counts| counts.fetched.bytes),
        records_in: total(|counts| counts.produced.records),
        records_out: total(|counts| counts.fetched.records),
        requests: apis.iter().map(|api| api.latency.count()).sum(),
        request_errors: apis.iter().flat_map(|api| api.errors.values()).sum(),
        connections: total(|counts| counts.connections as u64),
        latency: LatencyBuckets {
            bounds_seconds: BOUNDS.iter().map(|bound| bound.as_secs_f64()).collect(),
            produce: latency("Produce").counts.into(),
            fetch: latency("Fetch").counts.into(),
            sync: syncs(&report).counts.into(),
        },
        shards: report.shards.iter().enumerate().map(shard).collect(),
        partitions: PartitionCounts { led, under_replicated, under_min_isr, offline },
        disks: report.disks.iter().filter_map(disk).collect(),
    }))
}

fn shard((shard, report): (usize, &ShardReport)) -> ShardActivity {
    let counts = report.counts.as_deref();
    let memory = || counts.iter().flat_map(|counts| counts.memory).map(|(_, memory)| memory);
    ShardActivity {
        shard,
        busy_seconds: counts.map_or(0.0, |counts| counts.executor.busy.as_secs_f64()),
        stalled: report.is_stalled,
        connections: counts.map_or(0, |counts| counts.connections as u64),
        bytes_in: counts.map_or(0, |counts| counts.produced.bytes),
        bytes_out: counts.map_or(0, |counts| counts.fetched.bytes),
        memory_bytes: memory().map(|memory| memory.used_bytes).sum(),
        memory_limit_bytes: memory().map(|memory| memory.limit_bytes).sum(),
    }
}

fn disk(disk: &Disk) -> Option<DiskSpace> {
    let (free_bytes, total_bytes) = disk.space?;
    Some(DiskSpace { path: disk.path.display().to_string(), free_bytes, total_bytes })
}
