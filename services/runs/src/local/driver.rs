//! Makes sure that a stored request is carried out: by the process that is driving the run, or else
//! by this process or a new one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ropewalk_actors::{Assignment, Error, StartMode, record_requests};
use ropewalk_git::Repository;
use ropewalk_store::{NotificationTopic, QueueState, ReleaseReason, RunClaim, Store};
use ropewalk_topology::{Event, Run, RunId};
use serde::{Deserialize, Serialize};

use super::background::{BackgroundProcess, Work};
use crate::policy;
use crate::report::require_not_set_aside;
use crate::service::RequestOutcome;
use crate::stored_run::StoredRun;

/// The store sends no notification when a process exits or a lease expires, so a waiting command
/// also checks this often.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The time that a process gets to release its claim after it has recorded a verdict.
const CLAIM_RELEASE_DELAY: Duration = Duration::from_millis(30);
/// How long daemons have to take a submitted run before a waiting command takes it.
const DAEMON_HEAD_START: Duration = Duration::from_secs(2);
/// How long a process may go without renewing its lease before others take over its queued run.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(15);

/// Drives runs in this process. The program implements this trait, because it owns the sandbox, the
/// signal handlers and the terminal that shows progress.
#[async_trait]
pub trait RunDriver: Send + Sync {
    /// Drives a run that is not in the queue until it has a verdict or is interrupted.
    async fn drive(&self, store: &Store, assignment: Assignment) -> Result<Run, Error>;

    /// Drives and delivers a run that was leased from the queue, as a daemon would, and then
    /// releases the lease.
    async fn drive_leased(&self, store: &Store, claim: RunClaim) -> Result<ReleaseReason, Error>;

    /// Ends a cancelled run whose repository cannot be opened because of `cause`.
    async fn cancel_without_repository(
        &self,
        store: &Store,
        claim: RunClaim,
        cause: &Error,
    ) -> Result<Run, Error>;
}

/// Where a service drives the runs that no other process is driving.
#[derive(Clone)]
pub enum Driver {
    /// A request returns when the run has stopped, and the run ends with this process.
    ThisProcess(Arc<dyn RunDriver>),
    /// A request returns when the run has started, and the run outlives this process.
    Background(BackgroundProcess),
}

impl Driver {
    /// Drives or starts a run that is not in the queue.
    pub(super) async fn drive(
        &self,
        store: &Store,
        assignment: Assignment,
    ) -> Result<RequestOutcome, Error> {
        match self {
            Self::ThisProcess(driver) => {
                driver.drive(store, assignment).await?;
                Ok(RequestOutcome::Stopped)
            }
            Self::Background(process) => process.drive(assignment).await,
        }
    }
}

/// Claims the right to drive a run, and fails if another process has that right.
pub async fn claim_run(store: &Store, run: &RunId) -> Result<RunClaim, Error> {
    store.claim(run).await?.ok_or_else(|| {
        Error::refused(
            format!("another process is driving run {}", run.short()),
            "`ropewalk show` has its progress, and `ropewalk cancel` stops it",
        )
    })
}

/// What a command waits for after it has put a request in a submitted run's mailbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum WaitUntil {
    /// The daemon that was driving the run has recorded the request, or the run has stopped.
    Recorded,
    /// The run has ended.
    Cancelled,
}

/// Sees the requests in one run's mailbox through.
pub(super) struct RequestRunner<'a> {
    pub driver: &'a Driver,
    pub store: &'a Store,
    /// The run as it was before the requests were stored.
    pub stored: &'a StoredRun,
}

