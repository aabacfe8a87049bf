//! Passes the page's approvals, messages and cancellations to the run service.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_runs::{
    ApproveRequest, LocalRunService, RequestOutcome, ResumeRequest, RunDriver, RunService,
    ServiceError, TellRequest,
};
use ropewalk_store::now_ms;
use ropewalk_topology::{Digest, Run, RunId};
use serde::Deserialize;
use tokio_util::task::TaskTracker;

use crate::http::Problem;

/// How long the response waits to learn whether an action failed. The page learns of a later
/// failure from the run's overview.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The body that the page sends when the user approves a request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovalBody {
    package: String,
    /// The digest of the request that the user saw.
    digest: Digest,
    answer: Option<String>,
    #[serde(default)]
    no_writes: bool,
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

    /// Approves a request, unless another change or question has replaced the one that the user saw.
    pub(super) async fn approve(
        &self,
        service: LocalRunService,
        prefix: &str,
        body: ApprovalBody,
    ) -> Result<(), Problem> {
        let stored = service.load(prefix).await?;
        let run = stored.run.id().clone();
        let request = ApproveRequest {
            package: Some(body.package.clone()),
            answer: body.answer,
            no_writes: body.no_writes,
            reviewed: [(body.package, body.digest)].into(),
            ..ApproveRequest::default()
        };
        let approval = LocalRunService::prepare_approval(stored, request)?;
        self.perform(service, run, |service, _| async move {
            service.approve(approval).await
        })
        .await
    }

    pub(super) async fn cancel(
        &self,
        service: LocalRunService,
        prefix: &str,
    ) -> Result<(), Problem> {
        let run = service.find(Some(prefix)).await?;
        self.perform(service, run, |service, run| async move {
            service.cancel(&run).await
        })
        .await
    }

    pub(super) async fn cancel_package(
        &self,
        service: LocalRunService,
        prefix: &str,
        package: String,
    ) -> Result<(), Problem> {
        let run = service.find(Some(prefix)).await?;
        self.perform(service, run, |service, run| async move {
            service.cancel_package(&run, &package).await
        })
        .await
    }

    pub(super) async fn tell(
        &self,
        service: LocalRunService,
        prefix: &str,
        request: TellRequest,
    ) -> Result<(), Problem> {
        let run = service.find(Some(prefix)).await?;
        self.perform(service, run, |service, run| async move {
            service.tell(&run, request).await
        })
        .await
    }

    pub(super) async fn resume(
        &self,
        service: LocalRunService,
        prefix: &str,
    ) -> Result<(), Problem> {
        let run = service.find(Some(prefix)).await?;
        self.perform(service, run, |service, run| async move {
            service.resume(&run, ResumeRequest::default()).await
        })
        .await
    }

    /// Runs the operator's action in a task of its own, because it may drive a whole run.
    async fn perform<F>(
        &self,
        service: LocalRunService,
        run: RunId,
        action: impl FnOnce(LocalRunService, RunId) -> F,
    ) -> Result<(), Problem>
    where
        F: Future<Output = Result<RequestOutcome, ServiceError>> + Send + 'static,
    {
        if !service.caller().is_operator() {
            action(service, run).await?;
            return Ok(());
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
        Ok(())
    }

    /// The button that started an action may be gone by the time that the action fails, so the
    /// failure is kept for the run's overview.
    fn keep_failure(&self, run: RunId, error: ServiceError) -> Problem {
        if let ServiceError::Other(error) = &error {
            (self.on_error)(error);
        }
        let problem = Problem::from(error);
        let message = match &problem.hint {
            Some(hint) => format!("{}; {hint}", problem.error),
            None => problem.error.clone(),
        };
        let at_ms = now_ms();
        self.failures()
            .insert(run, ActionFailure { message, at_ms });
        problem
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<RunId, ActionFailure>> {
        self.failures.lock().expect("using the map cannot panic")
    }
}
