//! Writes records: a stream of them that is answered by a stream of reports, or one batch.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::ToSchema;

use super::Result;
use super::record::{self, Entry, Failed, Record, Report, Written};
use super::splitter::{NotAnObject, Splitter};
use super::table::{Call, Reply, Route, Table};
use crate::client::Client;
use crate::http::extract::{SMALL_BODY_BYTES, check_json_type};
use crate::http::{ApiError, Caller, Json, State, identity, parse_json};

/// The JSON of one record in a stream, unless `http.max.request.bytes` is more.
const MAX_RECORD_BYTES: usize = 16 << 20;
/// How many records are written together.
const MAX_RECORDS: usize = 1_000;
/// A round takes in no more of what has arrived than this, apart from its last record.
const ROUND_BYTES: usize = 1 << 20;
const MAX_ID_CHARS: usize = 80;

pub(super) fn add(table: &mut Table) {
    let line = "POST /topics/{topic_name}/records";
    let route = table.add_handler(line, "Write one record or a stream of them", post(produce));
    route.takes::<Record>().answers::<Report>(StatusCode::OK);
    table.add_with_body(&format!("{line}:batch"), "Write a batch of records", produce_batch);
}

/// Until the first record is read and the topic is found, a failure is the reply's status. After that it is a
/// report.
async fn produce(caller: Caller, state: State, request: Request) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let call = Arc::new(Call::read(&mut parts, &state, caller, &[]).await?);
    check_json_type(&parts.headers)?;
    let pieces = body.into_data_stream();
    let mut feed = Feed { call, state, parts, pieces, splitter: Splitter::default(), room: None, end: None };
    let first = feed.round(true).await?;
    let first =
        first.ok_or_else(|| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "the body has no record"))?;
    let rest = stream::unfold(Some(feed), |feed| async {
        let mut feed = feed?;
        match feed.round(false).await {
            Ok(reports) => Some((reports?, Some(feed))),
            Err(error) => Some((lines(&[Report::failed(None, error)]), None)),
        }
    });
    let reports = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(reports)).into_response())
}

struct Feed {
    call: Arc<Call>,
    state: State,
    parts: Parts,
    pieces: BodyDataStream,
    splitter: Splitter,
    /// Taken for a round that has much in memory. Others get their turn between rounds.
    room: Option<OwnedSemaphorePermit>,
    /// How the body has ended. Records that came before are still written.
    end: Option<Result<()>>,
}

impl Feed {
    /// Writes the records that have arrived, and gives their reports. None at the end of the body.
    async fn round(&mut self, is_first: bool) -> Result<Option<Bytes>> {
        let objects = self.gather().await;
        if objects.is_empty() {
            return self.end.clone().expect("only the end leaves a round empty").map(|()| None);
        }
        if !is_first {
            // A stream must not outlast its token or its password.
            identity::authenticate(&self.state, &self.parts).await?;
        }
        let (call, count) = (self.call.clone(), objects.len());
        let work = self.call.caller.run(move |client| -> Result<Bytes> {
            let read = |object: Bytes| {
                parse_json(&object).map_or_else(|error| (None, Err(error)), Record::into_entry)
            };
            let entries: Vec<Entry> = objects.into_iter().map(read).collect();
            if let (true, Err(error)) = (is_first, &entries[0].1) {
                return Err(error.clone());
            }
            let topic = client.topic(&call.path.topic_name)?;
            Ok(lines(&record::write(client, &call, &topic, entries)))
        });
        let reports = match work.await {
            Err(error) if !is_first => {
                // Work that has run out of time may still go on, and later records must not overtake it.
                self.end = Some(Ok(()));
                self.splitter = Splitter::default();
                lines(&Vec::from_iter((0..count).map(|_| Report::failed(None, error.clone()))))
            }
            outcome => outcome?,
        };
        self.room = None;
        Ok(Some(reports))
    }

