//! Starts a run from a plan or a goal, in a checkout on this machine.

use ropewalk_actors::{Assignment, StartMode};
use ropewalk_topology::RunId;

use super::LocalRunService;
use super::driver::claim_run;
use super::submit::Purpose;
use crate::error::ServiceError;
use crate::requests::{StartRequest, SubmitOptions, SubmitRequest};
use crate::service::{DerivedRun, RequestOutcome};

impl LocalRunService {
    /// Validates a plan or a goal and has the service's driver start it, as `ropewalk run` does. A
    /// service without a driver queues the run for a daemon, which does not stop after a draft.
    pub async fn start(&self, request: StartRequest) -> Result<DerivedRun, ServiceError> {
        let StartRequest {
            checkout,
            input,
            stops_after_draft,
        } = request;
        let request = SubmitRequest {
            repository: checkout.root().to_string_lossy().into_owned(),
            checkout: Some(checkout),
            input,
            options: SubmitOptions::default(),
        };
        let Some(driver) = &self.driver else {
            let run = self.validate_and_enqueue(request).await?.run;
            let outcome = RequestOutcome::Pending;
            return Ok(DerivedRun { run, outcome });
        };
        let opened = self.open_repository(&request)?;
        let validated = self.validate(&opened, &request, Purpose::NewRun).await?;
        let start = if stops_after_draft && validated.plan.packages.is_empty() {
            StartMode::Draft(validated)
        } else {
            StartMode::New(validated)
        };
        let run = RunId::random();
        let claim = claim_run(&self.store, &run).await?;
        let assignment = Assignment::new(claim, start, opened.repository);
        let outcome = driver.drive(&self.store, assignment).await?;
        Ok(DerivedRun { run, outcome })
    }
}
