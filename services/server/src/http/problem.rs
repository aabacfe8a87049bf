//! The body of every error response, and the status that each kind of error gets.

use axum::Json;
use axum::body::to_bytes;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use ropewalk_actors::Error;
use ropewalk_runs::ServiceError;
use ropewalk_store::StoreError;
use ropewalk_topology::ApprovalError;
use serde::Serialize;
use utoipa::ToSchema;

const RETRY_AFTER_SECONDS: u32 = 10;
const MAX_PLAIN_ERROR_BYTES: usize = 32 << 10;

/// The body of every error response.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    /// The response's HTTP status.
    pub status: u16,
    /// The cause.
    pub error: String,
    /// How to fix it.
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(status: u16, error: impl ToString, hint: &str) -> Self {
        Self {
            status,
            error: error.to_string(),
            hint: Some(hint.to_owned()),
        }
    }

    /// Returns the cause and the hint as one sentence.
    pub fn message(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {hint}", self.error),
            None => self.error.clone(),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let cause = error.to_string();
        let (status, hint) = match error {
            Error::Plan(_) => (422, None),
            Error::Refused { hint, .. } => (422, hint),
            Error::Fault { hint, .. } => (500, hint),
        };
        Self {
            status,
            error: cause,
            hint,
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        let status = match error {
            // These have their own wording, which does not assume the local command line.
            ServiceError::NoSuchRun(_) => {
                return Self::new(
                    404,
                    "there is no such run",
                    "`ropewalk list` shows your runs",
                );
            }
            ServiceError::AmbiguousRun(_) => {
                return Self::new(409, "several runs start that way", "give more of the id");
            }
            ServiceError::CannotApprove(ApprovalError::Replaced(_)) => 409,
            ServiceError::CannotApprove(cause) => {
                return Self::new(409, cause, "the run's report has its state");
            }
            ServiceError::Other(error) => return error.into(),
            ServiceError::Forbidden(_) | ServiceError::OperatorOnly(_) => 403,
            ServiceError::AlreadyFinished(_)
            | ServiceError::NotDriven
            | ServiceError::CannotSteer(_)
            | ServiceError::CannotDerive(_)
            | ServiceError::TooLate
            | ServiceError::KeyTaken(_) => 409,
            ServiceError::LocalOnly => 422,
            ServiceError::QueueFull(_) | ServiceError::OverDailyCap => 429,
        };
        Self {
            status,
            ..Error::from(error).into()
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, Json(self)).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(RETRY_AFTER, HeaderValue::from(RETRY_AFTER_SECONDS));
        }
        response
    }
}

/// Turns axum's own plain-text refusals of a path, a method or a query into a [`Problem`].
pub async fn convert_plain_errors(response: Response) -> Response {
    let status = response.status();
    let content_type = response.headers().get(CONTENT_TYPE);
    if !status.is_client_error() || content_type.is_some_and(|value| value == "application/json") {
        return response;
    }
    let body = to_bytes(response.into_body(), MAX_PLAIN_ERROR_BYTES)
        .await
        .unwrap_or_default();
    let cause = if body.is_empty() {
        status.to_string()
    } else {
        String::from_utf8_lossy(&body).into_owned()
    };
    Problem::new(status.as_u16(), cause, "/openapi.json describes the API").into_response()
}
