//! The handlers that steer one package of a run, or that start a run from a verified one.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use ropewalk_runs::{
    CancelPackageRequest, DerivedRun, RebaseRequest, ReviseRequest, RunService, SubmitResponse,
    TellRequest,
};

use crate::http::{CallerRunService, JsonBody, Problem};

/// Gives a text to a package's agent, now or with its next attempt.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/tell",
    params(("run" = String, Path)),
    request_body = TellRequest,
    responses(
        (status = 202, description = "The request is stored"),
        (status = "4XX", description = "Refused; 409 if the run is verified", body = Problem),
    ),
)]
pub async fn tell(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(request): JsonBody<TellRequest>,
) -> Result<StatusCode, Problem> {
    let run = service.find(Some(&prefix)).await?;
    service.tell(&run, request).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Stops one package. The others go on.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/cancel-package",
    params(("run" = String, Path)),
    request_body = CancelPackageRequest,
    responses(
        (status = 202, description = "The request is stored"),
        (status = "4XX", description = "Refused; 409 if it has passed", body = Problem),
    ),
)]
pub async fn cancel_package(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(request): JsonBody<CancelPackageRequest>,
) -> Result<StatusCode, Problem> {
    let run = service.find(Some(&prefix)).await?;
    service.cancel_package(&run, &request.package).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Queues a run that adds commits on top of a verified run's result.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/revise",
    params(("run" = String, Path)),
    request_body = ReviseRequest,
    responses(
        (status = 201, description = "The new run is queued", body = SubmitResponse),
        (status = "4XX", description = "Refused; 409 if it is not verified", body = Problem),
    ),
)]
pub async fn revise(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(request): JsonBody<ReviseRequest>,
) -> Result<(StatusCode, Json<SubmitResponse>), Problem> {
    let run = service.find(Some(&prefix)).await?;
    Ok(created(service.revise(&run, request).await?))
}

/// Queues a run that has a verified run's changes on another base.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/rebase",
    params(("run" = String, Path)),
    request_body = RebaseRequest,
    responses(
        (status = 201, description = "The new run is queued", body = SubmitResponse),
        (status = "4XX", description = "Refused; 409 if it is not verified", body = Problem),
    ),
)]
pub async fn rebase(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(request): JsonBody<RebaseRequest>,
) -> Result<(StatusCode, Json<SubmitResponse>), Problem> {
    let run = service.find(Some(&prefix)).await?;
    Ok(created(service.rebase(&run, request).await?))
}

fn created(DerivedRun { run, .. }: DerivedRun) -> (StatusCode, Json<SubmitResponse>) {
    (
        StatusCode::CREATED,
        Json(SubmitResponse { run, is_new: true }),
    )
}
