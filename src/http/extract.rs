//! Reads a request's path, query and JSON body, and refuses what does not fit with an [`ApiError`].

use std::sync::{Arc, OnceLock};

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use super::{ApiError, State};

pub(super) const SMALL_BODY_BYTES: usize = 64 << 10;
/// How many requests with a larger body are under way at once. Others wait.
pub(super) const LARGE_BODIES: usize = 8;
/// A message may quote the input.
const MAX_CAUSE_BYTES: usize = 500;

/// A request's or a reply's body.
pub(super) struct Json<T>(pub(super) T);

pub(super) struct Query<T>(pub(super) T);

pub(super) struct Path<T>(pub(super) T);

/// Holds a large body's permit until the request is answered.
#[derive(Clone, Default)]
pub(super) struct BodyRoom(Arc<OnceLock<OwnedSemaphorePermit>>);

impl<T: DeserializeOwned> FromRequest<State> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &State) -> Result<Self, ApiError> {
        parse_json(&json_bytes(request, state).await?).map(Json)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<T: DeserializeOwned> FromRequestParts<State> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &State) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Query(query.0)).map_err(|error| misfit("the query", &error.body_text()))
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<State> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &State) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0)).map_err(|error| misfit("the path", &error.body_text()))
    }
}

/// Takes one object, and names the field that is at fault.
pub(super) fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    // Serde would also take an array for a struct.
    if bytes.trim_ascii_start().first() != Some(&b'{') {
        return Err(ApiError::bad_request("the body is not a JSON object"));
    }
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| bad_json(error.inner(), &error.to_string()))?;
    reader.end().map_err(|error| bad_json(&error, &error.to_string()))?;
    Ok(value)
}

fn bad_json(error: &serde_json::Error, cause: &str) -> ApiError {
    match error.is_data() {
        true => misfit("the body", cause),
        false => ApiError::bad_request(format!("the body is not JSON: {error}")),
    }
}

fn misfit(part: &str, cause: &str) -> ApiError {
    let preambles = ["Failed to deserialize query string: ", "Invalid URL: "];
    let cause = preambles.iter().find_map(|preamble| cause.strip_prefix(preamble)).unwrap_or(cause);
    ApiError::bad_request(format!(
        "{part} is wrong: {}",
        &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)]
    ))
}

async fn json_bytes(request: Request, state: &State) -> Result<Vec<u8>, ApiError> {
    check_json_type(request.headers())?;
    let room = request.extensions().get::<BodyRoom>().cloned().unwrap_or_default();
    let timeout = state.config.http.request_timeout;
    tokio::time::timeout(timeout, read(request.into_body(), &room, state)).await.unwrap_or_else(|_| {
        let message = format!("the body took over {} ms (http.request.timeout.ms)", timeout.as_millis());
        Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message))
    })
}

/// A form on another site cannot send this type.
pub(super) fn check_json_type(headers: &HeaderMap) -> Result<(), ApiError> {
    let kind = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        return Ok(());
    }
    let message = "the body must be JSON, with the header Content-Type: application/json";
    Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
}

async fn read(body: Body, room: &BodyRoom, state: &State) -> Result<Vec<u8>, ApiError> {
    let max_bytes = state.config.http.max_request_bytes;
    let check_size = |size_bytes: u64| {
        let message = || format!("the body has over {max_bytes} bytes (http.max.request.bytes)");
        let fits = size_bytes <= max_bytes as u64;
        fits.then_some(()).ok_or_else(|| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message()))
    };
    check_size(body.size_hint().lower())?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| ApiError::bad_request(format!("cannot read the body: {error}")))?;
        let size_bytes = bytes.len() + chunk.len();
        check_size(size_bytes as u64)?;
        if size_bytes > SMALL_BODY_BYTES && room.0.get().is_none() {
            let permit = state.large_bodies.clone().acquire_owned().await.expect("it is never closed");
            room.0.get_or_init(|| permit);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
