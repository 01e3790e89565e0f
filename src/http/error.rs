//! A request's failure, as a status and a body that names the cause.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kafka_protocol::ResponseError;
use serde::Serialize;
use utoipa::ToSchema;

use super::Json;
use crate::{admin, client};

// Confluent's finer codes.
const BROKER_REFUSED: u32 = 40002;
const NOT_AUTHORIZED: u32 = 40301;
pub(super) const NO_TOPIC_OR_PARTITION: u32 = 40403;

/// Why a request failed.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(super) struct ApiError {
    #[serde(skip)]
    pub(super) status: StatusCode,
    /// The HTTP status, or five digits that begin with it.
    pub(super) error_code: u32,
    /// The cause, for people to read.
    pub(super) message: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let error_code = match status {
            StatusCode::FORBIDDEN => NOT_AUTHORIZED,
            _ => status.as_u16().into(),
        };
        Self { status, error_code, message: message.into() }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(super) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(super) fn with_code(self, error_code: u32) -> Self {
        Self { error_code, ..self }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<client::Error> for ApiError {
    fn from(error: client::Error) -> Self {
        use client::Error::*;
        let message = error.to_string();
        match error {
            _ if error.is_missing_topic() => Self::not_found(message).with_code(NO_TOPIC_OR_PARTITION),
            Refused { error, .. } if status_of(error) == StatusCode::BAD_REQUEST => {
                Self::bad_request(message).with_code(BROKER_REFUSED)
            }
            Refused { error, .. } => Self::new(status_of(error), message),
            Missing(_) => Self::not_found(message),
            Unfit(_) => Self::bad_request(message),
            // Its own text names a flag of the command line.
            TimedOut { timeout, last } => {
                Self::unavailable(format!("gave up after {}: {last}", humantime::format_duration(timeout)))
            }
            Unreachable { .. } | Silent { .. } | Closed { .. } | Interrupted => Self::unavailable(message),
            Denied { .. } | Protocol(_) => Self::new(StatusCode::BAD_GATEWAY, message),
        }
    }
}

impl From<admin::Error> for ApiError {
    fn from(error: admin::Error) -> Self {
        match error {
            admin::Error::Client(cause) => cause.into(),
            admin::Error::Invalid(message) => Self::bad_request(message),
            admin::Error::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            admin::Error::Partly { outcome, cause } => {
                let cause = Self::from(cause);
                Self { message: format!("{outcome}: {}", cause.message), ..cause }
            }
        }
    }
}

fn status_of(error: ResponseError) -> StatusCode {
    use ResponseError::*;
    match error {
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed => StatusCode::FORBIDDEN,
        UnknownTopicOrPartition | UnknownTopicId | GroupIdNotFound | ResourceNotFound => {
            StatusCode::NOT_FOUND
        }
        NonEmptyGroup | UnknownMemberId | GroupSubscribedToTopic | ReassignmentInProgress => {
            StatusCode::CONFLICT
        }
        MessageTooLarge | RecordListTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ThrottlingQuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
        UnknownServerError | CorruptMessage | Unknown(_) => StatusCode::INTERNAL_SERVER_ERROR,
        _ if error.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}
