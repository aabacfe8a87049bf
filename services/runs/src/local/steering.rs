//! Sends the user's message, cancellation or hand-made change to one package of a run.

use std::sync::Arc;

use ropewalk_actors::{Error, redact_answer};
use ropewalk_git::Repository;
use ropewalk_store::{CommitPack, QueueState};
use ropewalk_topology::{
    Change, CommitId, Event, PackageId, RevisionRequest, Run, RunId, UserMessage,
};
use tokio::task::block_in_place;

use super::LocalRunService;
use crate::error::ServiceError;
use crate::package_ids::require_package;
use crate::requests::{TellRequest, validate_words};
use crate::service::{DerivedRun, RequestOutcome};
use crate::stored_run::StoredRun;

impl LocalRunService {
    pub(super) async fn tell_stored(
        &self,
        stored: &StoredRun,
        request: TellRequest,
    ) -> Result<RequestOutcome, ServiceError> {
        validate_words(&request.text)?;
        let package = require_package(&stored.run, &request.package)?;
        stored.run.check_steerable(&package)?;
        if self.is_for_agent {
            self.check_agent_may_tell(stored, &package).await?;
        }
        let text = block_in_place(|| redact_answer(&stored.run, request.text.trim()));
        let id = RunId::random().to_string();
        let message = Event::MessageSent(UserMessage {
            id: id.clone(),
            package: package.clone(),
            text: self.with_sender(text),
            restart: request.restart,
        });
        let (outcome, run) = self.post_and_record(stored, message).await?;
        let messages = &run.package_state(&package).steering.messages;
        if outcome != RequestOutcome::Pending && !messages.iter().any(|message| message.id == id) {
            run.check_steerable(&package)?;
            return Err(ServiceError::TooLate);
        }
        Ok(outcome)
    }

    pub(super) async fn cancel_stored_package(
        &self,
        stored: &StoredRun,
        package: &str,
    ) -> Result<RequestOutcome, ServiceError> {
        let package = require_package(&stored.run, package)?;
        stored.run.check_cancellable(&package)?;
        if self.is_for_agent {
            let id = stored.run.id().short();
            let hint = format!("`ropewalk cancel {id} --package {package}` cancels the package");
            self.check_agent_may_steer(stored, &hint).await?;
        }
        let request = Event::PackageCancelled {
            package: package.clone(),
        };
        let (outcome, run) = self.post_and_record(stored, request).await?;
        let state = run.package_state(&package);
        if outcome != RequestOutcome::Pending && !state.steering.is_cancelled {
            run.check_cancellable(&package)?;
            return Err(ServiceError::TooLate);
        }
        Ok(outcome)
    }

    /// Checks that a change which the user makes by hand could enter the run.
    pub fn check_editable(stored: &StoredRun, package: &PackageId) -> Result<(), ServiceError> {
        let run = &stored.run;
        if run.verified_result().is_ok() {
            return Ok(run.check_revisable_in(std::slice::from_ref(package))?);
        }
        run.check_steerable(package)?;
        // A daemon on another machine would not get the user's commit in the middle of a run.
        if let Some(QueueState::Queued | QueueState::Running) = stored.entry.queue_state {
            let hint = "`ropewalk wait` returns once the run has stopped";
            return Err(Error::refused("a daemon is still working on the run", hint).into());
        }
        if run.package_state(package).is_active() {
            return Err(Error::refused(
                format!("an attempt of package {package} has not ended"),
                format!(
                    "`ropewalk cancel --package {package}` stops it and keeps its edits, and the \
                     shell then opens them"
                ),
            )
            .into());
        }
        Ok(())
    }

    /// Makes a change from `ropewalk shell` the package's work, and lets the run continue. On a
    /// verified run, this starts a revision. Returns the run that has the change.
    pub async fn submit_change(
        &self,
        run: &RunId,
        package: PackageId,
        change: Arc<Change>,
    ) -> Result<DerivedRun, ServiceError> {
        let stored = self.load(run.as_str()).await?;
        if stored.run.verified_result().is_ok() {
            let request = RevisionRequest::Edit { package, change };
            return self.revise_stored(&stored, request).await;
        }
        stored.run.check_steerable(&package)?;
        if stored.entry.job.is_some() {
            let commit = &change.snapshot.commit;
            self.share_commit(&stored.repository()?, &stored.run, commit.as_str(), commit)
                .await?;
        }
        let request = Event::ChangeSubmitted { package, change };
        let outcome = self
            .post_and_continue(&stored, std::slice::from_ref(&request))
            .await?;
        if outcome != RequestOutcome::Pending {
            let (log, _) = self.store.log(run).await?;
            let new_records = &log[stored.records.len()..];
            if !new_records.iter().any(|record| record.event == request) {
                return Err(ServiceError::TooLate);
            }
        }
        let run = run.clone();
        Ok(DerivedRun { run, outcome })
    }

    /// Copies a commit into the store, if a daemon on another machine may need it for `run`.
    pub(super) async fn share_commit(
        &self,
        repository: &Repository,
        run: &Run,
        name: &str,
        commit: &CommitId,
    ) -> Result<(), Error> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let pack = CommitPack {
            name: format!("{}/{name}", run.id()),
            commit: commit.clone(),
            pack: block_in_place(|| repository.pack_since(commit, &run.base().commit))?,
        };
        Ok(self.store.add_commit_pack(run.id(), &pack).await?)
    }

    /// Posts a request that starts no work by itself. Returns how far it got, and the run's state
    /// at that point.
    async fn post_and_record(
        &self,
        stored: &StoredRun,
        request: Event,
    ) -> Result<(RequestOutcome, Run), ServiceError> {
        self.post(stored, std::slice::from_ref(&request)).await?;
        let outcome = match self.runner(stored) {
            Some(runner) if stored.entry.job.is_none() => {
                runner.record_without_driving(&request).await?
            }
            _ => RequestOutcome::Pending,
        };
        let run = StoredRun::load(&self.store, stored.run.id()).await?.run;
        Ok((outcome, run))
    }
}
