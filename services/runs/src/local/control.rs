//! Cancels, resumes and approves runs by putting requests in their mailboxes.
//!
//! Only the process that drives a run writes its log, so that process has to record each request.
//! A service without a driver returns as soon as the request is stored. A service with a driver
//! goes on to make sure that some process takes the request.

use ropewalk_store::{PullRequestState, QueuedJob, RequeueOutcome};
use ropewalk_topology::{Event, LimitsChange, Run, Verdict};

use super::LocalRunService;
use super::driver::{RequestRunner, WaitUntil};
use crate::approval::PreparedApproval;
use crate::error::ServiceError;
use crate::policy;
use crate::requests::ResumeRequest;
use crate::service::RequestOutcome;
use crate::stored_run::{StoredRun, pending_requests};

impl LocalRunService {
    pub(super) async fn cancel_stored(
        &self,
        stored: &StoredRun,
    ) -> Result<RequestOutcome, ServiceError> {
        if !self.needs_cancelling(stored).await? {
            return Ok(RequestOutcome::Stopped);
        }
        self.post(stored, &[Event::RunCancelled]).await?;
        let outcome = match self.runner(stored) {
            None => RequestOutcome::Pending,
            Some(runner) if stored.entry.job.is_some() => {
                runner.wait_for_daemon(WaitUntil::Cancelled).await?
            }
            Some(runner) => runner.finish_cancellation().await?,
        };
        Ok(outcome)
    }

    /// Posts requests that let a run continue, and makes sure that some process drives the run.
    pub(super) async fn post_and_continue(
        &self,
        stored: &StoredRun,
        events: &[Event],
    ) -> Result<RequestOutcome, ServiceError> {
        Ok(match self.runner(stored) {
            None => {
                self.post(stored, events).await?;
                RequestOutcome::Pending
            }
            Some(runner) if stored.entry.job.is_some() => {
                self.post(stored, events).await?;
                runner.wait_for_daemon(WaitUntil::Recorded).await?
            }
            Some(runner) => {
                // The repository is opened first, so that a run that cannot continue is left with
                // no request in its mailbox.
                let repository = stored.repository()?;
                self.post(stored, events).await?;
                runner.drive_unless_recorded(repository).await?
            }
        })
    }

    pub(super) async fn approve_stored(
        &self,
        stored: &StoredRun,
        approval: &PreparedApproval,
    ) -> Result<RequestOutcome, ServiceError> {
        if approval.accepts_risk() && !self.caller.is_operator() {
            let what = "approve a result that exceeds its risk class";
            return Err(ServiceError::OperatorOnly(what));
        }
        approval.check_applies_to(&stored.run)?;
        let outcome = self.post_and_continue(stored, &approval.events()).await?;
        // The other process drops a request that has stopped making sense.
        if outcome == RequestOutcome::Recorded {
            let (log, _) = self.store.log(stored.run.id()).await?;
            if !approval.is_recorded_in(&log) {
                return Err(ServiceError::TooLate);
            }
        }
        Ok(outcome)
    }

    pub(super) async fn resume_stored(
        &self,
        stored: &StoredRun,
        request: ResumeRequest,
    ) -> Result<RequestOutcome, ServiceError> {
        let StoredRun { run, entry, .. } = stored;
        let change = request.limits_change(run)?;
        let mut requests = Vec::from_iter(run.recheck_request());
        requests.extend(request.drop_request(run)?);
        let has_work_left = change.is_some()
            || !requests.is_empty()
            || run.is_resumable()
            || entry.queue_state.is_some();
        if !has_work_left {
            return Ok(RequestOutcome::Stopped);
        }
        match self.runner(stored) {
            None => self.post_with_limits(stored, &requests, change).await?,
            Some(runner) if entry.job.is_some() => {
                self.post_with_limits(stored, &requests, change).await?;
                runner.wait_for_daemon(WaitUntil::Recorded).await?;
            }
            Some(runner) => {
                // The run is claimed first, so that its limits stay as they are if another process
                // is driving it.
                let assignment = runner.claim_for_resuming().await?;
                self.post_with_limits(stored, &requests, change).await?;
                return Ok(runner.resume(assignment).await?);
            }
        }
        Ok(RequestOutcome::Pending)
    }

