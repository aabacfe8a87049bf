//! Has a planner draft a plan for the user's goal, and starts the plan once the user has seen it.
//!
//! The page sends nothing but the goal. Agents, limits and grants come from the checkout's own
//! settings, exactly as they do for `ropewalk plan`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use ropewalk_actors::{Error, RunInput};
use ropewalk_git::Repository;
use ropewalk_runs::environment::current_repository;
use ropewalk_runs::{LocalRunService, ResumeRequest, RunService, StartRequest, pending_requests};
use ropewalk_topology::RunId;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::document::EscapedJson;
use super::server::Server;
use crate::http::{CallerRunService, JsonBody, Problem};

const MAX_GOAL_BYTES: usize = 100_000;

/// The checkout that the page starts runs in.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Checkout {
    path: String,
    has_uncommitted_edits: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftBody {
    goal: String,
}

/// The run whose planner has started to draft.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NewDraft {
    run: RunId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartBody {
    /// The number of events in the log that the page showed. A log only grows, so the same number
    /// means the same plan, base and limits.
    events: usize,
}

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/ui/checkout", get(get_checkout))
        .route("/ui/drafts", post(create_draft))
        .route("/ui/runs/{run}/plan-warnings", get(get_plan_warnings))
        .route("/ui/runs/{run}/start", post(start_draft))
}

async fn get_checkout(CallerRunService(service): CallerRunService) -> Result<EscapedJson, Problem> {
    require_operator(&service)?;
    let checkout = open_checkout()?;
    let has_uncommitted_edits = block_in_place(|| checkout.has_uncommitted_edits());
    Ok(EscapedJson::new(&Checkout {
        path: checkout.root().display().to_string(),
        has_uncommitted_edits: has_uncommitted_edits.map_err(Error::from)?,
    }))
}

/// Responds once the planner has started. The run stops by itself when its plan is drafted.
async fn create_draft(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    JsonBody(body): JsonBody<DraftBody>,
) -> Result<EscapedJson, Problem> {
    require_operator(&service)?;
    if body.goal.len() > MAX_GOAL_BYTES {
        let cause = format!("the goal is longer than {MAX_GOAL_BYTES} bytes");
        let hint = "commit the details as a file, and name that file in the goal";
        return Err(Problem::new(422, cause, hint));
    }
    let request = StartRequest {
        checkout: open_checkout()?,
        input: RunInput::Goal(body.goal.trim().replace("\r\n", "\n")),
        stops_after_draft: true,
    };
    let run = server.in_background(service).start(request).await?.run;
    Ok(EscapedJson::new(&NewDraft { run }))
}

/// Lists what `ropewalk check` would warn about in the run's plan.
async fn get_plan_warnings(
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
) -> Result<EscapedJson, Problem> {
    let run = service.load(&run).await?.run;
    let mut warnings = run.plan().warnings();
    if run.plan().checks.is_empty() {
        warnings.push("the plan has no check, so its run can only be inconclusive".to_owned());
    }
    Ok(EscapedJson::new(&warnings))
}

/// Starts a drafted run, unless anything has happened to the run since the page showed it.
async fn start_draft(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    JsonBody(body): JsonBody<StartBody>,
) -> Result<StatusCode, Problem> {
    require_operator(&service)?;
    let stored = service.load(&run).await?;
    let run = stored.run.id();
    if !stored.run.is_only_drafted() || stored.records.len() != body.events {
        let cause = "the run has changed since the page showed its plan";
        return Err(Problem::new(409, cause, "look at the run again"));
    }
    if !pending_requests(service.store(), run).await?.is_empty() {
        let cause = "the run has a stored request that the page has not shown";
        let hint = format!(
            "`ropewalk resume {}` starts it with that request",
            run.short()
        );
        return Err(Problem::new(409, cause, &hint));
    }
    let service = server.in_background(service);
    service.resume(run, ResumeRequest::default()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// These runs bypass the queue and its policy, and use the credentials of `ropewalk ui`.
fn require_operator(service: &LocalRunService) -> Result<(), Problem> {
    if service.caller().is_operator() {
        return Ok(());
    }
    Err(Problem::new(
        403,
        "only the operator can start a run from this page",
        "`ropewalk submit` queues a run",
    ))
}

fn open_checkout() -> Result<Repository, Error> {
    current_repository().map_err(|error| {
        error.with_hint("start `ropewalk ui` in the repository that the run is to change")
    })
}
