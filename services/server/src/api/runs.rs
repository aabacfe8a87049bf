//! The handlers under `/v1/runs`, each of which translates a request into a call of the run
//! service.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use ropewalk_actors::{Error, RunInput};
use ropewalk_render::{HiddenOutput, RunView, report_text};
use ropewalk_runs::{
    ApproveRequest, ListResponse, LocalRunService, PullRequestOptions, ResumeRequest, RunService,
    SubmitBody, SubmitOptions, SubmitRequest, SubmitResponse,
};
use ropewalk_topology::{SettingsFile, SettingsOrigin};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::{CallerRunService, JsonBody, Problem};

const DEFAULT_PAGE_RUNS: u32 = 50;
const MAX_PAGE_RUNS: u32 = 1000;

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The last run of the page before.
    after: Option<String>,
    /// Default: 50. No page has more than 1,000.
    limit: Option<u32>,
}

/// Validates a plan or a goal, and stores it in the queue.
#[utoipa::path(post, path = "/v1/runs", request_body = SubmitBody, responses(
    (status = 201, description = "The run is stored", body = SubmitResponse),
    (status = 200, description = "The key had made this run before", body = SubmitResponse),
    (status = 403, description = "The policy does not allow it", body = Problem),
    (status = 409, description = "The key was used for something else", body = Problem),
    (status = 429, description = "The queue is full", body = Problem),
    (status = "4XX", description = "The request or the plan was refused", body = Problem),
))]
pub async fn submit(
    CallerRunService(service): CallerRunService,
    JsonBody(body): JsonBody<SubmitBody>,
) -> Result<(StatusCode, Json<SubmitResponse>), Problem> {
    let response = service.submit(to_submit_request(body)?).await?;
    let status = if response.is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    Ok((status, Json(response)))
}

fn to_submit_request(body: SubmitBody) -> Result<SubmitRequest, Problem> {
    let input = match (body.plan, body.goal) {
        (Some(plan), None) => {
            let origin = if body.untrusted_plan {
                SettingsOrigin::Repository
            } else {
                SettingsOrigin::User
            };
            let file = SettingsFile::new("<plan>", plan.as_bytes(), origin).map_err(Error::from)?;
            RunInput::Plan(file)
        }
        (None, Some(goal)) => RunInput::Goal(goal),
        _ => {
            let cause = "the body needs either `plan` or `goal`";
            return Err(Problem::new(400, cause, "give one of the two"));
        }
    };
    Ok(SubmitRequest {
        repository: body.repository,
        checkout: None,
        input,
        options: SubmitOptions {
            key: body.key,
            priority: body.priority,
            pull_request: body.pull_request,
            into: body.into,
            trust: body.trust,
            issue: None,
        },
    })
}

/// Lists the caller's runs, newest first.
#[utoipa::path(get, path = "/v1/runs", params(PageQuery), responses(
    (status = 200, description = "One page", body = ListResponse),
    (status = "4XX", description = "Refused", body = Problem),
))]
pub async fn list(
    CallerRunService(service): CallerRunService,
    Query(page): Query<PageQuery>,
) -> Result<Json<ListResponse>, Problem> {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE_RUNS).min(MAX_PAGE_RUNS);
    let runs = service.list_page(page.after.as_deref(), limit).await?;
    Ok(Json(ListResponse { runs }))
}

/// Gives a run's report, as `ropewalk show` prints it.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}",
    params(("run" = String, Path, description = "A run's id or the start of it")),
    responses(
        (
            status = 200,
            description = "The report. A submitted run's also has `job`, `queue` and \
                           `pull_request`",
            content(
                (ref("#/components/schemas/Report") = "application/json"),
                (String = "text/plain"),
            ),
        ),
        (status = "4XX", description = "Refused", body = Problem),
    ),
)]
pub async fn show(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let run = service.load(&prefix).await?.run;
    let view = RunView::load(service.store(), &run).await?;
    if headers
        .get(ACCEPT)
        .is_some_and(|value| value == "text/plain")
    {
        let text = report_text(service.store(), &run, &view, HiddenOutput::Show).await?;
        return Ok(text.into_response());
    }
    Ok(Json(view).into_response())
}

/// Stops a run for good, keeping the work that has passed.
#[utoipa::path(post, path = "/v1/runs/{run}/cancel", params(("run" = String, Path)), responses(
    (status = 202, description = "The request is stored"),
    (status = "4XX", description = "Refused; 409 if the run has finished", body = Problem),
))]
pub async fn cancel(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
) -> Result<StatusCode, Problem> {
    let run = service.find(Some(&prefix)).await?;
    service.cancel(&run).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Lets a package keep what it wrote outside its allowlist, and queues the run again.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/approve",
    params(("run" = String, Path)),
    request_body = ApproveRequest,
    responses(
        (status = 202, description = "The request is stored"),
        (status = "4XX", description = "Refused; 409 if nothing can be approved", body = Problem),
    ),
)]
pub async fn approve(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(request): JsonBody<ApproveRequest>,
) -> Result<StatusCode, Problem> {
    let stored = service.load(&prefix).await?;
    let approval = LocalRunService::prepare_approval(stored, request)?;
    service.approve(approval).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Queues a run again that was set aside or halted, or that ran out of money or attempts.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/resume",
    params(("run" = String, Path)),
    request_body = ResumeRequest,
    responses(
        (status = 202, description = "The request is stored"),
        (
            status = "4XX",
            description = "Refused; 403 if the policy does not allow the limits",
            body = Problem,
        ),
    ),
)]
pub async fn resume(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(request): JsonBody<ResumeRequest>,
) -> Result<StatusCode, Problem> {
    let run = service.find(Some(&prefix)).await?;
    service.resume(&run, request).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Has a daemon push a verified run's branch, and open or update its pull request.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/pull-request",
    params(("run" = String, Path)),
    request_body = PullRequestOptions,
    responses(
        (status = 202, description = "The request is stored"),
        (
            status = "4XX",
            description = "Refused; 403 if the policy does not allow pull requests",
            body = Problem,
        ),
    ),
)]
pub async fn pull_request(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
    JsonBody(options): JsonBody<PullRequestOptions>,
) -> Result<StatusCode, Problem> {
    let run = service.find(Some(&prefix)).await?;
    service.open_pull_request(&run, options).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Gives a run's patches and evidence, as `ropewalk export` writes them.
#[utoipa::path(get, path = "/v1/runs/{run}/export", params(("run" = String, Path)), responses(
    (status = 200, description = "A tar archive", content_type = "application/x-tar"),
    (status = "4XX", description = "Refused", body = Problem),
))]
pub async fn export(
    CallerRunService(service): CallerRunService,
    Path(prefix): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let run = service.find(Some(&prefix)).await?;
    let files = service.export(&run).await?;
    let archive = ropewalk_runs::export::to_tar(&files).map_err(|error| {
        Error::fault(&error, "export it on the daemon's machine").with_source(error)
    })?;
    Ok(([(CONTENT_TYPE, "application/x-tar")], archive))
}
