//! Passes the page's approvals, messages and cancellations to the run service.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use ropewalk_actors::Error;
use ropewalk_runs::{
    ApproveRequest, CancelPackageRequest, LocalRunService, RequestOutcome, ResumeRequest,
    RunDriver, RunService, ServiceError, TellRequest,
};
use ropewalk_store::now_ms;
use ropewalk_topology::{Digest, Host, Run, RunId};
use serde::Deserialize;
use tokio_util::task::TaskTracker;

use super::server::Server;
use crate::http::{CallerRunService, JsonBody, Problem};

/// How long the response waits to learn whether an action failed. The page learns of a later
/// failure from the run's overview.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The body that the page sends when the user approves a request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApprovalBody {
    package: String,
    /// The digest of the request that the user saw.
    digest: Digest,
    answer: Option<String>,
    #[serde(default)]
    no_writes: bool,
}

/// The body that the page sends when the user grants the hosts that it has listed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostsBody {
    hosts: Vec<Host>,
}

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/ui/runs/{run}/approve", post(approve))
        .route("/ui/runs/{run}/approve-hosts", post(approve_hosts))
        .route("/ui/runs/{run}/cancel", post(cancel))
        .route("/ui/runs/{run}/cancel-package", post(cancel_package))
        .route("/ui/runs/{run}/resume", post(resume))
        .route("/ui/runs/{run}/tell", post(tell))
}

/// Approves a request, unless another change or question has replaced the one that the user saw.
async fn approve(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    JsonBody(body): JsonBody<ApprovalBody>,
) -> Result<StatusCode, Problem> {
    let request = ApproveRequest {
        package: Some(body.package.clone()),
        answer: body.answer,
        no_writes: body.no_writes,
        reviewed: [(body.package, body.digest)].into(),
        ..ApproveRequest::default()
    };
    server.actions.approve(service, &run, request).await
}

async fn approve_hosts(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    JsonBody(body): JsonBody<HostsBody>,
) -> Result<StatusCode, Problem> {
    // The service takes a request that names nothing as an approval of whatever is waiting.
    if body.hosts.is_empty() {
        let cause = "the request names no host";
        return Err(Problem::new(422, cause, "load the page again"));
    }
    let request = ApproveRequest {
        hosts: body.hosts,
        ..ApproveRequest::default()
    };
    server.actions.approve(service, &run, request).await
}

async fn cancel(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
) -> Result<StatusCode, Problem> {
    let action = |service: LocalRunService, run: RunId| async move { service.cancel(&run).await };
    server.actions.perform(service, &run, action).await
}

async fn cancel_package(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    JsonBody(request): JsonBody<CancelPackageRequest>,
) -> Result<StatusCode, Problem> {
    let action = |service: LocalRunService, run: RunId| async move {
        service.cancel_package(&run, &request.package).await
    };
    server.actions.perform(service, &run, action).await
}

async fn resume(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
) -> Result<StatusCode, Problem> {
    let action = |service: LocalRunService, run: RunId| async move {
        service.resume(&run, ResumeRequest::default()).await
    };
    server.actions.perform(service, &run, action).await
}

async fn tell(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    JsonBody(request): JsonBody<TellRequest>,
) -> Result<StatusCode, Problem> {
    let action =
        |service: LocalRunService, run: RunId| async move { service.tell(&run, request).await };
    server.actions.perform(service, &run, action).await
}

/// Carries out the page's actions. The operator's actions work as they do on the command line, so
/// this process drives the run if no other process does. Another tenant's actions wait for a
/// daemon.
#[derive(Clone)]
pub struct PageActions {
    driver: Arc<dyn RunDriver>,
    on_error: fn(&Error),
    tasks: TaskTracker,
    /// For each run, why the operator's last action failed, if it did.
    failures: Arc<Mutex<HashMap<RunId, ActionFailure>>>,
}

struct ActionFailure {
    message: String,
    at_ms: u64,
}

impl PageActions {
    /// `on_error` shows the failure of an operator's action on the terminal.
    pub fn new(driver: Arc<dyn RunDriver>, on_error: fn(&Error)) -> Self {
        Self {
            driver,
            on_error,
            tasks: TaskTracker::new(),
            failures: Arc::default(),
        }
    }

    /// Waits until every run that this process is driving has stopped.
    pub(super) async fn wait_for_runs(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Says why the caller's last action on the run failed, unless the run has gone on since.
    pub(super) fn last_failure(&self, service: &LocalRunService, run: &Run) -> Option<String> {
        let failures = self.failures();
        let failure = failures.get(run.id())?;
        let is_current = run.last_at_ms() <= Some(failure.at_ms);
        (is_current && service.caller().is_operator()).then(|| failure.message.clone())
    }

    async fn approve(
        &self,
        service: LocalRunService,
        prefix: &str,
        request: ApproveRequest,
    ) -> Result<StatusCode, Problem> {
        let approval = LocalRunService::prepare_approval(service.load(prefix).await?, request)?;
        let action = |service: LocalRunService, _| async move { service.approve(approval).await };
        self.perform(service, prefix, action).await
    }

    /// Carries out an action on the run whose id starts with `prefix`. The operator's action gets a
    /// task of its own, because it may drive a whole run.
    async fn perform<F>(
        &self,
        service: LocalRunService,
        prefix: &str,
        action: impl FnOnce(LocalRunService, RunId) -> F,
    ) -> Result<StatusCode, Problem>
    where
        F: Future<Output = Result<RequestOutcome, ServiceError>> + Send + 'static,
    {
        let run = service.find(Some(prefix)).await?;
        if !service.caller().is_operator() {
            action(service, run).await?;
            return Ok(StatusCode::NO_CONTENT);
        }
        self.failures().remove(&run);
        let action = action(service.with_driver(self.driver.clone()), run.clone());
        let actions = self.clone();
        let task = self.tasks.spawn(async move {
            action
                .await
                .map_err(|error| actions.keep_failure(run, error))
        });
        if let Ok(joined) = tokio::time::timeout(RESPONSE_TIMEOUT, task).await {
            joined.map_err(Error::from)??;
        }
        Ok(StatusCode::NO_CONTENT)
    }

    /// The button that started an action may be gone by the time that the action fails, so the
    /// failure is kept for the run's overview.
    fn keep_failure(&self, run: RunId, error: ServiceError) -> Problem {
        if let ServiceError::Other(error) = &error {
            (self.on_error)(error);
        }
        let problem = Problem::from(error);
        let message = problem.message();
        let at_ms = now_ms();
        self.failures()
            .insert(run, ActionFailure { message, at_ms });
        problem
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<RunId, ActionFailure>> {
        self.failures.lock().expect("using the map cannot panic")
    }
}