impl RequestRunner<'_> {
    /// Waits until the process that drives the run has emptied its mailbox. If no process drives
    /// the run, the driver does.
    pub async fn drive_unless_recorded(
        &self,
        repository: Repository,
    ) -> Result<RequestOutcome, Error> {
        let Some(claim) = self.claim_unless_recorded(|_| true).await? else {
            return Ok(RequestOutcome::Recorded);
        };
        let assignment = Assignment::new(claim, StartMode::Stored, repository);
        self.driver.drive(self.store, assignment).await
    }

    /// Like [`Self::drive_unless_recorded`], but a run that no process drives stays stopped. This
    /// waits only for `request`, because an earlier approval may have to wait for a long attempt.
    pub async fn record_without_driving(&self, request: &Event) -> Result<RequestOutcome, Error> {
        let Some(claim) = self.claim_unless_recorded(|event| event == request).await? else {
            return Ok(RequestOutcome::Recorded);
        };
        record_requests(self.store, claim).await?;
        Ok(RequestOutcome::Stopped)
    }

    /// Waits until the run can be claimed. Returns `None` if another process first takes every
    /// awaited request out of its mailbox.
    async fn claim_unless_recorded(
        &self,
        is_awaited: impl Fn(&Event) -> bool,
    ) -> Result<Option<RunClaim>, Error> {
        let run = self.stored.run.id();
        let mut changes = self
            .store
            .subscribe(&[NotificationTopic::Mailbox(run.clone())]);
        loop {
            let claim = self.store.claim(run).await?;
            let requests = self.store.requests(run).await?;
            if claim.is_some() || !requests.iter().any(|(_, event)| is_awaited(event)) {
                return Ok(claim);
            }
            changes.wait(RECHECK_INTERVAL).await;
        }
    }

    /// Waits until a cancelled run has ended. If no process drives the run, the driver ends it.
    pub async fn finish_cancellation(&self) -> Result<RequestOutcome, Error> {
        let run = self.stored.run.id();
        let mut changes = self.store.subscribe(&[
            NotificationTopic::Log(run.clone()),
            NotificationTopic::Mailbox(run.clone()),
        ]);
        let claim = loop {
            // The claim is tried first, so that the run cannot end between the check and the claim.
            let claim = self.store.claim(run).await?;
            let has_verdict = self.store.entry(run).await?.summary.verdict.is_some();
            if has_verdict && self.is_mailbox_empty().await? {
                if claim.is_none() {
                    // A report has no next steps while the run is claimed.
                    tokio::time::sleep(CLAIM_RELEASE_DELAY).await;
                }
                return Ok(RequestOutcome::Stopped);
            }
            match claim {
                Some(claim) => break claim,
                None => changes.wait(RECHECK_INTERVAL).await,
            }
        };
        let driver = match self.driver {
            Driver::ThisProcess(driver) => driver,
            Driver::Background(process) => {
                claim.release_lock();
                return process.start(run, Work::FinishCancellation).await;
            }
        };
        match self.stored.repository() {
            Ok(repository) => {
                let assignment = Assignment::new(claim, StartMode::Stored, repository);
                driver.drive(self.store, assignment).await?
            }
            Err(cause) => {
                driver
                    .cancel_without_repository(self.store, claim, &cause)
                    .await?
            }
        };
        Ok(RequestOutcome::Stopped)
    }

    /// Opens the repository and claims the run. A run without a plan stops again once the plan is
    /// drafted, so that the user can review it.
    pub async fn claim_for_resuming(&self) -> Result<Assignment, Error> {
        let run = &self.stored.run;
        let repository = self.stored.repository()?;
        let claim = claim_run(self.store, run.id()).await?;
        let start = if run.awaits_draft() {
            StartMode::StoredDraft
        } else {
            StartMode::Stored
        };
        Ok(Assignment::new(claim, start, repository))
    }

    /// Drives the run that [`Self::claim_for_resuming`] claimed.
    pub async fn resume(&self, assignment: Assignment) -> Result<RequestOutcome, Error> {
        let before = &self.stored.run;
        let outcome = self.driver.drive(self.store, assignment).await?;
        if outcome == RequestOutcome::Stopped && before.awaits_draft() {
            let after = StoredRun::load(self.store, before.id()).await?.run;
            if !after.awaits_draft() {
                return Ok(RequestOutcome::PlanDrafted);
            }
        }
        Ok(outcome)
    }

    /// Waits for a daemon to take the requests of a submitted run. This process takes the daemon's
    /// place if none comes, unless that would bypass a daily spending cap. A cancellation spends
    /// nothing, so this process may carry it out at once. While the queue is paused, any other
    /// request stays pending.
    pub async fn wait_for_daemon(&self, until: WaitUntil) -> Result<RequestOutcome, Error> {
        let StoredRun { run, entry, .. } = self.stored;
        let run = run.id();
        let driver = match self.driver {
            Driver::ThisProcess(driver) => driver,
            Driver::Background(process) => {
                return process.start(run, Work::WaitForDaemon(until)).await;
            }
        };
        let policy = policy::current(self.store).await?;
        let has_daily_cap = entry
            .job
            .as_ref()
            .is_some_and(|job| policy.has_daily_cap(&job.tenant));
        let was_running = entry.queue_state == Some(QueueState::Running);
        let started = Instant::now();
        let mut changes = self.store.subscribe(&[
            NotificationTopic::Mailbox(run.clone()),
            NotificationTopic::Queue,
        ]);

        while let Some(state @ (QueueState::Queued | QueueState::Running)) =
            self.queue_state().await?
        {
            if until == WaitUntil::Recorded && was_running && self.is_mailbox_empty().await? {
                return Ok(RequestOutcome::Recorded);
            }
            if until == WaitUntil::Recorded
                && state == QueueState::Queued
                && self.store.queue_pause().await?.is_some()
            {
                return Ok(RequestOutcome::Pending);
            }
            self.store.end_dead_leases().await?;
            let may_take_run = until == WaitUntil::Cancelled
                || (!has_daily_cap && started.elapsed() > DAEMON_HEAD_START);
            if may_take_run && let Some(leased) = self.store.lease_run(run, DEFAULT_LEASE).await? {
                self.drive_leased(&**driver, leased.claim).await?;
                break;
            }
            changes.wait(RECHECK_INTERVAL).await;
        }
        require_not_set_aside(run, self.queue_state().await?.as_ref())?;
        Ok(RequestOutcome::Stopped)
    }

    async fn drive_leased(&self, driver: &dyn RunDriver, claim: RunClaim) -> Result<(), Error> {
        match driver.drive_leased(self.store, claim).await? {
            ReleaseReason::Fault(cause) | ReleaseReason::Postponed { reason: cause, .. } => {
                Err(Error::fault(cause, "the run is back in the queue"))
            }
            ReleaseReason::Done | ReleaseReason::Interrupted | ReleaseReason::SetAside(_) => Ok(()),
        }
    }

    async fn queue_state(&self) -> Result<Option<QueueState>, Error> {
        Ok(self.store.entry(self.stored.run.id()).await?.queue_state)
    }

    async fn is_mailbox_empty(&self) -> Result<bool, Error> {
        Ok(self.store.requests(self.stored.run.id()).await?.is_empty())
    }
}
