//! Reads a page of records, and waits for new ones.

use std::time::{Duration, Instant};

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::admin::records::{self, Origin, RecordPage, Start, Wanted};
use crate::admin::time;
use crate::http::{ApiError, Caller, Json, Path, Query};

const DEFAULT_LIMIT: usize = 100;
const MAX_WAIT_MS: u64 = 5_000;
/// Between looks a waiting request holds no thread.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct RecordQuery {
    /// Only this partition. The default is all, merged by time.
    partition: Option<i32>,
    /// Give at most one of `from`, `offset`, `time` and `cursor`. The default is `newest`.
    #[param(inline)]
    from: Option<Edge>,
    /// It must lie within one partition.
    offset: Option<i64>,
    /// RFC 3339, milliseconds since 1970, or how long ago, such as `90m`.
    time: Option<String>,
    /// From an earlier page with the same `partition`.
    cursor: Option<String>,
    /// The most records. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// Text that the key, the value or a header must hold, in either case.
    search: Option<String>,
    /// How long to wait at the end for a record.
    #[param(maximum = 5000)]
    wait_ms: Option<u64>,
    /// The default is `read_uncommitted`.
    #[param(inline)]
    isolation_level: Option<Isolation>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Edge {
    Newest,
    Start,
    End,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

impl RecordQuery {
    fn origin(&self) -> Result<Origin, ApiError> {
        Ok(match (self.from, self.offset, &self.time, &self.cursor) {
            (None | Some(Edge::Newest), None, None, None) => Origin::Newest,
            (Some(Edge::Start), None, None, None) => Origin::Start(Start::Earliest),
            (Some(Edge::End), None, None, None) => Origin::Start(Start::Latest),
            (None, Some(offset), None, None) => Origin::Start(Start::At(offset)),
            (None, None, Some(text), None) => {
                let wrong = |cause| ApiError::bad_request(format!("the time is wrong: {cause}"));
                Origin::Start(Start::Time(time::parse(text).map_err(wrong)?))
            }
            (None, None, None, Some(cursor)) => Origin::Cursor(cursor.parse()?),
            _ => return Err(ApiError::bad_request("give only one of from, offset, time and cursor")),
        })
    }
}

/// Read or search a topic's records
#[utoipa::path(get, path = "/api/v1/topics/{topic}/records", tag = "records",
    params(("topic" = String, Path), RecordQuery), responses((status = 200, body = RecordPage)))]
pub(super) async fn read_records(
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<RecordQuery>,
) -> Result<Json<RecordPage>, ApiError> {
    let wait_ms = query.wait_ms.unwrap_or(0);
    if wait_ms > MAX_WAIT_MS {
        return Err(ApiError::bad_request(format!("wait_ms must be at most {MAX_WAIT_MS}")));
    }
    let deadline = Instant::now() + Duration::from_millis(wait_ms);
    let (origin, limit) = (query.origin()?, query.limit.unwrap_or(DEFAULT_LIMIT));
    let reads_committed = query.isolation_level == Some(Isolation::ReadCommitted);
    let mut wanted = Wanted { topic, partition: query.partition, origin, limit, search: query.search };
    let mut scanned = 0;
    loop {
        let now = wanted.clone();
        let look = caller.run(move |client| {
            if reads_committed {
                client.read_committed();
            }
            records::read(client, &now)
        });
        let mut page = look.await?;
        page.scanned += scanned;
        let left = deadline.saturating_duration_since(Instant::now());
        if !page.is_idle() || left.is_zero() {
            return Ok(Json(page));
        }
        (wanted.origin, scanned) = (Origin::Cursor(page.cursor.parse()?), page.scanned);
        tokio::time::sleep(LOOK_INTERVAL.min(left)).await;
    }
}
