//! Lists what a run is asking its user, and passes the page's approvals and cancellations to the
//! run service.

use std::sync::Arc;
use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_render::escape_line;
use ropewalk_runs::{
    ApproveRequest, LocalRunService, RequestOutcome, RunDriver, RunService, ServiceError,
};
use ropewalk_topology::{PackageId, RepoPath, Run};
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use super::document::EscapedJson;
use crate::http::Problem;

/// How long the page waits to learn whether an action failed. A later failure is shown only on the
/// terminal.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Listing a request means examining every other package, so the page gets only this many. The rest
/// appear as these are answered.
const MAX_REQUESTS: usize = 10;

/// A package that has asked a question, or whose change needs the user's approval.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Request {
    package: PackageId,
    question: Option<String>,
    /// The paths that an approval grants.
    paths: Vec<RepoPath>,
    /// The conflict markers that an approval accepts, as `path:line`.
    #[serde(default)]
    markers: Vec<String>,
    /// The other packages that may write the same paths.
    owners: Vec<PackageId>,
    /// Why the paths that a question asks for cannot be granted.
    refusal: Option<String>,
}

/// The body that the page sends when the user approves a request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovalBody {
    /// The request as the user saw it, so that nothing unseen can be approved.
    request: Request,
    answer: Option<String>,
    #[serde(default)]
    no_writes: bool,
}

/// Lists the requests that the user can answer.
pub fn pending_approvals(run: &Run) -> Vec<Request> {
    let packages = run.plan().packages.keys();
    let with_question = packages.filter(|id| run.question(id).is_some()).cloned();
    run.awaiting_approval()
        .into_iter()
        .chain(with_question)
        .filter_map(|package| request_of(run, package))
        .take(MAX_REQUESTS)
        .collect()
}

fn request_of(run: &Run, package: PackageId) -> Option<Request> {
    let markers = run.markers_awaiting_approval(&package);
    let mut request = Request {
        question: run.question(&package).map(|question| question.text.clone()),
        paths: Vec::new(),
        markers: markers.iter().map(ToString::to_string).collect(),
        owners: Vec::new(),
        refusal: None,
        package: package.clone(),
    };
    match run.approval_requests(Some(package), None, true) {
        Ok(mut approvals) => {
            let (approval, _) = approvals.pop()?;
            request.paths = approval.paths;
            request.owners = approval.owners;
        }
        // A question can still be answered without granting its paths.
        Err(refusal) if request.question.is_some() && run.is_amendable() => {
            request.refusal = Some(refusal.to_string());
        }
        Err(_) => return None,
    }
    Some(request)
}

/// Carries out the page's actions. The operator's actions work as they do on the command line, so
/// this process drives the run if no other process does. Another tenant's actions wait for a
/// daemon.
#[derive(Clone)]
pub struct PageActions {
    driver: Arc<dyn RunDriver>,
    on_error: fn(&Error),
    tasks: TaskTracker,
}

impl PageActions {
    /// `on_error` shows the failure of an operator's action on the terminal.
    pub fn new(driver: Arc<dyn RunDriver>, on_error: fn(&Error)) -> Self {
        Self {
            driver,
            on_error,
            tasks: TaskTracker::new(),
        }
    }

    /// Waits until every run that this process is driving has stopped.
    pub(super) async fn wait_for_runs(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Approves a request, unless the run has changed what it asks since the user saw it.
    pub(super) async fn approve(
        &self,
        service: LocalRunService,
        prefix: &str,
        body: ApprovalBody,
    ) -> Result<(), Problem> {
        let conflict = |cause: &str| Problem::new(409, cause, "look at the run again");
        let stored = service.load(prefix).await?;
        // The page has the request with its control characters escaped, so both sides are compared
        // in that form.
        let seen = EscapedJson::new(&body.request);
        if !pending_approvals(&stored.run)
            .iter()
            .any(|request| EscapedJson::new(request) == seen)
        {
            return Err(conflict("the run has moved on since it asked that"));
        }
        let request = ApproveRequest {
            package: Some(body.request.package.to_string()),
            answer: body.answer,
            no_writes: body.no_writes,
            hosts: Vec::new(),
        };
        let approval = match LocalRunService::prepare_approval(stored, request) {
            Err(ServiceError::CannotApprove(cause)) => return Err(conflict(&escape_line(cause))),
            other => other?,
        };
        self.perform(
            service,
            |service| async move { service.approve(approval).await },
        )
        .await
    }

    pub(super) async fn cancel(
        &self,
        service: LocalRunService,
        prefix: &str,
    ) -> Result<(), Problem> {
        let run = service.find(Some(prefix)).await?;
        self.perform(service, |service| async move { service.cancel(&run).await })
            .await
    }

    /// Runs the operator's action in a task of its own, because it may drive a whole run.
    async fn perform<F>(
        &self,
        service: LocalRunService,
        action: impl FnOnce(LocalRunService) -> F,
    ) -> Result<(), Problem>
    where
        F: Future<Output = Result<RequestOutcome, ServiceError>> + Send + 'static,
    {
        if !service.caller().is_operator() {
            action(service).await?;
            return Ok(());
        }
        let action = action(service.with_driver(self.driver.clone()));
        let on_error = self.on_error;
        let task = self.tasks.spawn(async move {
            let outcome = action.await;
            if let Err(ServiceError::Other(error)) = &outcome {
                on_error(error);
            }
            outcome
        });
        if let Ok(joined) = tokio::time::timeout(RESPONSE_TIMEOUT, task).await {
            let outcome = joined.map_err(Error::from)?;
            outcome?;
        }
        Ok(())
    }
}