    /// Waits for one record, and takes those with it that need no waiting.
    async fn gather(&mut self) -> Vec<Bytes> {
        let (timeout, mut objects, mut size_bytes) = (self.state.config.http.request_timeout, Vec::new(), 0);
        let deadline = tokio::time::Instant::now() + timeout;
        while self.end.is_none() && objects.len() < MAX_RECORDS && size_bytes < ROUND_BYTES {
            let next = self.next_object(size_bytes);
            let next = match objects.is_empty() {
                true => tokio::time::timeout_at(deadline, next).await.unwrap_or_else(|_| {
                    let message =
                        format!("no record came for {} ms (http.request.timeout.ms)", timeout.as_millis());
                    Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message))
                }),
                false => match next.now_or_never() {
                    Some(next) => next,
                    None => break,
                },
            };
            match next {
                Ok(Some(object)) => {
                    size_bytes += object.len();
                    objects.push(object);
                }
                end => self.end = Some(end.map(drop)),
            }
        }
        objects
    }

    /// Dropping the future loses nothing. `taken_bytes` are in memory too.
    async fn next_object(&mut self, taken_bytes: usize) -> Result<Option<Bytes>> {
        let max_bytes = MAX_RECORD_BYTES.max(self.state.config.http.max_request_bytes);
        loop {
            let object = self.splitter.next().map_err(|NotAnObject| {
                ApiError::bad_request(
                    "the body is not a JSON object, or several with only white space between them",
                )
            })?;
            let size_bytes = object.as_ref().map_or(self.splitter.held_bytes(), Bytes::len);
            if size_bytes > max_bytes {
                let message = format!("a record's JSON has over {max_bytes} bytes");
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            if object.is_some() {
                return Ok(object);
            }
            if taken_bytes + size_bytes > SMALL_BODY_BYTES && self.room.is_none() {
                self.room = self.state.large_bodies.clone().acquire_owned().await.ok();
            }
            match self.pieces.next().await {
                Some(Ok(piece)) => self.splitter.push(&piece),
                Some(Err(error)) => {
                    return Err(ApiError::bad_request(format!("cannot read the body: {error}")));
                }
                None if size_bytes > 0 => {
                    return Err(ApiError::bad_request("the body is not JSON: it ends inside a record"));
                }
                None => return Ok(None),
            }
        }
    }
}

fn lines(reports: &[Report]) -> Bytes {
    let mut text = Vec::new();
    for report in reports {
        serde_json::to_writer(&mut text, report).expect("a report is plain data");
        text.push(b'\n');
    }
    text.into()
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    entries: Vec<Record>,
}

#[derive(Default, Serialize, ToSchema)]
struct Reports {
    successes: Vec<Written>,
    failures: Vec<Failed>,
}

impl Reply for Reports {
    fn respond(self) -> Response {
        (StatusCode::MULTI_STATUS, Json(self)).into_response()
    }

    fn describe(route: &mut Route) {
        route.answers::<Reports>(StatusCode::MULTI_STATUS);
    }
}

fn produce_batch(client: &mut Client, call: &Call, Batch { entries }: Batch) -> Result<Reports> {
    if !(1..=MAX_RECORDS).contains(&entries.len()) {
        return Err(ApiError::bad_request(format!(
            "a batch has 1 to {MAX_RECORDS} entries, not {}",
            entries.len()
        )));
    }
    let mut ids = HashSet::new();
    for (at, entry) in entries.iter().enumerate() {
        let id = entry.id.as_deref().unwrap_or_default();
        if !(1..=MAX_ID_CHARS).contains(&id.chars().count()) || !ids.insert(id) {
            let message =
                format!("entries[{at}] needs an id of its own, with 1 to {MAX_ID_CHARS} characters");
            return Err(ApiError::bad_request(message));
        }
    }
    let (topic, mut reports) = (client.topic(&call.path.topic_name)?, Reports::default());
    for report in record::write(client, call, &topic, entries.into_iter().map(Record::into_entry).collect()) {
        match report {
            Report::Written(written) => reports.successes.push(written),
            Report::Failed(failed) => reports.failures.push(failed),
        }
    }
    Ok(reports)
}