    pub(super) fn runner<'a>(&'a self, stored: &'a StoredRun) -> Option<RequestRunner<'a>> {
        Some(RequestRunner {
            driver: self.driver.as_ref()?,
            store: &self.store,
            stored,
        })
    }

    /// Returns false if the run is cancelled already, and fails if it has finished in another way.
    async fn needs_cancelling(&self, stored: &StoredRun) -> Result<bool, ServiceError> {
        let StoredRun { run, entry, .. } = stored;
        let delivery = self.store.pull_request_state(run.id()).await?;
        if matches!(delivery, Some(PullRequestState::Cancelled { .. })) {
            return Ok(false);
        }
        let is_queued = entry.queue_state.is_some();
        // A request that is waiting for a daemon is about to reopen the run, whatever its verdict.
        if is_queued && run.is_amendable() && !self.store.requests(run.id()).await?.is_empty() {
            return Ok(true);
        }
        let awaits_delivery = is_queued
            && entry
                .job
                .as_ref()
                .is_some_and(|job| job.destination().is_some())
            && !matches!(delivery, Some(PullRequestState::Opened { .. }));
        match run.verdict() {
            None => Ok(true),
            Some(Verdict::Verified) if awaits_delivery => Ok(true),
            Some(Verdict::Cancelled) => Ok(false),
            Some(verdict) => Err(ServiceError::AlreadyFinished(verdict)),
        }
    }

    pub(super) async fn post(
        &self,
        stored: &StoredRun,
        requests: &[Event],
    ) -> Result<(), ServiceError> {
        self.post_with_limits(stored, requests, None).await
    }

    /// Stores requests and new limits for the process that drives the run. A submitted run also
    /// goes back into the queue.
    async fn post_with_limits(
        &self,
        stored: &StoredRun,
        requests: &[Event],
        change: Option<LimitsChange>,
    ) -> Result<(), ServiceError> {
        let run = &stored.run;
        if let Some(job) = &stored.entry.job {
            return self.requeue(run, job, requests, change).await;
        }
        // No daemon reads the mailbox of a run that was not submitted.
        if self.driver.is_none() && !self.store.is_claimed(run.id()) {
            return Err(ServiceError::NotDriven);
        }
        for request in requests {
            self.store.post_request(run.id(), request).await?;
        }
        if let Some(change) = change {
            self.store.post_limits_change(run, change).await?;
        }
        Ok(())
    }

    async fn requeue(
        &self,
        run: &Run,
        job: &QueuedJob,
        requests: &[Event],
        change: Option<LimitsChange>,
    ) -> Result<(), ServiceError> {
        let policy = policy::current(&self.store).await?;
        if requests
            .iter()
            .any(|request| matches!(request, Event::HostsGranted { .. }))
        {
            let plan = run.plan_after(requests);
            self.enforce(policy.check_run(job, &plan, run.limits()))
                .await?;
        }
        if let Some(change) = change {
            // The change applies on top of any earlier changes that are still in the mailbox.
            let pending = pending_requests(&self.store, run.id()).await?;
            let amendment = change.applied_to(run.limits_after(&pending));
            let limits = run.limits_after(&[amendment]);
            self.enforce(policy.check_run(job, run.plan(), limits))
                .await?;
        }
        match self
            .store
            .requeue_with_limits(run, job, requests, change, &policy)
            .await?
        {
            RequeueOutcome::Stored => Ok(()),
            RequeueOutcome::OverDailyCap => Err(ServiceError::OverDailyCap),
        }
    }
}
