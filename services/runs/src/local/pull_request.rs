//! Opens a verified run's pull request in this process, or asks the daemons to open it.

use ropewalk_actors::Error;
use ropewalk_store::{PullRequestState, PullRequestTarget, QueueState, QueuedJob};
use tokio::task::block_in_place;

use super::LocalRunService;
use super::submit::pull_request_target;
use crate::delivery::{VerifiedBranch, deliver_for_user};
use crate::error::ServiceError;
use crate::policy;
use crate::remotes::{self, MAX_NAME_BYTES, OpenedRepository};
use crate::requests::PullRequestOptions;
use crate::service::RequestOutcome;
use crate::stored_run::StoredRun;

impl LocalRunService {
    pub(super) async fn open_pull_request_of(
        &self,
        stored: StoredRun,
        options: &PullRequestOptions,
    ) -> Result<RequestOutcome, ServiceError> {
        let result = VerifiedBranch::of(&stored.run)?;
        if let Some(branch) = &options.into {
            remotes::validate_line("branch", branch, MAX_NAME_BYTES)?;
        }
        // Only a command that the user typed has a driver. It uses the user's own credentials,
        // unless the run is still in the hands of the daemons.
        if self.driver.is_some() && stored.entry.queue_state.is_none() {
            let claim = super::claim_run(&self.store, stored.run.id()).await?;
            deliver_for_user(&self.store, &claim, &stored, options).await?;
            return Ok(RequestOutcome::Stopped);
        }
        self.queue_pull_request(stored, &result, options).await
    }

    /// Adds the pull request to a submitted run's job, and puts the run back in the queue.
    async fn queue_pull_request(
        &self,
        mut stored: StoredRun,
        result: &VerifiedBranch,
        options: &PullRequestOptions,
    ) -> Result<RequestOutcome, ServiceError> {
        options.require_no_remotes()?;
        let job = stored.entry.job.clone().ok_or(ServiceError::NotDriven)?;
        let id = stored.run.id().clone();
        let state = self.store.pull_request_state(&id).await?;
        if matches!(state, Some(PullRequestState::Opened { .. })) {
            return Ok(RequestOutcome::Stopped);
        }
        // A daemon that holds the run has read its job already, and would not see a change.
        if stored.entry.queue_state == Some(QueueState::Running) && job.pull_request.is_none() {
            let hint = format!("try again after `ropewalk wait {}`", id.short());
            return Err(Error::refused("a daemon is still delivering the run", hint).into());
        }
        let target = match (&job.pull_request, &options.into) {
            (Some(target), None) => target.clone(),
            _ => {
                let opened = match &job.remote {
                    Some(url) => block_in_place(|| remotes::open(&self.store, url))?,
                    None => OpenedRepository {
                        repository: stored.repository()?,
                        remote: None,
                    },
                };
                let into = options.into.as_deref();
                block_in_place(|| pull_request_target(&opened, into, &result.base))?
            }
        };
        let job = QueuedJob {
            pull_request: Some(PullRequestTarget {
                is_draft: options.draft,
                issue: job.pull_request.as_ref().and_then(|earlier| earlier.issue),
                ..target
            }),
            ..job
        };
        let policy = policy::current(&self.store).await?;
        let run = &stored.run;
        self.enforce(policy.check_run(&job, run.plan(), run.limits()))
            .await?;
        self.store.add_pull_request_to_job(&id, &job).await?;
        stored.entry.job = Some(job);
        self.post_and_continue(&stored, &[]).await
    }
}
