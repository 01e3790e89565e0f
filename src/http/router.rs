//! All routes, and what each request passes on its way to one and back.

use std::sync::Arc;

use axum::Router;
use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::extract::BodyRoom;
use super::{ApiError, State, console, monitor, openapi, origin, own, v3};
use crate::auth::sasl::quoted;

/// For each reply that does not have its own.
const HEADERS: [(HeaderName, &str); 5] = [
    (CACHE_CONTROL, "no-store"),
    (CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
    (REFERRER_POLICY, "same-origin"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (X_FRAME_OPTIONS, "DENY"),
];

const SMALL_REPLY_BYTES: u64 = 1 << 20;

/// Gives its room back once the last of it is sent.
struct LargeReply {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for LargeReply {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) struct Routes {
    state: State,
    /// A permit for each byte.
    large_replies: Arc<Semaphore>,
    router: TowerToHyperService<Router>,
}

impl Routes {
    pub(super) fn new(state: State) -> Self {
        let (router, api) = monitor::routes().merge(v3::routes()).merge(own::routes()).split_for_parts();
        let description = ([(CONTENT_TYPE, "application/json")], Bytes::from(openapi::describe(api)));
        let router = router
            .route("/openapi.json", get(description))
            .merge(console::routes())
            .method_not_allowed_fallback(wrong_method)
            .fallback(no_route);
        let large_replies = Arc::new(Semaphore::new(state.config.http.large_replies_bytes as usize));
        Self { router: TowerToHyperService::new(router.with_state(state.clone())), large_replies, state }
    }

    pub(super) async fn answer(&self, mut request: Request) -> Response {
        let (room, only_reads) = (BodyRoom::default(), request.method().is_safe());
        request.extensions_mut().insert(room.clone());
        let mut response = match origin::check(&self.state, &request) {
            Ok(()) => self.router.call(request).await.into_response(),
            Err(refusal) => refusal.into_response(),
        };
        drop(room);
        // The outcome of a change is never withheld.
        if only_reads {
            response = self.find_room(response).await.into_response();
        }
        for (name, value) in HEADERS {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }

    /// Keeps slow readers from filling the memory.
    async fn find_room(&self, response: Response) -> Result<Response, ApiError> {
        let size_bytes = response.body().size_hint().lower();
        if size_bytes <= SMALL_REPLY_BYTES {
            return Ok(response);
        }
        let counted_bytes = size_bytes.min(self.state.config.http.large_replies_bytes);
        let room = self.large_replies.clone().try_acquire_many_owned(counted_bytes as u32);
        let room =
            room.map_err(|_| ApiError::unavailable("too many large replies are waiting to be read"))?;
        let (parts, body) = response.into_parts();
        let bytes =
            to_bytes(body, usize::MAX).await.map_err(|error| ApiError::unavailable(error.to_string()))?;
        Ok(Response::from_parts(parts, Bytes::from_owner(LargeReply { bytes, _room: room }).into()))
    }
}

async fn no_route(uri: Uri) -> ApiError {
    ApiError::not_found(format!("there is nothing at {}: /openapi.json lists the paths", quoted(uri.path())))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let (method, path) = (quoted(method.as_str()), quoted(uri.path()));
    let message =
        format!("{path} does not take the method {method}: the Allow header lists those that it does");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
