//! The handlers that read, pause and resume the queue as a whole.

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use ropewalk_runs::{PauseRequest, QueueStatus, RunService};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::{CallerRunService, JsonBody, Problem};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QueueQuery {
    /// How many runs to list, up to 1,000. The default is 100.
    limit: Option<u32>,
}

/// Says whether the queue is paused and how many daemons are running, and counts and lists the
/// caller's runs in the queue.
#[utoipa::path(get, path = "/v1/queue", params(QueueQuery), responses(
    (status = 200, description = "What `ropewalk queue --json` prints", body = Object),
    (status = "4XX", description = "Refused", body = Problem),
))]
pub async fn queue_status(
    CallerRunService(service): CallerRunService,
    Query(query): Query<QueueQuery>,
) -> Result<Json<QueueStatus>, Problem> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    Ok(Json(service.queue_status(limit).await?))
}

/// Stops every daemon from starting runs.
#[utoipa::path(post, path = "/v1/queue/pause", request_body = PauseRequest, responses(
    (status = 202, description = "The pause is stored"),
    (status = "4XX", description = "Refused; 403 for a tenant's token", body = Problem),
))]
pub async fn pause_queue(
    CallerRunService(service): CallerRunService,
    JsonBody(request): JsonBody<PauseRequest>,
) -> Result<StatusCode, Problem> {
    service.pause_queue(request).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Lets the daemons start runs again.
#[utoipa::path(post, path = "/v1/queue/resume", responses(
    (status = 202, description = "The queue is not paused any more"),
    (status = "4XX", description = "Refused; 403 for a tenant's token", body = Problem),
))]
pub async fn resume_queue(
    CallerRunService(service): CallerRunService,
) -> Result<StatusCode, Problem> {
    service.resume_queue().await?;
    Ok(StatusCode::ACCEPTED)
}
